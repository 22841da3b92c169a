package bench

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/roctap/roctap/internal/testbed"
)

// A comparison measures the overhead of each of tracers on each of calls.
type comparison struct {
	name    string
	release testbed.Release
	config  generatorConfig
	calls   []callSpec
	tracers []tracer

	// Nanoseconds per call in each round.
	untracedTimes map[callSpec][]float64
	addedTimes    map[string]map[callSpec][]float64 // by the tracer's name
}

// measure times the calls in one process, untraced and under each tracer in turn, for -rounds rounds.
func (m *comparison) measure(b *testing.B, t *table) {
	m.untracedTimes, m.addedTimes = map[callSpec][]float64{}, map[string]map[callSpec][]float64{}
	generators := map[generatorConfig]*generator{}
	for _, tracer := range m.tracers {
		m.addedTimes[tracer.name] = map[callSpec][]float64{}
	}
	for range *roundsFlag {
		for _, tracer := range m.tracers {
			config := m.config
			if config.framePointers = tracer.framePointers; generators[config] == nil {
				generators[config] = startGenerator(b, m.release.WithPrivateLibraries(b), config)
			}
			untracedTimes, addedTimes, counts := measureRound(b, generators[config], tracer, m.calls)
			t.addCounts(m.name+", "+tracer.name, counts)
			for i, call := range m.calls {
				m.untracedTimes[call] = append(m.untracedTimes[call], untracedTimes[i])
				m.addedTimes[tracer.name][call] = append(m.addedTimes[tracer.name][call], addedTimes[i])
			}
		}
	}
	for _, g := range generators {
		g.stop(b)
	}
}

// measureRound returns nanoseconds per call for each of calls. addedTimes is the traced phase minus the mean of the
// untraced phases before and after it, which cancels drift.
func measureRound(b *testing.B, g *generator, tracer tracer, calls []callSpec) (untracedTimes, addedTimes []float64, counts []eventCount) {
	untracedBefore := g.measurePhase(b, calls, *phaseFlag/3)
	session := tracer.start(b, g, calls...)
	g.warmUp(b, calls...)
	session.waitUntilIdle(b)
	tracedTimes := g.measurePhase(b, calls, *phaseFlag)
	counts = session.finish()
	untracedAfter := g.measurePhase(b, calls, *phaseFlag/3)
	for i := range calls {
		untracedTimes = append(untracedTimes, (untracedBefore[i]+untracedAfter[i])/2)
		addedTimes = append(addedTimes, tracedTimes[i]-untracedTimes[i])
	}
	return untracedTimes, addedTimes, counts
}

// formatMicroseconds formats the median of nanoseconds in microseconds, or "-" if there are no values.
func formatMicroseconds(nanoseconds []float64) string {
	if len(nanoseconds) == 0 {
		return "-"
	}
	return fmt.Sprintf("%.2f", computeMedian(nanoseconds)/1e3)
}

// baselineLimit is the target for roctap's overhead on a copy from C, as a multiple of the cost of the traps.
const baselineLimit = 1.6

// getTargetSpeedup returns the minimum ratio of bpftrace's overhead to roctap's on call, or 0 if there is no target.
func (m *comparison) getTargetSpeedup(call callSpec) float64 {
	switch {
	case call.bytes == 0 || m.config.pythonPath != "":
		return 0
	case m.release.Name != "rocm7" && call != hsaCopy:
		return map[callSpec]float64{pinnedCopy: 2.5, hostCopy: 2}[call]
	}
	return map[callSpec]float64{pinnedCopy: 3, hsaCopy: 3.5, hostCopy: 3}[call]
}

// runComparisons prints the overhead in each of comparisons, and then roctap's ratios to bpftrace and to the baseline.
func runComparisons(b *testing.B, title string, comparisons []comparison) {
	timeTable := newTable(b, title+": microseconds added per call",
		"case", "call", "untraced", bpftraceFP.name, bpftrace.name, perf.name, baseline.name, "roctap")
	timeTable.addNote("bpftrace/fp: on the generator built with frame pointers, where it can unwind. The targets are relative to it.")
	timeTable.addNote("bpftrace: on the build without them, where it cannot. All other tracers run on that build, as does Python.")
	timeTable.addNote("untraced: for pinned copies from C, it includes the arithmetic between calls.")
	timeTable.addNote("Each pinned copy has a nested HSA call: the generators run with " + disableBlitCopies + ".")
	ratioTable := newTable(b, title+": roctap's ratios, with the range of the rounds",
		"case", "call", "to bpftrace/fp", "target", "to bpftrace", "to baseline", "target")
	for _, m := range comparisons {
		if !isSelected(b, m.name) {
			continue
		}
		m.measure(b, timeTable)
		for _, call := range m.calls {
			getAddedTimes := func(t tracer) []float64 { return m.addedTimes[t.name][call] }
			subjectTimes := getAddedTimes(m.tracers[len(m.tracers)-1])
			timeTable.addRow(m.name, call.label, formatMicroseconds(m.untracedTimes[call]),
				formatMicroseconds(getAddedTimes(bpftraceFP)), formatMicroseconds(getAddedTimes(bpftrace)),
				formatMicroseconds(getAddedTimes(perf)), formatMicroseconds(getAddedTimes(baseline)), formatMicroseconds(subjectTimes))

			referenceTimes := getAddedTimes(bpftraceFP)
			if m.config.pythonPath != "" {
				referenceTimes = getAddedTimes(bpftrace)
			}
			targets := [2]string{"none", "none"}
			if speedup := m.getTargetSpeedup(call); speedup > 0 {
				targets[0] = formatRatioStatus(fmt.Sprintf("1/%g", speedup), 1/speedup, subjectTimes, referenceTimes)
			}
			if call.bytes > 0 && m.config.pythonPath == "" {
				targets[1] = formatRatioStatus(fmt.Sprint(baselineLimit), baselineLimit, subjectTimes, getAddedTimes(baseline))
			}
			ratioTable.addRow(m.name, call.label,
				formatRatio(subjectTimes, getAddedTimes(bpftraceFP)), targets[0],
				formatRatio(subjectTimes, getAddedTimes(bpftrace)), formatRatio(subjectTimes, getAddedTimes(baseline)), targets[1])
		}
	}
	timeTable.printResults()
	ratioTable.printResults()
}

func formatRatioStatus(target string, maxRatio float64, subjectTimes, referenceTimes []float64) string {
	if min(computeMedian(subjectTimes), computeMedian(referenceTimes)) <= 0 {
		return target + ": too noisy"
	}
	return formatStatus(target, computeMedian(subjectTimes) <= maxRatio*computeMedian(referenceTimes))
}

func formatRatio(subjectTimes, referenceTimes []float64) string {
	if len(referenceTimes) == 0 {
		return "-"
	}
	var roundRatios []float64
	for round := range subjectTimes {
		roundRatios = append(roundRatios, subjectTimes[round]/referenceTimes[round])
	}
	return fmt.Sprintf("%.2f (%.2f to %.2f)", computeMedian(subjectTimes)/computeMedian(referenceTimes), slices.Min(roundRatios), slices.Max(roundRatios))
}

// BenchmarkCalls is the base case: `roctap record` on the C generator with one thread and one stack of 30 frames.
func BenchmarkCalls(b *testing.B) {
	var comparisons []comparison
	for _, release := range testbed.RequireReleases(b) {
		comparisons = append(comparisons, comparison{
			name: release.Name, release: release, config: baseConfig,
			calls:   []callSpec{pinnedCopy, hsaCopy, hostCopy, idleWait},
			tracers: []tracer{bpftraceFP, bpftrace, perf, baseline, record},
		})
	}
	runComparisons(b, "Calls", comparisons)
}

// BenchmarkInputs varies one parameter at a time of the base case's pinned copy, on the newest release.
func BenchmarkInputs(b *testing.B) {
	release := testbed.NewestRelease(b)
	newVariant := func(name string, config generatorConfig, referenceTracer, roctap tracer) comparison {
		config.stackDepth, config.stackCount, config.threadCount = cmp.Or(config.stackDepth, baseConfig.stackDepth), cmp.Or(config.stackCount, 1), cmp.Or(config.threadCount, 1)
		return comparison{name: name, release: release, config: config, calls: []callSpec{pinnedCopy}, tracers: []tracer{referenceTracer, baseline, roctap}}
	}
	comparisons := []comparison{
		newVariant("64 threads", generatorConfig{threadCount: 64}, bpftraceFP, record),
		newVariant("10,000 stacks", generatorConfig{stackCount: 10_000}, bpftraceFP, record),
		newVariant("1 frame", generatorConfig{stackDepth: 1}, bpftraceFP, record),
		newVariant("200 frames", generatorConfig{stackDepth: 200}, bpftraceFP, record),
		newVariant("top", generatorConfig{}, bpftraceFP, top),
		newVariant("serve", generatorConfig{}, bpftraceFP, serve),
		newVariant("library", generatorConfig{}, bpftraceFP, library),
		newVariant("Debian's Python", generatorConfig{pythonPath: "/usr/bin/python3", stackDepth: 40}, bpftrace, record),
	}
	// Each of these versions has a different frame layout. They are installed only if micromamba is.
	pythons, err := filepath.Glob(filepath.Join(testbed.RepositoryRoot(), ".build", "python3.1[024]"))
	testbed.RequireNoError(b, err)
	for _, prefix := range pythons {
		comparisons = append(comparisons, newVariant(filepath.Base(prefix), generatorConfig{pythonPath: prefix + "/bin/python3", stackDepth: 40}, bpftrace, record))
	}
	runComparisons(b, "Inputs on "+release.Name, comparisons)
}

// BenchmarkEvents times the frequent calls that roctap probes only to determine which copies an event wait covers.
func BenchmarkEvents(b *testing.B) {
	runComparisons(b, "Events", []comparison{{
		name: testbed.NewestRelease(b).Name, release: testbed.NewestRelease(b), config: baseConfig,
		calls: []callSpec{eventRecord, kernelLaunch}, tracers: []tracer{baseline, record},
	}})
}

// BenchmarkUnprobed times calls to which roctap must add no overhead.
func BenchmarkUnprobed(b *testing.B) {
	const thresholdNs = 100 // nanoseconds; the fastest probe takes several times as long
	recordOtherProcess := tracer{name: record.name, attach: func(b *testing.B, g *generator, calls []callSpec) *session {
		target := startGenerator(b, g.release, g.generatorConfig)
		s := record.start(b, target)
		target.warmUp(b, calls...) // its recording verifies that the probes are on the shared files
		return &session{finish: func() []eventCount {
			defer target.stop(b)
			return s.finish()
		}}
	}}
	recordWithCopies := tracer{name: record.name, attach: func(b *testing.B, g *generator, _ []callSpec) *session {
		s := record.start(b, g)
		g.runBatch(b, pinnedCopy) // recording these copies verifies that the probes are attached
		return s
	}}
	t := newTable(b, "Unprobed: microseconds per call", "case", "call", "untraced", "added", "target")
	for _, release := range testbed.RequireReleases(b) {
		for _, m := range []comparison{
			{name: "not a target", calls: []callSpec{hsaCopy, hostCopy}, tracers: []tracer{recordOtherProcess}},
			{name: "polling", calls: []callSpec{eventQuery}, tracers: []tracer{recordWithCopies}},
		} {
			m.name, m.release, m.config = release.Name+", "+m.name, release, baseConfig
			if !isSelected(b, m.name) {
				continue
			}
			m.measure(b, t)
			for _, call := range m.calls {
				addedTimes := m.addedTimes[record.name][call]
				t.addRow(m.name, call.label, formatMicroseconds(m.untracedTimes[call]), formatMicroseconds(addedTimes),
					formatStatus("under "+formatMicroseconds([]float64{thresholdNs}), computeMedian(addedTimes) < thresholdNs))
			}
		}
	}
	t.printResults()
}
