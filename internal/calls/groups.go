package calls

import (
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

// This file decides when to detach the optional probes of a process. Each group is attached at first, and is detached once its
// traps are frequent enough to be measurable.

// GroupSwitch attaches and detaches the optional probes of one process. target.Process implements it.
type GroupSwitch interface {
	SetGroupEnabled(group probe.Group, isEnabled bool)
	// GetGroupAttachTime returns the time since which group has been attached, or [math.MaxInt64] if it is not.
	GetGroupAttachTime(group probe.Group) event.Time
}

const (
	// A group is detached after maxCallsPerRateWindow calls within rateWindow, which cost about 0.2% of a thread's time.
	maxCallsPerRateWindow = 100
	rateWindow            = 100 * time.Millisecond
	// captureRetention is how long the event probes stay attached after a capture, since programs capture many graphs consecutively.
	captureRetention = 10 * time.Second
)

// groupState is the state of the optional probes of one process.
type groupState struct {
	GroupSwitch
	eventCalls, submissions rateLimit
	needsSubmissionExits    bool // a submission was a copy of its own, has failed, or could have
	openCaptureCount        int
	lastCaptureTime         event.Time
	// partialCapture is the latest capture that began without the event probes. Any stream may have joined it.
	partialCapture *capture
}

// rateLimit counts calls in consecutive windows of rateWindow.
type rateLimit struct {
	windowStart event.Time
	callCount   int
}

// addCalls counts callCount calls at now, and reports whether the limit has been reached. It then begins a new window.
func (r *rateLimit) addCalls(now event.Time, callCount int) (isReached bool) {
	if now.Sub(r.windowStart) > rateWindow {
		*r = rateLimit{windowStart: now}
	}
	if r.callCount += callCount; r.callCount < maxCallsPerRateWindow {
		return false
	}
	*r = rateLimit{windowStart: now}
	return true
}

// countEventCall counts record, a call of a function of [probe.GroupEvents].
func (g *groupState) countEventCall(record *probe.Call) {
	now, callCount := event.Time(record.Start), 1
	if record.Event().Handles == [2]uint64{} {
		callCount = probe.EventlessLaunchesPerRecord
	}
	isCapturing := g.openCaptureCount > 0 || g.lastCaptureTime != 0 && now.Sub(g.lastCaptureTime) < captureRetention
	if g.eventCalls.addCalls(now, callCount) && !isCapturing {
		g.SetGroupEnabled(probe.GroupEvents, false)
	}
}

// countSubmission counts record, a call of a function for which [rocm.Function.IsSubmission] holds.
func (g *groupState) countSubmission(record *probe.Call) {
	switch {
	case g.needsSubmissionExits:
	case record.IsCountedCopy || !record.HasSucceeded() || record.Copy.Submission.MayBeRejected:
		g.needsSubmissionExits = true
		g.SetGroupEnabled(probe.GroupSubmissionExits, true)
	case g.submissions.addCalls(event.Time(record.Start), 1):
		g.SetGroupEnabled(probe.GroupSubmissionExits, false)
	}
}

// addCapture attaches the event probes for newCapture, which began at start.
func (g *groupState) addCapture(newCapture *capture, start event.Time) {
	g.openCaptureCount, g.lastCaptureTime = g.openCaptureCount+1, start
	if !g.hasEventProbesSince(start) {
		g.partialCapture = newCapture
	}
	g.SetGroupEnabled(probe.GroupEvents, true)
}

// removeCapture records that a capture ended at end.
func (g *groupState) removeCapture(end event.Time) {
	g.openCaptureCount, g.lastCaptureTime = max(g.openCaptureCount-1, 0), end
}

// hasEventProbesSince reports whether the event probes have been attached since start.
func (g *groupState) hasEventProbesSince(start event.Time) bool {
	return g.GetGroupAttachTime(probe.GroupEvents) <= start
}

// isInPartialCapture reports whether a stream may have joined a capture without a record.
func (g *groupState) isInPartialCapture() bool {
	return g.partialCapture != nil && !g.partialCapture.hasEnded
}
