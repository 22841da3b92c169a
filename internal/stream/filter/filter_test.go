package filter

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream/timebase"
	"github.com/roctap/roctap/internal/testbed/eventtest"
)

func parseTimeBound(t *testing.T, text string) (bound TimeBound) {
	t.Helper()
	if err := bound.Set(text); err != nil {
		t.Fatalf("Set(%q) returned %v, expected no error", text, err)
	}
	return bound
}

// newSingleFile returns the recording of package eventtest as the only file on a time axis.
func newSingleFile() *timebase.File {
	recording := eventtest.NewRecording()
	return &timebase.File{Recording: *recording, Origin: recording.Start, WallOrigin: recording.WallStart}
}

func TestFilterForwardsValidStreamOfMatchingEvents(t *testing.T) {
	start := eventtest.NewRecording().Start
	from, to := start.Add(20*time.Millisecond), start.Add(90*time.Millisecond)
	for seed := range uint64(30) {
		selection := Filter{From: parseTimeBound(t, "20ms"), To: parseTimeBound(t, "90ms"), PIDs: []int{100, 102}, GPUs: "1"}
		var unfiltered, forwarded eventtest.Collector
		var checker eventtest.Checker
		if err := errors.Join(eventtest.GenerateStream(seed, 50, event.Tee(&unfiltered, selection.WrapConsumer(newSingleFile(), event.Tee(&checker, &forwarded)))), checker.CheckEnd()); err != nil {
			t.Fatalf("seed %d: the filter returned %v, expected no error", seed, err)
		}
		expected := slices.DeleteFunc(unfiltered.Copies(), func(call event.Call) bool {
			thread := unfiltered.Threads[slices.IndexFunc(unfiltered.Threads, func(t event.Thread) bool { return t.ID == call.Thread })]
			process := unfiltered.Processes[slices.IndexFunc(unfiltered.Processes, func(p event.Process) bool { return p.ID == thread.Process })]
			gpu := event.Known[agents.ID](3)
			return call.Start < from || call.Start >= to || process.PID%2 != 0 || call.Src.GPU != gpu && call.Dst.GPU != gpu
		})
		if diff := cmp.Diff(expected, forwarded.Copies(), cmpopts.EquateEmpty()); diff != "" || forwarded.Recording.Start != from || forwarded.Watermark != to {
			t.Fatalf("seed %d: the output spans %d to %d, expected %d to %d; its copies differ by (-expected +actual):\n%s",
				seed, forwarded.Recording.Start, forwarded.Watermark, from, to, diff)
		}
	}
}

func TestFilterForwardsEveryBatchField(t *testing.T) {
	var forwarded eventtest.Collector
	if err := eventtest.GenerateStream(1, 40, (&Filter{To: parseTimeBound(t, "1h")}).WrapConsumer(newSingleFile(), &forwarded)); err != nil {
		t.Fatal(err)
	}
	if emptyFields := eventtest.ListEmptyFields(forwarded.Batch); len(emptyFields) > 0 {
		t.Errorf("the filter does not forward %v, expected every field", emptyFields)
	}
}

func TestGPUFilterHandlesEveryRole(t *testing.T) {
	isKeptWithoutGPU := map[event.Role]bool{
		event.RoleCopy: false, event.RoleFill: false, event.RolePrefetch: false, event.RoleGraphLaunch: true, event.RoleWait: true,
		event.RoleAllocate: false, event.RoleFree: false, event.RoleCollective: true, event.RoleLaunch: true,
	}
	s := &streamFilter{selectedGPUs: map[agents.ID]bool{}}
	for _, role := range event.Roles() {
		expected, isListed := isKeptWithoutGPU[role]
		if actual := s.matchesGPUs(&event.Call{Role: role}); !isListed {
			t.Errorf("role %q is new: decide whether --gpu selects its calls, and list it in this test", role)
		} else if actual != expected {
			t.Errorf("role %q: a call without a GPU is selected: %t, expected %t", role, actual, expected)
		}
	}
}

func TestFilterRepeatsConstantCounterAtBothBounds(t *testing.T) {
	recording := eventtest.NewRecording()
	toTime := func(seconds time.Duration) event.Time { return recording.Start.Add(seconds * time.Second) }
	var forwarded eventtest.Collector
	consumer := (&Filter{From: parseTimeBound(t, "2"), To: parseTimeBound(t, "3")}).WrapConsumer(newSingleFile(), event.Tee(&forwarded, &eventtest.Checker{}))
	for _, batch := range []event.Batch{
		{Recording: recording, Counters: []event.Counter{{ID: 1, Name: "watts", Agent: 2}}, Readings: []event.Reading{{Counter: 1, Time: toTime(0), Value: 300}}},
		{Watermark: toTime(5)},
		{Readings: []event.Reading{{Counter: 1, Time: toTime(9), Value: 300}}, Watermark: toTime(9)},
	} {
		if err := consumer.Consume(&batch); err != nil {
			t.Fatal(err)
		}
	}
	if expected := []event.Reading{{Counter: 1, Time: toTime(2), Value: 300}, {Counter: 1, Time: toTime(3), Value: 300}}; !slices.Equal(forwarded.Readings, expected) {
		t.Errorf("the filter forwarded the readings %v, expected %v", forwarded.Readings, expected)
	}
}

func TestGPUFilterReportsUnknownGPUOnce(t *testing.T) {
	for expectedGapCount, gpu := range []event.Maybe[agents.ID]{event.Known[agents.ID](3), {}} {
		recording := eventtest.NewRecording()
		upload := event.Call{Thread: 1, Start: recording.Start, IsCopy: true, Src: event.End{Memory: event.Host}, Dst: event.End{Memory: event.Device, GPU: gpu}}
		var forwarded eventtest.Collector
		err := (&Filter{GPUs: "0"}).WrapConsumer(newSingleFile(), &forwarded).Consume(&event.Batch{
			Recording: recording, Processes: []event.Process{{ID: 1}}, Threads: []event.Thread{{ID: 1, Process: 1}}, Calls: []event.Call{upload, upload},
		})
		if err != nil || len(forwarded.Calls) != 0 || len(forwarded.Notices) != 1+expectedGapCount || forwarded.Notices[0].Kind != event.NoticeGPUFilter {
			t.Errorf("GPU %v: Consume returned %v and forwarded the calls %v and the notices %v, expected no error, no call and %d notices",
				gpu, err, forwarded.Calls, forwarded.Notices, 1+expectedGapCount)
		}
	}
}

func TestTimeBoundParsesCommonFormats(t *testing.T) {
	start := time.Date(2026, 1, 2, 23, 59, 0, 0, time.UTC)
	for _, text := range []string{
		"90", " 90 s", "+90", "1.5m", "1m 30s", "1.5 min", "90 sec", "1 minute 30 seconds", "0.025 hrs", "90000MS", "00:00:30Z", "00:00:30 utc", "01:00:30+01:00",
		"2026-01-03T00:00:30Z", "2026-01-03 00:00:30.000 UTC", "2026-01-02 19:00:30 -0500", start.Add(90 * time.Second).Local().Format(time.TimeOnly),
	} {
		bound := parseTimeBound(t, text)
		if actual, err := bound.resolve(&timebase.File{WallOrigin: start}); actual.Sub(0) != 90*time.Second || err != nil {
			t.Errorf("resolve(%q) = %v, %v, expected 90 s after the origin", text, actual, err)
		}
	}
	for _, text := range []string{"", "-5", "soon", "25:00", "NaN", "1e99"} {
		if new(TimeBound).Set(text) == nil {
			t.Errorf("Set(%q) returned nil, expected an error", text)
		}
	}
}

func FuzzTimeBound(f *testing.F) {
	f.Add("1m30s")
	f.Add("2026-01-03 00:00:30 UTC")
	f.Fuzz(func(t *testing.T, text string) {
		var bound, reparsed TimeBound
		if bound.Set(text) == nil && (reparsed.Set(bound.String()) != nil || reparsed.offset != bound.offset || !reparsed.wallTime.Equal(bound.wallTime) || bound.offset < 0) {
			t.Errorf("%q parses as %v, whose text parses as %v, expected equal bounds", text, bound, reparsed)
		}
	})
}

func TestFilterReportsUnmatchedCriteria(t *testing.T) {
	for expected, selection := range map[string]Filter{
		"outside the recording, which starts at": {From: parseTimeBound(t, "1h")},
		"outside the recording":                  {To: parseTimeBound(t, "2020-01-01T00:00Z")},
		"--to 1 is not after --from 2":           {From: parseTimeBound(t, "2"), To: parseTimeBound(t, "1")},
		"no process 7; it has 100-103":           {PIDs: []int{100, 7}},
		"no rank 7; it has 0":                    {Ranks: []int{0, 7}},
		"no GPU 5: the machine has 2":            {GPUs: "5"},
	} {
		err := eventtest.GenerateStream(1, 100, selection.WrapConsumer(newSingleFile(), &eventtest.Checker{}))
		if err == nil {
			err = selection.CheckMatches()
		}
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("the filter returned %v, expected an error that contains %q", err, expected)
		}
	}
}
