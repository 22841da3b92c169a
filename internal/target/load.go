package target

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

// loadTimeout is the longest time from the reservation of an address range to the mapping of a library's code in it.
// A range that has no code by then was not reserved for a library.
const loadTimeout = 5 * time.Second

// libraryLoad is an address range that the dynamic loader has reserved for a library.
type libraryLoad struct {
	probe.AddressRange
	startTime event.Time
}

// pendingLoad is a load that no scan has found yet.
type pendingLoad struct {
	libraryLoad
	record *probe.Lifecycle
}

// isPendingIn reports whether l has neither been found by the scan that produced space nor exceeded [loadTimeout].
func (l libraryLoad) isPendingIn(space *AddressSpace) bool {
	code := space.findMapping(l.Start, l.Start+l.Size)
	isMapped := l.startTime < space.scanTime && code != nil && code.unmappedAt == 0
	return !isMapped && space.scanTime.Sub(l.startTime) <= loadTimeout
}

// isActiveIn reports whether l may have been about to map its code during the scan that produced space. Otherwise l is idle, and
// almost certainly an allocator's reservation: a scan for each stack until [loadTimeout] would take a sixth of a core. The worker
// still looks for its code, and no truncated stack is cached meanwhile.
func (l pendingLoad) isActiveIn(space *AddressSpace) bool {
	const maxActiveTime = 100 * time.Millisecond
	return l.record.IsHoldRequested || space.scanTime.Sub(l.startTime) <= maxActiveTime
}

// addLoad registers the library load that record reports, and requests a scan.
func (p *Process) addLoad(record *probe.Lifecycle) {
	const maxPendingLoads = 1024
	p.mutex.Lock()
	load := libraryLoad{record.Library, event.Time(record.Time)}
	p.generation = record.Generation
	p.pendingLoads = append(p.pendingLoads[max(0, len(p.pendingLoads)-maxPendingLoads):], pendingLoad{load, record})
	if record.IsHoldRequested {
		p.addHeldLoad(record)
	}
	p.loadHistory.addLoad(load)
	if !p.UsesROCm() && isRuntimeLibraryName(probe.TaskName(record.Name)) {
		p.unprobedSince = cmp.Or(p.unprobedSince, load.startTime)
	}
	p.mutex.Unlock()
	p.requestScan()
}

// isRuntimeLibraryName reports whether fileName is the usual name of HIP or HSA.
func isRuntimeLibraryName(fileName string) bool {
	return strings.HasPrefix(fileName, hipNamePrefix) || strings.HasPrefix(fileName, hsaNamePrefix)
}

// findLoadRecord returns the record of the pending load that contains m, or nil.
func (p *Process) findLoadRecord(m *mapping) *probe.Lifecycle {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for _, load := range slices.Backward(p.pendingLoads) {
		if m.start-load.Start < load.Size {
			return load.record
		}
	}
	return nil
}

// hasEndedUnprobed reports whether p, which has ended, had a ROCm library without uprobes for long enough to copy data.
// It is false if a notice has reported its calls already. The caller must hold Tracker.mutex.
func (p *Process) hasEndedUnprobed() bool {
	const minTimeToFirstCopy = 10 * time.Millisecond // measured from the load of the library
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return !p.hasUntracedCall && p.unprobedSince != 0 && p.EndTime.Sub(p.unprobedSince) > minTimeToFirstCopy
}

// markProbed records that the worker has attached to the ROCm libraries of p, or has reported why it did not.
func (p *Process) markProbed() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.unprobedSince = 0
}
