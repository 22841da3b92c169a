package target

import (
	"slices"

	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/probe"
)

// inheritFrom initializes p, which parent has forked as record reports. If the last scan of parent was current at the
// fork, p takes its result, so that p needs no scan until it loads a library or uses a GPU.
func (p *Process) inheritFrom(parent *Process, record *probe.Lifecycle) {
	parent.mutex.Lock()
	defer parent.mutex.Unlock()
	p.deferAttachment(parent.PID)
	p.usesROCm.Store(parent.UsesROCm())
	p.isRuntimeInitialized.Store(parent.isRuntimeInitialized.Load())
	p.mayInitialize = (parent.UsesROCm() || parent.unprobedSince != 0) && !parent.isRuntimeInitialized.Load()

	space := *parent.addressSpace.Load()
	isScannedAfterFork := slices.ContainsFunc(space.mappings, func(m mapping) bool { return m.lastScan.end > p.startTime })
	if space.generation != record.Generation || isScannedAfterFork {
		return
	}
	space.generation, space.isInherited = p.generation, true
	p.addressSpace.Store(&space)

	description := parent.description
	description.PID, description.InnerPID, description.ParentPID = p.PID, int(record.InnerPid), parent.PID
	description.Name, description.Start = p.description.Name, p.startTime
	p.description = description
}

// useInheritedSpace replaces the first scan of a process that has inherited its space, and reports whether it has.
func (w *processWorker) useInheritedSpace() bool {
	space := w.addressSpace.Load()
	if !space.isInherited {
		return false
	}
	now := ktime.Now()
	for _, m := range space.mappings {
		if m.file != nil && w.tracker.objects.Retain(m.file) {
			w.fileRefs.addRef(m.file, now, w.tracker.objects)
		}
	}
	w.runtimes = *space.runtimes
	w.runtimes.Python.Generation = 0 // the uprobe that maintains it fires only in the parent
	w.publishRuntimes()
	w.startForkMonitor()
	return true
}

// listFileMappings returns the current mappings of ELF files.
func (s *AddressSpace) listFileMappings() []mapping {
	return slices.DeleteFunc(slices.Clone(s.mappings), func(m mapping) bool { return m.file == nil || m.unmappedAt != 0 })
}
