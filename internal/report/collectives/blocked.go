package collectives

import (
	"math"
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
)

// minStallTime is the time for which a GPU must stay in one state, without a dispatch, to be stalled.
const minStallTime = time.Second

// gpuStall is the latest period in which a process's queues on one GPU stayed in one state, without a dispatch.
type gpuStall struct {
	state      event.GPUState
	start, end event.Time
}

func (a *Analyzer) addGPUActivity(activity *event.GPUActivity) {
	ownerProcess := a.tables.Process(activity.Process)
	if ownerProcess == nil {
		return
	}
	for i := range activity.Kernels {
		if activity.Kernels[i].Dispatches > 0 {
			delete(ownerProcess.stalls, activity.GPU)
			return
		}
	}
	for _, state := range []event.GPUState{event.GPUKernel, event.GPUCollective} {
		if activity.Times.Get(state) <= activity.Times.Total()/2 {
			continue
		}
		if ownerProcess.stalls == nil {
			ownerProcess.stalls = map[event.Maybe[agents.ID]]gpuStall{}
		}
		stall := ownerProcess.stalls[activity.GPU]
		if stall.state != state {
			stall = gpuStall{state: state, start: a.convertTime(activity.Start)}
		}
		stall.end = a.convertTime(activity.End)
		ownerProcess.stalls[activity.GPU] = stall
	}
}

// isStalledIn reports whether a GPU of p was stalled in state at the end of its observation. The stall may end up to minDelay
// earlier, since an exiting process destroys its queues first.
func (p *process) isStalledIn(state event.GPUState) bool {
	for _, stall := range p.stalls {
		if stall.state == state && stall.end.Sub(stall.start) >= minStallTime && p.getObservationEnd().Sub(stall.end) < minDelay {
			return true
		}
	}
	return false
}

// getObservationEnd returns the time until which the calls of p were recorded.
func (p *process) getObservationEnd() event.Time {
	if p.exitTime != 0 {
		return p.exitTime
	}
	return p.recording.watermark
}

// findFirstExitTimes returns, for each communicator, the earliest exit of a rank of its job that had not destroyed its
// communicator, or [math.MaxInt64]. A job is a set of communicators that are connected through shared processes: a rank that
// is blocked in one of them is late in the others.
func (a *Analyzer) findFirstExitTimes() map[*communicator]event.Time {
	unvisitedCommunicators := map[*process][]*communicator{}
	for _, c := range a.communicators {
		for _, rank := range c.members {
			unvisitedCommunicators[rank.process] = append(unvisitedCommunicators[rank.process], c)
		}
	}
	firstExitTimes := map[*communicator]event.Time{}
	for _, root := range a.communicators {
		var jobCommunicators []*communicator
		enqueueCommunicator := func(c *communicator) {
			if _, isVisited := firstExitTimes[c]; !isVisited {
				firstExitTimes[c], jobCommunicators = 0, append(jobCommunicators, c)
			}
		}
		enqueueCommunicator(root)
		firstExitTime := event.Time(math.MaxInt64)
		for i := 0; i < len(jobCommunicators); i++ {
			for _, rank := range jobCommunicators[i].members {
				if rank.hasExitedWithoutDestroy() {
					firstExitTime = min(firstExitTime, rank.process.exitTime)
				}
				for _, c := range unvisitedCommunicators[rank.process] {
					enqueueCommunicator(c)
				}
				delete(unvisitedCommunicators, rank.process)
			}
		}
		for _, c := range jobCommunicators {
			firstExitTimes[c] = firstExitTime
		}
	}
	return firstExitTimes
}
