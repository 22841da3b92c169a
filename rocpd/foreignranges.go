package rocpd

import (
	"strings"

	"github.com/roctap/roctap/event"
)

// An openRange is a range that encloses the time of the current row.
type openRange struct {
	ranges *event.RangeStack // this range and those that enclose it
	end    event.Time
}

// findRanges returns the ranges that are open at now, and removes those that have ended.
func (t *foreignThread) findRanges(now event.Time) *event.RangeStack {
	for ; len(t.openRanges) > 0; t.openRanges = t.openRanges[:len(t.openRanges)-1] {
		if innermost := t.openRanges[len(t.openRanges)-1]; innermost.end > now {
			return innermost.ranges
		}
	}
	return nil
}

func (r *foreignReplay) readRange(thread *foreignThread, row *foreignRow) {
	validText := strings.ToValidUTF8(row.detail, "\uFFFD")
	marker := event.Range{
		Thread: thread.id, Text: strings.ToValidUTF8(validText[:min(len(validText), event.MaxRangeTextLength)], ""),
		Start: row.start, End: row.end, Ranges: thread.findRanges(row.start),
	}
	// The newest writers name a region after its text, so a process range is detectable only if it is not nested.
	outlivesParent := marker.Ranges != nil && row.end > thread.openRanges[len(thread.openRanges)-1].end
	switch {
	case row.kind == markRow:
		marker.Kind = event.Mark
	case row.name == "roctxProcessRangeA" || row.name == "roctxRangeStartA" || outlivesParent:
		marker.Kind = event.ProcessRange
	default:
		marker.Kind = event.ThreadRange
		thread.openRanges = append(thread.openRanges, openRange{&event.RangeStack{Text: marker.Text, Parent: marker.Ranges}, row.end})
	}
	if row.kind == rangeRow {
		r.readRowCounts.regions++
	}
	r.batch.Ranges = append(r.batch.Ranges, marker)
}
