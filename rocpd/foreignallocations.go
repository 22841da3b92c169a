package rocpd

import (
	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
)

// readAllocation reads a row of rocpd_memory_allocate, which is one HSA call. A HIP call can have several, since the runtime
// allocates its own memory on first use. The last is the one that the program requested, and becomes that of the HIP call.
func (r *foreignReplay) readAllocation(thread *foreignThread, row *foreignRow) {
	r.readRowCounts.allocations++
	role := event.RoleAllocate
	if row.name == "FREE" {
		role = event.RoleFree
	}
	enclosingCalls := thread.findOpenCalls(row.start)
	outermostCall := findOutermostCall(enclosingCalls, role)
	var call *foreignCall
	if outermostCall != nil {
		call = enclosingCalls[len(enclosingCalls)-1]
	}
	if call == nil || call.Role != role || call.Outcome == event.Succeeded || !isHSAFunction(call.Function) {
		call = r.openCall(thread, row, allocationCategory, role) // its HSA call was not traced
	}
	if outermostCall != nil && outermostCall != call && !isHSAFunction(outermostCall.Function) && outermostCall.Function != allocationCategory {
		outermostCall.lastAllocation = call
	}
	call.Outcome, call.Allocation = event.Succeeded, &event.Allocation{Address: row.src.address}
	if role == event.RoleFree {
		return
	}
	if row.src.address == 0 {
		call.Outcome = event.OutcomeUnknown // the call failed, or its size was zero
	}
	call.Bytes, call.Allocation.GPU = event.Known(row.size), r.findGPU(row.src.agentRow)
	switch {
	case row.detail == "VIRTUAL":
		call.Allocation.Kind = event.VirtualAllocation
	case call.Allocation.GPU.Known:
		call.Allocation.Kind = event.DeviceAllocation
	case r.agents[row.src.agentRow].Type == agents.CPU:
		call.Allocation.Kind = event.PinnedAllocation
	}
}

// matchAllocation records call if it allocated memory. If it freed memory, it sets the fields that refer to the allocation.
func (p *foreignProcess) matchAllocation(call *event.Call) {
	if call.Allocation == nil || call.Outcome != event.Succeeded {
		return
	}
	address := call.Allocation.Address
	if call.Role == event.RoleAllocate {
		p.allocations[address] = new(*call)
	} else if allocator := p.allocations[address]; allocator != nil {
		call.Bytes, call.Allocation = allocator.Bytes, new(*allocator.Allocation)
		call.Allocation.Allocator = allocator.ID
		delete(p.allocations, address)
	}
}
