package stacks

import (
	"slices"
	"unique"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/stacks/cpython"
	"github.com/roctap/roctap/internal/stacks/unwind"
)

// maxCacheEntries bounds each cache of a [Symbolizer]. A full cache is cleared, and its stacks are emitted again.
const maxCacheEntries = event.StackWindow

// Symbolizer symbolizes each distinct stack and assigns its id in the stream. It is not safe for concurrent use.
type Symbolizer struct {
	collector       *Collector
	lastID          event.StackID
	truncatedCount  uint64
	trieCacheMisses uint64

	trieCache map[trieKey]internedStack // the fast path, for stacks that BPF found in its trie
	stacks    map[stackKey]internedStack
	symbols   map[symbolKey][]event.Frame
}

type trieKey struct {
	stackID    uint32
	pythonHash uint64
}

type stackKey struct {
	nativeHash, pythonHash uint64
	function               string
}

type symbolKey struct{ objectID, address uint64 }

type internedStack struct {
	id          event.StackID
	isTruncated bool
	hasHIPFrame bool
	// These are set by [Symbolizer.InternLaunchStack].
	launchFunction  string
	isRuntimeThread bool
}

// NewSymbolizer returns a [Symbolizer] for the stacks of collector.
func NewSymbolizer(collector *Collector) *Symbolizer {
	return &Symbolizer{
		collector: collector,
		trieCache: map[trieKey]internedStack{}, stacks: map[stackKey]internedStack{}, symbols: map[symbolKey][]event.Frame{},
	}
}

// InternCallStack returns the id of the stack of call, whose innermost frame is function, and adds the stack to batch if it is
// new. It also reports whether any frame is in a HIP library, and whether the stack is truncated. The caller counts a truncation,
// since it may discard the call.
func (s *Symbolizer) InternCallStack(call *probe.Call, function string, batch *event.Batch) (id event.StackID, hasHIPFrame, isTruncated bool) {
	internedResult := s.internThroughTrie(call, func(stack *nativeStack) (internedStack, bool) {
		return s.internStack(stack, call.Header.Process, call.Stack.Python, function, batch)
	})
	return internedResult.id, internedResult.hasHIPFrame, internedResult.isTruncated
}

// internThroughTrie returns the cached stack of call, or else the result of intern for its native stack, which may be nil.
func (s *Symbolizer) internThroughTrie(call *probe.Call, intern func(*nativeStack) (_ internedStack, isCacheable bool)) internedStack {
	key := trieKey{call.Stack.Stack, call.Stack.Python}
	stack, found := s.trieCache[key]
	if !found {
		// Stacks that are not cached here also evict cached ones from a consumer's window, so clear by miss count.
		if s.trieCacheMisses++; s.trieCacheMisses%maxCacheEntries == 0 {
			clear(s.trieCache)
		}
		var isCacheable bool
		stack, isCacheable = intern(s.collector.takeNativeStack(call))
		if isCacheable && key.stackID != 0 {
			s.trieCache[key] = stack
		}
	}
	return stack
}

// InternSampleStack returns the id of the stack of sample, and adds the stack to batch if it is new.
func (s *Symbolizer) InternSampleStack(sample *Sample, batch *event.Batch) event.StackID {
	stack, _ := s.internStack(sample.native, sample.Process, sample.pythonHash, "", batch)
	return s.countIfTruncated(stack)
}

// InternThreadStack returns the id of stack, and adds the stack to batch if it is new.
func (s *Symbolizer) InternThreadStack(stack *ThreadStack, batch *event.Batch) event.StackID {
	key := stackKey{stack.native.hash, stack.pythonHash, stack.Call.Name}
	internedResult, found := s.stacks[key]
	if !found {
		internedResult = s.addStack(key, stack.native, s.SymbolizeThreadStack(stack), batch)
	}
	return s.countIfTruncated(internedResult)
}

// SymbolizeThreadStack returns the frames of stack, innermost first. The frame of its runtime call has the public name.
func (s *Symbolizer) SymbolizeThreadStack(stack *ThreadStack) []event.Frame {
	return cpython.InterleaveStacks(s.symbolizeStack(stack.native, stack.Call.Name, stack.Call.frameIndex), stack.python)
}

// TruncatedCount returns the number of launches and samples whose stack was truncated.
func (s *Symbolizer) TruncatedCount() uint64 { return s.truncatedCount }

// countIfTruncated increments s.truncatedCount if stack is truncated, and returns the id of stack.
func (s *Symbolizer) countIfTruncated(stack internedStack) event.StackID {
	if stack.isTruncated {
		s.truncatedCount++
	}
	return stack.id
}

// internStack merges stack with the Python stack pythonHash of processID, and adds the result to batch if it is new.
// If function is not empty, it names the innermost frame. isCacheable is false if Python records may still arrive.
func (s *Symbolizer) internStack(stack *nativeStack, processID uint32, pythonHash uint64, function string,
	batch *event.Batch,
) (_ internedStack, isCacheable bool) {
	if stack == nil {
		stack = &nativeStack{frames: []unique.Handle[nativeFrame]{unique.Make(nativeFrame{})}, stopReason: unwind.StopBytesMissing}
	}
	key := stackKey{stack.hash, pythonHash, function}
	if cachedEntry, found := s.stacks[key]; found {
		return cachedEntry, true
	}

	var pythonStack cpython.Stack
	if isCacheable = pythonHash == 0; !isCacheable {
		pythonStack, isCacheable = s.collector.findPythonStack(processID, pythonHash)
	}
	if !isCacheable {
		key.pythonHash = unreadablePythonHash
		if cachedEntry, found := s.stacks[key]; found {
			return cachedEntry, false
		}
	}
	return s.addStack(key, stack, cpython.InterleaveStacks(s.symbolizeStack(stack, function, 0), pythonStack), batch), isCacheable
}

// addStack assigns an id to frames, which are derived from stack, adds them to batch, and caches the result under key.
func (s *Symbolizer) addStack(key stackKey, stack *nativeStack, frames []event.Frame, batch *event.Batch) internedStack {
	s.lastID++
	batch.Stacks = append(batch.Stacks, event.Stack{ID: s.lastID, Frames: frames})
	result := internedStack{
		id: s.lastID, isTruncated: frames[len(frames)-1].Kind == event.MarkerFrame, hasHIPFrame: slices.ContainsFunc(stack.frames, isHIPFrame),
	}
	cachePut(s.stacks, key, result)
	return result
}

func isHIPFrame(frame unique.Handle[nativeFrame]) bool {
	file := frame.Value().object
	return file != nil && file.IsHIP()
}

// symbolizeStack returns the frames of stack. If function is not empty, it names the frame at functionIndex.
func (s *Symbolizer) symbolizeStack(stack *nativeStack, function string, functionIndex int) []cpython.NativeFrame {
	frames := make([]cpython.NativeFrame, len(stack.frames), len(stack.frames)+1)
	var sp uint64 // relative to the innermost frame's stack pointer
	for i, frame := range stack.frames {
		sp += frame.Value().spDelta
		frames[i] = cpython.NativeFrame{Frames: s.symbolizeFrame(frame.Value()), SP: sp}
	}
	// The frame may be that of the function that the export jumps to, which has a different name or none.
	if function != "" {
		inlineChain := frames[functionIndex].Frames
		frames[functionIndex].Frames = slices.Clone(inlineChain[len(inlineChain)-1:])
		frames[functionIndex].Frames[0].Function = function
	}
	if stack.stopReason != unwind.StopRoot {
		marker := event.Frame{Kind: event.MarkerFrame, Function: "[" + string(stack.stopReason) + "]"}
		frames = append(frames, cpython.NativeFrame{Frames: []event.Frame{marker}, SP: sp})
	}
	return frames
}

func (s *Symbolizer) symbolizeFrame(frame nativeFrame) []event.Frame {
	if frame.object == nil {
		return []event.Frame{{Function: "[code in no file]"}}
	}
	key := symbolKey{frame.object.ID, frame.address}
	frames, found := s.symbols[key]
	if !found {
		frames = frame.object.Symbolize(frame.address)
		cachePut(s.symbols, key, frames)
	}
	return frames
}

func cachePut[K comparable, V any](cache map[K]V, key K, value V) {
	if len(cache) >= maxCacheEntries {
		clear(cache)
	}
	cache[key] = value
}
