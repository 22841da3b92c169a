package ehframe

import "github.com/roctap/roctap/internal/objfile/elffile"

// The DW_OP operations that PLTs, signal trampolines and functions that realign their stacks use.
const (
	opDeref      = 0x06
	opConst1u    = 0x08
	opConst8s    = 0x0f
	opConstu     = 0x10
	opConsts     = 0x11
	opAnd        = 0x1a
	opMinus      = 0x1c
	opPlus       = 0x22
	opPlusUconst = 0x23
	opShl        = 0x24
	opGe         = 0x2a
	opLit0       = 0x30
	opLit31      = 0x4f
	opBreg0      = 0x70
	opBreg31     = 0x8f
)

const (
	maxExpressionSize = 64
	pageSize          = 4096
)

// term is a symbolic value in a DWARF expression. It is base + addend or, if isLoaded is set, the eight bytes at base +
// offset, plus addend.
type term struct {
	base           Register // noRegister if the value has neither form
	isLoaded       bool
	offset, addend int64
}

// noBase is the base of a constant term.
const noBase Register = 0xfe

func newConstant(value int64) term { return term{base: noBase, addend: value} }

func (t term) addLoad() term {
	if t.isLoaded || t.base == noBase {
		return term{base: noRegister}
	}
	return term{base: t.base, isLoaded: true, offset: t.addend}
}

func (t term) toRule() Rule {
	if t.isLoaded {
		return newRule(Saved, t.base, t.offset, t.addend)
	}
	return newRule(Computed, t.base, t.addend, 0)
}

// evaluateExpression symbolically evaluates the DWARF expression in c for the instruction at address, with stack as the
// initial stack. The base of the result is noRegister if the expression is malformed or unsupported.
func evaluateExpression(c elffile.Cursor, address uint64, stack ...term) term {
	popTerm := func() (top term) {
		if len(stack) == 0 {
			c.MarkFailed()
			return top
		}
		top, stack = stack[len(stack)-1], stack[:len(stack)-1]
		return top
	}
	if len(c.Data) > maxExpressionSize {
		c.MarkFailed()
	}
	for len(c.Data) > 0 {
		var result term
		switch op := c.ReadUint8(); {
		case op >= opLit0 && op <= opLit31:
			result = newConstant(int64(op - opLit0))
		case op >= opConst1u && op <= opConst8s:
			// These opcodes alternate between unsigned and signed, for operands of 1, 2, 4 and 8 bytes.
			if size := uint64(1) << ((op - opConst1u) / 2); op%2 == 0 {
				result = newConstant(int64(c.ReadUint(size)))
			} else {
				result = newConstant(c.ReadInt(size))
			}
		case op == opConstu:
			result = newConstant(int64(c.ReadULEB128()))
		case op == opConsts:
			result = newConstant(c.ReadSLEB128())
		case op >= opBreg0 && op <= opBreg31:
			result = term{base: toRegister(uint64(op - opBreg0)), addend: c.ReadSLEB128()}
		case op == opDeref:
			result = popTerm().addLoad()
		case op == opPlusUconst:
			result = applyBinaryOperation(opPlus, popTerm(), newConstant(int64(c.ReadULEB128())), address)
		default:
			right := popTerm()
			result = applyBinaryOperation(op, popTerm(), right, address)
		}
		if result.base == noRegister {
			return result
		}
		stack = append(stack, result)
	}
	if result := popTerm(); !c.Failed {
		return result
	}
	return term{base: noRegister}
}

// applyBinaryOperation returns left op right for the instruction at address. The base of the result is noRegister if a
// term cannot represent it.
func applyBinaryOperation(op byte, left, right term, address uint64) term {
	if op == opPlus && left.base == noBase {
		left, right = right, left
	}
	switch {
	case right.base != noBase:
	case op == opPlus:
		left.addend += right.addend
		return left
	case op == opMinus:
		left.addend -= right.addend
		return left
	case op == opAnd && left.base == ReturnAddress && !left.isLoaded && uint64(right.addend) < pageSize:
		// A PLT expression masks the instruction pointer to get its offset in the entry, which the load bias does not
		// affect.
		return newConstant((int64(address) + left.addend) & right.addend)
	case left.base != noBase:
	case op == opAnd:
		return newConstant(left.addend & right.addend)
	case op == opShl:
		return newConstant(left.addend << uint64(right.addend))
	case op == opGe && left.addend >= right.addend:
		return newConstant(1)
	case op == opGe:
		return newConstant(0)
	}
	return term{base: noRegister}
}
