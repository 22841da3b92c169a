package calls

import (
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/rocm"
	"github.com/roctap/roctap/internal/transfer"
)

// This file has the handlers of the calls that enqueue work on a stream.

// resolveOutcome returns the outcome of the operation inv, and the copies of its stream. stream is nil if the call
// did not succeed, or if its function has no stream.
func resolveOutcome(inv *invocation) (_ event.Outcome, stream *transfer.CopyList) {
	return resolveCapture(inv, getReturnOutcome(inv.record))
}

// resolveCapture is [resolveOutcome] for a call whose return gives outcome.
func resolveCapture(inv *invocation, outcome event.Outcome) (_ event.Outcome, stream *transfer.CopyList) {
	if outcome != event.Succeeded || !inv.function.HasStream() {
		return outcome, nil
	}
	position := inv.getStream()
	// HIP does not capture every function, and a call whose bytes reached HSA has been executed.
	mayBeCaptured := position.isCapturing() || !inv.function.Blocks && inv.thread.process.groups.isInPartialCapture()
	switch {
	case !mayBeCaptured || inv.record.PayloadKind == probe.PayloadCopy && inv.thread.copies.IsExecutedByHSA(inv.record):
	case position.isCapturing():
		outcome = event.Captured
	default:
		outcome = event.OutcomeUnknown
	}
	return outcome, &position.copies
}

// handleStreamOperation emits a call whose completion is not tracked.
func (d *Dispatcher) handleStreamOperation(inv *invocation) {
	outcome, _ := resolveOutcome(inv)
	d.emitCall(d.buildCall(inv, outcome))
}

func (d *Dispatcher) handleGraphLaunch(inv *invocation) {
	inv.thread.process.invalidateEventPositions() // a node of the graph may record any event again
	outcome, _ := resolveOutcome(inv)
	if outcome == event.Succeeded {
		d.graphLaunchCount++
	}
	d.emitCall(d.buildCall(inv, outcome))
}

// flushGraphLaunches reports the launches since the last flush as a loss at now, because a graph may contain copies
// that are not traced.
func (d *Dispatcher) flushGraphLaunches(now event.Time) {
	if d.graphLaunchCount > 0 {
		d.output.Losses = append(d.output.Losses, event.Loss{Time: now, Kind: event.OpaqueLaunches, Count: d.graphLaunchCount})
		d.graphLaunchCount = 0
	}
}

// handleCopy handles every record of a copy function. It passes those that count as copies to package transfer.
func (d *Dispatcher) handleCopy(inv *invocation) {
	record, thread := inv.record, inv.thread
	switch {
	case !inv.function.IsHSA() || hasElementRecords(record):
	case inv.batch != nil:
		thread.copies.AddBatchHSACopy(record)
	default:
		thread.copies.AddHSACopy(record)
	}

	switch record.Copy.BatchRole {
	case probe.BatchElement:
		d.handleBatchElement(inv)
	case probe.BatchCall:
		d.handleBatchCall(inv)
	default:
		outcome, stream := resolveOutcome(inv)
		if call := d.buildCall(inv, outcome); call.IsCopy {
			d.correlator.AddCopy(thread.copies, transfer.Copy{Record: record, Function: &inv.function.Function, Call: call}, stream)
		} else {
			d.countIfUndecided(inv, call)
			d.emitCall(call)
		}
	}
}

// countIfUndecided reports call as a loss if it is a counted copy that returned, but may have been captured.
func (d *Dispatcher) countIfUndecided(inv *invocation, call *event.Call) {
	if call.Outcome == event.OutcomeUnknown && inv.record.IsCopy() {
		loss := event.Loss{Time: call.End, Kind: event.MissedEnds}
		loss.Add(call.Start, call.Bytes.Value)
		d.output.Losses = append(d.output.Losses, loss)
		d.addNoticeOnce(inv.thread.process, inv.record, "",
			"a graph capture began while the event probes were detached; copies on other streams during it have an unknown outcome")
	}
}

// describeCopy sets the fields of call that come from the copy payload of record.
func describeCopy(record *probe.Call, call *event.Call) {
	if record.Copy.IsEndUnprobed && !call.IsCopy {
		call.End, call.Outcome = 0, event.OutcomeUnknown
	}
	call.Declared = event.DirectionOf(rocm.DeclaredMemoryKinds(record))
	if record.Copy.Bytes != probe.Unreadable {
		call.Bytes = event.Known(record.Copy.Bytes)
	}
	call.Src.Address, call.Dst.Address = record.Copy.Src.Address, record.Copy.Dst.Address
}
