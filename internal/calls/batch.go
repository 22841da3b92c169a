package calls

import (
	"fmt"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/rocm"
	"github.com/roctap/roctap/internal/transfer"
)

// openBatch is a batch call whose own record has not arrived. The records of the HSA calls that it makes come first,
// and then those of its elements.
type openBatch struct {
	start    uint64
	function *rocm.Function // nil until an element arrives
	elements []batchElement
}

// batchElement is a buffered copy. The BatchSize and Stack of its call are unset until the batch is closed.
type batchElement struct {
	record probe.Call
	call   event.Call
}

func isBatchElement(record *probe.Call) bool {
	return record.PayloadKind == probe.PayloadCopy && record.Copy.BatchRole == probe.BatchElement
}

func isBatchCall(record *probe.Call) bool {
	return record.PayloadKind == probe.PayloadCopy && record.Copy.BatchRole == probe.BatchCall
}

// hasElementRecords reports whether record is a batch call whose elements have had records of their own.
func hasElementRecords(record *probe.Call) bool {
	return isBatchCall(record) && record.HasSucceeded() && record.Copy.Bytes != probe.Unreadable
}

// getBatchStart returns the start time of the outermost batch call that record is, is nested in, or is a counted
// element of. It returns 0 if there is none.
func getBatchStart(record *probe.Call) uint64 {
	switch {
	case record.IsInBatch:
		return record.ParentStart
	case isBatchElement(record) && record.IsCountedCopy,
		isBatchCall(record) && (record.IsCountedCopy || record.ParentStart == 0):
		return record.Start
	}
	return 0
}

// getOpenBatch returns the batch call of thread that began at start. It closes any earlier one, whose record was lost.
// followsLoss is true if a record may have been lost since the thread's previous one.
func (d *Dispatcher) getOpenBatch(thread *Thread, start uint64, followsLoss bool) *openBatch {
	batch := d.openBatches[thread]
	if batch == nil || batch.start != start {
		if batch != nil {
			d.closeBatch(thread, 0)
		}
		batch = &openBatch{start: start}
		d.openBatches[thread] = batch
		thread.copies.BeginBatch()
	}
	if followsLoss {
		thread.copies.MarkBatchIncomplete()
	}
	return batch
}

// handleBatchElement buffers an element that counts as a copy. Other elements are not emitted.
func (d *Dispatcher) handleBatchElement(inv *invocation) {
	if !inv.record.IsCountedCopy {
		return
	}
	batch := inv.batch
	if batch.function == nil {
		batch.function = inv.function.ForElement(inv.record)
	}
	batch.elements = append(batch.elements, batchElement{*inv.record, *d.buildCall(inv, getReturnOutcome(inv.record))})
}

// handleBatchCall closes the batch, and emits its call. HIP never captures a batch call.
func (d *Dispatcher) handleBatchCall(inv *invocation) {
	record := inv.record
	call := d.buildCall(inv, getReturnOutcome(record))
	if inv.batch != nil && inv.batch.start == record.Start { // otherwise it is part of the enclosing HIP call
		if isWrapped(record) && !record.IsCountedCopy { // HIP made the call
			inv.batch.elements = nil
		}
		call.BatchSize = d.closeBatch(inv.thread, call.Stack)
	}
	if record.Copy.HasUnsentElements && record.ParentStart == 0 {
		d.addNoticeOnce(inv.thread.process, record, event.NoticeGap, fmt.Sprintf("%s was given more than %d copies, or one of an unknown "+
			"version or type; no total includes such a call", call.Function, probe.MaxBatchElements))
	}
	d.emitCall(call)
}

// closeBatch passes the elements of the open batch of thread to package transfer, and returns their
// [event.Call.BatchSize]. stack is that of the batch call, or 0 if its record was lost.
func (d *Dispatcher) closeBatch(thread *Thread, stack event.StackID) (batchSize uint32) {
	batch := d.openBatches[thread]
	delete(d.openBatches, thread)
	var stream *transfer.CopyList
	if len(batch.elements) > 0 {
		firstRecord := &batch.elements[0].record
		if firstRecord.ParentStart == 0 {
			batchSize = uint32(len(batch.elements))
		}
		if batch.function.HasStream() {
			stream = &thread.getStream(firstRecord, batch.function).copies
		}
	}
	copies := make([]transfer.Copy, len(batch.elements))
	for i := range batch.elements {
		element := &batch.elements[i]
		element.call.BatchSize, element.call.Stack = batchSize, stack
		copies[i] = transfer.Copy{Record: &element.record, Function: batch.function, Call: &element.call}
	}
	d.correlator.EndBatch(thread.copies, copies, stream)
	return batchSize
}

// expireBatches closes the batches whose own records are overdue at now, and therefore lost. It returns the earliest
// start of a batch whose elements are still buffered, or now.
func (d *Dispatcher) expireBatches(now event.Time) (oldestStart event.Time) {
	oldestStart = now
	for thread, batch := range d.openBatches {
		switch {
		case len(batch.elements) == 0:
			if now.Sub(event.Time(batch.start)) > transfer.MaxTrackingTime { // free its HSA copies
				thread.copies.BeginBatch()
				thread.copies.MarkBatchIncomplete()
			}
		case now.Sub(batch.elements[0].call.End) > transfer.MaxBufferTime:
			d.closeBatch(thread, 0)
		default:
			oldestStart = min(oldestStart, event.Time(batch.start))
		}
	}
	return oldestStart
}
