package target

import (
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/objfile"
	"github.com/roctap/roctap/internal/probe"
)

// remapPollInterval is the time between checks of the text of a process's traced libraries. No tracepoint reports a remapping.
const remapPollInterval = 250 * time.Millisecond

// remapState is the state with which a [processWorker] detects remapped text.
type remapState struct {
	remappedTexts      []RemappedText // as of the last read of the mappings
	textPaths          []string       // the symlink targets in map_files of the traced libraries' text, as of the last poll
	hugePageLoaderPath string         // empty unless the process has mapped a huge-page loader
	isLoaderFinished   bool           // that loader's constructor has run
}

// updateRemappedText finds the remapped libraries among procMaps, which are those of task. It removes the breakpoints
// that were copied with them, and queues a notice for each new one.
func (w *processWorker) updateRemappedText(task procfs.Proc, procMaps []*procfs.ProcMap) {
	w.remappedTexts = findRemappedText(task.PID, procMaps, func(procMap *procfs.ProcMap) (*objfile.Object, bool) {
		return w.acquireFile(task, procMap)
	})
	for _, remapped := range w.remappedTexts {
		if remapped.HasBreakpoints && w.removeCopiedBreakpoints(remapped) == nil {
			remapped.HasBreakpoints = false
		}
		if key := fmt.Sprint("remapped ", remapped.Library.ID, remapped.HasBreakpoints); !w.reportedNotices[key] {
			w.reportedNotices[key] = true
			w.tracker.addGap(w.Process, event.NoticeGap, "%v", remapped)
		}
	}
}

// isRemapped reports whether the site of uprobe in l is in remapped text.
func (w *processWorker) isRemapped(l *library, uprobe probe.Uprobe) bool {
	return slices.ContainsFunc(w.remappedTexts, func(r RemappedText) bool { return r.Library == l.file && r.containsUprobe(uprobe) })
}

// hasTextChanged reports whether the mappings of the traced libraries' text may have changed since the last call. Each costs
// one readlink, which fails unless a file is mapped at exactly that range; reading all mappings can take milliseconds.
func (w *processWorker) hasTextChanged() bool {
	task, err := w.findLiveTask()
	if err != nil {
		return false
	}
	var paths []string
	for _, m := range w.addressSpace.Load().mappings {
		if m.unmappedAt == 0 && w.findLibrary(m.file) != nil {
			path, _ := os.Readlink(fmt.Sprintf("/proc/%d/map_files/%x-%x", task.PID, m.start, m.end))
			paths = append(paths, path)
		}
	}
	hasChanged := !slices.Equal(paths, w.textPaths)
	w.textPaths = paths
	return hasChanged
}
