package calls

import (
	"cmp"
	"slices"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

// windowRetention bounds the age of a window while a call that never returns stalls the watermark.
const windowRetention = time.Minute

// weightedWindow is an interval in which each call of [probe.GroupWindowed] that starts represents weight calls.
type weightedWindow struct {
	start, end event.Time
	weight     event.Weight
}

// AddWindow gives weight to the copies, fills and waits of p that start in [start, end). It must precede their records.
func (p *Process) AddWindow(start, end event.Time, weight event.Weight) {
	p.windows = append(p.windows, weightedWindow{start, end, weight})
}

// pruneWindows deletes the windows of p that end before cutoffTime.
func (p *Process) pruneWindows(cutoffTime event.Time) {
	p.windows = slices.DeleteFunc(p.windows, func(window weightedWindow) bool { return window.end < cutoffTime })
}

// findWeight returns the weight of inv. A nested call belongs to the window in which its parent started.
func (inv *invocation) findWeight() event.Weight {
	start := event.Time(cmp.Or(inv.record.ParentStart, inv.record.Start))
	for _, window := range slices.Backward(inv.thread.process.windows) {
		if start >= window.start {
			if start < window.end && inv.function.EntryGroup() == probe.GroupWindowed {
				return window.weight
			}
			break
		}
	}
	return 0
}
