package queues

import (
	"math"
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/transfer"
)

const (
	// A sample is emitted after minEmitDelay, by when its copies have been reported and its packets have been read. It is
	// held for up to maxEmitDelay while the inspector has work that concerns it.
	minEmitDelay, maxEmitDelay = 200 * time.Millisecond, 2 * time.Second
	// sampleRetention is how long [Timeline.FindState] can look back.
	sampleRetention = 5 * time.Second
)

// Dispatch is a kernel dispatch, or a packet that cannot be shown to be anything else.
type Dispatch struct {
	Process     event.ProcessID
	GPU         event.Maybe[agents.ID]
	Queue       uint64        // unique within the process
	PacketIndex uint64        // barriers and lost packets also have indexes
	Kernel      *event.Kernel // nil if it is unknown; immutable
	// GridSize is in work-items. Both sizes are zero if the packet is not provably a dispatch.
	GridSize      [3]uint32
	WorkgroupSize [3]uint16
	// The packet's slot was reserved between these times. EnqueueStart may precede the start of tracing.
	EnqueueStart, EnqueueEnd event.Time
}

// Launch is the origin of a [Dispatch]: the fields of the same names in [event.KernelActivity].
type Launch struct {
	Stack       event.StackID
	IsAmbiguous bool
}

// Timeline converts the results of a [Sampler] to events. It is not safe for concurrent use. It identifies a process by BPF's id.
type Timeline struct {
	// AssignLaunch, if not nil, returns the origin of dispatch, which the samples of its packet inherit. It is called once for
	// each dispatch that has been read, in order of index within a queue. Except when a process or the stream ends, the
	// watermark of [Timeline.Advance] has by then passed the reservation of its slot. It must not retain dispatch.
	AssignLaunch func(dispatch *Dispatch) Launch

	sampler       *Sampler
	output        *event.Batch
	defineProcess func(id uint32) event.ProcessID
	processes     map[uint32]*processTimeline
	dispatch      Dispatch // a field, because a local variable would be allocated on the heap
}

// NewTimeline returns a Timeline that appends to output. defineProcess returns the id of a process in the stream, or zero if it
// has none.
func NewTimeline(sampler *Sampler, output *event.Batch, defineProcess func(id uint32) event.ProcessID) *Timeline {
	return &Timeline{sampler: sampler, output: output, defineProcess: defineProcess, processes: map[uint32]*processTimeline{}}
}

// getProcess returns the timeline of the process id, or nil if it is not sampled.
func (t *Timeline) getProcess(id uint32) *processTimeline {
	p := t.processes[id]
	if p == nil {
		if sharedState := t.sampler.lookupProcess(id); sharedState != nil {
			p = &processTimeline{Timeline: t, sharedState: sharedState}
			t.processes[id] = p
		}
	}
	return p
}

// AddEngineUse adds use of a copy engine by the process id.
func (t *Timeline) AddEngineUse(id uint32, use transfer.EngineUse) {
	p := t.getProcess(id)
	if p == nil {
		return
	}
	p.takeOutputUntil(use.End)
	p.lastUseTime = max(p.lastUseTime, use.CertainEnd)
	boundState := event.GPUUnknown
	if use.HasCompleted {
		boundState = stateBoundedCopy
	}
	for endpointIndex, node := range use.Nodes {
		if node == unknownNode && (endpointIndex > 0 || use.Nodes[1] != unknownNode) {
			continue
		}
		gpu := p.nodes.lookupGPU(node)
		p.addMark(stateMark{gpu, timeRange{use.CertainStart, use.CertainEnd}, event.GPUCopy})
		p.addMark(stateMark{gpu, timeRange{use.Start, use.End}, boundState})
	}
}

// FindState returns the state with the highest precedence among the GPUs of the process id, in the sample nearest to timestamp.
// It includes the copies that have been added, so timestamp should not be later than the reader's watermark.
func (t *Timeline) FindState(id uint32, timestamp event.Time) event.GPUState {
	p := t.getProcess(id)
	if p == nil {
		return event.GPUUnknown
	}
	p.takeOutputUntil(timestamp.Add(samplePeriod))
	return p.findState(timestamp)
}

// Advance emits the events that are due. Every use of a copy engine before watermark must have been added, or be covered by a
// loss of copies in the output.
func (t *Timeline) Advance(watermark event.Time) {
	for _, id := range t.sampler.listProcessIDs() {
		p := t.getProcess(id)
		p.takeOutput()
		for _, loss := range t.output.Losses {
			if loss.Kind == event.LostCopies {
				p.addMark(stateMark{span: timeRange{loss.Start, loss.End}, state: event.GPUUnknown})
			}
		}
		p.emitUntil(max(getEarliest(watermark.Add(-minEmitDelay), p.incompleteTime), watermark.Add(-maxEmitDelay)))
		p.dropSamplesBefore(watermark.Add(-sampleRetention))
	}
}

// RemoveProcess emits the remaining events of the process id. exitTime is zero if it is still running.
func (t *Timeline) RemoveProcess(id uint32, exitTime event.Time) {
	p := t.getProcess(id)
	if p == nil {
		return
	}
	p.sharedState.mutex.Lock()
	p.sharedState.end(exitTime)
	p.sharedState.mutex.Unlock()
	p.takeOutput()
	if exitTime != 0 {
		p.truncateSamples(exitTime)
	}
	p.emitUntil(math.MaxInt64)
	p.flushActivities()
	delete(t.processes, id)
	t.sampler.removeProcess(id)
}

// Close stops the sampler, and emits the remaining events.
func (t *Timeline) Close() {
	t.sampler.Stop()
	for _, id := range t.sampler.listProcessIDs() {
		t.RemoveProcess(id, 0)
	}
}
