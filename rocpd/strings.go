package rocpd

import (
	"strings"

	"github.com/roctap/roctap/event"
)

// internString returns the id of text in rocpd_string, and inserts the row if it is missing.
func (w *Writer) internString(text string) int64 {
	if id, isCached := w.strings[text]; isCached {
		return id
	}
	if strings.HasPrefix(text, stackRecordPrefix) { // strings are unique, so a range with this text could block a stack's row
		return w.strings.put(text, w.findOrAddString(" "+text))
	}
	return w.strings.put(text, w.findOrAddString(text))
}

func (w *Writer) findOrAddString(text string) int64 {
	id := w.db.queryInt("SELECT id FROM rocpd_string{uuid} WHERE string = ?", text)
	if id == 0 {
		id, w.nextStringID = w.nextStringID, w.nextStringID+2
		w.addString(id, text)
	}
	return id
}

func (w *Writer) addString(id int64, text string) {
	w.db.exec("INSERT INTO rocpd_string{uuid} (id, string) VALUES (?, ?)", id, text)
}

// addStack stores stack as a list of frame ids. Each frame is stored once, since stacks share most of their frames.
func (w *Writer) addStack(stack *event.Stack) {
	record := stackRecord{ID: stack.ID, Frames: make([]int64, len(stack.Frames))}
	for i, frame := range stack.Frames {
		id, isCached := w.frames[frame]
		if !isCached {
			id = w.frames.put(frame, w.findOrAddString(w.db.marshal(newFrameRecord(frame))))
		}
		record.Frames[i] = id
	}
	w.addString(encodeStackID(stack.ID), w.db.marshal(record))
	w.marker.Stacks = append(w.marker.Stacks, encodeStackID(stack.ID))
}
