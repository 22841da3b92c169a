package cpython

import (
	"slices"
	"strings"

	"github.com/roctap/roctap/event"
)

// The names of the marker frames that terminate a truncated stack.
const (
	markerTooDeep    = "[Python stack too deep]"
	markerUnreadable = "[Python frame unreadable]"
	markerLost       = "[Python frames lost]"
	markerMisaligned = "[native frames out of step]"
)

// Stack is the Python part of a thread's stack.
type Stack struct {
	frames           []frame // innermost first
	truncationMarker string  // why the stack does not reach its root, or ""
	// isPairedByOrder is set before 3.12, where frames and interpreter loops are separate lists that BPF pairs by position.
	isPairedByOrder bool
}

type frame struct {
	event.Frame
	// loopAddress is an address in the native frame of the interpreter loop that runs this frame,
	// relative to the innermost stack pointer. It is zero if unknown.
	loopAddress uint64
}

// NativeFrame is one physical frame. The last NativeFrame of a truncated stack holds its marker.
type NativeFrame struct {
	Frames []event.Frame // inlined functions first
	// SP is the frame's stack pointer minus that of the innermost frame, in bytes.
	// The frame's local variables lie between SP and its caller's SP.
	SP uint64
}

// InterleaveStacks merges native and stack, both ordered innermost first. The native frame of each interpreter loop is
// replaced by the Python frames that it executes. If either input is truncated, the result ends in a marker.
// If the inputs are inconsistent, the result has only the Python frames and a marker.
func InterleaveStacks(native []NativeFrame, stack Stack) []event.Frame {
	var markerFrames []event.Frame
	if lastIndex := len(native) - 1; lastIndex >= 0 && slices.ContainsFunc(native[lastIndex].Frames, isMarker) {
		native, markerFrames = native[:lastIndex], native[lastIndex].Frames
	}
	if markerFrames == nil && stack.truncationMarker == "" && stack.isMisaligned(native) {
		native, stack.truncationMarker = nil, markerMisaligned
	}
	if stack.truncationMarker != "" {
		markerFrames = []event.Frame{{Kind: event.MarkerFrame, Function: stack.truncationMarker}}
	}

	pythonFrames := stack.frames
	merged := make([]event.Frame, 0, len(native)+len(pythonFrames)+len(markerFrames))
	for i, physicalFrame := range native {
		if len(pythonFrames) == 0 && stack.truncationMarker != "" && (len(stack.frames) > 0 || physicalFrame.isLoop()) {
			break // the remaining Python callers are missing
		}
		if len(pythonFrames) == 0 || !isLoopOfFrame(native[i:], pythonFrames[0]) {
			merged = append(merged, physicalFrame.Frames...)
			continue
		}
		for loopAddress := pythonFrames[0].loopAddress; len(pythonFrames) > 0 && pythonFrames[0].loopAddress == loopAddress; pythonFrames = pythonFrames[1:] {
			merged = append(merged, pythonFrames[0].Frame)
		}
	}
	for _, f := range pythonFrames { // their loops lie beyond the end of the native stack
		merged = append(merged, f.Frame)
	}
	return append(merged, markerFrames...)
}

// isMisaligned reports whether s was sampled while an interpreter loop was linked and its frame was not, or vice versa.
// Every frame is then paired with an adjacent loop, so the outermost frame is not in the outermost loop of native.
func (s Stack) isMisaligned(native []NativeFrame) bool {
	if !s.isPairedByOrder || len(s.frames) == 0 || len(native) == 0 || !native[0].isLoop() && !isLoopOfFrame(native, s.frames[0]) {
		return false
	}
	outermost := s.frames[len(s.frames)-1]
	for i, physicalFrame := range slices.Backward(native) {
		if outermost.loopAddress != 0 && isLoopOfFrame(native[i:], outermost) {
			return false
		}
		if physicalFrame.isLoop() {
			break
		}
	}
	return true
}

// isLoopOfFrame reports whether native[0] is the interpreter loop that executes f. It compares addresses if they are
// known, because a stripped interpreter has no symbol for the loop's cold section.
func isLoopOfFrame(native []NativeFrame, f frame) bool {
	if f.loopAddress == 0 || len(native) == 1 {
		return native[0].isLoop()
	}
	return native[0].SP <= f.loopAddress && f.loopAddress < native[1].SP
}

func (n NativeFrame) isLoop() bool {
	return len(n.Frames) > 0 && strings.HasPrefix(n.Frames[len(n.Frames)-1].Function, loopFunction)
}

func isMarker(f event.Frame) bool { return f.Kind == event.MarkerFrame }
