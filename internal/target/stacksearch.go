package target

import (
	"encoding/binary"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/procmem"
)

const (
	// blockedSearchSize is the number of bytes searched above the stack pointer of a blocked thread. It exceeds the
	// stack that a runtime uses between its first call and the opening of /dev/kfd.
	blockedSearchSize = 32 << 10
	// runningSearchSize is the number of bytes searched below the top of a stack whose pointer is unknown.
	runningSearchSize = 1 << 20
)

// stackWord is a 64-bit value on the stack of the thread tid.
type stackWord struct {
	tid   int
	value uint64
}

// searchStacks returns the words on the stacks of process pid that point into textRange. It reads memory through task,
// and does not stop the process.
func searchStacks(task procfs.Proc, pid int, textRange probe.AddressRange) (words []stackWord) {
	threads, _ := procfs.AllThreads(pid) // empty if the process has exited
	readProcMaps := sync.OnceValue(func() []*procfs.ProcMap {
		procMaps, _ := procmem.ReadMappings(task.PID)
		return procMaps
	})
	for _, thread := range threads {
		var stackRanges []probe.AddressRange
		if stackPointer, isBlocked := readStackPointer(thread.PID); isBlocked {
			stackRanges = append(stackRanges, probe.AddressRange{Start: stackPointer &^ 7, Size: blockedSearchSize})
		} else {
			stackRanges = findStackRanges(thread.PID, thread.PID == pid, readProcMaps())
		}
		for _, stackRange := range stackRanges {
			stack := make([]byte, stackRange.Size)
			byteCount, _ := readTaskMemory(task.PID, stackRange.Start, stack) // the range may extend past the stack
			for stack = stack[:byteCount]; len(stack) >= 8; stack = stack[8:] {
				if value := binary.NativeEndian.Uint64(stack); value-textRange.Start < textRange.Size {
					words = append(words, stackWord{thread.PID, value})
				}
			}
		}
	}
	return words
}

// readStackPointer returns the stack pointer of the thread tid. isBlocked is false if it is unavailable, as it is for
// a running thread.
func readStackPointer(tid int) (stackPointer uint64, isBlocked bool) {
	contents, _ := os.ReadFile(fmt.Sprintf("/proc/%d/syscall", tid))
	fields := strings.Fields(string(contents)) // the last two are SP and PC
	if len(fields) < 3 {
		return 0, false
	}
	stackPointer, err := strconv.ParseUint(fields[len(fields)-2], 0, 64)
	return stackPointer, err == nil
}

// findStackRanges returns the ranges within procMaps that may hold the frames of the thread tid. The C library puts a
// thread's descriptor just above its stack, and registers the robust futex list in that descriptor with the kernel.
// A main thread uses the [stack] mapping instead, unless its process was forked from another thread.
func findStackRanges(tid int, isMainThread bool, procMaps []*procfs.ProcMap) (stackRanges []probe.AddressRange) {
	var listAddress, listSize uintptr
	_, _, _ = unix.Syscall(unix.SYS_GET_ROBUST_LIST, uintptr(tid), uintptr(unsafe.Pointer(&listAddress)), uintptr(unsafe.Pointer(&listSize)))
	for _, procMap := range procMaps {
		stackTop := listAddress
		if isMainThread && procMap.Pathname == "[stack]" {
			stackTop = procMap.EndAddr
		}
		if procMap.StartAddr < stackTop && stackTop <= procMap.EndAddr {
			size := min(stackTop-procMap.StartAddr, runningSearchSize)
			stackRanges = append(stackRanges, probe.AddressRange{Start: uint64(stackTop - size), Size: uint64(size)})
		}
	}
	return stackRanges
}
