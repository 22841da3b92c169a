package probesite

import (
	"slices"

	"golang.org/x/arch/x86/x86asm"
)

// This file recognizes the branches and calls that may lie between an exit and its ret, because they cannot change the result.

// isStackCheckFailure reports whether the straight-line code at address calls __stack_chk_fail. Before that call, GCC
// stores the callee-saved registers whose saves it has shrink-wrapped.
func (l *Library) isStackCheckFailure(graph *flowGraph, address uint64) bool {
	for range registerCount {
		i, ok := graph.decodeAt(address)
		if !ok || i.kind != flowFallthrough {
			return ok && i.isCall() && l.findTargetSymbol(i) == "__stack_chk_fail"
		}
		address = i.nextAddress()
	}
	return false
}

// isTLSInitGuard reports whether branch skips a repeated call of a thread_local variable's initializer. Clang emits
// this before each use of a variable that another file defines, because the initializer is a weak symbol:
//
//	    cmpq $0, initializer@GOTPCREL(%rip)
//	    je   1f
//	    call initializer
//	1:
//
// The initializer's name is stripped, so it is recognized by this pattern and by a second call in the same graph.
func (l *Library) isTLSInitGuard(graph *flowGraph, branch instruction) bool {
	if !branch.isJcc() || branch.decodeOperands().Op != x86asm.JE {
		return false
	}
	call, ok := graph.decodeAt(branch.nextAddress())
	if !ok || !call.isCall() || call.nextAddress() != branch.target {
		return false
	}
	slot, ok := findTestedSlot(graph.findPart(branch.address), branch.address)
	if !ok || !l.isCallThroughSlot(call, slot) {
		return false
	}
	return slices.ContainsFunc(graph.parts, func(f *function) bool {
		for i, ok := f.decodeAt(f.start); ok; i, ok = f.decodeAt(i.nextAddress()) {
			if i.isCall() && i.address != call.address && l.isCallThroughSlot(i, slot) {
				return true
			}
		}
		return false
	})
}

// isTLSInit reports whether i is the call after a branch for which [Library.isTLSInitGuard] is true.
func (l *Library) isTLSInit(graph *flowGraph, i instruction) bool {
	if !i.isCall() {
		return false
	}
	branch, ok := graph.findPart(i.address).decodeBefore(i.address)
	return ok && l.isTLSInitGuard(graph, branch)
}

// findTestedSlot returns the address of the pointer that f compares with null for the branch at address. Only mov and
// lea, which preserve the flags, may lie between the comparison and the branch.
func findTestedSlot(f *function, address uint64) (slot uint64, ok bool) {
	for range maxEpilogueInstructions {
		i, ok := f.decodeBefore(address)
		if !ok {
			break
		}
		inst := i.decodeOperands()
		if inst.Op != x86asm.MOV && inst.Op != x86asm.LEA {
			memory, _ := inst.Args[0].(x86asm.Mem)
			isNullTest := inst.Op == x86asm.CMP && inst.MemBytes == 8 && inst.Args[1] == x86asm.Imm(0)
			return i.nextAddress() + uint64(memory.Disp), isNullTest && memory.Base == x86asm.RIP
		}
		address = i.address
	}
	return 0, false
}

// isCallThroughSlot reports whether call targets the function that the GOT entry at the address slot refers to.
func (l *Library) isCallThroughSlot(call instruction, slot uint64) bool {
	if name := l.findTargetSymbol(call); name != "" {
		return name == l.findSymbolAt(slot)
	}
	target, ok := l.readLinkedPointer(slot)
	return ok && call.kind == flowCall && call.target == target
}
