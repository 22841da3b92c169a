package rocpd

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
)

// The tests in this file query the tables, because roctap's views show rows that AMD's readers drop silently.

// regionsByCategorySQL is the regions whose category is the operand that follows it.
const regionsByCategorySQL = `rocpd_region r JOIN rocpd_event e ON e.id = r.event_id JOIN rocpd_string name ON name.id = r.name_id
	JOIN rocpd_string category ON category.id = e.category_id WHERE category.string = `

func countMatches[T any](events []T, isMatch func(T) bool) int64 {
	return int64(len(events) - len(slices.DeleteFunc(slices.Clone(events), isMatch)))
}

func TestTablesHaveRowsThatAMDReadersRequire(t *testing.T) {
	path, writtenEvents := writeRecording(t, 3, 60)
	db := openDatabase(t, path)
	markCount := countMatches(writtenEvents.Ranges, func(marker event.Range) bool { return marker.Kind == event.Mark })
	for _, test := range []struct {
		subject, rowsSQL string
		expectedCount    int64
	}{
		{
			"allocations and frees with a thread, a queue, a stream, a named agent and a call",
			`rocpd_memory_allocate m JOIN rocpd_info_thread t ON (t.id, t.pid) = (m.tid, m.pid)
			JOIN rocpd_info_queue q ON q.id = m.queue_id JOIN rocpd_info_stream s ON s.id = m.stream_id
			JOIN rocpd_info_agent a ON a.id = m.agent_id AND a.name <> '' JOIN rocpd_event e ON e.id = m.event_id
			JOIN rocpd_string category ON category.id = e.category_id AND category.string = 'MEMORY_ALLOCATION'
			JOIN rocpd_region r ON r.id = m.id JOIN rocpd_event call ON call.id = r.event_id AND call.stack_id = e.stack_id
			WHERE (m.type = 'FREE') = (m.size = 0)`,
			countMatches(writtenEvents.Calls, func(call event.Call) bool { return call.Allocation != nil && call.Outcome == event.Succeeded }),
		},
		{
			"virtual allocations and frees", "rocpd_memory_allocate WHERE level = 'VIRTUAL'",
			countMatches(writtenEvents.Calls, func(call event.Call) bool {
				return call.Allocation != nil && call.Outcome == event.Succeeded && call.Allocation.Kind == event.VirtualAllocation
			}),
		},
		{
			"ranges whose text is both their name and their message",
			regionsByCategorySQL + "'MARKER_CORE_RANGE_API' AND name.string = e.extdata ->> 'message'",
			int64(len(writtenEvents.Ranges)) - markCount,
		},
		{
			"marks with a message, on their thread's track",
			`rocpd_sample s JOIN rocpd_event e ON e.id = s.event_id JOIN rocpd_track t ON t.id = s.track_id AND t.tid IS NOT NULL
			JOIN rocpd_string name ON name.id = t.name_id AND name.id = e.category_id
			WHERE name.string = 'MARKER_CORE_RANGE_API' AND e.extdata ->> 'message' IS NOT NULL`,
			markCount,
		},
		{
			"RCCL calls with the argument bytes",
			regionsByCategorySQL + "'RCCL_API' AND e.id IN (SELECT event_id FROM rocpd_arg WHERE name = 'bytes' AND value = r.extdata ->> 2 || '')",
			countMatches(writtenEvents.Calls, func(call event.Call) bool { return call.Collective != nil && call.Bytes.Known }),
		},
		{
			"regions of batch calls", regionsByCategorySQL + "'HIP_RUNTIME_API_EXT' AND name.string = 'hipMemcpyBatchAsync'",
			countMatches(writtenEvents.Calls, func(call event.Call) bool { return call.BatchSize != 0 && !call.IsCopy }),
		},
	} {
		if rowCount := db.queryInt("SELECT count(*) FROM " + test.rowsSQL); rowCount != test.expectedCount || rowCount == 0 {
			t.Errorf("the file has %d %s, expected %d and at least 1 (error: %v)", rowCount, test.subject, test.expectedCount, db.err)
		}
	}
	for _, rowsSQL := range []string{
		"rocpd_kernel_dispatch", // its readers would take a sampled time for a measurement
		"rocpd_info_code_object WHERE agent_id IS NULL",
		"rocpd_info_kernel_symbol WHERE coalesce(display_name, '') = '' OR kernel_name NOT LIKE '%.kd'",
	} {
		if rowCount := db.queryInt("SELECT count(*) FROM " + rowsSQL); rowCount != 0 || db.err != nil {
			t.Errorf("%s has %d rows, expected 0 (error: %v)", rowsSQL, rowCount, db.err)
		}
	}
}

// newActivityBatch returns intervalCount intervals of 100 ms of process 1. In each, kernelCount kernels are dispatched
// dispatchCount times each, and keep the GPU busy for 75% of the time.
func newActivityBatch(start event.Time, intervalCount, kernelCount int, dispatchCount uint64) *event.Batch {
	var batch event.Batch
	for range intervalCount {
		activity := event.GPUActivity{
			Process: 1, GPU: event.Known[agents.ID](2), Start: start, End: start.Add(100 * time.Millisecond), Samples: 100,
			Times: event.GPUTimes{Kernel: 75 * time.Millisecond, Idle: 25 * time.Millisecond},
		}
		for index := range kernelCount {
			activity.Kernels = append(activity.Kernels, event.KernelActivity{
				Kernel:     event.Kernel{Name: fmt.Sprint("gemm", index), Symbol: fmt.Sprint("_Z5gemm", index), State: event.GPUKernel},
				Dispatches: dispatchCount, Samples: 1, Time: activity.Times.Kernel / time.Duration(kernelCount),
			})
		}
		batch.GPUActivities, start = append(batch.GPUActivities, activity), activity.End
	}
	return &batch
}

func TestKernelTotalsAreCompactAtAnyLaunchRate(t *testing.T) {
	const intervalCount, kernelCount, maxBytesPerInterval = 1000, 10, 600
	for _, dispatchCount := range []uint64{1, 10_000} {
		writer, path := createWriter(t)
		start := startCopyGenerator(t, writer, false).now
		testbed.RequireNoError(t, writer.Consume(newActivityBatch(start, intervalCount, kernelCount, dispatchCount)))
		testbed.RequireNoError(t, writer.Close())
		emptyWriter, _ := createWriter(t)
		testbed.RequireNoError(t, emptyWriter.Close())
		if byteCount := (writer.Size() - emptyWriter.Size()) / intervalCount; byteCount > maxBytesPerInterval {
			t.Errorf("an interval of %d dispatches per kernel takes %d bytes, expected at most %d", dispatchCount, byteCount, maxBytesPerInterval)
		}
		assertEqual(t, "the counters for AMD's viewers",
			formatRows(t, openDatabase(t, path), "SELECT name, CAST(value AS INTEGER) FROM rocpd_pmc_event v JOIN rocpd_info_pmc c ON c.id = v.pmc_id ORDER BY v.id"),
			fmt.Sprintf("[sampled_gpu_busy 75] [gpu_state_unknown 0] [kernel_dispatch_rate %d]", 10*kernelCount*dispatchCount))
	}
}

func TestDerivedCountersMarkUnknownInterval(t *testing.T) {
	writer, path := createWriter(t)
	batch := newActivityBatch(startCopyGenerator(t, writer, false).now, 2, 1, 1)
	unknownActivity := &batch.GPUActivities[1]
	unknownActivity.Times, unknownActivity.Kernels = event.GPUTimes{Unknown: unknownActivity.Times.Total()}, nil
	testbed.RequireNoError(t, writer.Consume(batch))
	testbed.RequireNoError(t, writer.Close())
	assertEqual(t, "the counters of an unknown interval",
		formatRows(t, openDatabase(t, path), `SELECT name, CAST(value AS INTEGER) FROM rocpd_pmc_event v
			JOIN rocpd_info_pmc c ON c.id = v.pmc_id ORDER BY v.id LIMIT 3 OFFSET 3`),
		"[sampled_gpu_busy -1] [gpu_state_unknown 100] [kernel_dispatch_rate -1]")
}

func TestRangeTextMayEqualStoredRecord(t *testing.T) {
	writer, path := createWriter(t)
	now := startCopyGenerator(t, writer, false).now
	stack := event.Stack{ID: 2, Frames: []event.Frame{{Function: "main"}}}
	text := fmt.Sprintf(`{"stack":2,"frames":[%d]}`, writer.frames[stack.Frames[0]])
	ranges := []event.Range{{Thread: 1, Kind: event.ThreadRange, Text: text, Start: now, End: now + 1}}
	testbed.RequireNoError(t, writer.Consume(&event.Batch{Ranges: ranges}))
	testbed.RequireNoError(t, writer.Consume(&event.Batch{Stacks: []event.Stack{stack}, Watermark: now}))
	testbed.RequireNoError(t, writer.Close())
	assertEqual(t, "the replayed ranges", replayChecked(t, path).Ranges, ranges)
}

func TestReplayRejectsCycleOfRanges(t *testing.T) {
	path, _ := writeRecording(t, 1, 5)
	executeSQL(t, path, `UPDATE rocpd_string{uuid} SET string = json_object('range', 'cycle', 'parent', id) WHERE string LIKE '{"range":%'`)
	requireError(t, Replay(path, &eventtest.Collector{}), "corrupt")
}
