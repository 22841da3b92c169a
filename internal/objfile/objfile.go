// Package objfile holds the executables and libraries that targets have mapped. It keeps them open,
// so that they can be probed and symbolized after their process has exited or their path has been reused.
package objfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path"
	"sync"
	"sync/atomic"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/objfile/ehframe"
	"github.com/roctap/roctap/internal/objfile/elffile"
	"github.com/roctap/roctap/internal/objfile/symbols"
	"github.com/roctap/roctap/internal/rocm"
	"github.com/roctap/roctap/internal/stacks/cpython"
	"github.com/roctap/roctap/internal/textfmt"
)

// maxLinesMemory is the limit, in bytes, on the DWARF data of all files together. A file that would exceed it has
// function names but no line numbers.
const maxLinesMemory = 256 << 20

// Object is an ELF file, shared by all processes that map it. It is safe for concurrent use.
//
// Its filesystem may block. ELF, ROCm, API and Python then block too, so only a goroutine that serves one process may use
// them. Frames and Symbolize serve all processes, and time out.
type Object struct {
	ID   uint64 // never reused
	Path string // in the first process that mapped it
	File *os.File
	ELF  *elffile.File
	Ref  *Ref

	// Each of these functions computes its result on the first call, and returns nil if the file has no such content.
	Frames func() *ehframe.Table
	ROCm   func() *rocm.Library
	API    func() *rocm.API
	Python func() (*cpython.Interpreter, error)
	// NamesSubmission caches the result of [rocm.NamesSubmission].
	NamesSubmission func() bool

	symbols          *symbols.Table
	symbolGuard      *readGuard
	linesMemory      atomic.Int64
	totalLinesMemory *atomic.Int64 // the sum of linesMemory over the cache
}

// Ref is a reference for values that may outlive an object, such as stacks. It is cleared when the object is closed, so
// that the object's tables can be garbage collected.
type Ref struct {
	ID     uint64
	path   string
	object atomic.Pointer[Object]
	isHIP  atomic.Bool
}

// IsHIP reports whether [Object.ROCm] has found the file to be a HIP library. It does not read the file.
func (r *Ref) IsHIP() bool { return r.isHIP.Load() }

// Path returns [Object.Path].
func (r *Ref) Path() string { return r.path }

// API returns the result of [Object.API], or nil if r is nil or the object is closed.
func (r *Ref) API() *rocm.API {
	if r != nil {
		if o := r.object.Load(); o != nil {
			return o.API()
		}
	}
	return nil
}

// Symbolize returns the result of [Object.Symbolize] for address. Once the object is closed, it returns one frame that
// has only the file's name and address.
func (r *Ref) Symbolize(address uint64) []event.Frame {
	if o := r.object.Load(); o != nil {
		return o.Symbolize(address)
	}
	return []event.Frame{{Function: r.formatAddress(address)}}
}

// formatAddress returns the name of a frame without a symbol, such as "libc.so.6+0x1234".
func (r *Ref) formatAddress(address uint64) string {
	return fmt.Sprintf("%s+%#x", textfmt.EscapeNonPrintable(path.Base(r.path)), address)
}

func (c *Cache) newObject(path string, contents io.ReaderAt, open symbols.Opener) (*Object, error) {
	file, err := elffile.New(contents)
	if err != nil {
		return nil, err
	}
	o := &Object{ID: c.lastID.Add(1), Path: path, ELF: file, symbols: symbols.New(file, path, open), totalLinesMemory: &c.linesMemory}
	o.Ref = &Ref{ID: o.ID, path: path}
	o.Ref.object.Store(o)
	var reportOnce sync.Once
	onFailure := func(cause error) { reportOnce.Do(func() { c.OnReadFailure(path, cause) }) }
	o.symbolGuard = newReadGuard(onFailure)
	o.Frames = sync.OnceValue(func() *ehframe.Table {
		guardedFile, err := elffile.New(guardedReader{newReadGuard(onFailure), contents})
		if err != nil {
			return nil
		}
		frames, _ := ehframe.New(guardedFile) // without the table, stacks are marked as truncated
		return frames
	})
	o.ROCm = sync.OnceValue(func() *rocm.Library {
		library := detectROCmLibrary(file)
		o.Ref.isHIP.Store(library != nil && library.IsHIP)
		return library
	})
	o.API = sync.OnceValue(func() *rocm.API { return rocm.NewAPI(file) })
	o.NamesSubmission = sync.OnceValue(func() bool { return rocm.NamesSubmission(file, path) })
	o.Python = sync.OnceValues(func() (*cpython.Interpreter, error) { return cpython.DetectInterpreter(file) })
	return o, nil
}

func detectROCmLibrary(file *elffile.File) *rocm.Library {
	if !rocm.IsRuntimeLibrary(file) {
		return nil
	}
	frames, _ := ehframe.New(file) // without the table, function entries are probed but exits are not
	return rocm.NewLibrary(file, frames)
}

// Symbolize returns the frames at address, a virtual address in the file, with inlined calls first. There is at least
// one.
func (o *Object) Symbolize(address uint64) []event.Frame {
	frames, err := o.symbolGuard.runRead(func() ([]event.Frame, error) {
		frames := o.symbols.SymbolizeAddress(address)
		o.limitLinesMemory(maxLinesMemory - o.totalLinesMemory.Load() + o.linesMemory.Load())
		return frames, nil
	})
	if err != nil {
		offset, _ := o.ELF.AddressToOffset(address)
		return []event.Frame{{Function: o.Ref.formatAddress(address), Module: event.Module{Path: o.Path}, Offset: offset}}
	}
	return frames
}

// limitLinesMemory limits the object's DWARF data to limit bytes, and updates the cache's total.
func (o *Object) limitLinesMemory(limit int64) {
	usedBytes := int64(o.symbols.LimitDebugInfoMemory(int(limit)))
	o.totalLinesMemory.Add(usedBytes - o.linesMemory.Swap(usedBytes))
}

func (o *Object) close() {
	o.Ref.object.Store(nil)
	o.File.Close()
	o.symbols.Close()
	o.limitLinesMemory(0)
}

// VDSOPath is the name of the vDSO in /proc/PID/maps.
const VDSOPath = "[vdso]"

// readVDSO copies the vDSO from this process: it is the same in all processes, and a target could have modified its
// own.
func readVDSO() (io.ReaderAt, error) {
	self, err := procfs.Self()
	if err != nil {
		return nil, err
	}
	mappings, err := self.ProcMaps()
	if err != nil {
		return nil, err
	}
	memory, err := os.Open("/proc/self/mem")
	if err != nil {
		return nil, err
	}
	defer memory.Close()
	for _, mapping := range mappings {
		if mapping.Pathname == VDSOPath {
			image := make([]byte, mapping.EndAddr-mapping.StartAddr)
			_, err := memory.ReadAt(image, int64(mapping.StartAddr))
			return bytes.NewReader(image), err
		}
	}
	return nil, fmt.Errorf("find %s in /proc/self/maps: %w", VDSOPath, os.ErrNotExist)
}
