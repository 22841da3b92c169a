package smi

import "iter"

// Sample holds the readings at one point in time. The zero value has none. Samples can be copied and compared.
type Sample struct {
	isPresent [NumMetrics]bool
	values    [NumMetrics]float64
}

// Get returns the reading of m, and whether the sample has one.
func (s *Sample) Get(m Metric) (float64, bool) { return s.values[m], s.isPresent[m] }

// Set stores value as the reading of m.
func (s *Sample) Set(m Metric, value float64) { s.values[m], s.isPresent[m] = value, true }

// All yields the readings that the sample has, in the order of their metrics.
func (s *Sample) All() iter.Seq2[Metric, float64] {
	return func(yield func(Metric, float64) bool) {
		for m := range NumMetrics {
			if s.isPresent[m] && !yield(m, s.values[m]) {
				return
			}
		}
	}
}

func (s *Sample) removeReading(m Metric) { s.values[m], s.isPresent[m] = 0, false }
