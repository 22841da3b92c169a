package main

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
)

func TestOverheadBudgetParsesPercentages(t *testing.T) {
	const rejected = -1
	for argument, expected := range map[string]overheadBudget{
		"2": 2, "2%": 2, "0.5 %": 0.5, ".5": 0.5, "100": 100, "none": 0, "None": 0,
		"0": rejected, "0%": rejected, "-1": rejected, "101": rejected, "": rejected, "%": rejected, "2%%": rejected,
		"NaN": rejected, "inf": rejected, "0x2": rejected, "1_0": rejected, "2,5": rejected, "2ms": rejected,
	} {
		actual := overheadBudget(rejected)
		if err := actual.Set(argument); actual != expected || (err != nil) != (expected == rejected) {
			t.Errorf("Set(%q) stored %v and returned %v, expected %v", argument, float64(actual), err, float64(expected))
		}
	}
}

func TestOnlyServeAndTopHaveDefaultBudget(t *testing.T) {
	for actual, expected := range map[*string]string{
		&newServeCommand().Flag("max-overhead").DefValue:  "2%",
		&newTopCommand().Flag("max-overhead").DefValue:    "2%",
		&newRecordCommand().Flag("max-overhead").DefValue: "none",
	} {
		if *actual != expected {
			t.Errorf("the default of --max-overhead is %q, expected %q", *actual, expected)
		}
	}
}

// writeWindowedRun writes the run of [writeSteadyRun] with 3 exact copies, in which process 20 is traced in windows from 4 s to 6 s.
// It has one copy of 8 bytes and 2 short waits, with a weight of 100.
func writeWindowedRun(t *testing.T, path string) {
	t.Helper()
	windowTime := getTimeAt(5)
	writeSteadyRun(t, path, 3, false, event.Batch{
		Counters: []event.Counter{{ID: 1, Name: event.CallCoverage, Process: 2}},
		Readings: []event.Reading{{Counter: 1, Time: getTimeAt(4), Value: 0.01}, {Counter: 1, Time: getTimeAt(6), Value: 1}},
		Calls: []event.Call{{
			ID: 20, Thread: 2, Function: "hipMemcpy", Role: event.RoleCopy, Outcome: event.Succeeded, Weight: 100, IsCopy: true,
			Start: windowTime, End: windowTime.Add(event.ProbeTimePerCall + 10*time.Microsecond), Bytes: event.Known[uint64](8),
		}},
		ShortWaits: []event.ShortWaits{{Thread: 2, Function: "hipStreamSynchronize", Start: windowTime, End: windowTime + 9000, Calls: 2, Blocked: 9000, Weight: 100}},
	})
}

func TestEveryOutputScalesAndMarksEstimates(t *testing.T) {
	t.Chdir(t.TempDir())
	writeWindowedRun(t, "run.db")
	runAndUnwrap(t, "export run.db -o copy.db")
	for line, expectedTexts := range map[string][]string{
		"report copy.db":                           {"all ~103 ", "waits ~200 ", "Estimated: ", "10 a 0 3 24 B", "20 b ~100 ~800 B", "~1 ms"},
		"report run.db --json":                     {`"totals_are_estimates"`, `"estimated_slowdown"`},
		"report run.db --to 3":                     {noLossesText},
		"report run.db --pid 10":                   {noLossesText},
		"report run.db --from 4.2 --to 4.8":        {"Estimated: "},
		"export run.db -f csv -o -":                {"estimated_copies,estimated_bytes", ",100,800", "Estimated: "},
		"export run.db -f html -o -":               {"<b>~800 B</b>", "Estimated: ", `"incomplete":[[4,6]]`},
		"export run.db -f perfetto -o run.pftrace": {"Estimated: "},
	} {
		stdout, stderr := runAndUnwrap(t, line)
		for _, expected := range expectedTexts {
			if !strings.Contains(stdout+stderr, expected) {
				t.Errorf("%s printed %.3000s %s, expected %q", line, stdout, stderr, expected)
			}
		}
	}
	trace, err := os.ReadFile("run.pftrace")
	testbed.RequireNoError(t, err)
	if !strings.Contains(string(trace), "estimated_bytes") {
		t.Error("the Perfetto trace has no annotation estimated_bytes, expected one")
	}

	runAndUnwrap(t, "export run.db -o run.pb.gz")
	encodedProfile, err := os.ReadFile("run.pb.gz")
	testbed.RequireNoError(t, err)
	p, err := profile.ParseData(encodedProfile)
	testbed.RequireNoError(t, err)
	bytesByIsEstimate := map[bool]int64{}
	for _, sample := range p.Sample {
		bytesByIsEstimate[sample.HasLabel("estimated", "true")] += sample.Value[0]
	}
	if bytesByIsEstimate[true] != 800 || bytesByIsEstimate[false] != 24 {
		t.Errorf("the profile's bytes by the label estimated are %v, expected 800 with it and 24 without", bytesByIsEstimate)
	}
}
