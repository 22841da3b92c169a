package target

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/objfile"
	"github.com/roctap/roctap/internal/probe"
)

// groupSet has an element for each [probe.Group].
type groupSet [probe.GroupCount]bool

// detachment selects the uprobes that are detached from a process.
type detachment struct {
	groups groupSet
	// windowedFunctions limits a detachment of [probe.GroupWindowed], unless it is nil. A new set replaces the pointer.
	windowedFunctions *probe.FunctionSet
}

func (d *detachment) includesUprobe(uprobe *probe.Uprobe) bool {
	isWindowed := d.groups[probe.GroupWindowed]
	if uprobe.Group == probe.GroupWindowed {
		return isWindowed && (d.windowedFunctions == nil || d.windowedFunctions.NeedsSite(&uprobe.Site))
	}
	return d.groups[uprobe.Group] || isWindowed && uprobe.Group == probe.GroupSubmissionExits
}

// groupRequests holds the probe groups that have been disabled in a process, for its worker to detach.
type groupRequests struct {
	updates        chan struct{} // received by the worker
	hasSharedLinks atomic.Bool   // its main thread has exited

	mutex               sync.Mutex
	requestedDetachment detachment
	attachTimes         [probe.GroupCount]event.Time
	requestCount        uint64
}

// SetGroupEnabled requests that the uprobes of group be attached to p, or detached from it. It does not block, and has no effect
// on uprobes in shared links.
func (p *Process) SetGroupEnabled(group probe.Group, isEnabled bool) {
	g := &p.groups
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.requestedDetachment.groups[group] == !isEnabled {
		return
	}
	g.requestedDetachment.groups[group], g.attachTimes[group] = !isEnabled, math.MaxInt64
	g.requestCount++
	sendRequest(g.updates)
}

// LimitWindowedGroup requests that the uprobes of [probe.GroupWindowed] that none of functions needs stay attached to p while
// that group is disabled. It does not block.
func (p *Process) LimitWindowedGroup(functions probe.FunctionSet) {
	p.groups.mutex.Lock()
	defer p.groups.mutex.Unlock()
	p.groups.requestedDetachment.windowedFunctions = &functions
	sendRequest(p.groups.updates)
}

// GetGroupAttachTime returns the time since which the uprobes of group have been attached to p without interruption. It is zero
// if they have always been attached, and [math.MaxInt64] while they are not.
func (p *Process) GetGroupAttachTime(group probe.Group) event.Time {
	p.groups.mutex.Lock()
	defer p.groups.mutex.Unlock()
	return p.groups.attachTimes[group]
}

// updateGroups attaches and detaches the probe groups of the process as requested, reading memory through task.
func (w *processWorker) updateGroups(task procfs.Proc) {
	g := &w.groups
	g.hasSharedLinks.Store(w.hasLeaderExited)
	g.mutex.Lock()
	requestedDetachment, requestCount := g.requestedDetachment, g.requestCount
	g.mutex.Unlock()

	disabledGroups := &requestedDetachment.groups
	if disabledGroups[probe.GroupSubmissionExits] && (w.tracker.sharesAllLinks() || w.mayCallHSADirectly()) {
		disabledGroups[probe.GroupSubmissionExits] = false
	}
	if requestedDetachment != w.detachment {
		// BPF must not wait for an exit that has no probe, so its flag is set before a detachment and cleared after an attachment.
		w.runtimes.LacksSubmissionExits = w.runtimes.LacksSubmissionExits || disabledGroups[probe.GroupSubmissionExits]
		w.publishRuntimes()
		w.detachment = requestedDetachment
		for _, l := range w.libraries {
			if l.processLinks != nil {
				w.attachUprobes(task, l, nil)
			}
		}
		w.runtimes.LacksSubmissionExits = disabledGroups[probe.GroupSubmissionExits]
		w.publishRuntimes()
	}
	lacksEventProbes := w.tracker.sharesAllLinks() && !w.attachOwnEventProbes(task)

	g.mutex.Lock()
	defer g.mutex.Unlock()
	for group, attachTime := range g.attachTimes {
		if attachTime == math.MaxInt64 && !disabledGroups[group] && g.requestCount == requestCount {
			g.attachTimes[group] = ktime.Now()
		}
	}
	if lacksEventProbes {
		g.attachTimes[probe.GroupEvents] = math.MaxInt64
	}
}

// attachOwnEventProbes attaches [probe.GroupEvents] to the process, unless that group is disabled. Links that all processes share
// omit it, so that it can be detached. It reports whether the process has a HIP library in which such uprobes fire.
func (w *processWorker) attachOwnEventProbes(task procfs.Proc) (isEffective bool) {
	for _, l := range w.libraries {
		if l.file.ROCm().IsHIP && !w.hasLeaderExited {
			w.attachUprobes(task, l, nil)
			isEffective = true
		}
	}
	return isEffective
}

// mayCallHSADirectly reports whether any file of the process other than ROCm's own refers to HSA's asynchronous copies.
func (w *processWorker) mayCallHSADirectly() bool {
	return slices.ContainsFunc(w.addressSpace.Load().listFileMappings(), func(m mapping) bool { return m.file.NamesSubmission() })
}

// selectUprobes returns the uprobes of file that belong in the links of a process with the detachment processDetachment, or in
// shared links if that is nil.
func (t *Tracker) selectUprobes(file *objfile.Object, processDetachment *detachment) []probe.Uprobe {
	uprobes := slices.Clone(file.ROCm().Uprobes())
	if processDetachment == nil || !t.options.HasBudget {
		for i := range uprobes {
			if uprobes[i].Group == probe.GroupWindowed {
				uprobes[i].Group = probe.GroupPermanent // saves a link
			}
		}
	}
	return slices.DeleteFunc(uprobes, func(uprobe probe.Uprobe) bool {
		return processDetachment != nil && processDetachment.includesUprobe(&uprobe) ||
			uprobe.Site.CallKind == probe.CallLaunch && !t.options.LaunchStacks
	})
}

// sharesAllLinks reports whether processes use the links of their files, and have none of their own except for
// [probe.GroupEvents].
func (t *Tracker) sharesAllLinks() bool { return t.selection.All && !t.options.HasBudget }

// HasSharedLinks reports whether the main thread of p has exited, so that p depends on shared links, from which no group can be
// detached.
func (p *Process) HasSharedLinks() bool {
	return p.groups.hasSharedLinks.Load()
}
