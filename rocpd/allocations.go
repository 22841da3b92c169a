package rocpd

import (
	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
)

const allocationCategory = "MEMORY_ALLOCATION"

// addAllocation stores the fields of call.Allocation that vary between calls in details. For a successful call it also adds a
// row to rocpd_memory_allocate, with id, the id of the call's region. That row is only for other readers.
func (w *Writer) addAllocation(id int64, columns *regionColumns, call *event.Call, details *regionDetails) {
	allocation := call.Allocation
	details[addressIndex], details[allocatorIndex] = omitZero(allocation.Address), omitZero(uint64(allocation.Allocator))
	details[inUseBytesIndex] = allocation.InUseBytes

	isFree := call.Role == event.RoleFree
	if call.Outcome != event.Succeeded || !isFree && !call.Bytes.Known {
		return
	}
	rowType, size := `ALLOC`, call.Bytes.Value
	if isFree {
		rowType, size = `FREE`, 0 // AMD's readers look up the size by the address
	}
	table := w.realAllocations
	if allocation.Kind == event.VirtualAllocation {
		table = w.virtualAllocations
	}
	endpoint := endpointAttributes{GPU: maybe[agents.ID](allocation.GPU)}
	if allocation.Kind == event.PinnedAllocation {
		endpoint.Memory = event.Pinned
	}
	table.addRow(id, w.addEvent(w.internString(allocationCategory), call.ID, call.ID), columns.pid, columns.tid, w.findAgentRow(endpoint),
		int64(call.Start), int64(max(call.Start, call.End)), int64(allocation.Address), int64(size), table.storeText([]byte(rowType)))
}

func (a *allocationAttributes) toAllocation(details *regionDetails) *event.Allocation {
	return &event.Allocation{
		Kind: a.Kind, GPU: event.Maybe[agents.ID](a.GPU), Address: details[addressIndex].Value,
		Allocator: event.CallID(details[allocatorIndex].Value), InUseBytes: details[inUseBytesIndex],
	}
}
