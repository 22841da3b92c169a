package transfer

import (
	"maps"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

// signalFixture is a poller of one thread's copies, whose signals have both pairs of timestamps.
type signalFixture struct {
	*SignalPoller
	now          event.Time
	signals      map[uint64]*signalObject // a read of any other address fails
	readCounts   map[uint64]int
	observations []Observation
	callStart    uint64
	copyBytes    uint64 // the size of the next copy
}

func newSignalFixture() *signalFixture {
	f := &signalFixture{now: event.Time(time.Hour), signals: map[uint64]*signalObject{}, readCounts: map[uint64]int{}}
	readMemory := func(_ uint32, address uint64, buffer []byte) bool {
		f.readCounts[address]++
		clear(buffer)
		for offset := uint64(0); offset < uint64(len(buffer)); offset += signalSize {
			if signal := f.signals[address+offset]; signal != nil {
				copy(buffer[offset:], probe.Bytes(signal))
			}
		}
		return f.signals[address] != nil
	}
	f.SignalPoller = NewSignalPoller(func() event.Time { return f.now }, readMemory,
		func(o *Observation) { f.observations = append(f.observations, *o) })
	return f
}

func (f *signalFixture) advanceTime(d time.Duration) {
	for end := f.now.Add(d); f.now < end; {
		f.now = f.now.Add(50 * time.Microsecond)
		f.PollSignals()
		f.CommitPoll()
	}
}

func (f *signalFixture) getTicks() uint64 { return uint64(f.now) / 10 }

// setRecordState puts the state of the signal at address into record, as BPF does.
func (f *signalFixture) setRecordState(record *probe.Call, address uint64) {
	state, _ := f.readSignal(0, address)
	s := &record.Copy.Submission.State
	s.Value, s.StartTicks, s.EndTicks, s.SharedTicks = state.value, state.startTicks, state.endTicks, state.isSharedPair
}

// submitCopy sets the signal at address to 1, creating it if necessary, and submits a copy inside a HIP call.
func (f *signalFixture) submitCopy(address, dependency uint64, dependencyMemory probe.SignalMemory) *signalObject {
	if f.signals[address] == nil {
		f.signals[address] = &signalObject{checkWord: signalCheckWord}
	}
	f.signals[address].value = 1
	f.callStart, f.now = uint64(f.now), f.now+2
	record := probe.Call{PayloadKind: probe.PayloadCopy, ParentStart: f.callStart, Start: f.callStart + 1, End: f.callStart + 2}
	record.Copy.Bytes = f.copyBytes
	s := &record.Copy.Submission
	s.Signal, s.Dependency, s.DependencyMemory = address, dependency, dependencyMemory
	s.SrcAgent.Kind, s.DstAgent.Kind, s.DstAgent.Node = probe.AgentCPU, probe.AgentGPU, 1
	f.setRecordState(&record, address)
	f.AddRecord(&record)
	return f.signals[address]
}

// finishCall returns from the latest HIP call, whose signal at address is complete.
func (f *signalFixture) finishCall(address uint64) {
	record := probe.Call{PayloadKind: probe.PayloadCopy, Start: f.callStart, End: uint64(f.now)}
	record.Copy.IsComplete = true
	f.setRecordState(&record, address)
	f.AddRecord(&record)
}

func (f *signalFixture) getLastObservation() Observation {
	f.advanceTime(time.Millisecond)
	return f.observations[len(f.observations)-1]
}

func TestPollerRetriesFailedRead(t *testing.T) {
	f := newSignalFixture()
	signal := f.submitCopy(1, 0, probe.SignalMemoryHost)
	delete(f.signals, 1)
	if f.advanceTime(readRetryTimeout / 2); len(f.observations) != 0 {
		t.Fatalf("after failed reads, got the observations %+v, expected none", f.observations)
	}
	f.signals[1], signal.value = signal, 0
	endTime := f.now
	f.advanceTime(10 * time.Millisecond)
	if o := f.getLastObservation(); o.timing != rankUpperBound || o.end < endTime {
		t.Errorf("a copy that ended at %d has the observation %+v, expected an upper bound that ends no earlier", endTime, o)
	}
}

func TestPollerGivesNoEstimateWithUnreadDependency(t *testing.T) {
	const dependency = 9
	for name, memory := range map[string]probe.SignalMemory{"read fails": probe.SignalMemoryHost,
		"in VRAM": probe.SignalMemoryVRAM} {
		f := newSignalFixture()
		firstSignal, secondSignal := f.submitCopy(1, 0, probe.SignalMemoryHost), f.submitCopy(2, dependency, memory)
		f.advanceTime(5 * time.Millisecond)
		firstSignal.value = 0
		f.advanceTime(30 * time.Millisecond) // any part of this may be spent on the dependency
		secondSignal.value = 0
		if o := f.getLastObservation(); len(f.observations) != 2 || o.timing != rankUpperBound {
			t.Errorf("%s: got the observations %+v, expected two upper bounds", name, f.observations)
		}
		if isRead := f.readCounts[dependency] > 0; isRead != (memory == probe.SignalMemoryHost) {
			t.Errorf("%s: the dependency was read %d times, expected reads only in host memory", name, f.readCounts[dependency])
		}
	}
}

func TestPollerUsesSharedTimestampsOnlyIfWrittenByCopy(t *testing.T) {
	const duration = 10 * time.Millisecond
	// runCopy simulates ROCm 10.3 and its SDMA engine, and leaves the signal complete and not yet polled.
	runCopy := func(f *signalFixture, address uint64, isPolled bool) *signalObject {
		signal := f.submitCopy(address, 0, probe.SignalMemoryHost)
		signal.sharedStartTicks, signal.sharedEndTicks = f.getTicks(), 0
		if isPolled {
			f.advanceTime(duration)
		} else {
			f.now = f.now.Add(duration)
		}
		signal.sharedEndTicks, signal.value = f.getTicks(), 0
		return signal
	}
	runKernel := func(f *signalFixture, signal *signalObject) {
		signal.sharedStartTicks = f.getTicks() + 1
		f.now = f.now.Add(100 * time.Microsecond)
		signal.sharedEndTicks = f.getTicks()
	}
	for _, c := range []struct {
		name     string
		run      func(f *signalFixture)
		expected timingRank
	}{
		{"polled while in flight", func(f *signalFixture) { runCopy(f, 1, true) }, rankMeasured},
		{"read at the call's return", func(f *signalFixture) { runCopy(f, 1, false); f.finishCall(1) }, rankMeasured},
		{"first polled when complete", func(f *signalFixture) { runCopy(f, 1, false) }, rankUpperBound},
		{"reused by a kernel", func(f *signalFixture) { runKernel(f, runCopy(f, 1, true)) }, rankUpperBound},
		{"new signal reused by a kernel", func(f *signalFixture) { runKernel(f, runCopy(f, 2, true)); f.finishCall(2) },
			rankUpperBound},
	} {
		f := newSignalFixture()
		for range 20 { // calibrates the clock
			runCopy(f, 1, true)
			f.advanceTime(time.Millisecond)
		}
		c.run(f)
		o := f.getLastObservation()
		if got := o.end.Sub(o.start); o.timing != c.expected || got < duration*99/100 ||
			o.timing == rankMeasured && got > duration*101/100 {
			t.Errorf("%s: the observation is %s of %v, expected %s of %v", c.name, o.timing.toTiming(), got, c.expected.toTiming(), duration)
		}
	}
}

func TestPollerDiscardsPollsOfSignalReusedByKernel(t *testing.T) {
	f := newSignalFixture()
	dependency := &signalObject{value: 1, checkWord: signalCheckWord}
	f.signals[9] = dependency
	signal := f.submitCopy(1, 9, probe.SignalMemoryHost)
	submitTime := f.now
	f.advanceTime(2 * time.Millisecond) // the copy ran before the first poll, and both signals have been reused
	dependency.value, signal.sharedStartTicks = 0, f.getTicks()
	f.advanceTime(20 * time.Millisecond)
	signal.value, signal.sharedEndTicks = 0, f.getTicks()
	if o := f.getLastObservation(); o.timing != rankUpperBound || o.start > submitTime {
		t.Errorf("a copy that ran at %d has the observation %+v, expected an upper bound that starts no later", submitTime, o)
	}
}

// submitSizedCopy is [signalFixture.submitCopy] for a copy of byteCount bytes.
func (f *signalFixture) submitSizedCopy(address, dependency, byteCount uint64) *signalObject {
	f.copyBytes = byteCount
	return f.submitCopy(address, dependency, probe.SignalMemoryHost)
}

// pollOnce polls if a poll is due, and returns the time until the next poll.
func (f *signalFixture) pollOnce() time.Duration {
	f.PollSignals()
	f.CommitPoll()
	pollTime, _ := f.NextPollTime()
	return pollTime.Sub(f.now)
}

func TestPollerIntervalDependsOnSizeAndDelay(t *testing.T) {
	const dependency = 9
	for name, scenario := range map[string]struct {
		submitCopies     func(f *signalFixture)
		expectedInterval time.Duration
	}{
		"short":        {func(f *signalFixture) { f.submitSizedCopy(1, 0, maxShortBytes) }, DrainInterval},
		"long":         {func(f *signalFixture) { f.submitSizedCopy(1, 0, maxShortBytes+1) }, minPollInterval},
		"unknown size": {func(f *signalFixture) { f.submitSizedCopy(1, 0, 0) }, minPollInterval},
		"short, with a pending dependency": {func(f *signalFixture) {
			f.signals[dependency] = &signalObject{value: 1, checkWord: signalCheckWord}
			f.submitSizedCopy(1, dependency, 1)
		}, minPollInterval},
		"short, and pending for a drain interval": {func(f *signalFixture) {
			f.submitSizedCopy(1, 0, 1)
			f.now = f.now.Add(DrainInterval)
		}, minPollInterval},
		"short, with shared timestamps": {func(f *signalFixture) {
			f.signals[1] = &signalObject{sharedStartTicks: 1, sharedEndTicks: 2, checkWord: signalCheckWord}
			f.submitSizedCopy(1, 0, 1)
		}, minPollInterval},
		"long, behind a short one that has been polled": {func(f *signalFixture) {
			f.submitSizedCopy(1, 0, 1)
			f.advanceTime(2 * minPollInterval)
			f.submitSizedCopy(2, 0, maxShortBytes+1)
		}, minPollInterval},
		"short, after a long one has completed": {func(f *signalFixture) {
			longSignal := f.submitSizedCopy(1, 0, maxShortBytes+1)
			f.submitSizedCopy(2, 0, 1)
			longSignal.value = 0
			f.pollOnce()
			f.now = f.now.Add(minPollInterval)
		}, DrainInterval},
	} {
		f := newSignalFixture()
		scenario.submitCopies(f)
		if interval := f.pollOnce(); interval != scenario.expectedInterval {
			t.Errorf("%s: the next poll is in %v, expected %v", name, interval, scenario.expectedInterval)
		}
	}
}

func TestPollerBoundsShortCopySubmittedBeforeCommit(t *testing.T) {
	f := newSignalFixture()
	f.submitSizedCopy(1, 0, 1).value = 0
	f.PollSignals()
	f.submitSizedCopy(2, 0, 1).value = 0
	f.CommitPoll()
	f.advanceTime(DrainInterval)
	if len(f.observations) != 2 {
		t.Errorf("one drain interval after two copies completed, got the observations %+v, expected two", f.observations)
	}
}

func TestPollerReadsShortCopiesOfOnePageTogether(t *testing.T) {
	const page = 1 << pageBits
	f := newSignalFixture()
	for _, address := range []uint64{page + 5*signalSize, page, 3 * page, 2*page - signalSize} {
		f.submitSizedCopy(address, 0, 1).value = 0
	}
	f.submitSizedCopy(page+signalSize, 0, 1)
	clear(f.readCounts)
	f.pollOnce()
	expectedCounts := map[uint64]int{page: 1, 3 * page: 1, page + signalSize: 1}
	if len(f.observations) != 4 || !maps.Equal(f.readCounts, expectedCounts) {
		t.Errorf("a poll of four complete copies and a pending one gave %d observations and the reads %v, expected 4 and %v",
			len(f.observations), f.readCounts, expectedCounts)
	}
}

func TestPollerMeasuresShortCopiesFromTimestamps(t *testing.T) {
	const duration = 20 * time.Microsecond
	f := newSignalFixture()
	for range 200 {
		for _, address := range []uint64{signalSize, 2 * signalSize} {
			signal := f.submitSizedCopy(address, 0, 1)
			signal.startTicks = f.getTicks() + 1
			f.now = f.now.Add(duration + 10)
			signal.endTicks, signal.value = f.getTicks(), 0
		}
		f.now = f.now.Add(DrainInterval)
		f.pollOnce()
	}
	if o := f.getLastObservation(); o.timing != rankMeasured || (o.end.Sub(o.start)-duration).Abs() > duration/100 {
		t.Errorf("the last observation is %s of %v, expected measured of %v", o.timing.toTiming(), o.end.Sub(o.start), duration)
	}
}
