package event

import (
	"slices"
	"strings"
	"time"

	"github.com/roctap/roctap/agents"
)

// GPUState is what a GPU is doing for one process. If several states apply at once, the first in [GPUStates] is chosen.
type GPUState string

// The states of a GPU.
const (
	GPUKernel     GPUState = "kernel"
	GPUCollective GPUState = "collective" // one of RCCL's kernels, which includes its wait for the other ranks
	GPUCopy       GPUState = "copy"       // a copy engine's transfer, or one of the runtime's blit kernels
	GPUUnknown    GPUState = ""
	GPUIdle       GPUState = "idle"
)

// GPUStates returns every [GPUState] that this package declares, in order of precedence.
func GPUStates() []GPUState {
	return []GPUState{GPUKernel, GPUCollective, GPUCopy, GPUUnknown, GPUIdle}
}

func (s GPUState) String() string { return formatOrUnknown(s) }

// GPUActivity is one process's use of one GPU in an interval, which is usually a fraction of a second. The intervals of one
// process and GPU do not overlap, and arrive in order. Time that no interval covers is unknown.
type GPUActivity struct {
	Process    ProcessID
	GPU        Maybe[agents.ID]
	Start, End Time
	// Samples is the number of reads of the queues from which the times are estimated. A sample attributes its time to the
	// oldest packet that has not been retired, which does not imply that the packet is running.
	Samples uint32
	// IsMeasured is set if the times are derived from the GPU's timestamps, as in a file of AMD's tools. Samples is then zero.
	IsMeasured bool
	Times      GPUTimes // sums to the length of the interval
	Kernels    []KernelActivity
}

// GPUTimes divides a GPU's time among its states. Time in which several queues are busy counts once.
type GPUTimes struct {
	Kernel, Collective, Copy, Unknown, Idle time.Duration
}

// Get returns the time in state.
func (t GPUTimes) Get(state GPUState) time.Duration { return *t.getField(state) }

// Add adds duration to the time in state.
func (t *GPUTimes) Add(state GPUState, duration time.Duration) { *t.getField(state) += duration }

// Total returns the sum of the times in all states.
func (t GPUTimes) Total() time.Duration { return t.Kernel + t.Collective + t.Copy + t.Unknown + t.Idle }

func (t *GPUTimes) getField(state GPUState) *time.Duration {
	switch state {
	case GPUKernel:
		return &t.Kernel
	case GPUCollective:
		return &t.Collective
	case GPUCopy:
		return &t.Copy
	case GPUIdle:
		return &t.Idle
	default:
		return &t.Unknown
	}
}

// KernelActivity is the share of one kernel, launched from one stack, in a [GPUActivity].
type KernelActivity struct {
	Kernel Kernel
	// Stack is the stack of the launches. It is zero unless launches are probed, and if IsAmbiguous is set.
	Stack StackID
	// IsAmbiguous is set if launches are probed, but these dispatches cannot be attributed to a single launch.
	IsAmbiguous bool
	Dispatches  uint64 // exact; counted in the interval in which they were enqueued
	Samples     uint32
	Time        time.Duration // kernels that are at the heads of several queues share the time of a sample equally
}

// Kernel identifies a GPU function. The zero value is an unknown kernel.
type Kernel struct {
	Name       string   // demangled, with its parameters
	Symbol     string   // mangled, without the suffix ".kd"
	CodeObject string   // the URI of the code object
	State      GPUState // the GPU's state while the kernel runs
}

// ClassifyKernel returns the [Kernel.State] that a kernel's demangled name implies.
func ClassifyKernel(name string) GPUState {
	hasPrefix := func(prefix string) bool { return strings.HasPrefix(strings.TrimPrefix(name, "void "), prefix) }
	switch {
	case slices.ContainsFunc([]string{"__amd_rocclr_copy", "__amd_rocclr_fill"}, hasPrefix):
		return GPUCopy
	case slices.ContainsFunc([]string{"nccl", "rccl", "msccl"}, hasPrefix):
		return GPUCollective
	}
	return GPUKernel
}

// The names under which outputs show an unknown [Kernel], and the caller of a [KernelActivity] that is ambiguous.
const (
	UnknownKernelName   = "[unknown kernel]"
	AmbiguousLaunchName = "[ambiguous launch]"
)
