package pprofout

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
)

// newDefinitionBatch returns a batch that defines process 1, thread 1, and stack 1, on which main calls leafFunction.
func newDefinitionBatch(leafFunction string) *event.Batch {
	return &event.Batch{
		Recording: eventtest.NewRecording(),
		Processes: []event.Process{{ID: 1, PID: 41, Name: "train"}},
		Threads:   []event.Thread{{ID: 1, Process: 1, TID: 42, Name: "main"}},
		Stacks:    []event.Stack{{ID: 1, Frames: []event.Frame{{Function: leafFunction}, {Function: "main"}}}},
	}
}

// assertProfile compares expectedLines with the profile of batch: its comments, and then the samples that have a value
// of sampleType, each with its stack, its value and its labels except those of the process and the thread.
func assertProfile(t *testing.T, batch *event.Batch, sampleType string, expectedLines ...string) {
	t.Helper()
	p := newBuilderWith(t, batch).Profile()
	testbed.RequireNoError(t, p.CheckValid())
	valueIndex, err := p.SampleIndexByName(sampleType)
	testbed.RequireNoError(t, err)
	actualLines := p.Comments
	for _, sample := range p.Sample {
		var functions []string
		for _, location := range slices.Backward(sample.Location) {
			functions = append(functions, location.Line[0].Function.Name)
		}
		delete(sample.Label, "process")
		delete(sample.Label, "thread")
		if value := sample.Value[valueIndex]; value != 0 {
			actualLines = append(actualLines, fmt.Sprintf("%s %d %v", strings.Join(functions, ";"), value, sample.Label))
		}
	}
	if diff := cmp.Diff(expectedLines, actualLines); diff != "" {
		t.Errorf("sample type %s (-expected +actual):\n%s", sampleType, diff)
	}
}

func TestWallOmitsBackgroundThreads(t *testing.T) {
	batch := newDefinitionBatch("sched_yield")
	ranges := &event.RangeStack{Text: "forward\n", Parent: &event.RangeStack{Text: "step"}}
	batch.WallSamples = []event.WallSample{
		{Thread: 1, Stack: 1, Start: 100, End: 400, State: event.ThreadInWait, Function: "hipFree", GPUState: event.GPUKernel, Ranges: ranges},
		{Thread: 1, Stack: 1, Start: 400, End: 450, State: event.ThreadRunning, GPUState: event.GPUIdle},
		{Thread: 1, Stack: 1, Start: 450, End: 460, State: event.ThreadRunning, GPUState: event.GPUIdle},
		{Thread: 1, Start: 460, End: 461, State: event.ThreadOffCPU},
		{Thread: 1, Stack: 1, End: event.Time(time.Minute), State: event.ThreadOffCPU, IsBackground: true},
	}
	assertProfile(t, batch, "wall",
		"wall: omits 1m0s of sleeping threads that drive no GPU",
		"[no stack] 1 map[gpu_state:[unknown] thread_state:[off-CPU]]",
		"main;sched_yield 60 map[gpu_state:[idle] thread_state:[running]]",
		`main;sched_yield 300 map[api:[hipFree] gpu_state:[kernel] range:[step forward\n] thread_state:[wait]]`)
}

func TestKernelsAreUnderTheirLaunchStack(t *testing.T) {
	batch := newDefinitionBatch("hipLaunchKernel")
	gemm := event.Kernel{Name: "gemm(float*)", State: event.GPUKernel}
	batch.GPUActivities = []event.GPUActivity{{
		Process: 1, GPU: event.Known[agents.ID](3), Samples: 9, Times: event.GPUTimes{Kernel: 700, Unknown: time.Millisecond},
		Kernels: []event.KernelActivity{
			{Kernel: gemm, Stack: 1, Dispatches: 4, Time: 400},
			{Kernel: gemm, IsAmbiguous: true, Dispatches: 2, Time: 200},
			{Kernel: gemm, Time: 100},
			{Dispatches: 1},
		},
	}}
	batch.Losses = []event.Loss{{Kind: event.LostDispatches, Count: 5}}
	comments := []string{"lost: 5 kernel dispatches", "gpu: estimated from 9 samples of the queues", "gpu: the state of a GPU is unknown for 1ms"}
	const labels = " map[gpu:[gpu1] gpu_state:[kernel]]"
	assertProfile(t, batch, "gpu", append(comments,
		"gemm(float*) 100"+labels, "[ambiguous launch];gemm(float*) 200"+labels, "main;hipLaunchKernel;gemm(float*) 400"+labels)...)
	assertProfile(t, batch, "dispatches", append(comments, "[unknown kernel] 1 map[gpu:[gpu1] gpu_state:[unknown]]",
		"[ambiguous launch];gemm(float*) 2"+labels, "main;hipLaunchKernel;gemm(float*) 4"+labels, "[lost] 5 map[]")...)
}

func TestInuseSpaceExcludesFreedMemory(t *testing.T) {
	batch := newDefinitionBatch("hipMalloc")
	addCall := func(role event.Role, outcome event.Outcome, byteCount uint64, allocator event.CallID) {
		batch.Calls = append(batch.Calls, event.Call{
			ID: event.CallID(len(batch.Calls) + 1), Thread: 1, Stack: 1, Function: "hipMalloc", Start: 1, End: 9, Role: role, Outcome: outcome,
			Bytes:      event.Maybe[uint64]{Value: byteCount, Known: byteCount != 0},
			Allocation: &event.Allocation{Kind: event.DeviceAllocation, GPU: event.Known[agents.ID](3), Allocator: allocator},
		})
	}
	addCall(event.RoleAllocate, event.Succeeded, 100, 0)
	addCall(event.RoleAllocate, event.Succeeded, 20, 0)
	addCall(event.RoleAllocate, event.Failed, 1<<40, 0)
	addCall(event.RoleFree, event.Succeeded, 100, 1)
	addCall(event.RoleFree, event.Succeeded, 0, 0)
	batch.Counters = []event.Counter{
		{ID: 1, Name: event.GPUMemoryAtAttach, Agent: 3, Process: 1}, {ID: 2, Name: event.GPUMemoryAtAttach, Agent: 2, Process: 1},
	}
	batch.Readings = []event.Reading{{Counter: 1, Value: 5000}, {Counter: 1, Value: 5000}}
	batch.Exits = []event.Exit{{Process: 1}}
	comments := []string{
		"inuse_space: omits an unknown amount that was allocated before the attach",
		"inuse_space: [allocated before attach] is an upper bound, since 1 frees of unknown size followed",
	}
	const labels = " map[allocation:[device] api:[hipMalloc] gpu:[gpu1]]"
	assertProfile(t, batch, "alloc_space", append(comments, "main;hipMalloc 120"+labels)...)
	assertProfile(t, batch, "inuse_space", append(comments, "main;hipMalloc 20"+labels, "[allocated before attach] 5000 map[gpu:[gpu1]]")...)
	assertProfile(t, batch, "blocked", comments...)
}

func TestCollectiveBytesCountsSuccessfulCalls(t *testing.T) {
	batch := newDefinitionBatch("reduce_gradients")
	call := event.Call{
		Thread: 1, Stack: 1, Function: "ncclAllReduce", Role: event.RoleCollective, Outcome: event.Succeeded,
		Bytes: event.Known[uint64](64), Collective: &event.Collective{DataType: "float32"},
	}
	batch.Calls = []event.Call{call, call, call, call}
	batch.Calls[2].Outcome, batch.Calls[3].Bytes = event.Failed, event.Maybe[uint64]{}
	batch.Losses = []event.Loss{{Kind: event.OpaqueLaunches, Count: 1}}
	assertProfile(t, batch, "collective_bytes",
		"lost: 1 graph launches that may hide copies",
		"collective_bytes: omits 1 calls of unknown size",
		"collective_bytes: a lower bound, since a graph launch makes no RCCL call",
		"main;reduce_gradients;ncclAllReduce 128 map[api:[ncclAllReduce] data_type:[float32]]")
}

func TestUniqueRangeTextsMoveNoSampleToOther(t *testing.T) {
	batch := newDefinitionBatch("hipMemcpy")
	const copyCount = 2 * maxSamples
	for i := range copyCount {
		batch.Calls = append(batch.Calls, event.Call{
			Thread: 1, Stack: 1, Function: fmt.Sprint("hipMemcpy", i%3), IsCopy: true, Ranges: &event.RangeStack{Text: fmt.Sprint("step ", i/3)},
		})
	}
	p := newBuilderWith(t, batch).Profile()
	if actual := sumSamples(t, p, "main")[callsIndex]; actual != copyCount || len(p.Sample) != maxSamples+3 {
		t.Errorf("the profile has %d copies under main in %d samples, expected %d in %d", actual, len(p.Sample), copyCount, maxSamples+3)
	}
}
