package rocpd

import (
	"cmp"
	"fmt"

	"github.com/roctap/roctap/event"
)

// addCopy adds the memory copy row id of call. extraKeys is appended to the keys of its extdata.
func (w *Writer) addCopy(id, eventID int64, columns *regionColumns, call *event.Call, extraKeys []byte) {
	start, end := call.Transfer.Start, call.Transfer.End
	if call.Transfer.Timing == event.TimingUnknown {
		start, end = call.Start, call.Start // zero length, so that no reader can derive a bandwidth
	}
	w.scratch = append(append(append(w.scratch[:0], `{"timing":"`...), call.Transfer.Timing.String()...), '"')
	w.scratch = append(append(w.scratch, extraKeys...), '}')
	w.copies.addRow(id, eventID, columns.pid, columns.tid, int64(start), int64(max(start, end)), columns.copyName, columns.dstAgent,
		int64(call.Dst.Address), columns.srcAgent, int64(call.Src.Address), int64(call.Bytes.Value), columns.stream, w.copies.storeText(w.scratch))
}

// addCopyWithoutRegion stores a copy that is not an API call of its own, such as an element of a batch. AMD's readers would
// count a region as a call. Its event refers to the batch call, as those of AMD's tools do.
func (w *Writer) addCopyWithoutRegion(columns *regionColumns, call *event.Call, details *regionDetails) {
	if call.End != 0 {
		details[batchTimeIndex] = event.Known(uint64(call.End - call.Start))
	}
	var buffer [256]byte
	callKey := fmt.Appendf(buffer[:0], `,"call":{"id":%d,"parent":%d,"start":%d,"details":`, call.ID, call.Parent, call.Start)
	linkID := cmp.Or(call.Parent, call.ID)
	id := w.addEvent(w.copyCategory, linkID, linkID)
	w.addCopy(id, id, columns, call, append(details.appendTo(callKey), '}'))
}

// applyCompletions updates the copies that completed during the transaction. The schema allows no index, and a map of
// all incomplete copies would be unbounded, so one reverse scan from the newest copy finds them.
func (w *Writer) applyCompletions() {
	if len(w.completions) == 0 {
		return
	}
	const newestFirstSQL = `SELECT iif(id = event_id, extdata ->> '$.call.id', (SELECT stack_id FROM rocpd_event{uuid} WHERE id = event_id)), id
		FROM rocpd_memory_copy{uuid} ORDER BY id DESC`
	const updateSQL = `UPDATE rocpd_memory_copy{uuid} SET
		start = iif(?2 = 'unknown', start, ?3), "end" = iif(?2 = 'unknown', start, max(?3, ?4)),
		extdata = json_set(extdata, '$.timing', ?2, '$.first',
			json(coalesce(extdata -> 'first', json_object('timing', extdata ->> 'timing', 'start', start, 'end', "end"))))
		WHERE id = ?1`
	for row := range w.db.query(newestFirstSQL) {
		callID := event.CallID(row.ColumnInt64(0))
		if transfer, found := w.completions[callID]; found {
			w.db.exec(updateSQL, row.ColumnInt64(1), transfer.Timing.String(), int64(transfer.Start), int64(transfer.End))
			if delete(w.completions, callID); len(w.completions) == 0 {
				break
			}
		}
	}
	clear(w.completions) // the remaining completions match no copy
}

// readCopyWithoutRegion appends the call of the current memory copy row to the batch.
func (r *replay) readCopyWithoutRegion() {
	record := r.db.decode[copyRecord](r.copies.readText()).Call
	if r.requireDefined(record != nil); record == nil {
		return
	}
	var details regionDetails
	if attributes := r.decodeDetails(record.Details, &details); attributes != nil {
		r.requireDefined(attributes.IsCopy)
		r.appendCall(attributes, &details, record.ID, record.Parent, record.Start, record.Start)
	}
}

// readCopy sets the fields of call that are in details and in the current memory copy row, and advances to the next row.
func (r *replay) readCopy(call *event.Call, details *regionDetails) {
	row := r.copies
	call.Dst.Address, call.Src.Address = uint64(row.ColumnInt64(3)), uint64(row.ColumnInt64(4))
	call.Bytes = event.Known(uint64(row.ColumnInt64(5)))
	call.Machine = event.MachineState{
		CPU: convertWidth[uint16](details[cpuIndex]), CPUMHz: convertWidth[uint16](details[cpuMHzIndex]),
		GPUBusyPercent: convertWidth[uint16](details[gpuBusyIndex]), GPUMHz: convertWidth[uint16](details[gpuMHzIndex]),
	}
	start, end, extdata := event.Time(row.ColumnInt64(1)), event.Time(row.ColumnInt64(2)), row.readText()
	if timing, isCached := r.timings[string(extdata)]; isCached {
		call.Transfer = newTransfer(timing, start, end)
	} else {
		record := r.db.decode[copyRecord](extdata)
		call.Transfer = newTransfer(parseTiming(record.Timing), start, end)
		if firstElement := record.First; firstElement != nil {
			r.batch.Completions = append(r.batch.Completions, event.Completion{Call: call.ID, Transfer: call.Transfer})
			call.Transfer = newTransfer(parseTiming(firstElement.Timing), firstElement.Start, firstElement.End)
		} else if record.Call == nil {
			r.timings.put(string(extdata), call.Transfer.Timing)
		}
	}
	r.nextCopy = r.advanceCursor(row)
}

func newTransfer(timing event.Timing, start, end event.Time) event.Transfer {
	if timing == event.TimingUnknown {
		return event.Transfer{}
	}
	return event.Transfer{Start: start, End: end, Timing: timing}
}
