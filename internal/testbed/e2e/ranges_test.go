package e2e

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// requireROCTxLibraries returns the paths of Debian's libroctx64, and of a stub of rocprofiler-sdk's library.
func requireROCTxLibraries(t *testing.T) []string {
	t.Helper()
	return []string{testbed.RequireROCTx(t), testbed.Compile(t, "librocprofiler-sdk-roctx.so", "clang++-19", "testdata/roctx_sdk.cc", "-O2", "-shared", "-fPIC")}
}

func formatRanges(ranges *event.RangeStack) string {
	return strings.Join(slices.Collect(ranges.All()), "<")
}

// assertCopiesHaveLoggedRanges checks that each copy of w has the ranges in its label.
func assertCopiesHaveLoggedRanges(t *testing.T, r *tracetest.Recording, w *testbed.Workload) {
	t.Helper()
	for _, pair := range r.RequireCalls(t, w.ReadCalls(t)) {
		if ranges := formatRanges(pair.Recorded.Ranges); ranges != pair.Expected.Label {
			t.Errorf("a copy has the ranges %q, expected %q", ranges, pair.Expected.Label)
		}
	}
}

func TestRangesLabelCallsAndSamples(t *testing.T) {
	libraries := requireROCTxLibraries(t)
	for range libraries {
		slices.Reverse(libraries)
		t.Run(filepath.Base(libraries[0]), func(t *testing.T) {
			w := testbed.NewestRelease(t).NewWorkload(t, "ranges", testbed.WithArgs(libraries...))
			r := recordFromReady(t, w, "-F", "499")
			assertCopiesHaveLoggedRanges(t, r, w)

			var descriptions []string
			slices.SortFunc(r.Ranges, func(a, b event.Range) int { return cmp.Compare(a.Start, b.Start) })
			for _, recordedRange := range r.Ranges {
				descriptions = append(descriptions, fmt.Sprintf("%s %s in [%s] %t", recordedRange.Kind, recordedRange.Text, formatRanges(recordedRange.Ranges), recordedRange.End != 0))
			}
			expected := []string{
				"thread range step in [] true", "thread range load in [step] true", "mark loaded in [load<step] true",
				"thread range compute in [step] true", "process range request in [] true", "process range batch in [request] true",
				"mark x" + strings.Repeat("é", 63) + " in [] true", "mark <b>\"\uFFFD\n in [] true", "mark not resident in [] true",
				"thread range unfinished in [] false",
			}
			if !slices.Equal(descriptions, expected) {
				t.Errorf("the recording has the ranges\n%q, expected\n%q", descriptions, expected)
			}

			var sampleLabels, wallLabels, waitLabels []string
			for _, sample := range r.Samples {
				if slices.Contains(r.FunctionNames(sample.Stack), "consume_cpu_time") {
					sampleLabels = append(sampleLabels, formatRanges(sample.Ranges))
				}
			}
			for _, sample := range r.WallSamples {
				if slices.Contains(r.FunctionNames(sample.Stack), "consume_cpu_time") {
					wallLabels = append(wallLabels, formatRanges(sample.Ranges))
				}
			}
			for _, waits := range r.ShortWaits {
				waitLabels = append(waitLabels, formatRanges(waits.Ranges))
			}
			for _, wait := range listCallsWithRole(r, event.RoleWait) {
				waitLabels = append(waitLabels, formatRanges(wait.Ranges))
			}
			for subject, labels := range map[string][]string{"CPU samples": sampleLabels, "wall-clock samples": wallLabels, "waits": waitLabels} {
				if !slices.Equal(slices.Compact(labels), []string{"compute<step"}) {
					t.Errorf("the %s have the ranges %q, expected only compute<step", subject, slices.Compact(labels))
				}
			}
			t.Run("rocpd", func(t *testing.T) { assertValidRocpd(t, r) })
		})
	}
}

func TestRangeFloodCountsLossesAndLeavesNoStaleLabel(t *testing.T) {
	w := testbed.NewestRelease(t).NewWorkload(t, "ranges", testbed.WithArgs(requireROCTxLibraries(t)...),
		testbed.WithArgs(strconv.Itoa(floodCallCount)), testbed.PauseAt(testbed.PointReady))
	process, run := recordFlood(t, w, "flooded")
	run.WaitForRecording(t, "the loss is committed", func(r *tracetest.Recording) bool { return r.CountLosses(event.LostRanges) > 0 })
	process.Wait(t)
	r := run.FinishRecording(t)
	assertCopiesHaveLoggedRanges(t, r, w)
	const pushAndPopCount = 2 // the push is recorded as a range with no end, and the pop is lost
	assertRecordedPlusLost(t, r, event.LostRanges, len(r.Ranges), floodCallCount+pushAndPopCount)
}
