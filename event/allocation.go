package event

import "github.com/roctap/roctap/agents"

// Allocation describes a [Call] whose role is [RoleAllocate] or [RoleFree]. The size is in [Call.Bytes].
type Allocation struct {
	Kind    AllocationKind   // unknown for a free whose allocation was not recorded
	Address uint64           // the handle for [VirtualAllocation]; zero if the allocation failed
	GPU     Maybe[agents.ID] // unknown for host memory
	// Allocator is set on a successful free. It is the call that allocated the memory, which was emitted earlier, or zero if
	// that was not recorded. Call.Bytes is then unknown. If the call released no memory, because its address is null or
	// virtual memory has another handle or mapping, Allocator and Call.Bytes are zero.
	Allocator CallID
	// InUseBytes is set on a failed allocation. It is the size of the process's recorded device allocations that were not freed.
	InUseBytes Maybe[uint64]
}

// AllocationKind is the kind of memory that was allocated.
type AllocationKind string

// The kinds of allocation.
const (
	DeviceAllocation  AllocationKind = "device"
	PinnedAllocation  AllocationKind = "pinned"
	ManagedAllocation AllocationKind = "managed"
	PoolAllocation    AllocationKind = "pool"    // stream-ordered, as by hipMallocAsync
	VirtualAllocation AllocationKind = "virtual" // physical memory for a virtual range, as by hipMemCreate
)

func (k AllocationKind) String() string { return formatOrUnknown(k) }
