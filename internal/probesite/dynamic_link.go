package probesite

import (
	"bytes"
	"debug/elf"
	"slices"
	"strings"

	"github.com/roctap/roctap/internal/objfile/elffile"
)

func (l *Library) isCode(address uint64) bool {
	return slices.ContainsFunc(l.file.Segments(), func(s elffile.Segment) bool {
		return s.Flags&elf.PF_X != 0 && address-s.Address < s.FileSize
	})
}

// readCode returns up to size bytes at address, or nil if address is not in an executable segment.
func (l *Library) readCode(address, size uint64) []byte {
	if !l.isCode(address) {
		return nil
	}
	code, _ := l.file.ReadUpTo(address, size)
	return code
}

func (l *Library) readSection(name string) []byte {
	section, ok := l.file.LookupSection(name)
	if !ok {
		return nil
	}
	data, _ := l.file.Read(section.Address, uint64(section.Size()))
	return data
}

// isMapped reports whether address is in one of the library's loadable segments.
func (l *Library) isMapped(address uint64) bool {
	return slices.ContainsFunc(l.file.Segments(), func(s elffile.Segment) bool { return address-s.Address < s.MemorySize })
}

// findTargetSymbol returns the name of the symbol that i calls or jumps to through the PLT or the GOT, or "".
func (l *Library) findTargetSymbol(i instruction) string {
	if slot, ok := i.slotAddress(); ok {
		return l.findSymbolAt(slot)
	}
	if i.kind == flowCall || i.kind == flowJump || i.kind == flowBranch {
		return l.findSymbolAt(i.target)
	}
	return ""
}

// findSymbolAt returns the name of the symbol that the GOT slot or PLT entry at address refers to, or "".
func (l *Library) findSymbolAt(address uint64) string {
	name, ok := l.symbolCache[address]
	if ok {
		return name
	}
	slot, ok := address, true
	if code := l.readCode(address, uint64(len(endbr64))+maxInstructionLength); code != nil {
		instructionBytes := bytes.TrimPrefix(code, []byte(endbr64))
		firstInstruction, _ := decodeInstruction(instructionBytes, address+uint64(len(code)-len(instructionBytes)))
		slot, ok = firstInstruction.slotAddress()
		ok = ok && firstInstruction.kind == flowIndirectJump
	}
	if ok {
		name, _ = l.file.LookupSlotSymbol(slot)
	}
	l.symbolCache[address] = name
	return name
}

// canFallThrough reports whether execution can continue at the instruction after i.
func (l *Library) canFallThrough(i instruction) bool {
	if !i.isCall() {
		return i.kind == flowFallthrough || i.kind == flowBranch
	}
	switch name := l.findTargetSymbol(i); name {
	case "__stack_chk_fail", "abort", "__assert_fail", "_Unwind_Resume", "__cxa_throw", "__cxa_rethrow":
		return false
	default:
		return !strings.HasPrefix(name, "_ZSt") || !strings.Contains(name, "__throw_")
	}
}

// readRelocations returns the R_X86_64_RELATIVE relocations, as a map from each pointer's address to its link-time
// value.
func (l *Library) readRelocations() map[uint64]uint64 {
	const relocationSize = 24
	data := l.readSection(".rela.dyn")
	pointers := make(map[uint64]uint64, len(data)/relocationSize)
	for ; len(data) >= relocationSize; data = data[relocationSize:] {
		if elf.R_X86_64(byteOrder.Uint32(data[8:])) == elf.R_X86_64_RELATIVE {
			pointers[byteOrder.Uint64(data)] = byteOrder.Uint64(data[16:])
		}
	}
	return pointers
}

// readLinkedPointer returns the pointer into the library that is at address after relocation, without the load bias.
func (l *Library) readLinkedPointer(address uint64) (uint64, bool) {
	if pointer, ok := l.relocations()[address]; ok {
		return pointer, true
	}
	word, err := l.file.Read(address, 8)
	if err != nil {
		return 0, false
	}
	// Packed relocations, and executables without relocations, store the value at the address itself.
	if pointer := byteOrder.Uint64(word); pointer != 0 {
		return pointer, true
	}
	symbol, ok := l.file.LookupExport(l.findSymbolAt(address))
	return symbol.Address, ok
}
