// Package probesite finds the instructions at which ordinary uprobes can observe the entry and exit of a library's
// functions.
//
// It prefers instructions that the kernel emulates ("fast" sites), which cost a tenth as much as those that it
// single-steps ("slow" sites). It returns only verified instruction boundaries. docs/internals/probe-sites.md
// explains the method.
package probesite

import (
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/roctap/roctap/internal/objfile/ehframe"
	"github.com/roctap/roctap/internal/objfile/elffile"
)

// ErrNotReady means that an export jumps through a dispatch table that is initialized in neither the file nor the
// process.
var ErrNotReady = errors.New("dispatch table is not initialized yet")

// Register is a DWARF register number: rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, then r8 to r15.
type Register uint8

// OperandKind selects how an [Operand] is evaluated.
type OperandKind uint8

// The kinds of operand.
const (
	Constant OperandKind = iota // Offset
	Direct                      // Register + Offset
	Indirect                    // the memory at Register + Offset
)

// Operand describes how to compute a value from the registers and memory at a probe, before the probed instruction
// executes.
type Operand struct {
	Kind     OperandKind
	Register Register
	Offset   int32
}

// Entry is a probe site that marks the start of a call. At that site, the arguments and the callee-saved registers have
// their values from the export's first instruction. An Entry never has the same offset as an [Exit].
type Entry struct {
	Offset      uint64 // file offset of the instruction
	StackDepth  uint32 // bytes by which the stack has grown since the export's first instruction
	IsFast      bool   // the kernel emulates the instruction
	MayTailCall bool   // the call may reach another function's Entry through a tail jump
	SlotAddress uint64 // for an inner entry, the address of the dispatch table slot that points to its function
}

// Exit is a probe site after which a call is guaranteed to return or abort without making further calls. All exits that
// a [Library] returns for one offset are equal.
type Exit struct {
	Offset uint64 // file offset of the instruction
	IsFast bool   // the kernel emulates the instruction
	// Frame is the stack pointer at the export's first instruction. It is always Direct.
	Frame Operand
	// Status is the return value, in its low 32 bits. If it is Indirect, only four bytes are guaranteed to be readable.
	Status Operand
	// CallerFrameSize is Frame minus the address of the return address of the function that has the exit. It is zero
	// unless that function is a callee of the export.
	CallerFrameSize uint32
	// SkipIf is set on a conditional jump with only one successor that is guaranteed to return. It is true when the
	// jump takes the other successor.
	SkipIf Condition
}

// Body holds the probe sites in the code that implements an export.
type Body struct {
	InnerEntry *Entry // a fast entry that can replace the slow one of a stub, or nil
	Exits      []Exit // sorted by offset
	IsComplete bool   // every return passes one of Exits
}

// Library analyzes one file. It is safe for concurrent use, and its results are valid for every process that maps the
// file.
type Library struct {
	file   *elffile.File
	frames *ehframe.Table

	mu           sync.Mutex
	functions    []*function // sorted by address
	decodedSize  int         // total bytes of code in functions
	symbolCache  map[uint64]string
	claimedExits map[uint64]Exit // keyed by file offset
	tables       dispatchTables

	relocations         func() map[uint64]uint64
	branchIndex         func() branchIndex
	vtables             func() []uint64
	supportsShadowStack func() bool
}

// NewLibrary returns an analyzer for file, whose call-frame information is frames. The file is read on demand.
func NewLibrary(file *elffile.File, frames *ehframe.Table) *Library {
	l := &Library{file: file, frames: frames, symbolCache: map[uint64]string{}, claimedExits: map[uint64]Exit{}, tables: newDispatchTables()}
	l.relocations = sync.OnceValue(l.readRelocations)
	l.branchIndex = sync.OnceValue(l.buildBranchIndex)
	l.vtables = sync.OnceValue(l.findVtables)
	l.supportsShadowStack = sync.OnceValue(l.readShadowStackProperty)
	return l
}

// FindEntry returns the entry site of export. It returns false if the file does not define export or the kernel cannot
// probe it.
func (l *Library) FindEntry(export string) (Entry, bool) {
	symbol, ok := l.file.LookupExport(export)
	if !ok {
		return Entry{}, false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.selectEntry(symbol.Address, skipSlotResolution)
}

// FindBody returns the exits and the inner entry of export.
//
// image, which may be nil, reads a process's memory at the file's link-time addresses. Pointers into the heap are
// followed too, so an offset may be negative: image must add the load bias with wraparound. If the export's slot cannot
// be resolved from the file and a tool has wrapped it, an incomplete result may apply only to that process.
func (l *Library) FindBody(export string, image io.ReaderAt) (Body, error) {
	symbol, ok := l.file.LookupExport(export)
	if !ok {
		return Body{}, fmt.Errorf("find probe sites of %s: the library does not export this symbol", export)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	resolveSlot := l.newSlotResolver(image)
	graph := l.buildFlowGraph(symbol.Address, resolveSlot)
	if graph.hasUninitializedSlot {
		return Body{}, ErrNotReady
	}
	innerEntry := l.findInnerEntry(symbol.Address, resolveSlot)
	search := exitSearch{Library: l, resolveSlot: resolveSlot, excludesCallees: graph.hasDispatchJump && innerEntry == nil}
	if export == blockingCopyExport {
		search.resolveSlot = l.addCopyMethodResolution(resolveSlot)
	}
	exits, isComplete := search.findExits(searchFrame{flowGraph: graph})
	return Body{InnerEntry: innerEntry, Exits: exits, IsComplete: isComplete}, nil
}
