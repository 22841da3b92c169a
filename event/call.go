package event

import (
	"time"

	"github.com/roctap/roctap/agents"
)

// CallID identifies a call within one stream. Ids are not emitted in order.
type CallID uint64

// Call is one call of a traced HIP, HSA or RCCL function.
type Call struct {
	ID CallID
	// Parent is the enclosing traced call, or zero. A parent may be emitted after its child.
	Parent   CallID
	Thread   ThreadID
	Stack    StackID // zero for a nested call that is not a copy
	Function string
	Role     Role
	Outcome  Outcome
	Status   int32 // the hipError_t or hsa_status_t; meaningless if the outcome is unknown
	Start    Time  // for RoleLaunch, when the packet was submitted
	End      Time  // the time of the return, which does not imply the end of the transfer; zero if not observed

	// IsCopy marks the one call that represents a copy in every total. That call succeeded, and its Bytes is known. The
	// calls that are nested in it are not marked.
	IsCopy   bool
	Bytes    Maybe[uint64]
	Src, Dst End
	Stream   Maybe[uint64] // the hipStream_t; HSA has none
	Declared Direction     // the direction that the caller specified
	// BatchSize is the number of recorded copies of an outermost batch call. It is set on that call, which is not itself a
	// copy, and on each of those copies. They are its children, and have its Function, Stack, Start and End. In a file of AMD's tools, a
	// call that the runtime split into several transfers is a batch of them.
	BatchSize uint32
	// Weight is set only for a copy, a fill or a wait. The other fields describe the one recorded call: see [Call.ComputeTotals].
	Weight Weight

	Ranges     *RangeStack // the ROCTx ranges that were open on the thread at Start
	Allocation *Allocation // set if Role is RoleAllocate or RoleFree
	Collective *Collective // set if Role is RoleCollective

	// The following fields are set only if IsCopy is true.
	Path     Path
	Transfer Transfer
	Machine  MachineState
}

// Direction returns the actual direction of the copy, derived from the memory kinds of Src and Dst.
func (c *Call) Direction() Direction { return DirectionOf(c.Src.Memory, c.Dst.Memory) }

// IsBatchElement reports whether the call is one of the copies that [Call.BatchSize] counts.
func (c *Call) IsBatchElement() bool { return c.BatchSize != 0 && c.IsCopy }

// TimeInCall returns the time from Start to End, or zero if End was not observed. For an element of a batch, it returns that
// time divided by BatchSize.
func (c *Call) TimeInCall() time.Duration {
	switch {
	case c.End == 0:
		return 0
	case c.IsBatchElement():
		return c.End.Sub(c.Start) / time.Duration(c.BatchSize)
	}
	return c.End.Sub(c.Start)
}

// Blocked returns the time for which the call blocked its thread. The time of a nested call is attributed to its parent,
// except that the time of a batch call is attributed to its elements.
func (c *Call) Blocked() time.Duration {
	if (c.Parent != 0 || c.BatchSize != 0) && !c.IsBatchElement() {
		return 0
	}
	return c.TimeInCall()
}

// Queued returns the part of [Call.Blocked] that is known to precede the transfer, which is mostly spent waiting for earlier
// GPU work. It returns zero if the timing is unknown, or if BatchSize exceeds 1.
func (c *Call) Queued() time.Duration {
	if c.Transfer.Timing == TimingUnknown || c.BatchSize > 1 {
		return 0
	}
	return min(max(c.Transfer.Start.Sub(c.Start), 0), c.Blocked())
}

// End is an endpoint of a copy: its source or its destination.
type End struct {
	Address uint64 // the handle for an array or a symbol; zero for a file, an indirect endpoint and a batch call
	Memory  Memory
	// MemoryEvidence is the basis for classifying Memory as host or device memory.
	MemoryEvidence Evidence
	GPU            Maybe[agents.ID] // known only for device memory
	GPUEvidence    Evidence
}

// Transfer is the interval in which a copy's data was transferred, as opposed to the interval of its call. Start and End are
// zero if Timing is unknown.
type Transfer struct {
	Start, End Time
	Timing     Timing
}

// Duration returns the time from Start to End. Its accuracy depends on Timing.
func (t Transfer) Duration() time.Duration { return t.End.Sub(t.Start) }

// MachineState is the state of the CPU and the GPU at the start of a copy.
type MachineState struct {
	CPU            Maybe[uint16]
	CPUMHz         Maybe[uint16]
	GPUBusyPercent Maybe[uint16]
	GPUMHz         Maybe[uint16]
}

// Completion provides the transfer of a copy that was emitted before it finished.
type Completion struct {
	Call     CallID
	Transfer Transfer
}

// ShortWaits aggregates a thread's successful waits that were too short to be emitted as a [Call] each.
type ShortWaits struct {
	Thread     ThreadID
	Function   string
	Start, End Time // the start of the first wait and the end of the last
	Calls      uint64
	Blocked    time.Duration
	Ranges     *RangeStack
	Weight     Weight // of each wait: see [ShortWaits.ComputeTotals]
}
