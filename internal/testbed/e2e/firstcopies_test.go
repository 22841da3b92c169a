package e2e

import (
	"testing"

	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// BenchmarkFirstCopies counts the launches in which every call is recorded, of programs that copy as soon as they can.
// Run it with -benchtime 100x.
func BenchmarkFirstCopies(b *testing.B) {
	release := testbed.NewestRelease(b).WithPrivateLibraries(b)
	var script testbed.Script
	script.Fill(script.Alloc(testbed.Device, 0, 4096), 4096, testbed.NullStream)
	for _, benchmark := range []struct {
		name        string
		rankCount   int
		newWorkload func(testing.TB) *testbed.Workload
	}{
		{"linked", 1, func(t testing.TB) *testbed.Workload { return release.NewScriptWorkload(t, &script) }},
		{"dlopen", 1, func(t testing.TB) *testbed.Workload {
			return release.NewWorkload(t, "late", testbed.WithArgs("0", release.HIP))
		}},
		{"grandchild", 1, func(t testing.TB) *testbed.Workload {
			return release.NewWorkload(t, "late", testbed.WithArgs("2", release.HIP))
		}},
		// The stub library has no constructors or dependencies, so it is called microseconds after it is mapped.
		{"stub", 1, func(t testing.TB) *testbed.Workload { return newCopier(t, "load", "copy:3").Workload }},
		{"forked-worker", 1, func(t testing.TB) *testbed.Workload {
			return release.NewWorkload(t, "forkpool", testbed.WithArgs("before", "1", "copy"))
		}},
		{"forked-pool", 1, func(t testing.TB) *testbed.Workload {
			return release.NewWorkload(t, "forkpool", testbed.WithArgs("before", "48", "copy"))
		}},
		{"48-ranks", 48, func(t testing.TB) *testbed.Workload {
			return release.NewWorkload(t, "late", testbed.WithArgs("0", release.HIP))
		}},
	} {
		b.Run(benchmark.name, func(b *testing.B) {
			var runCount, completeCount, noticeCount float64
			for b.Loop() {
				w := benchmark.newWorkload(b)
				var run *tracetest.Run
				if benchmark.rankCount == 1 {
					run = tracetest.LaunchWorkload(b, w)
				} else {
					run = launchRanks(b, w, benchmark.rankCount)
				}
				recording := run.FinishRecording(b)
				runCount++
				if _, mismatches := recording.CompareCalls(w.ReadCalls(b)); len(mismatches) == 0 {
					completeCount++
				} else {
					b.Logf("run %v has %d mismatches, the first of which is: %s", runCount, len(mismatches), mismatches[0])
				}
				if len(recording.Notices) > 0 {
					noticeCount++
					b.Logf("run %v has the notice: %s", runCount, recording.Notices[0].Text)
				}
			}
			b.ReportMetric(runCount, "runs")
			b.ReportMetric(completeCount, "complete-runs")
			b.ReportMetric(noticeCount, "runs-with-notice")
		})
	}
}
