// Package debuginfo finds source lines and inlined calls in DWARF 2 to 5.
//
// It replaces debug/dwarf, which is unsafe on untrusted input: that package sizes allocations by counts in the file,
// and a caller cannot recover from running out of memory.
package debuginfo

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sort"
	"sync"

	"github.com/roctap/roctap/internal/objfile/elffile"
)

// maxTotalSize is the maximum total size in bytes of a file's decompressed debug sections. The same limit applies separately
// to the tables built from them.
const maxTotalSize = 64 << 20

const maxInlineDepth = 128

// Location is a source location. Unknown fields are zero.
type Location struct {
	Function string // mangled, if the language mangles
	File     string
	Line     int
}

type sections struct {
	info, abbrev, line, str, lineStr, strOffsets, addr, ranges, rngLists elffile.Cursor
}

// Info is the debug information of one file. It is safe for concurrent use.
type Info struct {
	sections

	mu            sync.Mutex
	units         []*unit        // sorted by offset
	unitRanges    []addressRange // the address ranges of the units, sorted by start
	abbreviations map[uint64]abbreviationTable
	// The remaining work and memory budgets. A file can reference the same bytes repeatedly, so its size alone bounds
	// neither.
	stepBudget, memoryBudget int
	sectionsSize             int // total bytes in the sections
}

// addressRange is a range of addresses, with the index of the unit or scope that covers it.
type addressRange struct {
	start, end uint64
	ownerIndex int
}

// New loads the debug sections of file, and indexes its compilation units by address.
func New(file *elffile.File) (*Info, error) {
	var s sections
	totalSize := 0
	// Read the largest sections first, so that a file that exceeds maxTotalSize is rejected early.
	for _, destination := range []struct {
		name   string
		cursor *elffile.Cursor
	}{
		{"info", &s.info}, {"str", &s.str}, {"line", &s.line}, {"ranges", &s.ranges}, {"rnglists", &s.rngLists},
		{"abbrev", &s.abbrev}, {"str_offsets", &s.strOffsets}, {"addr", &s.addr}, {"line_str", &s.lineStr},
	} {
		if section, ok := file.LookupSection(".debug_" + destination.name); ok {
			data, err := section.ReadContents(maxTotalSize - totalSize)
			if err != nil {
				return nil, fmt.Errorf("read .debug_%s: %w", destination.name, err)
			}
			destination.cursor.Data, totalSize = data, totalSize+len(data)
		}
		if len(s.info.Data) == 0 {
			return nil, errors.New("load DWARF: .debug_info is missing or empty")
		}
	}
	return newInfo(s, totalSize), nil
}

func newInfo(s sections, totalSize int) *Info {
	const stepsPerByte = 4 // compiler output needs less than one step per byte
	info := &Info{
		sections: s, sectionsSize: totalSize, abbreviations: map[uint64]abbreviationTable{},
		stepBudget: stepsPerByte * totalSize, memoryBudget: maxTotalSize,
	}
	for c := s.info; len(c.Data) > 0 && info.chargeBudget(1, 0); {
		if u, ok := info.readUnit(&c); ok && info.chargeBudget(maxAttributes/8, unitCost) {
			info.unitRanges = u.appendAddressRanges(info.unitRanges, &u.root, len(info.units))
			info.units = append(info.units, u)
		}
	}
	slices.SortFunc(info.unitRanges, func(a, b addressRange) int { return cmp.Compare(a.start, b.start) })
	return info
}

// The approximate memory use in bytes of each kind of record.
const (
	unitCost  = 512
	tableCost = 96
	fileCost  = 64
	rangeCost = 24
	rowCost   = 16
)

// chargeBudget subtracts stepCount and byteCount from the file's budgets, and reports whether both are still
// non-negative. Once either is exhausted, no more units are loaded.
func (info *Info) chargeBudget(stepCount, byteCount int) bool {
	info.stepBudget -= stepCount
	info.memoryBudget -= byteCount
	return info.stepBudget >= 0 && info.memoryBudget >= 0
}

// MemoryUsage returns the approximate memory use in bytes. It grows as lookups load units.
func (info *Info) MemoryUsage() int {
	info.mu.Lock()
	defer info.mu.Unlock()
	return info.sectionsSize + maxTotalSize - info.memoryBudget
}

// FindLocations returns the inline call chain at address, from the innermost inlined call to the function that contains
// it. The result is empty if no unit covers address.
func (info *Info) FindLocations(address uint64) []Location {
	info.mu.Lock()
	defer info.mu.Unlock()
	i := sort.Search(len(info.unitRanges), func(i int) bool { return info.unitRanges[i].start > address }) - 1
	if i < 0 || address >= info.unitRanges[i].end {
		return nil
	}
	u := info.units[info.unitRanges[i].ownerIndex]
	if !u.ensureLoaded() {
		return nil
	}
	var locations []Location
	fileIndex, line := u.lines.findLine(address)
	for scopeIndex := u.findInnermostScope(address); len(locations) < maxInlineDepth; scopeIndex = u.scopes[scopeIndex].callerIndex {
		location := Location{File: u.resolveFileName(fileIndex), Line: int(line)}
		if scopeIndex == noScope {
			return append(locations, location)
		}
		scopeEntry := u.readEntryAt(u.scopes[scopeIndex].offset)
		location.Function = u.resolveFunctionName(scopeEntry)
		if locations = append(locations, location); u.scopes[scopeIndex].callerIndex == noScope {
			return locations
		}
		fileIndex, line = scopeEntry.callFile.number, scopeEntry.callLine.number
	}
	return nil
}
