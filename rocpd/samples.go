package rocpd

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/roctap/roctap/event"
)

const (
	noStackName = "[no stack]"
	// callerExtdata marks the regions of an expanded sample that a replay skips: all except the innermost.
	callerExtdata = "{}"
)

func (w *Writer) addSample(sample *event.Sample) {
	if w.ExpandSamples {
		w.addExpandedSample(sample)
		return
	}
	columns := w.resolveColumns(regionAttributes{Thread: sample.Thread, IsSample: true})
	id := w.addEvent(columns.category, 0, 0)
	details := newRegionDetails(columns, sample.Stack, w.internRanges(sample.Ranges))
	w.addRegion(id, columns, w.internLeafFunction(sample.Stack), sample.Time, sample.Time.Add(w.samplePeriod), &details)
	w.samples.addRow(id, id, columns.sampleTrack, int64(sample.Time))
}

// internLeafFunction returns the string id of the name of stack's innermost function.
func (w *Writer) internLeafFunction(stack event.StackID) int64 {
	if id, isCached := w.leafFunctions[stack]; isCached {
		return id
	}
	name := w.db.queryText(`SELECT frame.string ->> 'function' FROM rocpd_string{uuid} stack
		JOIN rocpd_string{uuid} frame ON frame.id = stack.string ->> '$.frames[0]' WHERE stack.id = ?`, encodeStackID(stack))
	return w.leafFunctions.put(stack, w.internString(cmp.Or(name, noStackName)))
}

// addExpandedSample adds one region per frame of sample, all with the same interval and outermost first, which is the order
// in which AMD's viewer nests them. The interval starts no earlier than the thread's previous sample; otherwise the
// viewer would nest one stack in the other.
func (w *Writer) addExpandedSample(sample *event.Sample) {
	columns := w.resolveColumns(regionAttributes{Thread: sample.Thread, IsSample: true, Expanded: true})
	thread := w.tables.Thread(sample.Thread)
	if thread == nil {
		return
	}
	start := min(max(sample.Time.Add(-w.samplePeriod), thread.lastSample), sample.Time)
	thread.lastSample = max(thread.lastSample, sample.Time)

	w.events.flush() // the buffered events have lower ids than those inserted below
	frames := w.expandStack(sample.Stack)
	for i, frame := range frames {
		w.db.exec(`INSERT INTO rocpd_event{uuid} (correlation_id, category_id, stack_id, parent_stack_id, call_stack, line_info)
			VALUES (0, ?, 0, 0, ?, ?)`, columns.category, frame.callStack, frame.lineInfo)
		w.marker.LastEvent++
		id := w.marker.LastEvent
		if i < len(frames)-1 {
			w.regions.addRow(id, id, columns.pid, columns.tid, int64(start), int64(sample.Time), frame.name, w.regions.storeText([]byte(callerExtdata)))
		} else {
			w.addRegion(id, columns, frame.name, start, sample.Time, new(newRegionDetails(columns, sample.Stack, w.internRanges(sample.Ranges))))
		}
		w.samples.addRow(id, id, columns.sampleTrack, int64(start))
	}
}

// frameColumns is the column values that are derived from one frame of an expanded sample.
type frameColumns struct {
	name                int64
	callStack, lineInfo string
}

// expandStack returns the column values of stack's frames, outermost first.
func (w *Writer) expandStack(stack event.StackID) []frameColumns {
	if cached, isCached := w.expansions[stack]; isCached {
		return cached
	}
	var frames []frameColumns
	for row := range w.db.query(`SELECT frame.string FROM rocpd_string{uuid} stack, json_each(stack.string, '$.frames') f
		JOIN rocpd_string{uuid} frame ON frame.id = f.value WHERE stack.id = ? ORDER BY f.key DESC`, encodeStackID(stack)) {
		frames = append(frames, w.buildFrameColumns(w.db.decode[frameRecord](row.ColumnRawText(0))))
	}
	if len(frames) == 0 {
		frames = append(frames, w.buildFrameColumns(frameRecord{Function: noStackName}))
	}
	return w.expansions.put(stack, frames)
}

func (w *Writer) buildFrameColumns(frame frameRecord) frameColumns {
	address := fmt.Sprintf("%#x", frame.Offset)
	lineInfo := map[string]any{"name": frame.Function, "line_address": address}
	if frame.File != "" {
		lineInfo["inlined"] = map[string]string{"name": frame.Function, "location": frame.File, "line": strconv.Itoa(frame.Line)}
	}
	return frameColumns{
		name:      w.internString(frame.Function),
		callStack: w.db.marshal(map[string]string{"name": frame.Function, "pc": address, "file": cmp.Or(frame.Module, frame.File)}),
		lineInfo:  w.db.marshal(lineInfo),
	}
}
