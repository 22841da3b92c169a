package calls

import (
	"cmp"
	"fmt"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/rocm"
)

// This file has the handlers of the calls that allocate and free memory.

// poolRequest is the last HSA allocation within the HIP call that began at parentStart.
type poolRequest struct {
	parentStart  uint64
	memory       probe.MemoryPayload
	hasSucceeded bool
}

// getAddress returns the address or the handle that memory refers to.
func getAddress(memory *probe.MemoryPayload) uint64 {
	return cmp.Or(memory.Handle, memory.Start.Address)
}

// buildMemoryCall returns the event for inv, with an Allocation that has only its Address. It returns nil if HIP made the call.
func (d *Dispatcher) buildMemoryCall(inv *invocation) *event.Call {
	if inv.record.CallKind != probe.CallAllocation {
		return nil
	}
	memory := inv.record.Memory()
	inv.thread.process.allocations.updateLossCount(memory.AllocationLossCount)
	outcome, _ := resolveOutcome(inv)
	call := d.buildCall(inv, outcome)
	call.Allocation = &event.Allocation{Address: getAddress(memory)}
	return call
}

func (d *Dispatcher) handleAllocation(inv *invocation) {
	record, process := inv.record, inv.thread.process
	if record.ParentStart != 0 {
		inv.thread.poolRequest = poolRequest{record.ParentStart, *record.Memory(), record.HasSucceeded()}
	}
	call := d.buildMemoryCall(inv)
	if call == nil {
		return
	}
	allocation := call.Allocation
	if call.Outcome != event.Succeeded && call.Outcome != event.Captured {
		*record.Memory() = probe.MemoryPayload{Size: record.Memory().Size, Agent: record.Memory().Agent} // the output is stale
		allocation.Address = 0
	}
	describeAllocation(inv, call)
	switch {
	case call.Outcome == event.Failed:
		allocation.InUseBytes = process.allocations.getDeviceBytes()
	case call.Outcome == event.Succeeded && allocation.Address != 0:
		if !process.allocations.addAllocation(&liveAllocation{
			allocator: call.ID, kind: allocation.Kind, address: allocation.Address, size: call.Bytes, gpu: allocation.GPU,
			returnTime: call.End, handleCount: 1,
		}) {
			d.reportUnrecordedFrees(process, call.Start,
				fmt.Sprintf("has more than %d live allocations; further ones are shown as in use even if they are freed", maxLiveAllocations))
		}
		d.expireAllocations(process, 0)
	}
	d.emitCall(call)
}

// describeAllocation sets the size of call, and the kind and the GPU of its allocation.
func describeAllocation(inv *invocation, call *event.Call) {
	memory, allocation := inv.record.Memory(), call.Allocation
	request := findPoolRequest(inv)
	if inv.function.hasSizeArgument {
		call.Bytes = event.Known(memory.Size)
	} else if request.Size != 0 {
		call.Bytes = event.Known(request.Size)
	}
	switch allocation.Kind = inv.function.AllocationKind; {
	case allocation.Kind != "":
	case request.Agent.Kind == probe.AgentCPU:
		allocation.Kind = event.PinnedAllocation
	case request.Agent.Kind == probe.AgentGPU:
		allocation.Kind = event.DeviceAllocation
	}
	if isOnDevice(allocation.Kind) {
		allocation.GPU = inv.thread.process.copies.FindAllocationGPU(memory, request, call.Start)
	}
}

// findPoolRequest returns the payload of the HSA call that requested the memory of inv, which is zero if there is none.
// HIP's own allocations, such as those of its initialization, can be nested in the same call.
func findPoolRequest(inv *invocation) *probe.MemoryPayload {
	record, request := inv.record, &inv.thread.poolRequest
	memory := record.Memory()
	switch {
	case inv.function.IsHSA():
		return memory
	case request.parentStart != record.Start || request.hasSucceeded != record.HasSucceeded():
	case !request.hasSucceeded, request.memory.Start.Address == memory.Start.Address, request.memory.Handle != 0:
		return &request.memory
	case memory.Handle != 0 && request.memory.Agent.Kind == probe.AgentGPU: // an array
		return &request.memory
	}
	return &probe.MemoryPayload{}
}

func (d *Dispatcher) handleFree(inv *invocation) {
	call := d.buildMemoryCall(inv)
	if call == nil {
		return
	}
	table := &inv.thread.process.allocations
	allocation := table.findAllocation(call.Allocation.Address, call.Start)
	if allocation != nil && !inv.function.HasExit() { // HSA fails only for an address that it has not allocated
		call.Outcome = event.Succeeded
	}
	switch {
	case call.Outcome == event.OutcomeUnknown && allocation != nil:
		d.reportUnrecordedFrees(inv.thread.process, call.Start, "made a free whose outcome is unknown; its allocation is shown as in use")
	case call.Outcome != event.Succeeded:
	case inv.function.Effect == rocm.UnmapsMemory:
		d.emitUnmap(inv, call)
		return
	case call.Allocation.Address == 0:
		call.Bytes = event.Known[uint64](0)
	case allocation != nil:
		if allocation.handleCount--; table.removeIfUnreferenced(allocation) {
			describeFree(call, allocation)
		} else {
			call.Bytes, call.Allocation.Kind, call.Allocation.GPU = event.Known[uint64](0), allocation.kind, allocation.gpu
		}
	}
	d.emitCall(call)
}

// emitUnmap emits call, a successful hipMemUnmap. If it frees several allocations, each but the first gets a child call.
func (d *Dispatcher) emitUnmap(inv *invocation, call *event.Call) {
	freedAllocations, hadMapping := inv.thread.process.allocations.removeMappings(call.Allocation.Address, inv.record.Memory().Size)
	if hadMapping {
		call.Bytes, call.Allocation.Kind = event.Known[uint64](0), event.VirtualAllocation
	}
	if len(freedAllocations) == 0 {
		d.emitCall(call)
	}
	unmapID := call.ID
	for i, allocation := range freedAllocations {
		if i > 0 {
			call.ID, call.Parent = d.nextCallID(), unmapID
		}
		describeFree(call, allocation)
		d.emitCall(call)
	}
}

// describeFree sets the fields of call that describe allocation, which it frees.
func describeFree(call *event.Call, allocation *liveAllocation) {
	call.Bytes = allocation.size
	call.Allocation = &event.Allocation{Kind: allocation.kind, Address: allocation.address, GPU: allocation.gpu, Allocator: allocation.allocator}
}

// addReference handles hipMemMap and hipMemRetainAllocationHandle, which keep the memory of a handle allocated.
func (d *Dispatcher) addReference(inv *invocation) {
	record, table := inv.record, &inv.thread.process.allocations
	memory := record.Memory()
	switch allocation := table.findAllocation(memory.Handle, event.Time(record.Start)); {
	case allocation == nil || !record.HasSucceeded():
	case inv.function.Effect == rocm.MapsMemory:
		table.addMapping(memory.Start.Address, memory.Size, allocation)
	default:
		allocation.handleCount++
	}
}

// resetDevice handles hipDeviceReset. Its device is not known, and what it frees depends on the release.
func (d *Dispatcher) resetDevice(inv *invocation) {
	if process := inv.thread.process; len(process.allocations.byAddress) > 0 {
		d.reportUnrecordedFrees(process, event.Time(inv.record.Start), "called hipDeviceReset; the allocations that it freed are shown as in use")
	}
}

// reportUnrecordedFrees reports that the live allocations of process may include freed ones since noticeTime, because of cause.
func (d *Dispatcher) reportUnrecordedFrees(process *Process, noticeTime event.Time, cause string) {
	process.allocations.mayHaveLostFree = true
	d.addNoticeOnceAt(process, noticeTime, event.NoticeUnrecordedFrees, cause)
}

// expireAllocations reports the allocations of process whose address was reused before startWatermark with no free.
func (d *Dispatcher) expireAllocations(process *Process, startWatermark event.Time) {
	if len(process.allocations.replacedAllocations) == 0 {
		return
	}
	if replaceTime := process.allocations.replacedAllocations[0].replaceTime; process.allocations.expireReplaced(startWatermark) {
		d.addNoticeOnceAt(process, replaceTime, event.NoticeUnrecordedFrees,
			"reused the address of an allocation whose free was not recorded; such allocations are shown as in use")
	}
}
