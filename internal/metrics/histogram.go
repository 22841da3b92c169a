package metrics

import (
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/roctap/roctap/event"
)

// histogramVec is a vector of histograms whose observations have weights, which those of package prometheus lack.
type histogramVec struct{ *prometheus.MetricVec }

// histogram is one member of a [histogramVec]. It implements [prometheus.Metric].
type histogram struct {
	desc        *prometheus.Desc
	labelValues []string
	upperBounds []float64

	mutex        sync.Mutex
	bucketCounts []uint64 // not cumulative; the last is that of +Inf
	sum          float64
}

func newHistogramVec(desc *prometheus.Desc, upperBounds []float64) histogramVec {
	return histogramVec{prometheus.NewMetricVec(desc, func(labelValues ...string) prometheus.Metric {
		return &histogram{desc: desc, labelValues: slices.Clone(labelValues), upperBounds: upperBounds, bucketCounts: make([]uint64, len(upperBounds)+1)}
	})}
}

// getHistogram returns the member with labelValues. Like the vectors of package prometheus, it panics if they are invalid.
func (v histogramVec) getHistogram(labelValues ...string) *histogram {
	metric, err := v.GetMetricWithLabelValues(labelValues...)
	if err != nil {
		panic(err)
	}
	return metric.(*histogram)
}

// addValue observes value once for each call that weight represents.
func (h *histogram) addValue(value float64, weight event.Weight) {
	index, _ := slices.BinarySearch(h.upperBounds, value)
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.bucketCounts[index] += weight.Scale(uint64(1))
	h.sum += weight.Scale(value)
}

func (h *histogram) Desc() *prometheus.Desc { return h.desc }

func (h *histogram) Write(output *dto.Metric) error {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	var totalCount uint64
	cumulativeCounts := map[float64]uint64{}
	for i, bucketCount := range h.bucketCounts {
		if totalCount += bucketCount; i < len(h.upperBounds) {
			cumulativeCounts[h.upperBounds[i]] = totalCount
		}
	}
	return prometheus.MustNewConstHistogram(h.desc, totalCount, h.sum, cumulativeCounts, h.labelValues...).Write(output)
}
