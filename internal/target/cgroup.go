package target

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
)

// resolveCgroupPath returns the directory of cgroup, which is either a directory or a path relative to the root of the
// hierarchy, as /proc/PID/cgroup shows it.
func resolveCgroupPath(cgroup string) (string, error) {
	relativePath := strings.TrimPrefix(cgroup, "0::")
	for _, path := range []string{cgroup, filepath.Join("/sys/fs/cgroup", relativePath), filepath.Join("/sys/fs/cgroup/unified", relativePath)} {
		if _, err := os.Stat(filepath.Join(path, "cgroup.procs")); err == nil {
			return filepath.EvalSymlinks(path)
		}
	}
	return "", fmt.Errorf("%s is not a cgroup: specify a directory under /sys/fs/cgroup, or a path from /proc/PID/cgroup", cgroup)
}

// addCgroupProcesses adds each process in the selected cgroup as a target. Under cgroup v2, it also configures BPF to
// add each process that calls exec there.
func (t *Tracker) addCgroupProcesses() error {
	directory, err := os.Open(t.selection.Cgroup)
	if err != nil {
		return err
	}
	defer directory.Close()
	var filesystem unix.Statfs_t
	if err := unix.Fstatfs(int(directory.Fd()), &filesystem); err != nil {
		return err
	}
	if filesystem.Type == unix.CGROUP2_SUPER_MAGIC {
		if err := t.probes.SetCgroup(directory); err != nil {
			return fmt.Errorf("trace cgroup %s: %w", t.selection.Cgroup, err)
		}
	}
	t.pollCgroup()
	return nil
}

// pollCgroup adds the processes that were moved into the selected cgroup, and removes those that were moved out.
func (t *Tracker) pollCgroup() {
	previousTargets := t.ListRunningProcesses()
	memberPIDs := readCgroupPIDs(t.selection.Cgroup)
	for pid := range memberPIDs {
		if _, err := t.addRunningProcess(pid, true); err != nil {
			t.notices.addGap(event.NoticeGap, "%v", err)
		}
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	for _, p := range previousTargets {
		// A single poll can miss a process that is migrating between two descendants of the cgroup.
		if p.cgroupAbsenceCount++; memberPIDs[p.PID] {
			p.cgroupAbsenceCount = 0
		} else if p.cgroupAbsenceCount > 1 {
			t.probes.RemoveTarget(p.PID, p.ID)
			t.endProcess(p, ktime.Now())
		}
	}
}

// readCgroupPIDs returns the set of PIDs in the cgroup at rootDirectory and in its descendants.
func readCgroupPIDs(rootDirectory string) map[int]bool {
	pids := map[int]bool{}
	// Errors are ignored, because cgroups are removed as their processes exit.
	_ = filepath.WalkDir(rootDirectory, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			contents, _ := os.ReadFile(filepath.Join(path, "cgroup.procs"))
			for field := range strings.FieldsSeq(string(contents)) {
				if pid, _ := strconv.Atoi(field); pid > 0 {
					pids[pid] = true
				}
			}
		}
		return nil
	})
	return pids
}
