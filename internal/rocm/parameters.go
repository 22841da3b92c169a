package rocm

import (
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

// A parameter consumes its argument from the prototype, and stores its location in the site. Each is named after
// what it is, so that a row of the function table reads like a C prototype.
type parameter func(*prototype)

// prototype iterates over a function's arguments, in the locations that the System V ABI gives them.
type prototype struct {
	site     *probe.Site
	hipMajor int

	freeRegisters []uint8
	stackOffset   int32 // of the next argument on the stack, from the SP at the probe
	factorCount   int   // how many of the site's factors are set
	eventCount    int   // likewise of its events
	isIndirect    bool  // the next register points to the argument
}

// The DWARF numbers of the stack pointer and of the registers that hold arguments.
const rsp, rdi, rsi, rdx, rcx, r8, r9 = 7, 5, 4, 1, 2, 8, 9

// setArgumentLayout sets the operands of site for the function's arguments in a HIP of version hipMajor. At the site,
// the SP is depth bytes below its value at the function's first instruction.
func (f *Function) setArgumentLayout(site *probe.Site, depth int32, hipMajor int) {
	p := prototype{site: site, hipMajor: hipMajor, freeRegisters: []uint8{rdi, rsi, rdx, rcx, r8, r9}, stackOffset: depth + 8}
	site.Frame = probe.Operand{Kind: probe.Direct, Base: rsp, Offset: depth}
	site.DeclaredKind = newConstant(noKind)
	if f.Role == event.RoleCopy || f.Role == event.RoleFill || f.Role == event.RolePrefetch {
		site.PayloadKind = probe.PayloadCopy
	}
	if f.library() == probe.LibraryHIP {
		site.HipMajor = uint8(hipMajor)
	}
	for _, parameter := range f.parameters {
		parameter(&p)
	}
}

// takeArgument consumes an integer or a pointer. BPF cannot dereference a pointer that is on the stack, so a row that
// needs that panics.
func (p *prototype) takeArgument() probe.Operand {
	if len(p.freeRegisters) == 0 && !p.isIndirect {
		return p.takeStackArgument(8)
	}
	argument := probe.Operand{Kind: probe.Direct, Base: p.freeRegisters[0]}
	if p.isIndirect {
		argument.Kind = probe.Indirect
	}
	p.freeRegisters, p.isIndirect = p.freeRegisters[1:], false
	return argument
}

// takeStackArgument consumes an argument of size bytes that is passed on the stack, as any structure of more than 16 bytes is.
func (p *prototype) takeStackArgument(size int32) probe.Operand {
	p.stackOffset += size
	return probe.Operand{Kind: probe.Indirect, Base: rsp, Offset: p.stackOffset - size}
}

// takePointee consumes a pointer, which must be in a register, and returns what it points to.
func (p *prototype) takePointee() probe.Operand {
	p.isIndirect = true
	return p.takeArgument()
}

func (p *prototype) addFactors(factors ...probe.Operand) {
	for _, factor := range factors {
		p.site.Copy.Factors[p.factorCount] = factor
		p.factorCount++
	}
}

func offsetOperand(structure probe.Operand, offset int32) probe.Operand {
	structure.Offset += offset
	return structure
}

func narrowOperand(operand probe.Operand) probe.Operand {
	operand.IsNarrow = true
	return operand
}

func newConstant(value int32) probe.Operand {
	return probe.Operand{Kind: probe.Constant, Offset: value}
}

func skip(p *prototype)      { p.takeArgument() }
func src(p *prototype)       { p.site.Copy.Src.Pointer = p.takeArgument() }
func dst(p *prototype)       { p.site.Copy.Dst.Pointer = p.takeArgument() }
func srcHandle(p *prototype) { p.site.Copy.Src.Handle = p.takeArgument() }
func dstHandle(p *prototype) { p.site.Copy.Dst.Handle = p.takeArgument() }
func size(p *prototype)      { p.addFactors(p.takeArgument()) }
func kind(p *prototype)      { p.site.DeclaredKind = narrowOperand(p.takeArgument()) }
func stream(p *prototype)    { p.site.Stream = p.takeArgument() }
func srcAgent(p *prototype)  { p.site.Submission.SrcAgent = p.takeArgument() }
func dstAgent(p *prototype)  { p.site.Submission.DstAgent = p.takeArgument() }
func signal(p *prototype)    { p.site.Submission.Signal = p.takeArgument() }
func engine(p *prototype)    { p.site.Submission.Engine = narrowOperand(p.takeArgument()) }

// output points to where the function stores the index of a batch's failed element, or the size of a file copy.
func output(p *prototype) { p.site.Output = p.takeArgument() }

// srcFile and dstFile are an hsa_amd_ais_file_handle_t.
func srcFile(p *prototype) { p.takeFileHandle(kindFileToDevice) }
func dstFile(p *prototype) { p.takeFileHandle(kindDeviceToFile) }

func (p *prototype) takeFileHandle(kind int32) {
	p.takeArgument()
	p.site.DeclaredKind = newConstant(kind)
}

// copyAgent is the one agent of a rectangular copy. It performs the copy, and need not own either endpoint.
func copyAgent(p *prototype) {
	srcAgent(p)
	p.site.Submission.DstAgent = p.site.Submission.SrcAgent
}

// dependencies is a count and a list of signals.
func dependencies(p *prototype) {
	p.site.Submission.DependencyCount = narrowOperand(p.takeArgument())
	p.site.Submission.Dependencies = p.takeArgument()
}

// These are pointers whose kind of memory the function's name declares.
func hostSrc(p *prototype)   { p.site.Copy.Src = p.takeDeclaredPointer(true) }
func hostDst(p *prototype)   { p.site.Copy.Dst = p.takeDeclaredPointer(true) }
func deviceSrc(p *prototype) { p.site.Copy.Src = p.takeDeclaredPointer(false) }
func deviceDst(p *prototype) { p.site.Copy.Dst = p.takeDeclaredPointer(false) }

func (p *prototype) takeDeclaredPointer(isHost bool) probe.EndpointLayout {
	p.setMemoryTypes()
	if isHost {
		return probe.EndpointLayout{Type: newConstant(int32(p.site.Copy.HostType)), HostPointer: p.takeArgument()}
	}
	return probe.EndpointLayout{Type: newConstant(int32(p.site.Copy.DeviceType)), Pointer: p.takeArgument()}
}

// setMemoryTypes sets the values of hipMemoryType, which HIP 6 changed without changing any symbol's version.
func (p *prototype) setMemoryTypes() {
	layout := &p.site.Copy
	if p.hipMajor < 6 {
		layout.HostType, layout.DeviceType, layout.HandleType = 0, 1, 2
	} else {
		layout.HostType, layout.DeviceType, layout.HandleType = 1, 2, 10
	}
}

// countOf is a number of elements of elementSize bytes each.
func countOf(elementSize int32) parameter {
	return func(p *prototype) { p.addFactors(p.takeArgument(), newConstant(elementSize)) }
}

// pointerTo is a pointer, in a register, to the parameter target.
func pointerTo(target parameter) parameter {
	return func(p *prototype) {
		p.isIndirect = true
		target(p)
	}
}

// pitchedDst is a hipPitchedPtr by value.
func pitchedDst(p *prototype) { p.site.Copy.Dst.Pointer = p.takeStackArgument(32) }

// extent is a hipExtent by value.
func extent(p *prototype) { p.addExtentFactors(p.takeStackArgument(24)) }

func (p *prototype) addExtentFactors(extent probe.Operand) {
	p.addFactors(extent, offsetOperand(extent, 8), offsetOperand(extent, 16))
}

// range3D points to an hsa_dim3_t.
func range3D(p *prototype) { p.addNarrowExtentFactors(p.takePointee()) }

func (p *prototype) addNarrowExtentFactors(extent probe.Operand) {
	p.addFactors(narrowOperand(extent), narrowOperand(offsetOperand(extent, 4)), narrowOperand(offsetOperand(extent, 8)))
}

// parms3D points to a hipMemcpy3DParms.
func parms3D(p *prototype) {
	parms := p.takePointee()
	p.setArrayOrPointerEndpoints(parms, offsetOperand(parms, 64), offsetOperand(parms, 128))
	p.site.DeclaredKind = narrowOperand(offsetOperand(parms, 152))
}

// peerParms3D points to a hipMemcpy3DPeerParms.
func peerParms3D(p *prototype) {
	parms := p.takePointee()
	p.setArrayOrPointerEndpoints(parms, offsetOperand(parms, 72), offsetOperand(parms, 144))
	p.site.DeclaredKind = newConstant(kindDeviceToDevice)
}

// setArrayOrPointerEndpoints sets two endpoints that each have an array, a position and a pitched pointer.
func (p *prototype) setArrayOrPointerEndpoints(src, dst, extent probe.Operand) {
	p.site.Copy.Src = probe.EndpointLayout{Handle: src, Pointer: offsetOperand(src, 32)}
	p.site.Copy.Dst = probe.EndpointLayout{Handle: dst, Pointer: offsetOperand(dst, 32)}
	p.site.Copy.CountsElements = true
	p.addExtentFactors(extent)
}

// driver2D points to a hip_Memcpy2D.
func driver2D(p *prototype) {
	parms := p.takePointee()
	p.setTypedEndpoints(offsetOperand(parms, 16), offsetOperand(parms, 72))
	p.addFactors(offsetOperand(parms, 112), offsetOperand(parms, 120))
}

// driver3D points to a HIP_MEMCPY3D, whose integer fields HIP 6 widened.
func driver3D(p *prototype) {
	parms := p.takePointee()
	if p.hipMajor < 6 {
		p.setTypedEndpoints(offsetOperand(parms, 16), offsetOperand(parms, 72))
		p.addNarrowExtentFactors(offsetOperand(parms, 112))
	} else {
		p.setTypedEndpoints(offsetOperand(parms, 32), offsetOperand(parms, 112))
		p.addExtentFactors(offsetOperand(parms, 160))
	}
}

// setTypedEndpoints sets two endpoints that each have a memory type, and then a host pointer, a device pointer and an array.
func (p *prototype) setTypedEndpoints(src, dst probe.Operand) {
	newLayout := func(memoryTypeField probe.Operand) probe.EndpointLayout {
		return probe.EndpointLayout{
			Type: narrowOperand(memoryTypeField), HostPointer: offsetOperand(memoryTypeField, 8),
			Pointer: offsetOperand(memoryTypeField, 16), Handle: offsetOperand(memoryTypeField, 24),
		}
	}
	p.site.Copy.Src, p.site.Copy.Dst = newLayout(src), newLayout(dst)
	p.setMemoryTypes()
}
