package target

import (
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

const (
	// minRetryDelay and maxRetryDelay bound the exponential backoff with which a worker polls for a library. BPF reports
	// a library before it is mapped, and the library initializes its dispatch table later still.
	minRetryDelay = 250 * time.Microsecond
	maxRetryDelay = 250 * time.Millisecond
	// minRescanDelay is the first of the doubling delays between the scans of a target without ROCm, which look for a
	// statically linked runtime. No tracepoint reports its start.
	minRescanDelay = 125 * time.Millisecond
	// groupExitDelay is the time allowed for the other threads of an exiting process to exit after its main thread.
	groupExitDelay = 20 * time.Millisecond
)

// processOrigin describes how a process became a target. It applies only to the worker's first update.
type processOrigin struct {
	predatesTracing    bool // it was running before tracing began, so its earlier calls are outside the recording
	sharesParentMemory bool // as after vfork: it is about to call exec, so a scan is unnecessary
}

// processWorker keeps the address space and the uprobes of one process up to date. Each worker runs on its own
// goroutine, so that a blocked process delays no other.
type processWorker struct {
	*Process
	processOrigin
	remapState
	tracker *Tracker

	fileRefs          fileRefs
	detachment        detachment
	libraries         []*library
	runtimes          probe.Runtimes
	publishedRuntimes probe.Runtimes  // the value last written to BPF
	reportedNotices   map[string]bool // keyed by format string, or by library for remapped text

	python          pythonInterpreter
	pythonError     error // why an interpreter that the process has mapped is unsupported
	hasLeaderExited bool  // the main thread has exited, and other threads are still running
	hasForkMonitor  bool  // [processWorker.monitorFork] has been started
}

// run updates the process on each scan request, retry and poll. It returns once the process has ended and has been
// released.
func (w *processWorker) run() {
	isLoading, isResolving := false, false
	if !w.sharesParentMemory && !w.useInheritedSpace() {
		isLoading, isResolving = w.updateProcess(true)
	}
	w.processOrigin = processOrigin{} // libraries that are loaded from now on are neither inherited nor older than tracing
	close(w.firstUpdateDone)

	var remapTicks <-chan time.Time
	rescanDelay := minRescanDelay
	rescanTimer := time.After(rescanDelay)
	for retryDelay := minRetryDelay; ; {
		if remapTicks == nil && len(w.libraries) > 0 && !w.isDeferred.Load() {
			remapTicks = time.Tick(remapPollInterval)
		}
		var retryTimer <-chan time.Time
		if isLoading || isResolving {
			retryTimer = time.After(retryDelay)
		}
		select {
		case <-w.scanRequests:
			retryDelay = minRetryDelay
			isLoading, isResolving = w.updateProcess(true)
		case <-w.groups.updates:
			isLoading, isResolving = w.updateProcess(isLoading)
		case <-retryTimer:
			retryDelay = min(2*retryDelay, maxRetryDelay)
			isLoading, isResolving = w.updateProcess(isLoading)
		case <-remapTicks:
			w.replaceBurstLinks()
			// A tick can always preempt a retry whose delay equals remapPollInterval, so it performs that retry too.
			if hasChanged := w.hasTextChanged(); hasChanged || retryTimer != nil {
				isLoading, isResolving = w.updateProcess(hasChanged || isLoading)
			}
		case <-rescanTimer:
			if !w.UsesROCm() && !w.tracker.selection.All && !w.IsDeferred() {
				rescanDelay *= 2
				rescanTimer = time.After(rescanDelay)
				w.requestScan()
			}
		case <-w.ended:
			w.releaseResources()
			return
		}
	}
}

// updateProcess scans the mappings if shouldScan is set, and then attaches uprobes. isLoading is true if a library
// has yet to be mapped, and isResolving if one has yet to initialize its dispatch table.
func (w *processWorker) updateProcess(shouldScan bool) (isLoading, isResolving bool) {
	defer func() {
		if cause := recover(); cause != nil {
			w.addGapOnce(event.NoticeGap, "may not be traced: roctap panicked while parsing one of its files (%v); please report this", cause)
		}
	}()
	task, err := w.findLiveTask()
	if err == nil && task.PID != w.PID && !w.hasLeaderExited {
		time.Sleep(groupExitDelay)
		task, err = w.findLiveTask()
		w.hasLeaderExited = err == nil && task.PID != w.PID
	}
	if err != nil {
		return false, false // the process has exited, and its exit record will follow
	}
	releaseSlot := w.tracker.acquireUpdateSlot()
	defer releaseSlot()
	scanStart := time.Now()
	isLoading = shouldScan && w.scanMappings(task)
	scanEnd := time.Now()
	w.prefetchHeldLibraries()
	switch {
	case w.tracker.options.IsPassive, w.isAttachmentDeferred():
	case w.isLoaderPending(task):
		isResolving = w.UsesROCm()
	default:
		isResolving = w.attachLibraries(task)
		w.attachCodeDestructor()
		w.updateGroups(task)
	}
	w.releaseHolds()
	releaseSlot()
	// Reading the mappings takes mmap_lock, which the dynamic loader needs. Before another scan, leave the lock free
	// for as long as this scan took, unless the loader is held.
	if backoff := scanEnd.Sub(scanStart) - time.Since(scanEnd); backoff > time.Millisecond && len(w.scanRequests) > 0 && len(w.listHeldLoads()) == 0 {
		time.Sleep(backoff)
	}
	return isLoading, isResolving
}

// isSuperseded reports whether the PID now belongs to another target, after an exec or a reuse of the PID.
func (w *processWorker) isSuperseded() bool {
	currentID := w.tracker.probes.LookupProcessID(w.PID)
	return currentID != w.ID && currentID != 0
}

// addNoticeOnce queues a notice about the process, unless the worker has already queued one with the same format.
func (w *processWorker) addNoticeOnce(format string, arguments ...any) {
	w.addGapOnce("", format, arguments...)
}

// addGapOnce is addNoticeOnce for calls that may be missing. kind determines their interval.
func (w *processWorker) addGapOnce(kind event.NoticeKind, format string, arguments ...any) {
	if w.reportedNotices[format] {
		return
	}
	w.reportedNotices[format] = true
	w.tracker.addGap(w.Process, kind, format, arguments...)
}

// releaseResources detaches the process's uprobes, waits for [Tracker.ReleaseProcess], and then releases its files.
func (w *processWorker) releaseResources() {
	w.releaseAllHolds()
	w.detachLibraries()
	w.python.detachUprobe()
	w.tracker.probes.DeleteRuntimes(w.ID)
	w.tracker.probes.RearmActivity(w.ID) // deletes the map entry
	<-w.released
	for file := range w.fileRefs {
		w.tracker.objects.Release(file)
	}
}
