package rocpd

import (
	"encoding/json"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
)

// The JSON keys in this file define the format, like those in format.go. The records up to frameRecord are rows of
// rocpd_string, and the others are extdata.

// regionAttributes is the fields that many regions share, and that are therefore stored once.
type regionAttributes struct {
	commonAttributes
	operationAttributes
}

type commonAttributes struct {
	Thread     event.ThreadID     `json:"thread"`
	IsSample   bool               `json:"is_sample,omitempty"`
	Expanded   bool               `json:"expanded,omitempty"` // the region ends at the sample time, and follows one region per caller
	IsCopy     bool               `json:"is_copy,omitempty"`
	EndUnknown bool               `json:"end_unknown,omitempty"`
	Function   string             `json:"function,omitempty"`
	Role       event.Role         `json:"role,omitempty"`
	Outcome    event.Outcome      `json:"outcome,omitempty"`
	Status     int32              `json:"status,omitempty"`
	Src        endpointAttributes `json:"src,omitzero"`
	Dst        endpointAttributes `json:"dst,omitzero"`
	Stream     maybe[uint64]      `json:"stream,omitzero"`
	Declared   event.Direction    `json:"declared,omitempty"`
	Path       event.Path         `json:"path,omitempty"`
	BatchSize  uint32             `json:"batch_size,omitempty"`
	Weight     event.Weight       `json:"estimated_calls,omitempty"`
}

// operationAttributes is zero for copies, waits and samples.
type operationAttributes struct {
	RangeKind  event.RangeKind             `json:"range_kind,omitempty"` // set for a ROCTx range or mark
	Allocation maybe[allocationAttributes] `json:"allocation,omitzero"`
	Collective maybe[collectiveAttributes] `json:"collective,omitzero"`
}

type allocationAttributes struct {
	Kind event.AllocationKind `json:"kind,omitempty"`
	GPU  maybe[agents.ID]     `json:"gpu,omitzero"`
}

type collectiveAttributes struct {
	DataType       string        `json:"data_type,omitempty"`
	Communicator   maybe[uint64] `json:"communicator,omitzero"`
	Rank           maybe[int]    `json:"rank,omitzero"`
	RankCount      maybe[int]    `json:"rank_count,omitzero"`
	IsPointToPoint bool          `json:"is_point_to_point,omitempty"`
	Peer           maybe[int]    `json:"peer,omitzero"`
}

// wallAttributes is the fields that many wall-clock samples share.
type wallAttributes struct {
	Thread       event.ThreadID    `json:"thread"`
	State        event.ThreadState `json:"state"`
	IsOnCPU      bool              `json:"is_on_cpu,omitempty"`
	Function     string            `json:"function,omitempty"`
	GPUState     event.GPUState    `json:"gpu_state,omitempty"`
	IsPrimary    bool              `json:"is_primary,omitempty"`
	IsBackground bool              `json:"is_background,omitempty"`
}

// rangeRecord is the innermost range of an [event.RangeStack].
type rangeRecord struct {
	Text   string `json:"range"`
	Parent int64  `json:"parent,omitempty"` // the string id of the enclosing range
}

type endpointAttributes struct {
	Memory         event.Memory     `json:"memory,omitempty"`
	MemoryEvidence event.Evidence   `json:"memory_evidence,omitempty"`
	GPU            maybe[agents.ID] `json:"gpu,omitzero"`
	GPUEvidence    event.Evidence   `json:"gpu_evidence,omitempty"`
	// Base is the upper 32 bits of the address, for a call that is not a copy. Its regionDetails have the lower 32
	// bits.
	Base uint64 `json:"base,omitempty"`
}

// stackRecordPrefix starts every encoded stackRecord.
const stackRecordPrefix = `{"stack":`

type stackRecord struct {
	ID     event.StackID `json:"stack"`
	Frames []int64       `json:"frames"` // string ids, innermost first
}

// encodeStackID returns the string id of stack id. Stacks have the even string ids and all other strings the odd ones,
// so the writer needs no table of stacks.
func encodeStackID(id event.StackID) int64 { return 2 * int64(id) }

func decodeStackID(id uint64) event.StackID { return event.StackID(id / 2) }

type frameRecord struct {
	Kind     event.FrameKind `json:"kind,omitempty"`
	Function string          `json:"function"`
	File     string          `json:"file,omitempty"`
	Line     int             `json:"line,omitempty"`
	Inlined  bool            `json:"inlined,omitempty"`
	Module   string          `json:"module,omitempty"`
	BuildID  string          `json:"build_id,omitempty"`
	Offset   uint64          `json:"offset,omitempty"`
}

// messageRecord is the extdata of the event of a range or a mark.
type messageRecord struct {
	Message string `json:"message"`
}

// copyRecord is the extdata of a memory copy.
type copyRecord struct {
	Timing string `json:"timing"`
	// Call is set if the copy has no region. It has what the region and its event would have.
	Call *struct {
		ID      event.CallID    `json:"id"`
		Parent  event.CallID    `json:"parent"`
		Start   event.Time      `json:"start"`
		Details json.RawMessage `json:"details"`
	} `json:"call"`
	// First is the row's original transfer, if a completion has amended it.
	First *struct {
		Timing string     `json:"timing"`
		Start  event.Time `json:"start"`
		End    event.Time `json:"end"`
	} `json:"first"`
}
