package guest

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/internal/testbed"
)

func TestGuestEnvironment(t *testing.T) {
	if !IsGuest() {
		Run(t, "^TestGuestEnvironment$")
		return
	}
	t.Run("frequencies", testFrequencies)
	t.Run("filesystems", testFilesystems)
	t.Run("uprobe on a library of the host", testUprobe)
}

func testFrequencies(t *testing.T) {
	readChangeCount := countHits(t, ebpf.RawTracepoint, newRawTracepointAttacher("cpu_frequency"))
	readLimitCount := countHits(t, ebpf.RawTracepoint, newRawTracepointAttacher("cpu_frequency_limits"))
	assertFrequencies := func(cpu0MHz, cpu1MHz int) {
		t.Helper()
		waitForMHz(t, 0, "scaling_cur_freq", cpu0MHz)
		waitForMHz(t, 1, "scaling_cur_freq", cpu1MHz)
	}
	assertFrequencies(FastMHz, FastMHz)
	t.Run("set", func(t *testing.T) {
		SetFrequency(t, 0, SlowMHz)
		assertFrequencies(SlowMHz, FastMHz)
		SetFrequency(t, 1, MediumMHz)
		assertFrequencies(SlowMHz, MediumMHz)
		SetMaxFrequency(t, 1, SlowMHz)
		assertFrequencies(SlowMHz, SlowMHz)
		if readChangeCount() != 3 || readLimitCount() != 1 {
			t.Errorf("the tracepoints reported %d changes and %d limits, expected 3 and 1", readChangeCount(), readLimitCount())
		}
	})
	assertFrequencies(FastMHz, FastMHz)
}

func testFilesystems(t *testing.T) {
	for path, expected := range map[string]int64{
		"/tmp": unix.TMPFS_MAGIC, "/dev/shm": unix.TMPFS_MAGIC, "/sys/fs/cgroup": unix.CGROUP2_SUPER_MAGIC,
	} {
		var fs unix.Statfs_t
		if err := unix.Statfs(path, &fs); err != nil || fs.Type != expected {
			t.Errorf("%s has type %#x, error %v; expected %#x", path, fs.Type, err, expected)
		}
	}
	if err := unix.Access(testbed.RepositoryRoot(), unix.W_OK); !errors.Is(err, unix.EROFS) {
		t.Errorf("write access to the repository: %v, expected %v", err, unix.EROFS)
	}
	mergedDir := t.TempDir()
	layers := "lowerdir=" + testbed.RepositoryRoot() + ",upperdir=" + t.TempDir() + ",workdir=" + t.TempDir()
	testbed.RequireNoError(t, unix.Mount("overlay", mergedDir, "overlay", 0, layers))
	if err := errors.Join(os.Remove(filepath.Join(mergedDir, "go.mod")), unix.Unmount(mergedDir, 0)); err != nil {
		t.Error(err)
	}
}

func testUprobe(t *testing.T) {
	libc, err := link.OpenExecutable("/lib/x86_64-linux-gnu/libc.so.6")
	testbed.RequireNoError(t, err)
	readExitCount := countHits(t, ebpf.Kprobe, func(p *ebpf.Program) (link.Link, error) { return libc.Uprobe("exit", p, nil) })
	for range 3 {
		testbed.RequireNoError(t, exec.Command("true").Run())
	}
	if readExitCount() != 3 {
		t.Errorf("the uprobe fired %d times, expected 3", readExitCount())
	}
}

type attachFunc func(*ebpf.Program) (link.Link, error)

func newRawTracepointAttacher(name string) attachFunc {
	return func(p *ebpf.Program) (link.Link, error) {
		return link.AttachRawTracepoint(link.RawTracepointOptions{Name: name, Program: p})
	}
}

// countHits attaches a counting program, and returns a function that reads its run count.
func countHits(t *testing.T, kind ebpf.ProgramType, attach attachFunc) func() uint64 {
	t.Helper()
	counter, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 8, MaxEntries: 1})
	testbed.RequireNoError(t, err)
	t.Cleanup(func() { counter.Close() })
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: kind, License: "Dual MIT/GPL", Instructions: asm.Instructions{
		asm.LoadMapValue(asm.R1, counter.FD(), 0),
		asm.Mov.Imm(asm.R0, 1),
		asm.StoreXAdd(asm.R1, asm.R0, asm.DWord),
		asm.Return(),
	}})
	testbed.RequireNoError(t, err)
	defer program.Close()
	programLink, err := attach(program)
	testbed.RequireNoError(t, err)
	t.Cleanup(func() { programLink.Close() })
	return func() (hitCount uint64) {
		testbed.RequireNoError(t, counter.Lookup(uint32(0), &hitCount))
		return hitCount
	}
}

func TestRerunReportsFailures(t *testing.T) {
	if IsGuest() {
		t.Run("skip", func(t *testing.T) { t.SkipNow() })
		t.Run("fail", func(t *testing.T) { t.Fail() })
		t.Run("exit", func(*testing.T) { os.Exit(3) })
		return
	}
	// Only the propagation of the exit status requires a boot. The other results are parsed from the output.
	if err := RequireKernels(t)[0].bootAndRun(t, "^TestRerunReportsFailures$/exit"); !errors.Is(err, errFailed) {
		t.Errorf("bootAndRun of the subtest exit returned %v, expected %v", err, errFailed)
	}
	for subtest, expected := range map[string]error{"skip": errSkipped, "fail": errFailed, "absent": errNoTests} {
		argv, err := buildTestCommand("^TestRerunReportsFailures$/" + subtest)
		testbed.RequireNoError(t, err)
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Env = append(os.Environ(), isolationVariable+"="+inGuest)
		if err := runAndParse(t, cmd); !errors.Is(err, expected) {
			t.Errorf("runAndParse of the subtest %s returned %v, expected %v", subtest, err, expected)
		}
	}
}

func TestRerunPropagatesSkipOutsideCI(t *testing.T) {
	if IsIsolated() {
		t.SkipNow()
	}
	testbed.RequireRoot(t)
	t.Setenv("CI", "")
	var skipped bool
	t.Run("rerun", func(t *testing.T) {
		defer func() { skipped = t.Skipped() }()
		RunInNamespace(t, "^TestRerunPropagatesSkipOutsideCI$")
	})
	if !skipped {
		t.Error("a skip in the child process did not skip the parent test")
	}
}

func TestNamespaceHidesHostProcesses(t *testing.T) {
	if !IsIsolated() {
		RunInNamespace(t, "^TestNamespaceHidesHostProcesses$")
		if err := unix.Access("/proc/self", unix.F_OK); err != nil {
			t.Errorf("the host's /proc was replaced: %v", err)
		}
		return
	}
	processes, err := filepath.Glob("/proc/[0-9]*")
	if err != nil || len(processes) != 1 || os.Getpid() != 1 {
		t.Errorf("process %d sees %v, error %v; expected process 1 alone", os.Getpid(), processes, err)
	}
}
