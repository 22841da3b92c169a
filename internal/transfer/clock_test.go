package transfer

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
)

func TestGPUClockIsAccurateWhenCalibrated(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		var clock gpuClock
		tickNanoseconds, now, calibratedCount := 5+40*random.Float64(), event.Time(time.Hour), 0
		convertToTicks := func(t event.Time) uint64 { return uint64(float64(t) / tickNanoseconds) }
		for range 500 {
			getDelay := func() event.Time { return 100 + event.Time(random.ExpFloat64()*300e3) }
			start := now + getDelay()
			end := start + 50e3 + event.Time(random.IntN(5e6))
			s := tickSample{convertToTicks(start), convertToTicks(end), now, end + getDelay()}
			now = s.notAfter
			if duration, endBound, isCalibrated := clock.measureTransfer(s); isCalibrated {
				if calibratedCount++; endBound < end || (duration-end.Sub(start)).Abs() > end.Sub(start)/100 {
					t.Fatalf("seed %d: %v to %d is measured as %v to %d", seed, end.Sub(start), end, duration, endBound)
				}
			}
		}
		if calibratedCount < 400 {
			t.Errorf("seed %d: measureTransfer measured %d transfers of 500, expected at least 400", seed, calibratedCount)
		}
	}
}
