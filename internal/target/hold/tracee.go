package hold

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// maxMmapAlignment is the size of a huge page, to which the kernel may round up the address that it has selected for an mmap.
const maxMmapAlignment = 2 << 20

// tracee is the id of a thread that the calling thread traces with ptrace.
type tracee int

// traceeState is the state of a [tracee], with the kinds of stop that ptrace(2) defines.
type traceeState int

const (
	stateUntraced traceeState = iota
	stateRunning
	stateExited
	stateInterruptStop
	stateSyscallStop
	stateSignalStop
	stateGroupStop
)

// status is the result of [tracee.readStatus].
type status struct {
	state  traceeState
	signal unix.Signal // in stateSignalStop, the signal that is about to be delivered
}

func (s status) isStopped() bool { return s.state >= stateInterruptStop }

// seizeAndInterrupt starts to trace t, and makes it stop asynchronously. Neither sends it a signal.
func (t tracee) seizeAndInterrupt() error {
	// If the helper died in a system call stop without this option, the kernel would send t a SIGTRAP.
	if err := t.sendRequest(unix.PTRACE_SEIZE, unix.PTRACE_O_TRACESYSGOOD); err != nil {
		return err
	}
	_ = t.sendRequest(unix.PTRACE_INTERRUPT, 0) // fails only if t has exited, which readStatus reports
	return nil
}

// readStatus returns the status of t without blocking. It reaps t if it has exited, which notifies its real parent.
func (t tracee) readStatus() status {
	const (
		childTrapped  = 4 // CLD_TRAPPED
		syscallSignal = unix.SIGTRAP | 0x80
		waitOptions   = unix.WEXITED | unix.WNOHANG | unix.WALL
	)
	// The fields of siginfo_t for SIGCHLD.
	var childInfo struct {
		_, _, code, _  int32
		pid, _, status int32
		_              [100]byte
	}
	signalInfo := (*unix.Siginfo)(unsafe.Pointer(&childInfo))
	// Consuming a signal stop would discard its signal if the helper died before it resumed t.
	err := unix.Waitid(unix.P_PID, int(t), signalInfo, waitOptions|unix.WSTOPPED|unix.WNOWAIT, nil)
	signal, isEventStop := unix.Signal(childInfo.status&0xff), childInfo.status>>8 == unix.PTRACE_EVENT_STOP
	switch {
	case err != nil: // an exec has changed the thread ids, or t is not traced
		return status{state: stateExited}
	case childInfo.pid == 0:
		return status{state: stateRunning}
	case childInfo.code != childTrapped:
		_ = unix.Waitid(unix.P_PID, int(t), signalInfo, waitOptions, nil)
		return status{state: stateExited}
	case isEventStop && signal == unix.SIGTRAP:
		t.restartInterruptedSyscall()
		return status{state: stateInterruptStop}
	case isEventStop:
		return status{state: stateGroupStop}
	case signal == syscallSignal:
		return status{state: stateSyscallStop}
	}
	return status{stateSignalStop, signal}
}

// restartInterruptedSyscall makes t repeat a system call that has failed with EINTR, unless a signal handler runs first. A
// thread can enter one such as epoll_wait in the microseconds between [isSafeToInterrupt] and the interrupt.
func (t tracee) restartInterruptedSyscall() {
	const restartUnlessHandled = 514 // the kernel's ERESTARTNOHAND
	var registers unix.PtraceRegs
	if unix.PtraceGetRegs(int(t), &registers) != nil || int64(registers.Orig_rax) < 0 || -registers.Rax != uint64(unix.EINTR) {
		return
	}
	if registers.Orig_rax != unix.SYS_CLOSE { // it has released the descriptor despite the error
		registers.Rax = ^uint64(restartUnlessHandled - 1)
		_ = unix.PtraceSetRegs(int(t), &registers) // fails only if t was killed
	}
}

// isReturningFromMmap reports whether t, which is stopped, has run no instruction since the mmap that selected address.
func (t tracee) isReturningFromMmap(address uint64) bool {
	var registers unix.PtraceRegs
	return unix.PtraceGetRegs(int(t), &registers) == nil && registers.Orig_rax == unix.SYS_MMAP && registers.Rax-address <= maxMmapAlignment
}

// resumeUntilSyscall resumes t from the stop with stopStatus, until it next enters or leaves a system call.
func (t tracee) resumeUntilSyscall(stopStatus status) error {
	return t.sendRequest(unix.PTRACE_SYSCALL, uintptr(stopStatus.signal))
}

// detachThread resumes t from the stop with stopStatus, and stops tracing it. A group stop remains in effect.
func (t tracee) detachThread(stopStatus status) error {
	return t.sendRequest(unix.PTRACE_DETACH, uintptr(stopStatus.signal))
}

// sendRequest calls ptrace. Package unix has no wrappers that pass data to PTRACE_SEIZE or PTRACE_DETACH.
func (t tracee) sendRequest(request, data uintptr) error {
	if _, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, request, uintptr(t), 0, data, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
