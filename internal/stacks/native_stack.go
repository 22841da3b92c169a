package stacks

import (
	"hash/maphash"
	"unique"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/objfile"
	"github.com/roctap/roctap/internal/objfile/ehframe"
	"github.com/roctap/roctap/internal/stacks/unwind"
	"github.com/roctap/roctap/internal/target"
)

// nativeStack is an unwound native stack. Frames are interned, because many stacks are retained.
type nativeStack struct {
	frames     []unique.Handle[nativeFrame]
	stopReason unwind.StopReason
	hash       uint64 // equal in all processes that map the same files
}

type nativeFrame struct {
	object  *objfile.Ref // nil for code in an anonymous mapping
	address uint64       // relative to object
	spDelta uint64       // this frame's stack pointer minus its callee's, in bytes
}

// stackBuilder converts snapshots to native stacks. It is not safe for concurrent use, but builders may share seed and unwinder.
type stackBuilder struct {
	seed          maphash.Seed
	unwinder      *unwind.Unwinder
	unwoundStack  unwind.Stack // that of the latest snapshot
	previousStack *nativeStack
}

// unwindSnapshot returns the stack of snapshot, which was taken in addressSpace at timestamp.
func (b *stackBuilder) unwindSnapshot(snapshot *unwind.Snapshot, addressSpace *target.AddressSpace, timestamp event.Time, isAfterBreakpoint bool) *nativeStack {
	findFrameTable := func(pc uint64) (*ehframe.Table, uint64) {
		if file, address := addressSpace.ResolveAddress(pc, timestamp); file != nil {
			return file.Frames(), address
		}
		return nil, 0
	}
	// The IP is one byte past a breakpoint both before and after the kernel emulates the one-byte push that it replaced.
	// Before the emulation, only the unwind rules at the breakpoint's address reach the root.
	if isAfterBreakpoint {
		snapshot.IP--
		b.unwinder.Unwind(snapshot, findFrameTable, &b.unwoundStack)
		snapshot.IP++
	}
	if !isAfterBreakpoint || b.unwoundStack.StopReason != unwind.StopRoot {
		b.unwinder.Unwind(snapshot, findFrameTable, &b.unwoundStack)
	}

	stack := &nativeStack{frames: make([]unique.Handle[nativeFrame], len(b.unwoundStack.Frames)), stopReason: b.unwoundStack.StopReason}
	stack.hash = maphash.Comparable(b.seed, stack.stopReason)
	sp := snapshot.SP()
	for i, frame := range b.unwoundStack.Frames {
		file, address := addressSpace.ResolveAddress(frame.InstructionAddress(), timestamp)
		normalizedFrame, fileID := nativeFrame{address: address, spDelta: frame.SP - sp}, uint64(0)
		if file != nil {
			normalizedFrame.object, fileID = file.Ref, file.ID
		}
		stack.frames[i], sp = unique.Make(normalizedFrame), frame.SP
		stack.hash = maphash.Comparable(b.seed, [4]uint64{stack.hash, fileID, address, normalizedFrame.spDelta})
	}
	// A loop resends the same stack until it is in the trie, so share consecutive duplicates.
	if b.previousStack == nil || b.previousStack.hash != stack.hash {
		b.previousStack = stack
	}
	return b.previousStack
}
