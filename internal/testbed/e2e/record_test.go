package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
	"github.com/roctap/roctap/rocpd"
	"github.com/roctap/roctap/tracer"
)

func assertNoLosses(t testing.TB, r *tracetest.Recording) {
	t.Helper()
	for _, loss := range r.Losses {
		if slices.Contains([]event.LossKind{event.LostCopies, event.LostCalls, event.LostAllocations, event.LostRanges, event.LostLaunches, event.CutStacks}, loss.Kind) {
			t.Errorf("the recording has the loss %+v, expected no lost call and no truncated stack", loss)
		}
	}
}

func TestRecordIncludesAllCalls(t *testing.T) {
	testbed.ForEachRuntime(t, func(t *testing.T, release testbed.Release) {
		t.Run("launched", func(t *testing.T) {
			w := release.NewWorkload(t, "everycall")
			tracetest.LaunchWorkload(t, w).FinishRecording(t).RequireCalls(t, w.ReadCalls(t))
		})
		t.Run("attached", func(t *testing.T) {
			w := release.NewWorkload(t, "everycall")
			r := recordFromReady(t, w, "-F", "0")
			pairs := r.RequireCalls(t, w.ReadCalls(t))
			assertNoLosses(t, r)
			for _, pair := range pairs {
				if stack := r.FunctionNames(pair.Recorded.Stack); stack[0] != pair.Expected.Function || !slices.Contains(stack, "main") {
					t.Errorf("%s has the stack %v, expected one from main to that function", pair.Expected.Function, stack)
				}
			}
			t.Run("rocpd", func(t *testing.T) { assertValidRocpd(t, r) })
			t.Run("pprof", func(t *testing.T) { assertProfileMatchesStream(t, r) })
		})
	})
}

func assertValidRocpd(t *testing.T, r *tracetest.Recording) {
	testbed.RunCommand(t, testbed.RequireSharedPath(t, "tools/check-rocpd"), r.Prefix+".db")
}

func assertProfileMatchesStream(t *testing.T, r *tracetest.Recording) {
	type labels struct{ API, Direction, Process, Thread string }
	type totals struct{ Bytes, Calls int64 }
	expected, got := map[labels]totals{}, map[labels]totals{}
	var totalBytes int64
	for _, call := range r.Copies() {
		key := labels{call.Function, call.Direction().String(), r.Process(call.Thread).Name, r.Thread(call.Thread).Name}
		expected[key] = totals{expected[key].Bytes + int64(call.Bytes.Value), expected[key].Calls + 1}
		totalBytes += int64(call.Bytes.Value)
	}
	for _, sample := range r.ReadProfile(t).Sample {
		getLabel := func(name string) string { return strings.Join(sample.Label[name], " ") }
		if key := (labels{getLabel("api"), getLabel("direction"), getLabel("process"), getLabel("thread")}); sample.Value[1] > 0 {
			got[key] = totals{got[key].Bytes + sample.Value[0], got[key].Calls + sample.Value[1]}
		}
		for _, location := range sample.Location {
			if len(location.Line) == 0 || location.Line[0].Function.Name == "" {
				t.Errorf("location %#x has no symbol", location.Address)
			}
		}
	}
	if diff := cmp.Diff(expected, got); diff != "" {
		t.Errorf("copy totals by labels (-database +profile):\n%s", diff)
	}

	topOutput := testbed.RunCommand(t, "go", "tool", "pprof", "-top", "-cum", "-unit=B", r.Prefix+".pb.gz")
	if !strings.Contains(topOutput, fmt.Sprintf("of %dB total", totalBytes)) || !strings.Contains(topOutput, " main\n") {
		t.Errorf("go tool pprof does not show %d bytes from main:\n%s", totalBytes, topOutput)
	}
}

func TestRecordCallsAfterException(t *testing.T) {
	testbed.ForEachRuntime(t, func(t *testing.T, release testbed.Release) {
		w := release.NewWorkload(t, "throw")
		r := recordFromReady(t, w)
		for _, pair := range r.RequireCalls(t, w.ReadCalls(t)) {
			if pair.Expected.Abandoned && pair.Recorded.End != 0 {
				t.Errorf("a call that never returned has an end time: %+v", pair.Recorded)
			}
		}
	})
}

func TestRecordSystemWideInPIDNamespace(t *testing.T) {
	if !ensureIsolated(t) {
		return
	}
	testbed.ForEachRuntime(t, func(t *testing.T, release testbed.Release) {
		privateRelease := release.WithPrivateLibraries(t)
		existingWorkload := privateRelease.NewWorkload(t, "everycall", testbed.PauseAt(testbed.PointReady))
		laterWorkload := privateRelease.NewWorkload(t, "everycall", testbed.WithSysroot(existingWorkload.Sysroot))
		process := startUntilReady(t, existingWorkload)
		run := tracetest.StartRecording(t, "-a", "--sysroot", existingWorkload.Sysroot.Dir)
		process.Wait(t)
		laterWorkload.Run(t)
		r := run.StopRecording(t)
		r.RequireCalls(t, append(existingWorkload.ReadCalls(t), laterWorkload.ReadCalls(t)...))
		if len(r.Processes) != 2 {
			t.Errorf("expected only the two ROCm processes, got %+v", r.Processes)
		}
	})
}

func TestRecordExcludesOtherProcesses(t *testing.T) {
	release := testbed.NewestRelease(t)
	tracedWorkload := release.NewWorkload(t, "paths", testbed.PauseAt(testbed.PointReady))
	process := startUntilReady(t, tracedWorkload)
	run := tracetest.StartRecording(t, "-p", strconv.Itoa(process.PID))
	release.NewWorkload(t, "paths").Run(t)
	process.Wait(t)
	r := run.FinishRecording(t)
	r.RequireCalls(t, tracedWorkload.ReadCalls(t))
	if len(r.Processes) != 1 || r.Processes[0].Name != "paths" || r.Processes[0].Command != tracedWorkload.Path || len(r.Exits) != 1 {
		t.Errorf("got the processes %+v and the exits %+v, expected only those of the target", r.Processes, r.Exits)
	}
}

func TestReplayEqualsLiveStream(t *testing.T) {
	testbed.RequireRoot(t)
	release := testbed.NewestRelease(t)
	w := release.NewScriptWorkload(t, release.GenerateScript(1, testbed.RandomConfig{}), testbed.PauseAt(testbed.PointReady))
	process := startUntilReady(t, w)
	tracing, err := tracer.Start(t.Context(), tracer.Config{PIDs: []int{process.PID}, Sysroot: w.Sysroot.Dir, SampleHz: 997})
	testbed.RequireNoError(t, err)
	defer tracing.Close()
	prefix := t.TempDir() + "/run"
	database, err := rocpd.Create(prefix + ".db")
	testbed.RequireNoError(t, err)

	process.Resume(t)
	liveRecording := tracetest.CollectRecording(t, func(consumer event.Consumer) error { return tracing.Run(t.Context(), event.Tee(consumer, database)) })
	testbed.RequireNoError(t, database.Close())
	process.Wait(t)

	liveRecording.RequireCalls(t, w.ReadCalls(t))
	if len(liveRecording.Samples) == 0 || len(liveRecording.Readings) == 0 {
		t.Errorf("got %d samples and %d readings, expected some of each", len(liveRecording.Samples), len(liveRecording.Readings))
	}
	if diff := cmp.Diff(liveRecording.Batch, tracetest.LoadRecording(t, prefix).Batch); diff != "" {
		t.Errorf("events (-live +replayed):\n%s", diff)
	}
}
