package target

import (
	"fmt"
	"os"
	"path"
	"slices"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/event"
)

// driverState describes whether a process has a descriptor of /dev/kfd, which ROCm opens within its first call.
type driverState int

const (
	driverClosed driverState = iota
	// driverInherited means that every such descriptor is the parent's. The driver rejects ioctls on it from any other
	// process, so the process cannot use a GPU.
	driverInherited
	driverOpened // or the descriptors cannot be read
)

// readDriverState returns the state of the process of task. parentPID is the process that forked it, or 0 if it has
// called exec since.
func readDriverState(task procfs.Proc, parentPID int) driverState {
	descriptors, err := task.FileDescriptors()
	if err != nil {
		return driverOpened
	}
	state := driverClosed
	for _, descriptor := range descriptors {
		file, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", task.PID, descriptor)) // fails if it was just closed
		if !isDriverPath(file) {
			continue
		}
		if parentPID == 0 || !isSharedDescriptor(task.PID, parentPID, descriptor) {
			return driverOpened
		}
		state = driverInherited
	}
	return state
}

// isDriverPath reports whether filePath, from /proc, is that of /dev/kfd in any mount namespace.
func isDriverPath(filePath string) bool { return path.Base(trimDeletedSuffix(filePath)) == "kfd" }

// detectUntracedRuntime queues a notice if the process has no traced library, but maps the driver among procMaps, which are
// those of task. Only a process that has GPU queues or events does that; monitoring tools merely open it.
func (w *processWorker) detectUntracedRuntime(task procfs.Proc, procMaps []*procfs.ProcMap) {
	isDriver := func(m *procfs.ProcMap) bool { return isDriverPath(m.Pathname) }
	// After an exit or an exec, the scan cannot have opened the libraries.
	if !w.UsesROCm() && slices.ContainsFunc(procMaps, isDriver) && hasAddressSpace(task.PID) && !w.isSuperseded() {
		w.addGapOnce(event.NoticeGap, "uses a GPU without a shared HIP or HSA library, as a statically linked runtime does; it is not traced")
	}
}

// hasOpenedDriver reports whether task has /dev/kfd open. It also returns true if the file descriptors cannot be listed.
func hasOpenedDriver(task procfs.Proc) bool { return readDriverState(task, 0) == driverOpened }

// isSharedDescriptor reports whether descriptor refers to the same open file description in both tasks.
func isSharedDescriptor(tid, otherTID int, descriptor uintptr) bool {
	const kcmpFile = 0
	order, _, errno := unix.Syscall6(unix.SYS_KCMP, uintptr(tid), uintptr(otherTID), kcmpFile, descriptor, descriptor, 0)
	return errno == 0 && order == 0
}
