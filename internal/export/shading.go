package export

import (
	"math"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream/timebase"
)

// maxShadedIntervals bounds the length of a [shading]. The last interval is extended to contain any further ones.
const maxShadedIntervals = 1000

// shading is the intervals in which calls may be missing, as pairs of seconds since the origin. They may overlap.
type shading [][2]float64

// windowedPeriods holds, for each [event.CallCoverage] counter of one stream, the time since which it has been below 1, or zero.
type windowedPeriods map[event.CounterID]event.Time

// addBatch adds the intervals of the lost calls, the gaps and the estimates in batch, which is from file. It updates periods.
func (s *shading) addBatch(file *timebase.File, batch *event.Batch, periods windowedPeriods) {
	addTimeRange := func(start, end event.Time) {
		const maxTime = math.MaxInt64 / 2 // prevents overflow, since the origin may be negative
		s.addInterval(max(start, file.Start).Sub(file.Origin).Seconds(), min(end, maxTime).Sub(file.Origin).Seconds())
	}
	for _, loss := range batch.Losses {
		if loss.Kind == event.LostCopies || loss.Kind == event.LostCalls || loss.Kind == event.LostRanges {
			addTimeRange(loss.Interval())
		}
	}
	for _, counter := range batch.Counters {
		if counter.Name == event.CallCoverage {
			periods[counter.ID] = 0
		}
	}
	for _, reading := range batch.Readings {
		if start, isCoverage := periods[reading.Counter]; isCoverage {
			if periods[reading.Counter] = 0; start != 0 {
				addTimeRange(start, reading.Time)
			}
			if reading.Value < 1 {
				periods[reading.Counter] = reading.Time
			}
		}
	}
	for _, notice := range batch.Notices {
		if notice.IsGap() {
			addTimeRange(notice.Interval())
		}
	}
}

func (s *shading) addInterval(startSeconds, endSeconds float64) {
	const maxDistance = 1e-6 // in seconds, between intervals that are merged
	if intervalCount := len(*s); intervalCount > 0 {
		if lastInterval := &(*s)[intervalCount-1]; intervalCount == maxShadedIntervals || startSeconds <= lastInterval[1]+maxDistance && endSeconds >= lastInterval[0] {
			*lastInterval = [2]float64{min(lastInterval[0], startSeconds), max(lastInterval[1], endSeconds)}
			return
		}
	}
	*s = append(*s, [2]float64{startSeconds, endSeconds})
}
