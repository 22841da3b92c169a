package probesite

import (
	"bytes"
	"os"
	"slices"
	"testing"

	"github.com/roctap/roctap/internal/objfile/ehframe"
	"github.com/roctap/roctap/internal/objfile/elffile"
	"github.com/roctap/roctap/internal/testbed"
)

func TestSitesInEdgeCases(t *testing.T) {
	const noEntry = -1
	library := openLibrary(t, compileTestdata(t, "gcc", "edge_cases.s", "-shared"))
	// Offsets are relative to the start of the function.
	for export, expected := range map[string]struct {
		entry      int
		exits      []int
		isComplete bool
	}{
		"undecodable":             {0, []int{6}, false},
		"data_in_code":            {0, nil, false},
		"loops_to_start":          {noEntry, []int{5}, true},
		"loops_to_branch":         {0, []int{4}, true},
		"only_returns":            {0, nil, false},
		"starts_with_lock_prefix": {noEntry, []int{3}, true},
		"jumps_indirectly":        {0, nil, false},
		"calls_first":             {4, []int{13}, true},
		"lacks_frame_information": {0, nil, false},
	} {
		symbol, _ := library.file.LookupExport(export)
		start, _ := library.file.AddressToOffset(symbol.Address)
		entry := noEntry
		if e, ok := library.FindEntry(export); ok {
			entry = int(e.Offset - start)
		}
		body, err := library.FindBody(export, nil)
		testbed.RequireNoError(t, err)
		var exits []int
		for _, exit := range body.Exits {
			exits = append(exits, int(exit.Offset-start))
		}
		if entry != expected.entry || !slices.Equal(exits, expected.exits) || body.IsComplete != expected.isComplete {
			t.Errorf("%s: the entry, the exits and IsComplete are %d, %d, %t; expected %v", export, entry, exits, body.IsComplete, expected)
		}
	}
}

func TestEntryAvoidsCallWithShadowStack(t *testing.T) {
	library := openLibrary(t, compileTestdata(t, "gcc", "edge_cases.s", "-shared", "-Wl,-z,shstk"))
	if entry, ok := library.FindEntry("calls_first"); !ok || entry.IsFast || entry.StackDepth != 0 {
		t.Errorf("FindEntry returned %+v, %t; expected the first instruction", entry, ok)
	}
}

// fuzzedImage is a process image that has the file's pointers, relocated, and fallbackPointer at every other address.
type fuzzedImage struct {
	library         *Library
	fallbackPointer uint16
}

func (r fuzzedImage) ReadAt(data []byte, address int64) (int, error) {
	const bias = 1 << 40
	pointer, ok := r.library.readLinkedPointer(uint64(address))
	if !ok {
		pointer = uint64(r.fallbackPointer)
	}
	return copy(data, byteOrder.AppendUint64(nil, bias+pointer)), nil
}

// FuzzLibrary overwrites part of a library. For any contents, the sites must satisfy the invariants of [Entry] and
// [Exit].
func FuzzLibrary(f *testing.F) {
	path := buildReturnPatterns(f, "g++", "-O2", "-fstack-protector-strong", "-s", "-Wl,-z,noseparate-code")
	originalContent, err := os.ReadFile(path)
	testbed.RequireNoError(f, err)
	exports, unpatchedLibrary := listExportedFunctions(f, path), openLibrary(f, path)
	for _, export := range exports {
		symbol, _ := unpatchedLibrary.file.LookupExport(export)
		for _, patch := range []string{"", "\xc3", "\xeb\xfe", "\xeb\x01", "\xe8\xfb\xff\xff\xff\xc3", "\x90\xff\xe0"} {
			f.Add(uint16(symbol.Address), []byte(patch), uint16(symbol.Address))
		}
	}
	f.Fuzz(func(t *testing.T, offset uint16, patch []byte, fallbackPointer uint16) {
		content := bytes.Clone(originalContent)
		copy(content[int(offset)%len(content):], patch)
		file, err := elffile.New(bytes.NewReader(content))
		if err != nil {
			return
		}
		frames, err := ehframe.New(file)
		if err != nil {
			return
		}
		library := NewLibrary(file, frames)
		entries, exits := map[uint64]bool{}, map[uint64]Exit{}
		assertValidSite := func(offset uint64, isFast bool) {
			if i, ok := decodeInstruction(content[offset:], 0); !ok || isFast != library.isEmulated(i) || !isFast && !isSteppable(i) {
				t.Errorf("the site at offset %#x (fast: %t) is on the unsuitable instruction % x", offset, isFast, i.bytes)
			}
		}
		for _, export := range exports {
			if entry, ok := library.FindEntry(export); ok {
				entries[entry.Offset] = true
				assertValidSite(entry.Offset, entry.IsFast)
			}
			body, _ := library.FindBody(export, fuzzedImage{library, fallbackPointer})
			if body.InnerEntry != nil {
				entries[body.InnerEntry.Offset] = true
				assertValidSite(body.InnerEntry.Offset, true)
			}
			for _, exit := range body.Exits {
				if existingExit, ok := exits[exit.Offset]; ok && existingExit != exit {
					t.Errorf("the exits %+v and %+v differ, but have the same offset", exit, existingExit)
				}
				exits[exit.Offset] = exit
				assertValidSite(exit.Offset, exit.IsFast)
			}
		}
		for offset := range exits {
			if entries[offset] {
				t.Errorf("offset %#x is both an entry and an exit", offset)
			}
		}
	})
}
