package rocpd

import "github.com/roctap/roctap/event"

// markerCategory is the category of ROCTx ranges and marks, and the name of each thread's track of marks.
const markerCategory = "MARKER_CORE_RANGE_API"

// internRanges returns the string id of the innermost range of ranges, or zero if ranges is empty.
func (w *Writer) internRanges(ranges *event.RangeStack) int64 {
	if ranges == nil {
		return 0
	}
	if id, found := w.rangeStacks[ranges]; found {
		return id
	}
	return w.rangeStacks.put(ranges, w.internRange(ranges.Text, ranges.Parent))
}

// internRange returns the string id of the range with text whose enclosing ranges are parent.
func (w *Writer) internRange(text string, parent *event.RangeStack) int64 {
	record := rangeRecord{Text: text, Parent: w.internRanges(parent)}
	if id, found := w.rangeRecords[record]; found {
		return id
	}
	return w.rangeRecords.put(record, w.findOrAddString(w.db.marshal(record)))
}

// addRanges stores each range as a region and each mark as a sample. AMD's readers take the text from either the region's
// name or the event's message, so it is stored in both.
func (w *Writer) addRanges(ranges []event.Range) {
	if len(ranges) == 0 {
		return
	}
	w.events.flush() // the buffered events have lower ids than those of markerEvents
	for i := range ranges {
		marker := &ranges[i]
		columns := w.resolveColumns(regionAttributes{Thread: marker.Thread, RangeKind: marker.Kind, EndUnknown: marker.End == 0})
		w.markerEvents.addRow(columns.category, w.markerEvents.storeText([]byte(w.db.marshal(messageRecord{marker.Text}))))
		w.marker.LastEvent++
		id, details := w.marker.LastEvent, newRegionDetails(columns, 0, w.internRange(marker.Text, marker.Ranges))
		if marker.Kind == event.Mark {
			w.scratch = details.appendTo(w.scratch[:0])
			w.marks.addRow(id, id, columns.sampleTrack, int64(marker.Start), w.marks.storeText(w.scratch))
		} else {
			w.addRegion(id, columns, w.internString(marker.Text), marker.Start, marker.End, &details)
		}
	}
	w.markerEvents.flush()
}

// readRanges returns the ranges whose innermost has the string id stringID, or nil if that is zero.
func (r *replay) readRanges(stringID int64) *event.RangeStack {
	if stringID == 0 {
		return nil
	}
	if ranges := r.rangeStacks[stringID]; ranges != nil {
		return ranges
	}
	record := r.db.decodeString[rangeRecord](stringID)
	if record.Parent >= stringID { // a parent is stored first, so this is a cycle
		r.db.setError(errCorrupt)
		return nil
	}
	return r.rangeStacks.put(stringID, &event.RangeStack{Text: record.Text, Parent: r.readRanges(record.Parent)})
}

// appendRange appends a range or a mark to the batch.
func (r *replay) appendRange(attributes *decodedAttributes, details *regionDetails, start, end event.Time) {
	innermost := r.readRanges(int64(details[rangesIndex].Value))
	if r.requireDefined(innermost != nil && attributes.RangeKind != ""); r.db.err != nil {
		return
	}
	if attributes.EndUnknown {
		end = 0
	}
	r.batch.Ranges = append(r.batch.Ranges, event.Range{
		Thread: attributes.Thread, Kind: attributes.RangeKind, Text: innermost.Text, Start: start, End: end, Ranges: innermost.Parent,
	})
}

func (r *replay) readMark() {
	var details regionDetails
	if attributes := r.decodeDetails(r.marks.ColumnRawText(2), &details); attributes != nil {
		timestamp := event.Time(r.marks.ColumnInt64(1))
		r.appendRange(attributes, &details, timestamp, timestamp)
	}
	r.nextMark = r.advanceCursor(r.marks)
}
