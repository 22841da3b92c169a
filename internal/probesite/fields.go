package probesite

import (
	"bytes"
	"slices"

	"golang.org/x/arch/x86/x86asm"
)

// This file derives the offsets of fields in a library's private structures from the code that accesses them.

const ripRelativeLEALength = 7 // a REX prefix, the opcode, the ModRM byte and a 32-bit displacement

// FindGetterOffsets returns the candidates for the offset of field, if the implementation of export is a getter such as
// `*result = object->field` and the field has 32 bits. It returns nil if the implementation is not fully known.
func (l *Library) FindGetterOffsets(export string) (offsets []uint32) {
	symbol, ok := l.file.LookupExport(export)
	if !ok {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	graph := l.buildFlowGraph(symbol.Address, l.newSlotResolver(nil))
	if graph.isPartial {
		return nil
	}
	for _, f := range graph.parts {
		loadedOffsets := map[x86asm.Arg]uint32{} // by the register that holds the field, within one basic block
		for i, ok := f.decodeAt(f.start); ok; i, ok = f.decodeAt(i.nextAddress()) {
			inst := i.decodeOperands()
			if i.kind != flowFallthrough {
				clear(loadedOffsets)
			}
			delete(loadedOffsets, inst.Args[0])
			if offset, isLoad := decodeFieldMove(inst, 1, 4); isLoad {
				loadedOffsets[inst.Args[0]] = offset
			} else if offset, isStore := decodeFieldMove(inst, 0, 4); isStore && offset == 0 && loadedOffsets[inst.Args[1]] != 0 {
				offsets = append(offsets, loadedOffsets[inst.Args[1]])
			}
		}
	}
	slices.Sort(offsets)
	return slices.Compact(offsets)
}

// HasFieldStore reports whether a function that uses a string literal with literalSuffix stores a 64-bit register to the field
// at fieldOffset of some structure. The literal identifies a function that has no symbol.
func (l *Library) HasFieldStore(literalSuffix string, fieldOffset uint32) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, address := range l.findLiteralUses(literalSuffix) {
		f := l.findFunction(address)
		if f == nil {
			continue
		}
		for i, ok := f.decodeAt(f.start); ok; i, ok = f.decodeAt(i.nextAddress()) {
			if offset, isStore := decodeFieldMove(i.decodeOperands(), 0, 8); isStore && offset == fieldOffset {
				return true
			}
		}
	}
	return false
}

// decodeFieldMove returns the displacement of the operand at memoryIndex, if inst moves size bytes between a register and a
// field of a structure that is neither static nor addressed through rsp.
func decodeFieldMove(inst x86asm.Inst, memoryIndex, size int) (offset uint32, ok bool) {
	memory, isMemory := inst.Args[memoryIndex].(x86asm.Mem)
	_, isRegister := inst.Args[1-memoryIndex].(x86asm.Reg)
	base, _, hasBase := decodeGeneralRegister(memory.Base)
	return uint32(memory.Disp), inst.Op == x86asm.MOV && inst.MemBytes == size && isMemory && isRegister &&
		hasBase && base != rsp && memory.Index == 0 && memory.Segment == 0 && int32(memory.Disp) >= 0
}

// findLiteralUses returns the addresses of the lea instructions that load the first string literal with suffix.
func (l *Library) findLiteralUses(suffix string) (addresses []uint64) {
	literalSection, _ := l.file.LookupSection(".rodata")
	codeSection, _ := l.file.LookupSection(".text")
	literals := l.readSection(".rodata")
	suffixIndex := bytes.Index(literals, []byte(suffix+"\x00"))
	if suffixIndex < 0 {
		return nil
	}
	literalAddress := literalSection.Address + uint64(bytes.LastIndexByte(literals[:suffixIndex], 0)+1)
	code := l.readSection(".text")
	for offset := 0; offset+ripRelativeLEALength <= len(code) && len(addresses) < maxCallers; offset++ {
		address := codeSection.Address + uint64(offset)
		if target, isLEA := decodeRIPRelativeLEA(code[offset:], address); isLEA && target == literalAddress {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// decodeRIPRelativeLEA returns the address that the instruction at the start of code loads, if that instruction is
// `lea disp32(%rip), reg`. address is the instruction's own.
func decodeRIPRelativeLEA(code []byte, address uint64) (target uint64, ok bool) {
	if len(code) < ripRelativeLEALength || code[1] != 0x8d || code[2]&0xc7 != 5 || !x86asm.Prefix(code[0]).IsREX() {
		return 0, false
	}
	return address + ripRelativeLEALength + uint64(int32(byteOrder.Uint32(code[3:]))), true
}
