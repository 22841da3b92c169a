package eventtest

import (
	"slices"
	"unicode/utf8"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
)

// A processGPU identifies a timeline of GPU activity.
type processGPU struct {
	process event.ProcessID
	gpu     event.Maybe[agents.ID]
}

func (c *Checker) requireGPU(gpu event.Maybe[agents.ID], subject any) {
	c.requireRule(!gpu.Known || c.lookupAgentType(gpu.Value) == agents.GPU, "a GPU is an agent of the recording", subject)
}

func (c *Checker) checkAllocation(call *event.Call) {
	allocation, process := call.Allocation, c.threadProcesses[call.Thread]
	c.requireRule((allocation != nil) == (call.Role == event.RoleAllocate || call.Role == event.RoleFree),
		"a call has an Allocation if and only if it allocates or frees", call)
	if allocation == nil {
		return
	}
	c.requireGPU(allocation.GPU, call)
	c.requireRule(!allocation.InUseBytes.Known || call.Role == event.RoleAllocate && call.Outcome == event.Failed,
		"only a failed allocation has InUseBytes", call)
	if call.Role == event.RoleAllocate && call.Outcome == event.Succeeded {
		c.allocationProcesses[call.ID] = process
	}
	if allocation.Allocator != 0 {
		c.requireRule(call.Role == event.RoleFree && call.Outcome == event.Succeeded && c.allocationProcesses[allocation.Allocator] == process,
			"a successful free follows its allocator, which is of the same process and is freed once", call)
		delete(c.allocationProcesses, allocation.Allocator)
	}
}

func (c *Checker) checkCollective(call *event.Call) {
	collective := call.Collective
	c.requireRule((collective != nil) == (call.Role == event.RoleCollective), "a call has a Collective if and only if that is its role", call)
	if collective != nil && collective.Rank.Known && collective.RankCount.Known {
		c.requireRule(0 <= collective.Rank.Value && collective.Rank.Value < collective.RankCount.Value, "a rank is less than the rank count", collective)
	}
}

// checkIntervals checks the wall-clock samples, GPU activity and ranges of batch, which may precede the watermark.
func (c *Checker) checkIntervals(batch *event.Batch) {
	for _, sample := range batch.WallSamples {
		c.requireProcess(c.threadProcesses[sample.Thread], sample)
		c.requireStack(sample.Stack, sample)
		c.requireRule(0 < sample.Start && sample.Start <= sample.End && sample.Samples > 0 && slices.Contains(event.ThreadStates(), sample.State),
			"a wall-clock sample has ordered times, a count and a state", sample)
		c.requireRule(!sample.IsBackground || sample.GPUState == event.GPUUnknown, "a background sample has no GPU state", sample)
	}
	for _, activity := range batch.GPUActivities {
		c.checkGPUActivity(activity)
	}
	for _, marker := range batch.Ranges {
		c.requireProcess(c.threadProcesses[marker.Thread], marker)
		c.requireRule(marker.Kind != "" && marker.Start > 0 && (marker.End == 0 || marker.End >= marker.Start), "a range has a kind and ordered times", marker)
		c.requireRule(marker.Kind != event.Mark || marker.End == marker.Start, "a mark has no length", marker)
		c.requireRule(len(marker.Text) <= event.MaxRangeTextLength && utf8.ValidString(marker.Text), "a range's text is bounded and valid UTF-8", marker)
	}
}

func (c *Checker) checkGPUActivity(activity event.GPUActivity) {
	c.requireProcess(activity.Process, activity)
	c.requireGPU(activity.GPU, activity)
	timeline := processGPU{activity.Process, activity.GPU}
	c.requireRule(activity.Start > 0 && activity.Start >= c.lastActivityEnds[timeline], "the intervals of a process and GPU arrive in order and do not overlap", activity)
	c.lastActivityEnds[timeline] = activity.End
	hasNegativeTime := slices.ContainsFunc(event.GPUStates(), func(state event.GPUState) bool { return activity.Times.Get(state) < 0 })
	c.requireRule(!hasNegativeTime && activity.Times.Total() == activity.End.Sub(activity.Start), "the times of an interval sum to its length", activity)
	c.requireRule(!activity.IsMeasured || activity.Samples == 0, "measured activity has no samples", activity)
	for _, kernel := range activity.Kernels {
		c.requireStack(kernel.Stack, activity)
		c.requireRule(!kernel.IsAmbiguous || kernel.Stack == 0, "an ambiguous launch has no stack", activity)
		c.requireRule(kernel.Time >= 0, "a kernel's time is not negative", activity)
	}
}
