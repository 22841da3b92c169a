// Package dump takes one snapshot of the threads and the GPU queues of running processes, and groups identical stacks.
// It attaches no probe.
package dump

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/roctap/roctap/event"
)

// Snapshot is the state of the selected processes. Its JSON keys are documented in docs/commands/dump.md.
type Snapshot struct {
	Time      time.Time `json:"time"`
	Processes []Process `json:"processes"` // by job, rank and PID
	Stacks    []Stack   `json:"stacks"`    // the most informative first
	Notices   []string  `json:"notices"`
}

// Process is one process of a [Snapshot].
type Process struct {
	PID       int      `json:"pid"`
	Name      string   `json:"name"`
	Command   string   `json:"command"`
	Job       string   `json:"job,omitempty"`
	Rank      string   `json:"rank,omitempty"`
	UsesROCm  bool     `json:"uses_rocm"`
	IsBlocked bool     `json:"is_blocked"` // a read of its memory or files timed out, so its threads have no stacks
	Threads   []Thread `json:"threads"`    // the main thread first, then by TID
	Queues    []Queue  `json:"queues"`
	// QueueError is why Queues is incomplete, or empty.
	QueueError string `json:"queue_error,omitempty"`
}

// Thread is one thread of a [Process].
type Thread struct {
	TID   int    `json:"tid"`
	Name  string `json:"name"`
	State string `json:"state"` // the scheduler's
	// Function is the outermost HIP, HSA or RCCL function on the stack, or empty.
	Function        string `json:"function,omitempty"`
	IsRuntimeThread bool   `json:"is_runtime_thread"` // one of those libraries started it
	StackID         int    `json:"stack"`
	// InnerFrames are the callees of the innermost frame of the thread's [Stack], innermost first.
	InnerFrames []Frame `json:"inner_frames"`

	frames []event.Frame // the whole stack, innermost first
}

// Stack is a stack that one or more threads share.
type Stack struct {
	ID          int     `json:"id"` // its position in [Snapshot.Stacks], from 1
	ThreadCount int     `json:"thread_count"`
	PIDs        []int   `json:"pids"`
	Frames      []Frame `json:"frames"` // innermost first

	members   []member
	relevance relevance // the highest of its members
}

// member is a thread that has a [Stack].
type member struct {
	process *Process
	thread  *Thread
}

// Frame is one function of a stack.
type Frame struct {
	Function string `json:"function"`
	File     string `json:"file,omitempty"`
	Line     int    `json:"line,omitempty"`
	Module   string `json:"module,omitempty"`
	IsPython bool   `json:"is_python,omitempty"`
}

func convertFrames(frames []event.Frame) []Frame {
	converted := make([]Frame, len(frames))
	for i, frame := range frames {
		converted[i] = Frame{frame.Function, frame.File, frame.Line, frame.Module.Path, frame.Kind == event.PythonFrame}
	}
	return converted
}

// formatSchedulerState returns the name of a task state of the kernel.
func formatSchedulerState(state uint32) string {
	const interruptible, uninterruptible, stopped, traced, frozen = 0x1, 0x2, 0x4, 0x8, 0x8000
	switch {
	case state == 0:
		return "running"
	case state&(stopped|traced|frozen) != 0:
		return "stopped"
	case state&uninterruptible != 0:
		return "uninterruptible"
	case state&interruptible != 0:
		return "sleeping"
	}
	return "running" // it is being woken
}

// newSnapshot sorts processes and their threads, and groups the stacks.
func newSnapshot(timestamp time.Time, processes []Process, notices []string) *Snapshot {
	slices.SortFunc(processes, func(first, second Process) int {
		return cmp.Or(cmp.Compare(first.Job, second.Job), cmp.Compare(parseRank(first.Rank), parseRank(second.Rank)), cmp.Compare(first.PID, second.PID))
	})
	for _, process := range processes {
		getSortKey := func(thread Thread) int {
			if thread.TID == process.PID {
				return 0
			}
			return thread.TID
		}
		slices.SortFunc(process.Threads, func(first, second Thread) int { return cmp.Compare(getSortKey(first), getSortKey(second)) })
	}
	return &Snapshot{Time: timestamp, Processes: processes, Stacks: groupStacks(processes), Notices: notices}
}

// parseRank returns the number in rank, or -1 if it is not a number.
func parseRank(rank string) int {
	number, err := strconv.ParseUint(rank, 10, 31)
	if err != nil {
		return -1
	}
	return int(number)
}
