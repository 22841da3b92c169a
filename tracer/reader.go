package tracer

import (
	"errors"
	"slices"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/budget"
	"github.com/roctap/roctap/internal/deadline"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/transfer"
)

const (
	// tickInterval is the time between watermarks, and so the longest that a record is buffered before it is sent to
	// the merger.
	tickInterval = 100 * time.Millisecond
	// shutdownTimeout is the longest wait for the calls and copies that are open when tracing ends.
	shutdownTimeout = 200 * time.Millisecond
)

// reader moves records from the events ring buffer to the backlog. It does little other work, so its latency is low
// enough to poll the signals of copies while they are in flight.
type reader struct {
	probes     *probe.Probes
	events     *probe.EventReader
	signals    *signalReader
	poller     *transfer.SignalPoller
	budget     *budget.Controller // nil if there is no budget
	backlog    chan<- *chunk
	freeChunks chan *chunk

	abandoned chan struct{} // receives when the reading goroutine is blocked in a read of a target's memory

	sleeper          sleeper
	chunk            *chunk
	heldChunks       []*chunk // complete, but waiting for the end of a window
	previousTickTime event.Time
	hasRecentCall    bool // a call has arrived since the last tick
	openCalls        []probe.Call
	startWatermark   event.Time
}

func newReader(t *Tracer, backlog chan<- *chunk) *reader {
	r := &reader{
		probes: t.probes, events: t.events, abandoned: make(chan struct{}),
		backlog: backlog, freeChunks: make(chan *chunk, 8), chunk: &chunk{},
	}
	r.signals = newSignalReader(t.targets, func() { r.abandoned <- struct{}{} })
	r.poller = transfer.NewSignalPoller(ktime.Now, r.signals.readMemory,
		func(o *transfer.Observation) { r.bufferRecord(probe.Bytes(o)) })
	r.budget = r.newBudgetController(t.maxOverheadPercent)
	return r
}

// readUntilDone reads records until canceled or targetsDone is closed. It continues in a new goroutine whenever one
// blocks in a read of a target's memory.
func (r *reader) readUntilDone(canceled, targetsDone <-chan struct{}) error {
	defer r.signals.close()
	return deadline.RunUntilReturn(r.abandoned, func() error { return r.readRecords(canceled, targetsDone) })
}

func (r *reader) readRecords(canceled, targetsDone <-chan struct{}) error {
	for hadRecentCall := false; ; hadRecentCall, r.hasRecentCall = r.hasRecentCall, false {
		for nextTick := time.Now().Add(tickInterval); time.Now().Before(nextTick); {
			select {
			case <-canceled:
				return r.shutDown()
			case <-targetsDone:
				return r.shutDown()
			default:
			}
			if err := r.pollOnce(time.Until(nextTick), hadRecentCall || r.hasRecentCall); err != nil {
				return err
			}
		}
		if err := r.sendWatermark(); err != nil {
			return err
		}
	}
}

// pollOnce waits for at most timeout, and then drains the ring buffer and polls the signals. If isBusy is true, it
// sleeps instead of blocking on the ring buffer, which would add the cost of a wakeup to the target's next call.
func (r *reader) pollOnce(timeout time.Duration, isBusy bool) error {
	if pollTime, hasPending := r.poller.NextPollTime(); hasPending {
		timeout = min(timeout, pollTime.Sub(ktime.Now()))
	}
	if r.budget != nil {
		if switchTime, hasDeadline := r.budget.GetDeadline(); hasDeadline {
			timeout = min(timeout, switchTime.Sub(ktime.Now()))
		}
	}
	if isBusy || timeout < transfer.DrainInterval {
		r.sleeper.sleep(min(timeout, transfer.DrainInterval))
		timeout = 0
	}
	if err := r.events.DrainRecords(timeout, r.handleRecord); err != nil {
		return err
	}
	r.poller.PollSignals()
	if r.budget != nil {
		defer r.advanceBudget(ktime.Now())
	}
	defer r.poller.CommitPoll()
	return r.events.DrainRecords(0, r.handleRecord)
}

func (r *reader) handleRecord(record []byte) {
	if probe.Decode[probe.Header](record).Kind == probe.RecordCall {
		call := probe.Decode[probe.Call](record)
		if r.hasRecentCall = true; r.budget != nil {
			r.budget.AddRecord(&call)
		}
		if r.isExcluded(&call) {
			return
		}
		r.poller.AddRecord(&call)
		r.signals.reportUnpolled(&call)
	}
	r.bufferRecord(record)
}

func (r *reader) bufferRecord(record []byte) {
	if r.chunk.addRecord(record); r.chunk.isFull() {
		r.sendChunk(0)
	}
}

func (r *reader) sendChunk(endWatermark event.Time) {
	r.chunk.endWatermark, r.chunk.startWatermark = endWatermark, r.startWatermark
	r.heldChunks = append(r.heldChunks, r.chunk)
	r.sendHeldChunks()
	select {
	case r.chunk = <-r.freeChunks:
	default:
		r.chunk = &chunk{data: make([]byte, 0, chunkSize)}
	}
}

// recycleChunk makes c, which the merger has consumed, available for reuse.
func (r *reader) recycleChunk(c *chunk) {
	*c = chunk{data: c.data[:0]}
	select {
	case r.freeChunks <- c:
	default:
	}
}

// sendWatermark sends the current chunk with new watermarks. A call that has already begun is either still open, or in
// the ring buffer by the time that the open calls have been listed.
func (r *reader) sendWatermark() (err error) {
	const maxProbeLatency = time.Millisecond // a tracepoint reads the clock before it sends its record
	endWatermark := ktime.Now().Add(-maxProbeLatency)
	startWatermark := endWatermark
	if r.openCalls, err = r.probes.AppendOpenCalls(r.openCalls[:0]); err != nil {
		return err
	}
	// A call whose exit probe was detached stays open in BPF until its thread's next call.
	r.openCalls = slices.DeleteFunc(r.openCalls, func(call probe.Call) bool { return call.Start != 0 && r.isExcluded(&call) })
	for i := range r.openCalls {
		startWatermark = min(startWatermark, event.Time(r.openCalls[i].Start))
	}
	if err := r.events.DrainRecords(0, r.handleRecord); err != nil {
		return err
	}
	r.startWatermark = max(r.startWatermark, startWatermark)
	r.bufferPendingUses()
	if r.budget != nil {
		r.bufferUnobservedUses(ktime.Now())
	}
	r.sendChunk(endWatermark)
	r.signals.refreshProcesses()
	r.poller.RemoveProcesses(r.signals.hasEnded)
	if r.budget != nil {
		r.budget.Prune(r.signals.hasEnded)
	}
	return nil
}

// shutDown disables the probes, and sends the records of the calls that have not returned.
func (r *reader) shutDown() (err error) {
	if err := r.probes.BeginShutdown(); err != nil {
		return err
	}
	if r.budget != nil {
		r.budget.Stop()
	}
	for endTime := time.Now().Add(shutdownTimeout); ; {
		time.Sleep(transfer.DrainInterval)
		if err := errors.Join(r.pollOnce(0, true), r.sendWatermark()); err != nil {
			return err
		}
		if _, hasPending := r.poller.NextPollTime(); len(r.openCalls) == 0 && !hasPending || time.Now().After(endTime) {
			break
		}
	}
	if err := r.probes.DisableTracing(); err != nil {
		return err
	}
	time.Sleep(transfer.DrainInterval) // lets any running BPF program finish
	if err := r.sendWatermark(); err != nil {
		return err
	}
	for i := range r.openCalls {
		if call := &r.openCalls[i]; call.Start != 0 && call.End == 0 {
			r.handleRecord(probe.Bytes(call))
		}
	}
	r.poller.ExpireAll()
	r.sendChunk(0)
	return nil
}
