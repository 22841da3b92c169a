package e2e

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// hsaBlitSymbol is the symbol that roctap gives to HSA's own kernels, which have none.
const hsaBlitSymbol = "[HSA blit kernel]"

// kernelKey is a kernel on a GPU. An empty symbol is an unknown kernel.
type kernelKey struct {
	gpu    agents.ID
	symbol string
}

// kernelRun is a recording, with the dispatches that the simulator completed during it.
type kernelRun struct {
	*tracetest.Recording
	expectedDispatches []testbed.Dispatch
	workload           *testbed.Workload
	gpus               []agents.ID // by the index in a dispatch
}

func newKernelRun(recording *tracetest.Recording, w *testbed.Workload, expected []testbed.Dispatch) kernelRun {
	run := kernelRun{Recording: recording, expectedDispatches: expected, workload: w}
	for _, gpu := range agents.List(recording.Recording.Agents).OfType(agents.GPU) {
		run.gpus = append(run.gpus, gpu.ID)
	}
	return run
}

// forEachKernelRelease runs test in parallel on each release that can run the kernel workload.
func forEachKernelRelease(t *testing.T, test func(*testing.T, testbed.Release)) {
	t.Helper()
	for _, release := range testbed.RequireReleases(t)[1:] {
		t.Run(release.Name, func(t *testing.T) {
			t.Parallel()
			test(t, release)
		})
	}
}

// recordKernels records script, which has PointReady, either from its launch or from that point. It keeps the workload alive
// until the recording accounts for every dispatch, since a process's last dispatches can otherwise be missed.
func recordKernels(t *testing.T, release testbed.Release, script *testbed.Script, isLaunched bool, options ...testbed.Option) kernelRun {
	t.Helper()
	if !isLaunched {
		return attachToKernels(t, release.NewScriptWorkload(t, script, append(slices.Clip(options), testbed.PauseAt(testbed.PointReady, pointCompleted))...), 0)
	}
	w := release.NewScriptWorkload(t, script, append(slices.Clip(options), testbed.PauseAt(pointCompleted))...)
	run := tracetest.LaunchWorkload(t, w)
	run.WaitForPause(t, pointCompleted)
	expected := w.ReadDispatches(t)
	waitForDispatches(t, run, len(expected))
	return newKernelRun(run.FinishRecording(t), w, expected)
}

// attachToKernels records w from PointReady until pointCompleted, and until the recording has minDispatchCount dispatches.
func attachToKernels(t *testing.T, w *testbed.Workload, minDispatchCount int) kernelRun {
	t.Helper()
	process := startUntilReady(t, w)
	earlierDispatchCount := len(w.ReadDispatches(t))
	run := tracetest.AttachToWorkload(t, w, process.PID)
	process.Resume(t)
	process.WaitForPause(t, pointCompleted)
	expected := w.ReadDispatches(t)[earlierDispatchCount:]
	waitForDispatches(t, run, max(len(expected), minDispatchCount))
	process.Wait(t)
	return newKernelRun(run.FinishRecording(t), w, expected)
}

// waitForDispatches waits until run has recorded or lost at least dispatchCount dispatches.
func waitForDispatches(t *testing.T, run *tracetest.Run, dispatchCount int) {
	t.Helper()
	run.WaitForRecording(t, fmt.Sprintf("%d dispatches are recorded or lost", dispatchCount), func(r *tracetest.Recording) bool {
		return countAllDispatches(r) >= uint64(dispatchCount)
	})
}

func countAllDispatches(r *tracetest.Recording) uint64 {
	dispatchCount := r.CountLosses(event.LostDispatches)
	for _, total := range r.KernelTotals() {
		dispatchCount += total.Dispatches
	}
	return dispatchCount
}

// countRecordedDispatches returns the number of recorded dispatches of each kernel that has any.
func (r kernelRun) countRecordedDispatches() map[kernelKey]uint64 {
	counts := map[kernelKey]uint64{}
	for _, activity := range r.GPUActivities {
		for _, share := range activity.Kernels {
			if share.Dispatches > 0 {
				counts[kernelKey{activity.GPU.Value, share.Kernel.Symbol}] += share.Dispatches
			}
		}
	}
	return counts
}

// countExpectedDispatches returns the number of logged dispatches of each kernel.
func (r kernelRun) countExpectedDispatches() map[kernelKey]uint64 {
	counts := map[kernelKey]uint64{}
	for _, dispatch := range r.expectedDispatches {
		counts[kernelKey{r.gpus[dispatch.GPU], cmp.Or(string(dispatch.Kernel), hsaBlitSymbol)}]++
	}
	return counts
}

func (r kernelRun) assertExactCounts(t *testing.T) {
	t.Helper()
	if diff, lostCount := gocmp.Diff(r.countExpectedDispatches(), r.countRecordedDispatches()), r.CountLosses(event.LostDispatches); diff != "" || lostCount > 0 {
		t.Errorf("the dispatch counts differ (-log +recording), with %d lost, expected 0; notices %+v:\n%s", lostCount, r.Notices, diff)
	}
}

// assertNoWrongCount checks that no kernel has more dispatches than the log, and that unknown and lost dispatches account for the remainder.
func (r kernelRun) assertNoWrongCount(t *testing.T) {
	t.Helper()
	expected := r.countExpectedDispatches()
	for key, actualCount := range r.countRecordedDispatches() {
		if key.symbol != "" && actualCount > expected[key] {
			t.Errorf("kernel %v has %d dispatches, expected at most %d", key, actualCount, expected[key])
		}
	}
	if actualCount := countAllDispatches(r.Recording); actualCount < uint64(len(r.expectedDispatches)) {
		t.Errorf("%d dispatches are recorded or lost, expected at least %d", actualCount, len(r.expectedDispatches))
	}
}

// assertSampledTime checks that actual, the sampled time of name in r, equals expected within five standard errors. The time
// that r reports as unknown, as it does after a stall of the sampler, may be missing from actual.
func assertSampledTime(t *testing.T, r *tracetest.Recording, name string, actual, expected time.Duration) {
	t.Helper()
	const maxSampleWeight = 20 * time.Millisecond // twice the period, which allows for a loaded machine
	times := r.SumGPUTimes()
	tolerance := time.Duration(5 * math.Sqrt(float64(max(expected, maxSampleWeight))*float64(maxSampleWeight)))
	if actual > expected+tolerance || actual+times.Unknown < expected-tolerance {
		t.Errorf("the sampled time of %s is %v, expected %v within %v; all times %+v", name, actual, expected, tolerance, times)
	}
	t.Logf("%s: sampled %v, actual %v; unknown %v", name, actual, expected, times.Unknown)
}

// assertKernelTimes calls [assertSampledTime] for each kernel in the log.
func (r kernelRun) assertKernelTimes(t *testing.T) {
	t.Helper()
	actual, expected := map[string]time.Duration{}, map[string]time.Duration{}
	for _, total := range r.KernelTotals() {
		actual[total.Kernel.Symbol] += total.Time
	}
	for _, dispatch := range slices.DeleteFunc(slices.Clone(r.expectedDispatches), testbed.Dispatch.IsBlit) {
		expected[string(dispatch.Kernel)] += dispatch.Duration()
	}
	for symbol, duration := range expected {
		assertSampledTime(t, r.Recording, symbol, actual[symbol], duration)
	}
}
