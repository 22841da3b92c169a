package probesite

import "slices"

// blockingCopyExport is the only export for which virtual tail calls are followed. It has no fast exit of its own, and
// for a copy within one GPU its callee ends in two such calls: to the agent, and from there to the agent's copy engine.
const blockingCopyExport = "hsa_memory_copy"

const maxVtables = 1024

// addCopyMethodResolution extends resolveSlot to the virtual calls of [blockingCopyExport], which have the form
// object->copy(destination, source, size). HSA has neither symbols nor type information to identify the class, so the
// candidates are the functions that take such arguments and are at the call's offset in any vtable. If no agent method
// is found, no call is resolved.
func (l *Library) addCopyMethodResolution(resolveSlot slotResolver) slotResolver {
	var agentMethods []*function
	return func(f *function, i instruction) dispatchSlot {
		offset, ok := findVtableOffset(f, i)
		if !ok {
			return resolveSlot(f, i)
		}
		methods := l.findCopyMethods(offset)
		if !slices.Contains(agentMethods, f) {
			methods = slices.DeleteFunc(methods, func(method *function) bool { return len(method.tailJumps) == 0 })
			agentMethods = append(agentMethods, methods...)
		}
		return dispatchSlot{targets: methods}
	}
}

// findCopyMethods returns the functions that take the arguments of a copy and are at the byte offset offset in any
// vtable.
func (l *Library) findCopyMethods(offset int64) (methods []*function) {
	for _, vtableAddress := range l.vtables() {
		address, ok := l.relocations()[vtableAddress+uint64(offset)]
		if !ok || !l.hasCopySignature(address) {
			continue
		}
		method := l.findFunctionAt(address)
		if method == nil || len(methods) == maxParts {
			return nil
		}
		methods = append(methods, method)
	}
	return methods
}

// findVtableOffset returns the byte offset in the first argument's vtable from which jump loads its target.
func findVtableOffset(f *function, jump instruction) (int64, bool) {
	start := jump.address
	for range maxEpilogueInstructions {
		previousInstruction, ok := f.decodeBefore(start)
		if !ok || previousInstruction.kind != flowFallthrough {
			break
		}
		start = previousInstruction.address
	}
	interp := newSymbolicInterpreter()
	for i, ok := f.decodeAt(start); ok && i.address < jump.address; i, ok = f.decodeAt(i.nextAddress()) {
		if !interp.executeInstruction(i) {
			return 0, false
		}
	}
	target, table := interp.evaluateTarget(jump), interp.registers[rdi].addLoad()
	offset := target.offsets[table.loadCount]
	return offset, jump.kind == flowIndirectJump && target.width == 8 && target == table.addOffset(offset).addLoad()
}

// findVtables returns the address of each array of constant code pointers that is preceded by a vtable header: an
// integer, then a pointer to the type information or null.
func (l *Library) findVtables() (tables []uint64) {
	section, ok := l.file.LookupSection(".data.rel.ro")
	if !ok {
		return nil
	}
	pointers := l.relocations()
	for address, pointer := range pointers {
		_, offsetIsPointer := pointers[address-16]
		typeInfo, hasTypeInfo := pointers[address-8]
		if address-section.Address < uint64(section.Size()) && l.isCode(pointer) && !offsetIsPointer && (!hasTypeInfo || !l.isCode(typeInfo)) {
			tables = append(tables, address)
		}
	}
	if len(tables) > maxVtables {
		return nil
	}
	slices.Sort(tables)
	return tables
}

// hasCopySignature reports whether the method at address appears to take (destination, source, size). Before its first
// call it must save the size, must not truncate or dereference any of the three arguments, and must use no further
// argument.
func (l *Library) hasCopySignature(address uint64) bool {
	savesSize := false
	interp := newSymbolicInterpreter()
	code := l.readCode(address, 2*maxPrologueSize)
	for i, ok := decodeInstruction(code, address); ok && (i.kind == flowFallthrough || i.kind == flowBranch); i, ok = decodeInstruction(code, i.nextAddress()) {
		if code = code[len(i.bytes):]; i.kind == flowBranch {
			continue
		}
		interp.executeInstruction(i)
		for _, v := range interp.collectComputedValues() {
			switch v.base {
			case r8, r9:
				return false
			case rsi, rdx, rcx:
				if v.width != 8 || v.loadCount != 0 {
					return false
				}
				savesSize = savesSize || v.base == rcx
			}
		}
		interp.stores = nil // otherwise later loads, which might alias these stores, would be unknown
	}
	return savesSize
}

// collectComputedValues returns the known values that interp has written to registers or memory.
func (interp *symbolicInterpreter) collectComputedValues() (values []symbolicValue) {
	for r, v := range interp.registers {
		if v.width != 0 && v != newRegisterValue(Register(r)) {
			values = append(values, v)
		}
	}
	for _, s := range interp.stores {
		values = append(values, s.value)
	}
	return slices.DeleteFunc(values, func(v symbolicValue) bool { return v.width == 0 })
}
