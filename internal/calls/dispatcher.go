// Package calls converts the records of traced calls to events.
//
// Records are processed in one direction. The [Dispatcher] applies the function's effect to the state of streams, events, captures or
// memory, and then passes the record to the handler for the function's role. That handler builds the [event.Call],
// and emits it or, if it is a copy, passes it on to package transfer.
//
// A new kind of operation needs a payload type in bpf/call_record.h, and entries in the tables of handlers.go.
package calls

import (
	"math"
	"slices"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/rocm"
	"github.com/roctap/roctap/internal/transfer"
)

// StackInterner returns the id of the stack of record, whose innermost frame is function, and appends the stack to
// output if it is new. It also reports whether any frame is in a HIP library, and whether the stack is truncated.
type StackInterner func(record *probe.Call, function string, output *event.Batch) (id event.StackID, hasHIPFrame, isTruncated bool)

// Dispatcher passes each record to its handlers, which append events to the output. It is not safe for concurrent use.
type Dispatcher struct {
	// InternLaunchStack must be set if launches are probed.
	InternLaunchStack LaunchStackInterner

	output      *event.Batch
	internStack StackInterner
	correlator  *transfer.Correlator
	functions   []tracedFunction // by the index in a record

	// These are fields because a local variable that is passed to a handler would be allocated on the heap.
	currentInvocation invocation
	currentCall       event.Call

	lastCallID     event.CallID
	processes      []*Process
	rangeLossCount uint32 // see [Dispatcher.SetRangeLossCount]

	openBatches      map[*Thread]*openBatch
	shortWaitThreads []*Thread // the threads whose shortWaits is not empty
	graphLaunchCount uint64    // since the last flush

	truncatedStackCount uint64
}

// invocation is the record that is being handled, with its context.
type invocation struct {
	thread   *Thread
	record   *probe.Call
	function *tracedFunction
	batch    *openBatch    // the batch call that the record is, or is part of; nil if there is none
	stack    event.StackID // zero until it has been interned

	isStackTruncated bool
}

// NewDispatcher returns a Dispatcher that appends to output, as correlator must too.
func NewDispatcher(output *event.Batch, internStack StackInterner, correlator *transfer.Correlator) *Dispatcher {
	return &Dispatcher{
		output: output, internStack: internStack, correlator: correlator, functions: bindHandlers(rocm.Functions()),
		openBatches: map[*Thread]*openBatch{},
	}
}

// HandleRecord handles the next record of thread. It may modify record, and does not retain it. It reports whether
// record is a counted copy whose return was not observed, and which the totals therefore omit.
func (d *Dispatcher) HandleRecord(thread *Thread, record *probe.Call) (isMissedEnd bool) {
	function, inv := &d.functions[record.Function], &d.currentInvocation
	*inv = invocation{thread: thread, record: record, function: function}
	if isWrapped(record) || record.CallKind == probe.CallAllocation && function.IsHSA() {
		// BPF may have seen a wrapper's return address, so only the stack shows whether HIP made the call.
		var hasHIPFrame bool
		if inv.stack, hasHIPFrame, inv.isStackTruncated = d.internStack(record, function.Name, d.output); hasHIPFrame {
			record.IsCountedCopy, record.CallKind = false, probe.CallOther
		}
	}
	d.confirmRanges(thread.process, record)
	followsLoss := d.invalidateAfterLoss(thread, record)
	d.pruneStreams(thread.process)
	if start := getBatchStart(record); start != 0 {
		inv.batch = d.getOpenBatch(thread, start, followsLoss)
	}
	if function.countCall != nil {
		function.countCall(&thread.process.groups, record)
	}
	if function.applyEffect != nil {
		function.applyEffect(d, inv)
	}
	if function.handleRole != nil {
		function.handleRole(d, inv)
	}
	return record.IsCountedCopy && record.End == 0
}

// TruncatedStackCount returns the number of emitted calls, other than launches, whose stack is truncated.
func (d *Dispatcher) TruncatedStackCount() uint64 { return d.truncatedStackCount }

func isWrapped(record *probe.Call) bool {
	return record.PayloadKind == probe.PayloadCopy && record.Copy.IsWrapped
}

// HandleObservation forwards observation, of a copy of thread, to the correlator.
func (d *Dispatcher) HandleObservation(thread *Thread, observation *transfer.Observation) {
	d.correlator.AddObservation(thread.copies, observation)
}

// Advance emits the buffered events that are due. Every call that returned before endWatermark must have been
// handled, and no other call may start before startWatermark. The result is a lower bound on the start of the calls that
// remain buffered, and of later readings.
func (d *Dispatcher) Advance(endWatermark, startWatermark event.Time) event.Time {
	oldestBatchStart := d.expireBatches(endWatermark)
	for _, process := range d.processes {
		d.expireAllocations(process, startWatermark)
		process.expireDoorbellStores(endWatermark.Add(-doorbellRetention))
		process.pruneWindows(max(startWatermark, endWatermark.Add(-windowRetention)))
		process.ranges.pruneHistories(endWatermark.Add(-rangeRetention))
	}
	d.flushShortWaits()
	d.flushGraphLaunches(endWatermark)
	return min(oldestBatchStart, d.correlator.Advance(endWatermark, min(startWatermark, oldestBatchStart)))
}

// RemoveProcess emits the buffered events of process, which ended at end.
func (d *Dispatcher) RemoveProcess(process *Process, end event.Time) {
	for thread := range d.openBatches {
		if thread.process == process {
			d.closeBatch(thread, 0)
		}
	}
	d.correlator.RemoveProcess(process.copies, end)
	d.flushShortWaits()
	d.finishProcess(process)
	d.processes = slices.DeleteFunc(d.processes, func(candidate *Process) bool { return candidate == process })
}

// finishProcess reports the ranges and the allocations of process that no later record will resolve.
func (d *Dispatcher) finishProcess(process *Process) {
	d.abandonAllRanges(process)
	d.expireAllocations(process, math.MaxInt64)
}

// Close emits all buffered events. end is the end of the recording.
func (d *Dispatcher) Close(end event.Time) {
	for thread := range d.openBatches {
		d.closeBatch(thread, 0)
	}
	for _, process := range d.processes {
		d.finishProcess(process)
	}
	d.correlator.Close(end)
	d.flushShortWaits()
	d.flushGraphLaunches(end)
}
