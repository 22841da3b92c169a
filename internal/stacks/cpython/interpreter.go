// Package cpython converts the records that bpf/python.h reads from a CPython process into stack frames.
//
// [DetectInterpreter] identifies an interpreter and the layout of its structures, which BPF needs. A [Decoder] reassembles BPF's
// records, and [InterleaveStacks] merges a decoded stack with the native one. This package never reads a process's memory.
package cpython

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"golang.org/x/arch/x86/x86asm"

	"github.com/roctap/roctap/internal/objfile/elffile"
	"github.com/roctap/roctap/internal/probe"
)

// loopFunction is the symbol of the interpreter loop, which executes Python frames.
const loopFunction = "_PyEval_EvalFrameDefault"

// threadStateGetter is the symbol of the function that returns the calling thread's PyThreadState, attached or not.
const threadStateGetter = "PyGILState_GetThisThreadState"

// Interpreter is an executable or a library that contains a supported CPython.
type Interpreter struct {
	file            *elffile.File
	runtimeAddress  uint64
	codeTypeAddress uint64
	layout          probe.PythonLayout
	threadState     tlsLocation // from 3.15
}

// DetectInterpreter returns the interpreter in file. It returns nil, nil if file contains no CPython, and an error if its version
// or build is not supported.
func DetectInterpreter(file *elffile.File) (*Interpreter, error) {
	codeType, ok := file.LookupExport("PyCode_Type")
	if !ok || !hasExport(file, "PyEval_EvalCode") { // an executable may have only a copy relocation of PyCode_Type
		return nil, nil
	}
	minor, versionName := readVersion(file)
	layout, isSupported := lookupLayout(minor)
	runtimeSymbol, hasRuntime := file.LookupExport("_PyRuntime")
	isFreeThreaded := hasExport(file, "_Py_DecRefShared")
	switch {
	case !isSupported || !hasRuntime:
		return nil, fmt.Errorf("%s is not supported: only 3.10 to 3.15 are", versionName)
	case isFreeThreaded && minor < 14:
		return nil, fmt.Errorf("the free-threaded build of %s is not supported: only those from 3.14 are", versionName)
	case hasExport(file, "_Py_NegativeRefcount"):
		return nil, fmt.Errorf("the debug build of %s is not supported", versionName)
	case isFreeThreaded:
		layout = makeFreeThreaded(layout)
	}
	interpreter := &Interpreter{file: file, runtimeAddress: runtimeSymbol.Address, codeTypeAddress: codeType.Address, layout: layout}
	var hasThreadState bool
	if layout.Key != 0 {
		hasThreadState = usesKeyOffset(file, runtimeSymbol.Address, layout)
	} else {
		interpreter.threadState, hasThreadState = findTLSVariable(file, threadStateGetter)
	}
	if !hasThreadState || !matchesDebugOffsets(file, runtimeSymbol.Address, layout) {
		return nil, fmt.Errorf("this build of %s is not supported: its structures have an unknown layout", versionName)
	}
	return interpreter, nil
}

// DescribeRuntime returns BPF's description of the interpreter in a process that loaded its file with load bias bias.
// The interpreter need not be initialized yet.
func (i *Interpreter) DescribeRuntime(bias uint64) probe.PythonRuntime {
	runtime := probe.PythonRuntime{Address: i.runtimeAddress + bias, CodeType: i.codeTypeAddress + bias, Layout: i.layout}
	runtime.ThreadState.Displacement = i.threadState.displacement
	if slot := i.threadState.indexSlot; slot != 0 {
		runtime.ThreadState.IndexSlot = slot + bias
	}
	if slot := i.threadState.offsetSlot; slot != 0 {
		runtime.ThreadState.OffsetSlot = slot + bias
	}
	return runtime
}

// FindCodeDestructor returns the file offset of an instruction that runs whenever a code object is freed. While a uprobe
// there increments [probe.PythonRuntime.Generation], that field may be nonzero, which makes stack walks cheaper.
// ok is false if the dynamic loader fills in the function's address, or if a uprobe on it would be slow.
func (i *Interpreter) FindCodeDestructor() (offset uint64, ok bool) {
	const tpDealloc = 48
	slot, err := i.file.Read(i.codeTypeAddress+tpDealloc+uint64(i.layout.HeaderGrowth), 8)
	if err != nil {
		return 0, false
	}
	address := binary.LittleEndian.Uint64(slot)
	prologue, err := i.file.Read(address, 8)
	if err != nil {
		return 0, false
	}
	if afterEndbr64, found := bytes.CutPrefix(prologue, []byte(endbr64)); found {
		address, prologue = address+uint64(len(endbr64)), afterEndbr64
	}
	if firstInstruction, err := x86asm.Decode(prologue, 64); err != nil || firstInstruction.Op != x86asm.PUSH {
		return 0, false
	}
	return i.file.AddressToOffset(address)
}

// readVersion returns the minor version of the CPython 3 in file, or zero, and a name for error messages.
func readVersion(file *elffile.File) (minor uint8, versionName string) {
	symbol, ok := file.LookupExport("Py_Version") // new in 3.11
	if !ok {
		if hasExport(file, "Py_NewRef") { // new in 3.10
			return 10, "CPython 3.10"
		}
		return 0, "CPython before 3.10"
	}
	versionBytes, err := file.Read(symbol.Address, 4)
	if err != nil {
		return 0, "CPython of an unreadable version"
	}
	if versionBytes[3] == 3 {
		minor = versionBytes[2]
	}
	return minor, fmt.Sprintf("CPython %d.%d.%d", versionBytes[3], versionBytes[2], versionBytes[1])
}

func hasExport(file *elffile.File, name string) bool {
	_, ok := file.LookupExport(name)
	return ok
}

// readFunction returns the address and the first 256 bytes of an exported function, or no code on failure.
func readFunction(file *elffile.File, name string) (address uint64, code []byte) {
	function, ok := file.LookupExport(name)
	if !ok {
		return 0, nil
	}
	code, err := file.Read(function.Address, min(function.Size, 256))
	if err != nil {
		return 0, nil
	}
	return function.Address, code
}

// usesKeyOffset validates layout.Key, the offset of the thread-state key in _PyRuntime, at runtimeAddress. It is
// the largest offset, and so the most likely to differ between builds. An operand in threadStateGetter must reference
// the key or its second field.
func usesKeyOffset(file *elffile.File, runtimeAddress uint64, layout probe.PythonLayout) bool {
	address, code := readFunction(file, threadStateGetter)
	for operandEnd := 4; operandEnd <= len(code); operandEnd++ {
		operand := uint64(int32(binary.LittleEndian.Uint32(code[operandEnd-4:])))
		ripRelative := address + uint64(operandEnd) + operand
		for _, offset := range []uint64{operand, operand - runtimeAddress, ripRelative - runtimeAddress} {
			if offset == uint64(layout.Key) || offset == uint64(layout.Key)+4 {
				return true
			}
		}
	}
	return false
}
