package bench

import (
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// pointBatch is where the launch loop pauses between batches.
const pointBatch testbed.PausePoint = "batch"

// BenchmarkLaunches measures the slowdown by `roctap record` of a loop of hipLaunchKernel calls. As in [BenchmarkProgram], a
// traced and an untraced process alternate, and then swap roles. The loop computes between launches, for about 100,000 a second.
func BenchmarkLaunches(b *testing.B) {
	const launchesPerWait, maxSlowdown = 1000, 1 // percent
	waitCount, batchCount := max(1, int(10**scaleFlag)), max(3, int(20**phaseFlag/time.Second))
	var script testbed.Script
	stream := script.NewStream(0)
	script.Repeat(2*(*roundsFlag)*batchCount+2, func() {
		script.Repeat(waitCount, func() {
			script.Repeat(launchesPerWait, func() {
				script.LaunchKernel(testbed.Launch{Kernel: testbed.KernelGEMM, Stream: stream})
				script.Spin(7 * time.Microsecond)
			})
			script.WaitStream(stream)
		})
		script.Pause(pointBatch)
	})
	workload := testbed.NewestRelease(b).WithPrivateLibraries(b).NewScriptWorkload(b, &script, testbed.WithoutLogs(), testbed.PauseAt(pointBatch))
	processes := [2]*testbed.Process{workload.Start(b), workload.Start(b)}
	for _, process := range processes {
		process.WaitForPause(b, pointBatch)
	}
	timeBatch := func(process *testbed.Process) float64 {
		start := time.Now()
		process.Resume(b)
		process.WaitForPause(b, pointBatch)
		return time.Since(start).Seconds()
	}

	t := newTable(b, "Launches: a loop of hipLaunchKernel, on rocm7", "launches per second", "% slower", "range of the rounds", "target")
	var slowdowns, rates []float64
	for range *roundsFlag {
		var roundSlowdown float64
		for i, tracedProcess := range processes {
			run := tracetest.AttachToWorkload(b, workload, tracedProcess.PID)
			var ratios []float64
			for range batchCount {
				tracedSeconds := timeBatch(tracedProcess)
				ratios, rates = append(ratios, tracedSeconds/timeBatch(processes[1-i])), append(rates, float64(waitCount*launchesPerWait)/tracedSeconds)
			}
			recordedCount := run.StopRecording(b).KernelTotals()[testbed.DemangledGEMM].Dispatches
			t.addCounts(record.name, []eventCount{{"dispatches", int(recordedCount), batchCount * waitCount * launchesPerWait}})
			roundSlowdown += 100 * (computeMedian(ratios) - 1) / float64(len(processes))
		}
		slowdowns = append(slowdowns, roundSlowdown)
	}
	slowdown := computeMedian(slowdowns)
	t.addRow(int(computeMedian(rates)), fmt.Sprintf("%.2f", slowdown), fmt.Sprintf("%.2f to %.2f", slices.Min(slowdowns), slices.Max(slowdowns)),
		formatStatus(fmt.Sprint("under ", maxSlowdown, ", or within the noise"), slowdown < maxSlowdown || slices.Min(slowdowns) <= 0))
	t.printResults()
	for _, process := range processes { // ROCm's exit handlers race with its own threads, and can crash even if untraced
		testbed.RequireNoError(b, syscall.Kill(process.PID, syscall.SIGKILL))
	}
}

// samplerCase is a set of busy processes, each of which launches launchesPerSecond kernels on each of its streams.
type samplerCase struct {
	name                                         string
	processCount, streamCount, launchesPerSecond int
	maxCPUPercent                                float64 // zero if there is no target
}

// BenchmarkSamplers measures the CPU usage of `roctap record` on processes that make no traced call. The share of
// the queue sampler and the wall-clock sampler is the difference from a recording that has nothing to sample.
func BenchmarkSamplers(b *testing.B) {
	t := newTable(b, "Samplers: queues and wall-clock stacks, on rocm7", "case", "total, % of a core", "samplers, % of a core", "target", "dispatches per second", "% of GPU time unknown")
	for _, scenario := range []samplerCase{
		{"1 process, 1 queue", 1, 1, 2000, 2},
		{"1 process, 100,000 launches per second", 1, 1, 100_000, 0},
		{"8 processes, 4 queues each", 8, 4, 500, 10},
	} {
		if isSelected(b, scenario.name) {
			scenario.measureUsage(b, t)
		}
	}
	t.printResults()
}

// newScript returns a script that keeps its queues busy for a minute.
func (c samplerCase) newScript() *testbed.Script {
	const batchesPerSecond = 50
	var script testbed.Script
	streams := make([]testbed.Stream, c.streamCount)
	for i := range streams {
		streams[i] = script.NewStream(0)
	}
	script.MarkReady()
	// The first sample inside HIP makes roctap analyze the library's exports, which takes about 70 ms once.
	script.LaunchKernel(testbed.Launch{Kernel: testbed.KernelGEMM, Stream: streams[0], Duration: 500 * time.Millisecond})
	script.WaitStream(streams[0])
	script.Repeat(60*batchesPerSecond, func() {
		for _, stream := range streams {
			script.LaunchKernel(testbed.Launch{Kernel: testbed.KernelGEMM, Stream: stream, Duration: time.Second / batchesPerSecond * 3 / 4})
			script.Repeat(c.launchesPerSecond/batchesPerSecond-1, func() {
				script.LaunchKernel(testbed.Launch{Kernel: testbed.KernelLayerNorm, Stream: stream})
			})
		}
		script.Sleep(time.Second / batchesPerSecond) // a wait would be a traced call
	})
	return &script
}

// measureCPUPercent returns the CPU usage of run once it has started up.
func measureCPUPercent(b *testing.B, run *tracetest.Run) float64 {
	time.Sleep(5 * *phaseFlag) // the first stacks load the symbol tables
	tracer, startTime := &session{Run: run}, time.Now()
	startCPUTime := tracer.readCPUTime(b)
	time.Sleep(time.Duration(4**roundsFlag) * *phaseFlag)
	return 100 * float64(tracer.readCPUTime(b)-startCPUTime) / float64(time.Since(startTime))
}

// measureBaseline returns the CPU usage of `roctap record` on the machine at sysroot, for processes without ROCm, which neither
// sampler reads.
func (c samplerCase) measureBaseline(b *testing.B, sysroot string) float64 {
	var pids []string
	for range c.processCount {
		pids = append(pids, strconv.Itoa(testbed.StartCommand(b, exec.Command("sleep", "infinity")).PID))
	}
	run := tracetest.StartRecording(b, "--sysroot", sysroot, "-p", strings.Join(pids, ","))
	cpuPercent := measureCPUPercent(b, run)
	run.Signal(b, syscall.SIGINT)
	run.Wait(b) // it reports that no process used ROCm
	return cpuPercent
}

func (c samplerCase) measureUsage(b *testing.B, t *table) {
	workload := testbed.NewestRelease(b).WithPrivateLibraries(b).NewScriptWorkload(b, c.newScript(),
		testbed.WithoutLogs(), testbed.WithPollInterval(2*time.Millisecond), testbed.PauseAt(testbed.PointReady))
	var (
		processes []*testbed.Process
		pids      []string
	)
	for range c.processCount {
		process := workload.Start(b)
		process.WaitForPause(b, testbed.PointReady)
		processes, pids = append(processes, process), append(pids, strconv.Itoa(process.PID))
	}
	baselinePercent := c.measureBaseline(b, workload.Sysroot.Dir)
	run := tracetest.StartRecording(b, "--sysroot", workload.Sysroot.Dir, "-p", strings.Join(pids, ","))
	for _, process := range processes {
		process.Resume(b)
	}
	cpuPercent := measureCPUPercent(b, run)
	recording := run.StopRecording(b)
	for _, process := range processes {
		testbed.RequireNoError(b, syscall.Kill(process.PID, syscall.SIGKILL))
	}

	times, dispatchCount := recording.SumGPUTimes(), uint64(0)
	for _, total := range recording.KernelTotals() {
		dispatchCount += total.Dispatches
	}
	status := "-"
	if c.maxCPUPercent > 0 {
		status = formatStatus(fmt.Sprint("under ", c.maxCPUPercent), cpuPercent-baselinePercent < c.maxCPUPercent)
	}
	t.addRow(c.name, fmt.Sprintf("%.2f", cpuPercent), fmt.Sprintf("%.2f", cpuPercent-baselinePercent), status,
		int(float64(dispatchCount)*float64(c.processCount)/times.Total().Seconds()),
		fmt.Sprintf("%.1f", 100*float64(times.Unknown)/float64(times.Total())))
}
