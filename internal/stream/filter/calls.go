package filter

import (
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
)

// An allocation is the filter's state for memory of a selected GPU that has not been freed.
type allocation struct {
	isForwarded  bool
	earlierBytes uint64 // the size, if it was allocated before the time range
}

func (s *streamFilter) forwardCalls(input *event.Batch) {
	for i := range input.Calls {
		switch call := &input.Calls[i]; {
		case call.Allocation != nil:
			s.forwardAllocationCall(*call)
		case !s.isInRange(call.Start):
		case !s.matchesGPUs(call):
			if call.IsCopy && (hasUnknownGPU(call.Src) || hasUnknownGPU(call.Dst)) && !s.hasReportedUnknownGPU && s.useThreadAndStack(call.Thread, 0) {
				s.hasReportedUnknownGPU = true
				s.output.Notices = append(s.output.Notices, event.Notice{Time: call.Start, Text: "--gpu excludes copies whose GPU is unknown", Kind: event.NoticeGap})
			}
		case s.useThreadAndStack(call.Thread, call.Stack):
			s.output.Calls = append(s.output.Calls, *call)
			if call.IsCopy {
				s.forwardedCopies[call.ID/64] |= 1 << (call.ID % 64)
			}
		}
	}
	for _, completion := range input.Completions {
		if s.forwardedCopies[completion.Call/64]&(1<<(completion.Call%64)) != 0 {
			s.output.Completions = append(s.output.Completions, completion)
		}
	}
	for _, waits := range input.ShortWaits {
		if s.isInRange(waits.Start) && s.useThreadAndStack(waits.Thread, 0) {
			s.output.ShortWaits = append(s.output.ShortWaits, waits)
		}
	}
}

// forwardAllocationCall forwards call, an allocation or a free, if it is selected. A free whose allocation was not forwarded
// becomes one whose allocation was not recorded.
func (s *streamFilter) forwardAllocationCall(call event.Call) {
	caller := s.tables.Thread(call.Thread)
	if caller == nil || call.Start >= s.rangeEnd {
		return
	}
	freedAllocation, _ := caller.process.allocations.Remove(&call)
	if !freedAllocation.isForwarded && !s.matchesGPUs(&call) {
		if call.Role == event.RoleAllocate && call.Allocation.Kind != event.PinnedAllocation && !call.Allocation.GPU.Known && s.isInRange(call.Start) {
			s.reportUpperBoundLoss(event.LostAllocations, 1, call.Start, call.Start)
		}
		return
	}
	if call.Start < s.rangeStart {
		caller.process.earlierBytes -= freedAllocation.earlierBytes
		if caller.process.allocations.Add(&call, allocation{earlierBytes: call.Bytes.Value}) {
			caller.process.earlierBytes += call.Bytes.Value
		}
		return
	}
	caller.process.allocations.Add(&call, allocation{isForwarded: true})
	if call.Allocation.Allocator != 0 && !freedAllocation.isForwarded {
		call.Allocation = new(*call.Allocation) // the original is immutable
		call.Allocation.Allocator, call.Bytes = 0, event.Maybe[uint64]{}
	}
	s.useThreadAndStack(call.Thread, call.Stack)
	s.output.Calls = append(s.output.Calls, call)
}

// reportEarlierAllocations emits a notice of the memory that was allocated before the time range, and is in use at its start.
// exits are those of the current batch.
func (s *streamFilter) reportEarlierAllocations(exits []event.Exit) {
	for _, exit := range exits {
		if exitedProcess := s.tables.Process(exit.Process); exitedProcess != nil && exit.Time < s.rangeStart {
			exitedProcess.earlierBytes = 0
		}
	}
	var byteCount uint64
	for selectedProcess := range s.tables.Processes() {
		if selectedProcess != nil {
			byteCount += selectedProcess.earlierBytes
		}
	}
	if byteCount > 0 {
		s.forwardNotice(event.Notice{Text: fmt.Sprintf("--from excludes earlier allocations, of which %s were still in use", humanize.IBytes(byteCount))})
	}
}

func (s *streamFilter) matchesGPUs(call *event.Call) bool {
	switch {
	case s.selectedGPUs == nil:
		return true
	case call.Allocation != nil:
		return s.isGPUSelected(call.Allocation.GPU)
	case !call.IsCopy && call.BatchSize != 0:
		return true
	case !call.IsCopy && (call.Role == event.RoleWait || call.Role == event.RoleGraphLaunch || call.Role == event.RoleCollective || call.Role == event.RoleLaunch):
		return true
	}
	return s.isGPUSelected(call.Src.GPU) || s.isGPUSelected(call.Dst.GPU)
}

func (s *streamFilter) isGPUSelected(gpu event.Maybe[agents.ID]) bool {
	return s.selectedGPUs == nil || gpu.Known && s.selectedGPUs[gpu.Value]
}

// hasUnknownGPU reports whether endpoint may be on any GPU.
func hasUnknownGPU(endpoint event.End) bool {
	return !endpoint.GPU.Known && !endpoint.Memory.OnHost() && endpoint.Memory != event.File
}
