package filter

import (
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed/eventtest"
)

// toStreamTime returns the time that is seconds after the start of the recording of package eventtest.
func toStreamTime(seconds time.Duration) event.Time {
	return eventtest.NewRecording().Start.Add(seconds * time.Second)
}

// applyFilter passes batch through selection, with the definitions of thread 1 of process 1, and returns the validated output.
func applyFilter(t *testing.T, selection Filter, batch event.Batch) *eventtest.Collector {
	t.Helper()
	batch.Recording, batch.Watermark = eventtest.NewRecording(), toStreamTime(100)
	batch.Processes = append(batch.Processes, event.Process{ID: 1, PID: 1, Rank: "1"})
	batch.Threads = append(batch.Threads, event.Thread{ID: 1, Process: 1, TID: 1})
	var forwarded eventtest.Collector
	if err := errors.Join(selection.WrapConsumer(newSingleFile(), event.Tee(&eventtest.Checker{}, &forwarded)).Consume(&batch), selection.CheckMatches()); err != nil {
		t.Fatalf("the filter returned %v, expected no error", err)
	}
	return &forwarded
}

func assertEqual[T any](t *testing.T, subject string, actual, expected T) {
	t.Helper()
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Errorf("the forwarded %s differ (-expected +actual):\n%s", subject, diff)
	}
}

// newActivity returns the activity of GPU agent 2 from start to end, in seconds. A kernel runs for a quarter of it.
func newActivity(start, end time.Duration, dispatchCount uint64) event.GPUActivity {
	quarter, sampleCount := (end-start)*time.Second/4, uint32(end-start)*100
	return event.GPUActivity{
		Process: 1, GPU: event.Known[agents.ID](2), Start: toStreamTime(start), End: toStreamTime(end), Samples: sampleCount,
		Times:   event.GPUTimes{Kernel: quarter, Idle: 3 * quarter},
		Kernels: []event.KernelActivity{{Dispatches: dispatchCount, Samples: sampleCount / 4, Time: quarter}},
	}
}

func TestTimeFilterClipsIntervalsButNotDispatchCounts(t *testing.T) {
	newSample := func(start, end time.Duration) event.WallSample {
		return event.WallSample{Thread: 1, Start: toStreamTime(start), End: toStreamTime(end), Samples: uint32(end-start) * 10, State: event.ThreadOffCPU}
	}
	newRange := func(start, end time.Duration) event.Range {
		return event.Range{Thread: 1, Kind: event.ThreadRange, Start: toStreamTime(start), End: toStreamTime(end)}
	}
	forwarded := applyFilter(t, Filter{From: parseTimeBound(t, "3"), To: parseTimeBound(t, "6")}, event.Batch{
		GPUActivities: []event.GPUActivity{newActivity(0, 4, 40), newActivity(4, 6, 20), newActivity(6, 8, 7)},
		WallSamples:   []event.WallSample{newSample(0, 3), newSample(3, 4), newSample(4, 9)},
		Ranges:        []event.Range{newRange(1, 2), newRange(1, 9), newRange(6, 7), {Thread: 1, Kind: event.ThreadRange, Start: toStreamTime(1)}},
	})
	assertEqual(t, "activities", forwarded.GPUActivities, []event.GPUActivity{newActivity(3, 4, 0), newActivity(4, 6, 20)})
	assertEqual(t, "losses", forwarded.Losses, []event.Loss{
		{Time: toStreamTime(4) - 1, Kind: event.LostDispatches, Count: 40, Start: toStreamTime(3), End: toStreamTime(4) - 1, IsUpperBound: true},
	})
	assertEqual(t, "wall-clock samples", forwarded.WallSamples, []event.WallSample{newSample(3, 4), newSample(4, 6)})
	assertEqual(t, "ranges", forwarded.Ranges, []event.Range{newRange(3, 6), {Thread: 1, Kind: event.ThreadRange, Start: toStreamTime(3)}})
}

func TestTimeFilterUnlinksFreeFromExcludedAllocation(t *testing.T) {
	newCall := func(id event.CallID, role event.Role, allocator event.CallID) event.Call {
		return event.Call{
			ID: id, Thread: 1, Function: "hipFunction", Role: role, Outcome: event.Succeeded, Start: toStreamTime(time.Duration(id)),
			Bytes: event.Known[uint64](2048), Allocation: &event.Allocation{Allocator: allocator},
		}
	}
	calls := []event.Call{
		newCall(1, event.RoleAllocate, 0), newCall(2, event.RoleAllocate, 0), newCall(3, event.RoleFree, 2),
		newCall(4, event.RoleAllocate, 0), newCall(5, event.RoleFree, 4), newCall(6, event.RoleFree, 1),
	}
	forwarded := applyFilter(t, Filter{From: parseTimeBound(t, "4")}, event.Batch{Calls: calls})
	unlinkedFree := newCall(6, event.RoleFree, 0)
	unlinkedFree.Bytes = event.Maybe[uint64]{}
	assertEqual(t, "calls", forwarded.Calls, []event.Call{calls[3], calls[4], unlinkedFree})
	assertEqual(t, "notices", forwarded.Notices, []event.Notice{{Time: toStreamTime(4), Text: "--from excludes earlier allocations, of which 2.0 KiB were still in use"}})
	if allocator := calls[5].Allocation.Allocator; allocator != 1 {
		t.Errorf("the filter changed the allocator of its input to %d, expected 1", allocator)
	}
}

func TestGPUFilterRemovesGPUStatesOfExcludedGPUs(t *testing.T) {
	newSample := func(state event.GPUState) event.WallSample {
		return event.WallSample{Thread: 1, Start: toStreamTime(1), End: toStreamTime(2), Samples: 1, State: event.ThreadOffCPU, GPUState: state}
	}
	for gpu, expectedState := range map[string]event.GPUState{"0": event.GPUKernel, "1": event.GPUUnknown} {
		forwarded := applyFilter(t, Filter{GPUs: gpu}, event.Batch{
			GPUActivities: []event.GPUActivity{newActivity(0, 4, 1)}, WallSamples: []event.WallSample{newSample(event.GPUKernel), newSample(event.GPUIdle)},
		})
		assertEqual(t, "wall-clock samples", forwarded.WallSamples, []event.WallSample{newSample(expectedState), newSample(event.GPUIdle)})
		if isForwarded, expected := len(forwarded.GPUActivities) > 0, gpu == "0"; isForwarded != expected {
			t.Errorf("--gpu %s forwards the activity of GPU 0: %t, expected %t", gpu, isForwarded, expected)
		}
	}
}

func TestRankFilterSelectsProcessesWithTheirGaps(t *testing.T) {
	newGap := func(pid int) event.Notice {
		return event.Notice{Time: toStreamTime(1), Text: "untraced", Kind: event.NoticeGap, PID: pid}
	}
	otherActivity := newActivity(0, 1, 1)
	otherActivity.Process = 2
	forwarded := applyFilter(t, Filter{Ranks: []int{1}}, event.Batch{
		Processes:     []event.Process{{ID: 2, PID: 2, Rank: "10"}},
		GPUActivities: []event.GPUActivity{newActivity(0, 1, 1), otherActivity},
		Notices:       []event.Notice{newGap(1), newGap(2), newGap(3)}, // the rank of PID 3 is unknown
		Losses:        []event.Loss{{Kind: event.LostCopies, Count: 1}},
	})
	assertEqual(t, "activities", forwarded.GPUActivities, []event.GPUActivity{newActivity(0, 1, 1)})
	assertEqual(t, "notices", forwarded.Notices, []event.Notice{newGap(1), newGap(3)})
	assertEqual(t, "losses", forwarded.Losses, []event.Loss{{Kind: event.LostCopies, Count: 1, IsUpperBound: true}})
}
