package budget

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

func TestFloodIsEstimatedWithinBudget(t *testing.T) {
	const duration = 20 * time.Second
	for _, period := range []time.Duration{30 * time.Microsecond, 100 * time.Microsecond} {
		s := newSimulation(period, time.Millisecond)
		start, highRateProcess, lowRateProcess := s.now, s.processes[0], s.processes[1]
		s.runFor(duration)

		if delay := s.windows[0].Start.Sub(start); delay > 200*time.Millisecond {
			t.Errorf("period %v: the first gap began after %v, expected at most 200 ms", period, delay)
		}
		if share := float64(highRateProcess.probeTime) / float64(duration); share > testMaxShare {
			t.Errorf("period %v: the probes took %.3f of the time, expected at most %v", period, share, testMaxShare)
		}
		if estimate := highRateProcess.estimateCallCount(); math.Abs(float64(estimate)/float64(highRateProcess.callCount)-1) > 0.1 {
			t.Errorf("period %v: the estimate is %d calls, expected within 10%% of %d", period, estimate, highRateProcess.callCount)
		}
		if estimate := lowRateProcess.estimateCallCount(); int(estimate) != lowRateProcess.callCount || lowRateProcess.switchTime != 0 {
			t.Errorf("period %v: the other process has %d calls and a switch at %d, expected %d and none",
				period, estimate, lowRateProcess.switchTime, lowRateProcess.callCount)
		}
		if slices.ContainsFunc(s.windows, func(window Window) bool { return window.IsLowerBound }) {
			t.Errorf("period %v: the windows are %+v, expected no lower bound", period, s.windows)
		}
	}
}

func TestEstimateIsWithinQuarterOrLowerBound(t *testing.T) {
	const maxTimingError = 0.05 // of the extrapolation past the last window
	for _, c := range []struct {
		period                     time.Duration
		isPaced, expectsLowerBound bool
	}{
		{400 * time.Nanosecond, false, true},
		{2 * time.Microsecond, false, true},
		{4 * time.Microsecond, true, true},
		{7 * time.Microsecond, true, true},
		{6 * time.Microsecond, false, false},
		{9 * time.Microsecond, true, false},
	} {
		s := newSimulation(c.period)
		p := s.processes[0]
		p.isPaced = c.isPaced
		s.runFor(5 * time.Second)
		s.runUntilPhase(phaseDraining)
		minRatio, maxRatio := 0.75, 1.25
		if c.expectsLowerBound {
			minRatio, maxRatio = 0, 1
		}
		ratio := float64(p.estimateCallCount()) / float64(p.callCount)
		if isLowerBound := s.windows[1].IsLowerBound; isLowerBound != c.expectsLowerBound || ratio < minRatio || ratio > maxRatio+maxTimingError {
			t.Errorf("%+v: the estimate is %.2f of the calls with IsLowerBound %v, expected from %v to %v", c, ratio, isLowerBound, minRatio, maxRatio)
		}
	}
}

func TestSerialLinksSwitchOnlyCalledFunctions(t *testing.T) {
	s := newSimulationWithLinks(true, 30*time.Microsecond)
	s.runUntilPhase(phaseDetached)
	p := s.processes[0]
	var expected probe.FunctionSet
	if expected.Add(findFunctionIndex("hipMemcpy")); p.windowedFunctions != expected {
		t.Errorf("the detached functions are %x, expected %x", p.windowedFunctions, expected)
	}
	detachTime := s.now
	for _, function := range []string{"hipMemset", "hipMalloc"} {
		s.AddRecord(new(newRecord(function, s.now, s.now+1)))
	}
	if expected.Add(findFunctionIndex("hipMemset")); p.windowedFunctions != expected {
		t.Errorf("after a call in the gap, the detached functions are %x, expected %x", p.windowedFunctions, expected)
	}
	if s.runUntilPhase(phaseWindow); s.now.Sub(detachTime) < minSerialGap {
		t.Errorf("the gap lasted %v, expected at least %v", s.now.Sub(detachTime), minSerialGap)
	}
}

func TestTracingStaysExact(t *testing.T) {
	for name, c := range map[string]struct {
		period, duration time.Duration
		hasSharedLinks   bool
	}{
		"a short burst of many calls":  {time.Microsecond, 80 * time.Millisecond, false},
		"a load of 900 copies":         {150 * time.Microsecond, 138 * time.Millisecond, false},
		"a rate just below the budget": {220 * time.Microsecond, 5 * time.Second, false},
		"a flood with shared links":    {10 * time.Microsecond, time.Second, true},
	} {
		s := newSimulation(c.period)
		p := s.processes[0]
		p.hasSharedLinks = c.hasSharedLinks
		s.runFor(c.duration)
		p.period = 0
		s.runFor(time.Second)
		if len(s.windows) != 0 || len(p.recordedStarts) != p.callCount {
			t.Errorf("%s: %d calls and %d windows were recorded, expected %d and none", name, len(p.recordedStarts), len(s.windows), p.callCount)
		}
	}
}

func TestExactTracingResumesAfterFlood(t *testing.T) {
	s := newSimulation(10 * time.Microsecond)
	p := s.processes[0]
	s.runFor(2 * time.Second)
	p.period = time.Millisecond
	s.runFor(time.Second)
	omittedCount := p.callCount - len(p.recordedStarts)
	s.runFor(time.Second)
	if lastWindow := s.windows[len(s.windows)-1]; lastWindow.Coverage != 1 || p.callCount-len(p.recordedStarts) != omittedCount {
		t.Errorf("the last window is %+v and %d calls are omitted, expected a coverage of 1 and %d",
			lastWindow, p.callCount-len(p.recordedStarts), omittedCount)
	}
}

func TestAttachmentsAreRateLimitedAcrossProcesses(t *testing.T) {
	s := newSimulation(slices.Repeat([]time.Duration{50 * time.Microsecond}, 16)...)
	s.runFor(200 * time.Millisecond)
	if index := slices.IndexFunc(s.processes, func(p *simulatedProcess) bool { return !p.isDetached }); index >= 0 {
		t.Errorf("process %d has its probes after 200 ms, expected every process to be detached", index)
	}
	s.runFor(20 * time.Second)
	for i := 1; i < len(s.attachTimes); i++ {
		if interval := s.attachTimes[i].Sub(s.attachTimes[i-1]); interval < MinAttachInterval {
			t.Fatalf("attachment %d followed the previous one after %v, expected at least %v", i, interval, MinAttachInterval)
		}
	}
	for _, p := range s.processes {
		if estimate := p.estimateCallCount(); math.Abs(float64(estimate)/float64(p.callCount)-1) > 0.15 {
			t.Errorf("process %d has an estimate of %d calls, expected within 15%% of %d", p.id, estimate, p.callCount)
		}
	}
}

func TestCallsThatOverlapGapAreExcluded(t *testing.T) {
	s := newSimulation(10 * time.Microsecond)
	s.runUntilPhase(phaseWindow)
	windowTime := s.now
	s.openCalls = []probe.Call{newRecord("hipDeviceSynchronize", windowTime, 0)}
	s.runUntilPhase(phaseDraining)
	drainStart := s.now
	s.runUntilPhase(phaseDetached)
	if drainTime := s.now.Sub(drainStart); drainTime < drainTimeout {
		t.Errorf("the probes were detached %v after the window despite an open call, expected %v", drainTime, drainTimeout)
	}
	gapTime := s.now + 1
	s.runUntilPhase(phaseWindow)

	nestedRecord := newRecord("hsa_amd_memory_async_copy", s.now, s.now+1)
	nestedRecord.ParentStart = uint64(gapTime)
	for name, c := range map[string]struct {
		record          probe.Call
		expectsExcluded bool
	}{
		"a return before the detachment":    {newRecord("hipMemcpy", windowTime, gapTime-2), false},
		"a return after the detachment":     {newRecord("hipMemcpy", windowTime, s.now), true},
		"a return that was missed":          {newRecord("hipMemcpy", windowTime, 0), true},
		"a start in the gap":                {newRecord("hipMemset", gapTime, s.now+1), true},
		"an HSA call without HIP's probes":  {newRecord("hsa_memory_copy", gapTime, gapTime+1), true},
		"a parent that started in the gap":  {nestedRecord, true},
		"an open call of the latest window": {newRecord("hipStreamSynchronize", s.now, 0), false},
		"an allocation":                     {newRecord("hipMalloc", gapTime, gapTime+1), false},
		"a capture":                         {newRecord("hipStreamBeginCapture", gapTime, gapTime+1), false},
		"a range":                           {newRecord("roctxRangePushA", gapTime, 0), false},
		"a collective":                      {newRecord("ncclAllReduce", gapTime, gapTime+1), false},
	} {
		if isExcluded := s.IsExcluded(&c.record); isExcluded != c.expectsExcluded {
			t.Errorf("IsExcluded(%s) = %v, expected %v", name, isExcluded, c.expectsExcluded)
		}
	}
	for start, expected := range map[event.Time]bool{windowTime: true, s.now: false} {
		if hasGap := s.HasGapSince(0, start); hasGap != expected {
			t.Errorf("HasGapSince(%d) = %v at %d, expected %v", start, hasGap, s.now, expected)
		}
	}
}

func TestOpenWindowClosesAtExitAndAtStop(t *testing.T) {
	for name, endTracing := range map[string]func(*Controller){
		"Prune": func(c *Controller) { c.Prune(func(uint32) bool { return true }) }, "Stop": (*Controller).Stop,
	} {
		s := newSimulation(10 * time.Microsecond)
		s.runUntilPhase(phaseWindow)
		s.runFor(readInterval)
		endTracing(s.Controller)
		if windows := s.TakeWindows(); s.HasOpenWindow() || len(windows) != 1 || !windows[0].Weight.IsEstimate() {
			t.Errorf("%s closed the windows %+v, expected one with a weight", name, windows)
		}
	}
}
