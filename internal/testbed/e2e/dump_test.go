package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/dump"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// runDump runs `roctap dump` with args, and returns its standard output.
func runDump(t testing.TB, args ...string) string {
	t.Helper()
	testbed.RequireRoot(t)
	result := tracetest.Start(t, append([]string{"dump"}, args...)...).Wait(t)
	if result.ExitStatus != 0 {
		t.Fatalf("roctap dump %q failed, expected status 0: %v", args, result)
	}
	return result.Stdout
}

func runJSONDump(t testing.TB, args ...string) *dump.Snapshot {
	t.Helper()
	var snapshot dump.Snapshot
	testbed.RequireNoError(t, json.Unmarshal([]byte(runDump(t, append(args, "--json")...)), &snapshot))
	return &snapshot
}

// listFunctions returns the functions of the stack that thread has in snapshot, innermost first.
func listFunctions(snapshot *dump.Snapshot, thread dump.Thread) (functions []string) {
	for _, frame := range snapshot.Stacks[thread.StackID-1].Frames {
		functions = append(functions, frame.Function)
	}
	return functions
}

// waitForDump dumps the targets in args until the main thread of each process has a function in expectedFunctions, which
// is indexed by rank. A workload cannot report that it has entered a call.
func waitForDump(t testing.TB, expectedFunctions []string, args ...string) (snapshot *dump.Snapshot) {
	t.Helper()
	tracetest.WaitUntil(t, fmt.Sprintf("the main threads are in %q", expectedFunctions), func() bool {
		snapshot = runJSONDump(t, args...)
		rocmProcesses := slices.DeleteFunc(slices.Clone(snapshot.Processes), func(process dump.Process) bool { return !process.UsesROCm })
		return slices.EqualFunc(rocmProcesses, expectedFunctions, func(process dump.Process, function string) bool {
			return slices.Contains(listFunctions(snapshot, process.Threads[0]), function)
		})
	})
	return snapshot
}

// startHungJob starts a shell with four ranks. Rank 2 sleeps in its data loader, and the others wait for their streams.
func startHungJob(t testing.TB, release testbed.Release) (shellPID string, mainFunctions []string) {
	t.Helper()
	const script = `exec 3<&0; for rank in 0 1 3; do RANK=$rank "$@" hang <&3 & done; RANK=2 "$@" starve <&3 & wait`
	shell := testbed.StartCommand(t, newShellCommand(script, newWallWorkload(t, release).Argv()...))
	for range 4 {
		shell.WaitForPause(t, testbed.PointReady)
	}
	return strconv.Itoa(shell.PID), []string{"hipStreamSynchronize", "hipStreamSynchronize", "wait_for_batch", "hipStreamSynchronize"}
}

func TestDumpShowsOutlierRankFirst(t *testing.T) {
	shellPID, mainFunctions := startHungJob(t, testbed.NewestRelease(t))
	snapshot := waitForDump(t, mainFunctions, "-p", shellPID)
	for _, process := range snapshot.Processes[1:] { // the shell has no rank, and so is first
		expectedStackID, expectedFunction := 2, "hipStreamSynchronize"
		if process.Rank == "2" {
			expectedStackID, expectedFunction = 1, ""
		}
		if thread := process.Threads[0]; thread.StackID != expectedStackID || thread.Function != expectedFunction {
			t.Errorf("the main thread of rank %s is %+v, expected stack %d and function %q", process.Rank, thread, expectedStackID, expectedFunction)
		}
		if !slices.ContainsFunc(process.Threads, func(thread dump.Thread) bool { return thread.IsRuntimeThread }) {
			t.Errorf("rank %s has the threads %+v, expected one that HSA started", process.Rank, process.Threads)
		}
	}
	output := runDump(t, "-p", shellPID)
	for _, expected := range []string{" of rank 2: starve (sleeping)\n", "\n#2  3 threads of ranks 0-1,3: hang (", "hipStreamSynchronize from wait_forever\n"} {
		if !strings.Contains(output, expected) {
			t.Errorf("the dump is\n%s\nexpected it to contain %q", output, expected)
		}
	}
}

func TestDumpOfMachineDuringRecording(t *testing.T) {
	if !ensureIsolated(t) {
		return
	}
	shellPID, mainFunctions := startHungJob(t, testbed.NewestRelease(t).WithPrivateLibraries(t))
	run := tracetest.StartRecording(t, "-p", shellPID)
	if snapshot := waitForDump(t, mainFunctions, "-a"); len(snapshot.Processes) != len(mainFunctions) {
		t.Errorf("the dump has the processes %+v, expected only the 4 ranks", snapshot.Processes)
	}
	run.StopRecording(t)
}

// waitForPythonDump dumps the targets in args until it shows a running thread and the sleeping threads of testdata/wall.py.
func waitForPythonDump(t *testing.T, args ...string) {
	t.Helper()
	tracetest.WaitUntil(t, "the dump has the lines of all three threads", func() bool {
		output := runDump(t, args...)
		return strings.Contains(output, "train (wall.py:28)") && strings.Contains(output, "compute (wall.py:16)") && strings.Contains(output, "load_batch (wall.py:11)")
	})
}

func TestDumpHasRunningAndSleepingPythonThreads(t *testing.T) {
	waitForPythonDump(t, "-p", strconv.Itoa(startUntilReady(t, newPythonWallWorkload(t, testbed.NewestRelease(t), "/usr/bin/python3")).PID))
}

// testDumpOfCgroup runs in a guest, and so also tests the reading of threads on its kernel. Debian 12's ROCm loads fastest.
func testDumpOfCgroup(t *testing.T) {
	const cgroupDirectory = "/sys/fs/cgroup/dump"
	process := startUntilReady(t, newPythonWallWorkload(t, testbed.RequireReleases(t)[0], "/usr/bin/python3"))
	testbed.RequireNoError(t, os.Mkdir(cgroupDirectory, 0o755))
	testbed.RequireNoError(t, os.WriteFile(cgroupDirectory+"/cgroup.procs", []byte(strconv.Itoa(process.PID)), 0))
	waitForPythonDump(t, "--cgroup", "/dump", "--timeout", "2m") // the guest is emulated
}

// newKernelLoopWorkload returns a workload that repeats launch on GPU 1, and waits for each kernel.
func newKernelLoopWorkload(t testing.TB, release testbed.Release, launch testbed.Launch) *testbed.Workload {
	t.Helper()
	var s testbed.Script
	s.SetDevice(1)
	launch.Stream = s.NewStream(1)
	s.MarkReady()
	s.Repeat(1_000_000, func() {
		s.LaunchKernel(launch)
		s.WaitStream(launch.Stream)
	})
	return release.NewScriptWorkload(t, &s, testbed.PauseAt(testbed.PointReady), testbed.WithoutLogs(), testbed.WithPollInterval(time.Millisecond))
}

func TestDumpAndWallSamplesShowHungKernel(t *testing.T) {
	for _, release := range testbed.RequireReleases(t)[1:] { // ROCm 5.2 has no kernel workloads
		t.Run(release.Name, func(t *testing.T) {
			t.Parallel()
			hungWorkload := newKernelLoopWorkload(t, release, testbed.Launch{Kernel: testbed.KernelAttention, WaitsForRelease: true})
			hungProcess := startUntilReady(t, hungWorkload)
			busyProcess := startUntilReady(t, newKernelLoopWorkload(t, release, testbed.Launch{Kernel: testbed.KernelLayerNorm, Duration: 10 * time.Millisecond}))
			hungProcess.Resume(t)
			busyProcess.Resume(t)

			flags := []string{"--sysroot", hungWorkload.Sysroot.Dir, "-p", fmt.Sprint(hungProcess.PID, ",", busyProcess.PID)}
			tracetest.WaitUntil(t, "the dump has a hung queue and an advancing one", func() bool {
				return !slices.ContainsFunc(runJSONDump(t, flags...).Processes, func(process dump.Process) bool {
					return !slices.ContainsFunc(process.Queues, func(queue dump.Queue) bool {
						isHung := queue.Kernel == string(testbed.KernelAttention) && queue.Depth > 0 && process.Threads[0].Function == "hipStreamSynchronize"
						return queue.GPU != nil && *queue.GPU == 1 && queue.HasAdvanced != nil &&
							*queue.HasAdvanced == (process.PID == busyProcess.PID) && (isHung || *queue.HasAdvanced)
					})
				})
			})

			run := tracetest.AttachToWorkload(t, hungWorkload, hungProcess.PID)
			run.WaitForRecording(t, "the main thread waits while a kernel runs", func(r *tracetest.Recording) bool {
				return slices.ContainsFunc(r.WallSamples, func(run event.WallSample) bool {
					return run.IsPrimary && run.Function == "hipStreamSynchronize" && run.GPUState == event.GPUKernel
				})
			})
		})
	}
}
