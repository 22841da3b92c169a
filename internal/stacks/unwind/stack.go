// Package unwind computes a thread's native call stack from a snapshot of its registers and stack memory.
//
// It never guesses a caller: where call-frame information is missing, the stack is truncated and the reason is
// recorded.
//
// It also reports the inputs, the few values that determined a stack, so that the stack can be recognized again without
// unwinding. For two snapshots with the same IP and mappings, this invariant holds: if their first k inputs are equal,
// their next inputs have the same [Location] and the same [Input.IsStackAddress]. If all inputs are equal, the stacks have
// the same [StopReason] and the same frames, apart from the difference in SP.
package unwind

import (
	"encoding/binary"

	"github.com/roctap/roctap/internal/objfile/ehframe"
)

// The maximum number of frames in a stack, and the maximum size in bytes of its memory.
const (
	MaxFrames    = 1024
	MaxStackSize = 512 << 10
)

// PageSize is the size in bytes of the pages in [Snapshot.MissingPages].
const PageSize = 4096

const slotSize = 8

// Snapshot is the state of a thread before the instruction at IP runs.
type Snapshot struct {
	IP        uint64
	Registers [16]uint64 // indexed by [ehframe.Register]
	Stack     []byte     // from SP upward
	// MissingPages marks the pages of Stack that could not be read. Index 0 is the page that contains SP. Pages beyond
	// the end of the slice are present.
	MissingPages []bool
}

// SP returns the stack pointer.
func (s *Snapshot) SP() uint64 { return s.Registers[ehframe.RSP] }

func (s *Snapshot) readSlot(offset uint32) (uint64, bool) {
	isMissing := func(offset uint32) bool {
		pageIndex := int((s.SP()%PageSize + uint64(offset)) / PageSize)
		return pageIndex < len(s.MissingPages) && s.MissingPages[pageIndex]
	}
	if int(offset)+slotSize > len(s.Stack) || isMissing(offset) || isMissing(offset+slotSize-1) {
		return 0, false
	}
	return binary.LittleEndian.Uint64(s.Stack[offset:]), true
}

// Stack is the result of unwinding.
type Stack struct {
	Frames     []Frame // innermost first; never empty
	StopReason StopReason
	Inputs     []Input // in the order of their use
}

// Frame is one activation of a function.
type Frame struct {
	PC uint64
	SP uint64 // the frame occupies the stack from SP up to the next frame's SP
	// IsReturn is set if PC is a return address rather than the address of an interrupted instruction.
	IsReturn bool
}

// InstructionAddress returns an address inside the frame's current instruction, for symbolization.
func (f Frame) InstructionAddress() uint64 {
	if f.IsReturn {
		return f.PC - 1
	}
	return f.PC
}

// StopReason is the reason why unwinding stopped. For every reason except [StopRoot], the stack is truncated.
type StopReason string

// The stop reasons. Recordings store these strings as marker frames, so they must not change.
const (
	StopRoot            StopReason = "root"
	StopTooManyFrames   StopReason = "too many frames"       // more than [MaxFrames]
	StopOutOfRange      StopReason = "stack out of reach"    // the caller is past [MaxStackSize], or on another stack
	StopBytesMissing    StopReason = "stack bytes missing"   // the snapshot lacks the last input
	StopNoUnwindInfo    StopReason = "no unwind information" // also used for an address outside any mapped file
	StopUnsupportedRule StopReason = "unsupported unwind rule"
	StopInvalidFrame    StopReason = "inconsistent frame" // the rules produced an invalid caller frame
)

// Location is a register or an eight-byte stack slot of a snapshot.
type Location struct {
	InRegister bool
	Register   ehframe.Register // never RSP
	Offset     uint32           // bytes from SP to the slot, which ends within [MaxStackSize]
}

// Input is a value that unwinding read from a snapshot.
type Input struct {
	Location
	Value uint64 // the raw value in the snapshot
	// IsStackAddress is set if only the offset of Value from SP was used. Two such inputs are equal if their offsets are.
	IsStackAddress bool
	// IsMissing is set if the snapshot lacks the slot. The input is then the last, and is equal only to another missing
	// input.
	IsMissing bool
}
