package calls

import (
	"maps"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/rocm"
	"github.com/roctap/roctap/internal/transfer"
)

// The special hipStream_t values, which refer to a stream of the thread's current device.
const (
	defaultStream   = 0 // the value 1 has the same meaning
	perThreadStream = 2
)

type streamKey struct {
	handle uint64
	thread *Thread // set only for a per-thread stream
}

// streamPosition is a position in a HIP stream. A stream is represented by its tail, and an event by an earlier position.
type streamPosition struct {
	copies  transfer.CopyList // that precede the position
	capture *capture
	// isImplicit is set on a stream of the current device. That device is not traced, and it can change.
	isImplicit bool
	// mayHaveUntracedCapture is set while the stream may be in a capture that began before tracing.
	mayHaveUntracedCapture bool
}

// recordedEvent is the position at which a call of hipEventRecord, which ran from start to end, recorded an event.
type recordedEvent struct {
	streamPosition
	start, end event.Time
}

func (t *Thread) getStreamKey(record *probe.Call, function *rocm.Function) streamKey {
	switch handle := record.Stream; {
	case handle > perThreadStream:
		return streamKey{handle: handle}
	case handle == perThreadStream || function.PerThread:
		return streamKey{perThreadStream, t}
	}
	return streamKey{handle: defaultStream}
}

// getStream returns the tail of the stream of record, which is a call of function. It adds the stream if it is new.
func (t *Thread) getStream(record *probe.Call, function *rocm.Function) *streamPosition {
	process, key := t.process, t.getStreamKey(record, function)
	stream := process.streams[key]
	if stream == nil {
		stream = &streamPosition{isImplicit: key.handle <= perThreadStream, mayHaveUntracedCapture: process.lossCount == 0}
		process.streams[key] = stream
	}
	return stream
}

func (inv *invocation) getStream() *streamPosition {
	return inv.thread.getStream(inv.record, &inv.function.Function)
}

func (d *Dispatcher) destroyStream(inv *invocation) {
	delete(inv.thread.process.streams, inv.thread.getStreamKey(inv.record, &inv.function.Function))
}

// pruneStreams deletes the idle streams and events of process whenever their number has doubled. Some are destroyed
// without a traced call, as a per-thread stream is when its thread exits.
func (d *Dispatcher) pruneStreams(process *Process) {
	const minSize = 256
	if len(process.streams)+len(process.events) < 2*max(minSize, process.sizeAfterPrune) {
		return
	}
	maps.DeleteFunc(process.streams, func(_ streamKey, stream *streamPosition) bool { return d.isIdle(stream) })
	maps.DeleteFunc(process.events, func(_ uint64, eventPosition recordedEvent) bool { return d.isIdle(&eventPosition.streamPosition) })
	process.sizeAfterPrune = len(process.streams) + len(process.events)
}

// isIdle reports whether position is in no capture, and follows no tracked copy.
func (d *Dispatcher) isIdle(position *streamPosition) bool {
	return !position.isCapturing() && !d.correlator.HasCopies(position.copies)
}

func (d *Dispatcher) recordEvent(inv *invocation) {
	record, events := inv.record, inv.thread.process.events
	eventPosition := recordedEvent{*inv.getStream(), event.Time(record.Start), event.Time(record.End)}
	if !record.HasSucceeded() || eventPosition.isCapturing() {
		eventPosition.copies = transfer.CopyList{} // the event keeps its old position, so a wait for it does not cover this stream
	}
	if handle := record.Event().Handles[0]; d.isIdle(&eventPosition.streamPosition) {
		delete(events, handle)
	} else {
		events[handle] = eventPosition
	}
}

func (d *Dispatcher) invalidateEvents(inv *invocation) {
	for _, handle := range inv.record.Event().Handles {
		delete(inv.thread.process.events, handle)
	}
}

// invalidateEventPositions deletes all events, except those that can propagate a capture.
func (p *Process) invalidateEventPositions() {
	maps.DeleteFunc(p.events, func(_ uint64, eventPosition recordedEvent) bool { return !eventPosition.isCapturing() })
}
