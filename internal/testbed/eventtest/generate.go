package eventtest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/smi"
)

// NewRecording returns the recording of a machine with CPU agent 0 and GPU agents 2 and 3.
func NewRecording() *event.Recording {
	newGPU := func(index int) agents.Agent {
		return agents.Agent{
			Type: agents.GPU, ID: agents.ID(2 + index), NodeID: 2 + index, LogicalNodeID: 1 + index,
			LogicalNodeTypeID: index, GPUIndex: index, DeviceID: 0x740f, Name: "gfx90a", ModelName: "aldebaran",
			VendorName: "AMD", ProductName: "Instinct MI210", PCIAddress: fmt.Sprintf("0000:%02x:00.0", 5+index),
			Properties: map[string]uint64{"simd_count": 416, "simd_per_cu": 4, "unique_id": 1<<63 + uint64(index)},
		}
	}
	return &event.Recording{
		Start:        event.Time(time.Hour),
		WallStart:    time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC),
		Node:         event.Node{Hostname: "node1", MachineID: "0123abcd", KernelRelease: "6.12.0", KernelVersion: "#1 SMP"},
		Agents:       []agents.Agent{{Type: agents.CPU, GPUIndex: -1, Name: "EPYC"}, newGPU(0), newGPU(1)},
		SamplePeriod: 10 * time.Millisecond,
	}
}

// GenerateStream passes batchCount batches to consumer. The stream depends only on seed and batchCount. It satisfies the contract
// but is not realistic: it has every field, text that needs escaping, reused PIDs and out-of-order events.
func GenerateStream(seed uint64, batchCount int, consumer event.Consumer) error {
	g := generator{picker: picker{rand.New(rand.NewPCG(seed, 0))}}
	workload := newWorkloadGenerator(seed)
	g.batch.Recording = NewRecording()
	g.watermark = g.batch.Recording.Start
	g.addCounter(0)
	for i := range batchCount {
		if len(g.threads) == 0 || g.isOneIn(4) {
			g.addProcess()
		}
		for range g.IntN(60) {
			g.addEvent()
		}
		workload.addEvents(&g)
		if g.isOneIn(5) {
			g.addExit()
		}
		if i == batchCount-1 || !g.isOneIn(3) {
			g.watermark = g.watermark.Add(maxStartOffset / 2)
			g.batch.Watermark = g.watermark
		}
		if err := consumer.Consume(&g.batch); err != nil {
			return err
		}
		g.batch.Reset()
	}
	return nil
}

// maxStartOffset is the maximum time from the watermark to the start of an event.
const maxStartOffset = 10 * time.Millisecond

// A picker makes random choices.
type picker struct{ *rand.Rand }

type generator struct {
	picker
	batch           event.Batch
	watermark       event.Time
	lastID          uint32 // shared by all kinds of id
	lastReadingTime event.Time
	threads         []event.Thread
	counters        []event.Counter
	stackIDs        []event.StackID
	copyIDs         []event.CallID
}

func (g picker) pickOne[T any](choices ...T) T { return choices[g.IntN(len(choices))] }

func (g picker) pickMaybe[T any](value T) event.Maybe[T] {
	return g.pickOne(event.Known(value), event.Known(value), event.Maybe[T]{})
}

func (g picker) isOneIn(n int) bool { return g.IntN(n) == 0 }

func (g *generator) newID() uint32 {
	g.lastID++
	return g.lastID
}

func (g *generator) pickTime() event.Time {
	return g.watermark + event.Time(g.Int64N(int64(maxStartOffset)))
}

func (g picker) pickText() string {
	return g.pickOne("python3", "worker 1", `it's "quoted"; --`, "<b>ü\\n</b>", "tab\tand\nline \x1b[31m", "{uuid}", "123")
}

func (g *generator) addProcess() {
	process := event.Process{
		ID: event.ProcessID(g.newID()), PID: 100 + g.IntN(4), InnerPID: 1 + g.IntN(9), ParentPID: g.IntN(99),
		Name: g.pickText(), Command: g.pickOne("", g.pickText()), Start: g.pickTime(),
		Container: g.pickOne("", g.pickText()), Pod: g.pickOne("", g.pickText()), Job: g.pickOne("", "4711"), Rank: g.pickOne("", "0", "10", g.pickText()),
	}
	g.batch.Processes = append(g.batch.Processes, process)
	for i := range 1 + g.IntN(3) {
		thread := event.Thread{ID: event.ThreadID(g.newID()), Process: process.ID, TID: process.PID + i, Name: g.pickText()}
		g.threads, g.batch.Threads = append(g.threads, thread), append(g.batch.Threads, thread)
	}
	g.addCounter(process.ID)
	g.addCounter(0)
}

func (g *generator) addExit() {
	process := g.pickOne(g.threads...).Process
	g.threads = slices.DeleteFunc(g.threads, func(t event.Thread) bool { return t.Process == process })
	g.counters = slices.DeleteFunc(g.counters, func(c event.Counter) bool { return c.Process == process })
	g.copyIDs = nil
	g.batch.Exits = append(g.batch.Exits, event.Exit{Process: process, Time: g.pickTime()})
}

func (g *generator) addCounter(process event.ProcessID) {
	metric := smi.Metric(g.IntN(int(smi.NumMetrics)))
	counter := g.pickOne(
		event.Counter{Name: metric.String(), Unit: metric.Unit(), Agent: 2},
		event.Counter{Name: smi.VRAMUsed.String(), Unit: "bytes", Agent: 3},
		event.Counter{Name: event.CopiesInFlight, Agent: 3, Source: event.HostToDevice.String()},
		event.Counter{Name: event.CPUFrequency, Unit: "MHz", CPU: event.Known(g.IntN(2)), Source: event.FrequencyMeasured},
	)
	if process != 0 {
		counter = g.pickOne(event.Counter{Name: event.ResidentMemory, Unit: "bytes"}, event.Counter{Name: event.UserTime, Unit: "s"})
	}
	counter.ID, counter.Process = event.CounterID(g.newID()), process
	g.counters, g.batch.Counters = append(g.counters, counter), append(g.batch.Counters, counter)
}

func (g *generator) addEvent() {
	batch, thread := &g.batch, g.pickOne(g.threads...)
	switch selector := g.IntN(40); {
	case selector < 22:
		call := g.newCall(thread.ID)
		if g.isOneIn(3) {
			nestedCall := g.newCall(thread.ID)
			nestedCall.Parent = call.ID
			batch.Calls = append(batch.Calls, nestedCall)
		} else if call.IsCopy && g.isOneIn(8) {
			call = g.addBatchElement(call)
		}
		batch.Calls = append(batch.Calls, call)
	case selector < 24 && len(g.copyIDs) > 0:
		batch.Completions = append(batch.Completions, event.Completion{Call: g.pickOne(g.copyIDs...), Transfer: g.newTransfer(g.pickTime())})
	case selector < 30:
		batch.Samples = append(batch.Samples, event.Sample{Time: g.pickTime(), Thread: thread.ID, Stack: g.pickStack()})
	case selector < 36:
		counter, value := g.pickOne(g.counters...), g.NormFloat64()*100
		if counter.Unit == "bytes" {
			value = float64(g.Int64N(1 << 48))
		}
		g.lastReadingTime = max(g.lastReadingTime, g.pickTime())
		batch.Readings = append(batch.Readings, event.Reading{Counter: counter.ID, Time: g.lastReadingTime, Value: value})
	case selector < 38:
		start := g.pickTime()
		batch.ShortWaits = append(batch.ShortWaits, event.ShortWaits{
			Thread: thread.ID, Function: "hipStreamSynchronize", Start: start, End: start.Add(maxStartOffset),
			Calls: 1 + g.Uint64N(99), Blocked: time.Duration(g.IntN(1e5)), Weight: event.Weight(start % 2),
		})
	case selector < 39:
		loss := event.Loss{Time: g.pickTime(), Kind: event.LostCopies}
		if !g.isOneIn(3) {
			loss.Kind = g.pickOne(event.LossKinds()...)
		}
		loss.Count = 1 + g.Uint64N(9)
		loss.Start, loss.End, loss.IsUpperBound = loss.Time-event.Time(loss.Count), loss.Time-1, loss.Count == 1
		if loss.Kind == event.LostCopies || loss.Kind == event.MissedEnds {
			loss.Bytes = g.Uint64N(1 << 30)
		}
		batch.Losses = append(batch.Losses, loss)
	default:
		notice := event.Notice{Time: g.pickTime(), Process: g.pickOne(0, thread.Process), Text: g.pickText()}
		if g.isOneIn(4) {
			notice.Kind = event.NoticeGPUFilter
		} else if notice.Time%2 == 0 {
			notice.Kind, notice.PID, notice.Start = event.NoticeLateProbes, 100, notice.Time-1
		}
		batch.Notices = append(batch.Notices, notice)
	}
}

// addBatchElement adds element as the one copy of a batch, and returns the batch call.
func (g *generator) addBatchElement(element event.Call) event.Call {
	element.Function, element.BatchSize, element.Parent = "hipMemcpyBatchAsync", 1, event.CallID(g.newID())
	g.batch.Calls = append(g.batch.Calls, element)
	return event.Call{
		ID: element.Parent, Thread: element.Thread, Stack: element.Stack, Function: element.Function, Role: element.Role,
		Outcome: event.Succeeded, Start: element.Start, End: element.End, Bytes: element.Bytes, BatchSize: 1,
	}
}

func (g *generator) newCall(thread event.ThreadID) event.Call {
	call := event.Call{
		ID: event.CallID(g.newID()) | event.CallID(g.IntN(4))<<40, Thread: thread, Stack: g.pickStack(),
		Function: g.pickOne("hipMemcpy", "hipMemcpyAsync", "hsa_memory_copy", "hsa_amd_memory_async_copy"),
		Role:     event.RoleCopy, Outcome: event.Succeeded, Start: g.pickTime(),
		Bytes: event.Known(g.pickOne(0, 8, g.Uint64N(1<<34))), Src: g.newEndpoint(), Dst: g.newEndpoint(),
		Stream:   g.pickMaybe(g.pickOne[uint64](0, 2, 0x55d0_0000_1000, 1<<63)),
		Declared: g.pickOne(event.DirectionUnknown, event.HostToDevice, event.DeviceToHost),
	}
	call.End = call.Start + event.Time(g.pickOne(0, g.IntN(1e6), g.IntN(1e6)))
	switch g.IntN(12) {
	case 0:
		call.Outcome, call.Status = event.Failed, g.pickOne[int32](1, -1, 4097)
		call.Weight = event.Weight(call.Start % 2)
	case 1:
		call.Outcome, call.End = event.OutcomeUnknown, 0
	case 2:
		call.Outcome = event.Captured
	case 3:
		call.Function, call.Role, call.Src = "hipMemset", g.pickOne(event.RoleCopy, event.RoleFill, event.RolePrefetch, event.RoleGraphLaunch, event.RoleWait), event.End{}
	case 4:
		call.Function, call.Role = "hipDeviceSynchronize", event.RoleWait
		call.Bytes, call.Src, call.Dst = event.Maybe[uint64]{}, event.End{}, event.End{}
	default:
		call.IsCopy, call.Transfer = true, g.newTransfer(call.Start)
		call.Path = g.pickOne(event.PathUnknown, event.Engine, event.Staged, event.NoHSACopy)
		call.Machine = event.MachineState{
			CPU: g.pickMaybe(uint16(g.IntN(4))), CPUMHz: g.pickMaybe(uint16(g.IntN(5000))),
			GPUBusyPercent: g.pickMaybe(uint16(g.IntN(101))), GPUMHz: g.pickMaybe(uint16(g.IntN(2500))),
		}
		g.copyIDs = append(g.copyIDs, call.ID)
	}
	return call
}

func (g *generator) newEndpoint() event.End {
	endpoint := event.End{
		Address: g.pickOne(0, g.Uint64(), g.Uint64N(1<<47)),
		Memory:  g.pickOne(event.MemoryUnknown, event.Host, event.Pinned, event.Pageable, event.File, event.Device, event.Device),
	}
	if endpoint.Memory != event.MemoryUnknown {
		endpoint.MemoryEvidence = g.pickOne(event.ByMapping, event.ByClaim)
	}
	if endpoint.Memory == event.Device && !g.isOneIn(4) {
		endpoint.GPU, endpoint.GPUEvidence = event.Known(g.pickOne[agents.ID](2, 3)), g.pickOne(event.ByAgent, event.Inferred)
	}
	return endpoint
}

func (g *generator) newTransfer(earliestStart event.Time) event.Transfer {
	start := earliestStart + event.Time(g.IntN(1e6))
	timing := g.pickOne(event.Measured, event.Estimate, event.UpperBound)
	return g.pickOne(event.Transfer{}, event.Transfer{Start: start, End: start + event.Time(g.IntN(1e6)), Timing: timing})
}

func (g *generator) pickStack() event.StackID {
	if len(g.stackIDs) > 0 && !g.isOneIn(10) {
		return g.pickOne(0, g.pickOne(g.stackIDs...), g.pickOne(g.stackIDs...))
	}
	stack := event.Stack{ID: event.StackID(g.newID())}
	module := g.pickOne(event.Module{Path: "/opt/lib/libtorch.so", BuildID: "0a1b"}, event.Module{Path: "/bin/train"})
	for range 1 + g.IntN(6) {
		functionIndex := g.IntN(8)
		offset := uint64(0x1000 * (functionIndex + 1))
		nativeFrame := event.Frame{Function: fmt.Sprintf("at::op%d<float>", functionIndex), File: "ops.cpp", Line: functionIndex, Module: module, Offset: offset}
		stack.Frames = append(stack.Frames, g.pickOne(
			[]event.Frame{nativeFrame},
			[]event.Frame{{Function: "inlined", File: "ops.h", Line: 7, Inlined: true, Module: module, Offset: offset}, nativeFrame},
			[]event.Frame{{Function: fmt.Sprintf("lib.so+%#x", offset), Module: module, Offset: offset}},
			[]event.Frame{{Kind: event.PythonFrame, Function: g.pickOne("<module>", g.pickText()), File: "train.py", Line: 1 + functionIndex}},
		)...)
	}
	if g.isOneIn(5) {
		stack.Frames = append(stack.Frames, event.Frame{Kind: event.MarkerFrame, Function: "[too deep]"})
	}
	g.stackIDs, g.batch.Stacks = append(g.stackIDs, stack.ID), append(g.batch.Stacks, stack)
	return stack.ID
}
