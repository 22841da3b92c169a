package tracer

import (
	"cmp"
	"fmt"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/probe"
)

// lossCounters is the merger's state for reporting losses.
type lossCounters struct {
	// The losses in user space that have not been reported, and whose times are known.
	copies, missedEnds, samples event.Loss
	callsByKind                 [probe.CallKindCount]event.Loss
	// untimedSampleCount is the number of unreported samples that were dropped before the merger.
	untimedSampleCount uint64

	// The cumulative counts and the watermark at the previous report. No call that is lost later starts before it.
	kernel              probe.Losses
	buckets             probe.LossBuckets
	truncatedStackCount uint64
	watermark           event.Time
}

// listCallLossKinds returns the kind of loss for each [probe.CallKind].
func listCallLossKinds() [probe.CallKindCount]event.LossKind {
	return [...]event.LossKind{
		probe.CallOther: event.LostCalls, probe.CallAllocation: event.LostAllocations, probe.CallCollective: event.LostCollectives,
		probe.CallRange: event.LostRanges, probe.CallLaunch: event.LostLaunches,
	}
}

// addCall counts record as lost.
func (l *lossCounters) addCall(record *probe.Call) {
	if record.IsCopy() {
		l.copies.Add(event.Time(record.Start), record.Copy.Bytes)
	} else {
		l.callsByKind[record.CallKind].Add(event.Time(record.Start), 0)
	}
}

// addLosses appends the losses since its previous call, in the kernel and in user space, to the batch. It gives an
// interval to every loss of the batch that has none.
func (m *merger) addLosses() error {
	l := &m.losses
	kernelLosses, err := m.probes.ReadLosses()
	if err != nil {
		return err
	}
	earliestStart := cmp.Or(l.watermark, m.recording.Start)
	if kernelLosses.Calls != l.kernel.Calls {
		previousBuckets := l.buckets
		if err := m.probes.ReadLossBuckets(&l.buckets); err != nil {
			return fmt.Errorf("read the counts of lost calls: %w", err)
		}
		m.batch.Losses = append(m.batch.Losses, listLostCalls(&previousBuckets, &l.buckets, earliestStart, ktime.Now())...)
	}

	now, truncatedStackCount := ktime.Now(), m.symbolizer.TruncatedCount()+m.calls.TruncatedStackCount()
	appendLoss := func(kind event.LossKind, loss event.Loss) {
		if loss.Time, loss.Kind = now, kind; loss.Count > 0 {
			m.batch.Losses = append(m.batch.Losses, loss)
		}
	}
	appendLoss(event.LostCopies, l.copies)
	for callKind, lossKind := range listCallLossKinds() {
		appendLoss(lossKind, l.callsByKind[callKind])
	}
	appendLoss(event.MissedEnds, l.missedEnds)
	appendLoss(event.LostSamples, l.samples)
	appendLoss(event.LostSamples, event.Loss{Count: l.untimedSampleCount + kernelLosses.Samples - l.kernel.Samples})
	appendLoss(event.LostReadings, event.Loss{Count: kernelLosses.Frequencies - l.kernel.Frequencies})
	appendLoss(event.CutStacks, event.Loss{Count: truncatedStackCount - l.truncatedStackCount})
	for i := range m.batch.Losses {
		if loss := &m.batch.Losses[i]; loss.Start == 0 {
			loss.Start, loss.End = earliestStart, now
		}
	}
	l.copies, l.missedEnds, l.samples, l.untimedSampleCount = event.Loss{}, event.Loss{}, event.Loss{}, 0
	clear(l.callsByKind[:])
	l.kernel, l.truncatedStackCount, l.watermark = kernelLosses, truncatedStackCount, m.watermark
	return nil
}

// listLostCalls returns the calls that currentBuckets counts and previousBuckets does not, in order of time. They started between
// earliestStart and now. If that range wraps around the buckets, a loss spans every time that its bucket may represent.
func listLostCalls(previousBuckets, currentBuckets *probe.LossBuckets, earliestStart, now event.Time) (losses []event.Loss) {
	const width, bucketCount = event.Time(probe.LossBucketWidth), event.Time(len(currentBuckets))
	// A slot is a time divided by width. This visits the latest slot of each bucket.
	for slot := max(now/width-bucketCount+1, 0); slot <= now/width; slot++ {
		start, end := slot*width, min((slot+1)*width-1, now)
		if end >= earliestStart {
			wrapCount := (slot - earliestStart/width) / bucketCount
			start = max(start-wrapCount*bucketCount*width, earliestStart)
		}
		previousCounts, currentCounts := previousBuckets[slot%bucketCount], currentBuckets[slot%bucketCount]
		appendLoss := func(kind event.LossKind, lostCount, lostBytes uint64) {
			if lostCount > 0 || lostBytes > 0 {
				losses = append(losses, event.Loss{Time: now, Kind: kind, Count: lostCount, Bytes: lostBytes, Start: start, End: end})
			}
		}
		appendLoss(event.LostCopies, currentCounts.Copies-previousCounts.Copies, currentCounts.CopyBytes-previousCounts.CopyBytes)
		for callKind, lossKind := range listCallLossKinds() {
			appendLoss(lossKind, currentCounts.CallsByKind[callKind]-previousCounts.CallsByKind[callKind], 0)
		}
	}
	return losses
}
