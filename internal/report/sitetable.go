package report

import "github.com/roctap/roctap/event"

// maxCallPaths bounds the memory of call sites. Further call paths are summed as "[other sites]".
const maxCallPaths = 10_000

// sitePath is a call path as the report's totals distinguish it. Equal paths share one pointer.
type sitePath struct {
	callPath
	hostState         event.ThreadState // running or off-CPU; empty for a call of the runtime
	isInCommunication bool
}

// stack is the state of a stack id.
type stack struct {
	stackSummary
	// path is the result of the last lookup, whose arguments were function and path.hostState.
	function string
	path     *sitePath
}

func newStack(definition *event.Stack) *stack {
	if len(definition.Frames) == 0 {
		return nil
	}
	return &stack{stackSummary: summarizeStack(definition.Frames)}
}

// siteTable interns call paths.
type siteTable struct {
	paths          map[sitePath]*sitePath
	stacklessPaths map[string]*sitePath // of calls, by function
}

// resolveCall returns the path of a call of function from s, which is nil if the call has no stack.
func (t *siteTable) resolveCall(s *stack, function string) *sitePath {
	if s != nil {
		return t.resolveStack(s, function, "")
	}
	path := t.stacklessPaths[function]
	if path == nil {
		path = t.resolveStack(newEmptyStack(), function, "")
		t.stacklessPaths[function] = path
	}
	return path
}

// resolveSample returns the path of a sample in state and in the runtime's function, if any. s is its stack, or nil.
func (t *siteTable) resolveSample(s *stack, state event.ThreadState, function string) *sitePath {
	if state != event.ThreadRunning && state != event.ThreadOffCPU {
		return t.resolveCall(s, function)
	}
	if s == nil {
		s = newEmptyStack()
	}
	return t.resolveStack(s, "", state)
}

func newEmptyStack() *stack {
	s := &stack{}
	s.Function = noStackName
	return s
}

// resolveStack returns the path of s for a call of the runtime's function, or for a thread in hostState. The other argument is empty.
func (t *siteTable) resolveStack(s *stack, function string, hostState event.ThreadState) *sitePath {
	if s.path != nil && s.function == function && s.path.hostState == hostState {
		return s.path
	}
	path := sitePath{s.callPath, hostState, s.isInCommunication}
	switch {
	case hostState == "":
		path.Called = function
	case s.isCompiling:
		path.Called = "the runtime's compiler"
	case hostState == event.ThreadRunning && !s.isInCommunication: // a running line reaches many functions, which are one cost
		if path.Called = ""; s.isViaFramework {
			path.Via = Location{}
		}
	}
	if len(t.paths) >= maxCallPaths && t.paths[path] == nil {
		path = sitePath{hostState: hostState}
		path.Function, path.Called = "[other sites]", function
	}
	if t.paths[path] == nil {
		t.paths[path] = new(path)
	}
	s.function, s.path = function, t.paths[path]
	return s.path
}
