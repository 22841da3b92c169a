package stream

import "github.com/roctap/roctap/event"

// pendingSlotCount is the capacity of a [PendingCalls].
const pendingSlotCount = 1 << 14

// PendingCalls stores a V for each recent call that an [event.Completion] may still amend. Its zero value is empty.
//
// The stream does not signal that a completion will never arrive, so the table is direct-mapped: a call evicts the one whose
// id has the same low bits.
type PendingCalls[V any] struct {
	slots [pendingSlotCount]pendingSlot[V]
}

type pendingSlot[V any] struct {
	id    event.CallID
	value V
}

// Put stores value for call id.
func (p *PendingCalls[V]) Put(id event.CallID, value V) {
	p.slots[id%pendingSlotCount] = pendingSlot[V]{id, value}
}

// Take removes and returns the value of call id. found is false if the call was never stored, or was evicted.
func (p *PendingCalls[V]) Take(id event.CallID) (value V, found bool) {
	slot := &p.slots[id%pendingSlotCount]
	if id == 0 || slot.id != id {
		return value, false
	}
	value, *slot = slot.value, pendingSlot[V]{}
	return value, true
}
