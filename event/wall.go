package event

import "time"

// WallSample is a run of consecutive wall-clock samples of one thread that are equal in every other field. Wall-clock samples
// are taken whether or not the thread is running.
type WallSample struct {
	Thread ThreadID
	Stack  StackID
	// Start and End bound the time that the samples represent. Start may precede the watermark.
	Start, End Time
	Samples    uint32
	State      ThreadState
	IsOnCPU    bool // the thread was running or runnable
	// Function is the outermost HIP, HSA or RCCL function on the stack, traced or not, or empty.
	Function string
	// GPUState is the state of the process's GPUs that has the highest precedence. It is unknown if IsBackground is set.
	GPUState GPUState
	Ranges   *RangeStack
	// IsPrimary is set for exactly one thread of a process at any sampled time: the one that best explains what the process
	// is doing. The primary samples thus form one timeline, even if threads take turns.
	IsPrimary bool
	// IsBackground is set for a thread that sleeps, is not the main thread, and has not been seen to drive a GPU, such as an
	// idle worker of a pool.
	IsBackground bool
}

// Duration returns the time from Start to End.
func (s *WallSample) Duration() time.Duration { return s.End.Sub(s.Start) }

// ThreadState is what a thread is doing.
type ThreadState string

// The states of a thread. The first three apply on and off the CPU.
const (
	ThreadInCopy    ThreadState = "copy call"
	ThreadInWait    ThreadState = "wait" // a synchronizing call, or a query such as hipEventQuery
	ThreadInRuntime ThreadState = "runtime call"
	ThreadRunning   ThreadState = "running"
	ThreadOffCPU    ThreadState = "off-CPU"
)

// ThreadStates returns every [ThreadState] that this package declares.
func ThreadStates() []ThreadState {
	return []ThreadState{ThreadInCopy, ThreadInWait, ThreadInRuntime, ThreadRunning, ThreadOffCPU}
}
