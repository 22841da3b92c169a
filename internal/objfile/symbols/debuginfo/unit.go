package debuginfo

import (
	"bytes"
	"debug/dwarf"
	"slices"
	"sort"

	"github.com/roctap/roctap/internal/objfile/elffile"
)

const (
	addressSize    = 8
	maxEntryDepth  = 1024
	maxOriginDepth = 8
	noScope        = -1
)

// unitFormat holds the header fields that determine the size of an attribute value.
type unitFormat struct {
	version    uint64
	offsetSize uint64
}

// unit is a compilation unit. Its lines and scopes are loaded by the first lookup of an address in it.
type unit struct {
	unitFormat
	info          *Info
	offset        uint64
	entries       elffile.Cursor
	abbreviations abbreviationTable
	root          entry

	isLoadAttempted, isLoaded bool
	lines                     lineTable
	scopes                    []scope
	scopeRanges               []addressRange // the address ranges of the scopes; a caller precedes the scopes inlined into it
}

// scope is a subprogram or an inlined subroutine.
type scope struct {
	offset      uint64 // of its entry in .debug_info
	callerIndex int    // index in unit.scopes, or noScope
}

// readUnitHeader reads the length and the version with which both a unit and a line table begin. It advances c past the
// whole unit or table, and returns a cursor over the bytes after the version.
func readUnitHeader(c *elffile.Cursor) (elffile.Cursor, unitFormat) {
	const dwarf64 = 0xffffffff
	size, offsetSize := c.ReadUint(4), uint64(4)
	if size == dwarf64 {
		size, offsetSize = c.ReadUint(8), 8
	}
	body := c.ConsumeBytes(size)
	version := body.ReadUint(2)
	if version < 2 || version > 5 {
		body.MarkFailed()
	}
	return body, unitFormat{version, offsetSize}
}

func (info *Info) readUnit(section *elffile.Cursor) (*unit, bool) {
	const compileUnit, partialUnit, skeletonUnit = 1, 3, 4
	offset := section.Position
	c, format := readUnitHeader(section)
	unitType, pointerSize, abbreviationOffset := byte(compileUnit), byte(0), uint64(0)
	if format.version == 5 {
		unitType, pointerSize, abbreviationOffset = c.ReadUint8(), c.ReadUint8(), c.ReadUint(format.offsetSize)
	} else {
		abbreviationOffset, pointerSize = c.ReadUint(format.offsetSize), c.ReadUint8()
	}
	if unitType == skeletonUnit {
		c.ConsumeBytes(8)
	}
	if c.Failed || pointerSize != addressSize || unitType != compileUnit && unitType != partialUnit && unitType != skeletonUnit {
		return nil, false
	}
	u := &unit{unitFormat: format, info: info, offset: offset, entries: c, abbreviations: info.loadAbbreviationTable(abbreviationOffset)}
	u.root = u.readEntry(&c)
	return u, !c.Failed
}

// ensureLoaded reads the scopes and lines of u on first use, and reports whether both are complete. A partial unit
// would attribute lines to the wrong functions.
func (u *unit) ensureLoaded() bool {
	if !u.isLoadAttempted {
		u.isLoadAttempted = true
		u.isLoaded = u.readScopes() && u.readLines() && u.info.chargeBudget(0, 0)
	}
	return u.isLoaded
}

func (u *unit) readScopes() bool {
	enclosingScopes := []int{noScope} // the enclosing scope at each nesting level
	c := u.entries
	for len(c.Data) > 0 {
		offset, scopeIndex := c.Position, enclosingScopes[len(enclosingScopes)-1]
		e := u.readEntry(&c)
		if !u.info.chargeBudget(1+e.attributeCount, 0) || len(enclosingScopes) > maxEntryDepth {
			return false
		}
		if e.tag == dwarf.TagSubprogram {
			scopeIndex = noScope
		}
		if e.tag == dwarf.TagSubprogram || e.tag == dwarf.TagInlinedSubroutine && scopeIndex != noScope {
			previousCount := len(u.scopeRanges)
			if u.scopeRanges = u.appendAddressRanges(u.scopeRanges, &e, len(u.scopes)); len(u.scopeRanges) > previousCount {
				u.scopes = append(u.scopes, scope{offset, scopeIndex})
				scopeIndex = len(u.scopes) - 1
			}
		}
		if e.hasChildren {
			enclosingScopes = append(enclosingScopes, scopeIndex)
		} else if e.tag == 0 && len(enclosingScopes) > 1 {
			enclosingScopes = enclosingScopes[:len(enclosingScopes)-1]
		}
	}
	return !c.Failed
}

func (u *unit) findInnermostScope(address uint64) int {
	for _, s := range slices.Backward(u.scopeRanges) {
		if address >= s.start && address < s.end {
			return s.ownerIndex
		}
	}
	return noScope
}

func (u *unit) readEntryAt(offset uint64) entry {
	c := u.entries.WithOffset(offset - u.entries.Position)
	return u.readEntry(&c)
}

// resolveFunctionName returns the name of e, following its origin references. It prefers a mangled linkage name, which
// is qualified. Any other linkage name is an assembler alias that does not appear in the source.
func (u *unit) resolveFunctionName(e entry) string {
	var name []byte
	for range maxOriginDepth {
		if linkageName := u.readString(e.linkageName); bytes.HasPrefix(linkageName, []byte("_Z")) || bytes.HasPrefix(linkageName, []byte("_R")) {
			return string(linkageName)
		}
		if name == nil {
			name = u.readString(e.name)
		}
		offset := e.origin.number
		switch e.origin.class {
		case classUnitReference:
			offset += u.offset
		case classReference:
			units := u.info.units
			u = units[max(sort.Search(len(units), func(i int) bool { return units[i].offset > offset })-1, 0)]
		default:
			return string(name)
		}
		e = u.readEntryAt(offset)
	}
	return string(name)
}
