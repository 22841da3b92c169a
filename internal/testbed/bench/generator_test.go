package bench

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/internal/testbed"
)

// A callSpec describes a call that a generator can time.
type callSpec struct {
	label, function string
	bytes           int // zero unless the function copies
	workIterations  int // arithmetic iterations before each call
	// async is set if each call makes one HSA copy, and each burst is followed by a hipStreamSynchronize.
	async bool
}

var (
	// HIP wakes its completion thread for each copy, unless it is still running from the previous one. A wake-up costs
	// 5 µs in a virtual machine, and only untraced calls are frequent enough to avoid it.
	// workIterations removes that bias.
	pinnedCopy   = callSpec{label: "hipMemcpyAsync, pinned", function: "hipMemcpyAsync", bytes: 4096, async: true, workIterations: 8000}
	hsaCopy      = callSpec{label: "hsa_memory_copy", function: "hsa_memory_copy", bytes: 64}
	hostCopy     = callSpec{label: "hipMemcpy, host to host", function: "hipMemcpy", bytes: 64}
	idleWait     = callSpec{label: "hipStreamSynchronize, idle", function: "hipStreamSynchronize"}
	eventRecord  = callSpec{label: "hipEventRecord", function: "hipEventRecord"}
	kernelLaunch = callSpec{label: "hipExtLaunchKernel", function: "hipExtLaunchKernel"}
	eventQuery   = callSpec{label: "hipEventQuery", function: "hipEventQuery"}
)

// collectiveFunction is available if [generatorConfig] has usesRCCL.
const collectiveFunction = "ncclAllReduce"

// disableBlitCopies makes pinnedCopy call HSA on every release, as a larger copy does. By default, HIP 6.4 and later
// copy up to 16 KiB with a kernel and no nested call.
const disableBlitCopies = "GPU_FORCE_BLIT_COPY_SIZE=0"

// A generatorConfig describes the stacks and threads from which a generator makes its calls.
type generatorConfig struct {
	stackDepth, stackCount, threadCount int
	framePointers                       bool
	usesRCCL, usesROCTx                 bool
	launchesKernels                     bool
	pythonPath                          string // the interpreter's path, or empty for the C generator
}

var baseConfig = generatorConfig{stackDepth: 30, stackCount: 1, threadCount: 1}

// callTotals counts the calls that a generator has made.
type callTotals struct{ copyCount, copiedBytes, waitCount, nestedCallCount, nestedBytes, collectiveCount, allocationCallCount, rangeCallCount, launchCount int }

// A generator is a load generator: a running testdata/generator.c or generator.py, which makes and times ROCm calls
// on command.
type generator struct {
	generatorConfig
	release testbed.Release
	sysroot string
	pid     int
	totals  callTotals // since the last tracer was attached

	otherCPUs unix.CPUSet // the CPUs for all other threads, if the generator has a reserved CPU
	cmd       *exec.Cmd
	commands  io.WriteCloser
	responses *bufio.Reader
}

// startGenerator starts a generator on release, which must have private libraries: despite -p, bpftrace 0.17 and perf
// probe every process that maps a library.
func startGenerator(b *testing.B, release testbed.Release, config generatorConfig) *generator {
	testbed.RequireRoot(b)
	argv := []string{config.pythonPath, "testdata/generator.py", strconv.Itoa(config.stackDepth), release.HIP}
	if config.pythonPath == "" {
		var flags []string
		if config.framePointers {
			flags = append(flags, "-fno-omit-frame-pointer")
		}
		program := release.Build(b, "testdata/generator.c", flags...)
		argv = []string{program, strconv.Itoa(config.stackDepth), strconv.Itoa(config.stackCount), strconv.Itoa(config.threadCount)}
	}
	// With this poll interval, the engine thread sleeps through most of a burst and leaves its CPU to the tracer.
	options := []testbed.Option{
		testbed.WithArgs(argv[1:]...), testbed.WithoutLogs(), testbed.WithPollInterval(500 * time.Microsecond), testbed.WithEnv(disableBlitCopies),
	}
	if release.Major == 6 {
		// On other GPUs, each copy spins for up to 10 µs on its predecessor. That would time the simulator's engine
		// thread, which shares its CPU with the tracer.
		options = append(options, testbed.WithSysroot(testbed.NewSysroot(b, testbed.Machine{GPUs: 2, MI300: true})))
	}
	if config.usesROCTx {
		options = append(options, testbed.WithEnv("GENERATOR_ROCTX="+testbed.RequireROCTx(b)))
	}
	if config.launchesKernels {
		options = append(options, testbed.WithEnv("GENERATOR_MODULE="+testbed.BuildModule(b, testbed.ImageA, testbed.DefaultGPUProcessor)))
	}
	workload := release.NewProgram(b, argv[0], options...)
	if config.usesRCCL {
		workload = release.NewRCCLProgram(b, "testdata/generator.c", options...)
	}
	cmd := workload.Command()
	cmd.Stderr = os.Stderr
	commands, err := cmd.StdinPipe()
	testbed.RequireNoError(b, err)
	responses, err := cmd.StdoutPipe()
	testbed.RequireNoError(b, err)
	testbed.RequireNoError(b, cmd.Start()) // it exits at EOF on stdin, so it cannot outlive the benchmark

	g := &generator{
		generatorConfig: config, release: release, sysroot: workload.Sysroot.Dir, pid: cmd.Process.Pid,
		cmd: cmd, commands: commands, responses: bufio.NewReader(responses),
	}
	g.runBatch(b, pinnedCopy) // the first copy starts the runtime's remaining threads
	if config.threadCount == 1 {
		g.reserveCPU(b)
	}
	return g
}

func (g *generator) stop(b *testing.B) {
	testbed.RequireNoError(b, g.commands.Close())
	testbed.RequireNoError(b, g.cmd.Wait())
}

// listNestedFunctions returns the HSA functions that HIP calls for a pinned copy.
func (g *generator) listNestedFunctions() []string {
	const anyEngine = "hsa_amd_memory_async_copy"
	switch {
	case g.release.Major < 6:
		return []string{anyEngine}
	case g.threadCount > 1: // all engines may be busy
		return []string{anyEngine + "_on_engine", anyEngine}
	}
	return []string{anyEngine + "_on_engine"}
}

// reserveCPU pins the generator's main thread to one CPU, and moves the simulator's and the runtime's threads to the
// others.
func (g *generator) reserveCPU(b *testing.B) {
	testbed.RequireNoError(b, unix.SchedGetaffinity(0, &g.otherCPUs))
	if g.otherCPUs.Count() < 2 {
		b.Fatal("the benchmark requires 2 CPUs, but the affinity mask has 1")
	}
	lastCPU := len(g.otherCPUs)*64 - 1 // the first CPU handles more interrupts
	for !g.otherCPUs.IsSet(lastCPU) {
		lastCPU--
	}
	var reservedCPUs unix.CPUSet
	reservedCPUs.Set(lastCPU)
	g.otherCPUs.Clear(lastCPU)
	g.moveToOtherCPUs(b, g.pid)
	testbed.RequireNoError(b, unix.SchedSetaffinity(g.pid, &reservedCPUs))
}

// moveToOtherCPUs moves the threads of process pid and its descendants off the generator's reserved CPU, if any.
func (g *generator) moveToOtherCPUs(b *testing.B, pid int) {
	if g.otherCPUs.Count() == 0 {
		return
	}
	threads, err := procfs.AllThreads(pid)
	testbed.RequireNoError(b, err)
	for _, thread := range threads {
		if err := unix.SchedSetaffinity(thread.PID, &g.otherCPUs); !errors.Is(err, unix.ESRCH) {
			testbed.RequireNoError(b, err)
		}
	}
	processes, err := procfs.AllProcs()
	testbed.RequireNoError(b, err)
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil && stat.PPID == pid { // perf is the child of a script
			g.moveToOtherCPUs(b, process.PID)
		}
	}
}

// runBursts makes each thread run burstCount bursts of callCount calls. It returns nanoseconds per call,
// excluding the first burst.
func (g *generator) runBursts(b *testing.B, call callSpec, burstCount, callCount int) float64 {
	_, err := fmt.Fprintln(g.commands, call.function, burstCount, callCount, call.bytes, call.workIterations)
	testbed.RequireNoError(b, err)
	var elapsedNs float64
	if _, err := fmt.Fscanln(g.responses, &elapsedNs); err != nil {
		b.Fatalf("read the generator's response: %v", err)
	}

	totalCallCount := g.threadCount * burstCount * callCount
	if call.bytes > 0 {
		g.totals.copyCount += totalCallCount
		g.totals.copiedBytes += totalCallCount * call.bytes
	}
	switch {
	case call.function == collectiveFunction:
		g.totals.collectiveCount += totalCallCount
	case strings.HasPrefix(call.function, "hipMalloc") || call.function == "hipFree":
		g.totals.allocationCallCount += totalCallCount
	case strings.HasPrefix(call.function, "roctx"):
		g.totals.rangeCallCount += totalCallCount
	case call.function == moduleLaunch.function:
		g.totals.launchCount += totalCallCount
		g.totals.waitCount += g.threadCount * burstCount
	}
	if call == idleWait {
		g.totals.waitCount += totalCallCount
	}
	if call.async {
		g.totals.waitCount += g.threadCount * burstCount
		g.totals.nestedCallCount += totalCallCount
		g.totals.nestedBytes += totalCallCount * call.bytes
	}
	return elapsedNs / float64(totalCallCount-g.threadCount*callCount)
}

const (
	// A burst is shorter than HIP's pool of signals, so an asynchronous copy never waits for the simulated engine.
	callsPerBurst = 16
	// A batch is long enough to include a tracer's periodic work.
	burstsPerBatch = 8
)

// runBatch runs one batch of call, and returns nanoseconds per call.
func (g *generator) runBatch(b *testing.B, call callSpec) float64 {
	return g.runBursts(b, call, 1+max(burstsPerBatch/g.threadCount, 1), callsPerBurst)
}

// warmUp makes calls from every stack and lets the tracer cache them, so that later measurements are steady-state.
// Each pass also has enough calls for roctap to detach its optional probes.
func (g *generator) warmUp(b *testing.B, calls ...callSpec) {
	for range 2 { // a stack that is truncated in the first pass is cached in the second
		for _, call := range calls {
			g.runBursts(b, call, burstsPerBatch+g.stackCount/callsPerBurst, callsPerBurst)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// measurePhase runs batches for at least duration, and returns the median nanoseconds for each of calls.
// The calls are interleaved, so that a period of noise affects a few batches of each and no median.
func (g *generator) measurePhase(b *testing.B, calls []callSpec, duration time.Duration) []float64 {
	batches := make([][]float64, len(calls))
	for start := time.Now(); len(batches[0]) < 3 || time.Since(start) < duration; {
		for i, call := range calls {
			batches[i] = append(batches[i], g.runBatch(b, call))
		}
	}
	var medians []float64
	for _, times := range batches {
		medians = append(medians, computeMedian(times))
	}
	return medians
}
