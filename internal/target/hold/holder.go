// Package hold delays a thread that loads a traced library until its uprobes are attached. A helper process stops the thread
// with ptrace, which the thread's parent cannot observe, and which ends however the helper does.
// See docs/internals/hold.md.
package hold

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/probe"
)

const (
	// startTimeout is the longest wait for the helper, in which the importing program's init functions may run and block.
	startTimeout = 10 * time.Second
	// pipeTimeout is the longest wait for the end of the helper's stderr after its exit. Another process may have inherited it.
	pipeTimeout = 100 * time.Millisecond
)

// Holder runs the helper process, and replaces it if it is killed. It is safe for concurrent use. Close and
// WaitUntilReady have no effect on a nil Holder.
type Holder struct {
	probes *probe.Probes
	onStop func(Stop)

	socket       atomic.Pointer[os.File] // connected to the current helper
	lastExitTime atomic.Int64            // of a helper
	ready        chan struct{}           // closed once the first helper handles requests, or has failed
	markReady    func()
	closing      chan struct{}
	done         chan struct{}
}

// Stop reports that the thread of a load has stopped, or cannot be held. The helper sends at least one for each load.
type Stop struct {
	ProcessID  uint32
	Generation uint32 // identifies the load
	// HeldUntil is the earliest timeout of the hold. It is zero if the thread may have run some of the library's code already,
	// or may have returned from the call that caused a [probe.RecordActivity].
	HeldUntil event.Time
}

// StartHolder starts the helper asynchronously. It calls onStop for each [Stop], and onFailure if no thread can be held
// from then on. Before it replaces a helper, it calls listHeldProcessIDs for the processes that may have been held, which
// are not held again since their delay is unknown. All calls are made on another goroutine.
func StartHolder(probes *probe.Probes, onStop func(Stop), onFailure func(error), listHeldProcessIDs func() []uint32) *Holder {
	h := &Holder{probes: probes, onStop: onStop, ready: make(chan struct{}), closing: make(chan struct{}), done: make(chan struct{})}
	h.markReady = sync.OnceFunc(func() { close(h.ready) })
	go func() {
		defer close(h.done)
		defer h.markReady()
		err := checkBuildMode()
		for excludedProcessIDs := []uint32(nil); err == nil; {
			if err = h.superviseHelper(excludedProcessIDs); err == nil {
				excludedProcessIDs = listHeldProcessIDs()
			}
		}
		if !errors.Is(err, errClosed) {
			onFailure(err)
		}
	}()
	return h
}

var errClosed = errors.New("the holder is closed")

// checkBuildMode fails if this code is in a library or a plugin, since the executable then does not contain the helper.
func checkBuildMode() error {
	if buildInfo, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range buildInfo.Settings {
			if setting.Key == "-buildmode" && !slices.Contains([]string{"exe", "pie"}, setting.Value) {
				return fmt.Errorf("the helper needs -buildmode=exe or pie, not %s", setting.Value)
			}
		}
	}
	return nil
}

// superviseHelper starts one helper, and receives its messages until it exits. It returns nil if the helper was killed after
// it had become ready, as it is by its own [killTimer]. The helper holds none of excludedProcessIDs.
func (h *Holder) superviseHelper(excludedProcessIDs []uint32) error {
	input, err := json.Marshal(excludedProcessIDs)
	if err != nil {
		return err
	}
	priority := newTracerPriority(os.Getpid())
	defer priority.restoreNice() // the helper may die while it is raised
	var stderr strings.Builder
	helper := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{helperName}, Dir: "/", Stdin: bytes.NewReader(input), Stderr: &stderr, WaitDelay: pipeTimeout,
		SysProcAttr: &syscall.SysProcAttr{Setsid: true}, // a terminal's signals must not stop it
	}
	socket, err := h.startHelper(helper)
	if err != nil {
		return fmt.Errorf("start %s: %w", helperName, err)
	}
	defer socket.Close()
	h.socket.Store(socket)
	readinessResult := make(chan bool, 1)
	go func() { readinessResult <- h.receiveMessages(socket) }()
	select {
	case wasReady := <-readinessResult:
		h.lastExitTime.Store(int64(ktime.Now()))
		_ = helper.Wait() // the status is in ProcessState
		if wasReady && !helper.ProcessState.Exited() {
			return nil
		}
		return fmt.Errorf("%s ended with %v: %s", helperName, helper.ProcessState, strings.TrimSpace(stderr.String()))
	case <-h.closing:
		_ = helper.Process.Kill() // the kernel detaches every held thread
		h.lastExitTime.Store(int64(ktime.Now()))
		_ = helper.Wait()
		_ = socket.Close() // another process may have inherited the helper's end
		<-readinessResult
		return errClosed
	}
}

// startHelper starts helper with the descriptors that it needs, and returns a socket that is connected to it.
func (h *Holder) startHelper(helper *exec.Cmd) (*os.File, error) {
	ring, program, err := h.probes.DuplicateHoldFiles()
	if err != nil {
		return nil, err
	}
	defer ring.Close()
	defer program.Close()
	descriptors, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	socket, helperSocket := os.NewFile(uintptr(descriptors[0]), helperName), os.NewFile(uintptr(descriptors[1]), "tracer")
	defer helperSocket.Close()
	helper.ExtraFiles = []*os.File{helperSocket, ring, program} // in the order of socketDescriptor and its successors
	if err := helper.Start(); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return socket, nil
}

// receiveMessages reads socket until the helper exits, and reports whether it had become ready. The first message says that.
func (h *Holder) receiveMessages(socket *os.File) (wasReady bool) {
	for ; ; wasReady = true {
		var stop Stop
		if _, err := socket.Read(probe.Bytes(&stop)); err != nil {
			return wasReady
		}
		if wasReady {
			h.onStop(stop)
		} else {
			h.markReady()
		}
	}
}

// WaitUntilReady blocks until the helper handles requests, has failed to start, or [startTimeout] has expired.
func (h *Holder) WaitUntilReady() {
	if h != nil {
		select {
		case <-h.ready:
		case <-time.After(startTimeout):
		}
	}
}

// WaitForStop blocks until stopReceived is closed, or no [Stop] can arrive any more for a load at loadTime.
func (h *Holder) WaitForStop(stopReceived <-chan struct{}, loadTime event.Time) {
	select {
	case <-stopReceived:
	case <-h.done:
	case <-time.After(loadTime.Add(maxDelay).Sub(ktime.Now())):
	}
}

// HasHelperExitedSince reports whether a hold that began after startTime may have ended before its timeout.
func (h *Holder) HasHelperExitedSince(startTime event.Time) bool {
	return event.Time(h.lastExitTime.Load()) > startTime
}

// RequestHold holds the thread of load, for which BPF has not requested that.
func (h *Holder) RequestHold(load *probe.Lifecycle) { h.sendCommand(command{operationHold, *load}) }

// ReleaseHold ends the hold for load.
func (h *Holder) ReleaseHold(load *probe.Lifecycle) { h.sendCommand(command{operationRelease, *load}) }

// RemoveProcess ends every hold of the process with processID, which has ended.
func (h *Holder) RemoveProcess(processID uint32) {
	h.sendCommand(command{operationRemoveProcess, probe.Lifecycle{Header: probe.Header{Process: processID}}})
}

// sendCommand never blocks. It drops message if the helper has exited or is not reading, since every hold then times out.
func (h *Holder) sendCommand(message command) {
	if connection, err := h.socket.Load().SyscallConn(); err == nil {
		_ = connection.Control(func(descriptor uintptr) { sendMessage(int(descriptor), &message) })
	}
}

// sendMessage sends the bytes of message on socket, unless that would block or the peer has exited.
func sendMessage[T any](socket int, message *T) {
	_ = unix.Send(socket, probe.Bytes(message), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}

// Close ends all holds, and waits for the helper to exit.
func (h *Holder) Close() {
	if h != nil {
		close(h.closing)
		<-h.done
	}
}
