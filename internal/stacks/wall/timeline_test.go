package wall

import (
	"slices"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/rocm"
	"github.com/roctap/roctap/internal/stacks"
)

const (
	mainTID    = 100
	workerTID  = 101
	testPeriod = 50 * time.Millisecond
)

// timelineFixture is a [Timeline] and the [Stream] that collects its output. The id of a thread is its TID.
type timelineFixture struct {
	*Timeline
	now        event.Time
	gpuState   event.GPUState
	callerTIDs []uint32 // the threads that probes have seen
	runs       []event.WallSample
	lostCount  uint64
	waitCount  int
}

func newTimelineFixture() *timelineFixture {
	f := &timelineFixture{now: event.Time(time.Hour), gpuState: event.GPUIdle}
	f.Timeline = NewTimeline(mainTID, f, f.now, testPeriod)
	return f
}

func (f *timelineFixture) HasCalledRuntime(thread *probe.Thread) bool {
	return slices.Contains(f.callerTIDs, thread.Tid)
}
func (f *timelineFixture) FindGPUState(event.Time) event.GPUState                 { return f.gpuState }
func (f *timelineFixture) FindRanges(*probe.Thread, event.Time) *event.RangeStack { return nil }
func (f *timelineFixture) AddWait(_, _ event.Time)                                { f.waitCount++ }
func (f *timelineFixture) AddLoss(loss event.Loss)                                { f.lostCount += loss.Count }

func (f *timelineFixture) AddRun(run event.WallSample, sample *stacks.ThreadSample) {
	run.Thread = event.ThreadID(sample.Identity.Tid)
	f.runs = append(f.runs, run)
}

// addTicks adds tickCount ticks in which the threads with consecutive TIDs from mainTID have samples.
func (f *timelineFixture) addTicks(tickCount int, samples ...stacks.ThreadSample) {
	threads := make([]*stacks.ThreadSample, len(samples))
	for i, sample := range samples {
		sample.Identity.Tid = mainTID + uint32(i)
		threads[i] = &sample
	}
	for range tickCount {
		f.now = f.now.Add(testPeriod)
		f.AddTick(Tick{f.now, testPeriod, threads})
	}
}

func newSleepingSample(stackHash uint64) stacks.ThreadSample {
	return stacks.ThreadSample{SchedulerState: 1, Stack: &stacks.ThreadStack{Hash: stackHash}}
}

func newRunningSample(call stacks.RuntimeCall) stacks.ThreadSample {
	return stacks.ThreadSample{Stack: &stacks.ThreadStack{Call: call}}
}

func TestTimelineSelectsPrimaryThread(t *testing.T) {
	sleeping, running := newSleepingSample(1), newRunningSample(stacks.RuntimeCall{})
	waiting := newRunningSample(stacks.RuntimeCall{APIFunction: rocm.APIFunction{State: event.ThreadInWait}})
	polling := newRunningSample(stacks.RuntimeCall{APIFunction: rocm.APIFunction{State: event.ThreadInWait, IsQuery: true}})
	proxy := newRunningSample(stacks.RuntimeCall{APIFunction: rocm.APIFunction{State: event.ThreadInCopy}, IsRuntimeThread: true})
	watchdog := polling
	copy(probe.Bytes(&watchdog.Identity.Name), "pt_nccl_watchdg")

	type tickSamples = [2]stacks.ThreadSample // of the main thread and the worker
	for name, c := range map[string]struct {
		callerTIDs  []uint32
		ticks       []tickSamples
		expectedTID uint32
	}{
		"the backward thread waits":               {nil, []tickSamples{{waiting, sleeping}, {sleeping, waiting}}, workerTID},
		"the backward thread runs host code":      {nil, []tickSamples{{sleeping, waiting}, {sleeping, running}}, workerTID},
		"the backward thread blocks":              {nil, []tickSamples{{waiting, sleeping}, {sleeping, waiting}, {sleeping, sleeping}}, workerTID},
		"main waits for data after backward":      {nil, []tickSamples{{waiting, sleeping}, {sleeping, waiting}, {newSleepingSample(2), sleeping}}, mainTID},
		"main waits for a busy loader":            {nil, []tickSamples{{sleeping, running}}, mainTID},
		"a runtime's thread is in a call":         {[]uint32{workerTID}, []tickSamples{{sleeping, proxy}}, mainTID},
		"a watchdog polls":                        {nil, []tickSamples{{sleeping, watchdog}}, mainTID},
		"a thread polls beside a sleeping driver": {[]uint32{mainTID}, []tickSamples{{sleeping, polling}}, mainTID},
		"only a polling thread uses the runtime":  {nil, []tickSamples{{sleeping, polling}}, workerTID},
		"only a probe saw the driver":             {[]uint32{workerTID}, []tickSamples{{running, sleeping}}, workerTID},
		"both threads wait":                       {nil, []tickSamples{{waiting, waiting}}, mainTID},
	} {
		f := newTimelineFixture()
		f.callerTIDs = c.callerTIDs
		for _, samples := range c.ticks {
			f.addTicks(2, samples[:]...)
		}
		f.Close(f.now)
		var primaryTIDs []uint32
		for _, run := range f.runs {
			if run.IsPrimary && run.End == f.now {
				primaryTIDs = append(primaryTIDs, uint32(run.Thread))
			}
		}
		if !slices.Equal(primaryTIDs, []uint32{c.expectedTID}) {
			t.Errorf("%s: the last tick has the primary threads %v, expected only %d", name, primaryTIDs, c.expectedTID)
		}
	}
}

func TestTimelineSplitsOnlyForegroundRunsByGPUState(t *testing.T) {
	f := newTimelineFixture()
	f.addTicks(4, newSleepingSample(1), newSleepingSample(2))
	start, middle := f.now.Add(-3*testPeriod), f.now
	f.gpuState = event.GPUKernel
	f.addTicks(2, newSleepingSample(1), newSleepingSample(2))
	f.Close(f.now)
	slices.SortStableFunc(f.runs, func(first, second event.WallSample) int { return int(first.Thread) - int(second.Thread) })
	expected := []event.WallSample{
		{Thread: mainTID, Start: start, End: middle, Samples: 3, State: event.ThreadOffCPU, GPUState: event.GPUIdle, IsPrimary: true},
		{Thread: mainTID, Start: middle, End: f.now, Samples: 2, State: event.ThreadOffCPU, GPUState: event.GPUKernel, IsPrimary: true},
		{Thread: workerTID, Start: start, End: f.now, Samples: 5, State: event.ThreadOffCPU, IsBackground: true},
	}
	if !slices.Equal(f.runs, expected) {
		t.Errorf("the timeline emitted %+v, expected %+v", f.runs, expected)
	}
}

func TestTimelineCountsGapAsLost(t *testing.T) {
	f := newTimelineFixture()
	f.addTicks(3, newSleepingSample(1), newSleepingSample(2))
	f.now = f.now.Add(99 * testPeriod)
	f.addTicks(3, newSleepingSample(1), newSleepingSample(2))
	f.Close(f.now)
	var sampledTime time.Duration
	for _, run := range f.runs {
		sampledTime += run.Duration()
	}
	if f.lostCount != 194 || sampledTime != 14*testPeriod {
		t.Errorf("a gap of 100 periods gave %d lost samples and %v of thread time, expected 194 and %v", f.lostCount, sampledTime, 14*testPeriod)
	}
}

func TestTimelineKeepsPrimaryThreadWhoseStackIsLost(t *testing.T) {
	f := newTimelineFixture()
	f.addTicks(2, newSleepingSample(1), newSleepingSample(2))
	f.addTicks(1, stacks.ThreadSample{}, newSleepingSample(2))
	f.addTicks(1, newSleepingSample(1), newSleepingSample(2))
	f.Close(f.now)
	hasWrongPrimary := slices.ContainsFunc(f.runs, func(run event.WallSample) bool { return run.IsPrimary != (run.Thread == mainTID) })
	if hasWrongPrimary || len(f.runs) != 2 || f.lostCount != 2 {
		t.Errorf("the timeline emitted %+v and %d lost samples, expected a primary run of the main thread, another run, and 2", f.runs, f.lostCount)
	}
}

func TestTimelineEmitsRunOfExitedThread(t *testing.T) {
	f := newTimelineFixture()
	f.addTicks(2, newSleepingSample(1), newSleepingSample(2))
	f.addTicks(1, newSleepingSample(1))
	if len(f.runs) != 1 || f.runs[0].Thread != workerTID || len(f.threads) != 1 {
		t.Errorf("the timeline emitted %+v and retains %d threads, expected the worker's run and 1", f.runs, len(f.threads))
	}
}

func TestTimelineLimitsDurationOfDelayedSample(t *testing.T) {
	f := newTimelineFixture()
	f.addTicks(1, newSleepingSample(1))
	f.now = f.now.Add(9 * testPeriod)
	f.addTicks(1, newSleepingSample(2))
	f.Close(f.now)
	if len(f.runs) != 1 || f.runs[0].Duration() != 3*testPeriod || f.lostCount != 7 {
		t.Errorf("a tick after 10 periods gave %+v and %d lost samples, expected one run of 3 periods and 7", f.runs, f.lostCount)
	}
}

func TestTimelineCountsStartDelayAsLost(t *testing.T) {
	f := newTimelineFixture()
	f.now = f.now.Add(5 * testPeriod)
	f.addTicks(2, newSleepingSample(1), newSleepingSample(2))
	if f.lostCount != 12 {
		t.Errorf("a first tick of 2 threads after 6 periods gave %d lost samples, expected 12", f.lostCount)
	}
}

func TestTimelineReportsWaitsOfPrimaryThread(t *testing.T) {
	for name, c := range map[string]struct {
		state         event.ThreadState
		callerTIDs    []uint32
		expectedCount int
	}{
		"wait":               {event.ThreadInWait, []uint32{mainTID}, 1},
		"untraced copy call": {event.ThreadInCopy, nil, 1},
		"traced copy call":   {event.ThreadInCopy, []uint32{mainTID}, 0},
		"other call":         {event.ThreadInRuntime, nil, 0},
	} {
		f := newTimelineFixture()
		f.callerTIDs = c.callerTIDs
		f.addTicks(2, newRunningSample(stacks.RuntimeCall{APIFunction: rocm.APIFunction{State: c.state}}))
		if f.waitCount != c.expectedCount {
			t.Errorf("%s: AddTick reported %d waits, expected %d", name, f.waitCount, c.expectedCount)
		}
	}
}
