package calls

import (
	"time"

	"github.com/roctap/roctap/event"
)

// shortWaitThreshold is the duration below which a successful wait is aggregated, and not emitted as a call.
// A wait with no pending work takes a few microseconds.
const shortWaitThreshold = 20 * time.Microsecond

func (d *Dispatcher) handleWait(inv *invocation) {
	start, end := event.Time(inv.record.Start), event.Time(inv.record.End)
	// The time of a wait within an RCCL call is attributed to that parent, so it must not be in the totals.
	if inv.record.HasSucceeded() && end.Sub(start) < shortWaitThreshold && inv.record.CollectiveStart == 0 {
		d.addShortWait(inv.thread, inv.function.Name, start, end, inv.findWeight())
	} else {
		d.emitCall(d.buildCall(inv, getReturnOutcome(inv.record)))
	}
}

func (d *Dispatcher) applyStreamWait(inv *invocation) {
	if inv.record.HasSucceeded() {
		stream := inv.getStream()
		stream.mayHaveUntracedCapture = false // a wait fails on a capturing stream
		d.completeCopies(inv, stream, event.Time(inv.record.Start))
	}
}

func (d *Dispatcher) applyEventWait(inv *invocation) {
	eventPosition, isFound := inv.thread.process.events[inv.record.Event().Handles[0]]
	// Without the event probes, the event may have been recorded again.
	if inv.record.HasSucceeded() && isFound && eventPosition.end <= event.Time(inv.record.Start) &&
		inv.thread.process.groups.hasEventProbesSince(eventPosition.start) {
		d.completeCopies(inv, &eventPosition.streamPosition, eventPosition.start)
	}
}

func (d *Dispatcher) applyDeviceWait(inv *invocation) {
	if process := inv.thread.process; inv.record.HasSucceeded() && process.copies.HasOneDevice(event.Time(inv.record.End)) {
		for _, stream := range process.streams {
			d.completeCopies(inv, stream, event.Time(inv.record.Start))
		}
	}
}

// completeCopies marks the copies before position, if their calls had returned by enqueuedBy, as complete at the end
// of wait. It skips an implicit stream that may belong to any of several devices.
func (d *Dispatcher) completeCopies(wait *invocation, position *streamPosition, enqueuedBy event.Time) {
	waitEnd := event.Time(wait.record.End)
	if d.correlator.HasCopies(position.copies) && (!position.isImplicit || wait.thread.process.copies.HasOneDevice(waitEnd)) {
		d.correlator.MarkComplete(position.copies, enqueuedBy, waitEnd)
	}
}

// addShortWait adds a call of function, from start to end and with weight, to the totals of thread.
func (d *Dispatcher) addShortWait(thread *Thread, function string, start, end event.Time, weight event.Weight) {
	if len(thread.shortWaits) == 0 {
		d.shortWaitThreads = append(d.shortWaitThreads, thread)
	}
	// Only the latest totals can have the same ranges, so the search takes constant time.
	ranges, index := d.LookupRanges(thread, start), len(thread.shortWaits)-1
	for index >= 0 && thread.shortWaits[index].Ranges == ranges && thread.shortWaits[index].Function != function {
		index--
	}
	if index < 0 || thread.shortWaits[index].Ranges != ranges || thread.shortWaits[index].Weight != weight {
		index = len(thread.shortWaits)
		thread.shortWaits = append(thread.shortWaits, event.ShortWaits{Thread: thread.ID, Function: function, Start: start, Ranges: ranges, Weight: weight})
	}
	waitTotals := &thread.shortWaits[index]
	waitTotals.End, waitTotals.Calls, waitTotals.Blocked = end, waitTotals.Calls+1, waitTotals.Blocked+end.Sub(start)
}

func (d *Dispatcher) flushShortWaits() {
	for _, thread := range d.shortWaitThreads {
		d.output.ShortWaits = append(d.output.ShortWaits, thread.shortWaits...)
		thread.shortWaits = thread.shortWaits[:0]
	}
	clear(d.shortWaitThreads)
	d.shortWaitThreads = d.shortWaitThreads[:0]
}
