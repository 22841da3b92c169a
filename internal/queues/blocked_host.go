package queues

import (
	"time"

	"github.com/roctap/roctap/event"
)

// minBlockingTime is the duration from which a wait or a copy call counts as blocking. A shorter one found its work
// complete, or only enqueued it.
const minBlockingTime = 20 * time.Microsecond

// AddBlockingCall adds a wait or a copy call of the process id, from start to end.
//
// A copy that is shorter than the delay of its first poll has only an upper bound. If the host is blocked within that bound and the GPU has
// no other work, then the host is waiting for the copy, which is therefore still in flight.
func (t *Timeline) AddBlockingCall(id uint32, start, end event.Time) {
	if end.Sub(start) < minBlockingTime {
		return
	}
	p := t.getProcess(id)
	if p == nil {
		return
	}
	p.takeOutputUntil(end)
	for i := max(p.searchSample(start), p.emittedCount); i < len(p.samples) && p.samples[i].span.end < end; i++ {
		p.samples[i].isHostBlocked = true
	}
}

// AddSampledWait adds a wall-clock sample from start to end, at whose end a thread of the process id was waiting in the runtime.
//
// If the GPUs seem idle both before and after that moment, the thread may be waiting for a copy that began before the attach, which
// no probe has seen. Their state is then unknown, back to start or to their last activity.
func (t *Timeline) AddSampledWait(id uint32, start, end event.Time) {
	p := t.getProcess(id)
	if p == nil || !p.sharedState.wasRunningAtAttach {
		return
	}
	p.takeOutputUntil(end.Add(samplePeriod))
	for i := min(p.searchSample(end), len(p.samples)-1); i >= p.emittedCount && p.samples[i].span.end > start; i-- {
		current := &p.samples[i]
		if !current.isUnchanged || current.computeState(p.listRunningKernels(current, false), isAnyGPU) != event.GPUIdle && !current.hasUnexplainedWait {
			return
		}
		current.hasUnexplainedWait = true
	}
}

// resolveBoundedCopy returns the state of a GPU at s within the upper bound of a copy. otherState is its state apart from that copy.
func (s *markedSample) resolveBoundedCopy(otherState event.GPUState) event.GPUState {
	if otherState == event.GPUIdle && s.isHostBlocked {
		return event.GPUCopy
	}
	return combineStates(otherState, event.GPUUnknown)
}

// stateBoundedCopy is the state of a mark that spans the upper bound of a completed copy. It never leaves this package.
const stateBoundedCopy event.GPUState = "bounded copy"
