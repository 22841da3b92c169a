package machine

import (
	"math"
	"sort"
	"time"

	"github.com/roctap/roctap/event"
)

const (
	// maxLag is how long a history retains values, and so the longest lag of the merger at which lookups succeed.
	maxLag = time.Minute
	// maxSegments bounds a history whose value changes more than 136 times a second.
	maxSegments = 1 << 13

	maxTime event.Time = math.MaxInt64
)

// history stores the recent values of a series for lookup by time.
type history struct {
	segments []segment // sorted by time, and never overlapping
	cursor   int       // index of the last lookup's result, which nearly always serves the next lookup
}

// segment is a value that is valid in the time range [start, end).
type segment struct {
	start, end event.Time
	value      uint16
}

// setValue makes value valid from start until end, or until the start of the next call if that is earlier.
// A value outside the range of uint16 is stored as unknown.
func (h *history) setValue(start, end event.Time, value float64) {
	if !(value >= 0 && value <= math.MaxUint16) {
		h.invalidateFrom(start)
		return
	}
	newSegment := segment{start, end, uint16(math.Round(value))}
	if n := len(h.segments); n > 0 {
		lastSegment := &h.segments[n-1]
		if lastSegment.value == newSegment.value && lastSegment.end >= start {
			lastSegment.end = end
			return
		}
		newSegment.start = max(start, lastSegment.start)
		h.invalidateFrom(newSegment.start)
	}
	h.segments = append(h.segments, newSegment)
	for len(h.segments) > maxSegments || h.segments[0].end < start.Add(-maxLag) {
		h.segments = h.segments[1:]
		h.cursor = max(h.cursor-1, 0)
	}
}

// invalidateFrom makes the value unknown from time t on.
func (h *history) invalidateFrom(t event.Time) {
	if n := len(h.segments); n > 0 {
		h.segments[n-1].end = min(h.segments[n-1].end, t)
	}
}

func (h *history) lookupValue(t event.Time) event.Maybe[uint16] {
	if len(h.segments) == 0 {
		return event.Maybe[uint16]{}
	}
	if s := &h.segments[h.cursor]; s.start <= t && t < s.end {
		return event.Known(s.value)
	}
	i := sort.Search(len(h.segments), func(i int) bool { return h.segments[i].start > t }) - 1
	if i < 0 || t >= h.segments[i].end {
		return event.Maybe[uint16]{}
	}
	h.cursor = i
	return event.Known(h.segments[i].value)
}
