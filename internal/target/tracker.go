// Package target finds the processes to trace, tracks their executable mappings, and attaches uprobes to their ROCm
// libraries.
package target

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/objfile"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/target/hold"
)

const (
	// attachTimeout is the longest wait for the first update of all initial targets. Without uprobe_multi, attaching to
	// many processes takes seconds.
	attachTimeout = 20 * time.Second
	// closeTimeout is the longest wait for the workers to return. One that takes longer is blocked in a target's
	// filesystem.
	closeTimeout = 5 * time.Second
)

// Tracker tracks the processes of a [Selection], with one worker for each. It is safe for concurrent use.
type Tracker struct {
	selection         Selection
	options           Options
	probes            *probe.Probes
	objects           *objfile.Cache
	lifecycleConsumer *probe.RingConsumer
	holder            *hold.Holder // nil unless a command is launched
	notices           noticeQueue
	hasAttached       atomic.Bool
	isTracing         atomic.Bool   // set once the initial targets have been attached
	closing           chan struct{} // closed by Close
	done              chan struct{} // closed when no target is left
	maintenance       sync.WaitGroup
	workers           sync.WaitGroup

	heldLoadCount      atomic.Int32 // loads that no worker has released yet
	updateSlots        updateSlots
	burstReplacement   sync.Mutex    // held in [processWorker.replaceBurstLinks]
	speculationLimiter *rate.Limiter // limits speculative attachments to forked children

	mutex          sync.Mutex          // guards the fields below
	processesByID  map[uint32]*Process // includes ended processes until they are released
	runningByPID   map[int]*Process
	endedProcesses []*Process // not yet returned by [Tracker.DrainUpdates]
	sharedLinks    map[*objfile.Object]*sharedLinks
	bursts         map[*objfile.Object]*burst
	lastJobEndTime time.Time // when a root process or a ROCm process last ended
	isWaitReported bool      // see [Tracker.reportDescendantWait]
	isDone         bool
}

// StartTracker starts a tracker for selection. It returns once the uprobes of the selected processes that are already running
// have been attached, or [attachTimeout] has expired. It fails if ctx is canceled first.
func StartTracker(ctx context.Context, probes *probe.Probes, selection Selection, options Options) (*Tracker, error) {
	t := &Tracker{
		selection: selection, options: options, probes: probes, objects: objfile.NewCache(),
		speculationLimiter: rate.NewLimiter(rate.Every(speculationInterval), maxSpeculativeChildren),
		closing:            make(chan struct{}), done: make(chan struct{}),
		processesByID: map[uint32]*Process{}, runningByPID: map[int]*Process{}, sharedLinks: map[*objfile.Object]*sharedLinks{},
		updateSlots: newUpdateSlots(),
		bursts:      map[*objfile.Object]*burst{},
	}
	t.objects.OnReadFailure = func(path string, cause error) {
		t.notices.addNotice("some stacks in %s are truncated or not symbolized: %v", path, cause)
	}
	var err error
	t.mutex.Lock() // the consumer starts workers, which read t.lifecycleConsumer and t.holder
	t.lifecycleConsumer, err = probes.StartLifecycleConsumer(t.handleLifecycleRecord)
	if err == nil && selection.Command != nil {
		t.holder = hold.StartHolder(probes, t.handleStop, t.reportHolderFailure, t.listHeldProcessIDs)
	}
	t.mutex.Unlock()
	if err != nil {
		return nil, err
	}
	if err := t.addSelectedProcesses(); err != nil {
		t.Close()
		return nil, err
	}
	timeout, consequence := cmp.Or(options.StartTimeout, attachTimeout), "its probes were not live when tracing began"
	if options.IsPassive {
		consequence = "its threads may be missing"
	}
	attachContext, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for _, p := range t.ListRunningProcesses() {
		select {
		case <-p.firstUpdateDone:
		case <-attachContext.Done():
		}
		if !isClosed(p.firstUpdateDone) {
			t.addGap(p, event.NoticeGap, "was not inspected within %v, so %s", timeout, consequence)
		}
	}
	if ctx.Err() != nil {
		t.Close()
		return nil, context.Cause(ctx)
	}
	t.isTracing.Store(true)
	t.maintenance.Go(t.runMaintenance)
	return t, nil
}

// LookupProcess returns the process with the BPF process id. It returns nil if that process was released, or if its fork or
// exec record was lost.
func (t *Tracker) LookupProcess(id uint32) *Process {
	lookupProcess := func() *Process {
		t.mutex.Lock()
		defer t.mutex.Unlock()
		return t.processesByID[id]
	}
	if p := lookupProcess(); p != nil {
		return p
	}
	t.lifecycleConsumer.Sync()
	return lookupProcess()
}

// ListRunningProcesses returns the processes that have not ended.
func (t *Tracker) ListRunningProcesses() []*Process {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return slices.Collect(maps.Values(t.runningByPID))
}

// DrainUpdates returns the processes that have ended and the notices that were queued since the last call. The caller must
// pass each of those processes to [Tracker.ReleaseProcess] once it has symbolized all of that process's stacks.
func (t *Tracker) DrainUpdates() (endedProcesses []*Process, notices []event.Notice) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	endedProcesses, t.endedProcesses = t.endedProcesses, nil
	return endedProcesses, t.notices.drainNotices()
}

// ReleaseProcess removes p, which must have ended, and lets its worker release its files.
func (t *Tracker) ReleaseProcess(p *Process) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	delete(t.processesByID, p.ID)
	close(p.released)
}

// Done returns a channel that is closed when no target is left to trace.
func (t *Tracker) Done() <-chan struct{} { return t.done }

// HasAttached reports whether uprobes have been attached to a ROCm library in any process.
func (t *Tracker) HasAttached() bool { return t.hasAttached.Load() }

// Close stops tracking, and waits up to [closeTimeout] for the workers. The uprobes are detached in the background.
func (t *Tracker) Close() {
	t.holder.Close()
	close(t.closing)
	t.maintenance.Wait()
	t.lifecycleConsumer.Close()

	t.mutex.Lock()
	for _, p := range t.processesByID {
		t.endProcess(p, ktime.Now())
		close(p.released)
	}
	t.mutex.Unlock()

	workersDone := make(chan struct{})
	go func() {
		t.workers.Wait()
		close(workersDone)
	}()
	select {
	case <-workersDone:
		for _, links := range t.sharedLinks {
			links.Close()
		}
		t.objects.Close()
	case <-time.After(closeTimeout): // a blocked worker may still use the links and the files, so they stay open
	}
}
