package target

import (
	"path"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

// minCommunicatorCreationTime is a lower bound for the creation of RCCL's first communicator, which loads its kernels.
const minCommunicatorCreationTime = 100 * time.Millisecond

// attachRace is the state of a process just after the entry probes of a newly loaded library were attached. It shows
// whether the process called the library before that.
//
// A runtime opens /dev/kfd during its first call. If the device is not open, no call has returned yet, so a missed
// call is still on the stack of a thread.
type attachRace struct {
	library           *library
	attachLatency     time.Duration // from the load of the library to the attachment of its entry probes
	hasRuntimeStarted bool          // its first call may have returned, or the library needs no runtime
	hipPointers       []stackWord   // pointers into HIP's text, from the threads for which BPF has no open call
}

func (r *attachRace) mayHaveMissedCall() bool { return r.hasRuntimeStarted || len(r.hipPointers) > 0 }

// captureAttachRace reads the stacks and the open files of task, just after the entry probes of l were attached.
func (w *processWorker) captureAttachRace(task procfs.Proc, l *library) *attachRace {
	race := &attachRace{library: l, attachLatency: l.attachTimes.firstAttachTime.Sub(l.loadTime)}
	if w.predatesTracing || w.forkParentPID != 0 && readDriverState(task, w.forkParentPID) == driverInherited {
		return race
	}
	// A ROCTx call leaves no evidence, so every failed hold is reported. Without a hold, a missed call is like one before an attach.
	if l.file.ROCm().IsROCTx() {
		race.hasRuntimeStarted = l.heldLoad != nil
		return race
	}
	// A program can load RCCL after it has started the runtime, and must then create a communicator first.
	if l.file.ROCm().Name() == "RCCL" && race.attachLatency < minCommunicatorCreationTime {
		return race
	}
	if l.file.ROCm().IsHIP { // the first call of HSA is hsa_init, which is not traced
		race.hipPointers = searchStacks(task, w.PID, l.textRange)
	}
	if len(race.hipPointers) > 0 {
		openCalls, _ := w.tracker.probes.AppendOpenCalls(nil) // an error can only cause a spurious notice
		race.hipPointers = slices.DeleteFunc(race.hipPointers, func(word stackWord) bool {
			return slices.ContainsFunc(openCalls, func(call probe.Call) bool { return int(call.Thread.Tid) == word.tid })
		})
	}
	// Check the files after the stacks, so that a call that returns between the two checks is detected.
	race.hasRuntimeStarted = w.mayHaveStartedRuntime(task) && !w.isHeldInInitialization()
	return race
}

// mayHaveStartedRuntime reports whether task has opened the driver, or may have done so before it exited. An exited process lists
// no files, but BPF would have reported the activity of a forked child.
func (w *processWorker) mayHaveStartedRuntime(task procfs.Proc) bool {
	if isOpen := hasOpenedDriver(task); hasAddressSpace(task.PID) {
		return isOpen
	}
	w.tracker.lifecycleConsumer.Sync()
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.forkParentPID == 0 || w.hasActivity
}

// reportAttachRace queues a notice if race shows that a call may have been missed. It must run after the exit probes
// are attached, because it needs their sites and must not delay them.
func (w *processWorker) reportAttachRace(race *attachRace) {
	if race.hasRuntimeStarted || slices.ContainsFunc(race.hipPointers, race.library.isTracedFrame) {
		w.reportLateProbes(race.library, race.attachLatency)
	}
}

// checkExitProbes runs just after the exit probes of l were attached. If l is a newly loaded HIP whose hold had ended by then, it
// queues a notice unless no call can have returned.
func (w *processWorker) checkExitProbes(task procfs.Proc, l *library) {
	attachTime := l.attachTimes.lastAttachTime
	if l.loadTime != 0 && l.loadTime < attachTime && l.heldLoad != nil && l.file.ROCm().IsHIP && !w.wasHeldUntil(l.heldLoad, attachTime) && hasOpenedDriver(task) {
		w.reportLateProbes(l, attachTime.Sub(l.loadTime))
	}
}

// reportLateProbes queues the notice for probes of l that were attached attachLatency after its load.
func (w *processWorker) reportLateProbes(l *library, attachLatency time.Duration) {
	action := "started to use"
	if l.file.ROCm().IsROCTx() {
		action = "could call"
	}
	// The action is part of the format, so that a notice for ROCTx does not suppress one for a runtime.
	w.addGapOnce(event.NoticeLateProbes, action+" %s before its probes were live, %v after it was loaded; earlier calls may be missing",
		path.Base(l.file.Path), attachLatency.Round(100*time.Microsecond))
}

// isTracedFrame reports whether word points past the first byte of a function of l that has a uprobe. Unlike a function
// pointer, such a value is a return address.
func (l *library) isTracedFrame(word stackWord) bool {
	unwindTable, address := l.file.Frames(), word.value-l.loadBias
	if unwindTable == nil {
		return false
	}
	start, end, found := unwindTable.FindFunction(address)
	return found && address != start && slices.ContainsFunc(l.file.ROCm().Uprobes(), func(uprobe probe.Uprobe) bool {
		siteAddress, _ := l.file.ELF.OffsetToAddress(uprobe.Offset)
		return start <= siteAddress && siteAddress < end
	})
}

// ReportMissedExit handles a copy call of p that began at startTime and whose exit was not recorded. It queues a notice if the
// call began before the exit probes were attached, at most once for each attachment.
func (t *Tracker) ReportMissedExit(p *Process, startTime event.Time) {
	if attachTime := p.exitAttachTime.Load(); int64(startTime) < attachTime && p.exitAttachTime.CompareAndSwap(attachTime, 0) {
		t.addGap(p, event.NoticeLateProbes, "made a copy before its exit probes were live; that copy is missing from the totals")
	}
}
