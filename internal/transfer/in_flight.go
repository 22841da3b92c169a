package transfer

import (
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stepfn"
)

// A step takes as much space in a recording as a copy, so a token bucket limits the steps. It gains one token for each
// averagingWindow, and fills in burstDuration. Without a token, a counter records the mean over one window, which
// preserves its integral.
const (
	averagingWindow = 10 * time.Millisecond
	burstDuration   = 256 * averagingWindow
)

// inFlightCounter is the counter of copies in flight on one GPU in one direction.
type inFlightCounter struct {
	counter      event.Counter
	machine      Machine
	steps        stepfn.Function
	flushedUntil event.Time

	copyCount       int
	nextTokenTime   event.Time // each recorded step adds averagingWindow; a token is available unless it is in the future
	windowStart     event.Time // of the window that is being averaged, or zero
	integratedUntil event.Time // the time up to which integral covers that window
	integral        int64
}

func (c *Correlator) getInFlightCounter(gpu agents.ID, direction event.Direction) *inFlightCounter {
	source := direction.String()
	for _, f := range c.inFlightCounters {
		if f.counter.Agent == gpu && f.counter.Source == source {
			return f
		}
	}
	counter := event.Counter{Name: event.CopiesInFlight, Agent: gpu, Source: source}
	c.inFlightCounters = append(c.inFlightCounters,
		&inFlightCounter{counter: counter, machine: c.machine, flushedUntil: c.flushedUntil})
	return c.inFlightCounters[len(c.inFlightCounters)-1]
}

// addTransfer counts t, except for any part before flushedUntil.
func (f *inFlightCounter) addTransfer(t event.Transfer) {
	if t.End > f.flushedUntil {
		f.steps.AddInterval(int64(max(t.Start, f.flushedUntil)), int64(t.End))
	}
}

// flushSteps records the steps that precede cutoffTime, and returns the earliest possible time of a later step.
func (f *inFlightCounter) flushSteps(cutoffTime event.Time) event.Time {
	f.flushedUntil = max(f.flushedUntil, cutoffTime)
	for step := range f.steps.DrainBefore(int64(f.flushedUntil)) {
		now := event.Time(step.Time)
		f.closeWindows(now)
		f.integrateCount(now)
		if f.copyCount = step.Count; f.windowStart == 0 {
			f.recordOrOpenWindow(now)
		}
	}
	if f.closeWindows(f.flushedUntil); f.windowStart != 0 {
		return f.windowStart
	}
	return f.flushedUntil
}

// recordOrOpenWindow records the exact copyCount at now if a token is available, and otherwise opens a window.
func (f *inFlightCounter) recordOrOpenWindow(now event.Time) {
	if f.nextTokenTime = max(f.nextTokenTime, now.Add(-burstDuration)).Add(averagingWindow); f.nextTokenTime <= now {
		f.machine.RecordStep(f.counter, now, float64(f.copyCount))
	} else {
		f.windowStart, f.integratedUntil, f.integral = now, now, 0
	}
}

func (f *inFlightCounter) integrateCount(now event.Time) {
	f.integral += int64(f.copyCount) * int64(now-f.integratedUntil)
	f.integratedUntil = now
}

func (f *inFlightCounter) closeWindows(now event.Time) {
	for f.windowStart != 0 && f.windowStart.Add(averagingWindow) <= now {
		f.closeWindow(f.windowStart.Add(averagingWindow))
	}
}

func (f *inFlightCounter) closeWindow(end event.Time) {
	f.integrateCount(end)
	mean := float64(f.integral) / float64(end-f.windowStart)
	f.machine.RecordStep(f.counter, f.windowStart, mean)
	if f.windowStart = 0; mean != float64(f.copyCount) {
		f.recordOrOpenWindow(end)
	}
}

// flushAll records the remaining steps, and a final 0 at now. No transfer may end after now.
func (f *inFlightCounter) flushAll(now event.Time) {
	if f.flushSteps(now); f.windowStart != 0 && f.windowStart < now {
		f.closeWindow(now)
	}
	f.machine.RecordStep(f.counter, now, 0)
}
