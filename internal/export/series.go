package export

import (
	"math"
	"strconv"
	"time"
)

// maxSteps bounds the number of points in a series, and therefore the page's size and the exporter's memory.
const maxSteps = 1 << 13

// An axis divides time into steps. The step duration doubles whenever an event is later than maxSteps steps.
type axis struct {
	start, end int64
	step       time.Duration
	series     []interface{ halveResolution() }
}

// extendTo extends the axis to include the interval from start to end, in nanoseconds, and returns its bounds in steps.
func (a *axis) extendTo(start, end int64) (startStep, endStep float64) {
	start = max(start, a.start)
	end = max(end, start)
	for a.end = max(a.end, end); (a.end-a.start)/int64(a.step) >= maxSteps; a.step *= 2 {
		for _, s := range a.series {
			s.halveResolution()
		}
	}
	return float64(start-a.start) / float64(a.step), float64(end-a.start) / float64(a.step)
}

func (a *axis) countSteps() int { return int((a.end-a.start)/int64(a.step)) + 1 }

// A sumSeries has a sum for each step. It is a segment tree whose leaves are the steps. A node holds the amount that is
// added to every leaf below it, so that adding an interval takes logarithmic time.
type sumSeries [2 * maxSteps]float64

// addInterval distributes amount uniformly over the interval [startStep, endStep], in steps.
func (s *sumSeries) addInterval(startStep, endStep, amount float64) {
	firstStep, lastStep := int(startStep), int(endStep)
	if firstStep == lastStep {
		s[maxSteps+firstStep] += amount
		return
	}
	perStep := amount / (endStep - startStep)
	s[maxSteps+firstStep] += perStep * (float64(firstStep+1) - startStep)
	s[maxSteps+lastStep] += perStep * (endStep - float64(lastStep))
	for left, right := maxSteps+firstStep+1, maxSteps+lastStep; left < right; left, right = (left+1)/2, right/2 {
		if left%2 == 1 {
			s[left] += perStep
		}
		if right%2 == 1 {
			s[right-1] += perStep
		}
	}
}

// computeSums propagates all amounts to the leaves, and returns the sum of each step.
func (s *sumSeries) computeSums() []float64 {
	for node := 1; node < maxSteps; node++ {
		s[2*node] += s[node]
		s[2*node+1] += s[node]
		s[node] = 0
	}
	return s[maxSteps:]
}

func (s *sumSeries) halveResolution() {
	sums := s.computeSums()
	for i := range maxSteps / 2 {
		sums[i] = sums[2*i] + sums[2*i+1]
	}
	clear(sums[maxSteps/2:])
}

// A gaugeSeries aggregates the readings of one or more counters for each step.
type gaugeSeries [maxSteps]stepStats

// A stepStats aggregates the values during one step, each weighted by its duration.
type stepStats struct{ sum, weight, minimum, maximum float64 }

func (s stepStats) merge(other stepStats) stepStats {
	switch {
	case s.weight == 0:
		return other
	case other.weight == 0:
		return s
	}
	return stepStats{s.sum + other.sum, s.weight + other.weight, min(s.minimum, other.minimum), max(s.maximum, other.maximum)}
}

// addValue adds a value that applied in the interval [startStep, endStep], in steps. An empty interval has a negligible weight, so it determines
// the mean only in a step that has no other value.
func (g *gaugeSeries) addValue(startStep, endStep, value float64) {
	const minWeight = 1e-9
	for i := int(startStep); i == int(startStep) || float64(i) < endStep; i++ {
		weight := max(min(endStep, float64(i+1))-max(startStep, float64(i)), minWeight)
		g[i] = g[i].merge(stepStats{value * weight, weight, value, value})
	}
}

func (g *gaugeSeries) halveResolution() {
	for i := range maxSteps / 2 {
		g[i] = g[2*i].merge(g[2*i+1])
		g[i].sum, g[i].weight = g[i].sum/2, g[i].weight/2
	}
	clear(g[maxSteps/2:])
}

// computeValues returns statistic for each of the first stepCount steps, or NaN for a step without data.
func (g *gaugeSeries) computeValues(stepCount int, statistic func(stepStats) float64) lineValues {
	values := make(lineValues, stepCount)
	for i := range values {
		if values[i] = math.NaN(); g[i].weight > 0 {
			values[i] = statistic(g[i])
		}
	}
	return values
}

func (s stepStats) computeMean() float64 { return s.sum / s.weight }

// lineValues are the points of a line. NaN means unknown.
type lineValues []float64

// MarshalJSON writes four significant digits, which exceeds a chart's resolution.
func (v lineValues) MarshalJSON() ([]byte, error) {
	encoded := []byte{'['}
	for i, value := range v {
		if i > 0 {
			encoded = append(encoded, ',')
		}
		if math.IsNaN(value) || math.IsInf(value, 0) {
			encoded = append(encoded, "null"...)
		} else {
			encoded = strconv.AppendFloat(encoded, value, 'g', 4, 64)
		}
	}
	return append(encoded, ']'), nil
}
