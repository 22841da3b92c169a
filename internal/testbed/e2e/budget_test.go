package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// The sizes and the count of workloads/flood.c.
const floodCopyBytes, floodLateCopyBytes, floodLateCopyCount = 64, 4096, 10

// newFloodWorkload returns a flood of kind that makes a copy every interval for duration.
func newFloodWorkload(t *testing.T, release testbed.Release, kind string, duration, interval time.Duration) *testbed.Workload {
	t.Helper()
	return release.NewWorkload(t, "flood", testbed.WithoutLogs(), testbed.WithEnv("GPU_FORCE_BLIT_COPY_SIZE=0"),
		testbed.WithArgs(kind, fmt.Sprint(duration.Milliseconds()), fmt.Sprint(interval.Nanoseconds())), testbed.PauseAt(testbed.PointReady, "flooded"))
}

// finishFlood waits for process, a flood, and returns the counts that it printed.
func finishFlood(t *testing.T, process *testbed.Process) (copyCount, allocationCount uint64) {
	t.Helper()
	_, err := fmt.Sscan(process.Wait(t), &copyCount, &allocationCount)
	testbed.RequireNoError(t, err)
	return copyCount, allocationCount
}

// listCoverages returns the readings of [event.CallCoverage] in r.
func listCoverages(r *tracetest.Recording) []event.Reading {
	index := slices.IndexFunc(r.Counters, func(counter event.Counter) bool { return counter.Name == event.CallCoverage })
	if index < 0 {
		return nil
	}
	return r.CounterReadings(r.Counters[index].ID)
}

// waitForExactTracing waits until the one windowed process of run, whose flood has ended, is traced exactly again.
func waitForExactTracing(t *testing.T, run *tracetest.Run) {
	t.Helper()
	floodEnd := ktime.Now()
	run.WaitForRecording(t, "exact tracing to resume", func(r *tracetest.Recording) bool {
		coverages := listCoverages(r)
		return r.Watermark > floodEnd && len(coverages) > 0 && coverages[len(coverages)-1].Value == 1
	})
}

// The accuracy of estimates depends on the scheduler, so package budget tests it on a simulated clock, and BenchmarkFlood measures it.
func TestFloodIsTracedInWindowsWhileOtherProcessStaysExact(t *testing.T) {
	release := testbed.NewestRelease(t)
	flood, neighbor := newFloodWorkload(t, release, "pinned", 2*time.Second, 0), newFloodWorkload(t, release, "host", time.Second, 2*time.Millisecond)
	floodProcess, neighborProcess := startUntilReady(t, flood), startUntilReady(t, neighbor)
	run := tracetest.AttachToWorkload(t, flood, floodProcess.PID, "-p", strconv.Itoa(neighborProcess.PID), "--max-overhead", "0.5%")
	floodProcess.Resume(t)
	neighborProcess.Resume(t)
	floodProcess.WaitForPause(t, "flooded")
	neighborProcess.WaitForPause(t, "flooded")
	waitForExactTracing(t, run)
	floodCopyCount, allocationCount := finishFlood(t, floodProcess)
	neighborCopyCount, _ := finishFlood(t, neighborProcess)
	r := run.FinishRecording(t)

	type callCounts struct{ floodCopies, lateCopies, neighborCopies, allocations uint64 }
	var actual callCounts
	for _, call := range r.Calls {
		switch isFlood := r.Process(call.Thread).PID == floodProcess.PID; {
		case call.IsCopy && isFlood && call.Bytes.Value == floodCopyBytes:
			if actual.floodCopies++; call.Function != "hipMemcpyAsync" || call.Path != event.Engine {
				t.Fatalf("a copy of the flood is %+v, expected hipMemcpyAsync with the path %q", call, event.Engine)
			}
		case call.Weight.IsEstimate() && (!isFlood || call.IsCopy || call.Allocation != nil):
			t.Fatalf("the call %+v has a weight, expected none", call)
		case call.IsCopy && call.Bytes.Value == floodLateCopyBytes:
			actual.lateCopies++
		case call.IsCopy:
			actual.neighborCopies++
		case call.Function == "hipMalloc" && isFlood:
			actual.allocations++
		}
	}
	expected := callCounts{min(actual.floodCopies, floodCopyCount-1), 2 * floodLateCopyCount, neighborCopyCount, allocationCount}
	if actual != expected {
		t.Errorf("the recording has the calls %+v, expected %+v", actual, expected)
	}
	if lostCount := r.CountLosses(event.MissedEnds) + r.CountLosses(event.LostCopies); lostCount != 0 {
		t.Errorf("the recording has %d lost copies, expected none", lostCount)
	}
	coverages := listCoverages(r)
	firstGapEnd := coverages[slices.IndexFunc(coverages, func(reading event.Reading) bool { return reading.Value > 0 })].Time
	for _, sample := range r.WallSamples {
		isInGap := sample.Start > coverages[0].Time.Add(100*time.Millisecond) && sample.End < firstGapEnd
		if isInGap && r.Process(sample.Thread).PID == floodProcess.PID && sample.GPUState == event.GPUIdle {
			t.Errorf("the sample %+v of a gap has an idle GPU, expected an unknown state", sample)
		}
	}

	outputPath := filepath.Join(t.TempDir(), "copies.csv")
	for _, args := range [][]string{{"report"}, {"export", "-f", "csv", "-o", outputPath}} {
		if result := tracetest.Start(t, append(args, run.Prefix+".db")...).Wait(t); !strings.Contains(result.Stdout+result.Stderr, "Estimated: ") {
			t.Errorf("roctap %v returned %v, expected it to mark the totals as estimates", args, result)
		}
	}
}

func TestCallThatOutlastsDetachmentAffectsNoLaterCall(t *testing.T) {
	const longCopyBytes = 1 << 20
	var s testbed.Script
	host, device := s.Alloc(testbed.Pinned, 0, longCopyBytes), s.Alloc(testbed.Device, 0, longCopyBytes)
	blockedStream, idleStream := s.NewStream(0), s.NewStream(0)
	s.MarkReady()
	s.LaunchKernel(testbed.Launch{Kernel: testbed.KernelGEMM, Stream: blockedStream, WaitsForRelease: true}) // blocks the first copy
	s.StartThread(func() {
		s.Repeat(200_000, func() { s.WaitStream(idleStream) })
		s.ReleaseKernels()
	})
	s.Repeat(2, func() { // both copies have the same stack pointer and return address
		s.Copy(testbed.Copy{Function: "hipMemcpyWithStream", Dst: device, Src: host, Stream: blockedStream})
		s.JoinThreads()
		s.Pause("copied")
	})
	w := testbed.NewestRelease(t).NewScriptWorkload(t, &s, testbed.WithoutLogs(), testbed.PauseAt(testbed.PointReady, "copied"))
	process := startUntilReady(t, w)
	run := tracetest.AttachToWorkload(t, w, process.PID, "--max-overhead=2")
	process.Resume(t)
	process.WaitForPause(t, "copied")
	waitForExactTracing(t, run)
	resumeTime := ktime.Now()
	process.Wait(t)
	r := run.FinishRecording(t)

	lateCopies := slices.DeleteFunc(r.Copies(), func(call event.Call) bool { return call.End < resumeTime })
	if len(lateCopies) != 1 || lateCopies[0].Start < resumeTime || lateCopies[0].Weight.IsEstimate() || r.CountLosses(event.MissedEnds) != 0 {
		t.Errorf("the copies that end after %d are %+v, with the losses %+v; expected one exact copy that starts then, and no loss",
			resumeTime, lateCopies, r.Losses)
	}
}

func TestServeLimitsOverheadOfAllProcessesByDefault(t *testing.T) {
	if !ensureIsolated(t) {
		return
	}
	release := testbed.NewestRelease(t).WithPrivateLibraries(t)
	flood, neighbor := newFloodWorkload(t, release, "host", time.Hour, 0), newFloodWorkload(t, release, "host", 0, 0)
	floodProcess, neighborProcess := startUntilReady(t, flood), startUntilReady(t, neighbor)
	server := waitForServer(t, tracetest.Start(t, "serve", loopbackListenFlag, "--sysroot", flood.Sysroot.Dir))
	floodProcess.Resume(t)
	server.WaitForStderr(t, "exceeded the overhead budget of 2%")
	tracetest.WaitForNoProbe(t, floodProcess.PID, release.HIP, "hipMemcpy")
	tracetest.WaitForProbe(t, floodProcess.PID, release.HIP, "hipMalloc")
	tracetest.WaitForProbe(t, neighborProcess.PID, release.HIP, "hipMemcpy")
	tracetest.WaitUntil(t, "a coverage between 0 and 1", func() bool {
		coverage := server.sumMetric("roctap_call_coverage_ratio")
		return coverage > 0 && coverage < 1
	})
	testbed.RequireNoError(t, syscall.Kill(floodProcess.PID, syscall.SIGKILL))
	tracetest.WaitUntil(t, "a coverage of 1", func() bool { return server.sumMetric("roctap_call_coverage_ratio") == 1 })
}
