package bench

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/roctap/roctap/internal/testbed"
)

const memoryLimitBytes = 200e6

// A throughputResult is the cost to a tracer of one thread that makes calls at its maximum rate.
type throughputResult struct {
	callCount       int
	primaryCount    eventCount
	elapsedTime     time.Duration // the generator's wall time
	cpuTime         time.Duration // the tracer's CPU time, from attachment to exit
	peakMemoryBytes int           // the tracer's peak in bytes, including BPF maps
	databasePath    string
}

// runFlood makes about callCount calls, multiplied by -scale, and returns their exact number.
func (g *generator) runFlood(b *testing.B, call callSpec, callCount int) int {
	const callsPerBurst = 1000 // large, so that there are few waits
	burstCount := max(int(*scaleFlag*float64(callCount))/callsPerBurst, 2)
	g.runBursts(b, call, burstCount, callsPerBurst)
	g.totals.launchCount = 0 // launches are probed only with --launch-stacks
	return burstCount * callsPerBurst
}

// measureCopyThroughput is [measureThroughput] for back-to-back copies in a new generator.
func measureCopyThroughput(b *testing.B, t *table, name string, tracer tracer, call callSpec, copyCount int) throughputResult {
	call.workIterations = 0
	g := startGenerator(b, testbed.NewestRelease(b).WithPrivateLibraries(b), baseConfig)
	defer g.stop(b)
	return measureThroughput(b, t, name, g, tracer, call, copyCount)
}

// measureThroughput makes callCount calls in g under tracer, and adds the tracer's counts to the case name of t.
func measureThroughput(b *testing.B, t *table, name string, g *generator, tracer tracer, call callSpec, callCount int) throughputResult {
	s := tracer.start(b, g, call)
	waitForPeakRSS := watchMemory(s.PID)
	startupCPUTime, start := s.readCPUTime(b), time.Now()
	callCount = g.runFlood(b, call, callCount)
	result := throughputResult{callCount: callCount, elapsedTime: time.Since(start), databasePath: s.databasePath}
	mapBytes := sumUnmappedBPFBytes(s.PID)
	counts := s.finish()
	t.addCounts(name, counts)
	result.primaryCount, result.peakMemoryBytes = counts[0], waitForPeakRSS()+mapBytes
	result.cpuTime = s.cmd.ProcessState.UserTime() + s.cmd.ProcessState.SystemTime() - startupCPUTime
	return result
}

func (r throughputResult) copiesPerSecond(d time.Duration) int64 {
	return int64(float64(r.callCount) / d.Seconds())
}

// formatLosses returns two cells: the number of lost items and its target status.
func (r throughputResult) formatLosses() string {
	lostCount := r.primaryCount.expectedCount - r.primaryCount.recordedCount
	return fmt.Sprintf("%d %s\t%s", lostCount, r.primaryCount.metric, formatStatus(0, lostCount == 0))
}

func formatMegabytes(bytes int) string { return fmt.Sprintf("%.0f", float64(bytes)/1e6) }

func getFileSize(b *testing.B, path string) int {
	info, err := os.Stat(path)
	testbed.RequireNoError(b, err)
	return int(info.Size())
}

// BenchmarkBurst records a million calls of the fastest copy function.
func BenchmarkBurst(b *testing.B) {
	t := newTable(b, "Burst: hsa_memory_copy from one thread into record",
		"copies", "issued per second", "lost", "target", "MB with BPF maps", "target", "MB on disk")
	result := measureCopyThroughput(b, t, record.name, record, hsaCopy, 1_000_000)
	t.addRow(humanize.Comma(int64(result.callCount)), humanize.Comma(result.copiesPerSecond(result.elapsedTime)), result.formatLosses(), formatMegabytes(result.peakMemoryBytes),
		formatStatus("under "+formatMegabytes(memoryLimitBytes), result.peakMemoryBytes < memoryLimitBytes), formatMegabytes(getFileSize(b, result.databasePath)))
	t.printResults()
}

// BenchmarkSustained measures how many copies each roctap interface handles per second of its own CPU time.
func BenchmarkSustained(b *testing.B) {
	t := newTable(b, "Sustained: copies per second",
		"case", "issued", "per CPU second", "target", "lost", "target", "MB", "bytes per copy on disk", "target")
	for _, row := range []struct {
		tracer     tracer
		call       callSpec
		copies     int
		rate, disk int64 // targets, or zero
	}{
		{record, hostCopy, 450_000, 150_000, 400},
		{record, pinnedCopy, 300_000, 100_000, 400 + 175},
		{top, hsaCopy, 1_000_000, 1_000_000, 0},
		{serve, hsaCopy, 1_000_000, 1_000_000, 0},
		{library, hsaCopy, 1_000_000, 0, 0},
	} {
		name := row.tracer.name + ", " + row.call.label
		if !isSelected(b, name) {
			continue
		}
		result := measureCopyThroughput(b, t, name, row.tracer, row.call, row.copies)
		rateTarget, disk, diskTarget := "none", "-", "none"
		if row.rate > 0 {
			rateTarget = formatStatus(humanize.Comma(row.rate), result.copiesPerSecond(result.cpuTime) >= row.rate)
		}
		if row.disk > 0 {
			bytesPerCopy := int64(getFileSize(b, result.databasePath) / result.primaryCount.recordedCount)
			disk, diskTarget = fmt.Sprint(bytesPerCopy), formatStatus(row.disk, bytesPerCopy <= row.disk)
		}
		t.addRow(name, humanize.Comma(result.copiesPerSecond(result.elapsedTime)), humanize.Comma(result.copiesPerSecond(result.cpuTime)), rateTarget, result.formatLosses(), formatMegabytes(result.peakMemoryBytes), disk, diskTarget)
	}
	t.printResults()
}
