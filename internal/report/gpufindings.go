package report

import (
	"fmt"
	"slices"
	"time"

	"github.com/roctap/roctap/internal/report/units"
)

// The thresholds of findings about a GPU's clock.
const (
	minThrottledShare = 0.1
	slowGPUClockRatio = 0.9 // of the median clock of the other GPUs of the model
	// lowGPUClockRatio is a fraction of the rated clock. A healthy MI300X runs at about 0.6 of it when it is at its power cap.
	lowGPUClockRatio = 0.4
)

// detectSlowGPU returns a finding if g is throttled, slower than the other GPUs of its model or far below its rated clock, or
// else the zero value. It assumes compute-bound kernels: the time lost is the kernel time multiplied by the relative clock deficit.
func (r *Result) detectSlowGPU(g GPU) Finding {
	if g.ActiveMHz == nil || g.IsPartition || r.isDeviceUnused(g) {
		return Finding{}
	}
	kernelTime, mhz := r.estimateKernelClock(g)
	peerClocks, medianMHz := r.listPeerClocks(g), 0.0
	if len(peerClocks) > 0 {
		medianMHz = peerClocks[len(peerClocks)/2]
	}
	isSlowerThanPeers, isClockLow := mhz < slowGPUClockRatio*medianMHz, mhz < lowGPUClockRatio*g.ratedMHz
	isThrottled := g.Throttling != nil && g.Throttling.Share >= minThrottledShare
	if isThrottled && g.Throttling.Reason == powerThrottlingReason {
		isThrottled = isSlowerThanPeers || isClockLow // a healthy GPU is at its power cap whenever it is fully loaded
	}

	f, expectedMHz := Finding{Location: g.Name}, g.ratedMHz
	switch {
	case isThrottled:
		if expectedMHz = medianMHz; !isSlowerThanPeers {
			expectedMHz = max(g.ratedMHz, g.ActiveMHz.Max)
		}
		f.Kind, f.Title = "gpu-throttled", "A GPU is throttled"
		f.Evidence = fmt.Sprintf("It was throttled by %s for %s of the time, and ran at %.0f MHz of a possible %.0f.",
			g.Throttling.Reason, units.FormatPercent(g.Throttling.Share), mhz, expectedMHz)
		f.Suggestion = "For power, compare its cap with the board's limit (amd-smi static --limit). For heat, check its cooling."
	case isSlowerThanPeers:
		expectedMHz = medianMHz
		f.Kind, f.Title = "gpu-slow", "A GPU is slower than its peers"
		f.Evidence = fmt.Sprintf("It ran at %.0f MHz, against a median of %.0f on %s of its model.",
			mhz, expectedMHz, units.FormatPlural(len(peerClocks), "other GPU"))
		f.Suggestion = "Compare its power cap, performance level and temperature with theirs. Ranks that synchronize all wait for it."
	case isClockLow:
		f.Kind, f.Title = "gpu-low-clock", "A GPU is far below its rated clock"
		f.Evidence = fmt.Sprintf("It ran at %.0f MHz of a rated %.0f while it was busy.", mhz, expectedMHz)
		f.Suggestion = "Check its performance level and clock limits (amd-smi metric --perf-level --clock), and the kernel log for a firmware error."
	default:
		return Finding{}
	}
	f.Lost = scaleDuration(kernelTime, 1-computeRatio(mhz, expectedMHz)).Round(time.Microsecond)
	f.Share = min(computeRatio(f.Lost, r.Duration), 1)
	return f
}

// isDeviceUnused reports whether the traced processes used other devices of the host of g, and no partition of its own.
func (r *Result) isDeviceUnused(g GPU) bool {
	isAnyUsed := slices.ContainsFunc(r.GPUs, func(candidate GPU) bool { return candidate.Used && candidate.Host == g.Host })
	return isAnyUsed && !slices.ContainsFunc(r.GPUs, func(candidate GPU) bool { return candidate.Used && candidate.sharesDevice(g) })
}

// listPeerClocks returns the mean active clocks, in ascending order, of the other busy GPUs of the model of g.
func (r *Result) listPeerClocks(g GPU) (peerClocks []float64) {
	for _, peer := range r.GPUs {
		if peer.Name != g.Name && peer.Product == g.Product && !peer.IsPartition && peer.ActiveMHz != nil && peer.activeTime >= g.activeTime/10 {
			peerClocks = append(peerClocks, peer.ActiveMHz.Mean)
		}
	}
	slices.Sort(peerClocks)
	return peerClocks
}
