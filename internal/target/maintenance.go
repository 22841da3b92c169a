package target

import (
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/probe"
)

const maintenanceInterval = 250 * time.Millisecond

// runMaintenance performs the work that no tracepoint triggers, every [maintenanceInterval] until t is closed. It polls
// the cgroup, recovers from lost lifecycle records, closes idle files and checks whether any target is left.
func (t *Tracker) runMaintenance() {
	ticker := time.NewTicker(maintenanceInterval)
	defer ticker.Stop()
	var reportedLosses probe.Losses
	for {
		select {
		case <-t.closing:
			return
		case <-ticker.C:
		}
		if t.selection.Cgroup != "" {
			t.pollCgroup()
		}
		if losses, err := t.probes.ReadLosses(); err == nil && (losses.Lifecycle > reportedLosses.Lifecycle || losses.Processes > reportedLosses.Processes) {
			t.notices.addGap(event.NoticeLateProbes, "processes started and exited too fast: %d were not tracked and %d lifecycle records were lost",
				losses.Processes-reportedLosses.Processes, losses.Lifecycle-reportedLosses.Lifecycle)
			t.resynchronizeProcesses()
			reportedLosses = losses
		}
		closedFiles := t.objects.CloseIdleObjects()

		t.mutex.Lock()
		for _, file := range closedFiles {
			if links := t.sharedLinks[file]; links != nil {
				links.Close()
				delete(t.sharedLinks, file)
			}
		}
		t.updateDoneState()
		t.mutex.Unlock()
		t.reportDescendantWait()
	}
}

// resynchronizeProcesses reconciles the tracked processes with BPF's map of targets, after lifecycle records were lost.
func (t *Tracker) resynchronizeProcesses() {
	t.lifecycleConsumer.Sync()
	t.mutex.Lock()
	defer t.mutex.Unlock()
	idsByPID := t.probes.ListTargets()
	for pid, p := range t.runningByPID {
		if idsByPID[pid] == 0 {
			t.endProcess(p, ktime.Now())
		}
		p.requestScan()
		p.requestDriverCheck()
	}
	for pid, id := range idsByPID {
		if t.processesByID[id] == nil {
			p := newProcess(id, event.Process{PID: pid, Start: ktime.Now()})
			p.isRoot = t.runningByPID[pid] != nil && t.runningByPID[pid].isRoot
			p.deferAttachment(readForkParentPID(pid))
			t.addProcess(p, processOrigin{})
		}
	}
}
