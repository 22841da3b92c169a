package export

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream/timebase"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
)

func TestApplyCompletionsAmendsOnlyItsOwnBatch(t *testing.T) {
	var forwarded eventtest.Collector
	transfer := event.Transfer{Start: 1, End: 2, Timing: event.Measured}
	batch := &event.Batch{Calls: []event.Call{{ID: 1}, {ID: 2}}, Completions: []event.Completion{{Call: 1, Transfer: transfer}}}
	testbed.RequireNoError(t, applyCompletions(&forwarded).Consume(batch))
	if calls := forwarded.Calls; len(calls) != 2 || calls[0].Transfer != transfer || isTimed(&calls[1]) || len(forwarded.Completions) != 0 {
		t.Errorf("applyCompletions forwarded %+v, expected two calls, with a transfer for the first only, and no completion", forwarded.Batch)
	}
	if isTimed(&batch.Calls[0]) || len(batch.Completions) != 1 {
		t.Errorf("the input batch is now %+v, expected it to be unchanged", batch)
	}
}

func TestExportFailsForThreadOfExitedProcess(t *testing.T) {
	for name, newExporter := range map[string]func(io.Writer, timebase.Files) Exporter{"csv": newCopyCSV, "perfetto": NewPerfetto} {
		firstBatch := newFirstBatch(eventtest.NewRecording(), "train")
		firstBatch.Exits = []event.Exit{{Process: 1}}
		files := timebase.Files{{Recording: *firstBatch.Recording}}
		e := newExporter(io.Discard, files)
		consumer := e.StartStream(files[0])
		err := errors.Join(consumer.Consume(firstBatch), consumer.Consume(&event.Batch{Calls: []event.Call{{Thread: 1, IsCopy: true}}}), e.Close())
		if expected := "event.ThreadID 1"; err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("the %s export returned %v, expected an error that names %s", name, err, expected)
		}
	}
}
