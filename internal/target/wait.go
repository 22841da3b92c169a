package target

import (
	"errors"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/deadline"
	"github.com/roctap/roctap/internal/ktime"
)

// inspectTimeout is the longest wait for a scan or a /proc read of a process, which can block on a lock or a
// filesystem. It is measured from the timestamp of the event that needs the result, so the waits for several blocked
// processes do not accumulate.
const inspectTimeout = time.Second

// RunWithDeadline runs read, which can block on the process's locks, for the event with timestamp. It reports whether read
// completed in time. After a timeout, no other read starts until read has returned and a scan has completed.
func (p *Process) RunWithDeadline(timestamp event.Time, read func()) bool {
	if p.hasTimedOut.Load() {
		return false
	}
	_, err := p.readGuard.Run(newWaitBudget(timestamp), func() (struct{}, error) {
		read()
		return struct{}{}, nil
	})
	if errors.Is(err, deadline.ErrTimeout) {
		p.hasTimedOut.Store(true)
		p.requestScan()
	}
	return err == nil
}

// waitForScan requests scans until the address space covers the event with generation and timestamp, and returns it.
// If only idle loads are pending, or p ends or the wait times out first, it returns the current address space.
func (p *Process) waitForScan(generation uint32, timestamp event.Time) *AddressSpace {
	for {
		p.mutex.Lock()
		space, scanDone := p.addressSpace.Load(), p.nextScanDone
		p.mutex.Unlock()
		if space.CoversEvent(generation, timestamp) || space.idleGeneration == generation {
			return space
		}
		if p.requestScan(); !p.waitForClose(scanDone, p.ended, timestamp) {
			return p.addressSpace.Load()
		}
	}
}

// waitForClose waits for done on behalf of the event with timestamp. It reports whether done was closed before
// canceled was, and before the timeout.
func (p *Process) waitForClose(done, canceled <-chan struct{}, timestamp event.Time) bool {
	if p.hasTimedOut.Load() {
		return isClosed(done)
	}
	err := newWaitBudget(timestamp).Wait(done, canceled)
	if errors.Is(err, deadline.ErrTimeout) {
		p.hasTimedOut.Store(true)
	}
	return err == nil
}

// newWaitBudget returns the time that remains of [inspectTimeout] for the event with timestamp. If roctap itself is
// lagging, none remains, and [deadline.MinTimeout] gives the scan or the read time to run.
func newWaitBudget(timestamp event.Time) *deadline.Budget {
	return new(deadline.Budget(timestamp.Add(inspectTimeout).Sub(ktime.Now())))
}

func isClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}
