package debuginfo

import (
	"cmp"
	"math"
	"path"
	"slices"
	"sort"

	"github.com/roctap/roctap/internal/objfile/elffile"
)

// The DW_LNS and DW_LNE opcodes that change the address, the file or the line, and the DW_LNCT fields of a file entry.
const (
	lnsExtended       = 0
	lnsCopy           = 1
	lnsAdvancePC      = 2
	lnsAdvanceLine    = 3
	lnsSetFile        = 4
	lnsConstAddPC     = 8
	lnsFixedAdvancePC = 9

	lneEndSequence = 1
	lneSetAddress  = 2

	lnctPath           = 1
	lnctDirectoryIndex = 2
)

const (
	noFile        = math.MaxUint32
	maxPathLength = 4096
)

type lineTable struct {
	directories, files []fileEntry
	rows               []lineRow // sorted by address
}

type fileEntry struct {
	name           attributeValue
	directoryIndex uint64
}

// lineRow applies from its address up to that of the next row. A row whose fileIndex is noFile ends a sequence.
type lineRow struct {
	address         uint64
	fileIndex, line uint32
}

func (t *lineTable) findLine(address uint64) (fileIndex, line uint64) {
	i := sort.Search(len(t.rows), func(i int) bool { return t.rows[i].address > address }) - 1
	if i < 0 {
		return noFile, 0
	}
	return uint64(t.rows[i].fileIndex), uint64(t.rows[i].line)
}

func (u *unit) resolveFileName(index uint64) string {
	if index >= uint64(len(u.lines.files)) {
		return ""
	}
	file := u.lines.files[index]
	name := string(u.readStringFrom(u.info.line, file.name))
	if name == "" || file.directoryIndex >= uint64(len(u.lines.directories)) {
		return ""
	}
	// Directory 0 is the compilation directory, which is also the unit's DW_AT_comp_dir.
	if !path.IsAbs(name) && file.directoryIndex != 0 {
		name = path.Join(string(u.readStringFrom(u.info.line, u.lines.directories[file.directoryIndex].name)), name)
	}
	if !path.IsAbs(name) {
		name = path.Join(string(u.readString(u.root.compilationDirectory)), name)
	}
	if len(name) > maxPathLength {
		return ""
	}
	return name
}

// lineProgram holds the opcodes of a line number program, and the header fields needed to decode them.
type lineProgram struct {
	code                  elffile.Cursor
	lineBase              int8
	lineRange, opcodeBase byte
	operandCounts         []byte // indexed by opcode minus 1
}

func (u *unit) readLines() bool {
	if u.root.lineTable.class == classNone {
		return true
	}
	section := u.info.line.WithOffset(u.root.lineTable.number)
	c, format := readUnitHeader(&section)
	if !u.info.chargeBudget(len(c.Data), 0) {
		return false
	}
	if format.version == 5 {
		c.ConsumeBytes(2) // address_size and segment_selector_size
	}
	header := c.ConsumeBytes(c.ReadUint(format.offsetSize))
	instructionSize := header.ReadUint8()
	if format.version >= 4 {
		header.ReadUint8() // maximum_operations_per_instruction
	}
	header.ReadUint8() // default_is_stmt
	program := lineProgram{code: c, lineBase: int8(header.ReadUint8()), lineRange: header.ReadUint8(), opcodeBase: header.ReadUint8()}
	program.operandCounts = header.ConsumeBytes(uint64(program.opcodeBase) - 1).Data
	if format.version == 5 {
		u.lines.directories, u.lines.files = u.readFileEntries(&header, format), u.readFileEntries(&header, format)
	} else {
		u.lines.directories, u.lines.files = u.readLegacyFileEntries(&header, false), u.readLegacyFileEntries(&header, true)
	}
	return !header.Failed && instructionSize == 1 && program.lineRange != 0 && u.executeLineProgram(program)
}

func (u *unit) readFileEntries(c *elffile.Cursor, format unitFormat) (files []fileEntry) {
	entryFormats := make([]struct{ content, form uint64 }, c.ReadUint8())
	for i := range entryFormats {
		entryFormats[i].content, entryFormats[i].form = c.ReadULEB128(), c.ReadULEB128()
	}
	for remainingCount := c.ReadULEB128(); remainingCount > 0 && !c.Failed && u.info.chargeBudget(1+len(entryFormats), fileCost); remainingCount-- {
		var file fileEntry
		for _, entryFormat := range entryFormats {
			switch v := format.readValue(c, entryFormat.form, 0); entryFormat.content {
			case lnctPath:
				file.name = v
			case lnctDirectoryIndex:
				file.directoryIndex = v.number
			}
		}
		files = append(files, file)
	}
	return files
}

// readLegacyFileEntries reads a directory or file list of DWARF 4 or earlier, whose indexes start at 1.
func (u *unit) readLegacyFileEntries(c *elffile.Cursor, isFileList bool) []fileEntry {
	files := []fileEntry{{}}
	for u.info.chargeBudget(0, fileCost) {
		file := fileEntry{name: attributeValue{classInlineString, c.Position}}
		if len(c.ReadCString()) == 0 {
			break
		}
		if isFileList {
			file.directoryIndex, _, _ = c.ReadULEB128(), c.ReadULEB128(), c.ReadULEB128() // the other two are the modification time and the size
		}
		files = append(files, file)
	}
	return files
}

func (u *unit) executeLineProgram(p lineProgram) bool {
	var rows []lineRow
	initialState := lineRow{fileIndex: 1, line: 1}
	state, sequenceStart := initialState, 0
	emitRow := func(r lineRow) {
		// Of the rows at one address, only the last covers any code.
		if lastIndex := len(rows) - 1; lastIndex >= sequenceStart && rows[lastIndex].address == r.address {
			rows[lastIndex] = r
		} else if u.info.chargeBudget(0, rowCost) {
			rows = append(rows, r)
		}
	}
	c := &p.code
	for len(c.Data) > 0 && u.info.chargeBudget(0, 0) {
		switch op := c.ReadUint8(); {
		case op >= p.opcodeBase:
			state.address += uint64((op - p.opcodeBase) / p.lineRange)
			state.line += uint32(int(p.lineBase) + int((op-p.opcodeBase)%p.lineRange))
			emitRow(state)
		case op == lnsCopy:
			emitRow(state)
		case op == lnsAdvancePC:
			state.address += c.ReadULEB128()
		case op == lnsConstAddPC:
			state.address += uint64((math.MaxUint8 - p.opcodeBase) / p.lineRange)
		case op == lnsFixedAdvancePC:
			state.address += c.ReadUint(2)
		case op == lnsAdvanceLine:
			state.line += uint32(c.ReadSLEB128())
		case op == lnsSetFile:
			state.fileIndex = uint32(c.ReadULEB128())
		case op == lnsExtended:
			switch operands := c.ConsumeBytes(c.ReadULEB128()); operands.ReadUint8() {
			case lneSetAddress:
				state.address = operands.ReadUint(addressSize)
			case lneEndSequence:
				emitRow(lineRow{address: state.address, fileIndex: noFile})
				if sequenceStart < len(rows) && isDiscarded(rows[sequenceStart].address) {
					rows = rows[:sequenceStart]
				}
				state, sequenceStart = initialState, len(rows)
			}
		default:
			for i := byte(0); i < p.operandCounts[op-1] && !c.Failed; i++ {
				c.ReadULEB128()
			}
		}
	}
	u.lines.rows = slices.Clone(rows[:sequenceStart])
	// At equal addresses, the end of one sequence must sort before the start of the next.
	slices.SortFunc(u.lines.rows, func(a, b lineRow) int {
		return cmp.Or(cmp.Compare(a.address, b.address), cmp.Compare(b.fileIndex, a.fileIndex))
	})
	return !c.Failed
}
