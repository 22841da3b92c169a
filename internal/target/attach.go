package target

import (
	"cmp"
	"math"
	"slices"
	"sync"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/objfile"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/procmem"
)

// library is a traced library in one process.
type library struct {
	file          *objfile.Object
	loadBias      uint64
	textRange     probe.AddressRange
	loadTime      event.Time  // reset to zero once the entry probes are attached
	attachTimes   attachTimes // with shared links they can precede the load
	isResolved    bool        // no further probe sites can be found
	hasBreakpoint bool        // a breakpoint was found in the process's image of the library
	processLinks  *timedLinks // nil while the process uses only [sharedLinks]
	heldLoad      *heldLoad   // nil unless a hold was requested for its load
	burst         *burst      // nil unless the process is a member of one
	burstJoinTime event.Time
}

// sharedLinks is the set of uprobe links on one file that applies to all processes.
type sharedLinks struct {
	sync.Mutex
	timedLinks
}

// timedLinks is a set of uprobe links, with the times of their attachment.
type timedLinks struct {
	*probe.LinkSet
	attachTimes attachTimes
}

// attachTimes holds the times at which uprobes were added to a set of links.
type attachTimes struct {
	firstAttachTime event.Time // that attachment includes every entry probe
	lastAttachTime  event.Time
}

// updateUprobes calls [probe.LinkSet.UpdateUprobes], and updates the attachment times.
func (links *timedLinks) updateUprobes(desiredUprobes []probe.Uprobe) error {
	isAttached, err := links.UpdateUprobes(desiredUprobes)
	if isAttached {
		now := ktime.Now()
		links.attachTimes = attachTimes{cmp.Or(links.attachTimes.firstAttachTime, now), now}
	}
	return err
}

// getSharedLinks returns the shared links of file, and creates an empty set on first use.
func (t *Tracker) getSharedLinks(file *objfile.Object) *sharedLinks {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.sharedLinks[file] == nil {
		t.sharedLinks[file] = &sharedLinks{LinkSet: t.probes.NewLinkSet(file.File, 0)}
	}
	return t.sharedLinks[file]
}

// findLibrary returns the process's library for file, or nil.
func (w *processWorker) findLibrary(file *objfile.Object) *library {
	if i := slices.IndexFunc(w.libraries, func(l *library) bool { return l.file == file }); i >= 0 {
		return w.libraries[i]
	}
	return nil
}

// addLibrary registers the ROCm library whose executable segment is textMapping, or updates its load bias if it is known.
func (w *processWorker) addLibrary(textMapping *mapping) {
	w.usesROCm.Store(true)
	if l := w.findLibrary(textMapping.file); l != nil {
		l.loadBias = textMapping.loadBias // uprobes belong to the file, so they apply at its new address too
		return
	}
	l := &library{file: textMapping.file, loadBias: textMapping.loadBias, textRange: textMapping.addressRange(), loadTime: w.startTime}
	record := w.findLoadRecord(textMapping)
	if record == nil && w.tracker.holder != nil {
		w.tracker.lifecycleConsumer.Sync() // a scan can find a library before the record of its load has been handled
		record = w.findLoadRecord(textMapping)
	}
	if record != nil {
		l.loadTime, l.heldLoad = event.Time(record.Time), w.requestHold(record)
	}
	w.libraries = append(w.libraries, l)
	for _, export := range textMapping.file.ROCm().Exports() {
		if export.Entry == nil {
			w.addGapOnce(event.NoticeGap, "has a function that cannot be probed: %s in %s", export.Function.Name, textMapping.file.Path)
		}
	}
}

// attachLibraries attaches the known uprobes of every library, reading memory through task. It reports whether a later
// call may find more probe sites.
func (w *processWorker) attachLibraries(task procfs.Proc) (isResolving bool) {
	for _, l := range w.libraries {
		if l.loadTime != 0 {
			w.exitAttachTime.Store(math.MaxInt64)
			w.joinBurst(l)
		}
		// Before tracing begins no call can be missed, and the kernel may still be verifying the programs, so resolve first.
		if w.predatesTracing {
			l.resolveSites(task)
		}
		// Otherwise attach the known probes first: the entries need no analysis, and they race with the first call. The exit
		// probes are not needed until that call returns.
		if l.loadTime != 0 || w.hasLeaderExited {
			w.attachUprobes(task, l, w.selectLinks(l))
		}
	}
	var races []*attachRace
	for _, l := range w.libraries {
		if l.loadTime != 0 && l.loadTime < l.attachTimes.firstAttachTime && !w.wasHeldUntil(l.heldLoad, l.attachTimes.firstAttachTime) {
			races = append(races, w.captureAttachRace(task, l))
		}
	}
	// A recording can end with the process, before a race is reported. So a process that may have missed a call counts
	// as unprobed until then, and gets a notice if it exits.
	if len(w.libraries) > 0 && hasAddressSpace(task.PID) {
		if slices.ContainsFunc(races, (*attachRace).mayHaveMissedCall) {
			defer w.markProbed()
		} else {
			w.markProbed()
		}
	}

	for _, l := range w.libraries {
		if !l.isResolved {
			l.resolveSites(task)
			w.attachUprobes(task, l, w.selectLinks(l))
		}
		w.checkExitProbes(task, l)
		l.loadTime = 0
		isResolving = isResolving || !l.isResolved
	}
	w.exitAttachTime.CompareAndSwap(math.MaxInt64, int64(ktime.Now()))
	w.releaseHolds()
	for _, race := range races {
		w.reportAttachRace(race)
	}
	for _, l := range w.libraries {
		if w.tracker.options.LaunchStacks && l.file.ROCm().IsHIP {
			l.file.API() // reads the file now, so that the symbolizer does not block on it
		}
	}
	if len(w.libraries) > 0 && !w.isRuntimeInitialized.Load() {
		w.isRuntimeInitialized.Store(hasOpenedDriver(task))
	}
	if w.hasLeaderExited && !w.tracker.sharesAllLinks() && len(w.libraries) > 0 {
		w.addNoticeOnce("is running after its main thread exited, so its probes apply to every process that maps its ROCm libraries, " +
			"and add overhead to those too")
	}
	return isResolving
}

// resolveSites finds the probe sites of l that depend on its dispatch tables in the memory of task.
func (l *library) resolveSites(task procfs.Proc) {
	l.isResolved = !l.file.ROCm().Resolve(memoryImage{task.PID, l.loadBias})
}

// selectLinks returns the shared links to use for l, or nil if the process gets its own.
func (w *processWorker) selectLinks(l *library) *sharedLinks {
	if l.burst != nil {
		return &l.burst.sharedLinks
	}
	return w.selectPermanentLinks(l)
}

// selectPermanentLinks is [processWorker.selectLinks] without the links of a burst.
func (w *processWorker) selectPermanentLinks(l *library) *sharedLinks {
	// The kernel applies per-process uprobes to the memory of the main thread, which has none once it has exited.
	// Shared uprobes are present in every later process from its start, where a huge-page loader would copy them.
	if w.tracker.sharesAllLinks() && w.hugePageLoaderPath == "" || w.hasLeaderExited {
		return w.tracker.getSharedLinks(l.file)
	}
	return nil
}

// attachUprobes attaches the uprobes of l that are known so far: to sharedSet, or for this process only if that is nil.
func (w *processWorker) attachUprobes(task procfs.Proc, l *library, sharedSet *sharedLinks) {
	links, processDetachment := l.processLinks, &w.detachment
	if sharedSet != nil {
		sharedSet.Lock()
		defer sharedSet.Unlock()
		links, processDetachment = &sharedSet.timedLinks, nil
	} else if links == nil {
		links = &timedLinks{LinkSet: w.tracker.probes.NewLinkSet(l.file.File, w.PID)}
		l.processLinks = links
	}

	uprobes := w.tracker.selectUprobes(l.file, processDetachment)
	if w.tracker.sharesAllLinks() && (sharedSet != nil || w.selectPermanentLinks(l) != nil) {
		uprobes = slices.DeleteFunc(uprobes, func(uprobe probe.Uprobe) bool { return (uprobe.Group == probe.GroupEvents) == (sharedSet != nil) })
	}
	err := links.updateUprobes(uprobes)
	if isNotFound(err) {
		return // the process has exited
	}
	l.attachTimes = links.attachTimes
	if err != nil {
		w.addGapOnce(event.NoticeGap, "is not traced: attach to %s: %v", l.file.Path, err)
	} else if !l.hasBreakpoint {
		w.checkBreakpoint(task, l, uprobes)
	}
}

// checkBreakpoint checks the last of uprobes that is outside remapped text. It sets l.hasBreakpoint if that breakpoint
// is in the memory of task or cannot be checked, and otherwise queues a notice.
func (w *processWorker) checkBreakpoint(task procfs.Proc, l *library, uprobes []probe.Uprobe) {
	for _, uprobe := range slices.Backward(uprobes) {
		if w.isRemapped(l, uprobe) {
			continue
		}
		fileOpcode, memoryOpcode, err := readOpcodes(l.file, memoryImage{task.PID, l.loadBias}, uprobe)
		if err != nil || memoryOpcode != fileOpcode || w.isSuperseded() {
			l.hasBreakpoint = true
			w.tracker.hasAttached.Store(true)
			return
		}
		// The text may have been remapped since the scan.
		if procMaps, err := procmem.ReadMappings(task.PID); err == nil {
			w.updateRemappedText(task, procMaps)
		}
		if !w.isRemapped(l, uprobe) {
			w.addGapOnce(event.NoticeGap, "is not traced: the kernel inserted no breakpoint into its mapping of %s. This happens once overlayfs has copied up "+
				"a mapped file, as it does on chmod, chown or a write; restart the process", l.file.Path)
			return
		}
	}
}

// detachLibraries closes the per-process links of every library. Permanent shared links stay attached.
func (w *processWorker) detachLibraries() {
	for _, l := range w.libraries {
		w.leaveBurst(l)
		if l.processLinks != nil {
			l.processLinks.Close()
		}
	}
}
