package main

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
	"github.com/roctap/roctap/rocpd"
)

const noLossesText = "No events were lost"

func getTimeAt(seconds int) event.Time {
	return eventtest.NewRecording().Start.Add(time.Duration(seconds) * time.Second)
}

// writeSteadyRun writes a recording of 8 s to path, with the events of batch. Process 10 makes one copy of 8 bytes in each of
// the first copyCount seconds. Process 20 launches a graph at 7 s if hasLaunch is set, and process 30 exits at 1 s.
func writeSteadyRun(t *testing.T, path string, copyCount int, hasLaunch bool, batch event.Batch) {
	t.Helper()
	batch.Recording, batch.Watermark = eventtest.NewRecording(), getTimeAt(8)
	batch.Processes = []event.Process{{ID: 1, PID: 10, Name: "a"}, {ID: 2, PID: 20, Name: "b"}, {ID: 3, PID: 30, Name: "c"}}
	batch.Threads = []event.Thread{{ID: 1, Process: 1, TID: 10}, {ID: 2, Process: 2, TID: 20}}
	batch.Exits = []event.Exit{{Process: 3, Time: getTimeAt(1)}}
	for i := range copyCount {
		batch.Calls = append(batch.Calls, event.Call{
			ID: event.CallID(i + 1), Thread: 1, Function: "hipMemcpy", Role: event.RoleCopy, Outcome: event.Succeeded,
			Start: getTimeAt(i), End: getTimeAt(i) + 3000, IsCopy: true, Bytes: event.Known[uint64](8),
			Src: event.End{Memory: event.Pinned}, Dst: event.End{Memory: event.Device, GPU: event.Known(batch.Recording.Agents[1].ID)},
		})
	}
	if hasLaunch {
		batch.Calls = append(batch.Calls, event.Call{
			ID: 9, Thread: 2, Function: "hipGraphLaunch", Role: event.RoleGraphLaunch, Outcome: event.Succeeded, Start: getTimeAt(7), End: getTimeAt(7) + 1,
		})
		batch.Losses = append(batch.Losses, event.Loss{Time: getTimeAt(8), Kind: event.OpaqueLaunches, Count: 1})
	}
	writer, err := rocpd.Create(path)
	testbed.RequireNoError(t, err)
	testbed.RequireNoError(t, errors.Join(writer.Consume(&batch), writer.Close()))
}

// newLostCopies returns a batch with a loss of copyCount copies that started from 3 s until before 6 s, and was detected at 7 s.
func newLostCopies(copyCount uint64) event.Batch {
	return event.Batch{Losses: []event.Loss{
		{Time: getTimeAt(7), Kind: event.LostCopies, Count: copyCount, Bytes: 8 * copyCount, Start: getTimeAt(3), End: getTimeAt(6) - 1},
	}}
}

// runAndUnwrap returns the standard output and error of line, with each run of white space replaced by one space.
func runAndUnwrap(t *testing.T, line string) (stdout, stderr string) {
	t.Helper()
	stdout, stderr, err := runLine(line)
	testbed.RequireNoError(t, err)
	return strings.Join(strings.Fields(stdout), " "), strings.Join(strings.Fields(stderr), " ")
}

func TestOutputsShowOnlyTheLossesAndGapsThatTheyTouch(t *testing.T) {
	t.Chdir(t.TempDir())
	newGap := func(kind event.NoticeKind, seconds, pid int) event.Batch {
		return event.Batch{Notices: []event.Notice{{Time: getTimeAt(seconds), Kind: kind, PID: pid, Text: "the reason"}}}
	}
	writeSteadyRun(t, "lossy.db", 8, false, newLostCopies(300))
	writeSteadyRun(t, "graph.db", 8, true, event.Batch{})
	writeSteadyRun(t, "late.db", 8, false, newGap(event.NoticeLateProbes, 2, 10))
	writeSteadyRun(t, "truncated.db", 8, false, newGap(event.NoticeTruncated, 7, 0))
	writeSteadyRun(t, "untraced.db", 8, false, newGap(event.NoticeGap, 0, 20))
	writeSteadyRun(t, "exited.db", 8, false, newGap(event.NoticeGap, 0, 30))
	for arguments, expected := range map[string]string{ // the empty string if nothing is missing
		"lossy.db":                 "Lost: 300 copies (2.34 KiB) between 3.00 s and 6.00 s",
		"lossy.db --from 3 --to 6": "Lost: 300 copies",
		"lossy.db --from 4 --to 5": "Lost: up to 300 copies (≤2.34 KiB) between 4.00 s and 5.00 s",
		"lossy.db --pid 10":        "Lost: up to 300 copies",
		"lossy.db --gpu 0":         "Lost: up to 300 copies",
		"lossy.db --to 3":          "",
		"lossy.db --from 6":        "",
		"graph.db":                 "in 1 graph launch",
		"graph.db --from 7":        "in 1 graph launch",
		"graph.db --to 7":          "",
		"graph.db --pid 10":        "",
		"late.db --to 1":           "the reason",
		"late.db --from 3":         "",
		"truncated.db":             "the reason",
		"truncated.db --to 7":      "",
		"untraced.db --from 5":     "the reason",
		"untraced.db --pid 10":     "",
		"exited.db --to 1":         "the reason",
		"exited.db --from 2":       "",
	} {
		report, _ := runAndUnwrap(t, "report "+arguments)
		_, warnings := runAndUnwrap(t, "export -f csv -o - "+arguments)
		isComplete := expected == ""
		if strings.Contains(report, noLossesText) != isComplete || strings.Contains(report, "HtoD ≥") == isComplete || !strings.Contains(report, expected) {
			t.Errorf("report %s: expected %q in %s", arguments, expected, report)
		}
		if (warnings == "") != isComplete || !strings.Contains(warnings, expected) {
			t.Errorf("export %s: expected %q in %q", arguments, expected, warnings)
		}
	}
}

func TestExportsKeepUpperBoundOfLoss(t *testing.T) {
	t.Chdir(t.TempDir())
	writeSteadyRun(t, "lossy.db", 8, false, newLostCopies(300))
	for _, output := range []string{"part.db", "part.html", "part.pb.gz"} {
		runAndUnwrap(t, "export lossy.db --from 4 --to 5 -o "+output)
	}
	if report, _ := runAndUnwrap(t, "report part.db"); !strings.Contains(report, "Lost: up to 300 copies") {
		t.Errorf("the report of part.db is %s, expected the upper bound of the loss", report)
	}
	page, err := os.ReadFile("part.html")
	testbed.RequireNoError(t, err)
	for _, expected := range []string{"<b>up to 300</b>", "<b>≥8 B</b>", `"incomplete":[[4,5]]`} {
		if !strings.Contains(string(page), expected) {
			t.Errorf("the page does not contain %s", expected)
		}
	}
	encodedProfile, err := os.ReadFile("part.pb.gz")
	testbed.RequireNoError(t, err)
	p, err := profile.ParseData(encodedProfile)
	testbed.RequireNoError(t, err)
	if len(p.Sample) != 1 || !strings.Contains(strings.Join(p.Comments, "\n"), "up to 300 copies") {
		t.Errorf("the profile is as follows, expected one sample and a comment with the upper bound:\n%s", p)
	}
}

func TestComparisonShowsNoFactorThatLossesExplain(t *testing.T) {
	t.Chdir(t.TempDir())
	writeSteadyRun(t, "complete.db", 8, false, event.Batch{})
	writeSteadyRun(t, "equal.db", 3, false, newLostCopies(5))
	writeSteadyRun(t, "half.db", 3, false, newLostCopies(1))
	for arguments, expected := range map[string]string{
		"complete.db --base equal.db": "all copies/s ≥0.375 1 unknown",
		"equal.db --base complete.db": "all copies/s 1 ≥0.375 unknown",
		"complete.db --base half.db":  "all copies/s ≥0.375 1 ≥×2 ",
		"half.db --base complete.db":  "all copies/s 1 ≥0.375 ≤×0.5 ",
		"equal.db --base half.db":     "Coverage of the base Lost: 1 copy",
	} {
		if report, _ := runAndUnwrap(t, "report -n 0 "+arguments); !strings.Contains(report, expected) || strings.Contains(report, noLossesText) {
			t.Errorf("report %s: expected %q in %s", arguments, expected, report)
		}
	}
}

func TestReportClaimsOnlyCompleteCallsIfDispatchesMayBeMissing(t *testing.T) {
	t.Chdir(t.TempDir())
	notice := event.Notice{Kind: event.NoticeMissedDispatches, Start: getTimeAt(6), Time: getTimeAt(7), Text: "exited after the last read"}
	writeSteadyRun(t, "run.db", 8, false, event.Batch{Notices: []event.Notice{notice}})
	if stdout, _ := runAndUnwrap(t, "report run.db"); strings.Contains(stdout, noLossesText) || !strings.Contains(stdout, "No calls were lost") {
		t.Errorf("the report is %q, expected it to claim only that no calls were lost", stdout)
	}
}
