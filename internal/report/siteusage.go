package report

import (
	"time"

	"github.com/roctap/roctap/event"
)

// siteUsage is one process's use of one call path.
type siteUsage struct {
	path  *sitePath
	state event.ThreadState

	// The values of the traced calls.
	callCount, waitCount, copyCount uint64
	blocked                         time.Duration
	probeTime                       time.Duration // see [Report.estimateProbeTime]
	nonCopyTime                     TimeBreakdown // of the calls that are not in copies
	copies                          []linkCopies
	antipatterns                    [numAntipatterns]CopyTotals
	precedingCopy                   majorityVote[*siteUsage] // of a wait; see [callSequence]

	// The wall-clock samples of all threads, and those of the primary thread alone.
	allSamples, primarySamples SampledTimes
	startupSamples             SampledTimes  // the part of primarySamples before the GPU timeline
	compileTime                time.Duration // sampled in copy calls, and not in allSamples
}

// linkCopies is the copies of one call path on one link.
type linkCopies struct {
	link *link
	CopyTotals
}

// resolveUsage returns p's usage of path, and creates it on first use.
func (p *process) resolveUsage(path *sitePath, state event.ThreadState) *siteUsage {
	usage := p.usagesByPath[path]
	if usage == nil {
		usage = &siteUsage{path: path, state: state}
		p.usagesByPath[path], p.usages = usage, append(p.usages, usage)
	}
	return usage
}

func (u *siteUsage) addCopy(l *link, totals CopyTotals) {
	u.copyCount += totals.Copies
	for i := range u.copies {
		if u.copies[i].link == l {
			u.copies[i].add(totals)
			return
		}
	}
	u.copies = append(u.copies, linkCopies{l, totals})
}

// minCostSamples is the number of a call path's wall-clock samples from which they divide its blocked time.
const minCostSamples = 10

// isSampled reports whether the GPU's state during u's calls is known from enough samples.
func (u *siteUsage) isSampled() bool {
	return u.allSamples.Samples >= minCostSamples && u.allSamples.Share(event.GPUUnknown) < 0.5
}

// computeCompileShare returns the fraction of u's blocked time in which the runtime was compiling.
func (u *siteUsage) computeCompileShare() float64 {
	return min(computeRatio(u.compileTime, u.blocked), 1)
}

// resolveCost returns totals, some of u's copies, with the blocked time divided by what the GPU was doing meanwhile: time behind
// kernels is not the copies' cost. Without samples, totals keeps the division that the calls alone allow.
func (u *siteUsage) resolveCost(totals CopyTotals) CopyTotals {
	copyShare := 1 - u.computeCompileShare()
	if !u.isSampled() {
		totals.Cost, totals.Unattributed = scaleDuration(totals.Cost, copyShare), scaleDuration(totals.Unattributed, copyShare)
		return totals
	}
	samples, programTime := u.allSamples, scaleDuration(totals.Blocked-totals.Probes, copyShare)
	maxCost := totals.Cost + totals.Unattributed // excludes the known waits for earlier copies, which samples cannot distinguish
	totals.Cost = min(scaleDuration(programTime, samples.Share(event.GPUCopy)+samples.Share(event.GPUIdle)), maxCost)
	totals.Unattributed = min(scaleDuration(programTime, samples.Share(event.GPUUnknown)), maxCost-totals.Cost)
	totals.CostSamples = uint64(float64(samples.Samples) * computeRatio(totals.Blocked, u.blocked))
	return totals
}

// divideBlockedTime returns the blocked time of u's calls by cause.
func (u *siteUsage) divideBlockedTime() TimeBreakdown {
	breakdown := u.nonCopyTime
	if u.isSampled() { // a wait for a copy is copy time
		breakdown.Copying = scaleDuration(breakdown.Waiting, u.allSamples.Share(event.GPUCopy))
		breakdown.Waiting -= breakdown.Copying
	}
	for _, copies := range u.copies {
		totals := u.resolveCost(copies.CopyTotals)
		compileTime := scaleDuration(totals.Blocked-totals.Probes, u.computeCompileShare())
		breakdown.add(TimeBreakdown{
			Copying: totals.Cost, Unattributed: totals.Unattributed, Probes: totals.Probes, OtherCalls: compileTime,
			Waiting: totals.Blocked - totals.Cost - totals.Unattributed - totals.Probes - compileTime,
		})
	}
	return breakdown
}

// findAwaitedCopy returns the asynchronous copy that most of u's waits follow, or nil. The result is also nil unless the samples
// show that the waits were not for kernels.
func (u *siteUsage) findAwaitedCopy() *siteUsage {
	const maxKernelShare = 0.1
	if !u.isSampled() || u.precedingCopy.margin <= u.waitCount/2 || u.allSamples.computeKernelShare() > maxKernelShare {
		return nil
	}
	return u.precedingCopy.candidate
}
