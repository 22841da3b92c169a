package probe

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// linkUpdateNice is the nice value of a thread that attaches or detaches uprobes. It differs from that of a boost in package hold,
// which restores only its own.
const linkUpdateNice = -19

// runAtHighPriority calls updateLink at linkUpdateNice, if CAP_SYS_NICE permits. The kernel holds a lock that every fork needs
// while it inserts or removes a breakpoint, so on a busy CPU a preemption of this thread would delay all forks on the host.
func runAtHighPriority(updateLink func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	attributes, err := unix.SchedGetAttr(0, 0)
	if err == nil && attributes.Nice > linkUpdateNice && unix.Setpriority(unix.PRIO_PROCESS, 0, linkUpdateNice) == nil {
		defer func() { _ = unix.Setpriority(unix.PRIO_PROCESS, 0, int(attributes.Nice)) }() // lowering needs no privilege
	}
	updateLink()
}
