package e2e

import (
	"os/exec"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
	"github.com/roctap/roctap/tracer"
)

func findGPUAgent(t testing.TB, recording *event.Recording, gpu testbed.GPU) agents.ID {
	t.Helper()
	i := slices.IndexFunc(recording.Agents, func(a agents.Agent) bool { return a.PCIAddress == gpu.PCIAddress })
	if i < 0 {
		t.Fatalf("no agent has the PCI address %s", gpu.PCIAddress)
	}
	return recording.Agents[i].ID
}

// listCounterValues returns the values of the counters for which isSelected is true, without consecutive duplicates.
func listCounterValues(r *tracetest.Recording, isSelected func(event.Counter) bool) (values []float64) {
	for _, counter := range r.Counters {
		if isSelected(counter) {
			for _, reading := range r.CounterReadings(counter.ID) {
				values = append(values, reading.Value)
			}
		}
	}
	return slices.Compact(values)
}

func listGPUCounterValues(r *tracetest.Recording, gpu agents.ID, name string) []float64 {
	return listCounterValues(r, func(c event.Counter) bool { return c.Agent == gpu && c.Name == name })
}

func TestGPUCountersMatchGPUsFlag(t *testing.T) {
	w := testbed.NewestRelease(t).NewWorkload(t, "paths", testbed.PauseAt(testbed.PointReady))
	process := startUntilReady(t, w)
	for flag, polledGPUs := range map[string][]int{"all": {0, 1}, "1": {1}, w.Sysroot.GPUs[0].PCIAddress: {0}, "none": nil} {
		r := tracetest.AttachToWorkload(t, w, process.PID, "--gpus", flag, "-d", "0.2").FinishRecording(t)
		for i, gpu := range w.Sysroot.GPUs {
			m := testbed.InitialMetrics(i)
			for name, value := range map[string]float64{
				"gfx_busy_percent": float64(m.BusyPercent), "power_watts": float64(m.Watts), "temperature_celsius": float64(m.Celsius),
				"vram_used_bytes": float64(m.VRAMUsedBytes), "gfx_clock_mhz": float64(m.MHz),
			} {
				var expected []float64
				if slices.Contains(polledGPUs, i) {
					expected = []float64{value}
				}
				if got := listGPUCounterValues(r, findGPUAgent(t, r.Recording, gpu), name); !slices.Equal(got, expected) {
					t.Errorf("with --gpus %s, %s of GPU %d is %v, expected %v", flag, name, i, got, expected)
				}
			}
		}
	}
}

// The workload is resumed only when the live stream has the GPU state that its next copies must include.
func TestCopyIncludesGPUState(t *testing.T) {
	testbed.RequireRoot(t)
	const pointChanged testbed.PausePoint = "changed"
	var s testbed.Script
	host := s.Alloc(testbed.Pinned, 0, 1<<20)
	devices := []testbed.Buffer{s.Alloc(testbed.Device, 0, 1<<20), s.Alloc(testbed.Device, 1, 1<<20)}
	for _, label := range []testbed.PausePoint{testbed.PointReady, pointChanged} {
		s.Pause(label)
		for gpu, device := range devices {
			s.SetDevice(gpu)
			s.Copy(testbed.Copy{Function: "hipMemcpy", Dst: device, Src: host, Label: string(label)})
			s.Copy(testbed.Copy{Function: "hipMemcpy", Dst: host, Src: device, Label: string(label)})
		}
	}
	w := testbed.NewestRelease(t).NewScriptWorkload(t, &s)
	process := startUntilReady(t, w)
	tracing, err := tracer.Start(t.Context(), tracer.Config{PIDs: []int{process.PID}, Sysroot: w.Sysroot.Dir, Interval: 250 * time.Millisecond})
	testbed.RequireNoError(t, err)
	defer tracing.Close()

	changedMetrics := testbed.InitialMetrics(1)
	changedMetrics.BusyPercent, changedMetrics.MHz = 97, 513
	pendingMetrics, seenValues := []testbed.Metrics{testbed.InitialMetrics(1), changedMetrics}, map[float64]bool{}
	resumeConsumer := event.ConsumerFunc(func(batch *event.Batch) error {
		for _, reading := range batch.Readings {
			seenValues[reading.Value] = true
		}
		// A poll may occur between the writes of the two values.
		if len(pendingMetrics) > 0 && seenValues[float64(pendingMetrics[0].MHz)] && seenValues[float64(pendingMetrics[0].BusyPercent)] {
			process.Resume(t)
			if pendingMetrics = pendingMetrics[1:]; len(pendingMetrics) > 0 {
				process.WaitForPause(t, pointChanged)
				w.Sysroot.SetMetrics(t, 1, changedMetrics)
			}
		}
		return nil
	})
	r := tracetest.CollectRecording(t, func(consumer event.Consumer) error {
		return tracing.Run(t.Context(), event.Tee(consumer, resumeConsumer))
	})
	process.Wait(t)

	for _, pair := range r.RequireCalls(t, w.ReadCalls(t)) {
		gpu := max(pair.Expected.Src.GPU, pair.Expected.Dst.GPU)
		expected := testbed.InitialMetrics(gpu)
		if gpu == 1 && pair.Expected.Label == string(pointChanged) {
			expected = changedMetrics
		}
		if got := pair.Recorded.Machine; got.GPUBusyPercent != event.Known(expected.BusyPercent) || got.GPUMHz != event.Known(expected.MHz) || !got.CPU.Known {
			t.Errorf("%s on GPU %d at %q has %+v, expected %+v", pair.Expected.Kind, gpu, pair.Expected.Label, got, expected)
		}
	}
	if got := listGPUCounterValues(r, findGPUAgent(t, r.Recording, w.Sysroot.GPUs[1]), "gfx_busy_percent"); !slices.Equal(got, []float64{72, 97}) {
		t.Errorf("gfx_busy_percent of GPU 1 has the values %v, expected 72 and 97", got)
	}
}

func TestProcessCountersArePolledAtInterval(t *testing.T) {
	const spinDuration, interval = 600 * time.Millisecond, 20 * time.Millisecond
	w := testbed.NewestRelease(t).NewWorkload(t, "paths", testbed.WithArgs("spin", strconv.FormatInt(spinDuration.Milliseconds(), 10)))
	r := recordFromReady(t, w, "--interval", interval.String())

	finalValues := map[string]float64{}
	for _, counter := range r.Counters {
		series := r.CounterReadings(counter.ID)
		if counter.Process != r.Processes[0].ID || len(series) == 0 {
			continue
		}
		finalValues[counter.Name] = series[len(series)-1].Value
		if counter.Name == event.UserTime {
			shortestInterval := time.Hour
			for i := range series[1:] {
				shortestInterval = min(shortestInterval, series[i+1].Time.Sub(series[i].Time))
			}
			if maxCount := int(r.Watermark.Sub(r.Recording.Start)/interval) + 2; shortestInterval > 2*interval || len(series) > maxCount {
				t.Errorf("got %d readings at least %v apart, expected at most %d at an interval of %v", len(series), shortestInterval, maxCount, interval)
			}
		}
	}
	_, hasKernelTime := finalValues[event.KernelTime]
	const pinnedBytes = 4 << 20
	if residentBytes := finalValues[event.ResidentMemory]; residentBytes < pinnedBytes || finalValues[event.PeakMemory] < residentBytes || finalValues[event.VirtualMemory] <= residentBytes ||
		finalValues[event.PageFaults] == 0 || finalValues[event.ContextSwitches] == 0 || finalValues[event.UserTime] < spinDuration.Seconds()/2 || !hasKernelTime {
		t.Errorf("the final process counters are %v, expected nonzero usage, and a resident size of at least the pinned bytes within the peak and virtual sizes", finalValues)
	}
}

func setCPUAffinity(t testing.TB, tid, cpu int) {
	t.Helper()
	var cpuSet unix.CPUSet
	cpuSet.Set(cpu)
	testbed.RequireNoError(t, unix.SchedSetaffinity(tid, &cpuSet))
}

func listMonitoredCPUs(r *tracetest.Recording) (cpus []int) {
	for _, counter := range r.Counters {
		if counter.CPU.Known {
			cpus = append(cpus, counter.CPU.Value)
		}
	}
	slices.Sort(cpus)
	return slices.Compact(cpus)
}

// testCPUFlag runs in a guest, since the host may be a virtual machine without cpufreq.
func testCPUFlag(t *testing.T) {
	w := newStubWorkload(t, newGuestBuild(), testbed.PauseAt(testbed.PointReady))
	process := testbed.StartCommand(t, exec.Command("taskset", append([]string{"-c", "1"}, w.Argv()...)...))
	process.WaitForPause(t, testbed.PointReady)
	for flag, expected := range map[string][]int{"": {1}, "0": {0}, "none": nil} {
		r := tracetest.AttachToWorkload(t, w, process.PID, "--cpus="+flag, "-d", "0.5", "-F", "0").FinishRecording(t)
		if diff := cmp.Diff(expected, listMonitoredCPUs(r)); diff != "" {
			t.Errorf("--cpus=%s (-expected +got):\n%s", flag, diff)
		}
	}
}
