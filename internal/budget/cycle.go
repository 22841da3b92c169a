package budget

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

// phase is a state of a process. Each is followed by the next, and the last by phaseDraining or phaseExact.
type phase uint8

const (
	phaseExact     phase = iota
	phaseDraining        // a gap has begun, but the probes stay until the earlier calls have returned
	phaseDetached        // the detachment has been requested
	phaseAttaching       // only some of the probes may be attached
	phaseWindow
)

const (
	minWindow, maxWindow = 6 * time.Millisecond, 50 * time.Millisecond
	// minGap must exceed MAX_SECOND_LINK_DELAY_NS in bpf/entry.h.
	minGap, maxGap = 250 * time.Millisecond, 10 * time.Second
	// minSerialGap replaces minGap under [Config.HasSerialLinks], where a detachment can take as long.
	minSerialGap = 4 * time.Second
	// maxGapJitter is the largest random extension of a gap, as a fraction of it. It avoids aliasing with periodic work.
	maxGapJitter = 0.25
	// drainTimeout is the longest wait for the calls that are open at the end of a window.
	drainTimeout = 20 * time.Millisecond
	// phasePollInterval is the time between checks of an attachment or of open calls.
	phasePollInterval = time.Millisecond
	// switchCost is the time that one attachment and one detachment take from a running thread, beyond its recorded traps. The
	// kernel replaces a page of the process for each probe.
	switchCost = 6 * time.Millisecond
	// A program that waits for a GPU or a timer loses no time to the probes, and any other loses their whole cost. A window cannot
	// distinguish the two, so its weight assumes the mean: assumedDelayShare of the estimated cost, which is rounded up by a
	// quarter. Above maxEstimableShare of the window, that would err by more than a quarter, so the weight assumes no delay.
	assumedDelayShare, maxEstimableShare = 0.4, 0.5
	// maxRetainedGaps bounds the gaps of one process. They cover at least 16 s, far more than the ring buffer holds.
	maxRetainedGaps = 64
)

// startCycling begins the first gap of p, unless its probes cannot be detached.
func (c *Controller) startCycling(p *process) {
	if p.target = c.config.FindTarget(p.id); p.target == nil || p.target.HasSharedLinks() {
		clear(p.threads)
		return
	}
	if c.config.HasSerialLinks {
		p.target.LimitWindowedGroup(p.calledFunctions)
	}
	now := c.config.Now()
	p.cyclingSince, p.representedUntil, p.windowLength = now, now, minWindow
	p.takeCosts()
	c.cyclingProcesses, c.closedWindows = append(c.cyclingProcesses, p), append(c.closedWindows, Window{Process: p.id, Start: now, End: now})
	p.startGap(now, c.minGap)
}

// advancePhase moves p to its next phase if that is due at readTime.
func (c *Controller) advancePhase(p *process, readTime event.Time) {
	if readTime < p.deadline {
		return
	}
	switch p.phase {
	case phaseExact:
	case phaseDraining:
		c.detachIfDrained(p)
	case phaseDetached:
		if readTime >= c.nextAttachTime && c.isLongestOverdue(p) {
			p.target.SetGroupEnabled(probe.GroupWindowed, true)
			p.phase, c.nextAttachTime = phaseAttaching, c.config.Now().Add(MinAttachInterval)
		}
	case phaseAttaching:
		now := c.config.Now()
		if p.deadline = now.Add(phasePollInterval); p.target.GetGroupAttachTime(probe.GroupWindowed) <= now {
			p.phase, p.getLatestGap().end, p.windowStart, p.deadline = phaseWindow, now, now, now.Add(p.windowLength)
		}
	case phaseWindow:
		c.endWindow(p, readTime)
	}
}

// isLongestOverdue reports whether no detached process has an earlier deadline than p, so that processes attach round-robin.
func (c *Controller) isLongestOverdue(p *process) bool {
	return !slices.ContainsFunc(c.cyclingProcesses, func(otherProcess *process) bool {
		return otherProcess.phase == phaseDetached && otherProcess.deadline < p.deadline
	})
}

// detachIfDrained detaches the probes of p, unless a call that precedes the gap may still return within drainTimeout.
func (c *Controller) detachIfDrained(p *process) {
	currentGap := p.getLatestGap()
	hasOpenCall := slices.ContainsFunc(c.config.ListOpenCalls(), func(call probe.Call) bool {
		return call.Header.Process == p.id && c.isWindowed[call.Function] && call.Start != 0 && !p.overlapsGap(&call)
	})
	now := c.config.Now()
	if hasOpenCall && now.Sub(currentGap.start) < drainTimeout {
		p.deadline = now.Add(phasePollInterval)
		return
	}
	currentGap.detachTime, p.phase, p.deadline = now, phaseDetached, now.Add(p.gapLength)
	p.target.SetGroupEnabled(probe.GroupWindowed, false)
}

// endWindow closes the window of p. It then starts a gap that amortizes the cost of the cycle, or resumes exact tracing.
func (c *Controller) endWindow(p *process, readTime event.Time) {
	now := c.config.Now()
	windowCost, cycleCost := p.takeCosts()
	probeShare := float64(windowCost) / float64(readTime.Sub(p.windowStart))
	p.probeShare = min(probeShare, 1)
	if probeShare <= c.config.MaxShare {
		c.closeWindow(p, now, 0)
		p.phase, p.exactSince = phaseExact, now
		clear(p.threads)
		return
	}
	gapLength := min(max(float64(cycleCost+switchCost)/c.config.MaxShare, float64(c.minGap)), float64(maxGap))
	p.windowLength = min(max(time.Duration(float64(minGap)*c.config.MaxShare/probeShare), minWindow), maxWindow)
	// Representing part of the next gap too centers the error at the end of the flood.
	c.closeWindow(p, now, min(time.Duration(gapLength/2), minGap))
	p.startGap(now, time.Duration(gapLength*(1+maxGapJitter*rand.Float64())))
}

// closeWindow emits the window of p that ends at end. Its weight represents the time since that of the previous window, and
// extrapolation beyond end, which is zero for the last window.
func (c *Controller) closeWindow(p *process, end event.Time, extrapolation time.Duration) {
	length := max(end.Sub(p.windowStart), 1)
	isLowerBound := p.probeShare > maxEstimableShare
	untracedLength := float64(length) // the time that the calls of the window would have taken without probes
	if !isLowerBound {
		untracedLength *= 1 - assumedDelayShare*p.probeShare
	}
	repetitionCount := math.Round(max(float64(end.Add(extrapolation).Sub(p.representedUntil)-length), 0) / untracedLength)
	p.representedUntil = p.representedUntil.Add(length + time.Duration(repetitionCount*untracedLength))

	window := Window{Process: p.id, Start: p.windowStart, End: end, Coverage: 1, IsLowerBound: isLowerBound}
	if repetitionCount > 0 {
		window.Weight = event.Weight(min(repetitionCount+1, math.MaxUint32))
	}
	if extrapolation > 0 {
		window.Coverage = 1 / max(repetitionCount+1, 2)
	}
	c.closedWindows = append(c.closedWindows, window)
}
