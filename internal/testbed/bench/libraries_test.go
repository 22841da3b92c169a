package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// BenchmarkLibraries attaches to a process with as many libraries as an ML framework, which then copies from
// each library. The call paths pass through libLLVM, so its unwind tables and symbols are needed too.
func BenchmarkLibraries(b *testing.B) {
	const libraryCount, timeLimit, megabytesLimit = 300, time.Second, 200
	release := testbed.NewestRelease(b)
	libraryContents, err := os.ReadFile(testbed.Compile(b, "link.so", "gcc", "testdata/link.c", "-O2", "-g", "-shared", "-fPIC", "-fno-optimize-sibling-calls"))
	testbed.RequireNoError(b, err)
	args, dir := make([]string, libraryCount), b.TempDir()
	for i := range libraryCount {
		args[i] = filepath.Join(dir, fmt.Sprintf("liblink%d.so", i))
		testbed.RequireNoError(b, os.WriteFile(args[i], libraryContents, 0o700))
	}
	program := release.Build(b, "testdata/libraries.c", "-I"+filepath.Join(testbed.RepositoryRoot(), "internal/testbed/workloads/support"))

	var attachTimes, attachMegabytes, finalMegabytes []float64
	for range *roundsFlag {
		w := release.NewProgram(b, program, testbed.WithArgs(args...), testbed.PauseAt(testbed.PointReady))
		process := w.Start(b)
		process.WaitForPause(b, testbed.PointReady)
		prefix := filepath.Join(b.TempDir(), "run")
		command := tracetest.NewCommand(b, "record", "-p", fmt.Sprint(process.PID), "-o", prefix)

		start := time.Now()
		run := tracetest.StartCommand(b, command)
		run.WaitForTracing(b)
		attachTimes = append(attachTimes, float64(time.Since(start)))

		mapBytes, waitForPeakRSS := sumUnmappedBPFBytes(run.PID), watchMemory(run.PID)
		roctapProcess, err := procfs.NewProc(run.PID)
		testbed.RequireNoError(b, err)
		status, err := roctapProcess.NewStatus()
		testbed.RequireNoError(b, err)
		process.Wait(b)
		run.Prefix = prefix
		r := run.FinishRecording(b)
		attachMegabytes, finalMegabytes = append(attachMegabytes, float64(int(status.VmHWM)+mapBytes)/1e6), append(finalMegabytes, float64(waitForPeakRSS()+mapBytes)/1e6)

		for _, pair := range r.RequireCalls(b, w.ReadCalls(b)) {
			if stack := strings.Join(r.FunctionNames(pair.Recorded.Stack), " "); !strings.Contains(stack, " call_back ") ||
				!strings.Contains(stack, "llvm::") || !strings.Contains(stack, " main ") {
				b.Fatalf("got the stack %s, expected call_back, llvm:: and main in it", stack)
			}
		}
	}

	t := newTable(b, fmt.Sprintf("Libraries: attaching to a process with %d, libLLVM and ROCm's", libraryCount), "metric", "roctap", "target")
	t.addRow("ms to attach", time.Duration(computeMedian(attachTimes)).Milliseconds(),
		formatStatus(fmt.Sprint("under ", timeLimit.Milliseconds()), computeMedian(attachTimes) < float64(timeLimit)))
	for i, megabytes := range []float64{computeMedian(attachMegabytes), computeMedian(finalMegabytes)} {
		t.addRow([]string{"peak MB at attach, with BPF maps", "peak MB after a copy from each"}[i], int(megabytes),
			formatStatus(fmt.Sprint("under ", megabytesLimit), megabytes < megabytesLimit))
	}
	t.printResults()
}
