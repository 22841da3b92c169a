package e2e

import (
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// largePoolSize is a number of workers that is too large for speculative attachment.
const largePoolSize = 40

func TestWorkersForkedAfterInitializationGetNoUprobes(t *testing.T) {
	const workerCount = 8
	pool := newCopier(t, "load", "driver:"+filepath.Join(testbed.TempDir(t), "kfd"), "pause:ready",
		"fork:"+strconv.Itoa(workerCount), "threads:1", "pause:working")
	sentinel := newCopier(t, "pause:ready", "load", "pause:done")
	sentinelProcess := sentinel.start(t)
	process, run := pool.startAndAttach(t, "-p", strconv.Itoa(sentinelProcess.PID))
	initialLinkCount := len(readFDInfoIDs(t, run.PID, "link_id"))
	process.Resume(t)
	for range workerCount {
		process.WaitForPause(t, "working")
	}

	// roctap handles the sentinel's load after the workers' forks and threads.
	sentinelProcess.Resume(t)
	sentinel.waitForProbes(t, sentinelProcess.PID)
	if newLinkCount := len(readFDInfoIDs(t, run.PID, "link_id")) - initialLinkCount; newLinkCount >= workerCount {
		t.Errorf("%d idle workers and one new ROCm process have %d BPF links, expected fewer links than workers", workerCount, newLinkCount)
	}
	if r := run.StopRecording(t); len(r.Notices) > len(r.FindNotices("descendants still running")) {
		t.Errorf("the notices are %+v, expected only those about running descendants", r.Notices)
	}
}

func TestCallOfWorkerForkedAfterInitializationGetsNotice(t *testing.T) {
	const workerCount = 2
	c := newCopier(t, "load", "driver:"+filepath.Join(testbed.TempDir(t), "kfd"), "pause:ready", "fork:"+strconv.Itoa(workerCount), "copy:3")
	process, run := c.startAndAttach(t)
	process.Wait(t)
	r := run.FinishRecording(t)
	if notices := r.FindNotices("inherited through fork"); len(notices) != workerCount || !notices[0].IsGap() {
		t.Errorf("got the notices %+v, expected a gap for each of %d workers", r.Notices, workerCount)
	}
}

func TestThreadedWorkersThatExitUninspectedGetNoNotice(t *testing.T) {
	// The workers outlive the shortest time in which a runtime can initialize and copy.
	c := newCopier(t, "load", "pause:ready", "fork:2", "threads:1", "sleep:20")
	process, run := c.startAndAttach(t)
	run.Suspend(t)
	process.Wait(t)
	run.Resume(t)
	if r := run.FinishRecording(t); len(r.Notices) > 0 {
		t.Errorf("the notices are %+v, expected none", r.Notices)
	}
}

func TestWorkerOfLargePoolIsTracedOnceItInitializesROCm(t *testing.T) {
	testbed.ForEachRelease(t, func(t *testing.T, release testbed.Release) {
		w := release.NewWorkload(t, "forkpool", testbed.WithArgs("before", strconv.Itoa(largePoolSize), "first"),
			testbed.PauseAt(testbed.PointReady, "forked", "working"))
		process := startUntilReady(t, w)
		run := tracetest.AttachToWorkload(t, w, process.PID)
		run.Suspend(t) // so that the pool is complete however slowly it forks
		process.Resume(t)
		process.WaitForPause(t, "forked")
		run.Resume(t)
		process.Resume(t)
		process.WaitForPause(t, "working")
		run.WaitForStderr(t, "before its probes were live")
		process.Wait(t)
		if r := run.FinishRecording(t); len(r.RequireCalls(t, w.ReadCopies(t))) != 10 || len(r.Notices) != 1 {
			t.Errorf("expected 10 copies and 1 notice, got %d and %+v", len(r.Copies()), r.Notices)
		}
	})
}

func TestCopiesOfLaunchedWorkersAreRecorded(t *testing.T) {
	w := testbed.NewestRelease(t).WithPrivateLibraries(t).NewWorkload(t, "forkpool", testbed.WithArgs("before", "16", "copy"))
	tracetest.LaunchWorkload(t, w).FinishRecording(t).RequireCalls(t, w.ReadCalls(t))
}

// The call that initializes the runtime begins before the hold, so it is recorded only if a speculative attachment preceded it.
func TestTracedFirstCallOfLaunchedWorkerIsRecordedOrGetsNotice(t *testing.T) {
	testbed.ForEachRelease(t, func(t *testing.T, release testbed.Release) {
		r := tracetest.LaunchWorkload(t, release.NewWorkload(t, "forkpool", testbed.WithArgs("before", "1", "malloc"))).FinishRecording(t)
		isRecorded := slices.ContainsFunc(r.Calls, func(call event.Call) bool { return call.Function == "hipMalloc" })
		if !isRecorded && len(r.FindNotices("before its probes were live")) != 1 {
			t.Errorf("the calls are %+v and the notices %+v, expected hipMalloc or one notice of late probes", r.Calls, r.Notices)
		}
	})
}

func TestAttachingToExistingPool(t *testing.T) {
	for name, test := range map[string]struct {
		workerCount int
		attachPoint testbed.PausePoint
	}{
		"small pool, before the first call": {2, "forked"},
		"large pool, after the first call":  {largePoolSize, "working"},
	} {
		t.Run(name, func(t *testing.T) {
			w := testbed.NewestRelease(t).NewWorkload(t, "forkpool", testbed.WithArgs("before", strconv.Itoa(test.workerCount), "first"),
				testbed.PauseAt(test.attachPoint))
			process := w.Start(t)
			process.WaitForPause(t, test.attachPoint)
			run := tracetest.AttachToWorkload(t, w, process.PID)
			process.Wait(t)
			if r := run.FinishRecording(t); len(r.RequireCalls(t, w.ReadCopies(t))) != 10 || len(r.Notices) > 0 {
				t.Errorf("expected 10 copies and no notice, got %d and %+v", len(r.Copies()), r.Notices)
			}
		})
	}
}

// The workers exit while roctap is suspended, so their mappings and command lines can come only from their parent.
func TestSamplesOfUnscannedWorkersHaveStacks(t *testing.T) {
	w := testbed.NewestRelease(t).NewWorkload(t, "forkpool", testbed.WithArgs("after", "2", "spin"), testbed.PauseAt(testbed.PointReady, testbed.PointDone))
	process := startUntilReady(t, w)
	run := tracetest.AttachToWorkload(t, w, process.PID, "-F", "499")
	run.Suspend(t)
	process.Resume(t)
	process.WaitForPause(t, testbed.PointDone)
	run.Resume(t)
	process.Wait(t)
	r := run.FinishRecording(t)

	workers := map[int]event.Process{}
	for _, sample := range r.Samples {
		if functions := r.FunctionNames(sample.Stack); slices.Contains(functions, "spin_in_worker") && slices.Contains(functions, "main") {
			workers[r.Process(sample.Thread).PID] = r.Process(sample.Thread)
		}
	}
	if len(workers) != 2 || len(r.Notices) > 0 {
		t.Errorf("expected samples of 2 workers and no notice, got %+v and %+v", workers, r.Notices)
	}
	for pid, worker := range workers {
		if worker.ParentPID != process.PID || worker.InnerPID != pid || worker.Command != r.Processes[0].Command {
			t.Errorf("the worker is %+v, expected a child with the command of %+v", worker, r.Processes[0])
		}
	}
}

func TestSamplesOfForkedPythonWorkerHavePythonFrames(t *testing.T) {
	release := testbed.NewestRelease(t)
	w := release.NewProgram(t, "/usr/bin/python3", testbed.WithArgs("-I", "-S", "testdata/forked_worker.py", release.HIP))
	r := recordFromReady(t, w, "-F", "499")
	if !slices.ContainsFunc(r.Samples, func(s event.Sample) bool { return slices.Contains(r.FunctionNames(s.Stack), "compute_in_worker") }) {
		t.Errorf("0 of %d samples are in compute_in_worker, expected at least 1", len(r.Samples))
	}
}
