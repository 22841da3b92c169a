package event

import (
	"strings"
	"time"

	"github.com/roctap/roctap/agents"
)

// Recording is the first event of a stream. It describes the machine.
type Recording struct {
	Start     Time
	WallStart time.Time // the wall clock at Start, in UTC
	Node      Node
	Agents    []agents.Agent // has at least one CPU
	// SamplePeriod is the CPU time that one [Sample] represents. It is zero if sampling is disabled.
	SamplePeriod time.Duration
}

// Node identifies the machine, with the fields of uname(2) and the machine id.
type Node struct {
	Hostname      string
	MachineID     string
	KernelRelease string
	KernelVersion string
}

// ProcessID identifies a process within one stream. Unlike a PID it is never reused, and exec assigns a new one. Like every
// id in the stream, it starts at 1.
type ProcessID uint32

// Process is a traced program.
type Process struct {
	ID        ProcessID
	PID       int // in the tracer's PID namespace
	InnerPID  int // in the process's own PID namespace
	ParentPID int
	Name      string
	Command   string // the program or title and an interpreter's script; on request all arguments, with secrets masked
	Start     Time   // the time at which tracing of the process started

	// The workload to which the process belongs. Each field is empty if unknown. A process controls its own Rank, and
	// outside Slurm's cgroups also its Job.
	Container string // the container runtime's full id
	Pod       string // the Kubernetes UID
	Job       string // the Slurm job id
	Rank      string // in an MPI or torch.distributed job
}

// Title returns the title that p has set, or else its Name. The kernel truncates the name to 15 bytes, and a title need not change it.
// If the title changes later, the main thread is emitted again, with a new id and with the title as its name.
func (p *Process) Title() string {
	program, _, _ := strings.Cut(p.Command, " ")
	if strings.HasPrefix(program, p.Name) && !strings.Contains(program, "/") || strings.Contains(program, "::") {
		return program
	}
	return p.Name
}

// Exit reports that a process has exited or called exec. No later event refers to it, its threads or its counters.
type Exit struct {
	Process ProcessID
	Time    Time
}

// ThreadID identifies a thread within one stream. Unlike a TID it is never reused.
type ThreadID uint32

// ThreadWindow is the number of a process's most recently emitted threads that an event can refer to. A consumer may discard
// older ones. A thread that outlives thousands of later threads is emitted again, with a new id.
const ThreadWindow = 1 << 16

// Thread is a thread of a traced process.
type Thread struct {
	ID      ThreadID
	Process ProcessID
	TID     int // in the tracer's PID namespace
	Name    string
}
