package report

import (
	"slices"
	"testing"
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream/timebase"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
	"github.com/roctap/roctap/smi"
)

const (
	us = time.Microsecond
	ms = time.Millisecond

	gpu0, gpu1 agents.ID = 2, 3
)

// streamBuilder builds the stream of one thread in chronological order.
type streamBuilder struct {
	event.Batch
	now             event.Time
	stack           event.StackID
	cpuMHz          event.Maybe[uint16]
	ranges          *event.RangeStack
	collectiveCount uint64
	// A gauge is constant from the start to the end. A cumulative counter increases from zero to its value.
	gauges, cumulativeCounters map[agents.ID]map[smi.Metric]float64
}

func newStreamBuilder() *streamBuilder {
	recording := eventtest.NewRecording()
	for i := range recording.Agents[1:] {
		recording.Agents[1+i].Links = []agents.Link{{"node_to": 0, "max_bandwidth": 32_000}, {"node_to": uint64(3 - i), "max_bandwidth": 50_000}}
	}
	return &streamBuilder{
		Recording: recording,
		Processes: []event.Process{{ID: 1, PID: 4242, Name: "python3", Start: recording.Start}},
		Threads:   []event.Thread{{ID: 1, Process: 1, TID: 4242}},
		now:       recording.Start,
		gauges:    map[agents.ID]map[smi.Metric]float64{}, cumulativeCounters: map[agents.ID]map[smi.Metric]float64{},
	}
}

func newPythonFrame(function, file string, line int) event.Frame {
	return event.Frame{Kind: event.PythonFrame, Function: function, File: file, Line: line}
}

func newNativeFrame(function, module string) event.Frame {
	return event.Frame{Function: function, Module: event.Module{Path: module}}
}

// setStack sets the stack of subsequent calls: function in the HIP runtime, called from frames.
func (s *streamBuilder) setStack(function string, frames ...event.Frame) {
	s.stack = event.StackID(len(s.Stacks) + 1)
	s.Stacks = append(s.Stacks, event.Stack{ID: s.stack, Frames: append([]event.Frame{newNativeFrame(function, "/lib/libamdhip64.so.6")}, frames...)})
}

func (s *streamBuilder) advanceTime(d time.Duration) { s.now = s.now.Add(d) }

func (s *streamBuilder) addCall(function string, role event.Role, d time.Duration) *event.Call {
	s.Calls = append(s.Calls, event.Call{
		ID: event.CallID(len(s.Calls) + 1), Thread: 1, Stack: s.stack, Function: function, Role: role,
		Outcome: event.Succeeded, Start: s.now, End: s.now.Add(d), Ranges: s.ranges,
	})
	s.advanceTime(d)
	return &s.Calls[len(s.Calls)-1]
}

func (s *streamBuilder) addWait(d time.Duration) {
	s.addCall("hipStreamSynchronize", event.RoleWait, d)
}

func newGPUEndpoint(id agents.ID) event.End {
	return event.End{Memory: event.Device, GPU: event.Known(id)}
}
func newPinnedEndpoint(address uint64) event.End {
	return event.End{Memory: event.Pinned, Address: address}
}
func newPageableEndpoint(address uint64) event.End {
	return event.End{Memory: event.Pageable, Address: address}
}

// relativeTransfer is a transfer whose times are offsets from the start of its call.
type relativeTransfer struct {
	timing     event.Timing
	start, end time.Duration
}

func (s *streamBuilder) addCopy(function string, src, dst event.End, bytes uint64, d time.Duration, transfer relativeTransfer) *event.Call {
	c := s.addCall(function, event.RoleCopy, d)
	c.IsCopy, c.Src, c.Dst, c.Bytes = true, src, dst, event.Known(bytes)
	c.Machine = event.MachineState{CPU: event.Known[uint16](5), CPUMHz: s.cpuMHz}
	if transfer.timing != event.TimingUnknown {
		c.Transfer = event.Transfer{Start: c.Start.Add(transfer.start), End: c.Start.Add(transfer.end), Timing: transfer.timing}
	}
	return c
}

// samplePeriod is the time that one sample of a built timeline represents.
const samplePeriod = ms

const kernelName = "void attention<64>(float*)"

// sampleGPU adds an interval from start until s.now in which the GPU id was in state. Kernel time is one dispatch of kernelName.
func (s *streamBuilder) sampleGPU(id agents.ID, start event.Time, state event.GPUState) *event.GPUActivity {
	duration := s.now.Sub(start)
	activity := event.GPUActivity{Process: 1, GPU: event.Known(id), Start: start, End: s.now, Samples: uint32(duration / samplePeriod)}
	if activity.Times.Add(state, duration); state == event.GPUKernel || state == event.GPUCollective {
		kernel := event.Kernel{Name: map[event.GPUState]string{event.GPUKernel: kernelName, event.GPUCollective: "ncclDevKernel"}[state], State: state}
		activity.Kernels = []event.KernelActivity{{Kernel: kernel, Dispatches: 1, Samples: activity.Samples, Time: duration}}
	}
	s.GPUActivities = append(s.GPUActivities, activity)
	return &s.GPUActivities[len(s.GPUActivities)-1]
}

// sampleHost adds primary samples of the current stack from start until s.now. function is the runtime's function, or empty.
func (s *streamBuilder) sampleHost(start event.Time, state event.ThreadState, function string, gpuState event.GPUState) {
	s.WallSamples = append(s.WallSamples, event.WallSample{
		Thread: 1, Stack: s.stack, Start: start, End: s.now, Samples: uint32(s.now.Sub(start) / samplePeriod), State: state, Function: function,
		GPUState: gpuState, IsOnCPU: state != event.ThreadOffCPU, IsPrimary: true,
	})
}

// sampleCall samples both timelines during call, which must be the last, while gpu0 is in gpuState.
func (s *streamBuilder) sampleCall(call *event.Call, gpuState event.GPUState) {
	s.sampleHost(call.Start, getThreadState(call.Role), call.Function, gpuState)
	s.sampleGPU(gpu0, call.Start, gpuState)
}

// addSampledWait adds a wait of duration at line of train.py, while gpu0 is in gpuState.
func (s *streamBuilder) addSampledWait(line int, duration time.Duration, gpuState event.GPUState) {
	s.setStack("hipStreamSynchronize", newPythonFrame("step", "train.py", line))
	s.sampleCall(s.addCall("hipStreamSynchronize", event.RoleWait, duration), gpuState)
}

// addHostWork adds duration in which the host is in state at frames, outside the runtime, while gpu0 is in gpuState.
func (s *streamBuilder) addHostWork(duration time.Duration, state event.ThreadState, gpuState event.GPUState, frames ...event.Frame) {
	start := s.now
	s.stack = event.StackID(len(s.Stacks) + 1)
	s.Stacks = append(s.Stacks, event.Stack{ID: s.stack, Frames: frames})
	s.advanceTime(duration)
	s.sampleHost(start, state, "", gpuState)
	s.sampleGPU(gpu0, start, gpuState)
}

// addAllocation adds a successful allocation of bytes of device memory.
func (s *streamBuilder) addAllocation(bytes uint64) *event.Call {
	call := s.addCall("hipMalloc", event.RoleAllocate, 20*us)
	call.Bytes, call.Allocation = event.Known(bytes), &event.Allocation{Kind: event.DeviceAllocation, Address: uint64(call.ID) << 32, GPU: event.Known(gpu0)}
	return call
}

func (s *streamBuilder) addFree(allocation event.Call) {
	call := s.addCall("hipFree", event.RoleFree, 20*us)
	call.Bytes, call.Allocation = allocation.Bytes, new(*allocation.Allocation)
	call.Allocation.Allocator = allocation.ID
}

// addCollective adds a call of function by rank, on a communicator of rankCount ranks.
func (s *streamBuilder) addCollective(function string, rank, rankCount int) {
	call := s.addCall(function, event.RoleCollective, 10*us)
	call.Bytes, call.Collective = event.Known[uint64](4<<20), &event.Collective{
		DataType: "float32", Communicator: event.Known[uint64](0xc0ffee), Rank: event.Known(rank), RankCount: event.Known(rankCount), Sequence: event.Known(s.collectiveCount),
	}
	s.collectiveCount++
}

// addRange adds a range called name around the events that addEvents adds.
func (s *streamBuilder) addRange(name string, addEvents func()) {
	start, outerRanges := s.now, s.ranges
	s.ranges = &event.RangeStack{Text: name, Parent: outerRanges}
	addEvents()
	s.ranges = outerRanges
	s.Ranges = append(s.Ranges, event.Range{Thread: 1, Kind: event.ThreadRange, Text: name, Start: start, End: s.now, Ranges: outerRanges})
}

func (s *streamBuilder) addCounter(counter event.Counter, firstValue, lastValue float64) {
	counter.ID = event.CounterID(len(s.Counters) + 1)
	s.Counters = append(s.Counters, counter)
	s.Readings = append(s.Readings,
		event.Reading{Counter: counter.ID, Time: s.Recording.Start, Value: firstValue}, event.Reading{Counter: counter.ID, Time: s.now, Value: lastValue})
}

func (s *streamBuilder) build(t testing.TB) *event.Batch {
	t.Helper()
	for _, id := range []agents.ID{gpu0, gpu1} {
		for metric := range smi.NumMetrics {
			if value, found := s.gauges[id][metric]; found {
				s.addCounter(event.Counter{Name: metric.String(), Agent: id}, value, value)
			}
			if value, found := s.cumulativeCounters[id][metric]; found {
				s.addCounter(event.Counter{Name: metric.String(), Agent: id}, 0, value)
			}
		}
	}
	slices.SortStableFunc(s.Readings, func(a, b event.Reading) int { return int(a.Time - b.Time) })
	s.Watermark = s.now
	if err := new(eventtest.Checker).Consume(&s.Batch); err != nil {
		t.Fatal(err)
	}
	return &s.Batch
}

func computeResult(t testing.TB, streams ...*streamBuilder) *Result {
	t.Helper()
	r := New()
	for _, s := range streams {
		file := &timebase.File{ClockOffset: s.Recording.WallStart.Sub(streams[0].Recording.WallStart)}
		testbed.RequireNoError(t, r.StartStream(file).Consume(s.build(t)))
	}
	return r.Result()
}

func repeatStep(stepCount int, addStep func(*streamBuilder)) *streamBuilder {
	s := newStreamBuilder()
	for range stepCount {
		addStep(s)
	}
	return s
}

func (s *streamBuilder) setGPUState(id agents.ID, busyPercent, mhz float64) *streamBuilder {
	s.gauges[id] = map[smi.Metric]float64{smi.GFXBusy: busyPercent, smi.GFXClock: mhz}
	return s
}
