package rocpd

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
)

// writeForeignFile writes a file with the rows of testdata/foreign.sql, executes extraSQL on it, and returns its path.
func writeForeignFile(t *testing.T, extraSQL string) string {
	t.Helper()
	rows, err := os.ReadFile("testdata/foreign.sql")
	testbed.RequireNoError(t, err)
	path := filepath.Join(t.TempDir(), "70_results.db")
	executeSQL(t, path, strings.NewReplacer("{uuid}", "_x", "{guid}", "x").Replace(tablesSQL)+string(rows)+extraSQL)
	return path
}

func TestReplayReadsForeignFile(t *testing.T) {
	replayed := replayChecked(t, writeForeignFile(t, "")).Canonical()
	actual := []string{fmt.Sprint(replayed.Recording.Node.Hostname, replayed.Recording.Start, replayed.Watermark, replayed.Processes, replayed.Losses)}
	for _, call := range replayed.Calls {
		actual = append(actual, fmt.Sprint(call.Function, " ", call.Blocked(), call.IsCopy, call.Bytes.Value, " ", call.Direction(), call.Transfer))
	}
	for i, counter := range replayed.Counters {
		actual = append(actual, fmt.Sprint(counter.Name, " ", counter.CPU, counter.Process, replayed.Readings[i]))
	}
	expected := []string{
		"node9100 900 [{1 70 0 0 app /bin/app 100    }] [{900 copies 1 8 100 900 false}]",
		"hipMalloc 50ns false 0 unknown{0 0 unknown}",
		"hipMemcpy 200ns true 4096 HtoD{330 480 measured}",
		"hsa_amd_memory_async_copy 0s false 0 unknown{0 0 unknown}",
		"cpu_frequency_mhz {5 true} 0 {1 150 2400}",
		"process_resident_bytes {0 false} 1 {2 150 1.5e+06}",
		"power_watts {0 false} 0 {3 150 300}",
	}
	if diff := cmp.Diff(expected, actual); diff != "" || len(replayed.Readings) != len(replayed.Counters) {
		t.Errorf("Replay returned %d readings, expected %d; the events differ by (-expected +actual):\n%s", len(replayed.Readings), len(replayed.Counters), diff)
	}
}

// No public file has RCCL calls, marks, process ranges, or allocations and copies whose calls were not traced.
func TestReplayReadsForeignRowsThatRealFilesLack(t *testing.T) {
	replayed := replayChecked(t, writeForeignFile(t, `
		DELETE FROM rocpd_region_x;
		INSERT INTO rocpd_string_x (id, string) VALUES (20, 'RCCL_API'), (21, 'ncclSend'), (22, 'ncclGroupEnd'), (23, 'roctxProcessRangeA');
		INSERT INTO rocpd_event_x (id, category_id, extdata) VALUES (20, 20, '{}'), (21, 7, '{"message":"x`+strings.Repeat("é", 99)+`"}'), (22, 7, '{"message":"go"}');
		INSERT INTO rocpd_region_x (nid, pid, tid, start, "end", name_id, event_id)
		VALUES (9, 70, 71, 200, 210, 21, 20), (9, 70, 71, 210, 220, 22, 20), (9, 70, 71, 160, 700, 23, 21);
		INSERT INTO rocpd_track_x (id, nid, pid, tid) VALUES (2, 9, 70, 71);
		INSERT INTO rocpd_sample_x (track_id, timestamp, event_id) VALUES (2, 170, 22);
		INSERT INTO rocpd_memory_allocate_x (nid, pid, tid, agent_id, type, level, start, "end", address, size)
		VALUES (9, 70, 71, 1, 'ALLOC', 'VIRTUAL', 230, 240, 16, 64), (9, 70, 71, 1, 'FREE', 'VIRTUAL', 240, 250, 16, 0),
			(9, 70, 71, 1, 'ALLOC', 'SCRATCH', 250, 260, 32, 8);
		INSERT INTO rocpd_info_code_object_x (id, nid, pid) VALUES (1, 9, 70);
		INSERT INTO rocpd_info_queue_x (id, nid, pid) VALUES (0, 9, 70);
		INSERT INTO rocpd_info_stream_x (id, nid, pid) VALUES (0, 9, 70);
		INSERT INTO rocpd_info_kernel_symbol_x (id, nid, pid, code_object_id, display_name) VALUES (1, 9, 70, 1, 'ncclDevKernel_Generic()');
		INSERT INTO rocpd_kernel_dispatch_x VALUES (1, 'x', 9, 70, 71, 1, 1, 1, 0, 0, 400, 500, 0, 0, 1, 1, 1, 1, 1, 1, NULL, NULL, '{}')`))

	var calls []string
	for _, call := range replayed.Calls {
		calls = append(calls, fmt.Sprint(call.Function, " ", call.Role, " ", call.Bytes.Value, call.Collective != nil && call.Collective.IsPointToPoint))
	}
	assertEqual(t, "the calls", calls, []string{
		"ncclSend collective 0 true", "MEMORY_ALLOCATION allocate 64 false", "MEMORY_ALLOCATION free 64 false", "MEMORY_COPY copy 4096 false",
	})
	assertEqual(t, "the ranges", replayed.Ranges, []event.Range{
		{Thread: 1, Kind: event.ProcessRange, Text: "x" + strings.Repeat("é", 63), Start: 160, End: 700},
		{Thread: 1, Kind: event.Mark, Text: "go", Start: 170, End: 170},
	})
	assertEqual(t, "the GPU's times", sumGPUTimes(replayed), event.GPUTimes{Copy: 80, Collective: 100, Idle: 100})
	assertEqual(t, "the last notice", replayed.Notices[len(replayed.Notices)-1].Text, "these rows of the original file are omitted: "+
		"regions of other functions and CPU samples (1); scratch and other allocations (1); kernel dispatches, except as totals for each interval (1)")
}
