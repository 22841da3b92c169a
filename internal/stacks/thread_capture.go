package stacks

import (
	"hash/maphash"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/stacks/unwind"
)

const (
	// maxCaptureAttempts bounds the attempts to capture a thread that keeps entering and leaving a CPU.
	maxCaptureAttempts = 12
	// unboundedReadSize is the number of bytes that are read of a stack whose top is unknown, such as a fiber's. A read
	// faults pages in, so it must not extend far into other data.
	unboundedReadSize = 64 << 10
	// unreadablePythonHash is the hash of a Python stack that has no records.
	unreadablePythonHash = ^uint64(0)

	breakpointOpcode = 0xcc
)

// threadCapture is the data from which a thread's stack is built. With neither snapshotID nor isCopied, there is none.
type threadCapture struct {
	context probe.ThreadContext

	snapshotID uint32 // of the record that BPF sent for a running thread

	isCopied          bool // snapshot is that of a thread that was not running
	snapshot          unwind.Snapshot
	isAfterBreakpoint bool
}

// captureThread fills capture from the thread of entry. A running thread is sampled by an interrupt on its CPU. The stack of
// any other is copied, and the copy is discarded if the thread has run meanwhile.
func (r *ThreadReader) captureThread(entry *threadEntry, capture *threadCapture) (err error) {
	context := &capture.context
	*context = probe.ThreadContext{Status: entry.status, Pid: uint32(r.process.PID)}
	capture.snapshotID, capture.isCopied = 0, false
	for range maxCaptureAttempts {
		if err := r.programs.ReadThread(context); err != nil {
			return err
		}
		switch status := &context.Status; {
		case status.HasExited || context.Process.Id != r.process.ID:
			status.HasExited = true
			return nil
		case status.IsRunning:
			capture.snapshotID, err = r.programs.SampleRunningThread(status)
		default:
			capture.isCopied, err = r.copyStack(entry, capture)
		}
		if err != nil || capture.snapshotID != 0 || capture.isCopied {
			return err
		}
	}
	return nil
}

// copyStack copies the stack memory that capture.context describes, and walks the Python stack. It reports whether the
// thread did not run meanwhile.
func (r *ThreadReader) copyStack(entry *threadEntry, capture *threadCapture) (isConsistent bool, err error) {
	context, snapshot := &capture.context, &capture.snapshot
	initialStatus, tid, size := context.Status, context.Status.Identity.Tid, int(context.StackSize)
	if size == unwind.MaxStackSize {
		size = unboundedReadSize
	}
	snapshot.IP, snapshot.Registers = context.Ip, context.Registers.Value
	snapshot.Stack = slices.Grow(snapshot.Stack[:0], size)[:size]
	snapshot.Stack = snapshot.Stack[:readMemory(tid, snapshot.Stack, unix.RemoteIovec{Base: uintptr(snapshot.SP()), Len: size})]

	var previousByte [1]byte
	if context.MayFollowBreakpoint {
		readMemory(tid, previousByte[:], unix.RemoteIovec{Base: uintptr(snapshot.IP - 1), Len: 1})
	}
	capture.isAfterBreakpoint = previousByte[0] == breakpointOpcode

	if context.HasPython {
		entry.pythonPages, err = r.pageCache.walkPythonStack(r.programs, context, entry.pythonPages)
	} else {
		err = r.programs.ReadThread(context)
	}
	return !hasRun(&initialStatus, &context.Status), err
}

// buildStack unwinds capture, which was taken at timestamp. It returns nil if there is no data. isReusable is set if another
// capture would have the same result until the thread runs.
func (r *ThreadReader) buildStack(capture *threadCapture, timestamp event.Time) (stack *ThreadStack, isReusable bool) {
	defer func() {
		if recover() != nil { // a parser panic on a target's data loses only this stack
			stack, isReusable = nil, false
		}
	}()
	stack = &ThreadStack{}
	switch generation := capture.context.Process.Generation; {
	case capture.snapshotID != 0:
		snapshot := r.collector.takeSnapshot(capture.snapshotID)
		stack.native, stack.pythonHash = snapshot.native, snapshot.pythonHash
	case capture.isCopied:
		addressSpace := r.process.WaitForAddressSpace(generation, timestamp)
		stack.native = r.builder.unwindSnapshot(&capture.snapshot, &addressSpace, timestamp, capture.isAfterBreakpoint)
		stack.pythonHash, isReusable = capture.context.Python, addressSpace.CoversEvent(generation, timestamp)
	}
	if stack.native == nil {
		return nil, false
	}
	if stack.pythonHash != 0 {
		var isFound bool
		if stack.python, isFound = r.collector.findPythonStack(r.process.ID, stack.pythonHash); !isFound {
			stack.pythonHash, isReusable = unreadablePythonHash, isReusable && stack.pythonHash == unreadablePythonHash
		}
	}
	stack.Hash, stack.Call = maphash.Comparable(r.builder.seed, [2]uint64{stack.native.hash, stack.pythonHash}), findRuntimeCall(stack.native)
	return stack, isReusable
}
