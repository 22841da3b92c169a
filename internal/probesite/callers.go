package probesite

import (
	"bytes"
	"debug/elf"
	"slices"

	"github.com/roctap/roctap/internal/objfile/ehframe"
	"github.com/roctap/roctap/internal/objfile/elffile"
)

const maxCallers = 256

// branchIndex lists every byte sequence in the library that decodes as a call or jump with a 32-bit displacement. Some
// are only bytes inside other instructions. Addresses are truncated to 32 bits, which can only add false matches.
type branchIndex struct {
	sourceAddresses, targetAddresses []uint32 // parallel slices of source and target addresses
	isComplete                       bool     // every executable segment was scanned
}

func (l *Library) buildBranchIndex() (index branchIndex) {
	const chunkSize = 64 << 10
	const branchLength = 5
	for _, s := range l.file.Segments() {
		if s.Flags&elf.PF_X == 0 {
			continue
		}
		if s.Address+s.FileSize > elffile.MaxReadSize {
			return branchIndex{}
		}
		for start := s.Address; start < s.Address+s.FileSize; start += chunkSize {
			code, err := l.file.ReadUpTo(start, chunkSize+branchLength-1)
			if err != nil {
				return branchIndex{}
			}
			for _, opcode := range []byte{0xe8, 0xe9} {
				for offset := 0; ; offset++ {
					distance := bytes.IndexByte(code[offset:], opcode)
					if offset += distance; distance < 0 || offset+branchLength > len(code) {
						break
					}
					sourceAddress := uint32(start) + uint32(offset)
					index.sourceAddresses = append(index.sourceAddresses, sourceAddress)
					index.targetAddresses = append(index.targetAddresses, sourceAddress+branchLength+byteOrder.Uint32(code[offset+1:]))
				}
			}
		}
	}
	index.isComplete = true
	return index
}

// hasOnlyDeeperCallers reports whether every direct caller of callee, other than call, has a frame of more than depth
// bytes. If so, an exit in callee, whose Frame is depth bytes up the stack, cannot match another caller's frame.
func (l *Library) hasOnlyDeeperCallers(callee *function, call instruction, depth int64) bool {
	index := l.branchIndex()
	for n, callerCount := 0, 0; callerCount < maxCallers; n, callerCount = n+1, callerCount+1 {
		distance := slices.Index(index.targetAddresses[n:], uint32(callee.start))
		if distance < 0 {
			return index.isComplete
		}
		n += distance
		sourceAddress := uint64(index.sourceAddresses[n])
		if (sourceAddress < call.address || sourceAddress >= call.nextAddress()) && l.computeMinFrameSize(sourceAddress) <= depth {
			return false
		}
	}
	return false
}

// computeMinFrameSize returns a lower bound on the size in bytes of the frame at address, including the return address.
func (l *Library) computeMinFrameSize(address uint64) int64 {
	if row, ok := l.frames.FindRow(address); ok && row.CFA.Kind == ehframe.Computed && row.CFA.Base == ehframe.RSP {
		return int64(row.CFA.Offset)
	}
	// The CFA is not relative to rsp, so the size must be derived from the prologue.
	f := l.findFunction(address)
	if f == nil || f.isColdPart {
		return 0
	}
	interp, frameDepth := newSymbolicInterpreter(), int64(0)
	for i, ok := f.decodeAt(f.start); ok && i.address-f.start < maxPrologueSize; i, ok = f.decodeAt(i.nextAddress()) {
		if i.kind != flowFallthrough || !interp.executeInstruction(i) {
			break
		}
		if depth, ok := interp.stackDepth(); ok {
			frameDepth = depth
		}
	}
	return frameDepth + 8
}
