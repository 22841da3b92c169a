package unwind

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/roctap/roctap/internal/objfile/ehframe"
)

func (s *Snapshot) setValue(location Location, value uint64) {
	if location.InRegister {
		s.Registers[location.Register] = value
	} else {
		binary.LittleEndian.PutUint64(s.Stack[location.Offset:], value)
	}
}

// normalizeInput returns input in the form in which inputs are compared: a stack address becomes an offset from the SP
// of s.
func normalizeInput(input Input, s *Snapshot) Input {
	if input.IsStackAddress && !input.IsMissing {
		input.Value -= s.SP()
	}
	return input
}

// isRelocatable reports whether inputs can be reproduced at another SP. They cannot if a stack address overlaps another
// input, which is possible in a random stack.
func isRelocatable(inputs []Input) bool {
	for _, a := range inputs {
		for _, b := range inputs {
			overlaps := a.InRegister == b.InRegister && a.Register == b.Register && max(a.Offset, b.Offset)-min(a.Offset, b.Offset) < slotSize
			if a.IsStackAddress && a != b && overlaps {
				return false
			}
		}
	}
	return true
}

// deriveSnapshot returns a random snapshot that shares only its IP and inputs with s. Its SP differs if inputs are
// relocatable.
func deriveSnapshot(random *rand.Rand, s *Snapshot, inputs []Input, pcs []uint64) *Snapshot {
	derivedSnapshot := &Snapshot{IP: s.IP, Stack: make([]byte, len(s.Stack))}
	sp := s.SP()
	if isRelocatable(inputs) {
		sp += 8 * random.Uint64N(1<<20)
	}
	generateValue := func() uint64 {
		if random.IntN(2) == 0 {
			return pcs[random.IntN(len(pcs))]
		}
		return sp + 8*random.Uint64N(256)
	}
	for r := range derivedSnapshot.Registers {
		derivedSnapshot.Registers[r] = generateValue()
	}
	derivedSnapshot.Registers[ehframe.RSP] = sp
	for offset := 0; offset+slotSize <= min(len(derivedSnapshot.Stack), 16<<10); offset += slotSize {
		derivedSnapshot.setValue(Location{Offset: uint32(offset)}, generateValue())
	}
	for _, input := range inputs {
		if input.IsStackAddress {
			input.Value += sp - s.SP()
		}
		if !input.IsMissing {
			derivedSnapshot.setValue(input.Location, input.Value)
		}
	}
	return derivedSnapshot
}

// TestInputsDetermineStack checks the package's input invariant on real snapshots, and on three generations of random
// snapshots derived from each.
func TestInputsDetermineStack(t *testing.T) {
	const singleStepScript = "break allocate_variable_frames\ncontinue\ndelete\nset $i = 0\nwhile $i++ < 40\nstepi 5\nreport\nend\n"
	stops := runGDB(t, singleStepScript+reportTrapsScript, buildProgram(t, "frames.c"), "switch")
	random := rand.New(rand.NewPCG(1, 2))
	var unwinder Unwinder
	var pcs []uint64
	for _, s := range stops {
		pcs = append(pcs, s.backtrace...)
	}
	reasonCounts := map[StopReason]int{}
	for round := range 2000 {
		stop := stops[round%len(stops)]
		snapshotA := &stop.Snapshot
		for range 3 {
			var stackA, stackB Stack
			unwinder.Unwind(snapshotA, stop.locate, &stackA)
			copiedCount := min(random.IntN(2*len(stackA.Inputs)+1), len(stackA.Inputs))
			snapshotB := deriveSnapshot(random, snapshotA, stackA.Inputs[:copiedCount], pcs)
			unwinder.Unwind(snapshotB, stop.locate, &stackB)
			reasonCounts[stackB.StopReason]++
			if equalCount := assertInputInvariant(t, snapshotA, snapshotB, &stackA, &stackB); equalCount < copiedCount {
				t.Fatalf("%d inputs were copied, but only %d are equal", copiedCount, equalCount)
			}
			snapshotA = snapshotB
		}
	}
	if reasonCounts[StopRoot] < 1000 || len(reasonCounts) < 4 {
		t.Errorf("stop reasons are %v, expected at least 4 kinds and 1000 roots", reasonCounts)
	}
}

func assertInputInvariant(t *testing.T, snapshotA, snapshotB *Snapshot, stackA, stackB *Stack) (equalCount int) {
	for ; equalCount < min(len(stackA.Inputs), len(stackB.Inputs)); equalCount++ {
		x, y := normalizeInput(stackA.Inputs[equalCount], snapshotA), normalizeInput(stackB.Inputs[equalCount], snapshotB)
		if x.Location != y.Location || x.IsStackAddress != y.IsStackAddress {
			t.Fatalf("after %d equal inputs, the next differ in location or kind: %+v and %+v", equalCount, x, y)
		}
		if x != y {
			return equalCount
		}
	}
	isSameFrame := func(x, y Frame) bool {
		return x.PC == y.PC && x.IsReturn == y.IsReturn && x.SP-snapshotA.SP() == y.SP-snapshotB.SP()
	}
	if len(stackA.Inputs) != len(stackB.Inputs) || stackA.StopReason != stackB.StopReason || !slices.EqualFunc(stackA.Frames, stackB.Frames, isSameFrame) {
		t.Fatalf("equal inputs produced different stacks:\n%+v and\n%+v", stackA, stackB)
	}
	return equalCount
}
