package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// listPythonCallers returns the innermost frames of wall.py in frames as "function:line", innermost first.
func listPythonCallers(frames []event.Frame) (callers []string) {
	for _, frame := range frames {
		if frame.Kind == event.PythonFrame && strings.HasSuffix(frame.File, "wall.py") {
			callers = append(callers, fmt.Sprintf("%s:%d", frame.Function, frame.Line))
		}
	}
	return callers
}

func newPythonWallWorkload(t testing.TB, release testbed.Release, pythonPath string) *testbed.Workload {
	t.Helper()
	script := filepath.Join(testbed.RepositoryRoot(), "internal/testbed/e2e/testdata/wall.py")
	return release.NewProgram(t, pythonPath, testbed.WithArgs("-I", "-S", script, release.HIP), testbed.WithPollInterval(5*time.Millisecond))
}

func TestWallPythonStacks(t *testing.T) {
	t.Parallel()
	release := testbed.NewestRelease(t)
	var flags []string
	pathsByPID := map[int]string{}
	for _, version := range []string{"3.10", "3.11", "3.12", "3.13", "3.14", "3.14t", "3.15"} {
		path := filepath.Join(testbed.RepositoryRoot(), ".build", "python"+version, "bin", "python3")
		if _, err := os.Stat(path); err != nil {
			testbed.SkipMissingDependency(t, "run `make test` with micromamba installed: %v", err)
		}
		pid := startUntilReady(t, newPythonWallWorkload(t, release, path)).PID
		flags, pathsByPID[pid] = append(flags, "-p", strconv.Itoa(pid)), path
	}
	run := tracetest.StartRecording(t, flags...)
	countSamples := func(r *tracetest.Recording, pid int, expectedCallers string) int {
		_, sampleCount, _ := selectWallSamples(r, func(run *event.WallSample) bool {
			frames := r.Frames(run.Stack)
			return r.Process(run.Thread).PID == pid && isStackComplete(frames) && strings.Join(listPythonCallers(frames), " ") == expectedCallers &&
				run.IsPrimary == strings.HasPrefix(expectedCallers, "train")
		})
		return sampleCount
	}
	for pid, path := range pathsByPID {
		run.WaitForRecording(t, path+" has samples in train and in compute", func(r *tracetest.Recording) bool {
			return countSamples(r, pid, "train:28 <module>:34") > 0 && countSamples(r, pid, "compute:16") > 0
		})
	}
	r := run.StopRecording(t)
	for pid, path := range pathsByPID {
		if sampleCount := countSamples(r, pid, "load_batch:11"); sampleCount == 0 {
			t.Errorf("the sleeping thread of %s has 0 samples in load_batch at line 11, expected at least 1", path)
		}
	}
}

func TestWallTimeAndDumpInMPIBarrier(t *testing.T) {
	testbed.RequireRoot(t)
	release := testbed.RequireReleases(t)[0] // Open MPI needs the host's glibc
	w := release.NewProgram(t, "/usr/bin/python3", testbed.WithArgs("-I", "-S", "testdata/wall_mpi.py", release.HIP))
	cmd := newMpirunCommand(t, "-n 3 --mca btl self,vader --mca btl_vader_backing_directory "+t.TempDir(), w.Argv()...)
	cmd.Env = append(cmd.Env, "TMPDIR="+t.TempDir()) // a killed mpirun leaves its files
	launcher := testbed.StartCommand(t, cmd)
	launcher.WaitForPause(t, testbed.PointReady)
	launcherPID := strconv.Itoa(launcher.PID)

	snapshot := waitForDump(t, []string{"MPI_Barrier", "load_batch", "MPI_Barrier"}, "-p", launcherPID)
	run := tracetest.StartRecording(t, "-p", launcherPID, "-F", "100")
	selectPrimaryRuns := func(r *tracetest.Recording, function string) (int, time.Duration) {
		_, sampleCount, duration := selectWallSamples(r, func(run *event.WallSample) bool {
			return run.IsPrimary && r.Process(run.Thread).Rank == "0" && slices.Contains(r.FunctionNames(run.Stack), function)
		})
		return sampleCount, duration
	}
	run.WaitForRecording(t, "rank 0 has enough samples", func(r *tracetest.Recording) bool {
		sampleCount, _ := selectPrimaryRuns(r, "<module>")
		return sampleCount >= minWallSampleCount
	})
	r := run.StopRecording(t)
	_, totalTime := selectPrimaryRuns(r, "<module>")
	if _, barrierTime := selectPrimaryRuns(r, "MPI_Barrier"); barrierTime <= totalTime*85/100 {
		t.Errorf("rank 0 has %v of %v in MPI_Barrier, expected over 85%%", barrierTime, totalTime)
	}
	if stack := snapshot.Stacks[1]; len(stack.PIDs) != 2 || stack.Frames[0].Function != "MPI_Barrier" {
		t.Errorf("the second stack of the dump is %+v, expected MPI_Barrier in 2 ranks", stack)
	}
}
