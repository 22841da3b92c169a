package stream

import (
	"slices"
	"testing"

	"github.com/roctap/roctap/event"
)

func TestLiveAllocationsStoresSuccessfulAllocationsUntilTheirFree(t *testing.T) {
	newCall := func(id event.CallID, role event.Role, outcome event.Outcome, allocator event.CallID) event.Call {
		return event.Call{ID: id, Role: role, Outcome: outcome, Allocation: &event.Allocation{Allocator: allocator}}
	}
	calls := []event.Call{
		newCall(9, event.RoleAllocate, event.Succeeded, 0),
		newCall(2, event.RoleAllocate, event.Succeeded, 0),
		newCall(3, event.RoleAllocate, event.Failed, 0),
		newCall(4, event.RoleAllocate, event.Succeeded, 0),
		newCall(5, event.RoleFree, event.Succeeded, 4),
		newCall(6, event.RoleFree, event.Succeeded, 0), // its allocation was not recorded
		newCall(7, event.RoleFree, event.Succeeded, 1), // a filter removed its allocation
		{ID: 8, Outcome: event.Succeeded},
	}
	var allocations LiveAllocations[event.CallID]
	var freedIDs []event.CallID
	for _, call := range calls {
		allocations.Add(&call, call.ID)
		if id, found := allocations.Remove(&call); found {
			freedIDs = append(freedIDs, id)
		}
	}
	if expected := []event.CallID{4}; !slices.Equal(freedIDs, expected) {
		t.Errorf("Remove returned the allocations %v, expected %v", freedIDs, expected)
	}
	if actual, expected := slices.Collect(allocations.Values()), []event.CallID{2, 9}; !slices.Equal(actual, expected) {
		t.Errorf("Values yielded the allocations %v, expected %v", actual, expected)
	}
}
