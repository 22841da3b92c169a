package probesite

import "slices"

const (
	maxStubSize                = 4096    // bytes; an export of HIP 7.11 or later has about 1,080, with its exception handler
	maxCallDepth               = 6       // nested calls from a stub to the code that initializes its table
	maxInterpretedInstructions = 1 << 17 // instructions, for the whole library
	maxStackEntries            = 128
	maxConstructors            = 256
)

// dispatchTables holds the results of interpreting the library's stubs. HIP initializes its dispatch table during the
// first call, in the function that each stub calls to get the table. Interpreting that function yields the table
// without a process.
//
// The interpreter follows both successors of each branch, executes each instruction once and skips unsupported
// instructions, so the result is a heuristic. It is used only to select a function from .eh_frame, never an instruction
// boundary.
type dispatchTables struct {
	callStates         map[*function]map[uint64]callState
	returnValues       map[uint64]symbolicValue // return values of the functions that stubs call, keyed by address
	storedPointers     map[uint64]uint64        // pointers stored in the library's variables, keyed by address
	instructionCount   int
	hasRunConstructors bool // the constructors have been interpreted
}

// callState is the target address and the stack pointer at a call or an indirect jump.
type callState struct{ target, stackPointer symbolicValue }

func newDispatchTables() dispatchTables {
	return dispatchTables{
		callStates:     map[*function]map[uint64]callState{},
		returnValues:   map[uint64]symbolicValue{},
		storedPointers: map[uint64]uint64{},
	}
}

// readInitializedPointer returns the pointer at address, including the effect of the stores interpreted so far.
func (l *Library) readInitializedPointer(address uint64) (uint64, bool) {
	if pointer, ok := l.tables.storedPointers[address]; ok {
		return pointer, true
	}
	return l.readLinkedPointer(address)
}

// resolveInFile evaluates target from the file alone, and returns the result and the address of its last load. If the
// stubs do not initialize the table, it interprets the library's constructors, which do so in HSA. Resolving the slot
// from the file prevents a process that modifies its table from affecting the other processes that map the file.
func (l *Library) resolveInFile(target symbolicValue) (address, loadAddress uint64, ok bool) {
	address, loadAddress, ok = target.evaluateStatic(l.readInitializedPointer)
	constructors, hasConstructors := l.file.LookupSection(".init_array")
	if ok || !hasConstructors || l.tables.hasRunConstructors {
		return address, loadAddress, ok
	}
	l.tables.hasRunConstructors = true
	for i := uint64(0); !ok && i < min(uint64(constructors.Size())/8, maxConstructors); i++ {
		start, _ := l.readLinkedPointer(constructors.Address + 8*i)
		if f := l.findFunctionAt(start); f != nil {
			l.interpretFunction(f, newSymbolicInterpreter(), 1, nil)
		}
		address, loadAddress, ok = target.evaluateStatic(l.readInitializedPointer)
	}
	return address, loadAddress, ok
}

// analyzeStub returns the state at each call and indirect jump of f, keyed by address, or nil if f is a cold part or is
// larger than maxStubSize.
func (l *Library) analyzeStub(f *function) map[uint64]callState {
	callStates, ok := l.tables.callStates[f]
	if !ok && !f.isColdPart && len(f.code) <= maxStubSize {
		callStates = map[uint64]callState{}
		callDepth := maxCallDepth
		if l.hasIndirectDispatch(f) { // callees are interpreted only in this case
			callDepth = 0
		}
		l.interpretFunction(f, newSymbolicInterpreter(), callDepth, callStates)
		l.tables.callStates[f] = callStates
	}
	return callStates
}

func (l *Library) hasIndirectDispatch(f *function) bool {
	for i, ok := f.decodeAt(f.start); ok; i, ok = f.decodeAt(i.nextAddress()) {
		if (i.kind == flowIndirectCall || i.kind == flowIndirectJump) && l.findTargetSymbol(i) == "" {
			return true
		}
	}
	return false
}

// interpretFunction interprets f at the call depth callDepth, and returns its result if that is static on some path.
// Unless callStates is nil, it records the state at each call and indirect jump there.
func (l *Library) interpretFunction(f *function, interp *symbolicInterpreter, callDepth int, callStates map[uint64]callState) (result symbolicValue) {
	type path struct {
		*symbolicInterpreter
		address uint64
	}
	visited := make([]bool, len(f.code))
	for paths := []path{{interp, f.start}}; len(paths) > 0; {
		p := paths[len(paths)-1]
		paths = paths[:len(paths)-1]
		for isRunning := true; isRunning && l.tables.instructionCount < maxInterpretedInstructions; l.tables.instructionCount++ {
			i, ok := f.decodeAt(p.address)
			if !ok || visited[p.address-f.start] {
				break
			}
			visited[p.address-f.start] = true
			p.address, isRunning = i.nextAddress(), l.canFallThrough(i)
			if callStates != nil && (i.isCall() || i.kind == flowIndirectJump) {
				callStates[i.address] = callState{p.evaluateTarget(i), p.registers[rsp]}
			}
			switch {
			case i.kind == flowFallthrough:
				p.executeInstruction(i)
				l.commitStores(p.symbolicInterpreter)
			case i.kind == flowBranch:
				paths = append(paths, path{p.clone(), i.target})
			case i.kind == flowJump && f.containsAddress(i.target):
				p.address, isRunning = i.target, true
			case i.isCall(), i.kind == flowJump && callDepth > 0:
				// Only rax is updated: the compiler reuses another register only if it knows that the callee preserves
				// it.
				p.registers[rax] = l.interpretCall(p.symbolicInterpreter, i, callDepth)
			}
			if (i.kind == flowReturn || i.kind == flowJump && !isRunning) && !result.isStatic() {
				result = p.registers[rax]
			}
		}
	}
	return result
}

// interpretCall interprets the target of call with the static arguments of caller, and returns its result if that is
// static.
func (l *Library) interpretCall(caller *symbolicInterpreter, call instruction, callDepth int) symbolicValue {
	if callDepth == maxCallDepth {
		return symbolicValue{}
	}
	address := call.target
	if name := l.findTargetSymbol(call); name != "" {
		symbol, _ := l.file.LookupExport(name)
		address = symbol.Address
	} else if call.kind == flowIndirectCall {
		return symbolicValue{}
	}
	if result, ok := l.tables.returnValues[address]; ok && callDepth == 0 {
		return result
	}
	f := l.findFunctionAt(address)
	if f == nil {
		return symbolicValue{}
	}
	interp := newSymbolicInterpreter()
	for _, r := range []Register{rdi, rsi, rdx, rcx, r8, r9} {
		interp.registers[r] = caller.registers[r].keepIfStatic()
	}
	result := l.interpretFunction(f, interp, callDepth+1, nil).keepIfStatic()
	if callDepth == 0 {
		l.tables.returnValues[address] = result
	}
	return result
}

// commitStores records the stores of interp to static variables in l.tables, and leaves only stack stores in interp.
func (l *Library) commitStores(interp *symbolicInterpreter) {
	interp.stores = slices.DeleteFunc(interp.stores, func(s memoryStore) bool {
		if _, onStack := s.address.offsetFrom(rsp); onStack {
			return len(interp.stores) > maxStackEntries
		}
		if address, _, ok := s.address.evaluateStatic(l.readInitializedPointer); ok {
			if pointer, _, ok := s.value.evaluateStatic(l.readInitializedPointer); ok && pointer != 0 {
				l.tables.storedPointers[address] = pointer
			}
		}
		return true
	})
}
