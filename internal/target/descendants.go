package target

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/roctap/roctap/event"
)

const (
	// waitReportDelay is the duration of a wait for descendants after which it is reported. Helpers such as Python's
	// resource tracker exit just after their parent, and need no message.
	waitReportDelay = 500 * time.Millisecond
	// maxListedDescendants is the number of processes that a message names. Further ones are only counted.
	maxListedDescendants = 8
)

// isWaitingForDescendants reports whether the root processes have ended, and no running process has loaded ROCm.
// The caller must hold t.mutex.
func (t *Tracker) isWaitingForDescendants() bool {
	// A cgroup can be created before its job starts, so an empty one ends tracing only after it has had a process.
	if t.selection.All || !t.isTracing.Load() || t.isDone || t.lastJobEndTime.IsZero() {
		return false
	}
	for _, p := range t.runningByPID {
		if p.isRoot || p.UsesROCm() {
			return false
		}
	}
	return true
}

// updateDoneState closes t.done if every root process has ended, and either no descendant is running, or none has loaded
// ROCm within [Options.DescendantTimeout]. The caller must hold t.mutex.
func (t *Tracker) updateDoneState() {
	if t.isWaitingForDescendants() && (len(t.runningByPID) == 0 || time.Since(t.lastJobEndTime) > t.options.DescendantTimeout) {
		t.isDone = true
		close(t.done)
	}
}

// reportDescendantWait calls [Options.OnDescendantWait] when a wait has lasted [waitReportDelay], and when that wait ends.
func (t *Tracker) reportDescendantWait() {
	message := ""
	t.mutex.Lock()
	isWaiting := t.isWaitingForDescendants() && time.Since(t.lastJobEndTime) > waitReportDelay
	hasChanged := isWaiting != t.isWaitReported
	if t.isWaitReported = isWaiting; isWaiting && hasChanged {
		descendants := slices.Collect(maps.Values(t.runningByPID))
		message = fmt.Sprintf("waiting up to %v for %s to load ROCm or exit: %s",
			t.options.DescendantTimeout, english.Plural(len(descendants), "descendant", ""), formatProcessList(descendants))
	}
	t.mutex.Unlock()
	if hasChanged && t.options.OnDescendantWait != nil {
		t.options.OnDescendantWait(message)
	}
}

// ReportRunningDescendants queues a notice that names the descendants that are still running, if any. The caller calls
// it once, when tracing has ended.
func (t *Tracker) ReportRunningDescendants() {
	if t.selection.All {
		return
	}
	t.lifecycleConsumer.Sync()
	t.mutex.Lock()
	defer t.mutex.Unlock()
	descendants := slices.DeleteFunc(slices.Collect(maps.Values(t.runningByPID)), func(p *Process) bool { return p.isRoot })
	if len(descendants) == 0 {
		return
	}
	var notice event.Notice
	// A recording of an attached process that is still running covers a chosen interval, and is complete for it.
	if hasRunningRoot := len(descendants) < len(t.runningByPID); t.selection.Command != nil || !hasRunningRoot {
		notice.Kind = event.NoticeTruncated
	}
	t.notices.enqueue(notice, "tracing ended with %s still running: %s",
		english.Plural(len(descendants), "descendant", ""), formatProcessList(descendants))
}

// formatProcessList returns the PIDs and names of up to [maxListedDescendants] of processes, and the count of the others.
// It sorts processes by start time.
func formatProcessList(processes []*Process) string {
	slices.SortFunc(processes, func(a, b *Process) int {
		return cmp.Or(cmp.Compare(a.startTime, b.startTime), cmp.Compare(a.PID, b.PID))
	})
	var descriptions []string
	for _, p := range processes[:min(len(processes), maxListedDescendants)] {
		descriptions = append(descriptions, fmt.Sprintf("%d (%s)", p.PID, p.name()))
	}
	if omittedCount := len(processes) - len(descriptions); omittedCount > 0 {
		descriptions = append(descriptions, fmt.Sprintf("and %d more", omittedCount))
	}
	return strings.Join(descriptions, ", ")
}
