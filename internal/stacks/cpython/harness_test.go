package cpython

import (
	"bufio"
	"bytes"
	"debug/elf"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/objfile/elffile"
	"github.com/roctap/roctap/internal/testbed"
)

func compileTemporary(t testing.TB, compiler string, args ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "compiled")
	testbed.RunCommand(t, compiler, append(args, "-o", path)...)
	return path
}

// pythonBuild is an installed CPython.
type pythonBuild struct {
	name, prefix, version string
	isEmbedded            bool // run by a program that links libpython
	usesDlopen            bool // that program loads libpython with dlopen instead
	hasOwnGlibc           bool // the prefix holds the glibc that libpython needs
}

func newDebianBuild() pythonBuild {
	program, _ := os.Readlink("/usr/bin/python3")
	return pythonBuild{name: "debian", prefix: "/usr", version: strings.TrimPrefix(program, "python")}
}

func newCondaBuild(version string) pythonBuild {
	return pythonBuild{name: "conda-" + version, prefix: filepath.Join(testbed.RepositoryRoot(), ".build", "python"+version), version: version}
}

func (b pythonBuild) withLibrary() pythonBuild {
	b.name, b.isEmbedded = b.name+"-libpython", true
	return b
}

// newDebianSidBuild returns Debian's libpython3.15, which conda-forge lacks.
func newDebianSidBuild(usesDlopen bool) pythonBuild {
	prefix := filepath.Join(testbed.RepositoryRoot(), ".build", "debian-python3.15")
	b := pythonBuild{name: "sid-3.15", prefix: prefix, version: "3.15", usesDlopen: usesDlopen, hasOwnGlibc: true}.withLibrary()
	if usesDlopen {
		b.name += "-dlopen"
	}
	return b
}

func listBuilds() []pythonBuild {
	return []pythonBuild{
		newDebianBuild(), newDebianBuild().withLibrary(),
		newCondaBuild("3.10"), newCondaBuild("3.11"), newCondaBuild("3.12"), newCondaBuild("3.13"), newCondaBuild("3.14"), newCondaBuild("3.14").withLibrary(),
		newCondaBuild("3.14t"), newCondaBuild("3.14t").withLibrary(), newCondaBuild("3.15"), newDebianSidBuild(false), newDebianSidBuild(true),
	}
}

func (b pythonBuild) requirePath(t testing.TB, directory string) string {
	t.Helper()
	testbed.SkipInShortMode(t, "downloaded Python interpreters")
	path := filepath.Join(b.prefix, directory, "python"+b.version)
	if _, err := os.Stat(path); err != nil {
		testbed.SkipMissingDependency(t, "see docs/internals/python.md for the interpreters that the tests need: %v", err)
	}
	return path
}

func (b pythonBuild) prepareExecutable(t testing.TB) string {
	t.Helper()
	executablePath := b.requirePath(t, "bin")
	if !b.isEmbedded {
		return executablePath
	}
	libraryDirectory, libraryName := filepath.Join(b.prefix, "lib"), "libpython"+b.version+".so.1.0"
	flags := []string{"testdata/embed.c"}
	if b.hasOwnGlibc {
		b.requirePath(t, "lib") // requires the standard library
		flags = append(flags, "-Wl,--allow-shlib-undefined,--disable-new-dtags,--dynamic-linker="+libraryDirectory+"/ld-linux-x86-64.so.2")
	}
	if b.usesDlopen {
		flags = append(flags, fmt.Sprintf("-DLIBRARY=%q", libraryName))
	} else {
		flags = append(flags, "-L"+libraryDirectory, "-l:"+libraryName)
	}
	return compileTemporary(t, "gcc", append(flags, "-Wl,-rpath,"+libraryDirectory)...)
}

func openELF(t testing.TB, path string) *elffile.File {
	t.Helper()
	f, err := os.Open(path)
	testbed.RequireNoError(t, err)
	t.Cleanup(func() { f.Close() })
	file, err := elffile.New(f)
	testbed.RequireNoError(t, err)
	return file
}

// harness runs scenarios.py under harness.bpf.c.
type harness struct {
	*ebpf.Collection
	libraryPath  string
	processCount uint32
}

// buildHarness compiles the BPF object and the native library into the test bed's cache, so that a guest needs no compiler.
func buildHarness(t testing.TB) (object, library string) {
	t.Helper()
	return testbed.Compile(t, "harness.o", "clang-19", "testdata/harness.bpf.c", "-target", "bpf", "-mcpu=v3", "-O2", "-g", "-I../../../bpf", "-c"),
		testbed.Compile(t, "native.so", "gcc", "testdata/native.c", "-O2", "-shared", "-fPIC")
}

func newHarness(t testing.TB, ringSize uint32) *harness {
	t.Helper()
	testbed.RequireRoot(t)
	object, library := buildHarness(t)
	spec, err := ebpf.LoadCollectionSpec(object)
	testbed.RequireNoError(t, err)
	spec.Maps["snapshots"].MaxEntries = ringSize
	collection, err := ebpf.NewCollection(spec)
	if verifierErr := new(ebpf.VerifierError); errors.As(err, &verifierErr) {
		t.Fatalf("the verifier rejected a program: %-20v", verifierErr)
	}
	testbed.RequireNoError(t, err)
	t.Cleanup(collection.Close)
	return &harness{Collection: collection, libraryPath: library}
}

// target is a process that runs its scenario once stdin is closed.
type target struct {
	*harness
	command *exec.Cmd
	stdin   io.Closer
	stdout  io.Reader
}

// startTarget starts command, and waits for the empty line that it prints before it reads its standard input.
func (h *harness) startTarget(t testing.TB, command *exec.Cmd) *target {
	t.Helper()
	command.Stderr = os.Stderr
	stdin, err := command.StdinPipe()
	testbed.RequireNoError(t, err)
	pipe, err := command.StdoutPipe()
	testbed.RequireNoError(t, err)
	testbed.RequireNoError(t, command.Start())
	stdout := bufio.NewReader(pipe)
	_, err = stdout.ReadByte()
	testbed.RequireNoError(t, err)
	return &target{h, command, stdin, stdout}
}

// launchScenario starts scenario under the interpreter b and attaches the uprobes. If trackFrees is set, a uprobe also
// counts the freed code objects.
func (h *harness) launchScenario(t testing.TB, b pythonBuild, scenario string, trackFrees bool) *target {
	t.Helper()
	command := exec.CommandContext(t.Context(), b.prepareExecutable(t), "-I", "-S", "testdata/scenarios.py", h.libraryPath, scenario)
	command.Args[0] = b.requirePath(t, "bin") // from which the interpreter finds its standard library
	command.Env = []string{"PATH=" + filepath.Join(b.prefix, "bin")}
	startedTarget := h.startTarget(t, command)

	pid := command.Process.Pid
	path, interpreter, bias := findInterpreter(t, pid)
	runtime := interpreter.DescribeRuntime(bias)
	if trackFrees {
		offset, ok := interpreter.FindCodeDestructor()
		if !ok {
			t.Fatal("the destructor of code objects was not found")
		}
		h.attachUprobe(t, "handle_code_free", path, "", link.UprobeOptions{PID: pid, Address: offset})
		runtime.Generation = 1
	}
	h.processCount++
	testbed.RequireNoError(t, h.Variables["process"].Set(h.processCount))
	testbed.RequireNoError(t, h.Variables["runtime"].Set(runtime))
	h.attachUprobe(t, "handle_call", h.libraryPath, "probed", link.UprobeOptions{PID: pid})
	return startedTarget
}

// startSampler runs handle_sample after each 100 µs of CPU time, in the main thread and in those that it starts.
func (p *target) startSampler(t testing.TB) {
	t.Helper()
	attr := unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_CPU_CLOCK, Sample: 100_000, Bits: unix.PerfBitInherit}
	attr.Size = uint32(unsafe.Sizeof(attr))
	perfEventFD, err := unix.PerfEventOpen(&attr, p.command.Process.Pid, -1, -1, unix.PERF_FLAG_FD_CLOEXEC)
	testbed.RequireNoError(t, err)
	t.Cleanup(func() { unix.Close(perfEventFD) })
	testbed.RequireNoError(t, unix.IoctlSetInt(perfEventFD, unix.PERF_EVENT_IOC_SET_BPF, p.Programs["handle_sample"].FD()))
}

func (h *harness) attachUprobe(t testing.TB, program, path, symbol string, options link.UprobeOptions) {
	t.Helper()
	file, err := link.OpenExecutable(path)
	testbed.RequireNoError(t, err)
	uprobeLink, err := file.Uprobe(symbol, h.Programs[program], &options)
	testbed.RequireNoError(t, err)
	t.Cleanup(func() { uprobeLink.Close() })
}

// listLoadBiases returns the load bias of each file that process pid has mapped as code, by path.
func listLoadBiases(t testing.TB, pid int) map[string]uint64 {
	t.Helper()
	process, err := procfs.NewProc(pid)
	testbed.RequireNoError(t, err)
	mappings, err := process.ProcMaps()
	testbed.RequireNoError(t, err)
	biases := map[string]uint64{}
	for _, m := range mappings {
		if !m.Perms.Execute || m.Inode == 0 {
			continue
		}
		for _, s := range openELF(t, m.Pathname).Segments() {
			if s.Flags&elf.PF_X != 0 {
				biases[m.Pathname] = uint64(m.StartAddr) - uint64(m.Offset) + s.Offset - s.Address
				break
			}
		}
	}
	return biases
}

func findInterpreter(t testing.TB, pid int) (path string, interpreter *Interpreter, bias uint64) {
	t.Helper()
	for path, bias := range listLoadBiases(t, pid) {
		interpreter, err := DetectInterpreter(openELF(t, path))
		testbed.RequireNoError(t, err)
		if interpreter != nil {
			return path, interpreter, bias
		}
	}
	t.Fatal("no interpreter was found")
	return "", nil, 0
}

// expectedStack is the stack that scenarios.py prints for one call.
type expectedStack struct {
	ID       uint64
	Scenario string
	Python   []event.Frame
	Native   string
}

func (expected expectedStack) parseNativeFrames(t testing.TB) (frames []NativeFrame) {
	for line := range strings.Lines(expected.Native) {
		frame := NativeFrame{Frames: make([]event.Frame, 1)}
		_, err := fmt.Sscan(line, &frame.Frames[0].Function, &frame.SP)
		testbed.RequireNoError(t, err)
		frames = append(frames, frame)
	}
	return frames
}

// probeHit is the record that harness.bpf.c sends for one call or sample.
type probeHit struct {
	Tag, ID, Hash uint64
	Duration      time.Duration
}

type recording struct {
	Decoder
	expectedStacks map[uint64]expectedStack
	hits           []probeHit
	recordCount    int
}

// runScenario runs the scenario, and reads the ring buffer only after the process has exited.
func (p *target) runScenario(t testing.TB) *recording {
	t.Helper()
	testbed.RequireNoError(t, p.stdin.Close())
	output, err := io.ReadAll(p.stdout)
	testbed.RequireNoError(t, errors.Join(err, p.command.Wait()))
	r := &recording{expectedStacks: map[uint64]expectedStack{}}
	for line := range bytes.Lines(output) {
		var expected expectedStack
		testbed.RequireNoError(t, json.Unmarshal(line, &expected))
		r.expectedStacks[expected.ID] = expected
	}

	ring, err := ringbuf.NewReader(p.Maps["snapshots"])
	testbed.RequireNoError(t, err)
	defer ring.Close()
	testbed.RequireNoError(t, ring.Flush())
	for {
		record, err := ring.Read()
		if errors.Is(err, ringbuf.ErrFlushed) {
			return r
		}
		testbed.RequireNoError(t, err)
		var hit probeHit
		if _, err := binary.Decode(record.RawSample, binary.NativeEndian, &hit); err == nil && hit.Tag == math.MaxUint64 {
			r.hits = append(r.hits, hit)
		} else {
			testbed.RequireNoError(t, r.AddRecord(record.RawSample))
			r.recordCount++
		}
	}
}
