package bench

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// scaleDuration returns duration multiplied by -scale.
func scaleDuration(duration time.Duration) time.Duration {
	return time.Duration(float64(duration) * *scaleFlag)
}

// A floodPair is two identical generators that alternate on one CPU in batches of a few milliseconds, so that the host's noise affects
// both equally. Only subject is traced. It runs most of the batches, so that its calls remain a flood.
type floodPair struct {
	subject, reference *generator
	call               callSpec
	burstCount         int // per batch
}

// timeBatch returns the time of the calls of one batch in g. It excludes their waits, which depend on the simulator's polling.
func (p *floodPair) timeBatch(b *testing.B, g *generator) time.Duration {
	return time.Duration(g.runBursts(b, p.call, p.burstCount, callsPerBurst) * float64(p.burstCount*callsPerBurst))
}

// measureTimeRatio runs batches for duration, and returns the mean time of the subject's batches over that of the reference's.
// A median would ignore the windows.
func (p *floodPair) measureTimeRatio(b *testing.B, duration time.Duration) float64 {
	const subjectBatchCount = 4 // for each batch of the reference
	var subjectTime, referenceTime time.Duration
	for start := time.Now(); time.Since(start) < duration; {
		for range subjectBatchCount {
			subjectTime += p.timeBatch(b, p.subject)
		}
		referenceTime += p.timeBatch(b, p.reference)
	}
	return float64(subjectTime) / float64(subjectBatchCount*referenceTime)
}

// BenchmarkFlood measures how `roctap serve` with its default flags slows a flood of tiny copies, including the start of the
// flood, which is traced exactly. Untraced phases cancel any difference between the two generators.
func BenchmarkFlood(b *testing.B) {
	const maxSlowdownPercent, batchDuration = 5, 2 * time.Millisecond
	floodDuration, release := scaleDuration(6*time.Second), testbed.NewestRelease(b)
	t := newTable(b, fmt.Sprintf("Flood: %v of copies under serve, on %s", floodDuration, release.Name),
		"case", "untraced copies per second", "% slower", "range of the rounds", "target")
	spacedCopy, spacedPinnedCopy := hostCopy, pinnedCopy
	spacedPinnedCopy.workIterations = 40_000 // at a higher rate, the wake-ups of HIP's completion thread vary by more than the target
	spacedCopy.label, spacedCopy.workIterations = "hipMemcpy between computations", 20_000
	for _, call := range []callSpec{hostCopy, spacedPinnedCopy, spacedCopy} {
		if !isSelected(b, call.label) {
			continue
		}
		startPrivateGenerator := func() *generator { return startGenerator(b, release.WithPrivateLibraries(b), baseConfig) }
		pair := floodPair{subject: startPrivateGenerator(), reference: startPrivateGenerator(), call: call, burstCount: 100}
		for range 3 { // the time of a batch has a constant term
			pair.burstCount = max(pair.burstCount*int(batchDuration)/int(pair.timeBatch(b, pair.reference)), 2)
		}
		copyRate := float64(pair.burstCount*callsPerBurst) / pair.timeBatch(b, pair.reference).Seconds()

		var slowdowns []float64
		untracedRatio := pair.measureTimeRatio(b, floodDuration/6)
		for range *roundsFlag {
			server, _ := startServe(b, pair.subject)
			pair.subject.moveToOtherCPUs(b, server.PID)
			tracedRatio, previousUntracedRatio := pair.measureTimeRatio(b, floodDuration), untracedRatio
			server.WaitForStderr(b, "exceeded the overhead budget")
			server.interrupt(b)
			untracedRatio = pair.measureTimeRatio(b, floodDuration/6)
			slowdowns = append(slowdowns, 100*(2*tracedRatio/(previousUntracedRatio+untracedRatio)-1))
		}
		t.addRow(call.label, int(copyRate), fmt.Sprintf("%.1f", computeMedian(slowdowns)), fmt.Sprintf("%.1f to %.1f", slices.Min(slowdowns), slices.Max(slowdowns)),
			formatStatus(fmt.Sprint("under ", maxSlowdownPercent), computeMedian(slowdowns) < maxSlowdownPercent))
		pair.subject.stop(b)
		pair.reference.stop(b)
	}
	t.printResults()
}

// newFloodWorkload returns workloads/flood.c, which makes a copy of kind every interval for duration, or back to back if interval is zero.
func newFloodWorkload(b *testing.B, release testbed.Release, kind string, duration, interval time.Duration) *testbed.Workload {
	return release.NewWorkload(b, "flood", testbed.WithoutLogs(), testbed.WithEnv(disableBlitCopies),
		testbed.WithArgs(kind, fmt.Sprint(duration.Milliseconds()), fmt.Sprint(interval.Nanoseconds())), testbed.PauseAt(testbed.PointReady, "flooded"))
}

// BenchmarkWindows measures how soon `roctap serve` detaches the probes of a flood, and how close its estimate of the copies is.
// It also counts the copies of another process, which must stay exact.
func BenchmarkWindows(b *testing.B) {
	const maxDelay, neighborInterval = 200 * time.Millisecond, 50 * time.Millisecond
	floodDuration, release := scaleDuration(4*time.Second), testbed.NewestRelease(b).WithPrivateLibraries(b)
	t := newTable(b, fmt.Sprintf("Windows: %v of copies under serve, on %s", floodDuration, release.Name),
		"case", "ms to detach", "target", "estimate / actual", "marked as", "lost by another process", "target")
	neighbor := startGenerator(b, release, baseConfig)
	defer neighbor.stop(b)
	for _, flood := range []struct {
		name, kind string
		interval   time.Duration
	}{{"host to host", "host", 0}, {"pinned", "pinned", 0}, {"50,000 per second", "host", 20 * time.Microsecond}} {
		if !isSelected(b, flood.name) {
			continue
		}
		process := newFloodWorkload(b, release, flood.kind, floodDuration, flood.interval).Start(b)
		process.WaitForPause(b, testbed.PointReady)
		placement := &generator{pid: process.PID}
		placement.reserveCPU(b)
		placement.moveToOtherCPUs(b, neighbor.pid)
		server, address := startServe(b, neighbor, "-p", strconv.Itoa(process.PID))
		placement.moveToOtherCPUs(b, server.PID)
		neighbor.totals = callTotals{}

		start := time.Now()
		process.Resume(b)
		tracetest.WaitForNoProbe(b, process.PID, release.HIP, hostCopy.function)
		delay := time.Since(start)
		for ; time.Since(start) < floodDuration; time.Sleep(neighborInterval) {
			neighbor.runBursts(b, hostCopy, 2, callsPerBurst)
		}
		process.WaitForPause(b, "flooded")
		time.Sleep(time.Second) // the longest time for which a copy is buffered
		metrics := scrapeMetrics(b, address)
		neighborCount := sumMatches(b, `(?m)^roctap_copies_total.*"generator.* (\S+)$`, metrics)
		estimatedCount := sumMatches(b, `(?m)^roctap_copies_total.* (\S+)$`, metrics) - neighborCount
		actualCount := sumMatches(b, `(?m)^(\d+) \d+$`, process.Wait(b))
		server.interrupt(b)

		marking, lostCount := "estimate", neighbor.totals.copyCount-neighborCount
		if sumMatches(b, `process (\d+) .* lower bounds`, server.wait(b).Stderr) == process.PID {
			marking = "lower bound"
		}
		t.addRow(flood.name, delay.Milliseconds(), formatStatus(fmt.Sprint("under ", maxDelay.Milliseconds()), delay < maxDelay),
			fmt.Sprintf("%.2f", float64(estimatedCount)/float64(actualCount)), marking, lostCount, formatStatus(0, lostCount == 0))
	}
	t.printResults()
}

// measureBystanderForks runs processCount floods, under `roctap serve` if isTraced is set, and returns the mean microseconds of
// the forks of an untraced process meanwhile.
func measureBystanderForks(b *testing.B, release testbed.Release, processCount int, isTraced bool) float64 {
	workload := newFloodWorkload(b, release, "pinned", scaleDuration(2*time.Second), 0)
	var floods []*testbed.Process
	var pidFlags []string
	for range processCount {
		process := workload.Start(b)
		process.WaitForPause(b, testbed.PointReady)
		floods, pidFlags = append(floods, process), append(pidFlags, "-p", strconv.Itoa(process.PID))
	}
	bystander := release.NewProgram(b, release.Build(b, "testdata/bystander.c")).Start(b)
	bystander.WaitForPause(b, testbed.PointReady)
	// With a CPU of its own, the bystander waits for roctap's locks, and not for the scheduler.
	placement := &generator{pid: bystander.PID}
	placement.reserveCPU(b)
	if isTraced {
		server, _ := startServe(b, &generator{pid: floods[0].PID, sysroot: workload.Sysroot.Dir}, pidFlags[2:]...)
		placement.moveToOtherCPUs(b, server.PID)
		defer server.wait(b) // it exits with its targets
	}
	for _, process := range floods {
		placement.moveToOtherCPUs(b, process.PID)
		process.Resume(b)
	}
	bystander.Resume(b)
	for _, process := range floods {
		process.WaitForPause(b, "flooded")
	}
	microseconds := parseMicroseconds(b, bystander.Wait(b))
	for _, process := range floods {
		process.Wait(b)
	}
	return microseconds
}

// BenchmarkSwitching measures the forks of an untraced bystander while `roctap serve` switches the probes of flooding processes.
func BenchmarkSwitching(b *testing.B) {
	const maxSlowdownRatio = 1.25
	testbed.RequireRoot(b)
	release := testbed.NewestRelease(b).WithPrivateLibraries(b)
	t := newTable(b, "Switching: µs per fork of a bystander, on "+release.Name, "case", "untraced", "traced", "ratio", "target")
	for _, processCount := range []int{1, 4} { // 4 reach the maximum switching rate
		name := fmt.Sprint(processCount, " flooding")
		if !isSelected(b, name) {
			continue
		}
		var forkTimes [2][]float64 // untraced, traced
		for range *roundsFlag {
			for i, isTraced := range []bool{false, true} {
				forkTimes[i] = append(forkTimes[i], measureBystanderForks(b, release, processCount, isTraced))
			}
		}
		t.addRow(name, formatSlowdown(forkTimes, maxSlowdownRatio))
	}
	t.printResults()
}
