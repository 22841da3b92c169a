package eventtest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
)

// firstWorkloadCallID exceeds the id of every call of a [generator].
const firstWorkloadCallID = 1 << 44

// A workloadGenerator adds kernels, wall-clock samples, ranges, allocations and collectives to the batches of a [generator].
type workloadGenerator struct {
	picker
	base        *generator
	callCount   event.CallID
	allocations map[event.ProcessID][]event.Call // those that are not freed
	// The ends of the last intervals of each timeline.
	activityEnds map[processGPU]event.Time
	wallEnds     map[event.ProcessID]event.Time
}

func newWorkloadGenerator(seed uint64) *workloadGenerator {
	return &workloadGenerator{
		picker: picker{rand.New(rand.NewPCG(seed, 1))}, allocations: map[event.ProcessID][]event.Call{},
		activityEnds: map[processGPU]event.Time{}, wallEnds: map[event.ProcessID]event.Time{},
	}
}

// addEvents adds events to the current batch of base, and sets the ranges of that batch's calls and samples.
func (g *workloadGenerator) addEvents(base *generator) {
	g.base = base
	batch := &base.batch
	for range g.IntN(16) {
		thread := g.pickOne(base.threads...)
		switch g.IntN(8) {
		case 0:
			batch.Calls = append(batch.Calls, g.newAllocation(thread))
		case 1:
			batch.Calls = append(batch.Calls, g.newFree(thread))
		case 2:
			batch.Calls = append(batch.Calls, g.newCollective(thread))
		case 3:
			batch.Calls = append(batch.Calls, g.newCall(thread, "hipLaunchKernel", event.RoleLaunch))
		case 4:
			batch.Ranges = append(batch.Ranges, g.newRange(thread))
		case 5:
			batch.GPUActivities = append(batch.GPUActivities, g.newGPUActivity(thread.Process))
		default:
			batch.WallSamples = append(batch.WallSamples, g.newWallSample(thread))
		}
	}
	for i := range batch.Calls {
		batch.Calls[i].Ranges = g.pickRanges()
	}
	for i := range batch.Samples {
		batch.Samples[i].Ranges = g.pickRanges()
	}
	for i := range batch.ShortWaits {
		batch.ShortWaits[i].Ranges = g.pickRanges()
	}
}

func (g *workloadGenerator) pickTime() event.Time {
	return g.base.watermark + event.Time(g.Int64N(int64(maxStartOffset)))
}

func (g *workloadGenerator) pickStack() event.StackID {
	if len(g.base.stackIDs) == 0 || g.isOneIn(5) {
		return 0
	}
	return g.pickOne(g.base.stackIDs...)
}

func (g *workloadGenerator) pickGPU() event.Maybe[agents.ID] {
	return g.pickMaybe(g.pickOne[agents.ID](2, 3))
}

func (g *workloadGenerator) pickRanges() *event.RangeStack {
	if !g.isOneIn(3) {
		return nil
	}
	return &event.RangeStack{Text: g.pickOne("step", g.pickText()), Parent: g.pickRanges()}
}

func (g *workloadGenerator) newCall(thread event.Thread, function string, role event.Role) event.Call {
	g.callCount++
	start := g.pickTime()
	return event.Call{
		ID: firstWorkloadCallID + g.callCount, Thread: thread.ID, Stack: g.pickStack(), Function: function, Role: role,
		Outcome: event.Succeeded, Start: start, End: start + event.Time(g.IntN(1e5)),
	}
}

func (g *workloadGenerator) newAllocation(thread event.Thread) event.Call {
	call := g.newCall(thread, "hipMalloc", event.RoleAllocate)
	call.Bytes = event.Known(1 + g.Uint64N(1<<34))
	call.Allocation = &event.Allocation{
		Kind: g.pickOne(event.DeviceAllocation, event.PinnedAllocation, event.ManagedAllocation, event.PoolAllocation, event.VirtualAllocation),
	}
	if call.Allocation.Kind != event.PinnedAllocation {
		call.Allocation.GPU = g.pickGPU()
	}
	if g.isOneIn(4) {
		const hipErrorOutOfMemory = 2
		call.Outcome, call.Status, call.Allocation.InUseBytes = event.Failed, hipErrorOutOfMemory, g.pickMaybe(g.Uint64N(1<<36))
	} else {
		call.Allocation.Address = 1 + g.Uint64N(1<<47)
		g.allocations[thread.Process] = append(g.allocations[thread.Process], call)
	}
	return call
}

func (g *workloadGenerator) newFree(thread event.Thread) event.Call {
	call, allocations := g.newCall(thread, "hipFree", event.RoleFree), g.allocations[thread.Process]
	call.Allocation = &event.Allocation{Address: g.Uint64N(1 << 47)}
	if len(allocations) > 0 && !g.isOneIn(4) {
		index := g.IntN(len(allocations))
		allocator := allocations[index]
		call.Bytes, call.Allocation = allocator.Bytes, new(*allocator.Allocation)
		call.Allocation.Allocator = allocator.ID
		g.allocations[thread.Process] = slices.Delete(allocations, index, index+1)
	}
	return call
}

func (g *workloadGenerator) newCollective(thread event.Thread) event.Call {
	call := g.newCall(thread, g.pickOne("ncclAllReduce", "ncclSend"), event.RoleCollective)
	call.Bytes, call.Stream = g.pickMaybe(4*g.Uint64N(1<<20)), event.Known[uint64](0x55d0_0000_1000)
	call.Collective = &event.Collective{
		DataType: g.pickOne("", "float32"), Communicator: g.pickMaybe(g.pickOne[uint64](7, 1<<63+5)),
		Rank: g.pickMaybe(g.IntN(4)), RankCount: g.pickMaybe(4), Sequence: g.pickMaybe(g.Uint64N(9)),
	}
	if call.Function == "ncclSend" {
		call.Collective.IsPointToPoint, call.Collective.Peer = true, event.Known(g.IntN(4))
	}
	return call
}

func (g *workloadGenerator) newRange(thread event.Thread) event.Range {
	marker := event.Range{
		Thread: thread.ID, Kind: g.pickOne(event.ThreadRange, event.ProcessRange, event.Mark),
		Text: g.pickOne("", "step", "step", g.pickText()), Start: g.pickTime(), Ranges: g.pickRanges(),
	}
	switch {
	case marker.Kind == event.Mark:
		marker.End = marker.Start
	case !g.isOneIn(8):
		marker.End = marker.Start + event.Time(g.IntN(1e7))
	}
	return marker
}

func (g *workloadGenerator) newWallSample(thread event.Thread) event.WallSample {
	sample := event.WallSample{
		Thread: thread.ID, Stack: g.pickStack(), Start: max(g.wallEnds[thread.Process], g.base.watermark), Samples: 1 + g.Uint32N(4),
		State: g.pickOne(event.ThreadStates()...), GPUState: g.pickOne(event.GPUStates()...), Ranges: g.pickRanges(), IsPrimary: !g.isOneIn(3),
	}
	sample.End = sample.Start.Add(time.Duration(sample.Samples) * time.Millisecond)
	g.wallEnds[thread.Process] = sample.End
	switch sample.State {
	case event.ThreadRunning:
		sample.IsOnCPU = true
	case event.ThreadOffCPU:
		if !sample.IsPrimary {
			sample.IsBackground, sample.GPUState = true, event.GPUUnknown
		}
	default:
		sample.IsOnCPU, sample.Function = g.isOneIn(2), g.pickOne("hipMemcpy", "hipEventQuery")
	}
	return sample
}

func (g *workloadGenerator) newGPUActivity(process event.ProcessID) event.GPUActivity {
	timeline := processGPU{process, g.pickGPU()}
	activity := event.GPUActivity{
		Process: process, GPU: timeline.gpu, Start: max(g.activityEnds[timeline], g.base.watermark), IsMeasured: g.isOneIn(5),
	}
	for range 1 + g.IntN(6) {
		state, duration, sampleCount := g.pickOne(event.GPUStates()...), time.Duration(1+g.IntN(2e6)), 1+g.Uint32N(9)
		if activity.IsMeasured {
			sampleCount = 0
		}
		activity.Times.Add(state, duration)
		activity.Samples += sampleCount
		if state == event.GPUIdle {
			continue
		}
		kernel := event.KernelActivity{Dispatches: g.Uint64N(999), Samples: sampleCount, Time: duration, IsAmbiguous: g.isOneIn(5)}
		if state != event.GPUUnknown {
			name := fmt.Sprint(state, g.IntN(3))
			kernel.Kernel = event.Kernel{
				Name: "void " + name + "<float>(float*)", Symbol: "_Z" + name, State: state,
				CodeObject: g.pickOne("file:///opt/lib/libtorch.so#offset=4096&size=512", ""),
			}
		}
		if !kernel.IsAmbiguous {
			kernel.Stack = g.pickStack()
		}
		activity.Kernels = append(activity.Kernels, kernel)
	}
	activity.End = activity.Start.Add(activity.Times.Total())
	g.activityEnds[timeline] = activity.End
	return activity
}
