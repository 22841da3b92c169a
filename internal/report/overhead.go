package report

import (
	"time"

	"github.com/roctap/roctap/event"
)

// estimateProbeTime is [event.Call.EstimateProbeTime], or zero for another tool's file.
func (r *Report) estimateProbeTime(call *event.Call) time.Duration {
	if r.isForeign {
		return 0
	}
	return call.EstimateProbeTime()
}

// addProbeTime adds probeTime, which the probes of recorded calls took from t.
func (t *thread) addProbeTime(probeTime time.Duration) {
	t.probeTime += probeTime
	t.process.maxThreadProbeTime = max(t.process.maxThreadProbeTime, t.probeTime)
}

// estimateSlowdown returns the largest fraction of a thread's traced time that the probes have taken, in any process.
func (r *Report) estimateSlowdown() float64 {
	slowdown := r.maxExitedSlowdown
	for p := range r.tables.Processes() {
		slowdown = max(slowdown, p.estimateSlowdown(r.now))
	}
	return slowdown
}

// estimateSlowdown returns the fraction of the time from the start of p until end that the probes took from its busiest thread.
func (p *process) estimateSlowdown(end event.Time) float64 {
	return min(computeRatio(p.maxThreadProbeTime, max(end.Sub(p.Start), 0)), 1)
}

// markEstimated records that the totals of p, and those of its current frame, are estimates.
func (r *Report) markEstimated(p *process) {
	r.hasEstimates, p.hasEstimates, p.hasRecentEstimates = true, true, true
}

// newCoverageHandler returns the handler of the readings of [event.CallCoverage] for p.
func (r *Report) newCoverageHandler(p *process) readingHandler {
	return func(reading event.Reading) {
		if p.isWindowed = reading.Value < 1; p.isWindowed {
			r.markEstimated(p)
		}
	}
}
