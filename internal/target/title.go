package target

import (
	"github.com/roctap/roctap/event"
)

// ReadTitle returns the current name of p, or the title in its command line if the name is a truncated form of that. It returns "" if
// p has ended, or if the read does not finish by the deadline of an event at timestamp.
func (t *Tracker) ReadTitle(p *Process, timestamp event.Time) string {
	var description event.Process
	readFromProcfs := func() {
		if task, err := p.findLiveTask(); err == nil {
			description = readDescription(event.Process{PID: p.PID}, task, &t.options)
		}
	}
	if !p.RunWithDeadline(timestamp, readFromProcfs) || t.probes.LookupProcessID(p.PID) != p.ID {
		return ""
	}
	return description.Title()
}
