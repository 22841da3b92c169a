package target

import (
	"math"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

// handleLifecycleRecord applies rawRecord, which reports a fork, an exec, a library load or an exit.
func (t *Tracker) handleLifecycleRecord(rawRecord []byte) {
	record := probe.Decode[probe.Lifecycle](rawRecord)
	id, timestamp := record.Header.Process, event.Time(record.Time)
	t.mutex.Lock()
	defer t.mutex.Unlock()

	// predecessor is the target that forked or called exec, if any.
	p, predecessor := t.processesByID[id], t.processesByID[record.Predecessor]
	if p != nil && record.IsHoldRequested {
		t.heldLoadCount.Add(1)
	}
	switch kind := record.Header.Kind; {
	case p == nil && (kind == probe.RecordFork || kind == probe.RecordExec):
		name := t.options.redactTaskName(probe.TaskName(record.Name))
		p = newProcess(id, event.Process{PID: int(record.Pid), ParentPID: int(record.ParentPid), Name: name, Command: name, Start: timestamp})
		p.isRoot = t.selection.Cgroup != "" || record.Predecessor == 0 || kind == probe.RecordExec && predecessor != nil && predecessor.isRoot
		if kind == probe.RecordFork && !record.SharesMemory && predecessor != nil {
			p.inheritFrom(predecessor, &record)
		}
		t.addProcess(p, processOrigin{sharesParentMemory: record.SharesMemory})
	case p == nil:
	case kind == probe.RecordActivity:
		p.handleActivity(&record)
	case kind == probe.RecordUntracedCall:
		t.reportUntracedCall(p)
	case kind == probe.RecordLibrary:
		p.addLoad(&record)
	case kind == probe.RecordLeaderExit:
		p.requestScan()
	case kind == probe.RecordExit:
		t.endProcess(p, timestamp)
	}
}

// addProcess registers p, ends the previous process with its PID, and starts its worker. The caller must hold t.mutex.
func (t *Tracker) addProcess(p *Process, origin processOrigin) {
	if t.sharesAllLinks() {
		p.groups.attachTimes[probe.GroupEvents] = math.MaxInt64
	}
	previous := t.runningByPID[p.PID]
	t.processesByID[p.ID], t.runningByPID[p.PID] = p, p
	if previous != nil {
		t.endProcess(previous, p.startTime)
	}
	worker := &processWorker{Process: p, processOrigin: origin, tracker: t, fileRefs: fileRefs{}, reportedNotices: map[string]bool{}}
	t.workers.Go(worker.run)
}

// endProcess marks p as ended at endTime, unless it has already ended. The caller must hold t.mutex.
func (t *Tracker) endProcess(p *Process, endTime event.Time) {
	if p.EndTime != 0 {
		return
	}
	p.EndTime = endTime
	close(p.ended)
	if t.runningByPID[p.PID] == p {
		delete(t.runningByPID, p.PID)
	}
	t.endedProcesses = append(t.endedProcesses, p)
	if p.hasEndedUnprobed() {
		t.addGap(p, event.NoticeLateProbes, "had loaded ROCm, but ended before it could be inspected; calls that it made may be missing")
	}
	if p.isRoot || p.UsesROCm() {
		t.lastJobEndTime = time.Now() // a script that runs jobs in sequence gets the whole timeout for each
	}
	t.updateDoneState()
}
