package stacks

import (
	"cmp"
	"slices"
	"unique"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/stacks/unwind"
)

// InternLaunchStack returns the id of the stack of call, which is a doorbell store in storeFunction, and adds the stack to batch
// if it is new. The stack ends at the HIP function that made the store, whose name is launchFunction. parentFunction is that name
// if the function is traced, and otherwise empty. isRuntimeThread is set if a thread of HIP made the store for another thread.
func (s *Symbolizer) InternLaunchStack(call *probe.Call, storeFunction, parentFunction string, batch *event.Batch,
) (id event.StackID, launchFunction string, isRuntimeThread bool) {
	internedResult := s.internThroughTrie(call, func(stack *nativeStack) (internedStack, bool) {
		frameIndex, function, isRuntimeThread := findLaunchFrame(stack)
		if frameIndex > 0 {
			stack, function = stack.trimCallees(frameIndex), cmp.Or(parentFunction, function)
		}
		function = cmp.Or(function, storeFunction)
		internedResult, isCacheable := s.internStack(stack, call.Header.Process, call.Stack.Python, function, batch)
		internedResult.launchFunction, internedResult.isRuntimeThread = function, isRuntimeThread
		return internedResult, isCacheable
	})
	return s.countIfTruncated(internedResult), internedResult.launchFunction, internedResult.isRuntimeThread
}

// findLaunchFrame returns the index and the name of the outermost public HIP function on stack, which may be nil. If there is
// none, they are zero, and isRuntimeThread reports whether HIP started the thread.
func findLaunchFrame(stack *nativeStack) (frameIndex int, function string, isRuntimeThread bool) {
	if stack == nil {
		return 0, "", false
	}
	hasApplicationCaller := stack.stopReason != unwind.StopRoot
	for index, handle := range slices.Backward(stack.frames) {
		frame := handle.Value()
		if !isHIPFrame(handle) {
			hasApplicationCaller = hasApplicationCaller || !isThreadLibrary(frame.object)
			continue
		}
		if api := frame.object.API(); api != nil {
			if publicFunction, found := api.FindFunction(frame.address); found {
				return index, publicFunction.Name, false
			}
		}
		isRuntimeThread = isRuntimeThread || !hasApplicationCaller
	}
	return 0, "", isRuntimeThread
}

// trimCallees returns the frames of s from frameIndex on. They keep their stack pointers, by which Python frames are placed.
func (s *nativeStack) trimCallees(frameIndex int) *nativeStack {
	leafFrame := s.frames[frameIndex].Value()
	for _, callee := range s.frames[:frameIndex] {
		leafFrame.spDelta += callee.Value().spDelta
	}
	callers := *s
	callers.frames = append([]unique.Handle[nativeFrame]{unique.Make(leafFrame)}, s.frames[frameIndex+1:]...)
	return &callers
}
