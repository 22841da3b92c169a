package target

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/probe"
)

// For each uprobe that it attaches or detaches, the kernel blocks every fork on the host and locks every process that
// maps the file. Attaching to each worker of a pool would take quadratic time, and most workers never use a GPU. So the
// attachment to a forked child is deferred until it loads ROCm itself or opens the driver.
//
// The driver is opened within the first call, which is then missed, even if a launched child is held there. So the children
// of a small pool that can still initialize ROCm are attached to speculatively, once the forks have ended.
const (
	// maxSpeculativeChildren is the size of the largest such pool, and the burst size of speculative attachments.
	maxSpeculativeChildren = 32
	// speculationInterval is the sustained time between speculative attachments.
	speculationInterval = time.Second
	// speculationDelay, times the size of a pool, is the time without a fork after which the pool is considered complete.
	// The cost of attaching too early grows with that size.
	speculationDelay = 10 * time.Millisecond

	// The minimum time between checks of a process that keeps creating threads, by whether it can initialize ROCm.
	closedDriverCheckInterval    = 2 * time.Millisecond
	inheritedDriverCheckInterval = 100 * time.Millisecond
)

// forkState is the state of a [Process] that has not called exec since its fork.
type forkState struct {
	forkParentPID       int           // zero for any other process
	isDeferred          atomic.Bool   // no uprobes may be attached yet
	driverCheckRequests chan struct{} // received by [processWorker.monitorFork]
	hasUntracedCall     bool          // a notice has reported one; guarded by Tracker.mutex

	// Process.mutex guards these fields.
	mayInitialize      bool      // it has inherited ROCm, but not the open driver
	hasActivity        bool      // BPF has sent a [probe.RecordActivity]
	initializationHold *heldLoad // for the first such record; a later one can follow the first call
}

// isAttachmentDeferred reports whether the process, which has just been scanned, must have no uprobes attached yet.
func (w *processWorker) isAttachmentDeferred() bool {
	if !w.isDeferred.Load() {
		return false
	}
	if slices.ContainsFunc(w.libraries, w.isLoadedAfterFork) {
		w.isDeferred.Store(false)
	} else if w.UsesROCm() && !w.hasForkMonitor {
		// A process that was added while running may have opened the driver before BPF reported its activity.
		if w.checkDriver() == driverClosed && w.predatesTracing {
			for delay := w.trySpeculativeAttachment(); delay > 0; delay = w.trySpeculativeAttachment() {
				time.Sleep(delay)
			}
		}
		w.startForkMonitor()
	}
	return w.isDeferred.Load()
}

// isLoadedAfterFork reports whether the process has loaded l itself. l.loadTime is insufficient, because a scan can find a
// library before the record of its load has been handled.
func (w *processWorker) isLoadedAfterFork(l *library) bool {
	now := ktime.Now()
	w.addressSpace.Load().syncLoadHistory()
	textMapping := mapping{start: l.textRange.Start, end: l.textRange.Start + l.textRange.Size, lastScan: timeInterval{now, now}}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return !w.loadHistory.isMappingValidAt(&textMapping, w.startTime)
}

// startForkMonitor starts [processWorker.monitorFork] if the process has inherited ROCm and its attachment is deferred.
func (w *processWorker) startForkMonitor() {
	if w.UsesROCm() && w.isDeferred.Load() {
		w.hasForkMonitor = true
		w.tracker.workers.Go(w.monitorFork)
	}
}

// monitorFork requests a scan when the deferral ends. It runs concurrently with [processWorker.run].
func (w *processWorker) monitorFork() {
	speculationTimer := time.After(speculationDelay)
	for w.isDeferred.Load() {
		select {
		case <-w.ended:
			return
		case <-speculationTimer:
			if delay := w.trySpeculativeAttachment(); delay > 0 {
				speculationTimer = time.After(delay)
			}
		case <-w.driverCheckRequests:
			switch w.checkDriver() {
			case driverClosed:
				time.Sleep(closedDriverCheckInterval)
			case driverInherited:
				time.Sleep(inheritedDriverCheckInterval)
			case driverOpened:
			}
		}
	}
	w.requestScan()
}

// trySpeculativeAttachment ends the deferral if a speculative attachment is allowed. If that cannot be decided yet, it returns the
// delay after which to call it again.
func (w *processWorker) trySpeculativeAttachment() (delay time.Duration) {
	childCount, latestFork := w.tracker.countForkedChildren(w.forkParentPID, maxSpeculativeChildren+1)
	if childCount > maxSpeculativeChildren {
		return 0
	}
	if delay := time.Duration(childCount)*speculationDelay - ktime.Now().Sub(latestFork); delay > 0 {
		return delay
	}
	if w.checkDriver() == driverClosed && !isClosed(w.ended) && w.tracker.speculationLimiter.Allow() {
		w.isDeferred.Store(false)
	}
	return 0
}

// countForkedChildren counts up to maxCount running children of parentPID that have not called exec, and returns the
// latest start time among them.
func (t *Tracker) countForkedChildren(parentPID, maxCount int) (childCount int, latestFork event.Time) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	for _, p := range t.runningByPID {
		if p.forkParentPID == parentPID {
			latestFork = max(latestFork, p.startTime)
			if childCount++; childCount == maxCount {
				break
			}
		}
	}
	return childCount, latestFork
}

// checkDriver is [processWorker.updateDriverState], after which BPF reports the next activity of the process.
func (w *processWorker) checkDriver() driverState {
	w.tracker.probes.RearmActivity(w.ID) // before the check, so that no later activity is missed
	return w.updateDriverState()
}

// updateDriverState returns the process's driver state, and ends the deferral if that is driverOpened.
func (w *processWorker) updateDriverState() driverState {
	checkStart := ktime.Now()
	task, err := w.findLiveTask()
	if err != nil {
		return driverClosed
	}
	state := readDriverState(task, w.forkParentPID)
	if !hasAddressSpace(task.PID) || w.isSuperseded() { // the descriptors were closed by an exit or an exec
		return driverClosed
	}

	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.mayInitialize = state == driverClosed
	if state == driverOpened && w.isDeferred.Swap(false) {
		w.unprobedSince = w.startTime
	} else if w.isDeferred.Load() && (w.unprobedSince < checkStart || state == driverInherited) {
		w.unprobedSince = 0
	}
	return state
}

// handleActivity handles record, which is a [probe.RecordActivity].
func (p *Process) handleActivity(record *probe.Lifecycle) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.mayInitialize && p.isDeferred.Load() {
		p.unprobedSince = event.Time(record.Time)
	}
	isFirstActivity := !p.hasActivity
	p.hasActivity = true
	if !record.IsHoldRequested {
		p.requestDriverCheck()
		return
	}
	if load := p.addHeldLoad(record); isFirstActivity {
		p.initializationHold = load
	}
	p.requestScan()
}

// isHeldInInitialization reports whether a thread of the process has been stopped ever since it opened the driver, so that its
// first call has not returned.
func (w *processWorker) isHeldInInitialization() bool {
	w.tracker.lifecycleConsumer.Sync()
	w.mutex.Lock()
	load := w.initializationHold
	w.mutex.Unlock()
	return w.wasHeldUntil(load, ktime.Now())
}

// reportUntracedCall handles a [probe.RecordUntracedCall] of p. It queues a notice, at most once, if the breakpoint that p has
// hit must be in a ROCm library. A Python worker also inherits the one in its interpreter.
func (t *Tracker) reportUntracedCall(p *Process) {
	runtimes := p.addressSpace.Load().runtimes
	if !p.isDeferred.Load() || runtimes == nil || !runtimes.Rocm || runtimes.Python.Address != 0 || p.hasUntracedCall {
		return
	}
	p.hasUntracedCall = true
	t.addGap(p, event.NoticeGap, "called the ROCm runtime that it inherited through fork, and had no probes; its calls are missing")
}

func (p *Process) requestDriverCheck() { sendRequest(p.driverCheckRequests) }

// deferAttachment marks p, which is not registered yet, as a child of parentPID that has not called exec.
// It has no effect if parentPID is zero.
func (p *Process) deferAttachment(parentPID int) {
	p.forkParentPID = parentPID
	p.isDeferred.Store(parentPID != 0)
}

// readForkParentPID returns the parent of the process pid, or 0 if that process has called exec since its fork.
func readForkParentPID(pid int) int {
	const forkNoExecFlag = 0x40 // the kernel's PF_FORKNOEXEC
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0
	}
	stat, err := process.Stat()
	if err != nil || stat.Flags&forkNoExecFlag == 0 {
		return 0
	}
	return stat.PPID
}

// IsDeferred reports whether p is a forked child that has no uprobes of its own, because it has not used a GPU.
func (p *Process) IsDeferred() bool {
	return p.isDeferred.Load() || p.addressSpace.Load().isInherited // the first scan also updates the description
}
