package event

import (
	"strings"
	"time"
)

// ProbeTimePerCall is the time that the entry and exit probes add to one traced call, as BenchmarkCalls measures it, rounded up.
const ProbeTimePerCall = 4 * time.Microsecond

// EstimateProbeTime returns the time that roctap's probes added to c, and to the HSA call that is nested in it. It follows the
// number of traps: a call without a recorded return has one, and the elements of a batch share two.
func (c *Call) EstimateProbeTime() time.Duration {
	switch {
	case c.End == 0 && c.Parent == 0 && c.BatchSize == 0:
		return ProbeTimePerCall / 2
	case c.Blocked() == 0:
		return 0
	}
	probeTime := ProbeTimePerCall / time.Duration(max(c.BatchSize, 1))
	if (c.Path == Engine || c.Path == Staged) && strings.HasPrefix(c.Function, "hip") {
		probeTime += ProbeTimePerCall
	}
	return probeTime
}

// Weight is the estimated number of calls that a recorded call represents, while its process exceeds the overhead budget and is
// traced in windows. It is zero for a call that represents only itself, and is never 1.
type Weight uint32

// IsEstimate reports whether a total that includes a call of weight w is an estimate.
func (w Weight) IsEstimate() bool { return w != 0 }

// Scale returns the total of value, a count, size or duration of one call, over the calls that w represents.
func (w Weight) Scale[T ~int64 | ~uint64 | ~float64](value T) T { return value * T(max(w, 1)) }

// scaleCallTime is [Weight.Scale] for a callTime that includes probeTime, which only the recorded call has spent.
func (w Weight) scaleCallTime(callTime, probeTime time.Duration) time.Duration {
	probeTime = min(probeTime, callTime)
	return w.Scale(callTime-probeTime) + probeTime
}

// Totals is what an event adds to the totals of a stream. It is an estimate if the event has a [Weight].
type Totals struct {
	Calls, Bytes    uint64
	Blocked, Queued time.Duration // see [Call.Blocked] and [Call.Queued]
}

// ComputeTotals returns the totals of the calls that c represents. Bytes is zero if it is unknown.
func (c *Call) ComputeTotals() Totals {
	if !c.Weight.IsEstimate() {
		return Totals{1, c.Bytes.Value, c.Blocked(), c.Queued()}
	}
	blocked := c.Weight.scaleCallTime(c.Blocked(), c.EstimateProbeTime())
	return Totals{uint64(c.Weight), c.Weight.Scale(c.Bytes.Value), blocked, min(c.Weight.Scale(c.Queued()), blocked)}
}

// ComputeTotals returns the totals of the waits that s represents.
func (s *ShortWaits) ComputeTotals() Totals {
	return Totals{Calls: s.Weight.Scale(s.Calls), Blocked: s.Weight.scaleCallTime(s.Blocked, time.Duration(s.Calls)*ProbeTimePerCall)}
}
