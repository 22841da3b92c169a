package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/report"
	"github.com/roctap/roctap/internal/testbed/eventtest"
	"github.com/roctap/roctap/rocpd"
)

// runLine runs roctap in this process, with line split into arguments at white space.
func runLine(line string) (stdout, stderr string, err error) {
	var stdoutBuffer, stderrBuffer bytes.Buffer
	err = run(strings.Fields(line), &stdoutBuffer, &stderrBuffer)
	return stdoutBuffer.String(), stderrBuffer.String(), err
}

func listFileNames(dir string) (names []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// writeUploads writes dir/rankN.db and returns its path. Each rank runs on its own node, and starts one second after
// the previous rank. It makes copyCount copies of 4 KiB, one per millisecond, alternating between two GPUs.
func writeUploads(t testing.TB, dir string, rank, copyCount int) string {
	t.Helper()
	path := filepath.Join(dir, fmt.Sprintf("rank%d.db", rank))
	writer, err := rocpd.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	recording := eventtest.NewRecording()
	recording.Node.Hostname = fmt.Sprint("node", rank)
	recording.Start = recording.Start.Add(time.Duration(rank%7) * time.Hour) // the nodes have different boot times
	recording.WallStart = recording.WallStart.Add(time.Duration(rank) * time.Second)
	batch := event.Batch{
		Recording: recording,
		Processes: []event.Process{{ID: 1, PID: 1000 + rank, Name: "train", Job: "7", Rank: fmt.Sprint(rank)}},
		Threads:   []event.Thread{{ID: 1, Process: 1, TID: 1000 + rank}},
		Stacks: []event.Stack{{ID: 1, Frames: []event.Frame{
			{Function: "hipMemcpyAsync"}, {Kind: event.PythonFrame, Function: "step", File: "train.py", Line: 7},
		}}},
	}
	for i := range copyCount {
		now := recording.Start.Add(time.Duration(i) * time.Millisecond)
		batch.Calls = append(batch.Calls, event.Call{
			ID: event.CallID(i + 1), Thread: 1, Stack: 1, Function: "hipMemcpyAsync", Role: event.RoleCopy, Outcome: event.Succeeded,
			Start: now, End: now + 3000, IsCopy: true, Bytes: event.Known[uint64](4096), Path: event.Engine,
			Src:      event.End{Address: 0x7f00_0000_0000 + uint64(i%999)<<12, Memory: event.Pinned},
			Dst:      event.End{Address: 0x7e00_0000_0000, Memory: event.Device, GPU: event.Known(agents.ID(2 + i%2))},
			Transfer: event.Transfer{Start: now + 1000, End: now + 9000, Timing: event.UpperBound},
		})
		if batch.Watermark = now.Add(time.Millisecond); len(batch.Calls) == 1000 || i == copyCount-1 {
			err = errors.Join(err, writer.Consume(&batch))
			batch.Reset()
		}
	}
	if err := errors.Join(err, writer.Close()); err != nil {
		t.Fatal(err)
	}
	return path
}

// writeRocprofFile writes a rocprofv3 database that spans 800 ns, executes extraSQL on it, and returns its path.
func writeRocprofFile(t *testing.T, extraSQL string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "70_results.db")
	tables, tablesErr := os.ReadFile("../../rocpd/tables.sql")
	views, viewsErr := os.ReadFile("../../rocpd/views.sql")
	rows, rowsErr := os.ReadFile("../../rocpd/testdata/foreign.sql")
	db, err := sqlite3.Open(path)
	if err := errors.Join(tablesErr, viewsErr, rowsErr, err); err != nil {
		t.Fatal(err)
	}
	schema := strings.NewReplacer("{uuid}", "_x", "{guid}", "x").Replace(string(tables) + string(views))
	if err := errors.Join(db.Exec("PRAGMA foreign_keys = OFF;"+schema+string(rows)+extraSQL), db.Close()); err != nil {
		t.Fatal(err)
	}
	return path
}

func runTextReport(t *testing.T, args ...string) string {
	t.Helper()
	var stdout bytes.Buffer
	if err := run(append([]string{"report"}, args...), &stdout, io.Discard); err != nil {
		t.Fatal(err)
	}
	return stdout.String()
}

func runJSONReport(t *testing.T, args ...string) (result report.Result) {
	t.Helper()
	if err := json.Unmarshal([]byte(runTextReport(t, append(args, "--json")...)), &result); err != nil {
		t.Fatal(err)
	}
	return result
}
