package e2e

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// wallCase is a mode of testdata/wall.c, and what most of its primary samples must show.
type wallCase struct {
	mode, callerFunction string
	function             string // unchecked if state is empty
	state                event.ThreadState
	minShare             float64
}

func listWallCases() []wallCase {
	return []wallCase{
		{"poll", "poll_event", "", "", 0.85},
		{"spin", "spin_on_event", "hipEventQuery", event.ThreadInWait, 0.5}, // the loop and a profiler's wrapper also take time
		{"free", "free_scratch", "hipFree", event.ThreadInRuntime, 0.85},
		{"loader", "load_batch", "", event.ThreadOffCPU, 0.85},
		{"hang", "wait_forever", "hipStreamSynchronize", event.ThreadInWait, 0.85},
		{"alternate", "run_pass", "hipStreamSynchronize", event.ThreadInWait, 0.85},
	}
}

// minWallSampleCount is the number of samples for which a test waits, so that its shares are not sampling noise.
const minWallSampleCount = 100

func newWallWorkload(t testing.TB, release testbed.Release, options ...testbed.Option) *testbed.Workload {
	t.Helper()
	program := release.Build(t, "testdata/wall.c", getSupportIncludeFlag())
	return release.NewProgram(t, program, append(options, testbed.WithPollInterval(5*time.Millisecond))...)
}

// selectWallSamples returns the runs of r for which isSelected is true, with their total sample count and duration.
func selectWallSamples(r *tracetest.Recording, isSelected func(*event.WallSample) bool) (runs []event.WallSample, sampleCount int, duration time.Duration) {
	for _, run := range r.WallSamples {
		if isSelected(&run) {
			runs, sampleCount, duration = append(runs, run), sampleCount+int(run.Samples), duration+run.Duration()
		}
	}
	return runs, sampleCount, duration
}

// selectPrimarySteps returns the result of [selectWallSamples] for the primary samples of the process that runs mode, from
// its first step on.
func selectPrimarySteps(r *tracetest.Recording, mode string) ([]event.WallSample, int, time.Duration) {
	for _, firstRun := range slices.SortedFunc(slices.Values(r.WallSamples), compareRunStarts) {
		if process := r.Process(firstRun.Thread); strings.HasSuffix(process.Command, " "+mode) && slices.Contains(r.FunctionNames(firstRun.Stack), "run_steps") {
			return selectWallSamples(r, func(run *event.WallSample) bool {
				return run.IsPrimary && run.Start >= firstRun.Start && r.Process(run.Thread).ID == process.ID
			})
		}
	}
	return nil, 0, 0
}

func compareRunStarts(first, second event.WallSample) int {
	return cmp.Compare(first.Start, second.Start)
}

// assertWallCases waits until run has enough samples of each of cases, and checks them.
func assertWallCases(t *testing.T, run *tracetest.Run, cases []wallCase) {
	t.Helper()
	run.WaitForRecording(t, "each process has enough wall-clock samples", func(r *tracetest.Recording) bool {
		return !slices.ContainsFunc(cases, func(c wallCase) bool {
			_, sampleCount, _ := selectPrimarySteps(r, c.mode)
			return sampleCount < minWallSampleCount
		})
	})
	r := tracetest.LoadRecording(t, run.Prefix)
	for _, c := range cases {
		runs, _, totalTime := selectPrimarySteps(r, c.mode)
		slices.SortFunc(runs, compareRunStarts)
		var matchingTime time.Duration
		timeByStack := map[string]time.Duration{}
		for i, run := range runs {
			if i > 0 && run.Start < runs[i-1].End {
				t.Errorf("mode %s: the primary runs %+v and %+v overlap, expected one timeline", c.mode, runs[i-1], run)
			}
			functions := r.FunctionNames(run.Stack)
			timeByStack[fmt.Sprintln(run.State, run.Function, functions)] += run.Duration()
			isFunctionCorrect := run.State == c.state && run.Function == c.function && (c.function == "" || slices.Contains(functions, c.function))
			if slices.Contains(functions, c.callerFunction) && (c.state == "" || isFunctionCorrect) {
				matchingTime += run.Duration()
			}
		}
		if share := matchingTime.Seconds() / totalTime.Seconds(); share <= c.minShare {
			t.Errorf("%.0f%% of the primary samples match %+v, expected over %.0f%%:\n%v", 100*share, c, 100*c.minShare, timeByStack)
		}
	}
}

// testWallCasesAttached attaches to a process for each of cases once it is in its steps.
func testWallCasesAttached(t *testing.T, release testbed.Release, cases []wallCase, options ...testbed.Option) {
	flags := []string{"-F", "100", "--store-arguments"}
	for _, c := range cases {
		process := startUntilReady(t, newWallWorkload(t, release, append(options, testbed.WithArgs(c.mode))...))
		flags = append(flags, "-p", strconv.Itoa(process.PID))
	}
	assertWallCases(t, tracetest.StartRecording(t, flags...), cases)
}

func TestWallTimeAfterLateAttach(t *testing.T) {
	testbed.ForEachRuntime(t, func(t *testing.T, release testbed.Release) {
		t.Parallel()
		testWallCasesAttached(t, release, listWallCases())
	})
}

func TestWallTimeOfLaunchedCommand(t *testing.T) {
	testbed.ForEachRelease(t, func(t *testing.T, release testbed.Release) {
		t.Parallel()
		// A background job's standard input would be /dev/null without the explicit redirection.
		script := "exec 3<&0; "
		for _, c := range listWallCases() {
			script += `"$@" ` + c.mode + " <&3 & "
		}
		arguments := []string{"-F", "100", "--store-arguments", "--", "sh", "-c", script + "wait", "sh"}
		assertWallCases(t, tracetest.StartRecording(t, append(arguments, newWallWorkload(t, release).Argv()...)...), listWallCases())
	})
}

func TestWallSleepingThreadsAreBackgroundAndNeverWoken(t *testing.T) {
	t.Parallel()
	const sleeperCount = 1000
	w := newWallWorkload(t, testbed.NewestRelease(t), testbed.WithArgs("loader", strconv.Itoa(sleeperCount)))
	process := startUntilReady(t, w)
	run := tracetest.AttachToWorkload(t, w, process.PID)
	run.WaitForRecording(t, "the main thread has 15 samples", func(r *tracetest.Recording) bool {
		_, sampleCount, _ := selectWallSamples(r, func(run *event.WallSample) bool { return run.IsPrimary })
		return sampleCount >= 15
	})
	r := run.StopRecording(t)

	runs, sampleCount, _ := selectWallSamples(r, func(run *event.WallSample) bool {
		return slices.Contains(r.FunctionNames(run.Stack), "sleep_forever")
	})
	threadIDs := map[event.ThreadID]bool{}
	for _, run := range runs {
		threadIDs[run.Thread] = true
		if !run.IsBackground || run.IsPrimary || run.State != event.ThreadOffCPU {
			t.Fatalf("a sleeping thread has the run %+v, expected an off-CPU background run", run)
		}
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", r.Thread(run.Thread).TID))
		testbed.RequireNoError(t, err)
		var switchCount int
		_, switchText, _ := strings.Cut(string(status), "\nvoluntary_ctxt_switches:")
		// A new thread can also block on the locks of its process.
		if _, err := fmt.Sscan(switchText, &switchCount); err != nil || switchCount > 10 {
			t.Fatalf("a sleeping thread has %d voluntary context switches (error: %v), expected at most 10", switchCount, err)
		}
	}
	if len(threadIDs) != sleeperCount || sampleCount < 4*len(runs) {
		t.Errorf("%d sleeping threads have %d samples in %d runs, expected %d threads and at least 4 samples per run",
			len(threadIDs), sampleCount, len(runs), sleeperCount)
	}
}

func TestWallStacksAreConsistentWhileThreadSwitchesRapidly(t *testing.T) {
	t.Parallel()
	w := newWallWorkload(t, testbed.NewestRelease(t), testbed.WithArgs("brief"))
	run := tracetest.AttachToWorkload(t, w, startUntilReady(t, w).PID, "-F", "200", "--store-arguments")
	run.WaitForRecording(t, "the main thread has 300 samples", func(r *tracetest.Recording) bool {
		_, sampleCount, _ := selectPrimarySteps(r, "brief")
		return sampleCount >= 300
	})
	r := run.StopRecording(t)
	runs, _, _ := selectPrimarySteps(r, "brief")
	sleepingRunCount := 0
	for _, run := range runs {
		functions := r.FunctionNames(run.Stack)
		if !slices.Contains([]string{"sleep_first", "sleep_second"}, functions[0]) {
			continue
		}
		if sleepingRunCount++; functions[1] != "call_"+functions[0] || !slices.Contains(functions, "main") {
			t.Fatalf("a sample has the stack %q, expected call_%s and main as callers", functions, functions[0])
		}
	}
	if sleepingRunCount == 0 {
		t.Errorf("0 of %d runs are in a sleep, expected at least 1", len(runs))
	}
}

func TestWallBlockedMemoryDelaysNoOtherProcess(t *testing.T) {
	t.Parallel()
	release := testbed.NewestRelease(t)
	blockedProcess := startUntilReady(t, newWallWorkload(t, release, testbed.WithArgs("block")))
	blockedProcess.WaitForPause(t, "blocked")
	otherProcess := startUntilReady(t, newWallWorkload(t, release, testbed.WithArgs("starve")))
	pids := fmt.Sprint(blockedProcess.PID, ",", otherProcess.PID)
	run := tracetest.StartRecording(t, "-p", pids, "-F", "100", "--store-arguments")

	for _, process := range runJSONDump(t, "-p", pids).Processes {
		if isBlocked := process.PID == blockedProcess.PID; process.IsBlocked != isBlocked || len(process.Threads) < 3 {
			t.Errorf("the dump has %+v, expected its threads, and IsBlocked %v", process, isBlocked)
		}
	}
	assertWallCases(t, run, []wallCase{{"starve", "wait_for_batch", "", event.ThreadOffCPU, 0.85}})
	if lostCount := run.StopRecording(t).CountLosses(event.LostWallSamples); lostCount < minWallSampleCount {
		t.Errorf("%d samples of the blocked process are counted as lost, expected at least %d", lostCount, minWallSampleCount)
	}
}
