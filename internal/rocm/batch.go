package rocm

import (
	"github.com/roctap/roctap/internal/objfile/elffile"
	"github.com/roctap/roctap/internal/probe"
)

// The sizes of hipMemcpyAttributes and hipExtMemcpyAttributes.
const attributeSize, extendedAttributeSize = 24, 56

// withLoopSuccessor marks a batch function that is a loop of ordinary copies in a library without the export
// successor. Later libraries validate every element before they enqueue any. HIP's SONAME does not distinguish the two,
// so successor is the first export that HIP gained after that change.
func (f Function) withLoopSuccessor(successor string) Function {
	f.loopSuccessor = successor
	return f
}

// isLoopIn reports whether a failed call of the function in file has enqueued the elements before the failed one.
func (f *Function) isLoopIn(file *elffile.File) bool {
	return f.loopSuccessor != "" && !hasExport(file, f.loopSuccessor)
}

// ForElement returns the batch function as it applies to the record of one of its elements. BPF gives an element the
// kind hipMemcpyDefault if HIP ran it as an ordinary copy, in which case the result is linear.
func (f *Function) ForElement(element *probe.Call) *Function {
	function := *f
	function.isLinearLoop = element.Copy.DeclaredKind == kindDefault
	return &function
}

func (p *prototype) setListLength(elementCount probe.Operand) {
	p.site.Batch.Format, p.site.Batch.Count = probe.BatchLists, elementCount
}

func batchSize(p *prototype)       { p.setListLength(p.takeArgument()) }
func narrowBatchSize(p *prototype) { p.setListLength(narrowOperand(p.takeArgument())) }
func batchFlags(p *prototype)      { p.site.Batch.Unsupported = p.takeArgument() }
func swapSizes(p *prototype)       { p.site.Batch.SwapSizes = p.takeArgument() }

// oneElement takes no argument. It marks a function that HIP implements as a batch of one element.
func oneElement(p *prototype) { p.setListLength(newConstant(1)) }

// listOf is an array with one of the given parameter for each element of a batch.
func listOf(element parameter) parameter {
	return func(p *prototype) {
		p.setListStride(8)
		pointerTo(element)(p)
	}
}

// setListStride makes the next argument advance by stride bytes for each element of a batch.
func (p *prototype) setListStride(stride uint8) {
	p.site.Batch.ListRegisters |= 1 << p.freeRegisters[0]
	p.site.Batch.ListStride = stride
}

// attributeList is an array of attributes of stride bytes each, an array of the first element of each, and their count.
func attributeList(stride uint8) parameter {
	return func(p *prototype) {
		layout := &p.site.Batch
		layout.AttributeStride = stride
		layout.Attributes, layout.AttributeIndexes, layout.AttributeCount = p.takeArgument(), p.takeArgument(), p.takeArgument()
		layout.Unsupported = layout.AttributeCount
	}
}

// oneAttribute points to a hipMemcpyAttributes.
func oneAttribute(p *prototype) {
	p.site.Batch.Attributes, p.site.Batch.AttributeCount = p.takeArgument(), newConstant(1)
}

// batchOps3D is an array of hipMemcpy3DBatchOp.
func batchOps3D(p *prototype) {
	const arrayOperand, noMemoryType = 2, 0xff
	newLayout := func(operand probe.Operand) probe.EndpointLayout {
		return probe.EndpointLayout{Type: narrowOperand(operand), Pointer: offsetOperand(operand, 8), Handle: offsetOperand(operand, 8)}
	}
	p.setListStride(112)
	op, layout := p.takePointee(), &p.site.Copy
	layout.Src, layout.Dst = newLayout(op), newLayout(offsetOperand(op, 40))
	layout.HostType, layout.DeviceType, layout.HandleType = noMemoryType, noMemoryType, arrayOperand
	layout.CountsElements = true
	p.addExtentFactors(offsetOperand(op, 80))
}

// operationList is an array of hsa_amd_memory_copy_op_t and its length. bpf/batch_reader.h has their layout.
func operationList(p *prototype) {
	src(p)
	p.site.Batch.Format, p.site.Batch.Count = probe.BatchOperations, narrowOperand(p.takeArgument())
}
