package target

import (
	"fmt"
	"os"
	"regexp"
	"strings"
)

// taskNameArgumentsPattern matches the part of a task name that may hold arguments. setproctitle copies the first 15 bytes
// of a title to the task name, and threads and children inherit it.
var taskNameArgumentsPattern = regexp.MustCompile(`(?s)(?::?[ \t=]|\b[(\[,]|://).*`)

// redactTaskName returns name without the part that may hold arguments, unless o.StoreArguments is set.
func (o *Options) redactTaskName(name string) string {
	if o.StoreArguments {
		return name
	}
	return taskNameArgumentsPattern.ReplaceAllString(name, "")
}

// RedactThreadName returns the name to store for a thread of p whose task name is name. A name that the thread was given,
// such as "NCCL Service 0", is kept whole. One that may be the title of p is stored without its arguments.
func (t *Tracker) RedactThreadName(p *Process, name string) string {
	redactedName := t.options.redactTaskName(name)
	if redactedName == name || name == p.name() {
		return name
	}
	mainThreadName, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", p.PID))
	if err != nil || strings.HasPrefix(string(mainThreadName), redactedName) || t.probes.LookupProcessID(p.PID) != p.ID {
		return redactedName
	}
	return name
}
