// Package callstest simulates a traced process for the tests of packages calls and transfer.
package callstest

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/calls"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/rocm"
	"github.com/roctap/roctap/internal/transfer"
)

// The simulated GPUs with the minors of their render nodes, two stream handles, and the size of each copy.
const (
	GPUA      agents.ID = 1
	GPUB      agents.ID = 2
	MinorA              = 128
	MinorB              = 129
	StreamA             = 0x5000
	StreamB             = 0x6000
	CopyBytes           = 4096
)

// Fixture sends the records of a simulated process to a signal poller and a dispatcher, on a simulated clock.
type Fixture struct {
	// The state of the simulated process, which tests may change.
	Now                      event.Time
	Signals                  map[uint64]Signal // by address; a read of any other address fails
	LossCount                uint32
	HIPMajor                 uint8
	OpenMinors, MappedMinors []int // of render nodes

	HasHIPFrame, IsStackTruncated bool // of every stack

	Poller     *transfer.SignalPoller
	Correlator *transfer.Correlator
	Dispatcher *calls.Dispatcher
	Process    *calls.Process
	Thread     *calls.Thread // that makes the calls

	// The results.
	Output    event.Batch
	Watermark event.Time
	Steps     []event.Reading
	ReadCount int // of signals
	// GroupAttachTimes is the result of [Fixture.GetGroupAttachTime] for each group.
	GroupAttachTimes [probe.GroupCount]event.Time

	functionIndexes map[string]uint16
	payloadKinds    []probe.PayloadKind
	callKinds       []probe.CallKind
	record          probe.Call // a field, so that the caller's record is not allocated on the heap
}

// Signal is the state of a simulated HSA signal.
type Signal struct {
	Value                int64
	StartTicks, EndTicks uint64
}

// CallKey identifies a call by the time of its return.
type CallKey event.Time

// NewFixture returns a Fixture for a process that uses HIP 6 and both GPUs.
func NewFixture() *Fixture {
	f := &Fixture{
		Now: event.Time(time.Hour), Signals: map[uint64]Signal{}, HIPMajor: 6,
		OpenMinors: []int{MinorA, MinorB}, MappedMinors: []int{MinorA, MinorB},
		functionIndexes: map[string]uint16{},
	}
	for i, function := range rocm.Functions() {
		f.functionIndexes[function.Name] = uint16(i)
		f.payloadKinds = append(f.payloadKinds, function.PayloadKind())
		f.callKinds = append(f.callKinds, function.CallKind())
	}
	f.Poller = transfer.NewSignalPoller(func() event.Time { return f.Now }, f.readSignal,
		func(observation *transfer.Observation) { f.Dispatcher.HandleObservation(f.Thread, observation) })
	f.Correlator = transfer.NewCorrelator(&f.Output, f, agents.List{
		{Type: agents.CPU},
		{Type: agents.GPU, ID: GPUA, Properties: map[string]uint64{"drm_render_minor": MinorA}},
		{Type: agents.GPU, ID: GPUB, Properties: map[string]uint64{"drm_render_minor": MinorB}},
	})
	internStack := func(*probe.Call, string, *event.Batch) (event.StackID, bool, bool) {
		return 1, f.HasHIPFrame, f.IsStackTruncated
	}
	f.Dispatcher = calls.NewDispatcher(&f.Output, internStack, f.Correlator)
	f.Process = f.Dispatcher.NewProcess(1, f, func(event.Time) (openMinors, mappedMinors []int) { return f.OpenMinors, f.MappedMinors })
	f.Thread = f.Process.NewThread()
	return f
}

// State implements [transfer.Machine]. The frequency of each GPU is its id.
func (f *Fixture) State(_ event.Time, _ int, gpu event.Maybe[agents.ID]) event.MachineState {
	return event.MachineState{GPUMHz: event.Maybe[uint16]{Value: uint16(gpu.Value), Known: gpu.Known}}
}

// SetGroupEnabled implements [calls.GroupSwitch]. An attachment takes a millisecond.
func (f *Fixture) SetGroupEnabled(group probe.Group, isEnabled bool) {
	if !isEnabled {
		f.GroupAttachTimes[group] = math.MaxInt64
	} else if f.GroupAttachTimes[group] == math.MaxInt64 {
		f.GroupAttachTimes[group] = f.Now.Add(time.Millisecond)
	}
}

// GetGroupAttachTime implements [calls.GroupSwitch].
func (f *Fixture) GetGroupAttachTime(group probe.Group) event.Time { return f.GroupAttachTimes[group] }

// RecordStep implements [transfer.Machine].
func (f *Fixture) RecordStep(_ event.Counter, t event.Time, value float64) {
	if t-1 < f.Watermark {
		panic(fmt.Sprintf("the step at %d precedes the watermark %d", t, f.Watermark))
	}
	f.Steps = append(f.Steps, event.Reading{Time: t, Value: value})
}

// readSignal fills buffer with the signal at address, in the layout of struct hsa_signal in bpf/submission.h.
func (f *Fixture) readSignal(_ uint32, address uint64, buffer []byte) bool {
	const valueOffset, startOffset, checkOffset, endOffset, checkWord = 8, 64, 80, 96, 0x71fcca6a3d5d5276
	f.ReadCount++
	signal, isFound := f.Signals[address]
	clear(buffer)
	binary.NativeEndian.PutUint64(buffer[valueOffset:], uint64(signal.Value))
	binary.NativeEndian.PutUint64(buffer[startOffset:], signal.StartTicks)
	binary.NativeEndian.PutUint64(buffer[checkOffset:], checkWord)
	binary.NativeEndian.PutUint64(buffer[endOffset:], signal.EndTicks)
	return isFound
}

// AdvanceTime advances the clock by duration, and polls signals and advances the watermark as the tracer does.
func (f *Fixture) AdvanceTime(duration time.Duration) {
	const step, tickInterval = 50 * time.Microsecond, event.Time(100 * time.Millisecond)
	for end := f.Now.Add(duration); f.Now < end; {
		previousTime := f.Now
		f.Now = f.Now.Add(step)
		f.Poller.PollSignals()
		f.Poller.CommitPoll()
		if f.Now/tickInterval != previousTime/tickInterval {
			f.Watermark = max(f.Watermark, f.Dispatcher.Advance(f.Now, f.Now))
		}
	}
}

// BeginCall returns the record of a call on stream that starts now. It declares the kind hipMemcpyDefault.
func (f *Fixture) BeginCall(stream uint64) probe.Call {
	const hipMemcpyDefault = 4
	f.Now++
	record := probe.Call{Start: uint64(f.Now), Stream: stream, HipMajor: f.HIPMajor}
	record.Copy.DeclaredKind = hipMemcpyDefault
	return record
}

// BeginCopy is [Fixture.BeginCall] for a counted copy of [CopyBytes] from src to dst.
func (f *Fixture) BeginCopy(stream uint64, src, dst probe.Endpoint) probe.Call {
	record := f.BeginCall(stream)
	record.Copy.Src, record.Copy.Dst, record.Copy.Bytes, record.IsCountedCopy = src, dst, CopyBytes, true
	return record
}

// EndCall completes record as a call of function that returns now, and sends it.
func (f *Fixture) EndCall(function string, record *probe.Call) CallKey {
	index, isFound := f.functionIndexes[function]
	if !isFound {
		panic(fmt.Sprintf("the function %q is not traced", function))
	}
	f.Now++
	record.Function, record.PayloadKind = index, f.payloadKinds[index]
	if record.ParentStart == 0 {
		record.CallKind = f.callKinds[index]
	}
	record.End, record.LossCount = uint64(f.Now), f.LossCount
	f.record = *record
	f.Poller.AddRecord(&f.record)
	f.Dispatcher.HandleRecord(f.Thread, &f.record)
	return CallKey(f.Now)
}

// SendCopy sends a call of function that copies from src to dst on stream, without an HSA call.
func (f *Fixture) SendCopy(function string, stream uint64, src, dst probe.Endpoint) CallKey {
	record := f.BeginCopy(stream, src, dst)
	return f.EndCall(function, &record)
}

// SendCall sends a call of function that takes stream, hipEvent or both.
func (f *Fixture) SendCall(function string, stream, hipEvent uint64) {
	record := f.BeginCall(stream)
	record.Event().Handles[0] = hipEvent
	f.EndCall(function, &record)
}

// SubmitHSACopy sets signal to 1, and sends an HSA copy that is nested in parent, from the CPU to the GPU node.
// dependency is the address of a signal, or 0.
func (f *Fixture) SubmitHSACopy(parent *probe.Call, node uint16, signal, dependency uint64) {
	record := f.BeginCall(parent.Stream)
	record.ParentStart, record.Copy = parent.Start, parent.Copy
	state, submission := f.Signals[signal], &record.Copy.Submission
	state.Value = 1
	f.Signals[signal] = state
	submission.Signal, submission.Dependency = signal, dependency
	submission.State.Value, submission.State.StartTicks, submission.State.EndTicks = 1, state.StartTicks, state.EndTicks
	submission.SrcAgent.Kind, submission.DstAgent.Kind, submission.DstAgent.Node = probe.AgentCPU, probe.AgentGPU, node
	f.EndCall("hsa_amd_memory_async_copy", &record)
}

// SendUpload sends an asynchronous copy from pinned memory to [GPUA] on [StreamA], with its HSA copy.
func (f *Fixture) SendUpload(signal, dependency uint64) CallKey {
	record := f.BeginCopy(StreamA, NewRuntimeEndpoint(), NewGPUEndpoint(MinorA))
	f.SubmitHSACopy(&record, 1, signal, dependency)
	return f.EndCall("hipMemcpyAsync", &record)
}

// RequireCall returns the emitted call with key, or fails t. It clears the addresses, so that tests can compare endpoints.
func (f *Fixture) RequireCall(t *testing.T, key CallKey) event.Call {
	t.Helper()
	index := slices.IndexFunc(f.Output.Calls, func(call event.Call) bool { return CallKey(call.End) == key })
	if index < 0 {
		t.Fatalf("the call that returned at %d has not been emitted", key)
	}
	call := f.Output.Calls[index]
	call.Src.Address, call.Dst.Address = 0, 0
	return call
}
