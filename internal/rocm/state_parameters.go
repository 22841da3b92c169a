package rocm

import "github.com/roctap/roctap/internal/probe"

// This file has the parameters that go into event and memory payloads.

// hipEvent is a hipEvent_t. A function may have two.
func hipEvent(p *prototype) {
	p.site.PayloadKind, p.site.Events[p.eventCount] = probe.PayloadEvent, p.takeArgument()
	p.eventCount++
}

// setMemoryOperand stores operand in field, which is part of the site's memory layout.
func (p *prototype) setMemoryOperand(field *probe.Operand, operand probe.Operand) {
	p.site.PayloadKind, *field = probe.PayloadMemory, operand
}

func memoryAddress(p *prototype) { p.setMemoryOperand(&p.site.Memory.Address, p.takeArgument()) }
func memorySize(p *prototype)    { p.setMemoryOperand(&p.site.Memory.Size, p.takeArgument()) }
func memoryHandle(p *prototype)  { p.setMemoryOperand(&p.site.Memory.Handle, p.takeArgument()) }

// accessAgent points to an hsa_amd_memory_access_desc_t.
func accessAgent(p *prototype) {
	p.setMemoryOperand(&p.site.Memory.Agent, offsetOperand(p.takePointee(), 8))
}

// locationAt points to a structure that has a hipMemLocation at offset.
func locationAt(offset int32) parameter {
	return func(p *prototype) {
		p.setMemoryOperand(&p.site.Memory.Location, offsetOperand(p.takePointee(), offset))
	}
}

// outputAddress points to where the function stores the address that it allocates.
func outputAddress(p *prototype) {
	p.site.Flags |= probe.SiteOutputAddress
	p.setMemoryOperand(&p.site.Output, p.takeArgument())
}

// outputHandle points to where the function stores the handle that it creates.
func outputHandle(p *prototype) {
	p.site.Flags |= probe.SiteOutputHandle
	p.setMemoryOperand(&p.site.Output, p.takeArgument())
}
