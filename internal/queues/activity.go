package queues

import (
	"time"

	"github.com/roctap/roctap/event"
)

// An interval ends once it is activityInterval long, or idleActivityInterval if nothing has happened in it.
const activityInterval, idleActivityInterval = 250 * time.Millisecond, time.Second

// activityBuilder accumulates the current interval of one process and GPU.
type activityBuilder struct {
	event.GPUActivity
	shareIndexes map[attribution]int // into Kernels
	// indexesByValue merges the kernels of code objects that were loaded again from the same source.
	indexesByValue map[event.KernelActivity]int
}

func newActivityBuilder(gpu optionalGPU) *activityBuilder {
	return &activityBuilder{event.GPUActivity{GPU: gpu}, map[attribution]int{}, map[event.KernelActivity]int{}}
}

// isComplete reports whether the interval should end before a sample that starts at startTime and has state.
func (b *activityBuilder) isComplete(startTime event.Time, state event.GPUState) bool {
	duration := b.End.Sub(b.Start)
	if len(b.Kernels) == 0 && b.Times.Idle == duration && state == event.GPUIdle {
		return duration >= idleActivityInterval || startTime != b.End
	}
	return duration >= activityInterval || startTime != b.End
}

// getShare returns the element of Kernels for owner. It is valid until the next call.
func (b *activityBuilder) getShare(owner attribution) *event.KernelActivity {
	index, isFound := b.shareIndexes[owner]
	if !isFound {
		share := event.KernelActivity{Stack: owner.launch.Stack, IsAmbiguous: owner.launch.IsAmbiguous}
		if owner.kernel != nil {
			share.Kernel = *owner.kernel
		}
		if index, isFound = b.indexesByValue[share]; !isFound {
			index, b.Kernels = len(b.Kernels), append(b.Kernels, share)
		}
		b.shareIndexes[owner], b.indexesByValue[share] = index, index
	}
	return &b.Kernels[index]
}

// addSample adds currentSample, in which the GPU had state. The kernels in running that are on the GPU share its time equally.
func (b *activityBuilder) addSample(currentSample *sample, state event.GPUState, running []runningKernel) {
	duration := currentSample.span.end.Sub(currentSample.span.start)
	b.Start, b.End = getEarliest(b.Start, currentSample.span.start), currentSample.span.end
	b.Times.Add(state, duration)
	if currentSample.isGap {
		return
	}
	b.Samples++
	hasShare := func(kernel runningKernel) bool { return kernel.gpu == b.GPU && kernel.state != event.GPUUnknown }
	remainingCount := 0
	for _, kernel := range running {
		if hasShare(kernel) {
			remainingCount++
		}
	}
	for _, kernel := range running {
		if hasShare(kernel) {
			share, shareTime := b.getShare(kernel.attribution), duration/time.Duration(remainingCount)
			share.Samples, share.Time = share.Samples+1, share.Time+shareTime
			duration, remainingCount = duration-shareTime, remainingCount-1
		}
	}
}

// takeActivity returns the interval, whose Start is zero if it is empty, and begins a new one.
func (b *activityBuilder) takeActivity() event.GPUActivity {
	activity := b.GPUActivity
	b.GPUActivity = event.GPUActivity{GPU: b.GPU}
	clear(b.shareIndexes)
	clear(b.indexesByValue)
	return activity
}
