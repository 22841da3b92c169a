package export

import (
	"fmt"
	"math"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/export/perfetto"
)

// diagnosticTracks is the state of the Perfetto tracks that show the losses and notices of one file. Its times are on the
// common axis.
type diagnosticTracks struct {
	lanes      overlappingTrack
	start, end int64        // of the filtered stream, so far
	openGaps   []diagnostic // drawn when the end of the stream is known
}

type diagnostic struct {
	perfetto.Event
	start int64
}

// drawLossesAndNotices draws each loss and gap of batch as a slice over its interval, and each other notice as an instant.
func (s *perfettoStream) drawLossesAndNotices(batch *event.Batch) {
	tracks := &s.exporter.diagnostics
	if batch.Recording != nil {
		tracks.lanes.name, tracks.start = s.hostPrefix+"losses and notices", s.ToAxisTime(batch.Recording.Start)
	}
	if batch.Watermark != 0 {
		tracks.end = s.ToAxisTime(batch.Watermark)
	}
	drawInterval := func(e perfetto.Event, start, end event.Time) {
		if gap := (diagnostic{e, max(s.ToAxisTime(start), tracks.start)}); end == math.MaxInt64 {
			tracks.openGaps = append(tracks.openGaps, gap)
		} else {
			tracks.lanes.drawSlice(s.trace, 0, gap.start, s.ToAxisTime(end), e)
		}
	}
	for _, loss := range batch.Losses {
		prefix := ""
		if loss.IsUpperBound {
			prefix = "max_"
		}
		args := []perfetto.Arg{perfetto.Int(prefix+"count", int64(loss.Count))}
		if loss.Bytes > 0 {
			args = append(args, perfetto.Int(prefix+"size", int64(loss.Bytes)))
		}
		start, end := loss.Interval()
		drawInterval(perfetto.Event{Name: "lost: " + string(loss.Kind), Args: args}, start, end)
	}
	for _, notice := range batch.Notices {
		e := perfetto.Event{Name: "notice", Args: []perfetto.Arg{newTextArg("text", s.formatNotice(notice))}}
		start, end := notice.Time, notice.Time
		if notice.IsGap() {
			e.Args = append(e.Args, newTextArg("kind", string(notice.Kind)))
			start, end = notice.Interval()
		}
		drawInterval(e, start, end)
	}
}

func (s *perfettoStream) formatNotice(notice event.Notice) string {
	if process := s.tables.Process(notice.Process); process != nil {
		return fmt.Sprintf("process %d: %s", process.PID, notice.Text)
	}
	return notice.Text
}

// endDiagnostics draws the gaps that last until the end of the current file, and resets the state for the next file.
func (e *perfettoExporter) endDiagnostics() {
	for _, gap := range e.diagnostics.openGaps {
		e.diagnostics.lanes.drawSlice(e.trace, 0, gap.start, e.diagnostics.end, gap.Event)
	}
	e.diagnostics = diagnosticTracks{}
}
