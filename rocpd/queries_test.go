package rocpd

import (
	"fmt"
	"math"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
	"github.com/roctap/roctap/smi"
)

// openSmallRecording writes and opens a recording with a timed copy, a copy with a completion, a copy with an unknown
// destination and no timing, and a failed call.
func openSmallRecording(t *testing.T) *database {
	t.Helper()
	timed := event.Call{
		ID: 1, Thread: 1, Stack: 1, Function: "hipMemcpy", Start: 100, End: 900, IsCopy: true, Bytes: event.Known[uint64](4000),
		Src: event.End{Memory: event.Pinned}, Dst: event.End{Memory: event.Device, GPU: event.Known[agents.ID](3)},
		Transfer: event.Transfer{Start: 600, End: 800, Timing: event.Measured},
	}
	withCompletion, untimed := timed, timed
	withCompletion.ID, withCompletion.Transfer = 2, event.Transfer{}
	untimed.ID, untimed.Transfer, untimed.Dst = 3, event.Transfer{}, event.End{}
	failed := event.Call{ID: 4, Thread: 1, Function: "hipMemcpy", Outcome: event.Failed, Start: 950, Bytes: timed.Bytes}

	writer, path := createWriter(t)
	testbed.RequireNoError(t, writer.Consume(&event.Batch{
		GPUActivities: newActivityBatch(100, 2, 1, 5).GPUActivities,
		WallSamples:   []event.WallSample{{Thread: 1, Start: 100, End: 400, Samples: 3, State: event.ThreadOffCPU, GPUState: event.GPUIdle, IsPrimary: true}},
		Recording:     eventtest.NewRecording(),
		Processes:     []event.Process{{ID: 1, PID: 41, Name: "python3"}},
		Threads:       []event.Thread{{ID: 1, Process: 1, TID: 42}},
		Stacks: []event.Stack{{ID: 1, Frames: []event.Frame{
			{Function: "ihipMemcpy"},
			{Kind: event.PythonFrame, Function: "sample", File: "sampler.py", Line: 212},
			{Kind: event.PythonFrame, Function: "<module>", File: "main.py", Line: 9},
		}}},
		Counters: []event.Counter{{ID: 1, Name: smi.VRAMUsed.String(), Unit: "bytes", Agent: 3}},
		Calls:    []event.Call{timed, withCompletion, untimed, failed},
		Samples:  []event.Sample{{Time: 70, Thread: 1, Stack: 1}},
		Readings: []event.Reading{{Counter: 1, Time: 50, Value: 2500000}},
		Losses:   []event.Loss{{Kind: event.LostCopies, Count: 2, Bytes: 16}, {Kind: event.LostCopies, Count: 1, Bytes: 8}},
		Notices:  []event.Notice{{Time: 60, Text: "probes came late"}},
	}))
	testbed.RequireNoError(t, writer.Consume(&event.Batch{
		Completions: []event.Completion{{Call: 2, Transfer: event.Transfer{Start: 1000, End: 3000, Timing: event.UpperBound}}},
	}))
	testbed.RequireNoError(t, writer.Close())
	return openDatabase(t, path)
}

// openDatabase opens the file at path for queries until the end of the test.
func openDatabase(t *testing.T, path string) *database {
	t.Helper()
	db, err := openReadOnly(path)
	testbed.RequireNoError(t, err)
	t.Cleanup(func() {
		db.closeStatements()
		testbed.RequireNoError(t, db.conn.Close())
	})
	return db
}

func formatRows(t *testing.T, db *database, sql string) string {
	t.Helper()
	var rows []string
	for row := range db.query(sql) {
		values := make([]any, row.ColumnCount())
		testbed.RequireNoError(t, row.Columns(values...))
		rows = append(rows, fmt.Sprint(values))
	}
	testbed.RequireNoError(t, db.err)
	return strings.Join(rows, " ")
}

func TestManualQueriesReturnExpectedRows(t *testing.T) {
	manual, err := os.ReadFile("../docs/formats.md")
	testbed.RequireNoError(t, err)
	db := openSmallRecording(t)
	var actual []string
	for _, block := range regexp.MustCompile("(?s)```sql\n(.*?)```").FindAllStringSubmatch(string(manual), -1) {
		actual = append(actual, formatRows(t, db, block[1]))
	}
	expected := []string{
		"[copies 3 24]",
		"[60 probes came late]",
		"[41 MEMORY_COPY_HOST_TO_DEVICE 2 8000] [41 MEMORY_COPY_NONE 1 4000]",
		"[measured 20] [upper bound 2]",
		"[sampler.py:212 12000]",
		"[1 50 2.5 MB]",
		"[gemm0 10 150000000]",
		"[idle off-CPU 300]",
	}
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Errorf("the results of the manual's queries differ (-expected +actual):\n%s", diff)
	}
}

func TestViewsReturnRowsForAMDTools(t *testing.T) {
	db := openSmallRecording(t)
	for sql, expected := range map[string]string{
		`SELECT stack_id, start, "end", src_device, dst_device FROM memory_copies`: "[1 600 800 EPYC gfx90a] [2 1000 3000 EPYC gfx90a] [3 100 100 EPYC unknown]",
		"SELECT category, name, duration FROM regions WHERE stack_id IN (0, 1, 4)": "[HIP_RUNTIME_API_EXT hipMemcpy 800] [HIP_RUNTIME_API_EXT hipMemcpy 0] [timer_sampling ihipMemcpy 10000000]",
		"SELECT name, pid, tid, timestamp FROM samples":                            "[Thread 0 (S) 42 41 42 70]",
		"SELECT extdata ->> 'cu_count' FROM rocpd_info_agent WHERE id = 2":         "[104]",
		"SELECT count(*) FROM pragma_foreign_key_check":                            "[0]",
	} {
		if actual := formatRows(t, db, sql); actual != expected {
			t.Errorf("%s\nreturned %s\nexpected %s", sql, actual, expected)
		}
	}
	for view := range db.query("SELECT name FROM sqlite_schema WHERE type = 'view'") {
		formatRows(t, db, "SELECT * FROM "+view.ColumnText(0))
	}
}

func TestRestoreValueRoundTripsByteCounts(t *testing.T) {
	for bytes := 1.0; bytes < 2e15; bytes = math.Ceil(bytes * 1.001) {
		if actual := restoreValue(bytes/megabyte, megabyte); actual != bytes {
			t.Fatalf("restoreValue returned %f bytes, expected %f", actual, bytes)
		}
	}
}
