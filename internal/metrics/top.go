package metrics

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/roctap/roctap/event"
)

const (
	maxTopNames       = 20   // the names that have series, for one process group
	maxCandidateNames = 4096 // the names whose time is compared in one rankingPeriod
	maxNameLength     = 200  // in runes
	rankingPeriod     = 30 * time.Second
)

// topVectors are a count and a time whose last label is a name that the target chooses, such as a kernel's.
type topVectors struct{ count, seconds *prometheus.CounterVec }

// A topSeries exports the maxTopNames names with the largest total duration in the previous rankingPeriod, and sums the others under overflowLabel. Each event
// increments one series, so the sum of their rates is exact. Its zero value is empty.
type topSeries struct {
	isExported      map[string]bool
	periodDurations map[string]time.Duration
	periodStart     event.Time
}

// addEvents adds eventCount events that have name and a total time of duration to the vectors of group, at the time now.
func (s *topSeries) addEvents(vectors topVectors, group *processGroup, now event.Time, name string, eventCount uint64, duration time.Duration) {
	if s.isExported == nil {
		*s = topSeries{isExported: map[string]bool{}, periodDurations: map[string]time.Duration{}, periodStart: now}
	}
	if now.Sub(s.periodStart) >= rankingPeriod {
		for _, evictedName := range s.rankNames() {
			vectors.count.DeleteLabelValues(group.listLabelValues(evictedName)...)
			vectors.seconds.DeleteLabelValues(group.listLabelValues(evictedName)...)
		}
		s.periodStart = now
	}
	name = sanitizeLabel(fmt.Sprintf("%.*s", maxNameLength, name))
	if name != overflowLabel {
		if len(s.isExported) < maxTopNames {
			s.isExported[name] = true
		}
		if _, found := s.periodDurations[name]; found || s.isExported[name] || len(s.periodDurations) < maxCandidateNames {
			s.periodDurations[name] += duration
		}
	}
	if !s.isExported[name] {
		name = overflowLabel
	}
	labelValues := group.listLabelValues(name)
	vectors.count.WithLabelValues(labelValues...).Add(float64(eventCount))
	vectors.seconds.WithLabelValues(labelValues...).Add(duration.Seconds())
}

// rankNames exports the names that had the largest total duration in the previous rankingPeriod, and returns those that they replace.
func (s *topSeries) rankNames() (evictedNames []string) {
	for name := range s.isExported {
		s.periodDurations[name] = 2*s.periodDurations[name] + 1 // hysteresis, which keeps similar names from alternating
	}
	names := slices.SortedFunc(maps.Keys(s.periodDurations), func(a, b string) int {
		return cmp.Or(cmp.Compare(s.periodDurations[b], s.periodDurations[a]), cmp.Compare(a, b))
	})
	for rank, name := range names {
		if rank < maxTopNames {
			s.isExported[name] = true
		} else if s.isExported[name] {
			delete(s.isExported, name)
			evictedNames = append(evictedNames, name)
		}
	}
	clear(s.periodDurations)
	return evictedNames
}
