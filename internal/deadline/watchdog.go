package deadline

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Watchdog supervises the operations of one goroutine for which a handoff to another goroutine would cost more than
// the operation. It abandons an operation that is blocked in the kernel at two consecutive checks.
type Watchdog struct {
	interval  time.Duration
	onAbandon func()

	mutex         sync.Mutex
	timer         *time.Timer // nil while no operations are being run
	timerStart    time.Time   // when beginOperation last set timer
	tid           int         // the thread that runs the current operation, or zero if there is none
	serial        uint64      // of the latest operation
	checkedSerial uint64      // the value of serial at the last check
	blockedSerial uint64      // of the operation that the last check found blocked, or zero
}

// NewWatchdog returns a Watchdog that checks the current operation every interval, and calls onAbandon when it
// abandons one. From that call on, the state that the blocked goroutine owned belongs to onAbandon, and then to the
// goroutine that replaces it. onAbandon must not call [Watchdog.Run] synchronously.
func NewWatchdog(interval time.Duration, onAbandon func()) *Watchdog {
	return &Watchdog{interval: interval, onAbandon: onAbandon}
}

// Run runs operation on the calling goroutine and returns its error, or returns [ErrBusy] if guard is busy. It starts
// no goroutine and does not allocate, except to restart the timer after an idle interval.
//
// If operation is abandoned, Run does not return: once operation has, Run calls cleanup, releases guard and ends the
// goroutine with [runtime.Goexit].
func (w *Watchdog) Run(guard *Guard, operation func() error, cleanup func()) error {
	if !guard.tryAcquire() {
		return ErrBusy
	}
	defer guard.release()
	runtime.LockOSThread() // checkOperation inspects this thread
	defer runtime.UnlockOSThread()

	tid := unix.Gettid()
	w.beginOperation(tid)
	err := operation()
	if isAbandoned := w.endOperation(tid); isAbandoned {
		cleanup()
		runtime.Goexit()
	}
	return err
}

// RunUntilReturn runs loop on a new goroutine, and returns its result. Each time that abandoned receives, as it does from
// the onAbandon callback of a [Watchdog], it calls loop again on another goroutine.
func RunUntilReturn[T any](abandoned <-chan struct{}, loop func() T) T {
	done := make(chan T)
	for {
		go func() { done <- loop() }()
		select {
		case result := <-done:
			return result
		case <-abandoned:
		}
	}
}

func (w *Watchdog) beginOperation(tid int) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.serial, w.tid = w.serial+1, tid
	if w.timer == nil {
		w.timer, w.timerStart = time.AfterFunc(w.interval, w.checkOperation), time.Now()
	} else if time.Since(w.timerStart) > w.interval/4 {
		// The timer never expires while operations keep starting, which saves a wakeup and a goroutine for each interval.
		w.timerStart = time.Now()
		w.timer.Reset(w.interval)
	}
}

// endOperation reports whether the operation on thread tid was abandoned. The thread is still locked to its
// goroutine, so no later operation can have the same tid.
func (w *Watchdog) endOperation(tid int) (isAbandoned bool) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.tid != tid {
		return true
	}
	w.tid = 0
	return false
}

// checkOperation abandons the current operation if the previous check also found it blocked. It stops the timer if
// no operation has run since that check.
func (w *Watchdog) checkOperation() {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.tid == 0 && w.checkedSerial == w.serial {
		w.timer = nil
		return
	}
	w.checkedSerial = w.serial
	defer w.timer.Reset(w.interval)
	switch {
	case w.tid == 0 || !isBlockedInKernel(w.tid):
		w.blockedSerial = 0
	case w.blockedSerial != w.serial:
		w.blockedSerial = w.serial
	default:
		w.tid = 0
		w.onAbandon()
	}
}

// isBlockedInKernel reports whether thread tid of this process sleeps in a system call. A thread that waits for a
// CPU is "running", and one that waits for Go's scheduler is in futex. If /proc cannot be read, the result is true.
func isBlockedInKernel(tid int) bool {
	syscallLine, _ := os.ReadFile(fmt.Sprintf("/proc/self/task/%d/syscall", tid))
	syscallNumber, _, _ := bytes.Cut(bytes.TrimSpace(syscallLine), []byte(" "))
	return string(syscallNumber) != "running" && string(syscallNumber) != strconv.Itoa(unix.SYS_FUTEX)
}
