package probesite

import (
	"bytes"
	"encoding/binary"

	"golang.org/x/arch/x86/x86asm"
)

const (
	maxInstructionLength = 15
	endbr64              = "\xf3\x0f\x1e\xfa"
)

var byteOrder = binary.LittleEndian

// flowKind classifies an instruction by its effect on control flow.
type flowKind uint8

const (
	flowFallthrough flowKind = iota
	flowBranch               // conditional: jumps to the target or falls through
	flowJump
	flowIndirectJump
	flowCall
	flowIndirectCall
	flowReturn
	flowTrap
)

// instruction holds the control-flow properties of an instruction. Operands are decoded on demand.
type instruction struct {
	address uint64
	target  uint64 // the target address of a direct branch, jump or call
	bytes   []byte
	kind    flowKind
}

func (i instruction) nextAddress() uint64 { return i.address + uint64(len(i.bytes)) }

func (i instruction) isCall() bool { return i.kind == flowCall || i.kind == flowIndirectCall }

// isJcc reports whether i is an unprefixed conditional jump. It excludes loop and xbegin.
func (i instruction) isJcc() bool {
	return i.kind == flowBranch && (i.bytes[0]&0xf0 == 0x70 || i.bytes[0] == 0x0f)
}

// decodeInstruction decodes the instruction at the start of code, located at address. It fails unless the length and
// the flow kind are unambiguous.
func decodeInstruction(code []byte, address uint64) (instruction, bool) {
	length, kind, displacement := decodeCommonEncoding(code)
	if length == 0 {
		length, kind, displacement = decodeGeneric(code)
	}
	return instruction{address, address + uint64(int64(length)+displacement), code[:length], kind}, length != 0
}

// decodeGeneric returns the length in bytes of the instruction at the start of code, its flow kind and the displacement
// of its target. The length is zero if decoding fails.
func decodeGeneric(code []byte) (int, flowKind, int64) {
	if isVEX(code) {
		return decodeVEXLength(code), flowFallthrough, 0
	}
	inst, ok := disassembleInstruction(code)
	if !ok {
		return 0, 0, 0
	}
	if displacement, ok := inst.Args[0].(x86asm.Rel); ok {
		switch {
		case inst.DataSize == 16: // Intel and AMD disagree on the length
			return 0, 0, 0
		case inst.Op == x86asm.CALL:
			return inst.Len, flowCall, int64(displacement)
		case inst.Op == x86asm.JMP:
			return inst.Len, flowJump, int64(displacement)
		}
		return inst.Len, flowBranch, int64(displacement)
	}
	switch inst.Op {
	case x86asm.CALL:
		return inst.Len, flowIndirectCall, 0
	case x86asm.JMP:
		return inst.Len, flowIndirectJump, 0
	case x86asm.RET:
		if inst.Args[0] != nil || inst.DataSize == 16 {
			return 0, 0, 0
		}
		return inst.Len, flowReturn, 0
	case x86asm.UD2, x86asm.HLT, x86asm.INT:
		return inst.Len, flowTrap, 0
	case x86asm.LCALL, x86asm.LJMP, x86asm.LRET, x86asm.IRET, x86asm.IRETD, x86asm.IRETQ:
		return 0, 0, 0
	}
	return inst.Len, flowFallthrough, 0
}

func disassembleInstruction(code []byte) (x86asm.Inst, bool) {
	if bytes.HasPrefix(code, []byte(endbr64)) { // unknown to x86asm
		return x86asm.Inst{Op: x86asm.NOP, Len: len(endbr64)}, true
	}
	if isVEX(code) {
		return x86asm.Inst{}, false
	}
	// x86asm reports some failures as a lone prefix, without an error.
	inst, err := x86asm.Decode(code, 64)
	return inst, err == nil && inst.Op != 0
}

func (i instruction) decodeOperands() x86asm.Inst {
	inst, _ := disassembleInstruction(i.bytes)
	return inst
}

// isPadding reports whether i is a no-op of the kind that aligns a label.
func (i instruction) isPadding() bool {
	return string(i.bytes) != endbr64 && i.decodeOperands().Op == x86asm.NOP
}

// slotAddress returns the address from which a RIP-relative indirect jump or call loads its target.
func (i instruction) slotAddress() (uint64, bool) {
	if i.kind != flowIndirectJump && i.kind != flowIndirectCall {
		return 0, false
	}
	memory, ok := i.decodeOperands().Args[0].(x86asm.Mem)
	return i.nextAddress() + uint64(memory.Disp), ok && memory.Base == x86asm.RIP
}
