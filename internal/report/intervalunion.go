package report

import (
	"slices"
	"time"

	"github.com/roctap/roctap/event"
)

// unionWindow is the number of its latest disjoint intervals that an [intervalUnion] retains at least.
const unionWindow = 256

// intervalUnion computes the length of the union of intervals that arrive roughly in order, in bounded memory. An overlap with an
// interval that has left the window counts twice. The zero value is empty.
type intervalUnion struct {
	length    time.Duration
	intervals []interval // disjoint and sorted
}

type interval struct{ start, end event.Time }

// addInterval adds the interval from start to end, and returns the increase of u.length.
func (u *intervalUnion) addInterval(start, end event.Time) (increase time.Duration) {
	if end <= start {
		return 0
	}
	if len(u.intervals) == 2*unionWindow {
		u.intervals = slices.Delete(u.intervals, 0, unionWindow)
	}
	endIndex := len(u.intervals)
	for endIndex > 0 && u.intervals[endIndex-1].start > end {
		endIndex--
	}
	mergedInterval, startIndex := interval{start, end}, endIndex
	for ; startIndex > 0 && u.intervals[startIndex-1].end >= start; startIndex-- {
		overlappingInterval := u.intervals[startIndex-1]
		mergedInterval = interval{min(mergedInterval.start, overlappingInterval.start), max(mergedInterval.end, overlappingInterval.end)}
		increase -= overlappingInterval.end.Sub(overlappingInterval.start)
	}
	u.intervals = slices.Replace(u.intervals, startIndex, endIndex, mergedInterval)
	increase += mergedInterval.end.Sub(mergedInterval.start)
	u.length += increase
	return increase
}
