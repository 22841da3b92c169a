package bench

import (
	"fmt"
	"testing"

	"github.com/roctap/roctap/internal/testbed"
)

// moduleLaunch is a launch that reaches the queue. It is available if [generatorConfig] has launchesKernels.
var moduleLaunch = callSpec{label: "hipModuleLaunchKernel", function: "hipModuleLaunchKernel", workIterations: pinnedCopy.workIterations}

// compareWithHostCopy prints the overhead of each of calls, and its ratio to that of a host-to-host copy in the same process.
func compareWithHostCopy(b *testing.B, title string, config generatorConfig, calls ...callSpec) {
	measurement := comparison{name: title, release: testbed.NewestRelease(b), config: config, calls: append(calls, hostCopy), tracers: []tracer{record}}
	results := newTable(b, title+": microseconds per call", "call", "untraced", "added", "to "+hostCopy.label, "target")
	measurement.measure(b, results)
	copyAddedTimes := measurement.addedTimes[record.name][hostCopy]
	results.addRow(hostCopy.label, formatMicroseconds(measurement.untracedTimes[hostCopy]), formatMicroseconds(copyAddedTimes), "-", "none")
	for _, call := range calls {
		addedTimes := measurement.addedTimes[record.name][call]
		results.addRow(call.label, formatMicroseconds(measurement.untracedTimes[call]), formatMicroseconds(addedTimes),
			formatRatio(addedTimes, copyAddedTimes), formatRatioStatus("1", 1, addedTimes, copyAddedTimes))
	}
	results.printResults()
}

// BenchmarkAllocations times empty calls, which have only their own probes, and calls that reach HSA, which is probed too.
func BenchmarkAllocations(b *testing.B) {
	compareWithHostCopy(b, "Allocations", baseConfig,
		callSpec{label: "hipMalloc, empty", function: "hipMalloc"}, callSpec{label: "hipFree, null", function: "hipFree"},
		callSpec{label: "hipMalloc and hipFree in turn", function: "hipMalloc,hipFree"})
}

// BenchmarkRanges times Debian's libroctx64.
func BenchmarkRanges(b *testing.B) {
	config := baseConfig
	config.usesROCTx = true
	compareWithHostCopy(b, "Ranges", config, callSpec{label: "roctxMarkA", function: "roctxMarkA"},
		callSpec{label: "push and pop in turn", function: "roctxRangePushA,roctxRangePop"},
		callSpec{label: "start and stop in turn", function: "roctxRangeStartA,roctxRangeStop"})
}

// BenchmarkLaunchStacks compares a launch under --launch-stacks with bpftrace's entry probe with a stack.
func BenchmarkLaunchStacks(b *testing.B) {
	const maxOverheadRatio = 0.5
	recordLaunches := tracer{name: "--launch-stacks", attach: func(b *testing.B, g *generator, _ []callSpec) *session {
		return startRecording(b, g, "--launch-stacks")
	}}
	entryProbe := tracer{name: "bpftrace/fp, entry", framePointers: true, attach: func(b *testing.B, g *generator, _ []callSpec) *session {
		program := fmt.Sprintf("uprobe:%s:%s /pid == $1/ { @launches[ustack] = count(); }", g.release.HIP, moduleLaunch.function)
		return startBpftrace(b, g, program+fmt.Sprintf("uprobe:%s:%s { exit(); }", g.release.HIP, eventQuery.function), 0, func(mapDump string) []eventCount {
			return []eventCount{{"launches", sumMatches(b, `@launches\[[^\]]*\]: (\d+)`, mapDump), g.totals.launchCount}}
		})
	}}
	config := baseConfig
	config.launchesKernels = true
	measurement := comparison{
		name: "launch", release: testbed.NewestRelease(b), config: config, calls: []callSpec{moduleLaunch}, tracers: []tracer{entryProbe, recordLaunches},
	}
	results := newTable(b, "Launch stacks: microseconds per launch", "untraced", "added by "+entryProbe.name, "added by roctap", "ratio", "target")
	measurement.measure(b, results)
	addedTimes, referenceTimes := measurement.addedTimes[recordLaunches.name][moduleLaunch], measurement.addedTimes[entryProbe.name][moduleLaunch]
	results.addRow(formatMicroseconds(measurement.untracedTimes[moduleLaunch]), formatMicroseconds(referenceTimes), formatMicroseconds(addedTimes),
		formatRatio(addedTimes, referenceTimes), formatRatioStatus("1/2", maxOverheadRatio, addedTimes, referenceTimes))
	results.printResults()
}
