package rocpd

import (
	"context"
	"math"
	"sync"

	"github.com/roctap/roctap/event"
)

// endOfRows is the row id of a cursor that has no more rows.
const endOfRows = math.MaxInt64

type decodedAttributes struct {
	regionAttributes
	call event.Call // the result of toCall
}

// openCursors opens the cursors of the recording at path. The returned function stops those that prefetch.
func (r *replay) openCursors(path string) (stopPrefetch func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var prefetchGroup sync.WaitGroup
	r.regions = r.db.prepare(`SELECT id, start, "end", extdata FROM rocpd_region ORDER BY id`)
	// Only the event of a call has a stack_id that differs from its parent_stack_id.
	r.calls = startPrefetch(ctx, &prefetchGroup, path, "SELECT id, stack_id, parent_stack_id FROM rocpd_event WHERE stack_id <> parent_stack_id ORDER BY id", 3)
	r.copies = startPrefetch(ctx, &prefetchGroup, path, `SELECT id, start, "end", dst_address, src_address, size, extdata FROM rocpd_memory_copy ORDER BY id`, 6)
	r.readings = r.db.prepare(`SELECT v.id, v.pmc_id, v.value, s.timestamp
		FROM rocpd_pmc_event v CROSS JOIN rocpd_sample s ON s.id = v.id WHERE v.pmc_id < ? ORDER BY v.id`, firstChartID)
	r.marks = r.db.prepare("SELECT id, timestamp, extdata FROM rocpd_sample WHERE extdata <> '{}' ORDER BY id")
	if r.db.err == nil {
		r.nextRegion, r.nextReading = r.advanceCursor(r.regions), r.advanceCursor(r.readings)
		r.nextCopy, r.nextMark = r.advanceCursor(r.copies), r.advanceCursor(r.marks)
	}
	return func() {
		cancel()
		prefetchGroup.Wait()
	}
}

// advanceCursor moves cursor to its next row and returns the row's id, or endOfRows.
func (r *replay) advanceCursor(cursor rowCursor) int64 {
	if cursor.Step() {
		return cursor.ColumnInt64(0)
	}
	r.db.setError(cursor.Err())
	return endOfRows
}

// advanceToRegion moves cursor to its next row, and reports whether that row belongs to the current region. If it does
// not, the file is corrupt.
func (r *replay) advanceToRegion(cursor rowCursor) bool {
	if r.advanceCursor(cursor) != r.nextRegion {
		r.db.setError(errCorrupt)
	}
	return r.db.err == nil
}

// decodeDetails parses extdata into details and returns the attributes that it refers to, or nil if it is invalid.
func (r *replay) decodeDetails(extdata []byte, details *regionDetails) *decodedAttributes {
	if !details.parse(extdata) {
		r.db.setError(errCorrupt)
		return nil
	}
	stringID := details[attributesIndex].Value
	if attributes := r.attributes[stringID]; attributes != nil {
		return attributes
	}
	record := r.db.decodeString[regionAttributes](int64(stringID))
	r.requireDefined(r.tables.Thread(record.Thread))
	return r.attributes.put(stringID, &decodedAttributes{record, record.toCall()})
}

func (r *replay) readRegion() {
	var details regionDetails
	var attributes *decodedAttributes
	if extdata := r.regions.ColumnRawText(3); string(extdata) != callerExtdata {
		attributes = r.decodeDetails(extdata, &details)
	}
	start, end := event.Time(r.regions.ColumnInt64(1)), event.Time(r.regions.ColumnInt64(2))
	switch {
	case attributes == nil:
	case attributes.RangeKind != "":
		r.appendRange(attributes, &details, start, end)
	case attributes.IsSample:
		if attributes.Expanded {
			start = end
		}
		r.batch.Samples = append(r.batch.Samples, event.Sample{
			Time: start, Thread: attributes.Thread, Stack: decodeStackID(details[stackIndex].Value), Ranges: r.readRanges(int64(details[rangesIndex].Value)),
		})
	case r.advanceToRegion(r.calls):
		r.requireDefined(attributes.IsCopy == (r.nextCopy == r.nextRegion))
		r.appendCall(attributes, &details, event.CallID(r.calls.ColumnInt64(1)), event.CallID(r.calls.ColumnInt64(2)), start, end)
	}
	r.nextRegion = r.advanceCursor(r.regions)
}

// appendCall appends a call to the batch. If it is a copy, it consumes the current memory copy row.
func (r *replay) appendCall(attributes *decodedAttributes, details *regionDetails, id, parent event.CallID, start, end event.Time) {
	if r.db.err != nil {
		return
	}
	r.batch.Calls = append(r.batch.Calls, attributes.call)
	call := &r.batch.Calls[len(r.batch.Calls)-1]
	call.ID, call.Parent = id, parent
	call.Start, call.Stack, call.Ranges = start, decodeStackID(details[stackIndex].Value), r.readRanges(int64(details[rangesIndex].Value))
	if call.IsCopy {
		end += event.Time(details[batchTimeIndex].Value)
		r.readCopy(call, details)
	} else {
		call.Bytes = details[bytesIndex]
		call.Src.Address += details[srcIndex].Value
		call.Dst.Address += details[dstIndex].Value
	}
	if !attributes.EndUnknown {
		call.End = end
	}
	if attributes.Allocation.Known {
		call.Allocation = attributes.Allocation.Value.toAllocation(details)
	}
	if attributes.Collective.Known {
		call.Collective = attributes.Collective.Value.toCollective(details)
	}
}

func (r *replay) readReading() {
	row := r.readings
	id := event.CounterID(row.ColumnInt64(1))
	counter := r.tables.Counter(id)
	if r.requireDefined(counter != nil); counter == nil {
		return
	}
	r.batch.Readings = append(r.batch.Readings, event.Reading{
		Counter: id, Time: event.Time(row.ColumnInt64(3)), Value: restoreValue(row.ColumnFloat(2), counter.divisor),
	})
	r.nextReading = r.advanceCursor(row)
}
