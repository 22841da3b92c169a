package cpython

import (
	"bytes"
	"encoding/binary"
	"maps"

	"github.com/roctap/roctap/internal/objfile/elffile"
	"github.com/roctap/roctap/internal/probe"
)

// lookupLayout returns the field offsets in a release build of CPython 3.minor for x86-64, with the GIL.
// It reports false for an unsupported version.
func lookupLayout(minor uint8) (probe.PythonLayout, bool) {
	switch minor {
	case 10:
		return probe.PythonLayout{
			Minor: 10, Key: 584, AsciiData: 48, UnicodeData: 72, UnicodeKindBit: 2,
			ThreadId: 176, ThreadFrame: 24, ThreadLoop: 48, LoopPrevious: 8,
			FramePrevious: 24, FrameCode: 32, FrameInstruction: 96,
			CodeName: 112, CodeFile: 104, CodeLines: 120, CodeFirstLine: 40,
		}, true
	case 11:
		return probe.PythonLayout{
			Minor: 11, Key: 592, AsciiData: 48, UnicodeData: 72, UnicodeKindBit: 2,
			ThreadId: 152, ThreadLoop: 56, LoopFrame: 8, LoopPrevious: 16,
			FramePrevious: 48, FrameCode: 32, FrameInstruction: 56, FrameEntry: 68, FrameOwner: 69,
			CodeName: 128, CodeFile: 112, CodeLines: 136, CodeFirstLine: 72,
			CodeFirstTraceable: 168, CodeInstructions: 184,
		}, true
	case 12:
		return probe.PythonLayout{
			Minor: 12, Key: 1544, AsciiData: 40, UnicodeData: 56, UnicodeKindBit: 2,
			ThreadId: 136, ThreadLoop: 56, LoopFrame: 0,
			FramePrevious: 8, FrameCode: 0, FrameInstruction: 56, FrameOwner: 70,
			CodeName: 128, CodeFile: 112, CodeLines: 136, CodeFirstLine: 68,
			CodeSerial: 92, CodeFirstTraceable: 176, CodeInstructions: 192,
		}, true
	case 13:
		return probe.PythonLayout{
			Minor: 13, Key: 2160, AsciiData: 40, UnicodeData: 56, UnicodeKindBit: 2,
			ThreadId: 152, ThreadFrame: 72,
			FramePrevious: 8, FrameCode: 0, FrameInstruction: 56, FrameOwner: 70,
			CodeName: 128, CodeFile: 112, CodeLines: 136, CodeFirstLine: 68,
			CodeSerial: 92, CodeFirstTraceable: 184, CodeInstructions: 200,
		}, true
	case 14:
		return probe.PythonLayout{
			Minor: 14, Key: 2336, AsciiData: 40, UnicodeData: 56, UnicodeKindBit: 2,
			ThreadId: 152, ThreadFrame: 72,
			FramePrevious: 8, FrameCode: 0, FrameInstruction: 56, FrameOwner: 74,
			CodeName: 128, CodeFile: 112, CodeLines: 136, CodeFirstLine: 68,
			CodeSerial: 92, CodeFirstTraceable: 192, CodeInstructions: 208,
		}, true
	case 15:
		return probe.PythonLayout{
			Minor: 15, AsciiData: 40, UnicodeData: 56, UnicodeKindBit: 2,
			ThreadId: 176, ThreadFrame: 72, ThreadBaseFrame: 80,
			FramePrevious: 8, FrameCode: 0, FrameInstruction: 56, FrameOwner: 74,
			CodeName: 128, CodeFile: 112, CodeLines: 136, CodeFirstLine: 68,
			CodeSerial: 92, CodeFirstTraceable: 192, CodeInstructions: 208,
		}, true
	}
	return probe.PythonLayout{}, false
}

// makeFreeThreaded converts the layout of 3.14 or 3.15 to that of its free-threaded build. There the object header
// is larger, frames and code objects have a field each for thread-local bytecode, and a str's interned flag is a byte.
func makeFreeThreaded(layout probe.PythonLayout) probe.PythonLayout {
	layout.HeaderGrowth = 16
	for _, offset := range []*uint8{
		&layout.CodeName, &layout.CodeFile, &layout.CodeLines, &layout.CodeFirstLine, &layout.CodeSerial,
		&layout.CodeFirstTraceable, &layout.CodeInstructions, &layout.AsciiData, &layout.UnicodeData,
	} {
		*offset += layout.HeaderGrowth
	}
	layout.CodeBytecodeCopies, layout.CodeInstructions = layout.CodeInstructions, layout.CodeInstructions+8
	layout.FrameBytecodeIndex, layout.FrameOwner = 72, layout.FrameOwner+4
	layout.UnicodeKindBit = 8
	return layout
}

// matchesDebugOffsets reports whether layout agrees with the _Py_DebugOffsets at runtimeAddress, the start of
// _PyRuntime from 3.13. That table lacks some fields of layout, so a build that differs in any other is rejected.
func matchesDebugOffsets(file *elffile.File, runtimeAddress uint64, layout probe.PythonLayout) bool {
	if layout.Minor < 13 {
		return true
	}
	words, err := file.Read(runtimeAddress, 8*64)
	if err != nil || !bytes.HasPrefix(words, []byte("xdebugpy")) {
		return false
	}
	for index, expected := range listDebugOffsets(layout) {
		if binary.LittleEndian.Uint64(words[8*index:]) != uint64(expected) {
			return false
		}
	}
	return true
}

// listDebugOffsets returns the values that layout implies for _Py_DebugOffsets, by the index of the 8-byte word.
func listDebugOffsets(layout probe.PythonLayout) map[int]uint8 {
	const threadIndex13, threadIndex = 19, 22 // the word at which each structure's offsets begin
	var frameIndex, codeIndex int
	var expected map[int]uint8
	switch layout.Minor {
	case 13:
		frameIndex, codeIndex = 28, 34
		expected = map[int]uint8{threadIndex13 + 4: layout.ThreadFrame, threadIndex13 + 5: layout.ThreadId}
	case 14:
		frameIndex, codeIndex = 31, 39
		expected = map[int]uint8{threadIndex + 4: layout.ThreadFrame, threadIndex + 5: layout.ThreadId}
	default:
		frameIndex, codeIndex = 39, 47
		expected = map[int]uint8{threadIndex + 4: layout.ThreadFrame, threadIndex + 5: layout.ThreadBaseFrame, threadIndex + 8: layout.ThreadId}
	}
	maps.Copy(expected, map[int]uint8{
		frameIndex + 1: layout.FramePrevious,
		frameIndex + 2: layout.FrameCode,
		frameIndex + 3: layout.FrameInstruction,
		frameIndex + 5: layout.FrameOwner,
		codeIndex + 1:  layout.CodeFile,
		codeIndex + 3:  layout.CodeName,
		codeIndex + 4:  layout.CodeLines,
		codeIndex + 5:  layout.CodeFirstLine,
		codeIndex + 9:  layout.CodeInstructions,
	})
	if layout.Minor >= 14 {
		expected[frameIndex+7], expected[codeIndex+10] = layout.FrameBytecodeIndex, layout.CodeBytecodeCopies
	}
	return expected
}
