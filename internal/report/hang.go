package report

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/report/units"
)

// A process is stalled if it has made no progress for minStallTime and half of its traced time, or for longStallTime.
const (
	minStallTime  = time.Second
	longStallTime = 30 * time.Second
)

// progress tracks when a process last made a call or a dispatch, or had another kernel at the head of a queue.
type progress struct {
	lastTime event.Time
	// lastPath is the path of the latest primary sample, which ended at lastSampleEnd.
	lastPath      *sitePath
	lastSampleEnd event.Time
	// unreturnedCall is the path of the latest call that was a thread's last and had no recorded return.
	unreturnedCall      *sitePath
	unreturnedCallStart event.Time
}

func (p *progress) markProgress(timestamp event.Time) { p.lastTime = max(p.lastTime, timestamp) }

func (p *progress) addPrimarySample(end event.Time, path *sitePath) {
	if end >= p.lastSampleEnd {
		p.lastSampleEnd, p.lastPath = end, path
	}
}

func (p *progress) addUnreturnedCall(t *thread) {
	if t.unreturnedCall != nil && t.lastCallStart > p.unreturnedCallStart {
		p.unreturnedCall, p.unreturnedCallStart = t.unreturnedCall, t.lastCallStart
	}
}

// addActivity marks progress unless the queues of activity were static, and updates the head kernel of timeline.
func (p *progress) addActivity(activity *event.GPUActivity, timeline *gpuTimeline) {
	headKernel, hasDispatches := "", false
	for i := range activity.Kernels {
		kernel := &activity.Kernels[i]
		if hasDispatches = hasDispatches || kernel.Dispatches > 0; kernel.Time > 0 && activity.Times.Idle == 0 {
			headKernel = max(headKernel, getKernelName(kernel.Kernel))
		}
	}
	if hasDispatches || headKernel != timeline.headKernel && activity.Start > timeline.start {
		p.markProgress(activity.End)
	}
	timeline.headKernel = headKernel
}

// stall is a period without progress that lasted until the end of a process's tracing.
type stall struct {
	duration   time.Duration
	path       *sitePath // where the host was, or nil
	headKernel string
}

// findStall returns the stall of p at end, or nil. A process that only sleeps or computes, with empty queues, is not stalled: it may be
// an idle server. threads is its threads that have not been evicted.
func (p *process) findStall(threads iter.Seq[*thread], end event.Time) *stall {
	state := p.progress
	for t := range threads {
		state.addUnreturnedCall(t)
	}
	s := &stall{duration: end.Sub(state.lastTime), path: cmp.Or(state.lastPath, state.unreturnedCall)}
	if s.duration < min(max(minStallTime, end.Sub(p.Start)/2), longStallTime) {
		return nil
	}
	for _, timeline := range p.timelines {
		s.headKernel = cmp.Or(s.headKernel, timeline.headKernel)
	}
	// A last sample in the runtime or in MPI is no evidence after an exit, since it may be their shutdown.
	isBlocked := !p.hasExited && s.path != nil && (s.path.hostState == "" || s.path.isInCommunication)
	if s.headKernel == "" && state.unreturnedCall == nil && !isBlocked {
		return nil
	}
	return s
}

// detectHang returns a finding for the worker with the longest stall, or the zero value.
func (r *Result) detectHang() Finding {
	stalledProcesses := slices.DeleteFunc(slices.Clone(r.workers), func(p Process) bool { return p.stall == nil })
	if len(stalledProcesses) == 0 {
		return Finding{}
	}
	p := slices.MaxFunc(stalledProcesses, func(a, b Process) int { return cmp.Compare(a.stall.duration, b.stall.duration) })
	f := Finding{
		Kind: "hang", Title: "A possible hang", Location: r.describeProcess(p), Lost: p.stall.duration, Share: min(p.Time.Share(p.stall.duration), 1),
		Evidence:   fmt.Sprintf("For the last %s, %s completed no traced call and dispatched no kernel.", units.FormatDuration(p.stall.duration), r.describeProcess(p)),
		Suggestion: "Run roctap dump on the whole job, to compare the stacks and queues of its ranks.",
		summary:    "Possible hang: no progress for the last " + units.FormatDuration(p.stall.duration),
	}
	if p.stall.path != nil {
		f.Location = p.stall.path.Describe()
	}
	if p.stall.headKernel != "" {
		name := Kernel{Name: p.stall.headKernel}.FormatShortName()
		f.Evidence += " " + name + " stayed at the head of a queue."
		f.summary += ", behind " + name
	}
	if f.summary += "."; len(r.workers) > 1 {
		f.Evidence += fmt.Sprintf(" %d of the %d processes are stalled.", len(stalledProcesses), len(r.workers))
	}
	return f
}
