package probesite

// decodeCommonEncoding is a fast path for [decodeGeneric], at a twentieth of the cost, for the encodings that make up nearly
// all compiled code. It returns a length of zero for any other encoding. A test compares the two functions on every
// prefix, opcode and ModRM byte.
func decodeCommonEncoding(code []byte) (int, flowKind, int64) {
	if len(code) < maxInstructionLength {
		var padded [maxInstructionLength]byte
		copy(padded[:], code)
		if length, kind, displacement := decodeCommonEncoding(padded[:]); length <= len(code) {
			return length, kind, displacement
		}
		return 0, 0, 0
	}
	switch op := code[0]; {
	case op == 0xc3:
		return 1, flowReturn, 0
	case op&0xf0 == 0x70:
		return 2, flowBranch, int64(int8(code[1]))
	case op == 0x0f && code[1]&0xf0 == 0x80:
		return 6, flowBranch, int64(int32(byteOrder.Uint32(code[2:])))
	case op == 0xeb:
		return 2, flowJump, int64(int8(code[1]))
	case op == 0xe9:
		return 5, flowJump, int64(int32(byteOrder.Uint32(code[1:])))
	case op == 0xe8:
		return 5, flowCall, int64(int32(byteOrder.Uint32(code[1:])))
	case op == 0x67 && code[1] == 0xe8: // a call through the GOT after linker relaxation
		return 6, flowCall, int64(int32(byteOrder.Uint32(code[2:])))
	case op == 0xff && code[1]>>3&7 == 2:
		return 1 + decodeModRMLength(code[1:]), flowIndirectCall, 0
	case string(code[:4]) == "\x66\x66\x48\xe8": // the two padded calls of __tls_get_addr
		return 8, flowCall, int64(int32(byteOrder.Uint32(code[4:])))
	case string(code[:4]) == "\x66\x48\xff\x15":
		return 8, flowIndirectCall, 0
	}

	prefixLength, immediateSize, hasREXW := 0, 4, false
	switch code[0] {
	case 0x66:
		prefixLength, immediateSize = 1, 2
	case 0x64: // the fs segment override, for thread-local storage
		prefixLength = 1
	}
	if code[prefixLength]&0xf0 == 0x40 {
		if hasREXW = code[prefixLength]&8 != 0; hasREXW {
			immediateSize = 4
		}
		prefixLength++
	}
	if length := decodeFallthroughLength(code[prefixLength:], immediateSize, hasREXW); length != 0 {
		return prefixLength + length, flowFallthrough, 0
	}
	return 0, 0, 0
}

// decodeFallthroughLength returns the length in bytes, without prefixes, of the non-branching instruction whose opcode
// is code[0], or zero if it is not recognized. immediateSize is the size of a full immediate operand in bytes.
func decodeFallthroughLength(code []byte, immediateSize int, hasREXW bool) int {
	op, modRM := code[0], code[1]
	switch {
	case op >= 0x84 && op <= 0x8b, // test, xchg, mov
		op == 0x8d && modRM < 0xc0, // lea
		op < 0x40 && op&7 < 4,      // arithmetic
		op == 0x63:                 // movsxd
		return 1 + decodeModRMLength(code[1:])
	case op&0xf0 == 0x50: // push, pop
		return 1
	case op&0xf8 == 0xb8 && hasREXW: // movabs
		return 9
	case op == 0xa8: // test
		return 2
	case op&0xf8 == 0xb8, op == 0xa9: // mov, test
		return 1 + immediateSize
	case op == 0x80, op == 0x83, (op == 0xc6 || op == 0xf6) && modRM>>3&7 == 0: // arithmetic, mov, test
		return 2 + decodeModRMLength(code[1:])
	case op == 0x81, op == 0xc7 && modRM>>3&7 == 0:
		return 1 + immediateSize + decodeModRMLength(code[1:])
	case op == 0x0f:
		switch code[1] {
		case 0x10, 0x11, 0x28, 0x29, 0x6e, 0x6f, 0xb6, 0xb7, 0xbe, 0xef: // vector moves, movzx, movsx, pxor
			return 2 + decodeModRMLength(code[2:])
		case 0x1f: // nop
			if code[2]>>3&7 == 0 && !hasREXW {
				return 2 + decodeModRMLength(code[2:])
			}
		}
	}
	return 0
}

func isVEX(code []byte) bool {
	return len(code) > 0 && (code[0] == 0xc4 || code[0] == 0xc5 || code[0] == 0x62)
}

// decodeVEXLength returns the length in bytes of the AVX or BMI instruction at the start of code. It applies the
// encoding rules directly, because x86asm decodes some incorrectly, such as vzeroupper. It returns zero for opcode maps
// beyond the first three.
func decodeVEXLength(code []byte) int {
	var padded [maxInstructionLength]byte
	copy(padded[:], code)
	length, opcodeMap := 2, byte(1)
	switch padded[0] {
	case 0xc4:
		length, opcodeMap = 3, padded[1]&0x1f
	case 0x62:
		length, opcodeMap = 4, padded[1]&0x0f
	}
	op, operandLength := padded[length], decodeModRMLength(padded[length+1:])
	switch {
	case opcodeMap == 0, opcodeMap > 3:
		return 0
	case opcodeMap == 1 && op == 0x77: // vzeroupper, vzeroall
		operandLength = 0
	case opcodeMap == 3, opcodeMap == 1 && (op&0xfc == 0x70 || op == 0xc2 || op >= 0xc4 && op <= 0xc6):
		operandLength++ // an immediate
	}
	if length += 1 + operandLength; length > len(code) {
		return 0
	}
	return length
}

// decodeModRMLength returns the total length in bytes of the ModRM byte code[0], its SIB byte and its displacement.
func decodeModRMLength(code []byte) int {
	mode, base, length := code[0]>>6, code[0]&7, 1
	if mode != 3 && base == 4 {
		base, length = code[1]&7, 2
	}
	switch {
	case mode == 1:
		return length + 1
	case mode == 2, mode == 0 && base == 5:
		return length + 4
	}
	return length
}
