package metrics

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/smi"
)

func newKernelBatch(name string, duration time.Duration) event.Batch {
	return event.Batch{GPUActivities: []event.GPUActivity{{
		Process: 1, GPU: event.Known[agents.ID](gpuAgent), Samples: 5, Times: event.GPUTimes{Kernel: duration, Idle: time.Second},
		Kernels: []event.KernelActivity{{Kernel: event.Kernel{Name: name, State: event.GPUKernel}, Stack: 1, Dispatches: 2, Time: duration}},
	}}}
}

func TestActivityMetricsSumEvents(t *testing.T) {
	f := newExporterFixture()
	batch := newKernelBatch("gemm\xff\n", 3*time.Second)
	batch.WallSamples = []event.WallSample{
		{Thread: 1, Start: 1e9, End: 3e9, State: event.ThreadOffCPU, GPUState: event.GPUIdle},
		{Thread: 1, Start: 1e9, End: 9e9, State: event.ThreadOffCPU, IsBackground: true},
	}
	batch.Ranges = []event.Range{{Thread: 1, Text: "step", Start: 1e9, End: 5e9}, {Thread: 1, Text: "step", Start: 6e9}}
	allReduce := event.Call{Thread: 1, Function: "ncclAllReduce", Role: event.RoleCollective, Outcome: event.Succeeded, Bytes: event.Known[uint64](64)}
	batch.Calls = []event.Call{allReduce, allReduce, allReduce}
	batch.Calls[2].Outcome = event.Failed
	f.consumeBatch(batch)
	f.assertSum(t, 3, "roctap_gpu_state_seconds_total", "rank=3", "gpu=2", "state=kernel")
	f.assertSum(t, 0, "roctap_gpu_state_seconds_total", "state=unknown")
	f.assertSum(t, 5, "roctap_gpu_state_samples_total")
	f.assertSum(t, 3, "roctap_kernel_seconds_total", "kernel=gemm\ufffd\\n")
	f.assertSum(t, 2, "roctap_kernel_dispatches_total")
	f.assertSum(t, 2, "roctap_dispatches_total", "gpu=2")
	f.assertSum(t, 2, "roctap_thread_state_seconds_total", "state=off-CPU")
	f.assertSum(t, 1, "roctap_ranges_total", "range=step")
	f.assertSum(t, 4, "roctap_range_seconds_total")
	f.assertSum(t, 2, "roctap_collectives_total")
	f.assertSum(t, 128, "roctap_collective_bytes_total", "function=ncclAllReduce")
}

func TestKernelSeriesAreBoundedAndFollowRecentTime(t *testing.T) {
	f := newExporterFixture()
	const warmupCount = 5 * maxTopNames
	for i := range warmupCount {
		f.consumeBatch(newKernelBatch(fmt.Sprint("autotune", i), time.Millisecond))
	}
	f.consumeBatch(newKernelBatch("gemm", time.Second))
	f.assertSum(t, 2*(warmupCount+1), "roctap_kernel_dispatches_total")
	f.assertNoSeries(t, "roctap_kernel_seconds_total", "kernel=gemm")

	f.clock = f.clock.Add(rankingPeriod)
	f.consumeBatch(newKernelBatch("gemm", time.Second))
	f.assertSum(t, 1, "roctap_kernel_seconds_total", "kernel=gemm")
	if _, seriesCount := f.sumSeries(t, "roctap_kernel_seconds_total"); seriesCount != maxTopNames+1 {
		t.Errorf("roctap_kernel_seconds_total has %d series, expected %d", seriesCount, maxTopNames+1)
	}
}

func TestKernelNamesRequireAccessToProfiles(t *testing.T) {
	for _, test := range []struct{ mayProfile, hasPublicNames, expected bool }{{false, false, false}, {true, false, true}, {false, true, true}} {
		f := newExporterFixture()
		f.HasPublicNames = test.hasPublicNames
		f.consumeBatch(newKernelBatch("gemm", time.Second))
		body := sendGet(t.Context(), f.Handler(func(*http.Request) bool { return test.mayProfile }), "/metrics").Body.String()
		if strings.Contains(body, "gemm") != test.expected || !strings.Contains(body, "roctap_dispatches_total") {
			t.Errorf("%+v: GET /metrics returned this, expected the dispatch count, and the kernel's name only if permitted:\n%s", test, body)
		}
	}
}

func newMemoryBatch() event.Batch {
	newCall := func(id event.CallID, role event.Role, outcome event.Outcome, byteCount uint64, allocator event.CallID) event.Call {
		return event.Call{
			ID: id, Thread: 1, Role: role, Outcome: outcome, Bytes: event.Known(byteCount),
			Allocation: &event.Allocation{Kind: event.DeviceAllocation, GPU: event.Known[agents.ID](gpuAgent), Allocator: allocator},
		}
	}
	return event.Batch{
		Calls: []event.Call{
			newCall(1, event.RoleAllocate, event.Succeeded, 100, 0), newCall(2, event.RoleAllocate, event.Succeeded, 20, 0),
			newCall(3, event.RoleAllocate, event.Failed, 1<<40, 0), newCall(4, event.RoleFree, event.Succeeded, 100, 1),
		},
		Counters: []event.Counter{
			{ID: 1, Name: event.GPUMemoryAtAttach, Agent: gpuAgent, Process: 1}, {ID: 2, Name: smi.ProcessVRAM.String(), Agent: gpuAgent, Process: 1},
		},
		Readings: []event.Reading{{Counter: 1, Time: 1, Value: 5000}, {Counter: 2, Time: 1, Value: 5120}, {Counter: 2, Time: 2, Value: 5020}},
	}
}

func TestMemoryGaugesFollowFreesAndExits(t *testing.T) {
	f := newExporterFixture()
	f.consumeBatch(newMemoryBatch())
	f.assertSum(t, 2, "roctap_allocations_total")
	f.assertSum(t, 120, "roctap_allocated_bytes_total", "kind=device", "gpu=2")
	f.assertSum(t, 1, "roctap_allocation_failures_total")
	gauges := map[string]float64{"roctap_memory_in_use_bytes": 20, "roctap_memory_at_attach_bytes": 5000, "roctap_process_vram_bytes": 5020}
	for name, expected := range gauges {
		f.assertSum(t, expected, name, "gpu=2")
	}
	f.consumeBatch(event.Batch{Exits: []event.Exit{{Process: 1}}})
	for name := range gauges {
		f.assertSum(t, 0, name)
	}
}

func TestWindowHasKernelsAndEarlierMemory(t *testing.T) {
	f := newExporterFixture()
	f.consumeBatch(newMemoryBatch())
	w := f.openWindow()
	f.consumeBatch(newKernelBatch("gemm", time.Second))
	p := f.closeWindow(w).Profile()
	var actualLines []string
	for _, sample := range p.Sample {
		actualLines = append(actualLines, fmt.Sprint(sample.Location[0].Line[0].Function.Name, len(sample.Location), sample.Value[5:9]))
	}
	const expected = "gemm3 [1000000000 2 0 0], [allocated before attach]1 [0 0 0 5020]"
	if actual := strings.Join(actualLines, ", "); actual != expected {
		t.Errorf("the window has the samples %q, expected %q", actual, expected)
	}
}
