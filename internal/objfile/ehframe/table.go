// Package ehframe reads the call-frame information in an ELF file's .eh_frame.
//
// A lookup does a binary search of the file's own index and interprets one entry, so its cost is nearly independent of
// the file size. Nothing is cached. Addresses exclude the load bias. A [Table] is safe for concurrent use.
package ehframe

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sort"
	"sync"

	"github.com/roctap/roctap/internal/objfile/elffile"
)

// Table is the call-frame information of one file. Every lookup in a nil Table fails.
type Table struct {
	file *elffile.File
	// findFDEAddress returns the address of the FDE of the last function that starts at or before address.
	findFDEAddress func(address uint64) (uint64, bool)
}

// New locates the call-frame information of file. It fails if file has neither a search table nor an .eh_frame section.
func New(file *elffile.File) (*Table, error) {
	index, err := readHeaderIndex(file)
	if err == nil {
		return &Table{file, index.findFDEAddress}, nil
	}
	// Static executables have no search table, so one is built on first use, for a section of up to [elffile.MaxReadSize]
	// bytes.
	section, ok := file.LookupSection(".eh_frame")
	if !ok {
		return nil, err
	}
	loadIndex := sync.OnceValue(func() scannedIndex { return scanSection(file, section) })
	return &Table{file, func(address uint64) (uint64, bool) { return loadIndex().findFDEAddress(address) }}, nil
}

// File returns the file that the table describes.
func (t *Table) File() *elffile.File { return t.file }

// FindFunction returns the address range of the function that contains address. A cold part counts as a separate function.
func (t *Table) FindFunction(address uint64) (start, end uint64, ok bool) {
	entry, ok := t.findFDE(address)
	return entry.start, entry.end, ok
}

// FindRow returns the rules in effect just before the instruction at address executes. For a caller's frame, pass the
// return address minus one.
func (t *Table) FindRow(address uint64) (Row, bool) {
	entry, ok := t.findFDE(address)
	if !ok {
		return Row{}, false
	}
	return entry.computeRow(address)
}

func (t *Table) findFDE(address uint64) (fde, bool) {
	if t == nil {
		return fde{}, false
	}
	fdeAddress, ok := t.findFDEAddress(address)
	if !ok {
		return fde{}, false
	}
	entry, ok := parseFDE(t.readRecord, fdeAddress)
	if !ok || address < entry.start || address >= entry.end {
		return fde{}, false
	}
	return entry, true
}

func (t *Table) readRecord(address uint64) elffile.Cursor {
	const typicalSize = 256
	data, _ := t.file.ReadUpTo(address, typicalSize)
	c := elffile.Cursor{Data: data, Position: address}
	size := c.ReadUint(4)
	if size > uint64(len(c.Data)) && size <= maxRecordSize {
		c.Data, _ = t.file.Read(c.Position, size)
	}
	return c.ConsumeBytes(size)
}

// headerIndex is the search table in .eh_frame_hdr: sorted pairs of a function address and an FDE address, both
// relative to base.
type headerIndex struct {
	file               *elffile.File
	base, pairsAddress uint64
	pairCount          int
}

const indexPairSize = 8

func readHeaderIndex(file *elffile.File) (headerIndex, error) {
	const maxHeaderSize = 4 + 8 + 8
	segment, ok := file.EHFrameHeader()
	if !ok {
		return headerIndex{}, errors.New("locate call-frame information: the file has no PT_GNU_EH_FRAME segment")
	}
	header, err := file.ReadUpTo(segment.Address, maxHeaderSize)
	if err != nil {
		return headerIndex{}, fmt.Errorf("read .eh_frame_hdr at address %#x: %w", segment.Address, err)
	}
	c := elffile.Cursor{Data: header, Position: segment.Address}
	version, sectionEncoding, countEncoding, pairEncoding := c.ReadUint8(), c.ReadUint8(), c.ReadUint8(), c.ReadUint8()
	readEncodedValue(&c, sectionEncoding)
	pairCount := readEncodedValue(&c, countEncoding)
	if c.Failed || version != 1 || pairEncoding != encodingDataRelative|encodingInt32 || pairCount > segment.FileSize/indexPairSize {
		return headerIndex{}, fmt.Errorf("parse .eh_frame_hdr at address %#x: no supported search table", segment.Address)
	}
	return headerIndex{file, segment.Address, c.Position, int(pairCount)}, nil
}

func (x headerIndex) findFDEAddress(address uint64) (fdeAddress uint64, found bool) {
	for low, high := 0, x.pairCount; low < high; {
		middle := low + (high-low)/2
		pair, err := x.file.Read(x.pairsAddress+uint64(middle)*indexPairSize, indexPairSize)
		if err != nil {
			return 0, false
		}
		c := elffile.Cursor{Data: pair}
		if x.base+readEncodedValue(&c, encodingInt32) > address {
			high = middle
			continue
		}
		fdeAddress, found, low = x.base+readEncodedValue(&c, encodingInt32), true, middle+1
	}
	return fdeAddress, found
}

type indexEntry struct{ start, fdeAddress uint64 }

// scannedIndex replaces a missing [headerIndex]. It is sorted by start.
type scannedIndex []indexEntry

func scanSection(file *elffile.File, section elffile.Section) scannedIndex {
	data, _ := file.Read(section.Address, uint64(section.Size()))
	readRecord := func(address uint64) elffile.Cursor {
		c := elffile.Cursor{Data: data, Position: section.Address}
		c.ConsumeBytes(address - section.Address)
		return c.ConsumeBytes(c.ReadUint(4))
	}
	var functions scannedIndex
	for c := (elffile.Cursor{Data: data, Position: section.Address}); len(c.Data) > 0; c.ConsumeBytes(c.ReadUint(4)) {
		if entry, ok := parseFDE(readRecord, c.Position); ok {
			functions = append(functions, indexEntry{entry.start, c.Position})
		}
	}
	slices.SortFunc(functions, func(a, b indexEntry) int { return cmp.Compare(a.start, b.start) })
	return functions
}

func (l scannedIndex) findFDEAddress(address uint64) (uint64, bool) {
	upperBound := sort.Search(len(l), func(i int) bool { return l[i].start > address })
	if upperBound == 0 {
		return 0, false
	}
	return l[upperBound-1].fdeAddress, true
}
