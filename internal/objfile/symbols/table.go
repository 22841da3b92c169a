// Package symbols resolves an address in an ELF file to its function, source line and inlined calls.
//
// The file may be malformed. Parts that are corrupt or exceed a limit are skipped, and the remainder is used.
package symbols

import (
	"fmt"
	"os"
	"path"
	"slices"
	"sync"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/objfile/ehframe"
	"github.com/roctap/roctap/internal/objfile/elffile"
	"github.com/roctap/roctap/internal/objfile/symbols/debuginfo"
)

const maxCachedAddresses = 4096

// Opener opens the regular file at path, which is relative to the target's root directory.
type Opener func(path string) (*os.File, error)

// Table symbolizes the addresses of one file. It reads nothing until the first lookup, and is safe for concurrent use.
type Table struct {
	file     *elffile.File
	openFile Opener

	mu           sync.Mutex
	module       event.Module
	cache        map[uint64][]event.Frame // nil until loadTables has run
	debugFile    *os.File
	symbolTables []*symbolTable
	frameTable   *ehframe.Table
	debugInfo    *debuginfo.Info
}

// New returns the table for file, whose path in the target's root directory is path. If open is nil, separate debug
// files are not used.
func New(file *elffile.File, path string, open Opener) *Table {
	return &Table{file: file, openFile: open, module: event.Module{Path: path}}
}

// Close closes the separate debug file, if one was opened.
func (t *Table) Close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.openFile = nil; t.debugFile == nil {
		return nil
	}
	return t.debugFile.Close()
}

// SymbolizeAddress returns the inline call chain at address, innermost first. The result has at least one frame. For a caller's
// frame, pass the return address minus one.
func (t *Table) SymbolizeAddress(address uint64) []event.Frame {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.cache == nil {
		t.loadTables()
	}
	frames, ok := t.cache[address]
	if !ok {
		if len(t.cache) == maxCachedAddresses {
			clear(t.cache)
		}
		frames = t.resolveFrames(address)
		t.cache[address] = frames
	}
	return slices.Clone(frames)
}

// LimitDebugInfoMemory releases the debug information if it uses more than limit bytes, and returns the bytes that it uses
// afterward.
func (t *Table) LimitDebugInfoMemory(limit int) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.debugInfo == nil || t.debugInfo.MemoryUsage() > limit {
		t.debugInfo = nil
		return 0
	}
	return t.debugInfo.MemoryUsage()
}

func (t *Table) loadTables() {
	t.cache = make(map[uint64][]event.Frame)
	t.module.BuildID = t.file.BuildID()
	t.frameTable, _ = ehframe.New(t.file)

	dwarfFile := t.file
	t.symbolTables = []*symbolTable{newSymbolTable(t.file, ".symtab", ".strtab")}
	if _, ok := t.file.LookupSection(".debug_info"); !ok && t.openFile != nil {
		if handle, debugELF := findDebugFile(t.file, t.module, t.openFile); debugELF != nil {
			t.debugFile, dwarfFile = handle, debugELF
			t.symbolTables = append(t.symbolTables, newSymbolTable(debugELF, ".symtab", ".strtab"))
		}
	}
	t.symbolTables = append(t.symbolTables, newSymbolTable(t.file, ".dynsym", ".dynstr"))
	t.debugInfo, _ = debuginfo.New(dwarfFile)
}

func (t *Table) resolveFrames(address uint64) []event.Frame {
	var locations []debuginfo.Location
	if t.debugInfo != nil {
		locations = t.debugInfo.FindLocations(address)
	}
	if len(locations) == 0 {
		locations = []debuginfo.Location{{}}
	}
	offset, _ := t.file.AddressToOffset(address)
	frames := make([]event.Frame, 0, len(locations))
	for i, location := range locations {
		frame := event.Frame{
			Function: formatDisplayName(location.Function),
			File:     sanitizeText(location.File),
			Line:     location.Line,
			Inlined:  i < len(locations)-1,
			Module:   t.module,
			Offset:   offset,
		}
		if !frame.Inlined {
			frame.Function = t.resolveFunctionName(address, frame.Function)
		}
		if frame.Function != "" {
			frames = append(frames, frame)
		}
	}
	return frames
}

// resolveFunctionName returns the name of the function that contains address. It prefers a symbol to debugName, the
// name in the debug information, which is often an internal alias. If there is neither, it returns "file+address".
func (t *Table) resolveFunctionName(address uint64, debugName string) string {
	if name := t.findSymbolName(func(s symbol) bool { return s.containsAddress(address) }, address); name != "" {
		return name
	}
	start := address
	if t.frameTable != nil {
		if functionStart, _, ok := t.frameTable.FindFunction(address); ok {
			start = functionStart
		}
	}
	// Symbols defined in assembly often have a size of zero.
	if name := t.findSymbolName(func(s symbol) bool { return s.address == start && s.size == 0 }, start); name != "" {
		return name
	}
	if debugName != "" {
		return debugName
	}
	return fmt.Sprintf("%s+%#x", sanitizeText(path.Base(t.module.Path)), start)
}

func (t *Table) findSymbolName(matches func(symbol) bool, address uint64) string {
	for _, table := range t.symbolTables {
		if name := table.findName(address, matches); name != "" {
			return formatDisplayName(name)
		}
	}
	return ""
}
