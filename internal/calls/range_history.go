package calls

import (
	"slices"
	"sort"
	"time"

	"github.com/roctap/roctap/event"
)

const (
	// rangeRetention is how long before the end watermark the ranges of a thread can be looked up.
	rangeRetention  = 5 * time.Second
	maxRangeChanges = 1 << 16
)

// threadRanges is the ranges that are open on a thread, and those that were open recently.
type threadRanges struct {
	openRanges []*openRange  // outermost first
	history    []rangeChange // in order of time
}

// rangeChange is the ranges that were open from time until the next change.
type rangeChange struct {
	time  event.Time
	stack *event.RangeStack
}

// getStack returns the ranges that are open now.
func (r *threadRanges) getStack() *event.RangeStack {
	if len(r.openRanges) == 0 {
		return nil
	}
	return r.openRanges[len(r.openRanges)-1].stack
}

// recordChange adds the open ranges to the history at changeTime. Those below firstChangedIndex are unchanged.
func (r *threadRanges) recordChange(firstChangedIndex int, changeTime event.Time) {
	for i := firstChangedIndex; i < len(r.openRanges); i++ {
		r.openRanges[i].stack = &event.RangeStack{Text: r.openRanges[i].Text}
		if i > 0 {
			r.openRanges[i].stack.Parent = r.openRanges[i-1].stack
		}
	}
	if changeCount := len(r.history); changeCount > 0 {
		changeTime = max(changeTime, r.history[changeCount-1].time) // another thread's roctxRangeStop can arrive out of order
		r.history = r.history[max(changeCount+1-maxRangeChanges, 0):]
	}
	r.history = append(r.history, rangeChange{changeTime, r.getStack()})
}

// countChangesUntil returns the number of changes in the history at or before timestamp.
func (r *threadRanges) countChangesUntil(timestamp event.Time) int {
	if changeCount := len(r.history); changeCount == 0 || r.history[changeCount-1].time <= timestamp {
		return changeCount
	}
	return sort.Search(len(r.history), func(i int) bool { return r.history[i].time > timestamp })
}

// LookupRanges returns the ranges that were open on thread at timestamp, or nil if they are unknown. The records up to
// timestamp must have been handled, and [Dispatcher.SetRangeLossCount] must have been called since timestamp. The ranges
// are retained for 5 s before the end watermark.
func (d *Dispatcher) LookupRanges(thread *Thread, timestamp event.Time) *event.RangeStack {
	changeCount, processRanges := thread.ranges.countChangesUntil(timestamp), &thread.process.ranges
	if changeCount == 0 || timestamp > processRanges.confirmedTime && isLaterCount(d.rangeLossCount, processRanges.lossCount) {
		return nil
	}
	return thread.ranges.history[changeCount-1].stack
}

// SetRangeLossCount sets the number of ROCTx calls that BPF has dropped so far.
func (d *Dispatcher) SetRangeLossCount(lossCount uint64) { d.rangeLossCount = uint32(lossCount) }

// pruneHistories deletes the changes that were superseded before cutoffTime.
func (p *processRanges) pruneHistories(cutoffTime event.Time) {
	for thread := range p.threads {
		ranges := &thread.ranges
		if expiredCount := ranges.countChangesUntil(cutoffTime) - 1; len(ranges.openRanges) == 0 && expiredCount == len(ranges.history)-1 {
			*ranges = threadRanges{}
			delete(p.threads, thread)
		} else if expiredCount > len(ranges.history)/2 {
			ranges.history = slices.Clone(ranges.history[expiredCount:])
		}
	}
}
