package probesite

import "slices"

const (
	maxParts           = 32
	maxSwitchTargets   = 4096 // entries in all the jump tables of a flowGraph
	maxPathSearchSteps = 4096 // instructions
)

// flowGraph is the code that can execute in the stack frame of one call: a function, its cold part and their jump
// targets. Every ret in it therefore ends that call.
type flowGraph struct {
	parts                []*function
	isPartial            bool // some of the code is unknown
	hasTailCall          bool // it may jump to the start of a function other than through a dispatch table
	hasDispatchJump      bool // it jumps through a dispatch table
	hasUninitializedSlot bool // it jumps through a dispatch table that is not initialized
}

// buildFlowGraph returns the graph of the function at start. resolveSlot resolves its indirect tail jumps.
func (l *Library) buildFlowGraph(start uint64, resolveSlot slotResolver) *flowGraph {
	graph := &flowGraph{}
	graph.addPart(l.findFunctionAt(start))
	for n := 0; n < len(graph.parts); n++ {
		f := graph.parts[n]
		for _, e := range f.edges {
			part := graph.findPart(e.to)
			if part == nil {
				if l.addSymbolTarget(graph, l.findSymbolAt(e.to)) {
					continue
				}
				part = l.findFunction(e.to)
				graph.addPart(part)
				graph.hasTailCall = graph.hasTailCall || part != nil && !part.isColdPart
			}
			if part != nil && part.isMidInstruction(e.to) {
				return &flowGraph{isPartial: true}
			}
		}
		for _, address := range f.tailJumps {
			jump, _ := f.decodeAt(address)
			if l.addSymbolTarget(graph, l.findTargetSymbol(jump)) {
				continue
			}
			slot := resolveSlot(f, jump)
			for _, target := range slot.targets {
				graph.addPart(target)
			}
			graph.isPartial = graph.isPartial || len(slot.targets) == 0
			graph.hasDispatchJump = graph.hasDispatchJump || len(slot.targets) > 0
			graph.hasUninitializedSlot = graph.hasUninitializedSlot || slot.isUninitialized
		}
	}
	return graph
}

// addSymbolTarget adds to graph the function called name, the target of a jump through the PLT or the GOT. It returns
// false if name is empty, which denotes any other jump.
func (l *Library) addSymbolTarget(graph *flowGraph, name string) bool {
	if name == "" {
		return false
	}
	graph.hasTailCall = true
	if symbol, ok := l.file.LookupExport(name); ok {
		graph.addPart(l.findFunctionAt(symbol.Address))
	} else {
		graph.isPartial = true
	}
	return true
}

func (graph *flowGraph) addPart(f *function) {
	switch {
	case slices.Contains(graph.parts, f):
	case f == nil, len(graph.parts) == maxParts:
		graph.isPartial = true
	default:
		graph.parts = append(graph.parts, f)
		graph.isPartial = graph.isPartial || !f.isFullyDecoded()
	}
}

func (graph *flowGraph) findPart(address uint64) *function {
	for _, f := range graph.parts {
		if f.containsAddress(address) {
			return f
		}
	}
	return nil
}

func (graph *flowGraph) decodeAt(address uint64) (instruction, bool) {
	if f := graph.findPart(address); f != nil {
		return f.decodeAt(address)
	}
	return instruction{}, false
}

// findJumpsTo returns the direct jumps and branches whose target is address.
func (graph *flowGraph) findJumpsTo(address uint64) []instruction {
	var sources []instruction
	for _, f := range graph.parts {
		for _, e := range f.edges {
			if e.to == address {
				source, _ := f.decodeAt(e.from)
				sources = append(sources, source)
			}
		}
	}
	return sources
}

// isPostDominator reports whether every path from branch to a ret passes join, and none loops back to branch. It
// follows only direct jumps.
func (l *Library) isPostDominator(graph *flowGraph, branch, join instruction) bool {
	visited := map[uint64]bool{join.address: true}
	for pendingAddresses := []uint64{branch.target, branch.nextAddress()}; len(pendingAddresses) > 0; {
		address := pendingAddresses[len(pendingAddresses)-1]
		if pendingAddresses = pendingAddresses[:len(pendingAddresses)-1]; visited[address] {
			continue
		}
		visited[address] = true
		i, ok := graph.decodeAt(address)
		if ok && i.kind == flowReturn || address == branch.address || len(visited) > maxPathSearchSteps {
			return false
		}
		if ok && (i.kind == flowJump || i.kind == flowBranch) {
			pendingAddresses = append(pendingAddresses, i.target)
		}
		if ok && l.canFallThrough(i) {
			pendingAddresses = append(pendingAddresses, i.nextAddress())
		}
	}
	return true
}

// findSwitchTargets returns a superset of the targets of the jump tables in graph. If graph has a switch, every address
// that it loads with lea is read as a table, up to the first entry that does not point to code.
func (l *Library) findSwitchTargets(graph *flowGraph) []uint64 {
	if !slices.ContainsFunc(graph.parts, func(f *function) bool { return f.hasJumpTables }) {
		return nil
	}
	var targets []uint64
	visitedTables := map[uint64]bool{}
	for _, f := range graph.parts {
		for i, ok := f.decodeAt(f.start); ok; i, ok = f.decodeAt(i.nextAddress()) {
			tableAddress, isLEA := decodeRIPRelativeLEA(i.bytes, i.address)
			if !isLEA {
				continue
			}
			for entryAddress := tableAddress; !visitedTables[tableAddress] && len(targets) < maxSwitchTargets; entryAddress += 4 {
				word, err := l.file.Read(entryAddress, 4)
				if err != nil {
					break
				}
				target := tableAddress + uint64(int32(byteOrder.Uint32(word)))
				if _, ok := graph.decodeAt(target); !ok && !l.isColdCode(target) {
					break
				}
				targets = append(targets, target)
			}
			visitedTables[tableAddress] = true
		}
	}
	return targets
}

// isColdCode reports whether address is in a cold part. A jump table may be the only reference to such a part.
func (l *Library) isColdCode(address uint64) bool {
	if !l.isCode(address) {
		return false
	}
	start, _, ok := l.frames.FindFunction(address)
	return ok && !l.isFrameless(start)
}
