package filter

import "github.com/roctap/roctap/event"

type counter struct {
	deferred[event.Counter]
	process     *process // nil for a counter of the machine
	lastReading event.Reading
}

func (s *streamFilter) newCounter(definition *event.Counter, ownerProcess *process) *counter {
	if s.excludedDevices[definition.Agent] || definition.Process != 0 && ownerProcess == nil {
		return nil
	}
	return &counter{definition: *definition, process: ownerProcess}
}

// forwardReadings forwards the readings of input that are in the time range. It also repeats each counter's value at both
// bounds, because a constant counter may have no reading within the range.
func (s *streamFilter) forwardReadings(input *event.Batch) {
	for _, reading := range input.Readings {
		series := s.tables.Counter(reading.Counter)
		if series == nil {
			continue
		}
		if reading.Time > s.rangeStart {
			s.repeatLastReading(series, s.rangeStart)
		}
		if reading.Time > s.rangeEnd {
			s.repeatLastReading(series, s.rangeEnd)
		}
		if series.lastReading = reading; s.rangeStart <= reading.Time && reading.Time <= s.rangeEnd {
			s.forwardLastReading(series)
		}
	}
	if !s.isRangeStarted && input.Watermark > s.rangeStart {
		s.isRangeStarted = true
		s.reportEarlierAllocations(input.Exits)
		for series := range s.tables.Counters() {
			if series != nil {
				s.repeatLastReading(series, s.rangeStart)
			}
		}
	}
}

func (s *streamFilter) repeatLastReading(series *counter, timestamp event.Time) {
	if series.lastReading.Time != 0 && series.lastReading.Time < timestamp {
		series.lastReading.Time = timestamp
		s.forwardLastReading(series)
	}
}

func (s *streamFilter) forwardLastReading(series *counter) {
	s.useProcess(series.process)
	series.forwardOnce(&s.output.Counters)
	s.output.Readings = append(s.output.Readings, series.lastReading)
}
