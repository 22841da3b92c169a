package metrics

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
)

func TestWindowShowsEarlierGapUntilItsProcessExits(t *testing.T) {
	f := newExporterFixture()
	listComments := func() []string { return f.closeWindow(f.openWindow()).Profile().Comments }
	f.consumeBatch(event.Batch{Notices: []event.Notice{
		{Time: 1, Kind: event.NoticeGap, PID: 70, Text: "untraced"}, {Time: 1, Kind: event.NoticeLateProbes, PID: 70, Text: "late"},
	}})
	if comments := listComments(); !slices.Contains(comments, "notice: untraced") || slices.Contains(comments, "notice: late") {
		t.Errorf("the window has the comments %q, expected only the gap that has no end", comments)
	}
	f.consumeBatch(event.Batch{Exits: []event.Exit{{Process: 1, Time: 2}}})
	if comments := listComments(); len(comments) > 0 {
		t.Errorf("the window has the comments %q after the exit, expected no comment", comments)
	}
}

func TestWindowThatEndsDuringStallHasGap(t *testing.T) {
	f := newExporterFixture()
	w := f.openWindow()
	f.consumeBatch(event.Batch{Watermark: f.clock})
	f.clock = f.clock.Add(5 * time.Second)
	if comments := strings.Join(f.closeWindow(w).Profile().Comments, "\n"); !strings.Contains(comments, "stalled for the last 5s") {
		t.Errorf("the window has the comments %q, expected a notice of the stall", comments)
	}
}
