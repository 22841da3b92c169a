package e2e

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roctap/roctap/internal/testbed"
)

func TestSamplesAreProportionalToCPUTime(t *testing.T) {
	const sampleHz, spinDuration = 997, 1500 * time.Millisecond
	w := testbed.NewestRelease(t).NewWorkload(t, "paths", testbed.WithArgs("spin", strconv.FormatInt(spinDuration.Milliseconds(), 10)))
	r := recordFromReady(t, w, "-F", strconv.Itoa(sampleHz))

	sampleCountsByPath := map[string]float64{}
	for _, sample := range r.Samples {
		sampleCountsByPath[strings.Join(listFunctionsFromSource(r.Frames(sample.Stack), "paths.c"), ";")]++
	}
	longSampleCount, shortSampleCount := sampleCountsByPath["main;spin_long"], sampleCountsByPath["main;spin_short"]
	totalSampleCount := longSampleCount + shortSampleCount
	const toleranceSigmas = 5
	if share := longSampleCount / totalSampleCount; !(math.Abs(share-0.7) < toleranceSigmas*math.Sqrt(0.7*0.3/totalSampleCount)) {
		t.Errorf("spin_long has %.0f%% of the samples, expected about 70%%: %v", 100*share, sampleCountsByPath)
	}
	// Timer ticks are lost while a hypervisor deschedules the CPU.
	if expectedCount := sampleHz * spinDuration.Seconds(); totalSampleCount < expectedCount/2 || totalSampleCount > expectedCount*1.5 {
		t.Errorf("%v of CPU time produced %v samples at %d Hz, expected 50%% to 150%% of the nominal count", spinDuration, totalSampleCount, sampleHz)
	}

	var cpuTime time.Duration
	for _, sample := range r.ReadProfile(t).Sample {
		cpuTime += time.Duration(sample.Value[3])
	}
	if expected := time.Duration(len(r.Samples)) * (time.Second / sampleHz); cpuTime != expected {
		t.Errorf("the profile has %v of CPU time, expected the database's %v", cpuTime, expected)
	}
	t.Run("rocpd", func(t *testing.T) { assertValidRocpd(t, r) })
}

func TestSamplingIsEnabledByDefault(t *testing.T) {
	for _, flags := range [][]string{nil, {"-F", "0"}} {
		r := recordFromReady(t, testbed.NewestRelease(t).NewWorkload(t, "paths", testbed.WithArgs("spin", "600")), flags...)
		if isEnabled := flags == nil; (len(r.Samples) > 0) != isEnabled || (r.Recording.SamplePeriod > 0) != isEnabled {
			t.Errorf("with the flags %q there are %d samples with the period %v, expected both to be nonzero only by default", flags, len(r.Samples), r.Recording.SamplePeriod)
		}
	}
}

// The copies are so small that most samples hit a probe, or the single step of a probed instruction.
func TestSamplesInsideTracedCalls(t *testing.T) {
	testbed.ForEachRelease(t, func(t *testing.T, release testbed.Release) {
		program := release.Build(t, "testdata/hot_copies.c", getSupportIncludeFlag())
		r := recordFromReady(t, release.NewProgram(t, program, testbed.WithArgs("15000")), "-F", "4999")
		copies := r.Copies()
		firstCopy, lastCopy := copies[0], copies[len(copies)-1]
		inCallSampleCount, truncatedCount := 0, 0
		for _, sample := range r.Samples {
			if sample.Thread != firstCopy.Thread || sample.Time < firstCopy.Start || sample.Time > lastCopy.End {
				continue
			}
			frames := r.Frames(sample.Stack)
			switch path := strings.Join(listFunctionsFromSource(frames, "hot_copies.c"), ";"); {
			case path == "" && !isStackComplete(frames):
				truncatedCount++
			case isStackComplete(frames) && slices.Contains([]string{"main;run_step;call_hip", "main;run_step;call_hsa"}, path):
				if !strings.HasSuffix(frames[0].File, "hot_copies.c") {
					inCallSampleCount++
				}
			case !isStackComplete(frames) || frames[0].Function != "main" && (frames[0].Function != "run_step" || path != "main;run_step"):
				t.Fatalf("a sample has the stack %q, expected a complete stack in main or run_step", r.FunctionNames(sample.Stack))
			}
		}
		// When the kernel emulates a push it updates SP and IP separately, and a sample can occur between the updates.
		if inCallSampleCount < 100 || truncatedCount > 1+inCallSampleCount/500 {
			t.Errorf("%d samples inside a call reach main, and %d are truncated, expected at least 100 and about 0.2%% at most", inCallSampleCount, truncatedCount)
		}
	})
}
