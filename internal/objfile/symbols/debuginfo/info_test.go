package debuginfo

import (
	"bytes"
	"encoding/binary"
	"runtime"
	"slices"
	"testing"
)

// The tests of package symbols cover compiler output. These tests use handwritten DWARF.

const (
	// A unit with a low PC, a size and a line table, and no children.
	unitAbbreviation = "\x01\x11\x00" + "\x11\x01" + "\x12\x0b" + "\x10\x0b" + "\x00\x00" + "\x00"
	unitBody         = "\x05\x00\x01\x08\x00\x00\x00\x00" + "\x01" + "\x00\x10\x00\x00\x00\x00\x00\x00" + "\x10" + "\x00"
	unitAddress      = 0x1000

	fileTables = "\x01\x01\x08" + "\x01/src\x00" + "\x01\x01\x08" + "\x02/a.c\x00/b.c\x00"
	// At 0x1000, line 8 for 16 bytes.
	singleRowProgram = "\x00\x09\x02\x00\x10\x00\x00\x00\x00\x00\x00" + "\x03\x07\x01" + "\x02\x10" + "\x00\x01\x01"
)

func prependLength(body string) []byte {
	return append(binary.LittleEndian.AppendUint32(nil, uint32(len(body))), body...)
}

func buildLineSection(files, program string) []byte {
	return prependLength("\x05\x00\x08\x00" + string(prependLength("\x01\x01\x01\xfb\x0e\x04\x00\x01\x01"+files)) + program)
}

func parseSections(info, abbrev, line []byte) *Info {
	var s sections
	s.info.Data, s.abbrev.Data, s.line.Data = info, abbrev, line
	return newInfo(s, len(info)+len(abbrev)+len(line))
}

func TestFindLocationsReadsLineTable(t *testing.T) {
	info := parseSections(prependLength(unitBody), []byte(unitAbbreviation), buildLineSection(fileTables, singleRowProgram))
	for address, expected := range map[uint64][]Location{
		unitAddress - 1:  nil,
		unitAddress + 15: {{File: "/b.c", Line: 8}},
		unitAddress + 16: nil,
	} {
		if got := info.FindLocations(address); !slices.Equal(got, expected) {
			t.Errorf("at %#x: got %v, expected %v", address, got, expected)
		}
	}
}

func TestFindLocationsBoundsAllocation(t *testing.T) {
	// Each unit's abbreviation table is a different suffix of one long table.
	var overlappingUnits []byte
	for i := range uint32(10000) {
		overlappingUnits = append(overlappingUnits, prependLength(unitBody[:4]+string(binary.LittleEndian.AppendUint32(nil, 5*i))+unitBody[8:])...)
	}
	for name, test := range map[string]struct{ info, abbrev, line []byte }{
		"2^40 empty directories": {prependLength(unitBody), []byte(unitAbbreviation), buildLineSection("\x00\x80\x80\x80\x80\x80\x20", singleRowProgram)},
		"overlapping tables":     {overlappingUnits, bytes.Repeat([]byte("\x01\x11\x00\x00\x00"), 10000), nil},
	} {
		var statsBefore, statsAfter runtime.MemStats
		runtime.ReadMemStats(&statsBefore)
		locations := parseSections(test.info, test.abbrev, test.line).FindLocations(unitAddress)
		runtime.ReadMemStats(&statsAfter)
		if allocatedBytes := statsAfter.TotalAlloc - statsBefore.TotalAlloc; locations != nil || allocatedBytes > 32<<20 {
			t.Errorf("%s: got %v and allocated %d bytes, expected no locations and at most 32 MiB", name, locations, allocatedBytes)
		}
	}
}

func FuzzFindLocations(f *testing.F) {
	f.Add(prependLength(unitBody), []byte(unitAbbreviation), buildLineSection(fileTables, singleRowProgram))
	f.Fuzz(func(t *testing.T, info, abbrev, line []byte) {
		if locations := parseSections(info, abbrev, line).FindLocations(unitAddress); len(locations) > maxInlineDepth {
			t.Errorf("got %d locations, expected at most %d", len(locations), maxInlineDepth)
		}
	})
}
