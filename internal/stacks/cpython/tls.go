package cpython

import (
	"bytes"

	"golang.org/x/arch/x86/x86asm"

	"github.com/roctap/roctap/internal/objfile/elffile"
)

// endbr64 begins a function that was compiled with -fcf-protection. x86asm does not decode it.
const endbr64 = "\xf3\x0f\x1e\xfa"

// tlsLocation locates a thread-local variable, as struct python_tls in bpf/python_records.h does, but with the
// slots' addresses before any load bias.
type tlsLocation struct {
	indexSlot, offsetSlot uint64
	displacement          int64
}

type valueKind int

const (
	unknownValue  valueKind = iota
	constantValue           // displacement alone, such as the address of a GOT slot
	tlsOffset               // the content of offsetSlot, which is relative to the thread pointer
	tlsAddress              // the address that the location denotes
	tlsContent              // the 8 bytes at that address
)

// symbolicValue is the content of a register in a function that reads a thread-local variable.
type symbolicValue struct {
	kind valueKind
	tlsLocation
}

// registerFile holds the values of the 64-bit registers. An absent one is unknown.
type registerFile map[x86asm.Reg]symbolicValue

// findTLSVariable locates the thread-local pointer that the exported function getter returns. The variable itself
// has no dynamic symbol, so the getter is evaluated symbolically. It accepts the four TLS models of the x86-64 ABI
// and TLS descriptors, and reports false for a getter that branches or returns anything else.
func findTLSVariable(file *elffile.File, getter string) (tlsLocation, bool) {
	address, code := readFunction(file, getter)
	if afterEndbr64, found := bytes.CutPrefix(code, []byte(endbr64)); found {
		address, code = address+uint64(len(endbr64)), afterEndbr64
	}
	registers := registerFile{}
	for len(code) > 0 {
		instruction, err := x86asm.Decode(code, 64)
		if err != nil {
			break
		}
		if instruction.Op == x86asm.RET {
			result := registers[x86asm.RAX]
			return result.tlsLocation, result.kind == tlsContent
		}
		address, code = address+uint64(instruction.Len), code[instruction.Len:]
		registers[x86asm.RIP] = newConstant(int64(address))
		if !registers.executeInstruction(instruction) {
			break
		}
	}
	return tlsLocation{}, false
}

func newConstant(number int64) symbolicValue {
	return symbolicValue{constantValue, tlsLocation{displacement: number}}
}

// executeInstruction applies instruction to r. It reports false for an operation that it does not model.
func (r registerFile) executeInstruction(instruction x86asm.Inst) bool {
	var result symbolicValue
	switch source := instruction.Args[1]; instruction.Op {
	case x86asm.NOP, x86asm.PUSH, x86asm.LEAVE:
		return true
	case x86asm.CALL:
		result = r.evaluateCall(instruction.Args[0])
		clear(r)
		r[x86asm.RAX] = result
		return true
	case x86asm.MOV:
		result = r.evaluateOperand(source)
	case x86asm.ADD:
		result = addValues(r.evaluateOperand(instruction.Args[0]), r.evaluateOperand(source))
	case x86asm.LEA:
		if memory, ok := source.(x86asm.Mem); ok {
			result = r.evaluateAddress(memory)
		}
	case x86asm.POP, x86asm.SUB, x86asm.XOR:
	default:
		return false
	}
	switch destination, _ := instruction.Args[0].(x86asm.Reg); {
	case x86asm.RAX <= destination && destination <= x86asm.R15:
		r[destination] = result
	case x86asm.EAX <= destination && destination <= x86asm.R15L:
		delete(r, destination-x86asm.EAX+x86asm.RAX)
	default:
		return false
	}
	return true
}

// evaluateCall returns RAX after a call through the TLS descriptor at RAX, or of __tls_get_addr with the
// tls_index at RDI.
func (r registerFile) evaluateCall(callee x86asm.Arg) symbolicValue {
	const descriptorArgument = 8
	if memory, ok := callee.(x86asm.Mem); ok && memory.Base == x86asm.RAX {
		if descriptor := r.evaluateAddress(memory); descriptor.kind == constantValue {
			return symbolicValue{tlsOffset, tlsLocation{offsetSlot: uint64(descriptor.displacement) + descriptorArgument}}
		}
	} else if index := r[x86asm.RDI]; index.kind == constantValue {
		return symbolicValue{tlsAddress, tlsLocation{indexSlot: uint64(index.displacement)}}
	}
	return symbolicValue{}
}

func (r registerFile) evaluateOperand(operand x86asm.Arg) symbolicValue {
	switch operand := operand.(type) {
	case x86asm.Reg:
		return r[operand]
	case x86asm.Imm:
		return newConstant(int64(operand))
	case x86asm.Mem:
		switch address := r.evaluateAddress(operand); {
		case address == symbolicValue{kind: tlsAddress}: // %fs:0 holds the thread pointer itself
			return address
		case address.kind == tlsAddress:
			return symbolicValue{tlsContent, address.tlsLocation}
		case address.kind == constantValue:
			return symbolicValue{tlsOffset, tlsLocation{offsetSlot: uint64(address.displacement)}}
		}
	}
	return symbolicValue{}
}

func (r registerFile) evaluateAddress(memory x86asm.Mem) symbolicValue {
	if memory.Index != 0 && memory.Scale != 1 || memory.Segment != 0 && memory.Segment != x86asm.FS {
		return symbolicValue{}
	}
	address := newConstant(int64(int32(memory.Disp)))
	for _, register := range []x86asm.Reg{memory.Base, memory.Index} {
		if register != 0 {
			address = addValues(address, r[register])
		}
	}
	if memory.Segment == x86asm.FS {
		address = addValues(address, symbolicValue{kind: tlsAddress})
	}
	return address
}

func addValues(a, b symbolicValue) symbolicValue {
	if a.kind > b.kind {
		a, b = b, a
	}
	switch {
	case a.kind == constantValue && b.kind != tlsContent:
	case a.kind == tlsOffset && b.kind == tlsAddress && b.indexSlot == 0 && b.offsetSlot == 0:
		b.offsetSlot = a.offsetSlot
	default:
		return symbolicValue{}
	}
	b.displacement += a.displacement
	return b
}
