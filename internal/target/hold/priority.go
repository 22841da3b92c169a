package hold

import (
	"os"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/event"
)

const (
	minNice = -20
	// boostInterval is the time between searches for new threads of the tracer, while its priority is raised.
	boostInterval = 5 * time.Millisecond
)

// raiseHelperPriority makes every thread of this process preempt the targets, if that is permitted. The Go runtime's other
// threads need it too, since a goroutine can wait for them.
func raiseHelperPriority() {
	threads, _ := procfs.AllThreads(os.Getpid())
	for _, thread := range threads {
		if unix.SchedSetAttr(thread.PID, &unix.SchedAttr{Policy: unix.SCHED_RR, Priority: 1}, 0) != nil {
			_ = unix.Setpriority(unix.PRIO_PROCESS, thread.PID, minNice) // a cgroup may have no real-time budget
		}
	}
}

// tracerPriority raises the priority of the tracer while threads are held. Otherwise the ranks that have been released
// would starve the workers that attach uprobes to the others. Without CAP_SYS_NICE it has no effect.
type tracerPriority struct {
	pid           int
	originalNice  int32
	lastBoostTime event.Time // zero unless the priority is raised
}

// newTracerPriority returns the priority of the process pid, whose nice value is that of the calling thread.
func newTracerPriority(pid int) tracerPriority {
	priority := tracerPriority{pid: pid}
	if attributes, err := unix.SchedGetAttr(0, 0); err == nil {
		priority.originalNice = attributes.Nice
	}
	return priority
}

// setBoosted raises or restores the priority at the time now.
func (p *tracerPriority) setBoosted(isBoosted bool, now event.Time) {
	switch {
	case isBoosted && now.Sub(p.lastBoostTime) > boostInterval:
		p.lastBoostTime = now
		p.replaceAttributes(unix.SchedAttr{Nice: p.originalNice}, getBoostedAttributes())
	case !isBoosted && p.lastBoostTime != 0:
		p.lastBoostTime = 0
		p.restoreNice()
	}
}

// getBoostedAttributes returns the attributes of a boosted thread. The flag keeps child processes from inheriting the nice value,
// and distinguishes the thread from one that the importing program has set to [minNice].
func getBoostedAttributes() unix.SchedAttr {
	return unix.SchedAttr{Nice: minNice, Flags: unix.SCHED_FLAG_RESET_ON_FORK}
}

func (p *tracerPriority) restoreNice() {
	p.replaceAttributes(getBoostedAttributes(), unix.SchedAttr{Nice: p.originalNice})
}

// replaceAttributes sets newAttributes on each thread that has the policy, nice value and flags of oldAttributes.
func (p *tracerPriority) replaceAttributes(oldAttributes, newAttributes unix.SchedAttr) {
	threads, _ := procfs.AllThreads(p.pid) // empty if the tracer has exited
	for _, thread := range threads {
		attributes, err := unix.SchedGetAttr(thread.PID, 0)
		if err == nil && attributes.Policy == oldAttributes.Policy && attributes.Nice == oldAttributes.Nice && attributes.Flags == oldAttributes.Flags {
			_ = unix.SchedSetAttr(thread.PID, &newAttributes, 0)
		}
	}
}
