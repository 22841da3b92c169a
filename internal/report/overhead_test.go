package report_test

import (
	"strings"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/report"
	"github.com/roctap/roctap/internal/report/text"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
)

func TestStatusLineMarksEstimatesWhileProcessIsWindowed(t *testing.T) {
	liveReport, recording := report.NewLive(), eventtest.NewRecording()
	now := recording.Start
	// renderSecond consumes one second with 1000 copies of weight, and returns its status line.
	renderSecond := func(batch event.Batch, weight event.Weight) string {
		for range 1000 {
			now = now.Add(time.Millisecond)
			batch.Calls = append(batch.Calls, event.Call{
				ID: event.CallID(now), Thread: 1, Function: "hipMemcpy", Role: event.RoleCopy, Outcome: event.Succeeded, IsCopy: true,
				Bytes: event.Known[uint64](8), Start: now - 9000, End: now, Weight: weight,
			})
		}
		batch.Watermark = now
		testbed.RequireNoError(t, liveReport.Consume(&batch))
		return text.RenderStatus(liveReport.Frame(time.Second))
	}
	newCoverageBatch := func(coverage float64) event.Batch {
		return event.Batch{Readings: []event.Reading{{Counter: 1, Time: recording.Start, Value: coverage}}}
	}
	for _, step := range []struct {
		batch    event.Batch
		weight   event.Weight
		expected string
	}{
		{event.Batch{
			Recording: recording, Processes: []event.Process{{ID: 1, PID: 10}}, Threads: []event.Thread{{ID: 1, Process: 1}},
			Counters: []event.Counter{{ID: 1, Name: event.CallCoverage, Process: 1}},
		}, 0, "1s  1,000 copies, 7.81 KiB  now 1k/s, 8 kB/s  slowdown ~0.4%"},
		{newCoverageBatch(0.1), 10, "~11,000 copies, ~85.9 KiB  now ~10k/s"},
		{event.Batch{Notices: []event.Notice{{Kind: event.NoticeLowEstimates}}}, 10, "≥~21,000 copies, ≥~164 KiB  now ≥~10k/s"},
		{newCoverageBatch(1), 0, "now ≥~1k/s"},
		{event.Batch{}, 0, "≥~23,000 copies, ≥~180 KiB  now 1k/s"},
	} {
		if status := renderSecond(step.batch, step.weight); !strings.Contains(status, step.expected) {
			t.Errorf("RenderStatus returned %q, expected it to contain %q", status, step.expected)
		}
	}
}
