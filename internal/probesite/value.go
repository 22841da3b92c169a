package probesite

import "golang.org/x/arch/x86/x86asm"

const (
	rax Register = iota
	rdx
	rcx
	rbx
	rsi
	rdi
	rbp
	rsp
	r8
	r9
	r10
	r11
	r12
	r13
	r14
	r15
	registerCount
	// absolute is the base of a constant or of a link-time address.
	absolute = registerCount
)

// decodeGeneralRegister returns the DWARF number of r and its width in bytes. The width is zero for ah, bh, ch and dh.
func decodeGeneralRegister(r x86asm.Reg) (number Register, width uint8, ok bool) {
	registersByEncoding := [...]Register{rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15}
	switch {
	case r < x86asm.AL || r > x86asm.R15:
		return 0, 0, false
	case r >= x86asm.RAX:
		return registersByEncoding[r-x86asm.RAX], 8, true
	case r >= x86asm.EAX:
		return registersByEncoding[r-x86asm.EAX], 4, true
	case r >= x86asm.AX:
		return registersByEncoding[r-x86asm.AX], 2, true
	case r >= x86asm.SPB:
		return registersByEncoding[r-x86asm.SPB+4], 1, true
	case r >= x86asm.AH:
		return registersByEncoding[r-x86asm.AH], 0, true
	}
	return registersByEncoding[r-x86asm.AL], 1, true
}

// symbolicValue is an expression over the initial state of a [symbolicInterpreter]. It starts as base + offsets[0], and
// the nth load replaces it with the memory at that address plus offsets[n]. The zero value means unknown.
type symbolicValue struct {
	offsets   [4]int64
	base      Register
	loadCount uint8
	width     uint8 // the number of low bytes that the expression describes
}

func newRegisterValue(r Register) symbolicValue { return symbolicValue{base: r, width: 8} }

func newConstant(n int64) symbolicValue {
	return symbolicValue{offsets: [4]int64{n}, base: absolute, width: 8}
}

// offsetFrom returns v minus base, or false if v is not base plus a constant.
func (v symbolicValue) offsetFrom(base Register) (int64, bool) {
	return v.offsets[0], v.width == 8 && v.base == base && v.loadCount == 0
}

// isStatic reports whether v depends only on the library's memory, and not on any register.
func (v symbolicValue) isStatic() bool { return v.width == 8 && v.base == absolute }

func (v symbolicValue) keepIfStatic() symbolicValue {
	if !v.isStatic() {
		return symbolicValue{}
	}
	return v
}

func (v symbolicValue) addOffset(offset int64) symbolicValue {
	if v.width != 8 {
		return symbolicValue{}
	}
	v.offsets[v.loadCount] += offset
	return v
}

func (v symbolicValue) addLoad() symbolicValue {
	if v.width != 8 || int(v.loadCount) == len(v.offsets)-1 {
		return symbolicValue{}
	}
	v.loadCount++
	return v
}

func (v symbolicValue) truncateToWidth(width uint8) symbolicValue {
	if v.width = min(v.width, width); v.width == 0 {
		return symbolicValue{}
	}
	return v
}

// subtractValue returns v minus w, or false if the difference is not a constant.
func (v symbolicValue) subtractValue(w symbolicValue) (int64, bool) {
	difference := v.offsets[v.loadCount] - w.offsets[v.loadCount]
	return difference, v.width == 8 && v == w.addOffset(difference)
}

// evaluateStatic evaluates v, reading memory with load, and returns the result and the address of the last load. It
// fails if v is not static.
func (v symbolicValue) evaluateStatic(load func(address uint64) (uint64, bool)) (result, loadAddress uint64, ok bool) {
	result, ok = uint64(v.offsets[0]), v.isStatic()
	for n := uint8(1); ok && n <= v.loadCount; n++ {
		loadAddress = result
		result, ok = load(loadAddress)
		result += uint64(v.offsets[n])
	}
	return result, loadAddress, ok
}

// toOperand converts the low width bytes of v to an [Operand], or returns false if an Operand cannot represent them.
func (v symbolicValue) toOperand(width uint8) (Operand, bool) {
	offset := int32(v.offsets[0])
	switch {
	case v.width < width:
	case v.base == absolute:
		return Operand{Kind: Constant, Offset: offset}, v.loadCount == 0
	case int64(offset) != v.offsets[0]:
	case v.loadCount == 0:
		return Operand{Direct, v.base, offset}, true
	case v.loadCount == 1 && v.offsets[1] == 0:
		return Operand{Indirect, v.base, offset}, true
	}
	return Operand{}, false
}
