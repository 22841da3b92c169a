package transfer

import (
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

// minEstimateRatio is the smallest ratio of an estimated duration to the uncertainty of its start and end. Below it, an
// upper bound is reported.
const minEstimateRatio = 4

// maxShortBytes is the size of the largest short copy. At 8 GB/s it takes a tenth of [minPollInterval], so no poll can time it.
const maxShortBytes = 256 << 10

// submission is an asynchronous HSA copy, with the results of polling its signal.
type submission struct {
	next         *submission
	queueKey     submissionQueueKey
	process      uint32
	node         uint16 // of the GPU that writes its timestamps, or 0 if that is ambiguous
	gpuNodes     [2]uint16
	isOrdered    bool   // it starts only after its predecessors in its queue
	isShort      bool   // it is polled only once per [DrainInterval] while it is on schedule
	lossCount    uint32 // at its submission
	isReported   bool
	copyID       uint64
	signal       uint64
	dependency   uint64 // 0 once it is seen complete; [probe.Unreadable] if it cannot be read
	initialState signalState

	submitTime      event.Time
	returnTime      event.Time // of the submitting call
	lastBlockedTime event.Time // when it was last seen waiting for its dependency or predecessor
	readyTime       event.Time // when that dependency or predecessor was first seen complete
	lastPendingTime event.Time // when it was last seen incomplete
	completeTime    event.Time // when it was first seen complete, or [untracked]
	lastReadTime    event.Time // when its signal was last read
	finalState      signalState

	// These concern the shared ticks, which a kernel that reuses the signal overwrites without a record.
	hasClearedTicks     bool   // a poll saw that the runtime had cleared them for this copy
	confirmedStartTicks uint64 // the start that is known to be this copy's, or zero
}

const untracked event.Time = -1

func newSubmission(record *probe.Call) submission {
	src, dst := record.Copy.Submission.SrcAgent, record.Copy.Submission.DstAgent
	s := submission{
		queueKey: submissionQueueKey{record.Thread.Tid, uint32(src.Node)<<16 | uint32(dst.Node), record.Stream},
		process:  record.Header.Process,
		// Without agents, the default streams of two GPUs would share a queue. The branches of a graph run in any
		// order, as do the operations of a batch.
		isOrdered:    !record.IsCountedCopy && src.Kind != 0 && record.Copy.BatchRole != probe.BatchElement,
		gpuNodes:     getGPUNodes(record),
		lossCount:    record.LossCount,
		copyID:       getCopyID(record),
		signal:       record.Copy.Submission.Signal,
		dependency:   record.Copy.Submission.Dependency,
		initialState: getSignalState(record),
		submitTime:   event.Time(record.Start),
		returnTime:   event.Time(record.End),
	}
	// Shared ticks are used only if a poll sees the copy in flight. SDMA's own can be read at any later time.
	s.isShort = record.Copy.Bytes > 0 && record.Copy.Bytes <= maxShortBytes && !s.initialState.hasSharedTicks()
	if record.Copy.Submission.DependencyMemory != probe.SignalMemoryHost {
		s.dependency = probe.Unreadable
	}
	switch {
	case src.Kind == probe.AgentGPU && (dst.Kind == probe.AgentCPU || dst == src):
		s.node = src.Node
	case dst.Kind == probe.AgentGPU && src.Kind == probe.AgentCPU:
		s.node = dst.Node
	}
	return s
}

// isOnSchedule reports whether the poll at now found s pending only because it has just been submitted.
func (s *submission) isOnSchedule(now event.Time) bool {
	return s.lastPendingTime >= now && s.lastBlockedTime == 0 && now.Sub(s.submitTime) < DrainInterval
}

// addPendingPoll records a poll that began at pollStart and found the signal pending, in state. If isBlocked is true,
// it found the dependency pending too.
func (s *submission) addPendingPoll(pollStart event.Time, state signalState, isBlocked bool) {
	s.lastReadTime = pollStart
	// Once the SDMA ticks are cleared, state has the shared ones, which initialState may not have.
	if state.endTicks > s.initialState.endTicks && (!state.isSharedPair || s.initialState.isSharedPair) {
		return // the copy has ended, and the signal may have been reused
	}
	s.lastPendingTime = pollStart
	if isBlocked {
		s.lastBlockedTime = pollStart
	}
	// Only the submission of a copy clears endTicks, and another copy would have had a record.
	if state.endTicks == 0 && s.initialState.hasSharedTicks() {
		s.hasClearedTicks, s.confirmedStartTicks = true, state.startTicks
	}
}

// acceptTicksAtReturn marks the ticks in state, which BPF read at the return of the submitting HIP call, as this
// copy's. HIP cannot have reused its own signal by then. A profiler, in contrast, has destroyed its substitute signal,
// which any thread may have reallocated.
func (s *submission) acceptTicksAtReturn(state signalState) {
	if s.initialState.hasSharedTicks() {
		s.confirmedStartTicks = state.startTicks
	}
}

// setFinalState stores state, which the signal had after the copy. It discards shared ticks that may be a kernel's, and
// also the polls that may have seen that kernel pending.
func (s *submission) setFinalState(state signalState) {
	s.finalState = state
	if !state.hasSharedTicks() || state.startTicks == s.confirmedStartTicks {
		return
	}
	s.finalState = signalState{}
	if state.endTicks > s.initialState.endTicks && !s.hasClearedTicks {
		s.lastPendingTime, s.lastBlockedTime = 0, 0
	}
}

// hasLossSince reports whether any record has been lost, or omitted in a gap, since s was submitted. That record may have shown a
// reuse of the signal.
func (p *SignalPoller) hasLossSince(s *submission) bool {
	return s.lossCount != p.lossCount || p.HasGapSince != nil && p.HasGapSince(s.process, s.submitTime)
}

// computeInterval returns the most accurate start and end of the transfer of s that the evidence supports, and their
// accuracy.
func (p *SignalPoller) computeInterval(s *submission) (start, end event.Time, _ timingRank) {
	if p.hasLossSince(s) || s.completeTime > 0 && s.lastBlockedTime >= s.completeTime {
		s.lastBlockedTime = 0
	}
	start = max(s.submitTime, s.lastBlockedTime)
	if s.completeTime == untracked {
		return start, 0, rankUnknown
	}
	if s.node != 0 && !p.hasLossSince(s) && s.initialState.value == 1 && s.finalState.hasTicksAfter(s.initialState) {
		key := clockKey{s.process, uint32(s.node)}
		if p.clocks[key] == nil {
			p.clocks[key] = &gpuClock{}
		}
		ticks := tickSample{s.finalState.startTicks, s.finalState.endTicks, s.submitTime, s.completeTime}
		if duration, end, isCalibrated := p.clocks[key].measureTransfer(ticks); isCalibrated {
			return end.Add(-duration), end, rankMeasured
		}
	}
	uncertainty := s.readyTime - s.lastBlockedTime + s.completeTime - s.lastPendingTime
	if s.dependency == 0 && s.lastBlockedTime > s.submitTime && s.readyTime > s.lastBlockedTime &&
		s.lastPendingTime < s.completeTime && s.completeTime-s.readyTime > minEstimateRatio*uncertainty {
		return s.readyTime, s.completeTime, rankEstimate
	}
	return start, s.completeTime, rankUpperBound
}
