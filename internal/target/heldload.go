package target

import (
	"slices"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/target/hold"
)

// The usual file names of the runtimes start with these. Frameworks that bundle them change only the suffix.
const (
	hipNamePrefix = "libamdhip64"
	hsaNamePrefix = "libhsa-runtime"
)

// listHeldNamePrefixes returns the prefixes of the file names at whose load BPF requests a hold. A traced library with another
// name is held later, once a scan has found it.
func listHeldNamePrefixes() []string {
	return []string{hipNamePrefix, hsaNamePrefix, "librccl", "libroctx", "librocprofiler-sdk-roctx"}
}

// heldLoad is a load of a launched process for which a hold has been requested. In a forked child, the initialization of the
// runtime that it has inherited counts as a load.
type heldLoad struct {
	record       *probe.Lifecycle
	heldUntil    event.Time    // see [hold.Stop]; guarded by Process.mutex
	releaseTime  event.Time    // when the worker ended the hold, or zero
	stopReceived chan struct{} // closed when heldUntil is first set
	isPrefetched bool          // see [processWorker.prefetchHeldLibraries]; used only by the worker
}

// addHeldLoad registers the hold for the load that record reports. The caller must hold p.mutex.
func (p *Process) addHeldLoad(record *probe.Lifecycle) *heldLoad {
	load := &heldLoad{record: record, stopReceived: make(chan struct{})}
	p.wasHeld.Store(true)
	p.heldLoads = append(p.heldLoads, load)
	return load
}

// listHeldProcessIDs returns the running processes for which a hold has been requested.
func (t *Tracker) listHeldProcessIDs() (processIDs []uint32) {
	t.lifecycleConsumer.Sync()
	for _, p := range t.ListRunningProcesses() {
		if p.wasHeld.Load() {
			processIDs = append(processIDs, p.ID)
		}
	}
	return processIDs
}

// handleStop requests a scan of the process that stop names, whose library may now be mapped.
func (t *Tracker) handleStop(stop hold.Stop) {
	p := t.LookupProcess(stop.ProcessID)
	if p == nil {
		return
	}
	if !p.applyStop(stop) {
		t.lifecycleConsumer.Sync() // the stop can precede the record of its load
		p.applyStop(stop)
	}
}

// applyStop updates the held load that stop names, and reports whether p has that load.
func (p *Process) applyStop(stop hold.Stop) bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	index := slices.IndexFunc(p.heldLoads, func(load *heldLoad) bool { return load.record.Generation == stop.Generation })
	if index < 0 {
		return false
	}
	load := p.heldLoads[index]
	if load.heldUntil = stop.HeldUntil; !isClosed(load.stopReceived) {
		close(load.stopReceived)
	}
	p.requestScan()
	return true
}

func (t *Tracker) reportHolderFailure(cause error) {
	t.notices.addNotice("launched processes do not wait for their probes: %v", cause)
}

// requestHold returns the hold for the load of a traced library that record reports, or nil if the process was not launched.
// It requests that hold if BPF has not recognized the library's name.
func (w *processWorker) requestHold(record *probe.Lifecycle) *heldLoad {
	if w.tracker.holder == nil {
		return nil
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if index := slices.IndexFunc(w.heldLoads, func(load *heldLoad) bool { return load.record == record }); index >= 0 {
		return w.heldLoads[index]
	}
	w.tracker.heldLoadCount.Add(1)
	w.tracker.holder.RequestHold(record)
	return w.addHeldLoad(record)
}

// listHeldLoads returns the loads of p that have not been released.
func (p *Process) listHeldLoads() []*heldLoad {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return slices.Clone(p.heldLoads)
}

// wasHeldUntil reports whether the thread of load, which may be nil, was held from that load until attachTime.
func (w *processWorker) wasHeldUntil(load *heldLoad, attachTime event.Time) bool {
	if load == nil {
		return false
	}
	loadTime := event.Time(load.record.Time)
	w.tracker.holder.WaitForStop(load.stopReceived, loadTime) // a scan can find the library first
	w.mutex.Lock()
	defer w.mutex.Unlock()
	wasReleased := load.releaseTime != 0 && load.releaseTime < attachTime
	return attachTime < load.heldUntil && !wasReleased && !w.tracker.holder.HasHelperExitedSince(loadTime)
}

// releaseHolds ends the holds for the loads that a scan has found, and for the activity that has been checked. The worker must
// have handled their libraries.
func (w *processWorker) releaseHolds() {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.heldLoads = slices.DeleteFunc(w.heldLoads, func(load *heldLoad) bool {
		isPending := slices.ContainsFunc(w.pendingLoads, func(pending pendingLoad) bool { return pending.record == load.record })
		isPending = isPending || load.record.Header.Kind == probe.RecordActivity && !load.isPrefetched
		if !isPending {
			load.releaseTime = ktime.Now()
			w.tracker.heldLoadCount.Add(-1)
			w.tracker.holder.ReleaseHold(load.record)
		}
		return !isPending
	})
}

// releaseAllHolds ends every hold of the process, which has ended.
func (w *processWorker) releaseAllHolds() {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.tracker.holder != nil && (len(w.libraries) > 0 || len(w.heldLoads) > 0) {
		w.tracker.holder.RemoveProcess(w.ID)
		w.tracker.heldLoadCount.Add(-int32(len(w.heldLoads)))
	}
}
