package target

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/event"
)

// findLiveTask returns a thread of p that has not exited, preferring the main thread. Once the main thread has exited,
// its /proc directory shows no memory and no files.
func (p *Process) findLiveTask() (procfs.Proc, error) {
	if hasAddressSpace(p.PID) {
		return procfs.NewProc(p.PID)
	}
	tasks, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", p.PID))
	for _, task := range tasks {
		if tid, _ := strconv.Atoi(task.Name()); hasAddressSpace(tid) {
			return procfs.NewProc(tid)
		}
	}
	return procfs.Proc{}, fmt.Errorf("process %d has no threads: %w", p.PID, cmp.Or(err, os.ErrNotExist))
}

// hasAddressSpace reports whether the task tid exists, has not exited and is not a kernel thread.
func hasAddressSpace(tid int) bool {
	_, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", tid))
	return !os.IsNotExist(err)
}

// isNotFound reports whether err means that a process, or one of its entries in /proc, no longer exists.
func isNotFound(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) }

// readDescription returns description, completed from /proc through task. A field that cannot be read keeps the value
// that BPF reported.
func readDescription(description event.Process, task procfs.Proc, options *Options) event.Process {
	if mainThread, err := procfs.NewProc(description.PID); err == nil {
		if stat, err := mainThread.Stat(); err == nil {
			description.Name, description.ParentPID = stat.Comm, cmp.Or(description.ParentPID, stat.PPID)
		}
		if status, err := mainThread.NewStatus(); err == nil && len(status.NSpids) > 0 {
			description.InnerPID = int(status.NSpids[len(status.NSpids)-1])
		}
	}
	ReadOwner(&description, task.PID)
	command := readCommandLine(task.PID, options.StoreArguments)
	if !strings.Contains(command, description.Name) { // otherwise it is the name of the program or script, which may contain spaces
		description.Name = options.redactTaskName(description.Name)
	}
	description.Command = cmp.Or(command, description.Name)
	return description
}

// trimDeletedSuffix returns filePath without the suffix that /proc appends to the path of an unlinked file.
func trimDeletedSuffix(filePath string) string { return strings.TrimSuffix(filePath, " (deleted)") }
