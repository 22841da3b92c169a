package wall

import (
	"slices"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/stacks"
)

const (
	// The longest runs. A shorter one reaches live consumers sooner, and a longer one saves events.
	maxRunLength           = 500 * time.Millisecond
	maxBackgroundRunLength = 10 * time.Second
	// maxPeriodsPerSample bounds the time that one sample represents, so that a delayed one does not outweigh the others.
	maxPeriodsPerSample = 3
)

// Stream connects a [Timeline] to the other state of its process in the event stream.
type Stream interface {
	// HasCalledRuntime reports whether a probe has seen thread in a runtime call.
	HasCalledRuntime(thread *probe.Thread) bool
	// FindGPUState returns the state of the process's GPUs at timestamp.
	FindGPUState(timestamp event.Time) event.GPUState
	// AddWait reports that the primary thread was waiting in the runtime at end, in a sample that begins at start.
	AddWait(start, end event.Time)
	// FindRanges returns the ranges that were open on thread at timestamp.
	FindRanges(thread *probe.Thread, timestamp event.Time) *event.RangeStack
	// AddRun sets the Thread and Stack of run from sample, and emits it.
	AddRun(run event.WallSample, sample *stacks.ThreadSample)
	// AddLoss emits loss.
	AddLoss(loss event.Loss)
}

// Timeline converts the ticks of one process into runs of samples. A tick represents the time since the previous one. It is
// not safe for concurrent use.
type Timeline struct {
	pid     int
	stream  Stream
	threads map[uint32]*thread // by TID
	primary *thread

	previousTick  Tick      // the last that was added; it has no threads before the first
	listedThreads []*thread // those of the tick that is being added; reused
}

// thread is the state of one thread of a [Timeline].
type thread struct {
	sample                     *stacks.ThreadSample // the latest that has a stack
	isMain, isDriver, isHelper bool
	activityTime               event.Time // of the last tick at which it was on a CPU, in a call, or in a new stack
	tickTime                   event.Time // of the last tick that listed it

	run       event.WallSample // not yet emitted; empty if Samples is zero
	runSample *stacks.ThreadSample
}

// NewTimeline returns the timeline of process pid, which emits to stream. Samples are due from start on, once per period.
func NewTimeline(pid int, stream Stream, start event.Time, period time.Duration) *Timeline {
	return &Timeline{pid: pid, stream: stream, threads: map[uint32]*thread{}, previousTick: Tick{Time: start, Period: period}}
}

// AddTick adds the samples of tick, which must be later than the previous one.
func (l *Timeline) AddTick(tick Tick) {
	if l.previousTick.Threads == nil { // the first tick represents no time
		l.previousTick.Period, l.previousTick.Threads = tick.Period, tick.Threads
		if tick.Time.Sub(l.previousTick.Time) > maxPeriodsPerSample*tick.Period {
			l.skipUntil(tick.Time)
		}
		l.previousTick.Time = tick.Time
	}
	l.skipExcessTime(tick.Time)
	start := l.previousTick.Time
	lostCount, isPrimaryLost := l.updateThreads(tick)
	if isPrimaryLost || len(l.listedThreads) == 0 {
		// Another thread must not become primary for that reason, so the next tick also represents this one's time.
		l.addLoss(len(tick.Threads), start, tick.Time)
		return
	}
	l.addLoss(lostCount, start, tick.Time)
	l.previousTick, l.primary = tick, slices.MaxFunc(l.listedThreads, compareThreads)
	if start == tick.Time {
		return
	}
	if l.isPrimaryWaiting() {
		l.stream.AddWait(start, tick.Time)
	}
	gpuState := l.stream.FindGPUState(tick.Time)
	for _, t := range l.listedThreads {
		call := &t.sample.Stack.Call
		sample := event.WallSample{
			Start: start, End: tick.Time, Samples: 1, State: call.State, IsOnCPU: t.sample.IsOnCPU(), Function: call.Name,
			IsPrimary: t == l.primary, IsBackground: t != l.primary && t.isBackground(),
			Ranges: l.stream.FindRanges(&t.sample.Identity, tick.Time),
		}
		if sample.State == "" && sample.IsOnCPU {
			sample.State = event.ThreadRunning
		} else if sample.State == "" {
			sample.State = event.ThreadOffCPU
		}
		if !sample.IsBackground {
			sample.GPUState = gpuState
		}
		l.extendRun(t, &sample)
	}
}

// isPrimaryWaiting reports whether the primary thread is in a wait, or in a copy call that no probe has seen.
func (l *Timeline) isPrimaryWaiting() bool {
	sample := l.primary.sample
	state := sample.Stack.Call.State
	return state == event.ThreadInWait || state == event.ThreadInCopy && !l.stream.HasCalledRuntime(&sample.Identity)
}

// updateThreads sets l.listedThreads to the threads that have a stack in tick, and removes those that have exited. lostCount
// is the number of threads without a stack.
func (l *Timeline) updateThreads(tick Tick) (lostCount int, isPrimaryLost bool) {
	l.listedThreads = l.listedThreads[:0]
	for _, sample := range tick.Threads {
		identity := &sample.Identity
		t := l.threads[identity.Tid]
		if t != nil && t.sample != nil && t.sample.Identity.StartTime != identity.StartTime {
			l.emitRun(t)
			t = nil
		}
		if t == nil {
			t = &thread{isMain: int(identity.Tid) == l.pid}
			l.threads[identity.Tid] = t
		}
		if t.tickTime = tick.Time; sample.Stack == nil {
			lostCount, isPrimaryLost = lostCount+1, isPrimaryLost || t == l.primary
			continue
		}
		if t.sample == nil || sample.IsOnCPU() || sample.Stack.Call.State != "" || sample.Stack.Hash != t.sample.Stack.Hash {
			t.activityTime = tick.Time
		}
		if t.sample != sample {
			t.sample = sample
			t.classifySample()
		}
		t.isDriver = t.isDriver || l.stream.HasCalledRuntime(identity)
		l.listedThreads = append(l.listedThreads, t)
	}
	if len(l.threads) > len(tick.Threads) {
		for tid, t := range l.threads {
			if t.tickTime != tick.Time {
				l.emitRun(t)
				delete(l.threads, tid)
			}
		}
	}
	return lostCount, isPrimaryLost
}

// extendRun adds sample, which is derived from t.sample, to the run of t or starts another run.
func (l *Timeline) extendRun(t *thread, sample *event.WallSample) {
	if t.run.Samples > 0 && isContinuation(&t.run, sample) && t.runSample.Stack.Hash == t.sample.Stack.Hash {
		t.run.End, t.run.Samples = sample.End, t.run.Samples+1
	} else {
		l.emitRun(t)
		t.run, t.runSample = *sample, t.sample
	}
	if length := t.run.Duration(); length >= maxBackgroundRunLength || length >= maxRunLength && !t.run.IsBackground {
		l.emitRun(t)
	}
}

// isContinuation reports whether sample begins at the end of run, and equals it in the fields that the stack does not determine.
func isContinuation(run, sample *event.WallSample) bool {
	return run.End == sample.Start && run.IsOnCPU == sample.IsOnCPU && run.GPUState == sample.GPUState &&
		run.IsPrimary == sample.IsPrimary && run.IsBackground == sample.IsBackground && areRangesEqual(run.Ranges, sample.Ranges)
}

func areRangesEqual(first, second *event.RangeStack) bool {
	for first != second && first != nil && second != nil && first.Text == second.Text {
		first, second = first.Parent, second.Parent
	}
	return first == second
}

func (l *Timeline) emitRun(t *thread) {
	if t.run.Samples > 0 {
		l.stream.AddRun(t.run, t.runSample)
		t.run.Samples = 0
	}
}

// skipExcessTime skips the time since the previous tick that a sample at end cannot represent.
func (l *Timeline) skipExcessTime(end event.Time) {
	if earliestStart := end.Add(-maxPeriodsPerSample * l.previousTick.Period); earliestStart > l.previousTick.Time {
		l.skipUntil(earliestStart)
	}
}

// skipUntil advances the time of the previous tick to end, and counts the samples that were due in between as lost.
func (l *Timeline) skipUntil(end event.Time) {
	previous := &l.previousTick
	tickCount := int((end.Sub(previous.Time) + previous.Period - 1) / previous.Period)
	l.addLoss(tickCount*max(len(previous.Threads), 1), previous.Time, end)
	previous.Time = end
}

func (l *Timeline) addLoss(sampleCount int, start, end event.Time) {
	if sampleCount > 0 {
		l.stream.AddLoss(event.Loss{Kind: event.LostWallSamples, Count: uint64(sampleCount), Time: end, Start: start, End: end})
	}
}

// Close emits the remaining runs. end is the time at which the process or the tracing ended.
func (l *Timeline) Close(end event.Time) {
	l.skipExcessTime(end)
	for _, t := range l.threads {
		l.emitRun(t)
	}
}
