package hold

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/probe"
)

const (
	// maxStepCount is the number of system call stops within which a dynamic loader closes a library that it has begun to map.
	maxStepCount = 64
	// minInitializationTime is a lower bound for the time from a runtime's first reservation to the return of its first call.
	// On the simulated driver, hsa_init takes over 1.1 ms from there.
	minInitializationTime = 500 * time.Microsecond
)

// thread is a thread that is held, or is to be held.
type thread struct {
	tracee
	mainThread tracee
	processID  uint32
	loads      []probe.Lifecycle // those that have not been released, oldest first
	status     status

	interruptTime event.Time // since which the thread has run only as the helper allows
	stepCount     int
	heldUntil     event.Time // see [Stop.HeldUntil]
	isReported    bool       // the latest load is mapped, and a [Stop] has been sent for it
	hasSentStop   bool       // at least one [Stop] has been sent for the latest load
}

func (t *thread) addLoad(load probe.Lifecycle) {
	t.reportMissedLoad()
	t.mainThread, t.processID, t.loads = tracee(load.Pid), load.Header.Process, append(t.loads, load)
	t.stepCount, t.heldUntil, t.isReported, t.hasSentStop = 0, 0, false, false
}

// reportMissedLoad tells the tracer that t has continued past its latest load, unless a [Stop] has been sent for that load.
func (t *thread) reportMissedLoad() {
	if len(t.loads) > 0 && !t.hasSentStop {
		t.sendStop(&t.loads[len(t.loads)-1], 0)
	}
}

func (t *thread) sendStop(load *probe.Lifecycle, heldUntil event.Time) {
	t.hasSentStop = true
	sendMessage(socketDescriptor, &Stop{t.processID, load.Generation, heldUntil})
}

func (t *thread) removeLoad(generation uint32) {
	t.loads = slices.DeleteFunc(t.loads, func(load probe.Lifecycle) bool { return load.Generation == generation })
}

// cancelLoads removes the loads that have not been released, and reports to the tracer that they are not held.
func (t *thread) cancelLoads() {
	for _, load := range t.loads {
		t.sendStop(&load, 0)
	}
	t.loads = nil
}

func (t *thread) updateStatus() {
	if t.status.state == stateUntraced {
		return
	}
	// A thread that calls exec takes over the id of the main thread, and is still traced.
	if t.status = t.readStatus(); t.status.state == stateExited && t.tracee != t.mainThread {
		t.tracee, t.loads = t.mainThread, nil
		t.status = t.readStatus()
	}
}

// advanceState performs the next operation of the hold at the time now, when t may be stopped for remainingDelay more.
// It reports whether the hold has ended.
func (t *thread) advanceState(source *probe.HoldSource, now event.Time, remainingDelay time.Duration) (isFinished bool) {
	switch {
	case t.status.state == stateExited:
		return true
	case t.status.state == stateRunning: // only a stopped thread can be detached
		return false
	case t.status.state == stateUntraced:
		return !t.beginHold(source, now)
	case len(t.loads) == 0, t.status.state == stateGroupStop, t.stepCount == maxStepCount:
		return t.detachThread(t.status) == nil // otherwise it was killed, and must be reaped
	case t.isReported:
		return false
	}

	load := &t.loads[len(t.loads)-1]
	if load.Header.Kind == probe.RecordActivity {
		isPrompt := t.interruptTime.Sub(event.Time(load.Time)) < minInitializationTime
		if t.isReported = true; isPrompt || t.isReturningFromMmap(load.Library.Start) {
			t.heldUntil = now.Add(remainingDelay)
		}
	} else if _, isOpen := ReadOpenLibraryPath(load); isOpen {
		// BPF reports a load before the library's code is mapped. Step the loader until it closes the file.
		t.stepCount, t.heldUntil = t.stepCount+1, now.Add(remainingDelay)
		_ = t.resumeUntilSyscall(t.status) // fails only if it was killed
	} else {
		t.isReported = true
	}
	if t.isReported || t.stepCount == 1 {
		t.sendStop(load, t.heldUntil)
	}
	return false
}

// beginHold interrupts t, unless that could be visible to it. It reports whether t is traced or must be retried.
func (t *thread) beginHold(source *probe.HoldSource, now event.Time) bool {
	if len(t.loads) == 0 {
		return false
	}
	load := &t.loads[len(t.loads)-1]
	syscallNumber, err := source.ReadLastSyscall(load)
	switch {
	case err != nil || now.Sub(event.Time(load.Time)) > maxDelay:
		return false
	case !isSafeToInterrupt(syscallNumber):
		t.reportMissedLoad()
		return true
	case t.seizeAndInterrupt() != nil: // it has exited, or has a debugger
		return false
	}
	t.status.state, t.interruptTime = stateRunning, ktime.Now()
	return true
}

// isSafeToInterrupt reports whether a pending signal leaves the result of the system call with syscallNumber unchanged. The
// list has those of the dynamic loader, except for read. Others can return EINTR or a short count.
func isSafeToInterrupt(syscallNumber int) bool {
	switch syscallNumber {
	case probe.NoSyscall, unix.SYS_MMAP, unix.SYS_MPROTECT, unix.SYS_MUNMAP, unix.SYS_BRK,
		unix.SYS_OPENAT, unix.SYS_CLOSE, unix.SYS_FSTAT, unix.SYS_NEWFSTATAT:
		return true
	}
	return false
}

// ReadOpenLibraryPath returns the path of the library of load, if the loader's descriptor still refers to it. Unlike stat,
// readlink cannot block on the library's filesystem.
func ReadOpenLibraryPath(load *probe.Lifecycle) (filePath string, isOpen bool) {
	filePath, err := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", load.Loader.Tid, load.Loader.Descriptor))
	return filePath, err == nil && strings.HasPrefix(path.Base(filePath), probe.TaskName(load.Name))
}
