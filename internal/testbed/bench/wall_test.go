package bench

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// A wallScenario is a set of identical processes of the end-to-end tests' wall-clock workloads.
type wallScenario struct {
	name         string
	processCount int
	arguments    []string // of wall.c, or nil for wall.py
	cpuLimit     float64  // percent of a core
}

// runWallScenarios calls measure for each selected scenario, with the flags that select its processes.
func runWallScenarios(b *testing.B, measure func(scenario wallScenario, flags []string)) {
	testbed.RequireRoot(b)
	release, testDirectory := testbed.NewestRelease(b), filepath.Join(testbed.RepositoryRoot(), "internal/testbed")
	for _, scenario := range []wallScenario{
		{"one busy process", 1, []string{"spin"}, 2},
		{"one busy Python process", 1, nil, 2},
		{"1,000 sleeping threads", 1, []string{"spin", "1000"}, 4},
		{"eight polling processes", 8, []string{"poll"}, 10},
	} {
		if !isSelected(b, scenario.name) {
			continue
		}
		program, arguments := "/usr/bin/python3", []string{testDirectory + "/e2e/testdata/wall.py", release.HIP}
		if scenario.arguments != nil {
			program, arguments = release.Build(b, "../e2e/testdata/wall.c", "-I"+testDirectory+"/workloads/support"), scenario.arguments
		}
		w := release.NewProgram(b, program, testbed.WithArgs(arguments...), testbed.WithoutLogs(), testbed.WithPollInterval(5*time.Millisecond))
		var processes []*testbed.Process
		var pids []string
		for range scenario.processCount {
			process := w.Start(b)
			process.WaitForPause(b, testbed.PointReady)
			processes, pids = append(processes, process), append(pids, strconv.Itoa(process.PID))
		}
		measure(scenario, []string{"--sysroot", w.Sysroot.Dir, "-p", strings.Join(pids, ",")})
		for _, process := range processes {
			process.Wait(b)
		}
	}
}

// BenchmarkWallSampler measures the CPU time of `roctap record` with its default sampling, and with none.
func BenchmarkWallSampler(b *testing.B) {
	t := newTable(b, "Wall-clock and CPU sampling: roctap's % of a core", "case", "with -F 0", "by default", "target")
	runWallScenarios(b, func(scenario wallScenario, flags []string) {
		measurePercentage := func(extraFlags ...string) float64 {
			s := &session{Run: tracetest.StartRecording(b, slices.Concat(flags, extraFlags)...)}
			time.Sleep(8 * *phaseFlag) // the first samples load programs and symbols
			var percentages []float64
			for range *roundsFlag {
				start, startCPUTime := time.Now(), s.readCPUTime(b)
				time.Sleep(8 * *phaseFlag)
				percentages = append(percentages, 100*float64(s.readCPUTime(b)-startCPUTime)/float64(time.Since(start)))
			}
			if sampleCount := len(s.StopRecording(b).WallSamples); (sampleCount > 0) != (extraFlags == nil) {
				b.Fatalf("%s: the recording with the flags %q has %d runs of samples, expected some only by default", scenario.name, extraFlags, sampleCount)
			}
			return computeMedian(percentages)
		}
		baselinePercentage, percentage := measurePercentage("-F", "0"), measurePercentage()
		t.addRow(scenario.name, fmt.Sprintf("%.2f", baselinePercentage), fmt.Sprintf("%.2f", percentage),
			formatStatus(fmt.Sprint("under ", scenario.cpuLimit), percentage < scenario.cpuLimit))
	})
	t.printResults()
}

// BenchmarkDump times `roctap dump` from its start to its exit.
func BenchmarkDump(b *testing.B) {
	const maxDurationMs = 1000 // milliseconds
	t := newTable(b, "Dump: milliseconds", "case", "roctap", "target")
	runWallScenarios(b, func(scenario wallScenario, flags []string) {
		var milliseconds []float64
		for range *roundsFlag {
			cmd := tracetest.NewCommand(b, append([]string{"dump"}, flags...)...)
			start := time.Now()
			if output, err := cmd.CombinedOutput(); err != nil {
				b.Fatalf("%s failed, expected status 0: %v\n%s", cmd, err, output)
			}
			milliseconds = append(milliseconds, 1e3*time.Since(start).Seconds())
		}
		median := computeMedian(milliseconds)
		t.addRow(scenario.name, math.Round(median), formatStatus(fmt.Sprint("under ", maxDurationMs), median < maxDurationMs))
	})
	t.printResults()
}
