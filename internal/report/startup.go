package report

import (
	"slices"
	"time"

	"github.com/roctap/roctap/event"
)

// startup separates the host's time before a process's GPU timeline, which begins with its first queue, so that both timelines cover the
// same period. Otherwise imports and the runtime's initialization would be the first host sites of every launched program.
type startup struct {
	end        event.Time // the start of the GPU timeline; zero until its first interval arrives
	firstCalls []firstCall
	// recentSamples is the latest primary samples while end is unknown. An interval may arrive later than the samples within it.
	recentSamples []recentSample
}

const (
	maxFirstCalls    = 64
	maxRecentSamples = 4096
)

type firstCall struct {
	interval
	usage *siteUsage
}

type recentSample struct {
	midpoint event.Time
	usage    *siteUsage
	times    SampledTimes
}

func (s *startup) addCall(call *event.Call, usage *siteUsage) {
	if len(s.firstCalls) < maxFirstCalls {
		s.firstCalls = append(s.firstCalls, firstCall{interval{call.Start, call.Start.Add(call.Blocked())}, usage})
	}
}

// addPrimarySample classifies sample, whose times have been added to usage.primarySamples.
func (s *startup) addPrimarySample(sample *event.WallSample, usage *siteUsage, times SampledTimes) {
	switch midpoint := sample.Start.Add(sample.Duration() / 2); {
	case s.end == 0:
		if s.recentSamples = append(s.recentSamples, recentSample{midpoint, usage, times}); len(s.recentSamples) == maxRecentSamples {
			s.recentSamples = slices.Delete(s.recentSamples, 0, maxRecentSamples/2)
		}
	case midpoint < s.end:
		usage.startupSamples.add(times)
	}
}

// setEnd ends the startup at end, and classifies the samples that usages have so far.
func (s *startup) setEnd(end event.Time, usages []*siteUsage) {
	for _, usage := range usages {
		usage.startupSamples = usage.primarySamples
	}
	for _, sample := range s.recentSamples {
		if sample.midpoint >= end {
			sample.usage.startupSamples = sample.usage.startupSamples.subtract(sample.times)
		}
	}
	s.end, s.recentSamples = end, nil
}

// sumBlockedTimes returns the time that each usage's calls took before the end of the startup.
func (s *startup) sumBlockedTimes() map[*siteUsage]time.Duration {
	blockedTimes := map[*siteUsage]time.Duration{}
	for _, call := range s.firstCalls {
		blockedTimes[call.usage] += max(min(call.end, s.end).Sub(call.start), 0)
	}
	return blockedTimes
}

// getSteadySamples returns the primary samples of u after the startup.
func (u *siteUsage) getSteadySamples() SampledTimes {
	return u.primarySamples.subtract(u.startupSamples)
}

// sumSteadySamples returns the primary samples of p after the startup, by the state of all its GPUs together.
func (p *process) sumSteadySamples() (sum SampledTimes) {
	for _, usage := range p.usages {
		sum.add(usage.getSteadySamples())
	}
	return sum
}
