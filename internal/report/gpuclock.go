package report

import (
	"maps"
	"slices"
	"time"
)

// clockHistogram is the time that a GPU spent at each clock, in whole MHz.
type clockHistogram map[int]time.Duration

// computeTopMean returns the mean clock of the given share of the time in h, taken from the highest clocks.
func (h clockHistogram) computeTopMean(share float64) float64 {
	var totalTime, includedTime time.Duration
	for _, duration := range h {
		totalTime += duration
	}
	var integral float64
	for _, mhz := range slices.Backward(slices.Sorted(maps.Keys(h))) {
		duration := min(h[mhz], scaleDuration(totalTime, share)-includedTime)
		includedTime, integral = includedTime+duration, integral+float64(mhz)*float64(duration)
	}
	return integral / float64(max(includedTime, 1))
}

// estimateKernelClock returns the time in which g may have run kernels, and its mean clock in that time. The busy reading can be
// stuck at 100% while the clock is low because the GPU is idle. If the timelines have less kernel time than that reading, the
// kernels are therefore assumed to have run at the highest clocks.
func (r *Result) estimateKernelClock(g GPU) (kernelTime time.Duration, mhz float64) {
	if kernelTime, isKnown := r.sumKernelTime(g); isKnown && kernelTime < g.activeTime {
		return kernelTime, g.activeClockHistogram.computeTopMean(computeRatio(kernelTime, g.activeTime))
	}
	return g.activeTime, g.ActiveMHz.Mean
}

// sumKernelTime returns an upper bound of the time in which traced processes ran kernels on the device of g: unknown time is
// included. isKnown is false if no process on its host has a GPU timeline.
func (r *Result) sumKernelTime(g GPU) (kernelTime time.Duration, isKnown bool) {
	isPartitionIndex := func(index int) bool {
		return slices.ContainsFunc(r.GPUs, func(candidate GPU) bool { return candidate.Index == index && candidate.sharesDevice(g) })
	}
	for _, p := range r.Processes {
		if p.Host != g.Host {
			continue
		}
		isKnown = isKnown || p.GPUTime.Source != SourceTransfers
		for _, timeline := range p.timelines {
			if timeline.GPU != nil && isPartitionIndex(*timeline.GPU) || timeline.GPU == nil && !timeline.isUnion {
				kernelTime += timeline.Kernel + timeline.Collective + timeline.Unknown
			}
		}
	}
	return kernelTime, isKnown
}

// sharesDevice reports whether g and otherGPU are the same GPU, or partitions of one device.
func (g GPU) sharesDevice(otherGPU GPU) bool {
	return g.Host == otherGPU.Host && g.PCIAddress == otherGPU.PCIAddress && (g.PCIAddress != "" || g.Index == otherGPU.Index)
}
