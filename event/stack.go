package event

// StackID identifies a stack within one stream. Zero means no stack.
type StackID uint32

// StackWindow bounds the number of stacks that a consumer must retain. An event's stack is among the last StackWindow that
// were emitted, or the last StackWindow that calls have used. A live tracer emits an older stack again, with a new id.
const StackWindow = 1 << 16

// Stack is a symbolized call stack. Processes that run the same code share it.
type Stack struct {
	ID StackID
	// Frames is ordered from the innermost function to the thread's root. A truncated stack ends in a frame of kind
	// [MarkerFrame].
	Frames []Frame
}

// FrameKind is the kind of code in a frame.
type FrameKind uint8

// The kinds of frame.
const (
	NativeFrame FrameKind = iota
	PythonFrame
	MarkerFrame // not code; Function is the reason for the truncation, in brackets
)

// Frame is one function on a stack.
type Frame struct {
	Kind     FrameKind
	Function string // demangled and never empty; "libfoo.so+0x1a20" if the file has no symbol for it
	File     string
	Line     int
	// Inlined is set if the compiler inlined Function into the next frame, which has the same Offset.
	Inlined bool
	Module  Module
	Offset  uint64 // of the instruction within the module's file
}

// Module is an executable or a shared library.
type Module struct {
	Path    string
	BuildID string // hexadecimal
}

// Sample is one CPU-clock interrupt during which a traced thread was running.
type Sample struct {
	Time   Time
	Thread ThreadID
	Stack  StackID
	Ranges *RangeStack
}
