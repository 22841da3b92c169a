package machine

import (
	"math/rand/v2"
	"sort"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
)

// Interpolating the readings reproduces every sample, no reading is redundant, and the history has the same values.
func TestSeriesEncodingIsLossless(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	encoder := seriesEncoder{seriesByProcess: map[event.ProcessID][]*series{}}
	s := series{ttl: 300 * ms}
	var (
		h       history
		samples []event.Reading
	)
	for now, value := startTime, 0.0; len(samples) < 500; now = now.Add(time.Duration(1+random.IntN(120)) * ms) {
		if random.IntN(4) == 0 {
			value = float64(random.IntN(3))
		}
		samples = append(samples, event.Reading{Time: now, Value: value})
		encoder.addPoint(&s, now, value)
		h.setValue(now, now.Add(s.ttl), value)
		encoder.expireRuns(now, now)
	}
	encoder.endAllRuns(maxTime)

	readings := encoder.readings
	for _, i := range random.Perm(len(samples)) {
		sample := samples[i]
		nextIndex := sort.Search(len(readings), func(i int) bool { return readings[i].Time >= sample.Time })
		if readings[nextIndex].Value != sample.Value || readings[nextIndex].Time != sample.Time && readings[nextIndex-1].Value != sample.Value {
			t.Errorf("interpolation does not reproduce %+v", sample)
		}
		if got := h.lookupValue(sample.Time); got != event.Known(uint16(sample.Value)) {
			t.Errorf("lookupValue returned %+v, expected the value of the sample %+v", got, sample)
		}
	}
	for i := 2; i < len(readings); i++ {
		if readings[i-2].Value == readings[i].Value && readings[i-1].Value == readings[i].Value {
			t.Errorf("reading %+v equals both of its neighbors, expected it to be omitted", readings[i-1])
		}
	}
}

func TestHistoryIsBounded(t *testing.T) {
	var h history
	for i := range event.Time(3 * maxSegments) {
		h.setValue(startTime+i, maxTime, float64(i))
		h.lookupValue(startTime + i/2)
	}
	if len(h.segments) != maxSegments || h.lookupValue(startTime).Known || h.lookupValue(maxTime-1) != event.Known[uint16](3*maxSegments-1) {
		t.Errorf("the history has %d segments, from %+v to %+v; expected maxSegments, from an unknown value to the last one", len(h.segments), h.lookupValue(startTime), h.lookupValue(maxTime-1))
	}
}
