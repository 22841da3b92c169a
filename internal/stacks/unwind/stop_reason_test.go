package unwind

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/internal/objfile/ehframe"
	"github.com/roctap/roctap/internal/testbed"
)

const (
	syntheticSP = 0x7000_0000_0ff0 // two slots before the end of a page
	callSize    = 5
)

// loadSyntheticLibrary builds stop_reasons.s, and returns a symbol lookup function and a locator for a load bias of
// zero.
func loadSyntheticLibrary(t testing.TB) (func(name string) uint64, Locator) {
	table := tableCache{}.loadTable(buildProgram(t, "stop_reasons.s", "-shared", "-nostdlib", "-Wl,-Bsymbolic"))
	lookupAddress := func(name string) uint64 {
		symbol, _ := table.File().LookupExport(name)
		return symbol.Address
	}
	return lookupAddress, func(pc uint64) (*ehframe.Table, uint64) { return table, pc }
}

func newSyntheticSnapshot(ip, rbp uint64, slots ...uint64) *Snapshot {
	return &Snapshot{
		IP:        ip,
		Registers: [16]uint64{ehframe.RSP: syntheticSP, ehframe.RBP: rbp},
		Stack:     testbed.Must(binary.Append(nil, binary.LittleEndian, slots)),
	}
}

func TestUnwindStopReasons(t *testing.T) {
	lookupAddress, locate := loadSyntheticLibrary(t)
	leafIP, recursiveReturn, rootReturn := lookupAddress("recurse"), lookupAddress("recurse")+callSize, lookupAddress("root")+callSize
	newDeepSnapshot := func(frameCount int) *Snapshot {
		return newSyntheticSnapshot(leafIP, 0, append(slices.Repeat([]uint64{recursiveReturn}, frameCount-2), rootReturn)...)
	}
	withMissingPage := newDeepSnapshot(10)
	withMissingPage.MissingPages = []bool{false, true}
	for name, test := range map[string]struct {
		snapshot           *Snapshot
		expectedFrameCount int
		expectedReason     StopReason
	}{
		"maximum depth":          {newDeepSnapshot(MaxFrames), MaxFrames, StopRoot},
		"too deep":               {newDeepSnapshot(MaxFrames + 1), MaxFrames, StopTooManyFrames},
		"short snapshot":         {newSyntheticSnapshot(leafIP, 0, recursiveReturn), 2, StopBytesMissing},
		"missing page":           {withMissingPage, 3, StopBytesMissing},
		"huge frame":             {newSyntheticSnapshot(lookupAddress("uses_frame_pointer"), syntheticSP+MaxStackSize), 1, StopOutOfRange},
		"frame below SP":         {newSyntheticSnapshot(lookupAddress("uses_frame_pointer"), syntheticSP-64), 1, StopInvalidFrame},
		"not after a call":       {newSyntheticSnapshot(leafIP, 0, lookupAddress("root")+1, rootReturn), 1, StopInvalidFrame},
		"no CFI":                 {newSyntheticSnapshot(lookupAddress("no_cfi"), syntheticSP, rootReturn, rootReturn), 1, StopNoUnwindInfo},
		"unsupported expression": {newSyntheticSnapshot(lookupAddress("multiplies_cfa"), 0, rootReturn), 1, StopUnsupportedRule},
	} {
		var stack Stack
		new(Unwinder).Unwind(test.snapshot, locate, &stack)
		if len(stack.Frames) != test.expectedFrameCount || stack.StopReason != test.expectedReason {
			t.Errorf("%s: %d frames (%s), expected %d (%s)", name, len(stack.Frames), stack.StopReason, test.expectedFrameCount, test.expectedReason)
		}
	}
}

func TestInputsExcludeUnusedValues(t *testing.T) {
	lookupAddress, locate := loadSyntheticLibrary(t)
	ip := lookupAddress("uses_frame_pointer")
	framePointerReturn, rootReturn := ip+callSize, lookupAddress("root")+callSize
	var stack Stack
	new(Unwinder).Unwind(newSyntheticSnapshot(ip, syntheticSP, syntheticSP+24, framePointerReturn, 0xaa, 0xbb, rootReturn), locate, &stack)
	expected := Stack{
		Frames:     []Frame{{ip, syntheticSP, false}, {framePointerReturn, syntheticSP + 16, true}, {rootReturn, syntheticSP + 40, true}},
		StopReason: StopRoot,
		Inputs: []Input{
			{InRegister: true, Register: ehframe.RBP, Value: syntheticSP, IsStackAddress: true},
			{Offset: 8, Value: framePointerReturn},
			{Offset: 0, Value: syntheticSP + 24, IsStackAddress: true},
			{Offset: 32, Value: rootReturn},
		},
	}
	if diff := cmp.Diff(expected, stack); diff != "" {
		t.Error(diff)
	}
}

func FuzzUnwind(f *testing.F) {
	lookupAddress, locate := loadSyntheticLibrary(f)
	seedIP := lookupAddress("uses_frame_pointer")
	f.Add(seedIP, uint64(syntheticSP), newSyntheticSnapshot(0, 0, syntheticSP, seedIP+callSize, lookupAddress("recurse")+callSize).Stack)
	var unwinder Unwinder
	f.Fuzz(func(t *testing.T, ip, rbp uint64, data []byte) {
		snapshot := newSyntheticSnapshot(ip, rbp)
		snapshot.Stack = data
		var stack Stack
		unwinder.Unwind(snapshot, locate, &stack)
		if len(stack.Frames) == 0 || len(stack.Frames) > MaxFrames || stack.StopReason == "" {
			t.Errorf("got %d frames (%q), expected 1 to %d and a stop reason", len(stack.Frames), stack.StopReason, MaxFrames)
		}
	})
}
