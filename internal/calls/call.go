package calls

import (
	"cmp"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

// buildCall returns the event for inv, with outcome. It assigns the call's id, so it must be called at most once for a
// record. The result is valid until the next record.
func (d *Dispatcher) buildCall(inv *invocation, outcome event.Outcome) *event.Call {
	record, function, call := inv.record, inv.function, &d.currentCall
	*call = event.Call{
		Thread:   inv.thread.ID,
		Stack:    d.getStack(inv),
		Function: function.Name,
		Role:     function.Role,
		Outcome:  outcome,
		Status:   record.Status,
		Start:    event.Time(record.Start),
		End:      event.Time(record.End),
		IsCopy:   outcome == event.Succeeded && record.IsCopy(),
		Weight:   inv.findWeight(),
		Ranges:   d.LookupRanges(inv.thread, event.Time(record.Start)),
	}
	call.ID, call.Parent = d.assignCallID(inv)
	if function.HasStream() {
		call.Stream = event.Known(record.Stream)
	}
	if function.describePayload != nil {
		function.describePayload(record, call)
	}
	return call
}

func (d *Dispatcher) emitCall(call *event.Call) { d.output.Calls = append(d.output.Calls, *call) }

// getStack returns the stack of inv, and counts it if it is truncated. It is 0 for a nested call that is not a copy, and for
// a batch element, which gets the stack of its batch call later.
func (d *Dispatcher) getStack(inv *invocation) event.StackID {
	record := inv.record
	if inv.stack == 0 && !isBatchElement(record) && (record.ParentStart == 0 || record.IsCountedCopy) {
		inv.stack, _, inv.isStackTruncated = d.internStack(record, inv.function.Name, d.output)
	}
	if inv.isStackTruncated {
		d.truncatedStackCount++
	}
	return inv.stack
}

// enclosingCall is the latest call of a thread at one nesting level.
type enclosingCall struct {
	start uint64
	id    event.CallID
}

// getEnclosingID returns the id of the call that began at start, and stores that call in latestCall.
func (d *Dispatcher) getEnclosingID(latestCall *enclosingCall, start uint64) event.CallID {
	if latestCall.start != start {
		*latestCall = enclosingCall{start, d.nextCallID()}
	}
	return latestCall.id
}

func (d *Dispatcher) nextCallID() event.CallID {
	d.lastCallID++
	return d.lastCallID
}

// assignCallID returns the ids of inv and of its parent. Within one thread, ids increase with the start time.
func (d *Dispatcher) assignCallID(inv *invocation) (id, parent event.CallID) {
	thread, record := inv.thread, inv.record
	if record.CallKind == probe.CallCollective {
		return d.getEnclosingID(&thread.collectiveCall, record.Start), 0
	}
	if record.CollectiveStart != 0 {
		parent = d.getEnclosingID(&thread.collectiveCall, record.CollectiveStart)
	}
	runtimeCallID := d.getEnclosingID(&thread.runtimeCall, cmp.Or(record.ParentStart, record.Start))
	if record.ParentStart == 0 && !isBatchElement(record) {
		return runtimeCallID, parent
	}
	return d.nextCallID(), runtimeCallID
}

// getReturnOutcome returns the outcome that follows from the return of record, without regard to captures.
func getReturnOutcome(record *probe.Call) event.Outcome {
	switch {
	case record.End == 0:
		return event.OutcomeUnknown
	case record.Status != 0:
		return event.Failed
	}
	return event.Succeeded
}
