package target

import (
	"runtime"
	"sync"
	"time"
)

const (
	// maxUpdateSlotDuration is the time after which a worker loses its slot, so that a blocked process cannot exhaust other holds.
	maxUpdateSlotDuration = 50 * time.Millisecond
	// updateSlotTimeout is the longest wait for a slot. Any hold has ended by then, and the process may exit unscanned.
	updateSlotTimeout = 300 * time.Millisecond
)

// updateSlots is a semaphore that limits the number of concurrent updates while a load is held. Otherwise the scans of 48 ranks,
// at the tracer's raised priority, would starve the one worker for which they all wait, and ranks whose locks it needs.
type updateSlots chan struct{}

func newUpdateSlots() updateSlots { return make(updateSlots, max(1, runtime.NumCPU()/2)) }

// acquireUpdateSlot blocks until the calling worker may update its process. releaseSlot may be called more than once.
func (t *Tracker) acquireUpdateSlot() (releaseSlot func()) {
	if t.heldLoadCount.Load() == 0 {
		return func() {}
	}
	select {
	case t.updateSlots <- struct{}{}:
	case <-time.After(updateSlotTimeout):
		return func() {}
	}
	releaseSlot = sync.OnceFunc(func() { <-t.updateSlots })
	time.AfterFunc(maxUpdateSlotDuration, releaseSlot)
	return releaseSlot
}
