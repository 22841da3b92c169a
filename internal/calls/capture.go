package calls

import "github.com/roctap/roctap/event"

// The statuses with which hipStreamEndCapture leaves a capture active.
const (
	statusCaptureUnmatched   = 903
	statusCaptureWrongThread = 908
)

// capture is a graph capture. All streams that have joined it share one.
type capture struct{ hasEnded bool }

func (p *streamPosition) isCapturing() bool { return p.capture != nil && !p.capture.hasEnded }

func (d *Dispatcher) beginCapture(inv *invocation) {
	if inv.record.HasSucceeded() {
		stream := inv.getStream()
		stream.capture, stream.mayHaveUntracedCapture = &capture{}, false
		inv.thread.process.groups.addCapture(stream.capture, event.Time(inv.record.Start))
	}
}

// propagateCapture handles hipStreamWaitEvent: a stream that waits for a captured event joins that capture.
func (d *Dispatcher) propagateCapture(inv *invocation) {
	if eventPosition := inv.thread.process.events[inv.record.Event().Handles[0]]; eventPosition.isCapturing() {
		inv.getStream().capture = eventPosition.capture
	}
}

func (d *Dispatcher) endCapture(inv *invocation) {
	record, process, stream := inv.record, inv.thread.process, inv.getStream()
	switch {
	case record.Status == statusCaptureUnmatched || record.Status == statusCaptureWrongThread:
	case stream.isCapturing():
		stream.capture.hasEnded = true
		process.groups.removeCapture(event.Time(record.Start))
	case record.HasSucceeded():
		if stream.mayHaveUntracedCapture { // every call on the stream was captured; the buffered ones can be corrected
			d.correlator.MarkCaptured(stream.copies)
		}
		stream.mayHaveUntracedCapture = false
		d.addNoticeOnce(process, record, "", "the start of a graph capture was not traced; calls that it captured may have been counted as copies")
	}
	process.invalidateEventPositions() // if the capture's start was not traced, its events were treated as recorded
}
