package export

import (
	"bytes"
	"io"
	"path/filepath"
	"testing"
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream/timebase"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
	"github.com/roctap/roctap/rocpd"
	"github.com/roctap/roctap/smi"
)

// injectionName is interpreted by a spreadsheet, a browser or a terminal unless it is escaped.
const injectionName = "=1+1,\"</script><img src=x onerror=alert(1)>\x1b[2J\n"

func writeRecording(t testing.TB, writeEvents func(event.Consumer) error) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "run.db")
	w, err := rocpd.Create(path)
	testbed.RequireNoError(t, err)
	testbed.RequireNoError(t, writeEvents(w))
	testbed.RequireNoError(t, w.Close())
	return path
}

const generatedBatchCount = 30

func recordGeneratedStream(t testing.TB, seed uint64) (string, *eventtest.Collector) {
	t.Helper()
	var live eventtest.Collector
	return writeRecording(t, func(w event.Consumer) error {
		return eventtest.GenerateStream(seed, generatedBatchCount, event.Tee(&live, w))
	}), &live
}

// newRecording returns a recording on host that starts at uptime, and wallOffset after the default wall-clock start.
func newRecording(host string, uptime, wallOffset time.Duration) *event.Recording {
	r := eventtest.NewRecording()
	r.Node.Hostname, r.Start, r.WallStart = host, event.Time(uptime), r.WallStart.Add(wallOffset)
	return r
}

func newUpload(id event.CallID, start, end event.Time, bytes uint64, transfer event.Transfer) event.Call {
	return event.Call{
		ID: id, Thread: 1, Stack: 1, Function: "hipMemcpyAsync", Role: event.RoleCopy, Outcome: event.Succeeded,
		Start: start, End: end, IsCopy: true, Bytes: event.Known(bytes), Stream: event.Known[uint64](0), Transfer: transfer,
		Src: event.End{Address: 0x1000, Memory: event.Pinned},
		Dst: event.End{Address: 0x2000, Memory: event.Device, GPU: event.Known[agents.ID](3)},
	}
}

// newFirstBatch returns a batch that defines r, one process called name, one thread and one stack.
func newFirstBatch(r *event.Recording, name string) *event.Batch {
	return &event.Batch{
		Recording: r,
		Processes: []event.Process{{ID: 1, PID: 70, Name: name, Rank: "3", Start: r.Start}},
		Threads:   []event.Thread{{ID: 1, Process: 1, TID: 71, Name: "loader"}},
		Stacks: []event.Stack{{ID: 1, Frames: []event.Frame{
			{Function: "hipMemcpyAsync"}, {Kind: event.PythonFrame, Function: name, File: "train.py", Line: 7},
		}}},
	}
}

// recordExample records 100 ms with two uploads whose transfers overlap, one of which has a completion, and a download with
// unknown timing. It returns the recording's path.
func recordExample(t testing.TB, r *event.Recording, name string) string {
	t.Helper()
	toTime := func(n time.Duration) event.Time { return r.Start.Add(n * time.Millisecond) }
	b := newFirstBatch(r, name)
	firstUpload := newUpload(1, toTime(10), toTime(13), 30e6, event.Transfer{Start: toTime(12), End: toTime(42), Timing: event.Measured})
	firstUpload.Path, firstUpload.Machine = event.Engine, event.MachineState{CPU: event.Known[uint16](0), CPUMHz: event.Known[uint16](2400)}
	download := newUpload(4, toTime(70), 0, 8, event.Transfer{})
	download.Src, download.Dst, download.Stack = download.Dst, download.Src, 0
	b.Calls = []event.Call{
		{ID: 2, Parent: 1, Thread: 1, Function: "hsa_amd_memory_async_copy", Role: event.RoleCopy, Start: toTime(11), End: toTime(12)},
		firstUpload, newUpload(3, toTime(20), toTime(21), 80e6, event.Transfer{}), download,
	}
	b.Completions = []event.Completion{{Call: 3, Transfer: event.Transfer{Start: toTime(20), End: toTime(60), Timing: event.UpperBound}}}
	b.Samples = []event.Sample{{Time: toTime(5), Thread: 1, Stack: 1}}
	b.Counters = []event.Counter{{ID: 1, Name: smi.Power.String(), Agent: 3}, {ID: 2, Name: event.PageFaults, Process: 1}}
	b.Readings = []event.Reading{
		{Counter: 1, Time: toTime(0), Value: 100}, {Counter: 2, Time: toTime(1), Value: 9},
		{Counter: 1, Time: toTime(50), Value: 300}, {Counter: 1, Time: toTime(90), Value: 300},
	}
	b.Losses = []event.Loss{{Time: toTime(90), Start: toTime(80), End: toTime(85), Kind: event.LostCopies, Count: 2, Bytes: 16}}
	b.Notices = []event.Notice{{Time: toTime(81), Process: 1, Text: name}}
	b.Watermark = toTime(100)
	return writeRecording(t, func(w event.Consumer) error { return event.Tee(&eventtest.Checker{}, w).Consume(b) })
}

// recordTwoNodes records the example on two machines with unrelated boot clocks, 25 ms apart, and returns the paths.
func recordTwoNodes(t testing.TB) []string {
	t.Helper()
	return []string{
		recordExample(t, newRecording("late", time.Second, 25*time.Millisecond), "train"),
		recordExample(t, newRecording("early", time.Hour, 0), injectionName),
	}
}

func openFiles(t testing.TB, paths ...string) timebase.Files {
	t.Helper()
	files, err := timebase.Open(paths)
	testbed.RequireNoError(t, err)
	return files
}

func replayInto(t testing.TB, e Exporter, files timebase.Files) {
	t.Helper()
	for _, file := range files {
		testbed.RequireNoError(t, rocpd.Replay(file.Path, e.StartStream(file)))
	}
	testbed.RequireNoError(t, e.Close())
}

func exportToBytes(t testing.TB, newExporter func(io.Writer, timebase.Files) Exporter, paths ...string) []byte {
	t.Helper()
	var output bytes.Buffer
	files := openFiles(t, paths...)
	replayInto(t, newExporter(&output, files), files)
	return output.Bytes()
}
