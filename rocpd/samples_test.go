package rocpd

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
)

func TestExpandedSamplesReplayOnce(t *testing.T) {
	writer, path := createWriter(t)
	writer.ExpandSamples = true
	writtenEvents := writeGeneratedStream(t, writer, 3, 40)
	testbed.RequireNoError(t, writer.Close())
	if diff := cmp.Diff(writtenEvents.Canonical(), replayChecked(t, path).Canonical()); diff != "" || len(writtenEvents.Samples) == 0 {
		t.Errorf("the stream has %d samples, expected at least 1; its replay differs by (-expected +actual):\n%s", len(writtenEvents.Samples), diff)
	}
}

func TestExpandedSamplesMatchAMDLayout(t *testing.T) {
	writer, path := createWriter(t)
	writer.ExpandSamples = true
	const ms = event.Time(time.Millisecond)
	testbed.RequireNoError(t, writer.Consume(&event.Batch{
		Recording: eventtest.NewRecording(),
		Processes: []event.Process{{ID: 1, PID: 70}},
		Threads:   []event.Thread{{ID: 1, Process: 1, TID: 71}},
		Stacks: []event.Stack{{ID: 1, Frames: []event.Frame{
			{Function: "leaf", File: "a.c", Line: 7, Module: event.Module{Path: "/lib/a.so"}, Offset: 0x20}, {Function: "main"},
		}}},
		Samples: []event.Sample{{Time: 20 * ms, Thread: 1, Stack: 1}, {Time: 29 * ms, Thread: 1}},
	}))
	testbed.RequireNoError(t, writer.Close())

	var actual []string
	testbed.RequireNoError(t, readDatabase(path, func(db *database, _ bool) {
		for row := range db.query(`SELECT concat_ws(' ', track.string, name.string, r.start / 1000000, r."end" / 1000000,
			s.timestamp = r.start, e.call_stack ->> 'file', e.call_stack ->> 'pc', e.line_info -> 'inlined' ->> 'line')
			FROM rocpd_region r JOIN rocpd_event e ON e.id = r.event_id JOIN rocpd_sample s USING (event_id)
			JOIN rocpd_string name ON name.id = r.name_id JOIN rocpd_track k ON k.id = s.track_id
			JOIN rocpd_string track ON track.id = k.name_id ORDER BY r.id`) {
			actual = append(actual, row.ColumnText(0))
		}
	}))
	expected := []string{
		"Thread 0 (S) 71 main 10 20 1  0x0",
		"Thread 0 (S) 71 leaf 10 20 1 /lib/a.so 0x20 7",
		"Thread 0 (S) 71 [no stack] 20 29 1  0x0",
	}
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Errorf("the regions of the samples differ (-expected +actual):\n%s", diff)
	}
}

func TestDescribeMatchesReplay(t *testing.T) {
	path, writtenEvents := writeRecording(t, 5, 10)
	recording, end, err := Describe(path)
	testbed.RequireNoError(t, err)
	if diff := cmp.Diff(writtenEvents.Recording, recording); diff != "" || end != writtenEvents.Watermark {
		t.Errorf("Describe returned the end %d, expected %d; the recording differs by (-expected +actual):\n%s", end, writtenEvents.Watermark, diff)
	}
}
