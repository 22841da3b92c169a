package filter

import (
	"cmp"
	"math/bits"
	"time"

	"github.com/roctap/roctap/event"
)

// A clippedInterval is the part of an interval that is in the time range.
type clippedInterval struct {
	start, end     event.Time
	originalLength time.Duration
}

// clipInterval returns the part of the interval from start to end that is in the time range. isSelected is false if there is
// none.
func (s *streamFilter) clipInterval(start, end event.Time) (clipped clippedInterval, isSelected bool) {
	clipped = clippedInterval{s.clampTime(start), s.clampTime(end), end.Sub(start)}
	return clipped, clipped.start < clipped.end || s.isInRange(start)
}

func (c clippedInterval) isPartial() bool { return c.end.Sub(c.start) < c.originalLength }

// scaleAmount returns the share of amount that is proportional to the length of c, rounded down.
func (c clippedInterval) scaleAmount[T time.Duration | uint32](amount T) T {
	if !c.isPartial() {
		return amount
	}
	high, low := bits.Mul64(uint64(amount), uint64(c.end-c.start))
	quotient, _ := bits.Div64(high, low, uint64(c.originalLength))
	return T(quotient)
}

// scaleSampleCount is like scaleAmount, but a nonzero sampleCount stays nonzero.
func (c clippedInterval) scaleSampleCount(sampleCount uint32) uint32 {
	return max(c.scaleAmount(sampleCount), min(sampleCount, 1))
}

// scaleTimes returns times in proportion. The results sum to the length of c, because it rounds the running total.
func (c clippedInterval) scaleTimes(times event.GPUTimes) (scaled event.GPUTimes) {
	var runningTotal time.Duration
	for _, state := range event.GPUStates() {
		runningTotal += times.Get(state)
		scaled.Add(state, c.scaleAmount(runningTotal)-scaled.Total())
	}
	return scaled
}

func (s *streamFilter) forwardGPUActivities(activities []event.GPUActivity) {
	for _, activity := range activities {
		ownerProcess := s.tables.Process(activity.Process)
		clipped, isSelected := s.clipInterval(activity.Start, activity.End)
		if ownerProcess == nil || !isSelected {
			continue
		}
		if !s.isGPUSelected(activity.GPU) {
			ownerProcess.usesExcludedGPU = ownerProcess.usesExcludedGPU || activity.Times.Idle < activity.Times.Total()
			if !activity.GPU.Known {
				s.reportUpperBoundLoss(event.LostDispatches, countDispatches(activity.Kernels), clipped.start, clipped.end-1)
			}
			continue
		}
		if clipped.isPartial() {
			// A dispatch count is exact, so it cannot be divided.
			s.reportUpperBoundLoss(event.LostDispatches, countDispatches(activity.Kernels), clipped.start, clipped.end-1)
			activity = clipActivity(activity, clipped)
		}
		s.useProcess(ownerProcess)
		for _, kernel := range activity.Kernels {
			s.useStack(kernel.Stack)
		}
		s.output.GPUActivities = append(s.output.GPUActivities, activity)
	}
}

// clipActivity returns the share of activity that is in clipped, without its dispatch counts.
func clipActivity(activity event.GPUActivity, clipped clippedInterval) event.GPUActivity {
	originalKernels := activity.Kernels
	activity.Start, activity.End, activity.Kernels = clipped.start, clipped.end, nil
	activity.Samples, activity.Times = clipped.scaleSampleCount(activity.Samples), clipped.scaleTimes(activity.Times)
	for _, kernel := range originalKernels {
		kernel.Dispatches, kernel.Samples, kernel.Time = 0, clipped.scaleSampleCount(kernel.Samples), clipped.scaleAmount(kernel.Time)
		if kernel.Time > 0 {
			activity.Kernels = append(activity.Kernels, kernel)
		}
	}
	return activity
}

func countDispatches(kernels []event.KernelActivity) (dispatchCount uint64) {
	for _, kernel := range kernels {
		dispatchCount += kernel.Dispatches
	}
	return dispatchCount
}

// reportUpperBoundLoss emits a loss for eventCount events between start and end, of which the filter may have selected any number.
func (s *streamFilter) reportUpperBoundLoss(kind event.LossKind, eventCount uint64, start, end event.Time) {
	if end = max(start, end); eventCount > 0 {
		s.output.Losses = append(s.output.Losses, event.Loss{Time: end, Kind: kind, Count: eventCount, Start: start, End: end, IsUpperBound: true})
	}
}

// forwardWallSamples must follow forwardGPUActivities.
func (s *streamFilter) forwardWallSamples(samples []event.WallSample) {
	for _, sample := range samples {
		clipped, isSelected := s.clipInterval(sample.Start, sample.End)
		if !isSelected || !s.useThreadAndStack(sample.Thread, sample.Stack) {
			continue
		}
		sample.Start, sample.End, sample.Samples = clipped.start, clipped.end, clipped.scaleSampleCount(sample.Samples)
		// Only idle applies to all of a process's GPUs. Any other state may be that of an excluded one.
		if sample.GPUState != event.GPUIdle && s.tables.Thread(sample.Thread).process.usesExcludedGPU {
			sample.GPUState = event.GPUUnknown
		}
		s.output.WallSamples = append(s.output.WallSamples, sample)
	}
}

func (s *streamFilter) forwardRanges(ranges []event.Range) {
	for _, marker := range ranges {
		// A range with no end was open until it was emitted.
		clipped, isSelected := s.clipInterval(marker.Start, cmp.Or(marker.End, max(marker.Start, s.watermark)))
		if !isSelected || !s.useThreadAndStack(marker.Thread, 0) {
			continue
		}
		if marker.Start = clipped.start; marker.End != 0 {
			marker.End = clipped.end
		}
		s.output.Ranges = append(s.output.Ranges, marker)
	}
}
