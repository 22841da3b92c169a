package transfer

import (
	"time"

	"github.com/roctap/roctap/event"
)

// gpuClock calibrates the period of a GPU's timestamp counter. Each [tickSample] lies within a known interval of the
// host's clock, so any two give a lower and an upper bound on the period. The bounds tighten with their distance.
type gpuClock struct {
	anchor                                 tickSample
	minTickNanoseconds, maxTickNanoseconds float64    // the lower bound is zero until two samples give one
	leastDelayedSample                     tickSample // the sample whose end was observed with the least delay
}

// tickSample is a transfer's start and end in GPU ticks, and an interval of host time that contains it.
type tickSample struct {
	startTicks, endTicks uint64
	notBefore, notAfter  event.Time
}

const (
	calibratedRatio = 1.01  // the ratio of the bounds below which durations count as measured
	convergedRatio  = 1.003 // below this ratio, NTP slewing could make the bounds cross
	maxSlew         = 1.001
)

// measureTransfer updates the calibration from s, and returns the duration of s and an upper bound on its end time.
// Both are valid only if isCalibrated is true.
func (c *gpuClock) measureTransfer(s tickSample) (_ time.Duration, end event.Time, isCalibrated bool) {
	c.updateBounds(s)
	if c.minTickNanoseconds == 0 || c.maxTickNanoseconds > c.minTickNanoseconds*calibratedRatio {
		return 0, 0, false
	}
	end = s.notAfter
	if s.endTicks > c.leastDelayedSample.endTicks {
		end = min(end, c.leastDelayedSample.notAfter+event.Time(float64(s.endTicks-c.leastDelayedSample.endTicks)*c.maxTickNanoseconds*maxSlew)+1)
	}
	ticks := float64(s.endTicks - s.startTicks)
	if ticks*c.minTickNanoseconds > float64(end-s.notBefore)*maxSlew { // the ticks exceed the interval, so the counter was reset
		*c = gpuClock{}
		return 0, 0, false
	}
	if end == s.notAfter {
		c.leastDelayedSample = s
	}
	return min(time.Duration(ticks*(c.minTickNanoseconds+c.maxTickNanoseconds)/2), end.Sub(s.notBefore)), end, true
}

func (c *gpuClock) updateBounds(s tickSample) {
	anchor := c.anchor
	if anchor.notAfter == 0 {
		*c = gpuClock{anchor: s, leastDelayedSample: s, maxTickNanoseconds: float64(s.notAfter-s.notBefore) / float64(s.endTicks-s.startTicks)}
		return
	}
	if s.startTicks <= anchor.startTicks || s.endTicks <= anchor.endTicks ||
		c.maxTickNanoseconds < c.minTickNanoseconds*convergedRatio {
		return
	}
	c.maxTickNanoseconds = min(c.maxTickNanoseconds, float64(s.notAfter-anchor.notBefore)/float64(s.endTicks-anchor.startTicks))
	if s.startTicks > anchor.endTicks {
		c.minTickNanoseconds = max(c.minTickNanoseconds, float64(s.notBefore-anchor.notAfter)/float64(s.startTicks-anchor.endTicks))
	}
	switch {
	case c.maxTickNanoseconds < c.minTickNanoseconds:
		*c = gpuClock{}
	case c.computeSlack(s) < c.computeSlack(anchor)/4:
		c.anchor = s
	}
}

func (c *gpuClock) computeSlack(s tickSample) float64 {
	return float64(s.notAfter-s.notBefore) - float64(s.endTicks-s.startTicks)*c.minTickNanoseconds
}
