package export

import (
	"fmt"
	"io"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/export/perfetto/perfettotest"
	"github.com/roctap/roctap/internal/stream/timebase"
	"github.com/roctap/roctap/internal/testbed"
)

// newActivityBatch returns 100 ms of a process that has every event other than copies, from the time of 1 s.
func newActivityBatch() *event.Batch {
	const ms = time.Millisecond
	batch := newFirstBatch(newRecording("node", time.Second, 0), "train")
	toTime := func(offset time.Duration) event.Time { return batch.Recording.Start.Add(offset * ms) }
	gpu, step := event.Known[agents.ID](3), &event.RangeStack{Text: "step"}
	gemm := event.Kernel{Name: "gemm", State: event.GPUKernel}
	batch.GPUActivities = []event.GPUActivity{
		{
			Process: 1, GPU: gpu, Start: toTime(0), End: toTime(40), Samples: 8, Times: event.GPUTimes{Kernel: 40 * ms},
			Kernels: []event.KernelActivity{{Kernel: gemm, Stack: 1, Dispatches: 3, Samples: 8, Time: 40 * ms}, {Dispatches: 1}},
		},
		{
			Process: 1, GPU: gpu, Start: toTime(40), End: toTime(80), Samples: 8, Times: event.GPUTimes{Kernel: 10 * ms, Idle: 30 * ms},
			Kernels: []event.KernelActivity{{Kernel: gemm, IsAmbiguous: true, Dispatches: 2, Samples: 2, Time: 10 * ms}},
		},
	}
	batch.WallSamples = []event.WallSample{
		{Thread: 1, Stack: 1, Start: toTime(0), End: toTime(50), Samples: 5, State: event.ThreadInWait, GPUState: event.GPUKernel, IsPrimary: true},
		{Thread: 1, Stack: 1, Start: toTime(50), End: toTime(80), Samples: 3, State: event.ThreadRunning, GPUState: event.GPUIdle, IsPrimary: true},
	}
	batch.Ranges = []event.Range{
		{Thread: 1, Kind: event.ThreadRange, Text: "=forward", Start: toTime(10), End: toTime(20), Ranges: step},
		{Thread: 1, Kind: event.Mark, Text: "saved", Start: toTime(25), End: toTime(25), Ranges: step},
		{Thread: 1, Kind: event.ThreadRange, Text: "step", Start: toTime(10), End: toTime(60)},
		{Thread: 1, Kind: event.ProcessRange, Text: "epoch", Start: toTime(30)},
	}
	newCall := func(id event.CallID, function string, role event.Role, byteCount uint64, allocation *event.Allocation) event.Call {
		return event.Call{
			ID: id, Thread: 1, Stack: 1, Function: function, Role: role, Outcome: event.Succeeded, Bytes: event.Known(byteCount),
			Start: toTime(10 * time.Duration(id)), End: toTime(10*time.Duration(id) + 1), Allocation: allocation, Ranges: step,
		}
	}
	batch.Calls = []event.Call{
		newCall(1, "hipMalloc", event.RoleAllocate, 100, &event.Allocation{Kind: event.DeviceAllocation, GPU: gpu, Address: 0x10}),
		newCall(2, "hipFree", event.RoleFree, 100, &event.Allocation{Kind: event.DeviceAllocation, GPU: gpu, Address: 0x10, Allocator: 1}),
		newCall(3, "ncclAllReduce", event.RoleCollective, 64, nil),
	}
	batch.Calls[2].Collective = &event.Collective{DataType: "float32", Rank: event.Known(1), RankCount: event.Known(2), Sequence: event.Known[uint64](7)}
	batch.Watermark = toTime(100)
	return batch
}

func recordActivity(t *testing.T) string {
	t.Helper()
	return writeRecording(t, func(w event.Consumer) error { return w.Consume(newActivityBatch()) })
}

func TestPerfettoDrawsActivity(t *testing.T) {
	const timestamp = "(ts - 1000000000) / 1000000"
	selectSlices := func(trackPattern, argKey string) string {
		return fmt.Sprintf(`SELECT printf('%%d+%%d %%s: %%s', %s, dur / 1000000, s.name, extract_arg(arg_set_id, 'debug.%s'))
			FROM slice s JOIN track k ON k.id = track_id WHERE coalesce(k.name, '') LIKE '%s' ORDER BY ts, dur`, timestamp, argKey, trackPattern)
	}
	actual := perfettotest.Query(t, exportToBytes(t, NewPerfetto, recordActivity(t)),
		selectSlices("GPU 1 state%", "samples"), selectSlices("GPU 1 kernels%", "dispatches"), selectSlices("state of loader 71", "gpu_state"),
		selectSlices("ranges of %", "kind"),
		`SELECT printf('%s at %d: %g', k.name, `+timestamp+`, value) FROM counter JOIN counter_track k ON k.id = track_id ORDER BY ts`,
		`SELECT key || '=' || display_value FROM args JOIN slice USING (arg_set_id) WHERE name = 'ncclAllReduce' AND key != 'debug.stack' ORDER BY key`)
	expected := [][]string{
		{"0+40 kernel (sampled): 8", "40+10 kernel (sampled): 8", "50+30 idle (sampled): 8"},
		{"0+0 [unknown kernel] (sampled): 1", "0+40 gemm (sampled): 3", "40+10 gemm (sampled): 2"},
		{"0+50 wait (sampled): kernel", "50+30 running (sampled): idle"},
		{"10+10 =forward: thread range", "10+50 step: thread range", "25+0 saved: mark", "30+0 epoch: process range"},
		{"GPU 1 device allocated_bytes at 11: 100", "GPU 1 device allocated_bytes at 21: 0"},
		{"debug.data_type=float32", "debug.range=step", "debug.rank=1", "debug.rank_count=2", "debug.sequence=7", "debug.size=64"},
	}
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Errorf("the trace's rows (-expected +actual):\n%s", diff)
	}
}

func TestPageShowsTopSitesAboveTheTimeline(t *testing.T) {
	overview, _, _ := strings.Cut(string(exportToBytes(t, NewHTML, recordActivity(t))), `<section id="timeline">`)
	_, overview, _ = strings.Cut(overview, `<section id="overview">`)
	for _, expected := range []string{"train.py:7", "GPU time", "gemm", "=forward"} {
		if !strings.Contains(overview, expected) {
			t.Errorf("the page has this overview, expected it to contain %q:\n%s", expected, overview)
		}
	}
}

func TestCSVTablesOfActivity(t *testing.T) {
	path := recordActivity(t)
	for _, table := range ListCSVTables()[1:] {
		newExporter := func(w io.Writer, _ timebase.Files) Exporter { return NewCSV(w, table) }
		assertMatchesGoldenFile(t, "testdata/"+table.Name+".csv", exportToBytes(t, newExporter, path))
	}
}

func TestActivityChartsShowSharesAndLeaveGapsUnknown(t *testing.T) {
	batch := newActivityBatch()
	files := timebase.Files{{Recording: *batch.Recording}}
	e := NewHTML(io.Discard, files).(*htmlExporter)
	testbed.RequireNoError(t, e.StartStream(files[0]).Consume(batch))
	testbed.RequireNoError(t, e.Close())
	var actual []string
	for _, c := range e.timeline.buildActivityCharts() {
		for _, l := range c.Lines {
			var values []string
			for _, offset := range []time.Duration{15, 55, 90} {
				values = append(values, fmt.Sprint(math.Round(l.Values[offset*time.Millisecond/e.timeline.step])))
			}
			actual = append(actual, c.Title+", "+l.Name+": "+strings.Join(values, " "))
		}
	}
	expected := []string{
		"GPU 1 state, idle: 0 75 NaN", "GPU 1 state, kernel: 100 25 NaN", "Host state, running: 0 100 NaN", "Host state, wait: 100 0 NaN",
		"Open ranges, =forward: 1 0 0", "Open ranges, step: 1 1 0",
	}
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Errorf("the charts' values at 15, 55 and 90 ms (-expected +actual):\n%s", diff)
	}
}
