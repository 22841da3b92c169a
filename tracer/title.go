package tracer

import (
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/probe"
)

// maxTitleReads bounds the reads of one process's title, since Ray changes it for each task.
const maxTitleReads = 32

// updateTitle updates p.title if identity is the main thread of p and its task name has changed. It reports whether p.title changed.
// A process is defined only once, so a new definition of its main thread carries the title.
func (m *merger) updateTitle(p *process, identity *probe.Thread) (hasChanged bool) {
	if int(identity.Tid) != p.PID || identity.Name == p.mainThread.Name || p.titleReadCount == maxTitleReads {
		return false
	}
	p.mainThread = *identity
	if p.titleReadCount == 0 && probe.TaskName(identity.Name) == p.WaitForDescription().Name {
		return false
	}
	p.titleReadCount++
	title := m.targets.ReadTitle(p.Process, ktime.Now())
	if hasChanged = title != "" && title != p.title; hasChanged {
		p.title = title
	}
	return hasChanged
}
