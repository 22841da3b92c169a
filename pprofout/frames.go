package pprofout

import (
	"slices"

	"github.com/roctap/roctap/event"
)

// A stack that is defined after any of these limits is reached is not stored.
const (
	maxStacks      = 1 << 17
	maxFrames      = 1 << 17 // distinct frames
	maxStackFrames = 1 << 23 // the sum of the lengths of all stacks
)

// A frameID is an index into frameTable.frames. Zero means no frame.
type frameID uint32

// A linkedFrame represents a location: a frame, and the chain of frames into which it was inlined.
type linkedFrame struct {
	event.Frame
	inlinedInto frameID
}

// A frameTable interns frames, so that a stack takes 4 bytes for each location. It never evicts, because samples refer to
// its ids.
type frameTable struct {
	stackCount      int
	frames          []linkedFrame
	frameIDs        map[linkedFrame]frameID
	stackFrameCount int
}

func newFrameTable() frameTable {
	return frameTable{frames: make([]linkedFrame, 1), frameIDs: map[linkedFrame]frameID{}}
}

// internStack returns the ids of the locations of stack, innermost first, or nil if a limit has been reached.
func (t *frameTable) internStack(stack *event.Stack) []frameID {
	if t.stackCount >= maxStacks || len(t.frames) >= maxFrames || t.stackFrameCount >= maxStackFrames {
		return nil
	}
	ids := make([]frameID, 0, len(stack.Frames))
	for _, frame := range slices.Backward(stack.Frames) {
		linked := linkedFrame{Frame: frame}
		if lastIndex := len(ids) - 1; frame.Inlined && lastIndex >= 0 {
			linked.inlinedInto, ids = ids[lastIndex], ids[:lastIndex]
		}
		id, ok := t.frameIDs[linked]
		if !ok {
			id = frameID(len(t.frames))
			t.frames, t.frameIDs[linked] = append(t.frames, linked), id
		}
		ids = append(ids, id)
	}
	slices.Reverse(ids)
	t.stackCount++
	t.stackFrameCount += len(ids)
	return ids
}
