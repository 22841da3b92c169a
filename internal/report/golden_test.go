package report_test

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/internal/report"
	"github.com/roctap/roctap/internal/report/text"
	"github.com/roctap/roctap/internal/testbed"
)

var updateFlag = flag.Bool("update", false, "rewrite the golden files")

func assertGolden(t *testing.T, name, actual string) {
	t.Helper()
	path := filepath.Join("testdata", name)
	if *updateFlag {
		testbed.RequireNoError(t, os.WriteFile(path, []byte(actual), 0o644))
	}
	expected, err := os.ReadFile(path)
	testbed.RequireNoError(t, err)
	if diff := cmp.Diff(string(expected), actual); diff != "" {
		t.Errorf("%s (-expected +actual):\n%s", name, diff)
	}
}

func TestResultMatchesGoldenFiles(t *testing.T) {
	r := report.ComputeResult(t, report.BuildServerStream(3000))
	assertGolden(t, "summary.txt", text.RenderSummary(r))
	assertGolden(t, "report.json", report.MarshalJSON(t, r))
	assertGolden(t, "report.txt", text.RenderReport(r, 10))
	for name, step := range map[string]string{"base-rates.txt": "", "base-steps.txt": "answer"} {
		testbed.RequireNoError(t, r.Compare(report.ComputeResult(t, report.BuildServerStream(300)), "old.db", step))
		comparison, _, _ := strings.Cut(text.RenderReport(r, 10), "\nVerdict")
		assertGolden(t, name, comparison)
	}
	assertGolden(t, "idle.txt", text.RenderSummary(report.ComputeResult(t, report.BuildGraphStream())))
	assertGolden(t, "ranks.txt", text.RenderReport(report.ComputeResult(t, report.BuildRankStreams()...), 10))
}

func TestFramesMatchGoldenFile(t *testing.T) {
	liveReport := report.NewLive()
	testbed.RequireNoError(t, liveReport.Consume(report.BuildBatch(report.BuildServerStream(3000), t)))
	assertGolden(t, "top.txt", text.RenderFrame(liveReport.Frame(2*time.Second), 24, 80)+"\n"+text.RenderFrame(liveReport.Frame(time.Second), 24, 80))
}
