package target

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/deadline"
	"github.com/roctap/roctap/internal/probe"
)

// Process is a target, from its fork or exec to its next exec or its exit. It is safe for concurrent use.
type Process struct {
	ID      uint32 // the process id that BPF assigned
	PID     int
	EndTime event.Time // set before [Tracker.DrainUpdates] returns the process

	startTime          event.Time
	isRoot             bool // the user selected this process or its cgroup, as opposed to an ancestor
	cgroupAbsenceCount int  // consecutive polls of the selected cgroup that did not list the process

	scanRequests    chan struct{} // received by the worker
	firstUpdateDone chan struct{} // closed when the worker has scanned the process and attached its uprobes once
	ended           chan struct{} // closed when [Process.EndTime] is set
	released        chan struct{} // closed by [Tracker.ReleaseProcess]

	forkState
	groups groupRequests

	usesROCm atomic.Bool
	wasHeld  atomic.Bool // a hold has been requested for one of its loads
	// isRuntimeInitialized is set once the process has opened /dev/kfd. Its children cannot use the runtime that they
	// inherit after that.
	isRuntimeInitialized atomic.Bool
	// hasTimedOut is set when a wait for the process times out. Until the next scan clears it, waits return at once.
	hasTimedOut atomic.Bool
	// exitAttachTime is when the exit probes of the latest ROCm library were attached, or [math.MaxInt64] while they
	// are being attached.
	exitAttachTime atomic.Int64
	addressSpace   atomic.Pointer[AddressSpace]
	readGuard      deadline.Guard

	mutex         sync.Mutex // guards the fields below
	description   event.Process
	pendingLoads  []pendingLoad
	heldLoads     []*heldLoad // not yet released
	generation    uint32      // of the address space, as BPF reported it with the latest load
	loadHistory   loadHistory
	unprobedSince event.Time    // when the process got a ROCm library that the worker has not handled yet, or zero
	nextScanDone  chan struct{} // closed when addressSpace is replaced
}

func newProcess(id uint32, description event.Process) *Process {
	p := &Process{
		ID: id, PID: description.PID, startTime: description.Start, description: description, generation: id,
		scanRequests: make(chan struct{}, 1), ended: make(chan struct{}), released: make(chan struct{}),
		firstUpdateDone: make(chan struct{}), nextScanDone: make(chan struct{}),
	}
	p.driverCheckRequests, p.groups.updates = make(chan struct{}, 1), make(chan struct{}, 1)
	p.addressSpace.Store(&AddressSpace{syncLoadHistory: func() {}})
	return p
}

// WaitForDescription returns the event that describes p, without a stream id. It waits for the worker's first update, and after
// a timeout returns the fields that are known.
func (p *Process) WaitForDescription() event.Process {
	p.waitForClose(p.firstUpdateDone, nil, p.startTime)
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.description
}

// WaitForAddressSpace returns the address space for an event with generation and timestamp. It waits for a scan that covers the
// event, and returns the latest scan's result if p ends or the wait times out first.
func (p *Process) WaitForAddressSpace(generation uint32, timestamp event.Time) AddressSpace {
	space := *p.waitForScan(generation, timestamp)
	space.syncLoadHistory()
	p.mutex.Lock()
	defer p.mutex.Unlock()
	space.loadHistory = p.loadHistory
	return space
}

// UsesROCm reports whether p has loaded a traced library.
func (p *Process) UsesROCm() bool { return p.usesROCm.Load() }

// HasOpenedDriver reports whether p was seen to have /dev/kfd open, which a runtime does in its first call.
func (p *Process) HasOpenedDriver() bool { return p.isRuntimeInitialized.Load() }

// PredatesSelection reports whether p was already running when it became a target, as opposed to at its fork or exec.
func (p *Process) PredatesSelection() bool { return probe.IsAddedTarget(p.ID) }

// name returns the task name of p, without waiting for the first scan.
func (p *Process) name() string {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.description.Name
}

// requestScan asks the worker to scan the mappings. It does not block, and pending requests are coalesced.
func (p *Process) requestScan() { sendRequest(p.scanRequests) }

// sendRequest sends on requests, whose capacity is one, unless a request is pending there.
func sendRequest(requests chan<- struct{}) {
	select {
	case requests <- struct{}{}:
	default:
	}
}

// publishAddressSpace makes space the current address space and wakes the goroutines that wait for a scan. generation
// is that of p when the scan began. It reports whether a library has yet to be mapped.
func (p *Process) publishAddressSpace(space *AddressSpace, generation uint32) (isLoading bool) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.pendingLoads = slices.DeleteFunc(p.pendingLoads, func(load pendingLoad) bool { return !load.isPendingIn(space) })
	if isLoading = len(p.pendingLoads) > 0; !isLoading {
		space.generation = generation
	}
	if !slices.ContainsFunc(p.pendingLoads, func(load pendingLoad) bool { return load.isActiveIn(space) }) {
		space.idleGeneration = generation
	}
	p.addressSpace.Store(space)
	p.hasTimedOut.Store(false)
	close(p.nextScanDone)
	p.nextScanDone = make(chan struct{})
	return isLoading
}
