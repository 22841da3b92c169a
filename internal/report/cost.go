package report

import (
	"time"

	"github.com/roctap/roctap/event"
)

// TimeBreakdown is the time in traced calls, by cause.
type TimeBreakdown struct {
	Copying time.Duration `json:"copying_ns"` // the cost of copies, and waits while the GPU was copying
	// Waiting is the remaining time in synchronization calls, and the time in copy calls before the transfer could begin.
	Waiting time.Duration `json:"waiting_ns"`
	// Unattributed is the time in copy calls that may be either the transfer or a wait for earlier work.
	Unattributed time.Duration `json:"undivided_ns"`
	OtherCalls   time.Duration `json:"other_calls_ns"`     // such as fills, launches, allocations and failed calls
	Probes       time.Duration `json:"probes_ns,omitzero"` // the part that may be roctap's own probes
}

func (b *TimeBreakdown) add(other TimeBreakdown) {
	b.Copying += other.Copying
	b.Waiting += other.Waiting
	b.Unattributed += other.Unattributed
	b.OtherCalls += other.OtherCalls
	b.Probes += other.Probes
}

func (b TimeBreakdown) scale(factor float64) TimeBreakdown {
	return TimeBreakdown{
		scaleDuration(b.Copying, factor), scaleDuration(b.Waiting, factor), scaleDuration(b.Unattributed, factor),
		scaleDuration(b.OtherCalls, factor), scaleDuration(b.Probes, factor),
	}
}

// Blocked returns the time in all traced calls.
func (b TimeBreakdown) Blocked() time.Duration {
	return b.Copying + b.Waiting + b.Unattributed + b.OtherCalls + b.Probes
}

// IsCopyingLowerBound reports whether b.Unattributed is large enough that the true copy time may be well above b.Copying.
func (b TimeBreakdown) IsCopyingLowerBound() bool { return isLowerBound(b.Copying, b.Unattributed) }

// computeCopyTotals returns the totals that call, a copy, represents, with the blocked time divided as far as the call alone allows.
// probeTime is the result of [Report.estimateProbeTime].
func computeCopyTotals(call *event.Call, probeTime time.Duration) CopyTotals {
	callTotals := call.ComputeTotals()
	totals := CopyTotals{Copies: callTotals.Calls, Bytes: callTotals.Bytes, Blocked: callTotals.Blocked}
	totals.Probes = min(probeTime, totals.Blocked)
	timeAfterQueue := max(totals.Blocked-callTotals.Queued-totals.Probes, 0)
	switch {
	case hasReturnedBeforeTransfer(call):
		totals.Cost = totals.Blocked - totals.Probes
	case excludesQueueTime(call.Transfer) && call.BatchSize <= 1: // Queued is unknown for one of several batch elements
		totals.Cost = timeAfterQueue
	default:
		totals.Unattributed = timeAfterQueue
	}
	return totals
}

// hasReturnedBeforeTransfer reports whether call only enqueued its transfer.
func hasReturnedBeforeTransfer(call *event.Call) bool {
	switch {
	case isPageable(call) || call.Path == event.Staged:
		return false
	case call.Transfer.Timing == event.TimingUnknown:
		return isAsync(call)
	}
	// A device-to-device copy returns early even from a synchronous function.
	return call.Transfer.End > call.End && (isAsync(call) || call.Direction() == event.DeviceToDevice)
}

func isAsync(call *event.Call) bool { return containsAny(call.Function, "Async", "_async_") }

func isPageable(call *event.Call) bool {
	return call.Src.Memory == event.Pageable || call.Dst.Memory == event.Pageable
}

// excludesQueueTime reports whether the interval of t excludes the wait for earlier work.
func excludesQueueTime(t event.Transfer) bool {
	return t.Timing == event.Measured || t.Timing == event.Estimate
}
