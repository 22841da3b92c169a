package report

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
	"github.com/roctap/roctap/rocpd"
)

func marshalJSON(t *testing.T, value any) string {
	t.Helper()
	encoded, err := json.MarshalIndent(value, "", " ")
	testbed.RequireNoError(t, err)
	return string(encoded) + "\n"
}

func TestTotalsAgreeAcrossSitesProcessesAndLinks(t *testing.T) {
	for seed := range uint64(20) {
		var collector eventtest.Collector
		liveReport := NewLive()
		testbed.RequireNoError(t, eventtest.GenerateStream(seed, 30, event.Tee(&collector, liveReport)))
		var expected CopyTotals
		for _, c := range collector.Copies() {
			expected.add(CopyTotals{Copies: 1, Bytes: c.Bytes.Value})
		}
		r := liveReport.Result()
		var siteSum, processSum, linkSum CopyTotals
		for _, s := range r.Sites {
			siteSum.add(s.CopyTotals)
		}
		for _, p := range r.Processes {
			processSum.add(p.CopyTotals)
		}
		for _, l := range r.Links {
			linkSum.add(l.CopyTotals)
		}
		if r.Total.subtract(CopyTotals{}) != expected || siteSum != r.Total || processSum != r.Total || linkSum != r.Total {
			t.Errorf("seed %d: expected the copy totals %v; the result has the total %v, and the sums %v of sites, %v of processes and %v of links", seed, expected, r.Total, siteSum, processSum, linkSum)
		}
		marshalJSON(t, r) // fails on NaN
	}
}

func TestResultOfReplayEqualsLive(t *testing.T) {
	path := filepath.Join(t.TempDir(), "run.db")
	writer, err := rocpd.Create(path)
	testbed.RequireNoError(t, err)
	liveReport, replayed := New(), New()
	testbed.RequireNoError(t, event.Tee(writer, liveReport).Consume(buildServerStream(3000).build(t)))
	testbed.RequireNoError(t, writer.Close())
	testbed.RequireNoError(t, rocpd.Replay(path, replayed))
	if diff := cmp.Diff(marshalJSON(t, liveReport.Result()), marshalJSON(t, replayed.Result())); diff != "" {
		t.Errorf("Result (-live +replayed):\n%s", diff)
	}
}

// startRepeatableBatch starts a stream in consumer, and returns a batch of calls that can be consumed repeatedly.
func startRepeatableBatch(t testing.TB, consumer event.Consumer) *event.Batch {
	batch := buildServerStream(750).build(t)
	testbed.RequireNoError(t, consumer.Consume(batch))
	return &event.Batch{Calls: batch.Calls}
}

func TestConsumeDoesNotAllocatePerCall(t *testing.T) {
	liveReport := NewLive()
	batch := startRepeatableBatch(t, liveReport)
	if allocations := testing.AllocsPerRun(5, func() { testbed.RequireNoError(t, liveReport.Consume(batch)) }); allocations > 0 {
		t.Errorf("Consume makes %v allocations per batch, expected none", allocations)
	}
}

func TestProcessAndSiteCountsAreBounded(t *testing.T) {
	const processCount = maxExitedProcesses + 500
	r := New()
	testbed.RequireNoError(t, r.Consume(&event.Batch{Recording: eventtest.NewRecording()}))
	for i := 1; i <= processCount; i++ {
		s := newStreamBuilder()
		s.setStack("hipMemcpyAsync", newPythonFrame("f", "a.py", i))
		addUpload(s)
		s.Stacks = append(s.Stacks, event.Stack{ID: event.StackID(processCount + i), Frames: []event.Frame{newPythonFrame("sampled", "b.py", i)}})
		s.Stacks[0].ID, s.Calls[0].Stack = event.StackID(i), event.StackID(i)
		s.Samples = []event.Sample{{Time: s.now, Thread: 1, Stack: s.Stacks[1].ID}}
		s.Recording, s.Exits = nil, []event.Exit{{Process: 1, Time: s.now}}
		testbed.RequireNoError(t, r.Consume(&s.Batch))
	}
	result := r.Result()
	if r.tables.Thread(1) != nil {
		t.Error("Thread(1) returned an exited thread, expected nil")
	}
	if len(result.Processes) != maxExitedProcesses+1 || len(result.Sites) != maxCallPaths+1 ||
		result.Processes[0].Copies != 500 || result.Sites[0].Copies != 500 || result.Total.Copies != processCount {
		t.Errorf("the result has %d processes, %d sites and %d copies, expected %d, %d and %d, with 500 copies in each overflow row",
			len(result.Processes), len(result.Sites), result.Total.Copies, maxExitedProcesses+1, maxCallPaths+1, processCount)
	}
}

func TestEvictedThreadsAndStacksStayInTotals(t *testing.T) {
	const stackCount, longestWait = stream.StackCapacity + 2, time.Second
	r, s := New(), newStreamBuilder()
	s.setStack("hipDeviceSynchronize", newPythonFrame("recurring", "a.py", 1))
	wait := event.Call{Thread: 1, Stack: 1, Role: event.RoleWait, Outcome: event.Succeeded, Start: s.now, End: s.now.Add(longestWait)}
	s.Calls = []event.Call{wait}
	testbed.RequireNoError(t, r.Consume(&s.Batch))

	frames := []event.Frame{s.Stacks[0].Frames[0], newPythonFrame("transient", "a.py", 2)}
	wait.End = s.now.Add(us)
	for i := 2; i < 2+stackCount; i++ {
		wait.Thread, wait.Stack = event.ThreadID(i), event.StackID(i)
		batch := event.Batch{
			Threads: []event.Thread{{ID: wait.Thread, Process: 1}}, Stacks: []event.Stack{{ID: wait.Stack, Frames: frames}},
			Calls: []event.Call{wait},
		}
		if i%event.StackWindow == 0 {
			wait.Stack = 1
			batch.Calls = append(batch.Calls, wait)
		}
		testbed.RequireNoError(t, r.Consume(&batch))
	}
	if threads := slices.Collect(r.tables.Threads(1)); r.tables.Stack(2) != nil || len(threads) != event.ThreadWindow {
		t.Errorf("the tables have %d threads and the oldest stack %v, expected %d and nil", len(threads), r.tables.Stack(2), event.ThreadWindow)
	}
	waits := r.Result().WaitSites
	if len(waits) != 2 || waits[0].Calls != 1+stackCount/event.StackWindow || waits[1].Calls != stackCount {
		t.Errorf("the wait sites are %+v, expected two with %d and %d calls", waits, 1+stackCount/event.StackWindow, stackCount)
	}
	if waitTime := r.Result().Processes[0].Time.Blocked(); (waitTime - longestWait).Abs() > us {
		t.Errorf("the union of the threads' waits is %v, expected %v", waitTime, longestWait)
	}
}

// BenchmarkLive measures the cost per event in record and top. The target is one million events per second.
func BenchmarkLive(b *testing.B) {
	liveReport := NewLive()
	batch := startRepeatableBatch(b, liveReport)
	b.ReportAllocs()
	for b.Loop() {
		testbed.RequireNoError(b, liveReport.Consume(batch))
	}
	b.ReportMetric(float64(b.N*len(batch.Calls))/b.Elapsed().Seconds(), "events/s")
}
