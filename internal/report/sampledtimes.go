package report

import (
	"time"

	"github.com/roctap/roctap/event"
)

// SampledTimes divides a time by what the GPU was doing.
type SampledTimes struct {
	Kernel     time.Duration `json:"kernel_ns"`
	Collective time.Duration `json:"collective_ns"`
	Copy       time.Duration `json:"copy_ns"`
	Idle       time.Duration `json:"idle_ns"`
	Unknown    time.Duration `json:"unknown_ns"`
	Samples    uint64        `json:"samples"` // from which the times are estimated; zero if they are measured
}

func newSampledTimes(t event.GPUTimes, sampleCount uint32) SampledTimes {
	return SampledTimes{t.Kernel, t.Collective, t.Copy, t.Idle, t.Unknown, uint64(sampleCount)}
}

// Get returns the time in state.
func (t SampledTimes) Get(state event.GPUState) time.Duration {
	return event.GPUTimes{Kernel: t.Kernel, Collective: t.Collective, Copy: t.Copy, Unknown: t.Unknown, Idle: t.Idle}.Get(state)
}

// Total returns the sum of the times in all states.
func (t SampledTimes) Total() time.Duration { return t.computeBusyTime() + t.Idle + t.Unknown }

// Share returns the time in state as a fraction of the total.
func (t SampledTimes) Share(state event.GPUState) float64 {
	return computeRatio(t.Get(state), t.Total())
}

// RankStates returns the states by descending time. Without any time, the first is [event.GPUUnknown].
func (t SampledTimes) RankStates() []event.GPUState {
	return sortDescending([]event.GPUState{event.GPUUnknown, event.GPUKernel, event.GPUCollective, event.GPUCopy, event.GPUIdle}, t.Get)
}

func (t SampledTimes) findLargestState() event.GPUState { return t.RankStates()[0] }

func (t SampledTimes) computeBusyTime() time.Duration { return t.Kernel + t.Collective + t.Copy }

// computeKernelShare returns the fraction of the time in kernels, including those of RCCL.
func (t SampledTimes) computeKernelShare() float64 {
	return computeRatio(t.Kernel+t.Collective, t.Total())
}

func (t *SampledTimes) add(addend SampledTimes) {
	*t = SampledTimes{t.Kernel + addend.Kernel, t.Collective + addend.Collective, t.Copy + addend.Copy, t.Idle + addend.Idle, t.Unknown + addend.Unknown, t.Samples + addend.Samples}
}

func (t SampledTimes) subtract(subtrahend SampledTimes) SampledTimes {
	return SampledTimes{
		t.Kernel - subtrahend.Kernel, t.Collective - subtrahend.Collective, t.Copy - subtrahend.Copy, t.Idle - subtrahend.Idle, t.Unknown - subtrahend.Unknown,
		t.Samples - subtrahend.Samples,
	}
}

// scale returns t with every time multiplied by factor. The sample count is unchanged.
func (t SampledTimes) scale(factor float64) SampledTimes {
	return SampledTimes{
		scaleDuration(t.Kernel, factor), scaleDuration(t.Collective, factor), scaleDuration(t.Copy, factor), scaleDuration(t.Idle, factor),
		scaleDuration(t.Unknown, factor), t.Samples,
	}
}
