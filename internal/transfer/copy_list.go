package transfer

import "github.com/roctap/roctap/event"

// CopyList is the tracked copies that precede a position in a HIP stream, as a linked list from the latest one.
// The zero value is empty. Appending to a CopyList does not affect a value that was assigned from it earlier.
type CopyList struct {
	lastSequenceNumber uint64 // the list continues at [pendingCopy.previousSequenceNumber]
}

// HasCopies reports whether any of copies is still queued.
func (c *Correlator) HasCopies(copies CopyList) bool {
	return c.queue.findCopy(copies.lastSequenceNumber) != nil
}

// MarkComplete records that those of copies whose calls had returned by enqueuedBy were complete at waitEnd.
func (c *Correlator) MarkComplete(copies CopyList, enqueuedBy, waitEnd event.Time) {
	pending := c.queue.findCopy(copies.lastSequenceNumber)
	for ; pending != nil && pending.waitEnd == 0; pending = c.queue.findCopy(pending.previousSequenceNumber) {
		if pending.call.End <= enqueuedBy {
			pending.waitEnd = waitEnd
			c.emitIfResolved(pending, waitEnd)
		}
	}
}

// MarkCaptured emits the buffered calls in copies as [event.Captured], except batch elements and those that HSA
// executed. It is for a capture that began before tracing, which only its end reveals.
func (c *Correlator) MarkCaptured(copies CopyList) {
	for pending := c.queue.findCopy(copies.lastSequenceNumber); pending != nil; pending = c.queue.findCopy(pending.previousSequenceNumber) {
		if pending.state == stateBuffered && !pending.isCoveredByChildren && !pending.function.IsBatch {
			pending.call.Outcome, pending.call.IsCopy, pending.state = event.Captured, false, stateClosed
			c.output.Calls = append(c.output.Calls, pending.call)
		}
	}
}
