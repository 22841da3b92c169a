package stream

import (
	"iter"
	"maps"
	"slices"

	"github.com/roctap/roctap/event"
)

// MaxLiveAllocations is the capacity of a [LiveAllocations].
const MaxLiveAllocations = 1 << 20

// LiveAllocations stores a V for each successful allocation of one process that has not been freed. Its zero value is empty.
// A consumer keeps it in its state for the process, so that it is released at the exit.
type LiveAllocations[V any] struct {
	valuesByCall map[event.CallID]V
	// DroppedCount is the number of allocations that were not stored because there were [MaxLiveAllocations] already.
	DroppedCount uint64
}

// IsSuccessfulAllocation reports whether call allocated memory.
func IsSuccessfulAllocation(call *event.Call) bool {
	return call.Role == event.RoleAllocate && call.Outcome == event.Succeeded && call.Allocation != nil
}

// Add stores value for call, and reports whether it did. It ignores a call that is not a successful allocation.
func (a *LiveAllocations[V]) Add(call *event.Call, value V) (isStored bool) {
	switch {
	case !IsSuccessfulAllocation(call):
		return false
	case len(a.valuesByCall) >= MaxLiveAllocations:
		a.DroppedCount++
		return false
	case a.valuesByCall == nil:
		a.valuesByCall = map[event.CallID]V{}
	}
	a.valuesByCall[call.ID] = value
	return true
}

// Remove removes and returns the value of the allocation that call frees. found is false if call is not a successful free, or
// if its [event.Allocation.Allocator] is not stored.
func (a *LiveAllocations[V]) Remove(call *event.Call) (value V, found bool) {
	if call.Allocation == nil || call.Allocation.Allocator == 0 {
		return value, false
	}
	value, found = a.valuesByCall[call.Allocation.Allocator]
	delete(a.valuesByCall, call.Allocation.Allocator)
	return value, found
}

// Len returns the number of stored allocations.
func (a *LiveAllocations[V]) Len() int { return len(a.valuesByCall) }

// Values yields the value of each stored allocation, in order of call id.
func (a *LiveAllocations[V]) Values() iter.Seq[V] {
	return yieldStates(slices.Sorted(maps.Keys(a.valuesByCall)), func(id event.CallID) V { return a.valuesByCall[id] })
}
