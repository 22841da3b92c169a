package hold

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/probe"
)

// helperName is the whole command line of the helper process, and its task name.
const helperName = "roctap-hold"

// The descriptors that the helper inherits.
const (
	socketDescriptor = 3 + iota
	ringDescriptor
	programDescriptor
)

const (
	// maxDelay is the total time for which the threads of one process may be stopped.
	maxDelay = 215 * time.Millisecond
	// killDelay is the time by which the helper may exceed maxDelay before the kernel kills it. Of the documented 250 ms,
	// that leaves 5 ms for MAX_HOLD_SPIN_NS in bpf/hold.h, and 10 ms for the helper's exit.
	killDelay = 20 * time.Millisecond
	// pollInterval is the longest time between updates of a thread. SIGCHLD usually reports a stop earlier.
	pollInterval = time.Millisecond
)

// command is a message from the tracer to the helper.
type command struct {
	operation operation
	load      probe.Lifecycle
}

type operation int

const (
	operationHold operation = iota
	operationRelease
	operationRemoveProcess
)

// init turns a process that [Holder] has started into the helper. That needs no change to the main function of a program
// that imports package tracer.
//
//nolint:gochecknoinits // nothing else runs before the importing program's main
func init() {
	if len(os.Args) == 1 && os.Args[0] == helperName {
		if err := runHelper(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

// helper is the state of the helper process.
type helper struct {
	source         *probe.HoldSource
	killTimer      killTimer
	tracerPriority tracerPriority
	threadsByTID   map[int]*thread
	delayByProcess map[uint32]time.Duration // the time for which each process has been stopped
	lastUpdateTime event.Time
}

// runHelper handles requests until the tracer closes the socket.
func runHelper() (err error) {
	runtime.LockOSThread() // a tracee belongs to one thread
	h := &helper{tracerPriority: newTracerPriority(os.Getppid()), threadsByTID: map[int]*thread{}, delayByProcess: map[uint32]time.Duration{}}
	var excludedProcessIDs []uint32
	if err := json.NewDecoder(os.Stdin).Decode(&excludedProcessIDs); err != nil {
		return fmt.Errorf("read the excluded processes: %w", err)
	}
	for _, processID := range excludedProcessIDs {
		h.delayByProcess[processID] = maxDelay
	}
	if h.source, err = probe.OpenHoldSource(ringDescriptor, programDescriptor); err != nil {
		return fmt.Errorf("open the inherited BPF objects: %w", err)
	}
	if h.killTimer, err = newKillTimer(); err != nil {
		return err
	}
	_ = os.WriteFile("/proc/self/comm", []byte(helperName), 0) // otherwise ps shows "exe"
	raiseHelperPriority()
	sendMessage(socketDescriptor, &Stop{})

	descriptors := []unix.PollFd{{Fd: socketDescriptor, Events: unix.POLLIN}, {Fd: ringDescriptor, Events: unix.POLLIN}}
	for {
		var timeout *unix.Timespec
		if len(h.threadsByTID) > 0 {
			timeout = new(unix.NsecToTimespec(pollInterval.Nanoseconds()))
		}
		if _, err := unix.Ppoll(descriptors, timeout, nil); err != nil && !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("wait for requests: %w", err)
		}
		if descriptors[0].Revents&unix.POLLHUP != 0 {
			return nil
		}
		// Receive the commands first: the request that a release refers to is then already in the ring buffer.
		commands := receiveCommands()
		if err := h.source.DrainRequests(h.addLoad); err != nil {
			return err
		}
		for _, receivedCommand := range commands {
			h.applyCommand(receivedCommand)
		}
		if err := h.updateThreads(); err != nil {
			return err
		}
	}
}

// receiveCommands returns the commands that are queued on the socket.
func receiveCommands() (commands []command) {
	for {
		var receivedCommand command
		if byteCount, _, _ := unix.Recvfrom(socketDescriptor, probe.Bytes(&receivedCommand), unix.MSG_DONTWAIT); byteCount <= 0 {
			return commands
		}
		commands = append(commands, receivedCommand)
	}
}

func (h *helper) applyCommand(receivedCommand command) {
	switch receivedCommand.operation {
	case operationHold:
		h.addLoad(receivedCommand.load)
	case operationRelease:
		if t := h.threadsByTID[int(receivedCommand.load.Loader.Tid)]; t != nil {
			t.removeLoad(receivedCommand.load.Generation)
		}
	case operationRemoveProcess:
		delete(h.delayByProcess, receivedCommand.load.Header.Process)
		for _, t := range h.threadsByTID {
			if t.processID == receivedCommand.load.Header.Process {
				t.loads = nil
			}
		}
	}
}

// addLoad registers a request to hold the thread of load.
func (h *helper) addLoad(load probe.Lifecycle) {
	tid := int(load.Loader.Tid)
	if h.threadsByTID[tid] == nil {
		h.threadsByTID[tid] = &thread{tracee: tracee(tid)}
	}
	h.threadsByTID[tid].addLoad(load)
}

// updateThreads charges each stopped thread's process with the time since the last call, and then stops, steps or
// releases each thread. The kill timer is armed whenever a thread is traced.
func (h *helper) updateThreads() error {
	now := ktime.Now()
	isCharged := map[uint32]bool{} // by process, since its threads can be stopped concurrently
	for _, t := range h.threadsByTID {
		if t.updateStatus(); t.status.isStopped() && !isCharged[t.processID] {
			isCharged[t.processID] = true
			h.delayByProcess[t.processID] += now.Sub(h.lastUpdateTime)
		}
	}
	maxChargedDelay := time.Duration(0)
	for _, t := range h.threadsByTID {
		if h.delayByProcess[t.processID] >= maxDelay {
			t.cancelLoads()
		}
		maxChargedDelay = max(maxChargedDelay, min(h.delayByProcess[t.processID], maxDelay))
	}
	h.lastUpdateTime = now
	if err := h.killTimer.setExpiry(now.Add(maxDelay - maxChargedDelay + killDelay)); err != nil {
		return err
	}
	for tid, t := range h.threadsByTID {
		if isFinished := t.advanceState(h.source, now, maxDelay-h.delayByProcess[t.processID]); isFinished {
			t.cancelLoads()
			delete(h.threadsByTID, tid)
		}
	}
	h.tracerPriority.setBoosted(len(h.threadsByTID) > 0, now)
	if len(h.threadsByTID) == 0 {
		return h.killTimer.setExpiry(0)
	}
	return nil
}
