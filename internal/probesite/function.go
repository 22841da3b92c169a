package probesite

import (
	"cmp"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/roctap/roctap/internal/objfile/ehframe"
)

const (
	maxFunctionSize = 256 << 10
	maxDecodedSize  = 16 << 20 // bytes of code per library
)

// function is an address range from .eh_frame, either a function or its cold part, decoded linearly from its first
// byte.
type function struct {
	start, end uint64
	code       []byte // the prefix that could be decoded
	lengths    []byte // for each byte of code, the length of the instruction that starts there, or zero
	isColdPart bool   // the range starts with a stack frame already set up

	edges     []edge   // direct jumps and branches
	returns   []uint64 // addresses of ret instructions
	tailJumps []uint64 // addresses of indirect jumps that may leave the function
	// hasJumpTables is set if there are other indirect jumps, which go through jump tables.
	hasJumpTables bool
}

type edge struct{ from, to uint64 }

// findFunction returns the function that contains address, or nil. It decodes the function on first use.
func (l *Library) findFunction(address uint64) *function {
	index, _ := slices.BinarySearchFunc(l.functions, address, func(f *function, address uint64) int {
		return cmp.Compare(f.end-1, address)
	})
	if index < len(l.functions) && l.functions[index].containsAddress(address) {
		return l.functions[index]
	}
	start, end, ok := l.frames.FindFunction(address)
	overlaps := index > 0 && l.functions[index-1].end > start || index < len(l.functions) && l.functions[index].start < end
	if !ok || overlaps || end-start > maxFunctionSize || l.decodedSize > maxDecodedSize {
		return nil
	}
	code := l.readCode(start, end-start)
	if uint64(len(code)) != end-start {
		return nil
	}
	f := l.decodeFunction(start, code)
	l.functions = slices.Insert(l.functions, index, f)
	l.decodedSize += len(code)
	return f
}

// findFunctionAt returns the function whose entry point is address, or nil.
func (l *Library) findFunctionAt(address uint64) *function {
	if f := l.findFunction(address); f != nil && f.start == address && !f.isColdPart {
		return f
	}
	return nil
}

// decodeFunction decodes code, located at start, by linear sweep up to the first undecodable instruction. A jump into
// the middle of an instruction shows that the sweep lost synchronization at an unknown point, so then all instructions
// are discarded.
func (l *Library) decodeFunction(start uint64, code []byte) *function {
	f := &function{start: start, end: start + uint64(len(code)), lengths: make([]byte, len(code)), isColdPart: !l.isFrameless(start)}
	offset := 0
	for offset < len(code) {
		i, ok := decodeInstruction(code[offset:], start+uint64(offset))
		if !ok {
			break
		}
		switch i.kind {
		case flowBranch, flowJump:
			f.edges = append(f.edges, edge{i.address, i.target})
		case flowReturn:
			f.returns = append(f.returns, i.address)
		case flowIndirectJump:
			if !isJumpTableDispatch(code[:offset], i) && l.isFrameless(i.address) {
				f.tailJumps = append(f.tailJumps, i.address)
			} else {
				f.hasJumpTables = true
			}
		}
		f.lengths[offset] = byte(len(i.bytes))
		offset += len(i.bytes)
	}
	f.code, f.lengths = code[:offset], f.lengths[:offset]
	if slices.ContainsFunc(f.edges, func(e edge) bool { return f.isMidInstruction(e.to) }) {
		return &function{start: f.start, end: f.end, isColdPart: f.isColdPart}
	}
	return f
}

// isJumpTableDispatch reports whether the last instruction of precedingCode is an add to the target register of jump. A
// switch statement adds the address of its jump table to an entry, and jumps to the sum.
func isJumpTableDispatch(precedingCode []byte, jump instruction) bool {
	inst, _ := disassembleInstruction(precedingCode[max(len(precedingCode)-3, 0):])
	return inst.Op == x86asm.ADD && inst.Len == 3 && inst.Args[0] == jump.decodeOperands().Args[0]
}

// isFrameless reports whether the return address may be on top of the stack at address.
func (l *Library) isFrameless(address uint64) bool {
	row, ok := l.frames.FindRow(address)
	return !ok || row.CFA.Kind == ehframe.Computed && row.CFA.Base == ehframe.RSP && row.CFA.Offset == 8
}

func (f *function) containsAddress(address uint64) bool { return address-f.start < f.end-f.start }

// isFullyDecoded reports whether every instruction of f was decoded.
func (f *function) isFullyDecoded() bool { return uint64(len(f.code)) == f.end-f.start }

// isMidInstruction reports whether address is inside a decoded instruction, past its first byte.
func (f *function) isMidInstruction(address uint64) bool {
	return address-f.start < uint64(len(f.code)) && f.lengths[address-f.start] == 0
}

// decodeAt returns the instruction at address, or false if address is not a known instruction boundary.
func (f *function) decodeAt(address uint64) (instruction, bool) {
	if address-f.start >= uint64(len(f.code)) || f.isMidInstruction(address) {
		return instruction{}, false
	}
	return decodeInstruction(f.code[address-f.start:], address)
}

// decodeBefore returns the instruction that ends at address.
func (f *function) decodeBefore(address uint64) (instruction, bool) {
	for address--; f.isMidInstruction(address); {
		address--
	}
	return f.decodeAt(address)
}

// isLeaf reports whether f neither calls nor jumps to another function.
func (f *function) isLeaf() bool {
	for i, ok := f.decodeAt(f.start); ok; i, ok = f.decodeAt(i.nextAddress()) {
		if i.isCall() {
			return false
		}
	}
	return f.isFullyDecoded() && len(f.tailJumps) == 0 && !slices.ContainsFunc(f.edges, func(e edge) bool { return !f.containsAddress(e.to) })
}
