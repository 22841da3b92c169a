package debuginfo

import (
	"cmp"
	"debug/dwarf"
	"slices"

	"github.com/roctap/roctap/internal/objfile/elffile"
)

const (
	maxAttributes = 64

	attrMIPSLinkageName dwarf.Attr = 0x2007 // the linkage name before DWARF 4
)

// abbreviation holds the offset in .debug_abbrev of the declaration for an abbreviation code.
type abbreviation struct{ code, offset uint64 }

// abbreviationTable is sorted by code.
type abbreviationTable []abbreviation

func (info *Info) loadAbbreviationTable(offset uint64) abbreviationTable {
	table, ok := info.abbreviations[offset]
	if ok || !info.chargeBudget(0, tableCost) {
		return table
	}
	c := info.abbrev.WithOffset(offset)
	for code := c.ReadULEB128(); code != 0; code = c.ReadULEB128() {
		start := c.Position
		c.ReadULEB128() // tag
		c.ReadUint8()   // the DW_CHILDREN flag
		for attribute, _, _ := readAttributeSpec(&c); attribute != 0; {
			attribute, _, _ = readAttributeSpec(&c)
		}
		if !info.chargeBudget(int(c.Position-start), rowCost) {
			return nil
		}
		table = append(table, abbreviation{code, start})
	}
	slices.SortFunc(table, func(a, b abbreviation) int { return cmp.Compare(a.code, b.code) })
	info.abbreviations[offset] = table
	return table
}

func readAttributeSpec(c *elffile.Cursor) (attribute dwarf.Attr, form uint64, implicitConstant int64) {
	attribute, form = dwarf.Attr(c.ReadULEB128()), c.ReadULEB128()
	if form == formImplicitConst {
		implicitConstant = c.ReadSLEB128()
	}
	return attribute, form, implicitConstant
}

// entry is a debugging information entry, with only the attributes that describe functions or lines.
type entry struct {
	tag            dwarf.Tag // zero at the end of a list of children
	hasChildren    bool
	attributeCount int

	name, linkageName, origin attributeValue
	lowPC, highPC, ranges     attributeValue
	callFile, callLine        attributeValue

	// Only the root entry of a unit has these attributes.
	lineTable, compilationDirectory        attributeValue
	addrBase, strOffsetsBase, rngListsBase attributeValue
}

func (u *unit) readEntry(c *elffile.Cursor) (e entry) {
	code := c.ReadULEB128()
	if code == 0 {
		return e
	}
	i, ok := slices.BinarySearchFunc(u.abbreviations, code, func(a abbreviation, code uint64) int { return cmp.Compare(a.code, code) })
	if !ok {
		c.MarkFailed()
		return e
	}
	declaration := u.info.abbrev.WithOffset(u.abbreviations[i].offset)
	e.tag, e.hasChildren = dwarf.Tag(declaration.ReadULEB128()), declaration.ReadUint8() != 0
	for ; e.attributeCount < maxAttributes && !c.Failed; e.attributeCount++ {
		attribute, form, implicitConstant := readAttributeSpec(&declaration)
		if attribute == 0 {
			return e
		}
		v := u.readValue(c, form, implicitConstant)
		if field := e.findField(attribute); field != nil {
			*field = v
		}
	}
	c.MarkFailed()
	return entry{}
}

func (e *entry) findField(attribute dwarf.Attr) *attributeValue {
	switch attribute {
	case dwarf.AttrName:
		return &e.name
	case dwarf.AttrLinkageName, attrMIPSLinkageName:
		return &e.linkageName
	case dwarf.AttrAbstractOrigin, dwarf.AttrSpecification:
		return &e.origin
	case dwarf.AttrLowpc:
		return &e.lowPC
	case dwarf.AttrHighpc:
		return &e.highPC
	case dwarf.AttrRanges:
		return &e.ranges
	case dwarf.AttrCallFile:
		return &e.callFile
	case dwarf.AttrCallLine:
		return &e.callLine
	case dwarf.AttrStmtList:
		return &e.lineTable
	case dwarf.AttrCompDir:
		return &e.compilationDirectory
	case dwarf.AttrAddrBase:
		return &e.addrBase
	case dwarf.AttrStrOffsetsBase:
		return &e.strOffsetsBase
	case dwarf.AttrRnglistsBase:
		return &e.rngListsBase
	}
	return nil
}
