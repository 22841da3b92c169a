// Package deadline limits the wait for operations that can block indefinitely and cannot be canceled: a read of a
// file on FUSE or NFS, or of a process that holds its mmap_lock.
//
// Each resource, a file or a process, has a [Guard]. An operation that times out is abandoned, and its guard rejects
// further operations until it returns. A blocked resource therefore holds one goroutine, and delays no other resource.
//
// [Guard.Run] runs the operation on a new goroutine, and the caller continues after a timeout. [Watchdog.Run] is for
// hot paths: it runs the operation on the calling goroutine, which is replaced after a timeout. Both count timer
// intervals instead of reading a clock, so a suspension of this process (SIGSTOP, the cgroup freezer) counts as
// at most one interval.
package deadline

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
)

var (
	// ErrTimeout means that a wait has exhausted its [Budget].
	ErrTimeout = errors.New("operation timed out")
	// ErrBusy means that an operation was not started, because an abandoned one has not returned.
	ErrBusy = errors.New("an earlier operation is still blocked")
	// ErrPanic is wrapped by the error for an operation that has panicked.
	ErrPanic = errors.New("panic")
)

// Guard allows one operation at a time on a resource. The zero value is ready to use.
type Guard struct {
	callerMutex sync.Mutex  // serializes Run, so that a caller finds the guard busy only after an abandonment
	isBusy      atomic.Bool // an operation has started and not returned
}

// IsBusy reports whether an operation, abandoned or not, is in progress.
func (g *Guard) IsBusy() bool { return g.isBusy.Load() }

func (g *Guard) tryAcquire() bool { return g.isBusy.CompareAndSwap(false, true) }

func (g *Guard) release() { g.isBusy.Store(false) }

// Run runs operation on a new goroutine and returns its results, or else the zero value and [ErrTimeout], [ErrBusy]
// or [ErrPanic]. The wait is charged to budget. After a timeout operation keeps running, so it must not write to
// memory that the caller reuses. Concurrent calls run one at a time, and may share a budget.
func (g *Guard) Run[T any](budget *Budget, operation func() (T, error)) (zero T, _ error) {
	g.callerMutex.Lock()
	defer g.callerMutex.Unlock()
	if !g.tryAcquire() {
		return zero, ErrBusy
	}
	var (
		result       T
		operationErr error
	)
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer g.release()
		defer func() {
			if value := recover(); value != nil {
				operationErr = fmt.Errorf("%w: %v", ErrPanic, value)
			}
		}()
		result, operationErr = operation()
	}()
	if err := budget.Wait(done, nil); err != nil {
		return zero, err
	}
	return result, operationErr
}
