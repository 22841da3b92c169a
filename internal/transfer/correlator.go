package transfer

import (
	"cmp"
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/rocm"
)

// MaxBufferTime is how long a copy is buffered after its call has returned. The stream guarantees a delay of at most
// 1 s, and [Correlator.Advance] is called every 100 ms.
const MaxBufferTime = 850 * time.Millisecond

// Machine provides the machine state for copies, and records counters. machine.Monitor implements it.
type Machine interface {
	State(t event.Time, cpu int, gpu event.Maybe[agents.ID]) event.MachineState
	RecordStep(counter event.Counter, t event.Time, value float64)
}

// Correlator joins copies with their HSA calls and their completions. It buffers each copy until its endpoints and
// its completion are known, or for [MaxBufferTime], and then appends it to the output.
type Correlator struct {
	output      *event.Batch
	machine     Machine
	agents      agents.List
	gpus        []agents.ID
	gpusByMinor map[uint16]optionalGPU

	queue               copyQueue
	awaitingObservation map[copyKey]uint64       // values are sequence numbers in queue
	batchSignals        map[copyKey]*batchSignal // the signals that queued batch elements await
	scratch             pendingCopy              // the copy that is being added

	inFlightCounters []*inFlightCounter
	flushedUntil     event.Time // of inFlightCounters
}

type copyKey struct {
	thread *Thread
	copyID uint64
}

// NewCorrelator returns a Correlator that appends to output. allAgents lists the machine's CPUs and GPUs.
func NewCorrelator(output *event.Batch, machine Machine, allAgents agents.List) *Correlator {
	c := &Correlator{
		output: output, machine: machine, agents: allAgents, gpusByMinor: map[uint16]optionalGPU{},
		queue:               copyQueue{firstSequenceNumber: 1, nextSequenceNumber: 1},
		awaitingObservation: map[copyKey]uint64{}, batchSignals: map[copyKey]*batchSignal{},
	}
	for _, agent := range allAgents.OfType(agents.GPU) {
		c.gpus = append(c.gpus, agent.ID)
		c.gpusByMinor[uint16(agent.Properties["drm_render_minor"])] = event.Known(agent.ID)
	}
	return c
}

// Copy is a call for which [event.Call.IsCopy] is true. The [Correlator] adds the classification of the endpoints,
// the path, the transfer and the machine state to its own copy of Call.
type Copy struct {
	Record   *probe.Call
	Function *rocm.Function
	Call     *event.Call
}

// AddCopy adds a copy of thread, whose HSA calls [Thread.AddHSACopy] has received. It appends the copy to stream,
// which is nil if the function has none.
func (c *Correlator) AddCopy(thread *Thread, newCopy Copy, stream *CopyList) {
	copyID := newCopy.Record.Start
	sequenceNumber := c.trackCopy(thread, newCopy, thread.children.selectCall(copyID), stream)
	thread.children.copyID = 0
	if sequenceNumber != 0 && c.queue.getCopy(sequenceNumber).isAwaitingChildren() {
		c.awaitingObservation[copyKey{thread, copyID}] = sequenceNumber
	}
}

// trackCopy emits newCopy and returns 0 if it is resolved. Otherwise it queues newCopy, and returns its sequence number.
func (c *Correlator) trackCopy(thread *Thread, newCopy Copy, children *childCopies, stream *CopyList) uint64 {
	record, function, now := newCopy.Record, newCopy.Function, newCopy.Call.End
	pending := &c.scratch
	*pending = pendingCopy{
		call: *newCopy.Call, thread: thread, function: function, children: *children, cpu: record.Cpu, state: stateBuffered,
	}
	pending.isCoveredByChildren = children.coversBytes(record.Copy.Bytes)
	// A signal that was still pending at the return overrides function.Blocks.
	pending.isBlocking = function.Blocks &&
		(!pending.isCoveredByChildren || record.Copy.IsComplete || children.pendingCount == 0)
	if function.IsHSA() && function.Blocks {
		pending.waitEnd = now
	}
	thread.process.classifyEndpoints(pending, record)
	if function.UsesFile {
		pending.markFileEndpoint()
	}
	if c.emitIfResolved(pending, now); pending.state == stateClosed {
		return 0
	}

	if c.queue.len() == maxTrackedCopies {
		c.expireCopy(c.queue.getCopy(c.queue.firstSequenceNumber), now)
	}
	c.queue.dropClosed()
	thread.process.lastSequenceNumber = c.queue.nextSequenceNumber
	if stream != nil {
		pending.previousSequenceNumber, stream.lastSequenceNumber = stream.lastSequenceNumber, c.queue.nextSequenceNumber
	}
	return c.queue.pushCopy(pending)
}

// AddObservation applies observation to the copy of thread that it identifies.
func (c *Correlator) AddObservation(thread *Thread, observation *Observation) {
	if c.addBatchObservation(thread, observation) {
		return
	}
	if thread.children.copyID == observation.copyID {
		thread.children.addObservation(observation)
		return
	}
	key := copyKey{thread, observation.copyID}
	if pending := c.queue.findCopy(c.awaitingObservation[key]); pending != nil {
		if pending.children.addObservation(observation); !pending.isAwaitingChildren() {
			delete(c.awaitingObservation, key)
			c.emitIfResolved(pending, pending.call.End)
		}
	}
}

// emitIfResolved emits and closes pending if its endpoints and its transfer are known.
func (c *Correlator) emitIfResolved(pending *pendingCopy, now event.Time) {
	if pending.state == stateClosed ||
		pending.state == stateBuffered && !pending.thread.process.inferEndpoints(pending, now) ||
		pending.isAwaitingChildren() {
		return
	}
	if transfer := pending.computeTransfer(); transfer.Timing != event.TimingUnknown || pending.call.Bytes.Value == 0 {
		c.emitCopy(pending, transfer)
		pending.state = stateClosed
	}
}

// emitBuffered emits pending, which is buffered, even if it is not resolved.
func (c *Correlator) emitBuffered(pending *pendingCopy, now event.Time) {
	pending.thread.process.finalizeEndpoints(pending, now)
	if c.emitIfResolved(pending, now); pending.state != stateBuffered {
		return
	}
	transfer := pending.computeTransfer()
	c.emitCopy(pending, transfer)
	if pending.state = stateAwaitingCompletion; transfer.Timing != event.TimingUnknown {
		c.closeCopy(pending)
	}
}

// expireCopy emits what is known of pending, and stops tracking it.
func (c *Correlator) expireCopy(pending *pendingCopy, now event.Time) {
	switch pending.state {
	case stateBuffered:
		c.emitBuffered(pending, now)
	case stateAwaitingCompletion:
		if transfer := pending.computeTransfer(); transfer.Timing != event.TimingUnknown {
			c.emitCopy(pending, transfer)
		}
	}
	c.closeCopy(pending)
}

func (c *Correlator) closeCopy(pending *pendingCopy) {
	if pending.state != stateClosed && pending.isAwaitingChildren() {
		delete(c.awaitingObservation, copyKey{pending.thread, pending.children.copyID})
	}
	pending.state = stateClosed
}

// emitCopy appends the call of pending to the output or, if that has been emitted, an [event.Completion].
func (c *Correlator) emitCopy(pending *pendingCopy, transfer event.Transfer) {
	call := &pending.call
	gpu := cmp.Or(call.Dst.GPU, call.Src.GPU)
	if gpu.Known && transfer.Timing != event.TimingUnknown {
		c.getInFlightCounter(gpu.Value, call.Direction()).addTransfer(transfer)
	}
	if pending.state == stateAwaitingCompletion {
		c.output.Completions = append(c.output.Completions, event.Completion{Call: call.ID, Transfer: transfer})
		return
	}
	if pending.thread.process.hasBypassedHSA(pending) {
		call.Path = event.NoHSACopy
	}
	call.Transfer, call.Machine = transfer, c.machine.State(call.Start, int(pending.cpu), gpu)
	c.output.Calls = append(c.output.Calls, *call)
}

// Advance emits the copies and counter steps that are due at now. No copy that is added later may start before
// startWatermark. The result is a lower bound on the start of every copy and reading that is emitted later, apart from
// the copies that have not been added.
func (c *Correlator) Advance(now, startWatermark event.Time) event.Time {
	c.dropUnusedBatchSignals()
	oldestStart := now
	for pending := range c.queue.iterateOpen {
		switch age := now.Sub(pending.call.End); {
		case age > MaxTrackingTime+MaxBufferTime:
			c.expireCopy(pending, now)
		case pending.state != stateBuffered:
		case age > MaxBufferTime:
			c.emitBuffered(pending, now)
		default:
			if c.emitIfResolved(pending, now); pending.state == stateBuffered {
				oldestStart = min(oldestStart, pending.call.Start)
			}
		}
	}
	c.queue.dropClosed()

	// A call that never returns stalls startWatermark, which must not make the steps accumulate.
	c.flushedUntil = max(c.flushedUntil, min(oldestStart, startWatermark), now.Add(-2*MaxBufferTime))
	nextStepTime := c.flushedUntil
	for _, counter := range c.inFlightCounters {
		nextStepTime = min(nextStepTime, counter.flushSteps(c.flushedUntil))
	}
	return min(oldestStart, nextStepTime-1) // a step repeats the previous value 1 ns earlier
}

// RemoveProcess emits the remaining copies of process, which ended at now.
func (c *Correlator) RemoveProcess(process *Process, now event.Time) {
	for sequenceNumber := c.queue.firstSequenceNumber; sequenceNumber <= process.lastSequenceNumber; sequenceNumber++ {
		if pending := c.queue.getCopy(sequenceNumber); pending.state != stateClosed && pending.thread.process == process {
			c.expireCopy(pending, now)
		}
	}
}

// Close emits all remaining copies, and ends the counters at now.
func (c *Correlator) Close(now event.Time) {
	for pending := range c.queue.iterateOpen {
		c.expireCopy(pending, now)
	}
	for _, counter := range c.inFlightCounters {
		counter.flushAll(now)
	}
}
