package probesite

import "slices"

const (
	maxPrologueSize = 128 // bytes
	// maxStackDepth is in bytes. Beyond it, a prologue may probe the stack in a loop, which a [symbolicInterpreter]
	// does not model.
	maxStackDepth = 4096
)

// prologue describes the straight-line code at the start of a function.
type prologue struct {
	firstCandidate entryCandidate // the first instruction that can be an Entry
	fastCandidate  entryCandidate // the first emulated instruction that can be an Entry
	// dispatchJump is the indirect jump of a stub that forwards the call with its arguments unchanged.
	dispatchJump instruction
}

type entryCandidate struct {
	address    uint64
	stackDepth uint32
	isValid    bool
}

// analyzePrologue finds the entry candidates of the function at start. It needs no call-frame information, because
// start is an instruction boundary and decoding proceeds linearly from it.
func (l *Library) analyzePrologue(start uint64) (result prologue) {
	code := l.readCode(start, maxPrologueSize)
	interp := newSymbolicInterpreter()
	for {
		i, ok := decodeInstruction(code, start)
		if !ok {
			return result
		}
		if depth, _ := interp.stackDepth(); interp.isCallStateIntact() {
			candidate := entryCandidate{i.address, uint32(depth), true}
			isEmulated := l.isEmulated(i)
			if !result.firstCandidate.isValid && (isEmulated || isSteppable(i)) {
				result.firstCandidate = candidate
			}
			if isEmulated {
				result.fastCandidate = candidate
				return result
			}
			if i.kind == flowIndirectJump && depth == 0 {
				result.dispatchJump = i
			}
		}
		if i.kind != flowFallthrough || !interp.executeInstruction(i) {
			return result
		}
		code, start = code[len(i.bytes):], i.nextAddress()
	}
}

// isCallStateIntact reports whether the arguments and the callee-saved registers still have their values from the
// function's first instruction.
func (interp *symbolicInterpreter) isCallStateIntact() bool {
	for _, r := range []Register{rdi, rsi, rdx, rcx, r8, r9, rbx, rbp, r12, r13, r14, r15} {
		if interp.registers[r] != newRegisterValue(r) {
			return false
		}
	}
	for _, s := range interp.stores {
		offset, onStack := s.address.offsetFrom(rsp)
		// A stub may widen a bool that is passed on the stack, in place.
		isRewrittenInPlace := s.value.width != 0 && s.value == s.address.addLoad().truncateToWidth(s.value.width)
		if !onStack || offset+int64(s.size) > 0 && !isRewrittenInPlace {
			return false
		}
	}
	depth, ok := interp.stackDepth()
	return ok && depth >= 0 && depth <= maxStackDepth
}

// selectEntry returns the entry site of the function at start, or false if it has none.
func (l *Library) selectEntry(start uint64, resolveSlot slotResolver) (Entry, bool) {
	f := l.findFunction(start)
	if f != l.findFunctionAt(start) {
		return Entry{}, false
	}
	candidates, graph := l.analyzePrologue(start), l.buildFlowGraph(start, resolveSlot)
	// A jump target may execute more than once per call, with different register values.
	selectedCandidate := candidates.fastCandidate
	if !selectedCandidate.isValid || f == nil || !f.isFullyDecoded() || graph.hasJumpInto(start, selectedCandidate.address) {
		selectedCandidate = candidates.firstCandidate
	}
	offset, ok := l.file.AddressToOffset(selectedCandidate.address)
	return Entry{
		Offset:      offset,
		StackDepth:  selectedCandidate.stackDepth,
		IsFast:      selectedCandidate == candidates.fastCandidate,
		MayTailCall: graph.hasTailCall || graph.isPartial || candidates.dispatchJump.bytes != nil,
	}, ok && selectedCandidate.isValid && !graph.hasJumpInto(start, selectedCandidate.address)
}

// hasJumpInto reports whether any direct jump has a target between start and address, inclusive.
func (graph *flowGraph) hasJumpInto(start, address uint64) bool {
	return slices.ContainsFunc(graph.parts, func(f *function) bool {
		return slices.ContainsFunc(f.edges, func(e edge) bool { return e.to >= start && e.to <= address })
	})
}

// findInnerEntry returns the fast entry of the function to which the slow stub at start forwards its calls, or nil. The
// slot must be in the library's own segments, and must not point to a different library function in the process.
func (l *Library) findInnerEntry(start uint64, resolveSlot slotResolver) *Entry {
	stub, jump := l.findFunctionAt(start), l.analyzePrologue(start).dispatchJump
	if stub == nil || jump.bytes == nil {
		return nil
	}
	slot := resolveSlot(stub, jump)
	if !slot.isConfirmed {
		return nil
	}
	if entry, ok := l.selectEntry(slot.targets[0].start, resolveSlot); ok && entry.IsFast {
		entry.SlotAddress = slot.address
		return &entry
	}
	return nil
}
