package bench

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// BenchmarkForkPool measures how `roctap record` slows the forks of a process that starts a pool of workers, and those
// of an untraced bystander meanwhile. It also counts the copies of another traced job, which starts after the pool.
func BenchmarkForkPool(b *testing.B) {
	const poolLimit, bystanderLimit = 2, 1.25
	release := testbed.NewestRelease(b).WithPrivateLibraries(b)
	t := newTable(b, "Fork pool: µs per fork, on "+release.Name,
		"case", "untraced", "traced", "ratio", "target", "bystander, untraced", "traced", "ratio", "target")
	for _, forkOrder := range []string{"after", "before"} {
		for _, workerCount := range []int{64, 256, 1024} {
			name := fmt.Sprintf("%d workers %s initialization", workerCount, forkOrder)
			if !isSelected(b, name) {
				continue
			}
			var poolTimes, bystanderTimes [2][]float64 // untraced, traced
			for range *roundsFlag {
				for i, isTraced := range []bool{false, true} {
					result := runForkPool(b, release, forkOrder, workerCount, isTraced)
					poolTimes[i] = append(poolTimes[i], result.poolMicroseconds)
					bystanderTimes[i] = append(bystanderTimes[i], result.bystanderMicroseconds)
					t.addCounts(name, result.counts)
				}
			}
			t.addRow(name, formatSlowdown(poolTimes, poolLimit), formatSlowdown(bystanderTimes, bystanderLimit))
		}
	}
	t.printResults()
}

// formatSlowdown returns four cells: the medians of the untraced and the traced times, their ratio, and its status.
func formatSlowdown(times [2][]float64, maxRatio float64) string {
	untracedMedian, tracedMedian := computeMedian(times[0]), computeMedian(times[1])
	return fmt.Sprintf("%.0f\t%.0f\t%.2f\t%s", untracedMedian, tracedMedian, tracedMedian/untracedMedian,
		formatStatus(fmt.Sprint("at most ", maxRatio), tracedMedian <= maxRatio*untracedMedian))
}

type forkPoolResult struct {
	poolMicroseconds, bystanderMicroseconds float64 // the mean duration of a fork
	counts                                  []eventCount
}

func runForkPool(b *testing.B, release testbed.Release, forkOrder string, workerCount int, isTraced bool) (result forkPoolResult) {
	// The bystander keeps running after the last fork, so that it also overlaps any work that roctap has deferred.
	const bystanderExtraTime = 250 * time.Millisecond
	workload := release.NewWorkload(b, "forkpool", testbed.WithArgs(forkOrder, strconv.Itoa(workerCount), "idle"),
		testbed.PauseAt(testbed.PointReady, "forked"))
	pool, bystander := workload.Start(b), release.NewProgram(b, release.Build(b, "testdata/bystander.c")).Start(b)
	pool.WaitForPause(b, testbed.PointReady)
	bystander.WaitForPause(b, testbed.PointReady)
	var run *tracetest.Run
	if isTraced {
		run = tracetest.AttachToWorkload(b, workload, pool.PID)
	}

	bystander.Resume(b)
	pool.Resume(b)
	pool.WaitForPause(b, "forked")
	time.Sleep(bystanderExtraTime)
	result.bystanderMicroseconds = parseMicroseconds(b, bystander.Wait(b))
	if isTraced {
		result.counts = []eventCount{recordOtherJob(b, release)}
	}
	result.poolMicroseconds = parseMicroseconds(b, pool.Wait(b)) / float64(workerCount)
	if isTraced {
		run.FinishRecording(b)
	}
	return result
}

// recordOtherJob attaches a second roctap to a new process that maps the same library files, and counts its copies.
func recordOtherJob(b *testing.B, release testbed.Release) eventCount {
	workload := release.NewWorkload(b, "forkpool", testbed.WithArgs("before", "1", "copy"), testbed.PauseAt("working"))
	process := workload.Start(b)
	process.WaitForPause(b, "working")
	run := tracetest.AttachToWorkload(b, workload, process.PID)
	process.Wait(b)
	return eventCount{"copies of the other job", len(run.FinishRecording(b).Copies()), len(workload.ReadCopies(b))}
}

// parseMicroseconds converts output, which is a number of nanoseconds.
func parseMicroseconds(b *testing.B, output string) float64 {
	nanoseconds, err := strconv.ParseFloat(strings.TrimSpace(output), 64)
	testbed.RequireNoError(b, err)
	return nanoseconds / 1e3
}
