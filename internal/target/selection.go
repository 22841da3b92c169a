package target

import (
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/prometheus/procfs"
)

// Selection specifies the processes to trace. Exactly one field must be set.
type Selection struct {
	PIDs    []int     // running processes, with their descendants
	All     bool      // every process in roctap's PID namespace
	Cgroup  string    // the processes in this cgroup and in those below it
	Command *exec.Cmd // a command for [Tracker.LaunchCommand] to start, with its descendants
}

// Validate returns an error if s is invalid. Otherwise it normalizes s: thread ids become PIDs, and the cgroup becomes a
// directory path without symbolic links.
func (s *Selection) Validate() (err error) {
	setFieldCount := 0
	for _, isSet := range []bool{len(s.PIDs) > 0, s.All, s.Cgroup != "", s.Command != nil} {
		if isSet {
			setFieldCount++
		}
	}
	switch {
	case setFieldCount != 1:
		return errors.New("specify exactly one kind of target: PIDs, all processes, a cgroup or a command")
	case s.Command != nil:
		return s.Command.Err
	case s.Cgroup != "":
		s.Cgroup, err = resolveCgroupPath(s.Cgroup)
		return err
	}
	s.PIDs, err = resolvePIDs(s.PIDs)
	return err
}

// resolvePIDs returns the PID of the process of each task in tids. It accepts any thread's id, because top and perf
// show those.
func resolvePIDs(tids []int) (pids []int, err error) {
	for _, tid := range tids {
		task, err := procfs.NewProc(tid)
		if err != nil {
			return nil, fmt.Errorf("no process has PID %d: check it with ps, and specify the PID in roctap's "+
				"PID namespace, not in a container's", tid)
		}
		status, err := task.NewStatus()
		if err != nil {
			return nil, fmt.Errorf("read the status of process %d: %w", tid, err)
		}
		if status.TGID == os.Getpid() {
			return nil, fmt.Errorf("PID %d belongs to roctap itself", tid)
		}
		pids = append(pids, status.TGID)
	}
	return pids, nil
}
