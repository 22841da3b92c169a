package bench

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/roctap/roctap/internal/testbed"
)

// BenchmarkProgram measures the slowdown by `roctap record` of a compute-bound program that makes 2,000 copies per
// second, and roctap's own CPU usage meanwhile.
//
// A virtual machine's speed varies by far more than the 1% target. So two identical generators alternate on one CPU
// with the same fixed work, and only one is traced. Then they swap roles, which cancels any difference between them.
func BenchmarkProgram(b *testing.B) {
	const period, maxSlowdownPercent, maxCPUPercent = time.Second / 2000, 1, 4
	release := testbed.NewestRelease(b).WithPrivateLibraries(b)
	generators := [2]*generator{startGenerator(b, release, baseConfig), startGenerator(b, release, baseConfig)}
	step := pinnedCopy
	step.workIterations = 100_000
	for range 2 { // two iterations, because the copy's time does not scale with workIterations
		step.workIterations = int(float64(step.workIterations) * float64(period) / generators[0].measurePhase(b, []callSpec{step}, 0)[0])
	}

	t := newTable(b, "Program: 2,000 pinned copies per second in a compute-bound loop, on "+release.Name,
		"% slower", "range of the rounds", "target", "roctap's own % of a core", "target")
	var slowdowns, cpuPercentages []float64
	for range *roundsFlag {
		ratioProduct := 1.0
		for i, tracedGenerator := range generators {
			s := record.start(b, tracedGenerator)
			tracedGenerator.warmUp(b, step)
			var ratios []float64
			for start := time.Now(); len(ratios) < 3 || time.Since(start) < 8**phaseFlag; {
				ratios = append(ratios, tracedGenerator.runBatch(b, step)/generators[1-i].runBatch(b, step))
			}
			// The traced generator runs alone, since the samplers and the reader would also use the time of the other's batches.
			startTime, startCPUTime := time.Now(), s.readCPUTime(b)
			tracedGenerator.runBursts(b, step, 2+int(4**phaseFlag/period)/callsPerBurst, callsPerBurst)
			cpuPercentages = append(cpuPercentages, 100*float64(s.readCPUTime(b)-startCPUTime)/float64(time.Since(startTime)))
			t.addCounts(record.name, s.finish())
			ratioProduct *= computeMedian(ratios)
		}
		slowdowns = append(slowdowns, 100*(math.Sqrt(ratioProduct)-1))
	}
	t.addRow(fmt.Sprintf("%.2f", computeMedian(slowdowns)), fmt.Sprintf("%.2f to %.2f", slices.Min(slowdowns), slices.Max(slowdowns)),
		formatStatus(fmt.Sprint("under ", maxSlowdownPercent), computeMedian(slowdowns) < maxSlowdownPercent),
		fmt.Sprintf("%.1f", computeMedian(cpuPercentages)), formatStatus(fmt.Sprint("under ", maxCPUPercent), computeMedian(cpuPercentages) < maxCPUPercent))
	t.printResults()
	for _, instance := range generators {
		instance.stop(b)
	}
}

// BenchmarkStartup times each tracer from its start until its probes are attached to a running process.
func BenchmarkStartup(b *testing.B) {
	const maxStartupMs = 300 // milliseconds
	t := newTable(b, "Startup: milliseconds to attach", "case", "bpftrace", "roctap", "target")
	for _, release := range testbed.RequireReleases(b) {
		g := startGenerator(b, release.WithPrivateLibraries(b), baseConfig)
		roctapTracers := slices.DeleteFunc([]tracer{record, top, serve, library}, func(t tracer) bool {
			// The release affects every interface equally.
			return !isSelected(b, release.Name+", "+t.name) || t.name != record.name && release.Name != testbed.NewestRelease(b).Name
		})
		milliseconds := map[string][]float64{}
		for range *roundsFlag {
			for _, tracer := range append(roctapTracers, bpftrace) {
				s := tracer.start(b, g, pinnedCopy)
				g.runBatch(b, pinnedCopy) // verifies that the probes were attached
				t.addCounts(release.Name+", "+tracer.name, s.finish())
				milliseconds[tracer.name] = append(milliseconds[tracer.name], 1e3*s.startupTime.Seconds())
			}
		}
		for _, tracer := range roctapTracers {
			startupMs, referenceMs := computeMedian(milliseconds[tracer.name]), computeMedian(milliseconds[bpftrace.name])
			t.addRow(release.Name+", "+tracer.name, math.Round(referenceMs), math.Round(startupMs),
				formatStatus(fmt.Sprint("under bpftrace and ", maxStartupMs), startupMs < min(maxStartupMs, referenceMs)))
		}
		g.stop(b)
	}
	t.printResults()
}
