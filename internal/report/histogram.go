package report

import (
	"math/bits"

	"github.com/roctap/roctap/event"
)

// mantissaBits is the number of bits after a value's leading one that select its bucket, so a bucket's relative width
// is below 1/32.
const mantissaBits = 5

// histogram computes percentiles in constant memory. Each is an observed value: the exact percentile, or a value less
// than 3.2% above it.
type histogram struct {
	valueCount uint64
	buckets    [(65 - mantissaBits) << mantissaBits]struct{ count, largest uint64 }
}

func (h *histogram) add(value uint64, weight event.Weight) {
	shift := max(bits.Len64(value)-mantissaBits-1, 0)
	bucket := &h.buckets[uint64(shift)<<mantissaBits+value>>shift]
	bucket.count += weight.Scale(uint64(1))
	bucket.largest = max(bucket.largest, value)
	h.valueCount += weight.Scale(uint64(1))
}

func (h *histogram) computePercentile(percent uint64) uint64 {
	rank, cumulativeCount := (h.valueCount*percent+99)/100, uint64(0)
	for i := range h.buckets {
		if cumulativeCount += h.buckets[i].count; cumulativeCount >= rank {
			return h.buckets[i].largest
		}
	}
	return 0
}

// Percentiles summarizes a distribution of sizes or durations. Max is exact; P50 and P99 may be up to 3.2% too high.
type Percentiles struct {
	P50 uint64 `json:"p50"`
	P99 uint64 `json:"p99"`
	Max uint64 `json:"max"`
}

// summarize returns nil if the histogram is empty.
func (h *histogram) summarize() *Percentiles {
	if h.valueCount == 0 {
		return nil
	}
	return &Percentiles{h.computePercentile(50), h.computePercentile(99), h.computePercentile(100)}
}
