// Package perfetto writes traces in Perfetto's protocol buffer format, as track events.
//
// Perfetto sorts events by time when it loads a trace. Events with equal times keep the order in which they were written.
package perfetto

import (
	"bufio"
	"io"
	"math"
	"time"

	"github.com/roctap/roctap/internal/textfmt"
)

// Track identifies a row of the timeline. The zero track is the root of the track hierarchy.
type Track uint64

// Event is the content of a slice or an instant.
type Event struct {
	Name string
	Args []Arg
	// A flow connects the event that has an id as FlowOut to the next event that has the same id as FlowIn. Zero means no
	// flow.
	FlowOut, FlowIn uint64
}

// Arg is a debug annotation of an event.
type Arg struct {
	name, text string
	number     uint64
	field      field // the field that encodes the value
}

// Text returns a string annotation. text may have several lines, so the caller must escape its control characters.
func Text(name, text string) Arg { return Arg{name: name, text: text, field: annotationTextID} }

// Int returns an integer annotation.
func Int(name string, n int64) Arg { return Arg{name: name, number: uint64(n), field: annotationInt} }

// Pointer returns an annotation that Perfetto displays in hexadecimal.
func Pointer(name string, address uint64) Arg {
	return Arg{name: name, number: address, field: annotationPointer}
}

// Trace writes one trace. All times are in nanoseconds. After a write error it writes nothing, and Flush returns the error.
type Trace struct {
	output    *bufio.Writer
	lastTrack Track

	eventNames, argNames, argTexts internTable
	// Reusable buffers, from the outermost message to the innermost.
	header, packet, interned, event, arg message
}

// New returns a trace that writes to w.
func New(w io.Writer) *Trace {
	t := &Trace{
		output:     bufio.NewWriterSize(w, 1<<16),
		eventNames: internTable{field: internedEventNames},
		argNames:   internTable{field: internedAnnotationNames},
		argTexts:   internTable{field: internedAnnotationTexts},
	}
	t.writePacket(message{}.appendVarint(packetFlags, stateCleared))
	return t
}

// Flush writes the buffered data, and returns the first write error.
func (t *Trace) Flush() error { return t.output.Flush() }

func (t *Trace) writePacket(packet message) {
	t.packet = packet.appendVarint(packetSequence, 1)
	t.header = t.header[:0].appendHeader(tracePacket, len(t.packet))
	_, _ = t.output.Write(t.header)
	_, _ = t.output.Write(t.packet)
}

// SetWallClock records that the wall clock read wallTime at the trace time timestamp.
func (t *Trace) SetWallClock(timestamp int64, wallTime time.Time) {
	encodeClock := func(id uint64, reading int64) message {
		return message{}.appendVarint(clockID, id).appendVarint(clockReading, uint64(reading))
	}
	clocks := message{}.appendMessage(snapshotClock, encodeClock(bootClock, timestamp)).appendMessage(snapshotClock, encodeClock(realClock, wallTime.UnixNano()))
	t.writePacket(message{}.appendMessage(packetClockSnapshot, clocks))
}

func (t *Trace) addTrack(descriptor message) Track {
	t.lastTrack++
	t.writePacket(message{}.appendMessage(packetTrack, descriptor.appendVarint(trackID, uint64(t.lastTrack))))
	return t.lastTrack
}

func newTrackDescriptor(parent Track, name string) message {
	descriptor := message{}.appendString(trackName, textfmt.EscapeNonPrintable(name))
	if parent == 0 {
		return descriptor
	}
	return descriptor.appendVarint(trackParent, uint64(parent))
}

// AddTrack adds a track of slices, or a group of tracks, under parent. Perfetto merges sibling tracks that have the same name.
func (t *Trace) AddTrack(parent Track, name string) Track {
	return t.addTrack(newTrackDescriptor(parent, name))
}

// AddCounterTrack adds a counter track under parent.
func (t *Trace) AddCounterTrack(parent Track, name string) Track {
	return t.addTrack(newTrackDescriptor(parent, name).appendMessage(trackCounter, nil))
}

// AddProcessTrack adds a process track. pid must be unique in the trace.
func (t *Trace) AddProcessTrack(pid int, name string) Track {
	process := message{}.appendVarint(processPID, uint64(pid)).appendString(processName, textfmt.EscapeNonPrintable(name))
	return t.addTrack(message{}.appendMessage(trackProcess, process))
}

// AddThreadTrack adds a thread track to process pid. tid must be unique in the trace.
func (t *Trace) AddThreadTrack(pid, tid int, name string) Track {
	thread := message{}.appendVarint(threadPID, uint64(pid)).appendVarint(threadTID, uint64(tid)).appendString(threadName, textfmt.EscapeNonPrintable(name))
	return t.addTrack(message{}.appendMessage(trackThread, thread))
}

// AddSlice adds an interval from start to end to track. The slices of one track must nest, and slices that share a timestamp
// must be added in order, outermost first.
func (t *Trace) AddSlice(track Track, start, end int64, e Event) {
	t.addEvent(track, start, t.encodeEvent(sliceBegin, e))
	t.addEvent(track, end, t.newEvent(sliceEnd))
}

// AddInstant adds an event without a duration to track.
func (t *Trace) AddInstant(track Track, timestamp int64, e Event) {
	t.addEvent(track, timestamp, t.encodeEvent(instant, e))
}

// AddCounterValue sets counter to value, starting at timestamp.
func (t *Trace) AddCounterValue(counter Track, timestamp int64, value float64) {
	t.addEvent(counter, timestamp, t.newEvent(counterValue).appendFixed64(eventValue, math.Float64bits(value)))
}

func (t *Trace) newEvent(kind uint64) message { return t.event[:0].appendVarint(eventType, kind) }

func (t *Trace) encodeEvent(kind uint64, e Event) message {
	event := t.newEvent(kind).appendVarint(eventNameID, t.eventNames.intern(textfmt.EscapeNonPrintable(e.Name), &t.interned))
	for _, arg := range e.Args {
		if arg.field == annotationTextID {
			arg.number = t.argTexts.intern(arg.text, &t.interned)
		}
		t.arg = t.arg[:0].appendVarint(annotationNameID, t.argNames.intern(arg.name, &t.interned)).appendVarint(arg.field, arg.number)
		event = event.appendMessage(eventAnnotation, t.arg)
	}
	if e.FlowOut != 0 {
		event = event.appendFixed64(eventFlow, e.FlowOut)
	}
	if e.FlowIn != 0 {
		event = event.appendFixed64(eventTerminatingFlow, e.FlowIn)
	}
	return event
}

func (t *Trace) addEvent(track Track, timestamp int64, event message) {
	t.event = event.appendVarint(eventTrack, uint64(track))
	packet := t.packet[:0].appendVarint(packetTime, uint64(timestamp)).appendMessage(packetEvent, t.event).appendVarint(packetFlags, stateNeeded)
	if len(t.interned) > 0 {
		packet, t.interned = packet.appendMessage(packetInterned, t.interned), t.interned[:0]
	}
	t.writePacket(packet)
}

// maxInternedStrings bounds the size of an internTable. An evicted string is written again, with a new id.
const maxInternedStrings = 1 << 14

// An internTable assigns ids to strings, so that each string is written only once.
type internTable struct {
	field  field
	ids    map[string]uint64
	lastID uint64
}

// intern returns the id of text, and appends its definition to definitions if it is new.
func (t *internTable) intern(text string, definitions *message) uint64 {
	if id, ok := t.ids[text]; ok {
		return id
	}
	if t.lastID%maxInternedStrings == 0 {
		t.ids = map[string]uint64{}
	}
	t.lastID++
	t.ids[text] = t.lastID
	*definitions = definitions.appendMessage(t.field, message{}.appendVarint(entryID, t.lastID).appendString(entryText, text))
	return t.lastID
}
