// Package budget limits the share of a thread's time that the probes of copies, fills and waits take.
//
// A process that exceeds the budget is traced in windows: those probes are detached for a gap, attached for a window, and so on
// until a window is within the budget. Each call that starts in a window gets a weight that accounts for the gaps.
package budget

import (
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/rocm"
)

// MinAttachInterval is the minimum time between two attachments, over all processes. Each blocks every fork on the host.
const MinAttachInterval = 125 * time.Millisecond

// Target attaches and detaches the probes of one process. target.Process implements it.
type Target interface {
	SetGroupEnabled(group probe.Group, isEnabled bool)
	// GetGroupAttachTime returns the time since which group has been attached, or [math.MaxInt64] if it is not.
	GetGroupAttachTime(group probe.Group) event.Time
	// LimitWindowedGroup makes a detachment of [probe.GroupWindowed] keep the probes that none of functions needs.
	LimitWindowedGroup(functions probe.FunctionSet)
	// HasSharedLinks reports whether probes of the process belong to links that cannot be detached from it alone.
	HasSharedLinks() bool
}

// Config is the budget and the environment of a [Controller].
type Config struct {
	MaxShare float64           // of a thread's time
	Now      func() event.Time // reads the clock of the records
	// HasSerialLinks is set if the kernel detaches probes one at a time, each after a grace period. Detaching all of them would
	// take up to a minute, so only those of the functions that a process has called are switched.
	HasSerialLinks bool
	// FindTarget returns the running process with BPF's id, or nil.
	FindTarget func(id uint32) Target
	// ListOpenCalls returns the calls of all processes that have not returned.
	ListOpenCalls func() []probe.Call
}

// Window is an interval in which the calls of a process are recorded with a weight. An empty one marks the start of the first gap.
type Window struct {
	Process    uint32 // BPF's id
	Start, End event.Time
	Weight     event.Weight // of the calls that start in the interval
	// Coverage is the fraction of the calls that is recorded from End on: 1 after the last window.
	Coverage float64
	// IsLowerBound is set if the probes took most of the window. The rate without probes is then not measurable, and Weight
	// extrapolates the rate with probes, which cannot be higher.
	IsLowerBound bool
}

// Controller decides when each process is traced. It is not safe for concurrent use.
type Controller struct {
	config           Config
	minGap           time.Duration
	isWindowed       []bool // by the function index in a record
	processes        map[uint32]*process
	cyclingProcesses []*process // those that are not traced exactly
	nextAttachTime   event.Time
	closedWindows    []Window
}

// NewController returns a Controller for which every process is traced exactly.
func NewController(config Config) *Controller {
	c := &Controller{config: config, minGap: minGap, processes: map[uint32]*process{}}
	if config.HasSerialLinks {
		c.minGap = minSerialGap
	}
	for _, function := range rocm.Functions() {
		c.isWindowed = append(c.isWindowed, function.EntryGroup() == probe.GroupWindowed)
	}
	return c
}

// AddRecord charges record to the budget of its thread.
func (c *Controller) AddRecord(record *probe.Call) {
	if !c.isWindowed[record.Function] {
		return
	}
	p := c.processes[record.Header.Process]
	if p == nil {
		p = &process{id: record.Header.Process, threads: map[uint32]*threadAccount{}}
		c.processes[p.id] = p
	}
	if c.config.HasSerialLinks && !p.calledFunctions.Contains(record.Function) {
		if p.calledFunctions.Add(record.Function); p.target != nil {
			p.target.LimitWindowedGroup(p.calledFunctions)
		}
	}
	if isFlood := p.addRecord(record, c.config.MaxShare); isFlood && p.phase == phaseExact {
		c.startCycling(p)
	}
}

// IsExcluded reports whether record, which may be an open call, must be discarded because its call overlaps a gap. The weights
// account for such calls, so they are no loss.
func (c *Controller) IsExcluded(record *probe.Call) bool {
	if !c.isWindowed[record.Function] {
		return false
	}
	p := c.processes[record.Header.Process]
	return p != nil && p.overlapsGap(record)
}

// HasGapSince reports whether a call of the process id may have had no record since start.
func (c *Controller) HasGapSince(id uint32, start event.Time) bool {
	p := c.processes[id]
	return p != nil && len(p.gaps) > 0 && p.getLatestGap().end > start && (p.phase != phaseDraining || start < p.windowStart)
}

// Advance switches the probes that are due. Every record that was sent before readTime must have been added.
func (c *Controller) Advance(readTime event.Time) {
	for _, p := range c.cyclingProcesses {
		c.advancePhase(p, readTime)
	}
	c.cyclingProcesses = slices.DeleteFunc(c.cyclingProcesses, func(p *process) bool { return p.phase == phaseExact })
}

// GetDeadline returns the time from which [Controller.Advance] has work. It is valid only if hasDeadline is true.
func (c *Controller) GetDeadline() (deadline event.Time, hasDeadline bool) {
	for _, p := range c.cyclingProcesses {
		processDeadline := p.deadline
		if p.phase == phaseDetached {
			processDeadline = max(processDeadline, c.nextAttachTime)
		}
		if !hasDeadline || processDeadline < deadline {
			deadline, hasDeadline = processDeadline, true
		}
	}
	return deadline, hasDeadline
}

// HasOpenWindow reports whether records have been added whose weight is not known yet.
func (c *Controller) HasOpenWindow() bool {
	return slices.ContainsFunc(c.cyclingProcesses, func(p *process) bool { return p.phase == phaseWindow })
}

// TakeWindows returns the windows that have closed since its previous call.
func (c *Controller) TakeWindows() (windows []Window) {
	windows, c.closedWindows = c.closedWindows, nil
	return windows
}

// IterateCyclingPeriods yields each process that has had a gap, with the latest period in which it was not traced exactly.
// That period ends at now if it continues.
func (c *Controller) IterateCyclingPeriods(now event.Time) iter.Seq2[uint32, [2]event.Time] {
	return func(yield func(uint32, [2]event.Time) bool) {
		for id, p := range c.processes {
			end := now
			if p.phase == phaseExact {
				end = p.exactSince
			}
			if len(p.gaps) > 0 && !yield(id, [2]event.Time{p.cyclingSince, end}) {
				return
			}
		}
	}
}

// Prune deletes the state of the processes for which hasEnded is true, and of idle threads.
func (c *Controller) Prune(hasEnded func(id uint32) bool) {
	now := c.config.Now()
	maps.DeleteFunc(c.processes, func(id uint32, p *process) bool {
		maps.DeleteFunc(p.threads, func(_ uint32, account *threadAccount) bool { return now.Sub(account.lastEnd) > maxGap })
		if !hasEnded(id) {
			return false
		}
		c.stopCycling(p, now)
		// Its last records may still be in the ring buffer.
		wasEnded := p.hasEnded
		p.hasEnded = true
		return wasEnded
	})
}

// Stop closes the open windows. It leaves the probes as they are, and no later call of c switches them.
func (c *Controller) Stop() {
	for _, p := range slices.Clone(c.cyclingProcesses) {
		c.stopCycling(p, c.config.Now())
	}
	c.config.FindTarget = func(uint32) Target { return nil }
}

// stopCycling closes the window of p at now, if one is open, and excludes p from [Controller.Advance].
func (c *Controller) stopCycling(p *process, now event.Time) {
	if p.phase == phaseWindow {
		c.closeWindow(p, now, 0)
		p.phase, p.exactSince = phaseExact, now
	}
	c.cyclingProcesses = slices.DeleteFunc(c.cyclingProcesses, func(candidate *process) bool { return candidate == p })
}
