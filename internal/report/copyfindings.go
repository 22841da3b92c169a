package report

import (
	"fmt"
	"slices"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/report/units"
)

const (
	minTinyCopyCount = 1000
	// A line synchronizes every step if it waited for kernels minSynchronizationCount times, and the GPU could have been busy for
	// another minSynchronizationShare of the time.
	minSynchronizationCount = 20
	minSynchronizationShare = 0.1
)

// computeTimeLost returns the time for which the copies of s that match kind blocked the host, other than behind kernels. It includes
// their part of the waits that follow them, and the time whose cause is unknown.
func (s *mergedSite) computeTimeLost(kind antipattern) time.Duration {
	return s.antipatterns[kind].Cost + s.antipatterns[kind].Unattributed + s.computeFollowingWait(kind)
}

// computeFollowingWait returns the part of s.followingWaitTime that belongs to the copies that match kind.
func (s *mergedSite) computeFollowingWait(kind antipattern) time.Duration {
	return scaleDuration(s.followingWaitTime, computeRatio(s.antipatterns[kind].Copies, s.sumCopies().Copies))
}

// sumAntipattern returns the totals of kind, and a finding with the time lost and the site that lost the most.
func (r *Result) sumAntipattern(kind antipattern) (f Finding, total CopyTotals) {
	sites := slices.DeleteFunc(slices.Clone(r.callSites), func(s *mergedSite) bool { return s.antipatterns[kind].Copies == 0 })
	if len(sites) == 0 {
		return f, total
	}
	var totalLost time.Duration
	for _, s := range sites {
		total.add(s.antipatterns[kind])
		totalLost += s.computeTimeLost(kind)
	}
	costliestSite := sortDescending(sites, func(s *mergedSite) time.Duration { return s.computeTimeLost(kind) })[0]
	if f.Location = costliestSite.Describe(); len(sites) > 1 {
		f.Location += fmt.Sprintf(", %s of it; %s",
			units.FormatPercent(computeRatio(costliestSite.computeTimeLost(kind), totalLost)), units.FormatPlural(len(sites)-1, "other site"))
	}
	f.IsUpperBound = isLowerBound(totalLost-total.Unattributed, total.Unattributed)
	r.setTimeLost(&f, totalLost)
	return f, total
}

// describeBlockedTime returns the predicate of a sentence about the time in the calls of total.
func describeBlockedTime(total CopyTotals) string {
	return "spent " + units.FormatDuration(total.Blocked-total.Probes) + " in their calls, including any wait for earlier work."
}

func (r *Result) detectTinyCopies() Finding {
	f, total := r.sumAntipattern(tinyCopy)
	if total.Copies < minTinyCopyCount {
		return Finding{}
	}
	f.Kind, f.Title = "tiny-copies", "Many tiny copies"
	f.Evidence = fmt.Sprintf("%s copies of %s on average, %s per second, %s", units.FormatCount(total.Copies),
		units.FormatBytes(total.Bytes/total.Copies), units.FormatRate(computeRate(total.Copies, r.Duration)), describeBlockedTime(total))
	var followingWaitTime time.Duration
	for _, s := range r.callSites {
		followingWaitTime += s.computeFollowingWait(tinyCopy)
	}
	if followingWaitTime > 0 {
		f.Evidence += " The waits for them took " + units.FormatDuration(followingWaitTime) + "."
	}
	f.Suggestion = "Batch them into one copy, or keep the values on the GPU. In PyTorch, look for .item(), .tolist() and torch.tensor() in a loop."
	return f
}

const pinningSuggestion = "Pin the host buffer: hipHostMalloc or hipHostRegister, or pin_memory=True in PyTorch."

func (r *Result) detectPageableAsync() Finding {
	f, total := r.sumAntipattern(pageableAsync)
	f.Kind, f.Title, f.Suggestion = "pageable-async", "Asynchronous copies that block on pageable memory", pinningSuggestion
	f.Evidence = fmt.Sprintf("%s with %s of pageable memory %s",
		units.FormatPlural(total.Copies, "asynchronous copy"), units.FormatBytes(total.Bytes), describeBlockedTime(total))
	return f
}

func (r *Result) detectPageableLarge() Finding {
	f, total := r.sumAntipattern(pageableLarge)
	f.Kind, f.Title, f.IsUpperBound = "pageable-large", "Large copies of pageable memory", true // a pinned copy takes time too
	f.Evidence = fmt.Sprintf("%s of at least %s, with %s of pageable memory, %s", units.FormatPlural(total.Copies, "blocking copy"),
		units.FormatBytes(minBulkBytes), units.FormatBytes(total.Bytes), describeBlockedTime(total))
	f.Suggestion = pinningSuggestion + " The copy can then be asynchronous, and overlap with kernels."
	return f
}

func (r *Result) detectRoundTrips() Finding {
	f, total := r.sumAntipattern(roundTrip)
	f.Kind, f.Title = "round-trips", "Round trips from GPU to host to GPU"
	f.Evidence = fmt.Sprintf("A host buffer was downloaded from a GPU and uploaded whole within %s: %s, %s each way. Whether the host modified it is unknown.",
		units.FormatDuration(maxRoundTripGap), units.FormatPlural(total.Copies/2, "time"), units.FormatBytes(total.Bytes/2))
	f.Suggestion = "Do the step on the GPU, or copy from GPU to GPU: hipMemcpyPeerAsync, RCCL or GPU-aware MPI."
	return f
}

// detectStepSynchronization returns a finding for a line that repeatedly waits for kernels, if the GPU is idle between its calls.
// Without that wait, the host's own work could overlap the kernels, which saves at most the shorter of the two.
func (r *Result) detectStepSynchronization() Finding {
	var totalLost, totalIdleTime time.Duration
	var waitRows []hostRow
	for _, p := range r.workers {
		var kernelWaitTime, idleTime time.Duration
		for _, row := range p.host.rows {
			switch isBlocked := row.state == event.ThreadInWait || row.state == event.ThreadInCopy; {
			case isBlocked && row.callCount >= minSynchronizationCount:
				kernelWaitTime += row.times.Kernel
				waitRows = append(waitRows, hostRow{path: row.path, state: row.state, times: SampledTimes{Kernel: row.times.Kernel}})
			case !isBlocked && !row.path.isInCommunication:
				idleTime += row.times.Idle
			}
		}
		totalLost, totalIdleTime = totalLost+min(kernelWaitTime, idleTime), totalIdleTime+idleTime
	}
	f := Finding{Kind: "step-synchronization", Title: "A line synchronizes every step", IsUpperBound: true}
	if r.setTimeLost(&f, totalLost); f.Share < minSynchronizationShare {
		return Finding{}
	}
	site := mergeHostRows(waitRows, r.Host.Total)[0]
	f.Location = site.CallSite.Describe()
	f.Evidence = fmt.Sprintf("It waited for kernels for %s, and the GPU was idle for %s while the host prepared more work (%s).",
		units.FormatDuration(site.Time), units.FormatDuration(totalIdleTime), units.FormatPlural(r.Host.Samples, "sample"))
	f.Suggestion = "Synchronize less often, or a step later, so that the host runs ahead. In PyTorch, accumulate values on the GPU instead of calling .item()."
	return f
}
