package report

import (
	"time"

	"github.com/roctap/roctap/event"
)

// CopyTotals is the count, bytes and times of a set of copies.
type CopyTotals struct {
	Copies uint64 `json:"copies"`
	Bytes  uint64 `json:"bytes"`
	// Blocked is the time in the calls. Cost is the part attributed to the copies, Unattributed is the part that may be,
	// Probes is the part that may be roctap's own probes, and the remainder was spent waiting for earlier work.
	Blocked      time.Duration `json:"blocked_ns"`
	Cost         time.Duration `json:"cost_ns"`
	Unattributed time.Duration `json:"undivided_ns"`
	Probes       time.Duration `json:"probes_ns,omitzero"`
	// CostSamples is the number of wall-clock samples from which a part of Cost is estimated.
	CostSamples uint64 `json:"cost_samples,omitzero"`
}

func (t *CopyTotals) add(other CopyTotals) {
	t.Copies += other.Copies
	t.Bytes += other.Bytes
	t.Blocked += other.Blocked
	t.Cost += other.Cost
	t.Unattributed += other.Unattributed
	t.Probes += other.Probes
	t.CostSamples += other.CostSamples
}

// IsCostLowerBound reports whether t.Unattributed is large enough that the true cost may be well above t.Cost.
func (t CopyTotals) IsCostLowerBound() bool { return isLowerBound(t.Cost, t.Unattributed) }

// isLowerBound reports whether unattributed exceeds 5% of cost.
func isLowerBound(cost, unattributed time.Duration) bool { return unattributed > cost/20 }

// subtract returns the copies and bytes that t has in addition to earlier.
func (t CopyTotals) subtract(earlier CopyTotals) CopyTotals {
	return CopyTotals{Copies: t.Copies - earlier.Copies, Bytes: t.Bytes - earlier.Bytes}
}

// minBulkBytes is the size from which a transfer's duration depends more on bandwidth than on latency.
const minBulkBytes = 1 << 20

// Bandwidth is the bytes of timed transfers divided by the time in which at least one of them ran on its link.
type Bandwidth struct {
	BytesPerSecond float64 `json:"bytes_per_second"`
	// Timing applies to the durations, so "upper bound" means that BytesPerSecond is a lower bound.
	Timing event.Timing `json:"timing"`
	Bytes  uint64       `json:"of_bytes"`
}

type transferSum struct {
	bytes    uint64
	duration time.Duration
}

func (s transferSum) addTotals(other transferSum) transferSum {
	return transferSum{s.bytes + other.bytes, s.duration + other.duration}
}

// timingTotals sums transfers separately for each [event.Timing].
type timingTotals struct{ measured, estimated, bounded transferSum }

func (t timingTotals) addTotals(other timingTotals) timingTotals {
	return timingTotals{t.measured.addTotals(other.measured), t.estimated.addTotals(other.estimated), t.bounded.addTotals(other.bounded)}
}

// computeBandwidth uses the timing with the most bytes, plus the measured transfers. It never mixes estimates with
// bounds, since the result would be neither.
func (t timingTotals) computeBandwidth() *Bandwidth {
	total, timing := t.measured, event.Measured
	switch maxBytes := max(t.measured.bytes, t.estimated.bytes, t.bounded.bytes); maxBytes {
	case t.measured.bytes:
	case t.estimated.bytes:
		total, timing = total.addTotals(t.estimated), event.Estimate
	default:
		total, timing = total.addTotals(t.bounded), event.UpperBound
	}
	if total.bytes == 0 {
		return nil
	}
	return &Bandwidth{float64(total.bytes) / total.duration.Seconds(), timing, total.bytes}
}

// transferTotals sums the timed transfers of one link.
type transferTotals struct{ largeCopies, smallCopies timingTotals }

// addTransfer adds transfer, which moved bytes, to l.transfers. Time in which several transfers overlap counts once.
func (l *link) addTransfer(bytes uint64, transfer event.Transfer) {
	totals := &l.transfers.smallCopies
	if bytes >= minBulkBytes {
		totals = &l.transfers.largeCopies
	}
	sum := &totals.bounded
	switch {
	case transfer.Duration() <= 0:
		return
	case transfer.Timing == event.Measured:
		sum = &totals.measured
	case transfer.Timing == event.Estimate:
		sum = &totals.estimated
	}
	sum.bytes += bytes
	sum.duration += getOrCreate(l.transferUnions, sum).addInterval(transfer.Start, transfer.End)
}

func (t transferTotals) addTotals(other transferTotals) transferTotals {
	return transferTotals{t.largeCopies.addTotals(other.largeCopies), t.smallCopies.addTotals(other.smallCopies)}
}

// computeBandwidth returns the bandwidth of the bulk transfers, or else that of the small ones, or nil if none is
// timed. It ignores upper bounds on small transfers, which are mostly polling delay and would suggest a slow link.
func (t transferTotals) computeBandwidth() *Bandwidth {
	if largeCopyBandwidth := t.largeCopies.computeBandwidth(); largeCopyBandwidth != nil {
		return largeCopyBandwidth
	}
	return timingTotals{measured: t.smallCopies.measured, estimated: t.smallCopies.estimated}.computeBandwidth()
}
