package probesite

import (
	"cmp"
	"slices"
)

const (
	maxEpilogueInstructions = 48   // instructions from an exit to its ret
	maxSearchSteps          = 2048 // instructions visited per export
	maxCallees              = 8    // callees searched per export
	maxConditionalExits     = 3    // per branch target; more traps would cost as much as a slow exit
)

// exitSearch walks backward from each ret to find instructions that the kernel emulates.
type exitSearch struct {
	*Library
	resolveSlot slotResolver
	// excludesCallees disallows exits in a callee, which BPF cannot match to a call that went through a wrapper.
	excludesCallees        bool
	stepCount, calleeCount int
}

// searchFrame is the code being searched. Its stack pointer at entry is depth bytes below that of the export.
type searchFrame struct {
	*flowGraph
	switchTargets []uint64
	depth         int64
	// isDirectCallee is set if the export calls the code other than through its dispatch table.
	isDirectCallee bool
}

// findExits returns the exits of frame, sorted by offset, and whether every return passes one of them.
func (s *exitSearch) findExits(frame searchFrame) (exits []Exit, isComplete bool) {
	frame.switchTargets, isComplete = s.findSwitchTargets(frame.flowGraph), !frame.isPartial
	for _, f := range frame.parts {
		for _, address := range f.returns {
			returnInstruction, _ := f.decodeAt(address)
			returnExits, ok := s.coverInstruction(frame, returnInstruction, 0)
			exits, isComplete = append(exits, returnExits...), isComplete && ok
		}
	}
	slices.SortFunc(exits, func(a, b Exit) int { return cmp.Compare(a.Offset, b.Offset) })
	return slices.Compact(exits), isComplete
}

// coverInstruction returns exits of which one is hit whenever i executes, or false if there is no such set. distance is
// the number of instructions from i to the ret. A slow exit is placed as late as possible, but not on a path that has a
// fast exit.
func (s *exitSearch) coverInstruction(frame searchFrame, i instruction, distance int) ([]Exit, bool) {
	isTLSInit := s.isTLSInit(frame.flowGraph, i)
	if i.isCall() && !isTLSInit {
		return s.coverCallee(frame, i)
	}
	isStraightLine := i.kind == flowFallthrough && !s.isEmulated(i) || i.kind == flowReturn || isTLSInit
	var predecessorExits []Exit
	isCovered := false
	if s.stepCount++; isStraightLine && distance < maxEpilogueInstructions && s.stepCount < maxSearchSteps {
		predecessorExits, isCovered = s.coverPredecessors(frame, i, distance+1)
	}
	hasOnlySlowExits := len(predecessorExits) > 0 && !slices.ContainsFunc(predecessorExits, func(e Exit) bool { return e.IsFast })
	if !isCovered || hasOnlySlowExits {
		if exit, ok := s.claimExit(frame, i, i.address, 0); ok {
			return []Exit{exit}, true
		}
	}
	return predecessorExits, isCovered
}

// coverPredecessors returns exits that cover every predecessor of i. Landing pads can be ignored: each makes a call
// before it can return, and the search never crosses a call.
func (s *exitSearch) coverPredecessors(frame searchFrame, i instruction, distance int) (exits []Exit, ok bool) {
	f := frame.findPart(i.address)
	if i.address == f.start || slices.Contains(frame.switchTargets, i.address) {
		return nil, false
	}
	sources := frame.findJumpsTo(i.address)
	if previousInstruction, ok := f.decodeBefore(i.address); ok && s.canFallThrough(previousInstruction) {
		sources = append(sources, previousInstruction)
	}
	if len(sources) == 0 {
		return nil, i.isPadding()
	}
	var branches []instruction // conditional jumps with only one successor that leads to i
	for _, source := range sources {
		sourceExits, ok := s.coverInstruction(frame, source, distance)
		switch {
		case ok:
			exits = append(exits, sourceExits...)
		// A conditional exit also traps the calls that take the other successor. It is used only if those calls trap
		// there once, and would otherwise hit a slow exit at i.
		case source.isJcc() && source.target != source.nextAddress() && len(branches) < maxConditionalExits &&
			s.isPostDominator(frame.flowGraph, source, i):
			branches = append(branches, source)
		default:
			return nil, false
		}
	}
	for _, branch := range branches {
		exit, ok := s.claimExit(frame, branch, i.address, newCondition(branch, i.address))
		if !ok {
			return nil, false
		}
		exits = append(exits, exit)
	}
	return exits, true
}

// coverCallee returns the exits of the target of call, provided that the caller returns its result with no further
// call.
func (s *exitSearch) coverCallee(frame searchFrame, call instruction) ([]Exit, bool) {
	stackPointer, status, ok := s.interpretEpilogue(frame.flowGraph, call.nextAddress())
	if !ok || s.excludesCallees || status != (Operand{Direct, rax, 0}) || frame.depth != 0 ||
		s.findTargetSymbol(call) != "" || s.calleeCount == maxCallees {
		return nil, false
	}
	s.calleeCount++
	caller := frame.findPart(call.address)
	depth := int64(stackPointer.Offset)
	if stackPointer.Register != rsp {
		if depth, ok = s.analyzeStub(caller)[call.address].stackPointer.offsetFrom(rsp); !ok || -depth > maxStackDepth {
			return nil, false
		}
		depth = -depth
	}
	depth += 8 // the return address

	var callee *function
	if call.kind == flowCall {
		callee = s.findFunctionAt(call.target)
	} else if slot := s.resolveSlot(caller, call); len(slot.targets) == 1 {
		callee = slot.targets[0]
	}
	if callee == nil {
		return nil, false
	}
	graph := s.buildFlowGraph(callee.start, s.resolveSlot)
	isAmbiguous := func(f *function) bool { return !f.isColdPart && !s.hasOnlyDeeperCallers(f, call, depth) }
	if graph.isPartial || graph.hasTailCall || slices.ContainsFunc(graph.parts, isAmbiguous) {
		return nil, false
	}
	if exits, isComplete := s.findExits(searchFrame{flowGraph: graph, depth: depth, isDirectCallee: call.kind == flowCall}); isComplete {
		return exits, true
	}
	return nil, false
}

// claimExit creates an exit at i, and reserves the file offset of i for it. Unless skipIf is true, execution continues
// at nextAddress with the register values that it has at i.
func (s *exitSearch) claimExit(frame searchFrame, i instruction, nextAddress uint64, skipIf Condition) (Exit, bool) {
	f, isFast := frame.findPart(i.address), s.isEmulated(i)
	// A slow exit in a direct callee is no cheaper than one in the caller, unless it is in a cold part. A callee's ret
	// is never used, so that each ret has only one set of operands and remains available as its own function's
	// fallback.
	isRedundant := frame.isDirectCallee && f == frame.parts[0] || frame.depth != 0 && i.kind == flowReturn
	if !isFast && (isRedundant || !isSteppable(i)) || s.isReservedForEntry(f, i.address) {
		return Exit{}, false
	}
	stackPointer, status, ok := s.interpretEpilogue(frame.flowGraph, nextAddress)
	offset, inFile := s.file.AddressToOffset(i.address)
	stackPointer.Offset += int32(frame.depth)
	exit := Exit{Offset: offset, IsFast: isFast, Frame: stackPointer, Status: status, CallerFrameSize: uint32(frame.depth), SkipIf: skipIf}
	if claimedExit, isClaimed := s.claimedExits[offset]; !ok || !inFile || isClaimed && claimedExit != exit {
		return Exit{}, false
	}
	s.claimedExits[offset] = exit
	return exit, true
}

// isReservedForEntry reports whether address is reserved for the Entry of f, whether or not f is traced.
func (l *Library) isReservedForEntry(f *function, address uint64) bool {
	if f.isColdPart || address-f.start >= maxPrologueSize {
		return false
	}
	candidates := l.analyzePrologue(f.start)
	return address <= max(candidates.firstCandidate.address, candidates.fastCandidate.address)
}

// interpretEpilogue interprets graph from address to a ret. It returns the stack pointer and the return value at the
// ret, in terms of the state at address. It fails at any call or branch other than those that epilogue.go recognizes.
func (l *Library) interpretEpilogue(graph *flowGraph, address uint64) (stackPointer, status Operand, ok bool) {
	interp := newSymbolicInterpreter()
	for range maxEpilogueInstructions + 1 {
		i, ok := graph.decodeAt(address)
		if !ok {
			break
		}
		switch {
		case i.kind == flowReturn:
			stackPointer, hasStackPointer := interp.registers[rsp].toOperand(8)
			status, hasStatus := interp.registers[rax].toOperand(4)
			return stackPointer, status, hasStackPointer && hasStatus && stackPointer.Kind == Direct
		case i.kind == flowJump, i.isJcc() && l.isStackCheckFailure(graph, i.nextAddress()):
			address = i.target
		case l.isTLSInitGuard(graph, i), l.isTLSInit(graph, i):
			interp.registers[rax], address = symbolicValue{}, i.nextAddress() // the call may clobber rax
		case i.isJcc() && l.isStackCheckFailure(graph, i.target), i.kind == flowFallthrough && interp.executeInstruction(i):
			address = i.nextAddress()
		default:
			return Operand{}, Operand{}, false
		}
	}
	return Operand{}, Operand{}, false
}
