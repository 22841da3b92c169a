package cpython

import (
	"encoding/binary"
	"strings"
)

// code holds the fields of a code object that a stack frame needs.
type code struct {
	name, file     string
	lineTable      []byte
	minorVersion   uint8
	firstLine      int
	firstTraceable int // earlier instructions initialize the frame, and tracebacks omit it until then
}

// findLine returns the line number of the instruction at instructionIndex, or zero if it has none.
func (c *code) findLine(instructionIndex int) int {
	switch {
	case instructionIndex < 0: // not started
		return c.firstLine
	case c.minorVersion == 10:
		return findLineInPairTable(c.lineTable, c.firstLine, instructionIndex)
	}
	return findLineInLocationTable(c.lineTable, c.firstLine, instructionIndex)
}

// findLineInPairTable looks up instructionIndex in the line table of CPython 3.10, starting from line. Each entry is a pair
// of a length in bytes and a signed line delta.
func findLineInPairTable(table []byte, line, instructionIndex int) int {
	const noLine = -128
	for endOffset := 0; len(table) >= 2; table = table[2:] {
		endOffset += int(table[0])
		lineDelta := int(int8(table[1]))
		if lineDelta != noLine {
			line += lineDelta
		}
		if 2*instructionIndex < endOffset {
			if lineDelta == noLine {
				return 0
			}
			return line
		}
	}
	return 0
}

// findLineInLocationTable looks up instructionIndex in the location table of CPython 3.11 and later, starting from line.
// Only an entry's first byte has bit 7 set. Bits 3 to 6 are the entry's form, and bits 0 to 2 its instruction count
// minus one.
func findLineInLocationTable(table []byte, line, instructionIndex int) int {
	const sameLine, noColumns, longForm, noLine = 10, 13, 14, 15
	endIndex := 0
	for i, entryByte := range table {
		if entryByte&0x80 == 0 {
			continue
		}
		form := int(entryByte >> 3 & 15)
		switch {
		case form == noColumns || form == longForm:
			lineDelta, ok := decodeSignedVarint(table[i+1:])
			if !ok {
				return 0
			}
			line += lineDelta
		case form > sameLine && form < noColumns:
			line += form - sameLine
		}
		if endIndex += int(entryByte&7) + 1; instructionIndex < endIndex {
			if form == noLine {
				return 0
			}
			return line
		}
	}
	return 0
}

// decodeSignedVarint decodes a little-endian varint of 6-bit groups, whose lowest bit is the sign.
// It reports false if data is truncated.
func decodeSignedVarint(data []byte) (int, bool) {
	const continuationBit, maxBytes = 0x40, 6
	value := 0
	for i, b := range data[:min(len(data), maxBytes)] {
		value |= int(b&(continuationBit-1)) << (6 * i)
		if b&continuationBit == 0 {
			if value&1 != 0 {
				return -(value >> 1), true
			}
			return value >> 1, true
		}
	}
	return 0, false
}

// decodeString converts data, the characters of a str, to UTF-8. width is the size of a character: 1, 2 or 4 bytes.
func decodeString(data []byte, width int) string {
	var decoded strings.Builder
	for ; width > 0 && len(data) >= width; data = data[width:] {
		var character [4]byte
		copy(character[:], data[:width])
		decoded.WriteRune(rune(binary.LittleEndian.Uint32(character[:])))
	}
	return decoded.String()
}
