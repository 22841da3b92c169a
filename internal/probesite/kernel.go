package probesite

import (
	"bytes"

	"golang.org/x/arch/x86/x86asm"
)

// This file holds the logic that depends on the kernel's arch/x86/kernel/uprobes.c.

// isEmulated reports whether every supported kernel emulates i at a uprobe instead of single-stepping it.
func (l *Library) isEmulated(i instruction) bool {
	op := i.bytes[0]
	switch i.kind {
	case flowFallthrough:
		return op == 0x90 || op&0xf8 == 0x50 || op == 0x41 && i.bytes[1]&0xf8 == 0x50 // nop, push
	case flowBranch:
		return i.isJcc()
	case flowJump:
		return op == 0xe9 || op == 0xeb
	case flowCall:
		// A kernel that emulates a call may not update the shadow stack, in which case the return kills the process.
		return (op == 0xe8 || op == 0x67 && i.bytes[1] == 0xe8) && !l.supportsShadowStack()
	}
	return false
}

// isSteppable reports whether the kernel accepts a uprobe on i and single-steps it safely. It is an allowlist. Long
// no-ops are excluded, because recent kernels rewrite some of them into calls to a trampoline.
func isSteppable(i instruction) bool {
	inst := i.decodeOperands()
	for _, prefix := range inst.Prefix {
		switch prefix & 0xff {
		case x86asm.PrefixES, x86asm.PrefixCS, x86asm.PrefixSS, x86asm.PrefixDS, x86asm.PrefixLOCK:
			return false
		}
	}
	switch inst.Op {
	case x86asm.NOP:
		return string(i.bytes) == endbr64
	case x86asm.JMP:
		return i.kind == flowIndirectJump
	case x86asm.MOV, x86asm.POP, x86asm.PUSH:
		for _, arg := range inst.Args {
			if r, ok := arg.(x86asm.Reg); ok && r > x86asm.R15 { // segment and control registers
				return false
			}
		}
		return true
	case x86asm.RET, x86asm.LEAVE, x86asm.LEA, x86asm.MOVZX, x86asm.MOVSX, x86asm.MOVSXD,
		x86asm.ADD, x86asm.SUB, x86asm.AND, x86asm.OR, x86asm.XOR, x86asm.CMP, x86asm.TEST,
		x86asm.MOVQ, x86asm.MOVAPS, x86asm.MOVUPS, x86asm.MOVDQA, x86asm.MOVDQU, x86asm.PXOR, x86asm.XORPS:
		return true
	}
	return false
}

// readShadowStackProperty reports whether the file's GNU property note marks it as compatible with shadow stacks.
func (l *Library) readShadowStackProperty() bool {
	const (
		featuresHeader = "\x02\x00\x00\xc0\x04\x00\x00\x00" // GNU_PROPERTY_X86_FEATURE_1_AND, four bytes long
		shadowStack    = 2
	)
	_, features, found := bytes.Cut(l.readSection(".note.gnu.property"), []byte(featuresHeader))
	return found && len(features) > 0 && features[0]&shadowStack != 0
}
