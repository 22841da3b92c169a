package probesite

import (
	"slices"

	"golang.org/x/arch/x86/x86asm"
)

// symbolicInterpreter executes straight-line code on symbolic values. It supports the instructions that occur in
// prologues, epilogues, stubs and the code that initializes a dispatch table.
type symbolicInterpreter struct {
	registers [registerCount]symbolicValue
	vectors   [16][2]symbolicValue // the low and high 64 bits of each xmm register
	stores    []memoryStore        // oldest first
}

type memoryStore struct {
	address, value symbolicValue
	size           uint8
}

func newSymbolicInterpreter() *symbolicInterpreter {
	interp := &symbolicInterpreter{}
	for r := range registerCount {
		interp.registers[r] = newRegisterValue(r)
	}
	return interp
}

func (interp *symbolicInterpreter) clone() *symbolicInterpreter {
	cloned := *interp
	cloned.stores = slices.Clone(interp.stores)
	return &cloned
}

// stackDepth returns the number of bytes by which the stack has grown, or false if that is unknown.
func (interp *symbolicInterpreter) stackDepth() (int64, bool) {
	offset, ok := interp.registers[rsp].offsetFrom(rsp)
	return -offset, ok
}

// executeInstruction executes the non-branching instruction i. If i is unsupported, it marks the first operand as
// unknown and returns false; other side effects of i are not modeled.
func (interp *symbolicInterpreter) executeInstruction(i instruction) bool {
	s := instructionExecutor{interp, i.decodeOperands(), i.nextAddress()}
	if s.executeInteger() || s.executeVector() {
		return true
	}
	if _, ok := s.Args[0].(x86asm.Reg); ok {
		s.writeDestination(symbolicValue{})
		s.writeVector([2]symbolicValue{})
	}
	return false
}

// evaluateTarget returns the target address of the call or jump i.
func (interp *symbolicInterpreter) evaluateTarget(i instruction) symbolicValue {
	if i.kind == flowCall || i.kind == flowJump {
		return newConstant(int64(i.target))
	}
	s := instructionExecutor{interp, i.decodeOperands(), i.nextAddress()}
	return s.readOperand(0)
}

// loadMemory returns the size bytes at address. The result is unknown if an earlier store may alias them.
func (interp *symbolicInterpreter) loadMemory(address symbolicValue, size uint8) symbolicValue {
	for _, s := range slices.Backward(interp.stores) {
		distance, ok := address.subtractValue(s.address)
		switch {
		case ok && distance == 0 && size <= s.size:
			return s.value.truncateToWidth(size)
		case ok && (distance >= int64(s.size) || distance <= -int64(size)):
		case address.isStatic() && s.address.base == rsp && s.address.loadCount == 0: // a static variable cannot alias the stack
		default:
			return symbolicValue{}
		}
	}
	return address.addLoad().truncateToWidth(size)
}

func (interp *symbolicInterpreter) storeMemory(address, v symbolicValue, size uint8) {
	interp.stores = append(interp.stores, memoryStore{address, v.truncateToWidth(size), size})
}

func (interp *symbolicInterpreter) pushValue(v symbolicValue) {
	interp.registers[rsp] = interp.registers[rsp].addOffset(-8)
	interp.storeMemory(interp.registers[rsp], v, 8)
}

func (interp *symbolicInterpreter) popValue() symbolicValue {
	stackPointer := interp.registers[rsp]
	interp.registers[rsp] = stackPointer.addOffset(8)
	return interp.loadMemory(stackPointer, 8)
}

// instructionExecutor applies one decoded instruction to a [symbolicInterpreter].
type instructionExecutor struct {
	*symbolicInterpreter
	x86asm.Inst
	nextAddress uint64
}

// executeInteger executes the instruction if it is a supported integer instruction, and reports whether it is.
func (s *instructionExecutor) executeInteger() bool {
	for _, arg := range s.Args {
		if r, ok := arg.(x86asm.Reg); ok && r > x86asm.R15 {
			return false
		}
	}
	switch s.Op {
	case x86asm.NOP, x86asm.CMP, x86asm.TEST:
	case x86asm.MOV, x86asm.MOVZX, x86asm.MOVSX, x86asm.MOVSXD:
		s.writeDestination(s.readOperand(1))
	case x86asm.LEA:
		s.writeDestination(s.computeAddress(1))
	case x86asm.ADD, x86asm.SUB:
		immediate, isConstant := s.readOperand(1).offsetFrom(absolute)
		switch {
		case !isConstant:
			s.writeDestination(symbolicValue{})
		case s.Op == x86asm.ADD:
			s.writeDestination(s.readOperand(0).addOffset(immediate))
		default:
			s.writeDestination(s.readOperand(0).addOffset(-immediate))
		}
	case x86asm.XOR, x86asm.AND, x86asm.OR:
		if s.Op == x86asm.XOR && s.Args[0] == s.Args[1] {
			s.writeDestination(newConstant(0))
		} else {
			s.writeDestination(symbolicValue{})
		}
	case x86asm.PUSH:
		s.pushValue(s.readOperand(0))
		return s.DataSize != 16
	case x86asm.POP:
		s.writeDestination(s.popValue())
		return s.DataSize != 16
	case x86asm.LEAVE:
		s.registers[rsp] = s.registers[rbp]
		s.registers[rbp] = s.popValue()
		return s.DataSize != 16
	default:
		return false
	}
	return true
}

// executeVector executes the instruction if it is a supported SSE instruction, and reports whether it is.
func (s *instructionExecutor) executeVector() bool {
	if _, toVector := s.getXMMIndex(0); !toVector {
		_, toMemory := s.Args[0].(x86asm.Mem)
		if _, fromVector := s.getXMMIndex(1); !toMemory || !fromVector {
			return false
		}
	}
	switch s.Op {
	case x86asm.MOVAPS, x86asm.MOVUPS, x86asm.MOVDQA, x86asm.MOVDQU:
		s.writeVector(s.readVector(1))
	case x86asm.MOVQ:
		s.writeVector([2]symbolicValue{s.readVector(1)[0], newConstant(0)})
	case x86asm.MOVHPS, x86asm.MOVLHPS, x86asm.PUNPCKLQDQ:
		if _, toVector := s.getXMMIndex(0); !toVector {
			return false
		}
		s.writeVector([2]symbolicValue{s.readVector(0)[0], s.readVector(1)[0]})
	case x86asm.PXOR, x86asm.XORPS:
		s.writeVector([2]symbolicValue{})
	default:
		return false
	}
	return true
}

func (s *instructionExecutor) computeAddress(operandIndex int) symbolicValue {
	memory, ok := s.Args[operandIndex].(x86asm.Mem)
	if !ok || memory.Segment != 0 || memory.Index != 0 || s.AddrSize != 64 {
		return symbolicValue{}
	}
	if memory.Base == x86asm.RIP {
		return newConstant(int64(s.nextAddress) + memory.Disp)
	}
	if r, _, ok := decodeGeneralRegister(memory.Base); ok {
		return s.registers[r].addOffset(memory.Disp)
	}
	return symbolicValue{}
}

func (s *instructionExecutor) readOperand(operandIndex int) symbolicValue {
	switch a := s.Args[operandIndex].(type) {
	case x86asm.Imm:
		return newConstant(int64(a))
	case x86asm.Reg:
		r, width, _ := decodeGeneralRegister(a)
		return s.registers[r].truncateToWidth(width)
	}
	return s.loadMemory(s.computeAddress(operandIndex), uint8(s.MemBytes))
}

// writeDestination sets the first operand to v.
func (s *instructionExecutor) writeDestination(v symbolicValue) {
	switch a := s.Args[0].(type) {
	case x86asm.Reg:
		if r, width, ok := decodeGeneralRegister(a); ok {
			s.registers[r] = v.truncateToWidth(width)
		}
	case x86asm.Mem:
		s.storeMemory(s.computeAddress(0), v, uint8(s.MemBytes))
	}
}

func (s *instructionExecutor) getXMMIndex(operandIndex int) (int, bool) {
	r, ok := s.Args[operandIndex].(x86asm.Reg)
	return int(r - x86asm.X0), ok && r >= x86asm.X0 && r <= x86asm.X15
}

func (s *instructionExecutor) readVector(operandIndex int) [2]symbolicValue {
	if x, ok := s.getXMMIndex(operandIndex); ok {
		return s.vectors[x]
	}
	if s.MemBytes == 16 {
		return [2]symbolicValue{
			s.loadMemory(s.computeAddress(operandIndex), 8), s.loadMemory(s.computeAddress(operandIndex).addOffset(8), 8),
		}
	}
	return [2]symbolicValue{s.readOperand(operandIndex)}
}

func (s *instructionExecutor) writeVector(v [2]symbolicValue) {
	if x, ok := s.getXMMIndex(0); ok {
		s.vectors[x] = v
	} else if _, ok := s.Args[0].(x86asm.Mem); ok {
		for half := range s.MemBytes / 8 {
			s.storeMemory(s.computeAddress(0).addOffset(int64(8*half)), v[half], 8)
		}
	}
}
