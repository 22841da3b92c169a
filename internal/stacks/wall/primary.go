package wall

import (
	"cmp"
	"strings"

	"github.com/roctap/roctap/internal/probe"
)

// priority is how well a thread's sample explains what its process is doing.
type priority int

// The priorities, in ascending order. A driver is a thread that has been seen in a runtime call other than a query.
const (
	priorityHelper priority = iota // a thread of a runtime, or a watchdog
	priorityOther
	priorityMain
	priorityPoller // in a query, but no driver
	prioritySleepingDriver
	priorityRunningDriver
	priorityInCall
)

// hasHelperName reports whether identity names a watchdog or proxy thread of PyTorch or RCCL.
func hasHelperName(identity *probe.Thread) bool {
	name := probe.TaskName(identity.Name)
	return strings.HasPrefix(name, "pt_nccl_") || strings.HasPrefix(name, "NCCL ")
}

// classifySample updates what is known of t's role from t.sample.
func (t *thread) classifySample() {
	call := &t.sample.Stack.Call
	t.isHelper = !t.isMain && (t.isHelper || call.IsRuntimeThread || hasHelperName(&t.sample.Identity))
	t.isDriver = t.isDriver || call.State != "" && (!call.IsQuery || t.isMain)
}

func (t *thread) computePriority() priority {
	switch isInCall := t.sample.Stack.Call.State != ""; {
	case t.isHelper:
		return priorityHelper
	case t.isDriver && isInCall:
		return priorityInCall
	case t.isDriver && t.sample.IsOnCPU():
		return priorityRunningDriver
	case t.isDriver:
		return prioritySleepingDriver
	case isInCall:
		return priorityPoller
	case t.isMain:
		return priorityMain
	}
	return priorityOther
}

// isBackground reports whether t is an idle thread that has no bearing on the GPUs.
func (t *thread) isBackground() bool {
	return !t.sample.IsOnCPU() && !t.isMain && t.computePriority() <= priorityOther
}

// compareThreads returns a positive number if first explains its process better than second. Among sleeping threads, the
// one that was active last wins: the others were already waiting for it. A thread that wakes periodically and sleeps in the
// same stack is not active.
func compareThreads(first, second *thread) int {
	if order := cmp.Compare(first.computePriority(), second.computePriority()); order != 0 {
		return order
	}
	return cmp.Or(
		cmp.Compare(first.activityTime, second.activityTime),
		compareBools(first.isMain, second.isMain),
		cmp.Compare(second.sample.Identity.Tid, first.sample.Identity.Tid),
	)
}

func compareBools(first, second bool) int {
	switch {
	case first == second:
		return 0
	case first:
		return 1
	}
	return -1
}
