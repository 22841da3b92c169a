package metrics

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed/eventtest"
	"github.com/roctap/roctap/smi"
)

const gpuAgent = 4

type exporterFixture struct {
	*Exporter
	clock event.Time
}

// newExporterFixture returns an exporter in which process 1, its thread 1 and stack 1 are defined.
func newExporterFixture() *exporterFixture {
	f := &exporterFixture{clock: 1}
	f.Exporter = New(prometheus.NewRegistry(), func() event.Time { return f.clock }, time.Second)
	f.consumeBatch(event.Batch{
		Recording: &event.Recording{Agents: []agents.Agent{
			{Type: agents.CPU, GPUIndex: -1}, {Type: agents.GPU, ID: gpuAgent, GPUIndex: 2, PCIAddress: "0000:05:00.0"},
		}},
		Processes: []event.Process{{ID: 1, PID: 70, Name: "train", Job: "4711", Rank: "3"}},
		Threads:   []event.Thread{{ID: 1, Process: 1, TID: 71}},
		Stacks:    []event.Stack{{ID: 1, Frames: []event.Frame{{Function: "hipMemcpy"}, {Function: "checkpoint"}}}},
	})
	return f
}

func (f *exporterFixture) consumeBatch(batch event.Batch) { _ = f.Consume(&batch) }

// sumSeries sums the series of metric name that have all of labels, each written as "name=value". For a histogram it uses
// the sample sum.
func (f *exporterFixture) sumSeries(t *testing.T, name string, labels ...string) (total float64, seriesCount int) {
	t.Helper()
	families, err := prometheus.Gatherers{f.registry, f.nameRegistry}.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			hasLabel := map[string]bool{}
			for _, label := range m.GetLabel() {
				hasLabel[label.GetName()+"="+label.GetValue()] = true
			}
			isMatch := family.GetName() == name
			for _, label := range labels {
				isMatch = isMatch && hasLabel[label]
			}
			if isMatch {
				total += m.GetCounter().GetValue() + m.GetGauge().GetValue() + m.GetHistogram().GetSampleSum()
				seriesCount++
			}
		}
	}
	return total, seriesCount
}

func (f *exporterFixture) assertSum(t *testing.T, expected float64, name string, labels ...string) {
	t.Helper()
	if actual, seriesCount := f.sumSeries(t, name, labels...); seriesCount == 0 || math.Abs(actual-expected) > expected*1e-12 {
		t.Errorf("%s%q is %g in %d series, expected %g", name, labels, actual, seriesCount, expected)
	}
}

func (f *exporterFixture) assertNoSeries(t *testing.T, name string, labels ...string) {
	t.Helper()
	if _, seriesCount := f.sumSeries(t, name, labels...); seriesCount != 0 {
		t.Errorf("%s%q has %d series, expected none", name, labels, seriesCount)
	}
}

func newUpload(thread event.ThreadID, bytes uint64) event.Call {
	return event.Call{
		ID: 1, Thread: thread, Stack: 1, Function: "hipMemcpy", Role: event.RoleCopy, IsCopy: true, Bytes: event.Known(bytes),
		Start: 1e9, End: 3e9, Src: event.End{Memory: event.Pinned}, Dst: event.End{Memory: event.Device, GPU: event.Known[agents.ID](gpuAgent)},
	}
}

// newJobBatch returns a batch in which process id starts, copies one byte and exits.
func newJobBatch(id int) event.Batch {
	process, thread := event.ProcessID(id), event.ThreadID(id)
	return event.Batch{
		Processes: []event.Process{{ID: process, Name: "a\xff\n", Job: fmt.Sprint(id)}},
		Threads:   []event.Thread{{ID: thread, Process: process}},
		Calls:     []event.Call{newUpload(thread, 1)},
		Exits:     []event.Exit{{Process: process}},
	}
}

func TestCallsAreCountedOnce(t *testing.T) {
	f := newExporterFixture()
	nestedCall, failedCall, unknownGPUCall := newUpload(1, 7), newUpload(1, 9), newUpload(1, 20)
	nestedCall.IsCopy, nestedCall.Parent, failedCall.IsCopy = false, 1, false
	unknownGPUCall.ID, unknownGPUCall.Dst.GPU, unknownGPUCall.End = 2, event.Maybe[agents.ID]{}, 0
	f.consumeBatch(event.Batch{
		Calls:      []event.Call{newUpload(1, 100), nestedCall, failedCall, unknownGPUCall},
		ShortWaits: []event.ShortWaits{{Thread: 1, Blocked: time.Second}},
		Losses:     []event.Loss{{Kind: event.LostCopies, Count: 5, Bytes: 50}},
	})
	f.assertSum(t, 100, "roctap_copy_bytes_total", "process=train", "slurm_job=4711", "rank=3", "direction=HtoD", "src_gpu=", "dst_gpu=2")
	f.assertSum(t, 20, "roctap_copy_bytes_total", "dst_gpu=unknown")
	f.assertSum(t, 2, "roctap_copies_total")
	f.assertSum(t, 120, "roctap_copy_size_bytes")
	f.assertSum(t, 2, "roctap_copy_call_duration_seconds")
	f.assertSum(t, 4, "roctap_blocked_seconds_total", "role=copy")
	f.assertSum(t, 1, "roctap_blocked_seconds_total", "role=wait")
	f.assertSum(t, 5, "roctap_lost_total", "kind=copies")
	f.assertSum(t, 50, "roctap_lost_copy_bytes_total")
	f.assertNoSeries(t, "roctap_copy_transfer_duration_seconds")

	f.consumeBatch(event.Batch{Completions: []event.Completion{{Call: 1, Transfer: event.Transfer{Start: 2e9, End: 9e9, Timing: event.UpperBound}}}})
	f.assertSum(t, 7, "roctap_copy_transfer_duration_seconds", "rank=3", "timing=upper bound")
}

func TestProcessGroupsAreBoundedAndExpire(t *testing.T) {
	f := newExporterFixture()
	f.consumeBatch(event.Batch{Calls: []event.Call{newUpload(1, 1)}})
	for id := range 2 * maxGroups {
		f.consumeBatch(newJobBatch(2 + id))
	}
	if total, seriesCount := f.sumSeries(t, "roctap_copy_bytes_total"); total != 2*maxGroups+1 || seriesCount != maxGroups+1 {
		t.Errorf("roctap_copy_bytes_total has %g bytes in %d series, expected %d in %d", total, seriesCount, 2*maxGroups+1, maxGroups+1)
	}
	f.clock = f.clock.Add(groupRetention - 1)
	f.consumeBatch(event.Batch{})
	f.assertSum(t, 1, "roctap_copies_total", "slurm_job=2")

	f.clock++
	f.consumeBatch(event.Batch{})
	for _, name := range []string{"roctap_copies_total", "roctap_blocked_seconds_total", "roctap_copy_size_bytes"} {
		if _, seriesCount := f.sumSeries(t, name); seriesCount != 2 {
			t.Errorf("%s has %d series, expected those of the running process and the overflow", name, seriesCount)
		}
	}
	f.consumeBatch(newJobBatch(9999))
	f.assertSum(t, 1, "roctap_copies_total", "slurm_job=9999")
}

func TestReadingsUseBaseUnitsAndExpire(t *testing.T) {
	f := newExporterFixture()
	counters := []event.Counter{
		{Name: event.CPUFrequency, CPU: event.Known(5), Source: event.FrequencyRequested},
		{Name: event.CPUFrequency, CPU: event.Known(5), Source: event.FrequencyMeasured},
		{Name: event.CPUFrequencyMax, CPU: event.Known(5)},
		{Name: smi.ProcessVRAM.String(), Agent: gpuAgent, Process: 1},
	}
	for metric := range smi.NumMetrics {
		if metric < smi.ProcessVRAM || metric > smi.ProcessEvictedTime {
			counters = append(counters, event.Counter{Name: metric.String(), Agent: gpuAgent})
		}
	}
	batch := newJobBatch(2)
	batch.Calls[0].Transfer.Timing = event.Estimate
	for i, counter := range counters {
		counter.ID = event.CounterID(i + 1)
		batch.Counters = append(batch.Counters, counter)
		batch.Readings = append(batch.Readings, event.Reading{Counter: counter.ID, Time: f.clock, Value: 50})
	}
	f.consumeBatch(batch)
	f.assertSum(t, 0.5, "roctap_gpu_gfx_busy_ratio", "gpu=2", "pci_address=0000:05:00.0")
	f.assertSum(t, 0.5, "roctap_gpu_partition_gfx_busy_ratio", "gpu=2")
	f.assertSum(t, 50, "roctap_gpu_energy_joules_total")
	f.assertSum(t, 50e6, "roctap_cpu_frequency_hertz", "cpu=5", "source=measured")
	families, _ := prometheus.Gatherers{f.registry, f.nameRegistry}.Gather()
	if problems, err := promlint.NewWithMetricFamilies(families).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("Lint returned the error %v and the problems %v, expected none", err, problems)
	}

	f.clock = f.clock.Add(2 * event.LongestRun)
	f.assertNoSeries(t, "roctap_gpu_power_watts")
	f.assertNoSeries(t, "roctap_cpu_frequency_hertz", "source=measured")
	f.assertSum(t, 50e6, "roctap_cpu_frequency_hertz", "source=requested")
}

func newLargeBatch() *event.Batch {
	batch := &event.Batch{}
	for i := range 1000 {
		call := newUpload(1, uint64(i))
		call.Transfer = event.Transfer{Start: 1, End: 2, Timing: event.Estimate}
		batch.Calls = append(batch.Calls, call)
	}
	return batch
}

func TestConsumeDoesNotAllocateForCopies(t *testing.T) {
	f, batch := newExporterFixture(), newLargeBatch()
	f.openWindow()
	if allocations := testing.AllocsPerRun(20, func() { _ = f.Consume(batch) }); allocations > 0 {
		t.Errorf("Consume made %g allocations for each batch, expected 0", allocations)
	}
}

func TestMemoryIsBounded(t *testing.T) {
	f := newExporterFixture()
	id := 1
	measureHeapAfter := func(jobCount int) uint64 {
		for range jobCount {
			id++
			batch := newJobBatch(id)
			for i := range event.StackWindow / 256 {
				batch.Stacks = append(batch.Stacks, event.Stack{ID: event.StackID(id<<8 + i), Frames: []event.Frame{{Offset: uint64(id)}}})
			}
			f.clock = f.clock.Add(time.Minute)
			f.consumeBatch(batch)
		}
		var memStats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&memStats)
		return memStats.HeapAlloc
	}
	if initialHeapBytes, finalHeapBytes := measureHeapAfter(512), measureHeapAfter(2048); finalHeapBytes > initialHeapBytes+initialHeapBytes/10 {
		t.Errorf("the heap grew from %d to %d bytes, expected at most 10%% growth", initialHeapBytes, finalHeapBytes)
	}

	// Stack 1 is the oldest stack, but is retained because calls have used it.
	w := f.openWindow()
	f.consumeBatch(event.Batch{Calls: []event.Call{newUpload(1, 100)}})
	if profileText := f.closeWindow(w).Profile().String(); !strings.Contains(profileText, "checkpoint") {
		t.Errorf("a window opened after stack evictions lacks the copy's stack:\n%s", profileText)
	}
}

func TestEveryLossKindIsRegisteredAtZero(t *testing.T) {
	f := newExporterFixture()
	for _, kind := range event.LossKinds() {
		f.assertSum(t, 0, "roctap_lost_total", "kind="+string(kind))
	}
}

func TestEveryRoleHasBlockedTime(t *testing.T) {
	f := newExporterFixture()
	for _, role := range event.Roles() {
		f.consumeBatch(event.Batch{Calls: []event.Call{{Thread: 1, Role: role, Start: 1e9, End: 3e9}}})
		f.assertSum(t, 2, "roctap_blocked_seconds_total", "role="+string(role))
	}
}

func TestWindowForwardsEveryFieldThatProfilesUse(t *testing.T) {
	f := newExporterFixture()
	w := f.openWindow()
	var original, forwarded eventtest.Collector
	collectBatch := event.ConsumerFunc(func(batch *event.Batch) error { return forwarded.Consume(new(w.convertBatch(batch))) })
	if err := eventtest.GenerateStream(1, 40, event.Tee(f, &original, collectBatch)); err != nil {
		t.Fatal(err)
	}
	forwarded.Counters = nil // only those of memory are forwarded
	expected := append(eventtest.ListEmptyFields(original.Batch), "Recording", "Counters", "Watermark")
	slices.Sort(expected)
	if actual := slices.Sorted(slices.Values(eventtest.ListEmptyFields(forwarded.Batch))); !slices.Equal(actual, expected) {
		t.Errorf("the window omits %v, expected %v", actual, expected)
	}
	if profileText := f.closeWindow(w).Profile().String(); strings.Contains(profileText, "[other]") {
		t.Errorf("the window lacks the definition of a thread or a stack:\n%s", profileText)
	}
}

func TestOverlappingWindowsEachReceiveDefinitions(t *testing.T) {
	f := newExporterFixture()
	var windows []*window
	for range 2 {
		windows = append(windows, f.openWindow())
		f.consumeBatch(event.Batch{Calls: []event.Call{newUpload(1, 100)}})
	}
	for i, w := range windows {
		p := f.closeWindow(w).Profile()
		if expected := int64(200 - 100*i); len(p.Sample) != 1 || p.Sample[0].Value[0] != expected || !strings.Contains(p.String(), "checkpoint") {
			t.Errorf("window %d has this profile, expected %d bytes from checkpoint:\n%s", i, expected, p)
		}
	}
}

func BenchmarkConsume(b *testing.B) {
	for _, windowCount := range []int{0, 1, maxWindows} {
		b.Run(fmt.Sprint("windows=", windowCount), func(b *testing.B) {
			f, batch := newExporterFixture(), newLargeBatch()
			for range windowCount {
				f.openWindow()
			}
			b.ReportAllocs()
			for b.Loop() {
				_ = f.Consume(batch)
			}
			b.ReportMetric(float64(b.N*len(batch.Calls))/b.Elapsed().Seconds(), "events/s")
		})
	}
}
