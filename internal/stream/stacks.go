package stream

import (
	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/roctap/roctap/event"
)

// StackCapacity is the number of stacks that [Tables] retains of each kind: those that calls have used, and the others.
// It exceeds [event.StackWindow] because a replay or a filter moves definitions relative to the events that use them.
const StackCapacity = 2 * event.StackWindow

// A stackTable stores the state of the stacks that are within [event.StackWindow].
//
// It has two LRU caches because CPU samples define new stacks continuously, and those must not evict the stack of a call
// that is made rarely.
type stackTable[S any] struct {
	defined     *simplelru.LRU[event.StackID, S] // by time of definition, or of last use by a wall-clock sample or a kernel
	usedByCalls *simplelru.LRU[event.StackID, S] // by time of last use
	// batchCache is a direct-mapped cache of the stacks of the current batch's calls.
	// With it, a stack costs one LRU update for each batch instead of one for each call.
	batchCache [64]stackSlot[S]
}

type stackSlot[S any] struct {
	id    event.StackID
	state S
}

func newStackTable[S any]() *stackTable[S] {
	// NewLRU fails only for a size that is not positive.
	defined, _ := simplelru.NewLRU[event.StackID, S](StackCapacity, nil)
	usedByCalls, _ := simplelru.NewLRU[event.StackID, S](StackCapacity, nil)
	return &stackTable[S]{defined: defined, usedByCalls: usedByCalls}
}

func (t *stackTable[S]) addStack(id event.StackID, state S) { t.defined.Add(id, state) }

func (t *stackTable[S]) findSlot(id event.StackID) *stackSlot[S] {
	return &t.batchCache[id%event.StackID(len(t.batchCache))]
}

// retainCallStacks marks the stacks of calls as the most recently used.
func (t *stackTable[S]) retainCallStacks(calls []event.Call) {
	clear(t.batchCache[:])
	for i := range calls {
		id := calls[i].Stack
		slot := t.findSlot(id)
		if id == 0 || slot.id == id {
			continue
		}
		state, found := t.usedByCalls.Get(id)
		if !found {
			if state, found = t.defined.Peek(id); found {
				t.defined.Remove(id)
				t.usedByCalls.Add(id, state)
			}
		}
		*slot = stackSlot[S]{id, state}
	}
}

// refreshSampledStacks moves the stacks of the wall-clock samples and kernels of batch to the front of the defined stacks. A
// sleeping thread and a graph's kernels use one stack for a long time, with no call that would retain it.
func (t *stackTable[S]) refreshSampledStacks(batch *event.Batch) {
	for i := range batch.WallSamples {
		t.defined.Get(batch.WallSamples[i].Stack)
	}
	for i := range batch.GPUActivities {
		for _, kernel := range batch.GPUActivities[i].Kernels {
			t.defined.Get(kernel.Stack)
		}
	}
}

func (t *stackTable[S]) lookup(id event.StackID) S {
	if slot := t.findSlot(id); slot.id == id {
		return slot.state
	}
	state, found := t.defined.Peek(id)
	if !found {
		state, _ = t.usedByCalls.Peek(id)
	}
	return state
}
