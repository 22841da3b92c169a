package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/doctor"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// copySummary holds the recorded fields of a copy other than its times and addresses.
type copySummary struct {
	Function  string
	Bytes     uint64
	Direction event.Direction
	Path      event.Path
	IsTimed   bool
	HasMain   bool // its stack reaches main
}

func summarizeCopies(r *tracetest.Recording) (summaries []copySummary) {
	copies := r.Copies()
	slices.SortFunc(copies, func(a, b event.Call) int { return int(a.Start - b.Start) })
	for _, call := range copies {
		isTimed := call.Transfer.Timing != event.TimingUnknown
		hasMain := slices.Contains(r.FunctionNames(call.Stack), "main")
		summaries = append(summaries, copySummary{call.Function, call.Bytes.Value, call.Direction(), call.Path, isTimed, hasMain})
	}
	return summaries
}

func TestWrappedDispatchTablesDoNotAffectCopies(t *testing.T) {
	recordCopies := func(t *testing.T, release testbed.Release, attachPoint testbed.PausePoint) []copySummary {
		w := release.NewWorkload(t, "everycall", testbed.WithDelay(time.Millisecond), testbed.PauseAt(attachPoint, testbed.PointDone))
		r := traceTransfers(t, w, attachPoint)
		assertNoLosses(t, r.Recording)
		r.assertNoWrongEndpoints(t)
		r.assertCompletions(t)
		return summarizeCopies(r.Recording)
	}
	release := testbed.NewestRelease(t).WithProfiler(testbed.Profiler{})
	expected := map[testbed.PausePoint][]copySummary{}
	for _, point := range []testbed.PausePoint{testbed.PointStart, testbed.PointReady} {
		expected[point] = recordCopies(t, release, point)
	}
	for _, tables := range []string{"hip", "hsa", "hip,hsa"} {
		for name, test := range map[string]struct{ attachAt, wrapAfter testbed.PausePoint }{
			"before the attach":               {testbed.PointReady, ""},
			"in hsa_init after the attach":    {testbed.PointStart, ""},
			"while running, after the attach": {testbed.PointReady, testbed.PointReady},
		} {
			t.Run(tables+" "+name, func(t *testing.T) {
				actual := recordCopies(t, release.WithProfiler(testbed.Profiler{Tables: tables, After: test.wrapAfter}), test.attachAt)
				if diff := cmp.Diff(expected[test.attachAt], actual); diff != "" || len(actual) == 0 {
					t.Errorf("%d copies (-plain +wrapped):\n%s", len(actual), diff)
				}
			})
		}
	}
}

// With AMD_DIRECT_DISPATCH=0 a worker thread of HIP submits each copy, and its return address is in the wrapper.
func TestWrappedHSACopyByHIPIsNotCounted(t *testing.T) {
	const copyCount = 23
	release := testbed.NewestRelease(t).WithProfiler(testbed.Profiler{Tables: "hip,hsa"})
	r := recordFromReady(t, release.NewScriptWorkload(t, newUploadScript(copyCount, 1<<20), testbed.WithEnv("AMD_DIRECT_DISPATCH=0")))
	workerCalls := slices.DeleteFunc(slices.Clone(r.Calls), func(call event.Call) bool {
		return call.Parent != 0 || !strings.HasPrefix(call.Function, "hsa_amd_memory_async_copy")
	})
	if len(workerCalls) < copyCount || len(r.Copies()) != copyCount {
		t.Errorf("got %d HSA calls by the worker and %d copies, expected %d of each", len(workerCalls), len(r.Copies()), copyCount)
	}
}

func TestDoctorReportsWrappedTablesAndFastHIPSites(t *testing.T) {
	for _, tables := range []string{"", "hip", "hsa"} {
		w := testbed.NewestRelease(t).WithProfiler(testbed.Profiler{Tables: tables}).NewWorkload(t, "paths", testbed.PauseAt(testbed.PointReady))
		checks, libraries, _ := runDoctor(t, nil, "-p", strconv.Itoa(startUntilReady(t, w).PID), "--sysroot", w.Sysroot.Dir)
		for name, table := range map[string]string{"HIP dispatch": "hip", "HSA dispatch": "hsa"} {
			if isWrapped := strings.Contains(checks[name].Detail, "wrapped"); isWrapped != (table == tables) {
				t.Errorf("with %q wrapped, the check %q is %+v, expected it to report wrapping only for that table", tables, name, checks[name])
			}
		}
		checkedCount := 0
		for _, library := range libraries {
			for _, f := range library.Functions {
				if !strings.HasPrefix(f.Name, "hip") || !strings.Contains(f.Name, "Memcpy") && !strings.Contains(f.Name, "Memset") && !strings.Contains(f.Name, "Synchronize") {
					continue
				}
				checkedCount++
				if !f.Entry.Fast || !f.Complete || slices.ContainsFunc(f.Exits, func(s doctor.Site) bool { return !s.Fast }) {
					t.Errorf("with %q wrapped, %s has the entry %v and the exits %v; complete: %t; expected complete and fast sites", tables, f.Name, f.Entry, f.Exits, f.Complete)
				}
			}
		}
		if checkedCount < 80 {
			t.Errorf("doctor lists %d of HIP's copies, fills and waits, expected at least 80", checkedCount)
		}
	}
}

func TestMissedExitMakesTotalsLowerBounds(t *testing.T) {
	w := testbed.NewestRelease(t).NewWorkload(t, "throw")
	r := recordFromReady(t, w)
	expected := event.Loss{Kind: event.MissedEnds}
	for _, call := range w.ReadCalls(t) {
		if call.Abandoned {
			expected.Count, expected.Bytes = expected.Count+1, expected.Bytes+call.Bytes
		}
	}
	actual := event.Loss{Kind: event.MissedEnds}
	for _, loss := range r.Losses {
		if loss.Kind == event.MissedEnds {
			actual.Count, actual.Bytes = actual.Count+loss.Count, actual.Bytes+loss.Bytes
		}
	}
	if actual != expected || expected.Count == 0 {
		t.Errorf("the total loss of call exits is %+v, expected %+v", actual, expected)
	}
	report := tracetest.Start(t, "report", r.Prefix+".db").Wait(t).Stdout
	if !strings.Contains(report, "copy calls with no end") || !strings.Contains(report, "≥"+strconv.Itoa(len(r.Copies()))+" ") ||
		strings.Contains(report, "No events were lost") {
		t.Errorf("the report is\n%s\nexpected calls with no end, and totals marked as lower bounds", report)
	}
}

func TestClangBuildOfHIPHasAllExitsRecorded(t *testing.T) {
	sourceDirectory := filepath.Join(testbed.RepositoryRoot(), "internal", "probesite", "testdata")
	library := testbed.Compile(t, "libamdhip64.so", "clang++-19", filepath.Join(sourceDirectory, "clang_hip.cc"), filepath.Join(sourceDirectory, "clang_hip_tls.cc"),
		"-shared", "-fPIC", "-fvisibility=hidden", "-fno-stack-protector", "-O3", "-s")
	program := testbed.Compile(t, "clang_hip_calls", "gcc", "testdata/clang_hip_calls.c", library, "-I"+sourceDirectory, "-O2", "-fno-optimize-sibling-calls")
	for _, args := range [][]string{nil, {"wrap"}} {
		process := testbed.StartCommand(t, exec.Command(program, args...))
		process.WaitForPause(t, testbed.PointReady)
		run := tracetest.StartRecording(t, "-p", strconv.Itoa(process.PID))
		output := process.Wait(t)
		calls := run.FinishRecording(t).Calls
		slices.SortFunc(calls, func(a, b event.Call) int { return int(a.Start - b.Start) })
		var recordedStatuses strings.Builder
		for _, call := range calls {
			if call.End != 0 {
				fmt.Fprintf(&recordedStatuses, "status %d\n", call.Status)
			}
		}
		if len(calls) != 16 || strings.Count(recordedStatuses.String(), "\n") != 16 || !strings.HasSuffix(output, recordedStatuses.String()) {
			t.Errorf("with the arguments %q, %d calls were recorded with\n%sexpected\n%s", args, len(calls), &recordedStatuses, output)
		}
	}
}
