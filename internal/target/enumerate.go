package target

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
)

// addSelectedProcesses makes a target of each selected process that is already running, and of its descendants.
func (t *Tracker) addSelectedProcesses() error {
	switch {
	case t.selection.Cgroup != "":
		return t.addCgroupProcesses()
	case t.selection.Command != nil:
		return nil
	}
	for _, pid := range t.selection.PIDs {
		if _, err := t.addRunningProcess(pid, true); err != nil {
			return err
		}
	}
	// BPF adds the children that targets fork from now on. Repeat the enumeration until it finds no earlier child.
	for hasNewTarget := true; hasNewTarget; {
		procs, err := procfs.AllProcs()
		if err != nil {
			return err
		}
		hasNewTarget = false
		for _, proc := range procs {
			if t.probes.LookupProcessID(proc.PID) != 0 {
				continue
			}
			const kernelThreadFlag = 0x200000 // PF_KTHREAD
			stat, err := proc.Stat()
			if err != nil || stat.Flags&kernelThreadFlag != 0 || !t.selection.All && t.probes.LookupProcessID(stat.PPID) == 0 {
				continue
			}
			isNew, err := t.addRunningProcess(proc.PID, false)
			if err != nil {
				return err
			}
			hasNewTarget = hasNewTarget || isNew
		}
	}
	return nil
}

// addRunningProcess makes a target of the running process pid, and reports whether it is a new target. isRoot is true
// if the user selected the process or its cgroup.
func (t *Tracker) addRunningProcess(pid int, isRoot bool) (isNew bool, err error) {
	if pid == os.Getpid() {
		return false, nil
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	id, isNew, err := t.probes.AddTarget(pid)
	if !isNew {
		return false, err
	}
	p := newProcess(id, event.Process{PID: pid, Start: ktime.Now()})
	if _, err := p.findLiveTask(); errors.Is(err, fs.ErrNotExist) {
		t.probes.RemoveTarget(pid, id) // it exited before it became a target, so BPF sends no exit record
		if isRoot && t.selection.Cgroup == "" {
			return false, fmt.Errorf("process %d has exited, or is a kernel thread", pid)
		}
		return false, nil
	}
	p.isRoot = isRoot
	if !slices.Contains(t.selection.PIDs, pid) {
		p.deferAttachment(readForkParentPID(pid))
	}
	t.addProcess(p, processOrigin{predatesTracing: !t.isTracing.Load()})
	return true, nil
}
