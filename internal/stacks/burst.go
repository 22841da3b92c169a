package stacks

import (
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
)

const (
	// minBurstSnapshots is the number of calls' snapshots between two checks from which a burst is in progress.
	minBurstSnapshots = 16
	// maxBurstDelay is the longest that work is deferred.
	maxBurstDelay = 700 * time.Millisecond
)

// BurstWaiter defers the work of one goroutine during a burst of new stacks. On a machine with no spare CPU, that work would
// slow the unwinder until its ring buffer is full, and stacks are truncated.
type BurstWaiter struct {
	getSnapshotCount func() uint64 // returns the number of calls' snapshots that have been unwound
	drainSnapshots   func()
	checkedCount     uint64
}

// NewBurstWaiter returns a waiter for the bursts that c unwinds.
func (c *Collector) NewBurstWaiter() *BurstWaiter {
	return &BurstWaiter{c.callSnapshotCount.Load, c.consumer.Sync, c.callSnapshotCount.Load()}
}

// Wait blocks while new stacks arrive as fast as they are unwound, but not much longer than [maxBurstDelay] after dueTime, at
// which the caller's work became due.
func (w *BurstWaiter) Wait(dueTime event.Time) {
	for {
		previousCount := w.checkedCount
		if w.checkedCount = w.getSnapshotCount(); w.checkedCount-previousCount < minBurstSnapshots || ktime.Now().Sub(dueTime) > maxBurstDelay {
			return
		}
		w.drainSnapshots()
	}
}
