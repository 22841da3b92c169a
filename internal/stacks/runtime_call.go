package stacks

import (
	"path"
	"slices"
	"strings"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/objfile"
	"github.com/roctap/roctap/internal/rocm"
	"github.com/roctap/roctap/internal/stacks/unwind"
)

// RuntimeCall is the relation of a stack to HIP, HSA and RCCL.
type RuntimeCall struct {
	// APIFunction is the outermost public function on the stack. Its State is empty if the thread is in none.
	rocm.APIFunction
	// IsRuntimeThread is set if one of those libraries started the thread.
	IsRuntimeThread bool

	frameIndex int // of the function's frame
}

// findRuntimeCall returns the runtime call that stack is in. It may block on the filesystem of a library.
func findRuntimeCall(stack *nativeStack) (call RuntimeCall) {
	var outermostFrame nativeFrame // of those in a runtime library
	hasApplicationCaller := stack.stopReason != unwind.StopRoot
	for index, handle := range slices.Backward(stack.frames) {
		frame := handle.Value()
		api := frame.object.API()
		if api == nil {
			hasApplicationCaller = hasApplicationCaller || !isThreadLibrary(frame.object)
			continue
		}
		if function, found := api.FindFunction(frame.address); found {
			call.APIFunction, call.frameIndex = function, index
			return call
		}
		if outermostFrame.object == nil {
			outermostFrame, call.frameIndex, call.IsRuntimeThread = frame, index, !hasApplicationCaller
		}
	}
	if outermostFrame.object != nil && !call.IsRuntimeThread {
		frames := outermostFrame.object.Symbolize(outermostFrame.address)
		call.Name, call.State = frames[len(frames)-1].Function, event.ThreadInRuntime
	}
	return call
}

// isThreadLibrary reports whether file is a library that calls a thread's start function. file may be nil.
func isThreadLibrary(file *objfile.Ref) bool {
	return file != nil && slices.ContainsFunc([]string{"libc.so", "libc-", "libpthread", "libstdc++", "libc++"}, func(prefix string) bool {
		return strings.HasPrefix(path.Base(file.Path()), prefix)
	})
}
