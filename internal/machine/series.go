package machine

import (
	"time"

	"github.com/roctap/roctap/event"
)

// series is the run-length encoding state of one counter: a run of equal values yields only its first and last reading.
// Any goroutine may create a series; after that, only the merger accesses it.
type series struct {
	counter event.Counter // its ID is zero until it is emitted
	// ttl is how long a polled value is valid without another sample. It is zero for steps, which are valid until the
	// next.
	ttl     time.Duration
	history *history // nil unless the values are attached to copies

	isInRun         bool // value is valid
	value           float64
	lastSampleTime  event.Time // when value was last seen
	lastReadingTime event.Time // the time of the last reading
}

// seriesEncoder converts values to readings, and buffers them until the next flush.
type seriesEncoder struct {
	counters []event.Counter
	readings []event.Reading
	lastID   event.CounterID
	// seriesByProcess holds every series that has emitted a reading. Machine-wide series have the key zero.
	seriesByProcess map[event.ProcessID][]*series
}

// defineCounter assigns the counter of s its ID, and buffers it.
func (e *seriesEncoder) defineCounter(s *series) {
	e.lastID++
	s.counter.ID = e.lastID
	e.counters = append(e.counters, s.counter)
	e.seriesByProcess[s.counter.Process] = append(e.seriesByProcess[s.counter.Process], s)
}

// emitReading buffers the latest point of s, and defines its counter on first use.
func (e *seriesEncoder) emitReading(s *series) {
	if s.counter.ID == 0 {
		e.defineCounter(s)
	}
	e.readings = append(e.readings, event.Reading{Counter: s.counter.ID, Time: s.lastSampleTime, Value: s.value})
	s.lastReadingTime = s.lastSampleTime
}

// addPoint adds value, sampled at time t, to s. t must not precede the previous sample.
func (e *seriesEncoder) addPoint(s *series, t event.Time, value float64) {
	if s.isInRun && value == s.value && !s.isStaleAt(t) && (s.ttl == 0 || t.Sub(s.lastReadingTime) < event.LongestRun) {
		s.lastSampleTime = t
		return
	}
	e.endRun(s)
	s.isInRun, s.value, s.lastSampleTime = true, value, t
	e.emitReading(s)
}

// addStep adds a change of s to value at time t. It repeats the old value 1 ns earlier, so that a plot shows no slope.
func (e *seriesEncoder) addStep(s *series, t event.Time, value float64) {
	if s.isInRun && value == s.value {
		return
	}
	t = max(t, s.lastSampleTime+1)
	s.lastSampleTime = t - 1
	e.addPoint(s, t, value)
}

// endRun emits the last point of the current run of s, unless that point was also its first.
func (e *seriesEncoder) endRun(s *series) {
	if s.hasPendingPoint() {
		e.emitReading(s)
	}
	s.isInRun = false
}

// expireRuns ends the runs that are stale at time now. It returns the time of the earliest point that is still pending,
// or limit if that is earlier.
func (e *seriesEncoder) expireRuns(now, limit event.Time) event.Time {
	for _, processSeries := range e.seriesByProcess {
		for _, s := range processSeries {
			if s.isStaleAt(now) {
				e.endRun(s)
			} else if s.hasPendingPoint() {
				limit = min(limit, s.lastSampleTime)
			}
		}
	}
	return limit
}

// endAllRuns ends every series. The value of a step series is extended to time now.
func (e *seriesEncoder) endAllRuns(now event.Time) {
	for _, processSeries := range e.seriesByProcess {
		for _, s := range processSeries {
			if s.ttl == 0 {
				s.lastSampleTime = max(s.lastSampleTime, now)
			}
			e.endRun(s)
		}
	}
}

func (e *seriesEncoder) moveToBatch(b *event.Batch) {
	b.Counters = append(b.Counters, e.counters...)
	b.Readings = append(b.Readings, e.readings...)
	e.counters, e.readings = e.counters[:0], e.readings[:0]
}

func (s *series) hasPendingPoint() bool { return s.isInRun && s.lastSampleTime > s.lastReadingTime }

func (s *series) isStaleAt(t event.Time) bool { return s.ttl != 0 && t.Sub(s.lastSampleTime) > s.ttl }
