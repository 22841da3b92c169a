package debugfiles

import (
	"strconv"
	"strings"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/objfile/symbols"
)

// Symbolizer adds function names, source lines and inlined calls to the native frames that were recorded without a source file.
type Symbolizer struct {
	index     *Index
	modules   map[event.Module]*module // nil for a module that has no debug file
	openFiles []openFile
}

// module is the files that have one build ID.
type module struct {
	symbols *symbols.Table
	// image is a file that has the code, or nil. A frame has a file offset, which a separate debug file cannot translate.
	image *openFile
}

// NewSymbolizer returns a symbolizer for the files of index. The caller must close it.
func NewSymbolizer(index *Index) *Symbolizer {
	return &Symbolizer{index: index, modules: map[event.Module]*module{}}
}

// Close closes the files that s has opened.
func (s *Symbolizer) Close() {
	for _, file := range s.openFiles {
		file.handle.Close()
	}
}

// Consume replaces the frames of the stacks of batch, for the consumers that follow s in an [event.Tee].
func (s *Symbolizer) Consume(batch *event.Batch) error {
	for i := range batch.Stacks {
		stack := &batch.Stacks[i]
		frames := make([]event.Frame, 0, len(stack.Frames))
		for depth, frame := range stack.Frames {
			inlineChain := s.symbolizeFrame(frame)
			if depth == 0 { // the innermost frame of a call is the traced function
				inlineChain = inlineChain[len(inlineChain)-1:]
			}
			frames = append(frames, inlineChain...)
		}
		stack.Frames = frames
	}
	return nil
}

// symbolizeFrame returns the frames that replace frame, innermost first. A function that has a name keeps it.
func (s *Symbolizer) symbolizeFrame(frame event.Frame) []event.Frame {
	if frame.Kind != event.NativeFrame || frame.File != "" || frame.Inlined {
		return []event.Frame{frame}
	}
	m, found := s.modules[frame.Module]
	if !found {
		m = s.loadModule(frame.Module)
		s.modules[frame.Module] = m
	}
	functionAddress, isUnnamed := parseFunctionAddress(frame.Function)
	switch {
	case m != nil && m.image != nil:
		if address, ok := m.image.OffsetToAddress(frame.Offset); ok {
			inlineChain := m.symbols.SymbolizeAddress(address)
			for i := range inlineChain {
				inlineChain[i].Offset = frame.Offset
			}
			outermost := &inlineChain[len(inlineChain)-1]
			if _, isStillUnnamed := parseFunctionAddress(outermost.Function); !isUnnamed || isStillUnnamed {
				outermost.Function = frame.Function
			}
			return inlineChain
		}
	case m != nil && isUnnamed:
		inlineChain := m.symbols.SymbolizeAddress(functionAddress)
		frame.Function = inlineChain[len(inlineChain)-1].Function
	}
	return []event.Frame{frame}
}

// parseFunctionAddress returns the address in the name of a function that has no symbol, such as "libfoo.so+0x1a20".
func parseFunctionAddress(function string) (address uint64, isUnnamed bool) {
	_, digits, found := strings.CutLast(function, "+0x")
	address, err := strconv.ParseUint(digits, 16, 64)
	return address, found && err == nil
}

// loadModule opens the files that have the build ID of recorded. It returns nil if none has a symbol table.
func (s *Symbolizer) loadModule(recorded event.Module) *module {
	var m module
	var hasLines bool
	addFile := func(path string) {
		file, ok := openELF(path)
		if !ok {
			return
		}
		if file.BuildID() != recorded.BuildID {
			file.handle.Close()
			return
		}
		s.openFiles = append(s.openFiles, file)
		if file.hasSection(".text") {
			m.image = &file
		}
		if !hasLines && (file.hasSection(".debug_info") || file.hasSection(".symtab")) {
			m.symbols, hasLines = symbols.New(file.File, recorded.Path, nil), file.hasSection(".debug_info")
		}
	}
	for _, path := range s.index.listCandidates(recorded.BuildID) {
		addFile(path)
	}
	if m.symbols == nil {
		return nil
	}
	if m.image == nil {
		addFile(recorded.Path)
	}
	return &m
}
