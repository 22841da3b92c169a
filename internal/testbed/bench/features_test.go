package bench

import (
	"fmt"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// A feature is a kind of operation that the generator of [startFeatureGenerator] makes callCount times in a large input.
type feature struct {
	call      callSpec
	callCount int
}

// listFeatures returns the features that roctap traces with probes.
func listFeatures() []feature {
	backToBackCopy := pinnedCopy
	backToBackCopy.label, backToBackCopy.workIterations = "copies", 0
	return []feature{
		{backToBackCopy, 100_000},
		{callSpec{label: "allocations", function: "hipMalloc,hipFree"}, 60_000},
		{callSpec{label: "ranges", function: "roctxRangePushA,roctxRangePop"}, 200_000},
		{callSpec{label: "collectives", function: collectiveFunction}, 100_000},
	}
}

// startFeatureGenerator starts a generator that can make the calls of every feature, from 100 stacks.
func startFeatureGenerator(b *testing.B) *generator {
	config := baseConfig
	config.stackCount, config.usesRCCL, config.usesROCTx, config.launchesKernels = 100, true, true, true
	return startGenerator(b, testbed.NewestRelease(b).WithPrivateLibraries(b), config)
}

// BenchmarkFeatures measures the cost of each kind of operation to each live interface.
func BenchmarkFeatures(b *testing.B) {
	t := newTable(b, "Features: roctap's CPU time as a multiple of the library's, and its MB with BPF maps",
		"case", "calls", "library, µs per call", library.name, record.name, top.name, serve.name)
	g := startFeatureGenerator(b)
	defer g.stop(b)
	sampledLaunch := moduleLaunch
	sampledLaunch.label = "kernels"
	for _, f := range append(listFeatures(), feature{sampledLaunch, 50_000}) {
		if !isSelected(b, f.call.label) {
			continue
		}
		var cells []any
		var libraryTime time.Duration
		for i, tracer := range []tracer{library, record, top, serve} {
			result := measureThroughput(b, t, f.call.label+", "+tracer.name, g, tracer, f.call, f.callCount)
			if i == 0 {
				libraryTime = result.cpuTime
				cells = []any{f.call.label, result.callCount, fmt.Sprintf("%.1f", 1e6*libraryTime.Seconds()/float64(result.callCount))}
			}
			cells = append(cells, fmt.Sprintf("%.1f, %s MB", float64(result.cpuTime)/float64(libraryTime), formatMegabytes(result.peakMemoryBytes)))
		}
		t.addRow(cells...)
	}
	t.printResults()
}

// llamaTokensPerReply is the length of each reply of a [llamaProcess].
const llamaTokensPerReply = 30

// A llamaProcess is a running llama.cpp that waits for a line of input.
type llamaProcess struct {
	*testbed.Process
	target *generator // identifies the process to a [tracer]
}

func startLlama(b *testing.B) llamaProcess {
	testbed.RequireRoot(b)
	workload := testbed.NewLlamaWorkload(b, llamaTokensPerReply, testbed.WithoutLogs(), testbed.WithWorkItemDuration(time.Nanosecond),
		testbed.WithArgs("--interactive-first", "--ctx-size", "16384"))
	// Its output would fill a pipe.
	cmd := exec.Command("sh", append([]string{"-c", `exec "$@" >/dev/null 2>&1`, "sh"}, workload.Argv()...)...)
	cmd.Dir = testbed.LlamaBackendDir()
	process := testbed.StartCommand(b, cmd)
	tracetest.WaitUntilReadingStdin(b, process.PID)
	llama := llamaProcess{process, &generator{pid: process.PID, sysroot: workload.Sysroot.Dir}}
	llama.timeReplies(b, 1) // the first reply loads the kernels
	return llama
}

// timeReplies returns the seconds that replyCount replies take.
func (l llamaProcess) timeReplies(b *testing.B, replyCount int) float64 {
	start := time.Now()
	for range replyCount {
		l.Resume(b)
		tracetest.WaitUntilReadingStdin(b, l.PID)
	}
	return time.Since(start).Seconds()
}

// BenchmarkLlama measures each live interface, with its default flags, on llama.cpp. Traced and untraced replies alternate.
func BenchmarkLlama(b *testing.B) {
	t := newTable(b, "Llama: llama.cpp's replies, whose kernels take almost no time",
		"case", "untraced tokens per second", "% slower", "ms to attach", "roctap's % of a core", "MB with BPF maps")
	llama := startLlama(b)
	defer llama.Wait(b)
	for _, command := range []string{record.name, top.name, serve.name, library.name} {
		if !isSelected(b, command) {
			continue
		}
		var tokenRates, slowdowns, startupTimes, cpuPercentages, megabytes []float64
		for range *roundsFlag {
			untracedSeconds := llama.timeReplies(b, 1)
			s := startWithDefaultFlags(b, llama.target, command)
			waitForPeakRSS := watchMemory(s.PID)
			llama.timeReplies(b, 1) // the first stacks load the symbol tables
			startCPUTime := s.readCPUTime(b)
			tracedSeconds := llama.timeReplies(b, 2) / 2
			cpuPercentages = append(cpuPercentages, 100*(s.readCPUTime(b)-startCPUTime).Seconds()/(2*tracedSeconds))
			mapBytes := sumUnmappedBPFBytes(s.PID)
			s.interrupt(b)
			untracedSeconds = (untracedSeconds + llama.timeReplies(b, 1)) / 2
			tokenRates, slowdowns = append(tokenRates, llamaTokensPerReply/untracedSeconds), append(slowdowns, 100*(tracedSeconds/untracedSeconds-1))
			startupTimes, megabytes = append(startupTimes, 1e3*s.startupTime.Seconds()), append(megabytes, float64(waitForPeakRSS()+mapBytes)/1e6)
		}
		t.addRow(command, int(computeMedian(tokenRates)), fmt.Sprintf("%.1f", computeMedian(slowdowns)), int(computeMedian(startupTimes)),
			fmt.Sprintf("%.1f", computeMedian(cpuPercentages)), int(computeMedian(megabytes)))
	}
	dumpUsage := measureCommand(b, "dump", "-p", strconv.Itoa(llama.PID), "--sysroot", llama.target.sysroot)
	t.addNote(fmt.Sprintf("dump takes %d ms and %s MB.", dumpUsage.elapsedTime.Milliseconds(), formatMegabytes(dumpUsage.peakRSSBytes)))
	t.printResults()
}

// startWithDefaultFlags attaches the interface called name to g. Unlike the tracers top and serve, it keeps their overhead budget.
func startWithDefaultFlags(b *testing.B, g *generator, name string) *session {
	switch name {
	case record.name:
		return record.start(b, g)
	case top.name:
		return startRoctap(b, g, tracetest.NewCommand(b, name))
	case serve.name:
		server, _ := startServe(b, g)
		return server
	}
	return library.start(b, g)
}
