package transfer

import (
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

// This file updates the state that endpoints are classified by, from the calls that allocate, map and free memory.

// CreateHandle records a successful hipMemCreate in a HIP of version hipMajor.
func (p *Process) CreateHandle(memory *probe.MemoryPayload, hipMajor uint8) {
	p.virtual.addHandle(memory.Handle, memoryLocation(memory.Location), hipMajor)
}

// ReleaseHandle records a hipMemRelease.
func (p *Process) ReleaseHandle(memory *probe.MemoryPayload) {
	delete(p.virtual.handles, memory.Handle)
}

// RemapMemory records a hipMemMap if isMapped is true, and otherwise a hipMemUnmap.
func (p *Process) RemapMemory(memory *probe.MemoryPayload, isMapped bool) {
	p.virtual.remapRange(memory.Start.Address, memory.Size, memory.Handle)
	p.pinned.releaseBlock(&memory.Start)
	p.regions.remapRange(&memory.Start, memory.Size, isMapped)
}

// AddPoolAllocation records a successful hsa_amd_memory_pool_allocate.
func (p *Process) AddPoolAllocation(memory *probe.MemoryPayload) {
	p.pinned.addAllocation(&memory.Start, memory.Size)
}

// AddHostAllocation records a successful hipHostMalloc.
func (p *Process) AddHostAllocation(memory *probe.MemoryPayload) {
	switch memory.Start.Mapping.Kind {
	case probe.MappingRuntime:
		p.regions.getRegion(getKindKey(&memory.Start)).memory = event.Host
	case probe.MappingRenderNode:
		p.hasHostMemoryOnRenderNodes = true
	}
}

// FreeMemory records an hsa_amd_memory_pool_free.
func (p *Process) FreeMemory(memory *probe.MemoryPayload) { p.pinned.releaseBlock(&memory.Start) }

// UnpinMemory records an hsa_amd_memory_unlock, which may be nested in a copy or in the open batch call.
func (t *Thread) UnpinMemory(record *probe.Call) {
	block := &record.Memory().Start
	t.process.pinned.releaseBlock(block)
	t.children.selectCall(record.ParentStart).unpinnedAddress = block.Address
	if record.IsInBatch {
		t.batch.addUnlock(block.Address)
	}
}

// GrantLocation records a hipMemSetAccess.
func (t *Thread) GrantLocation(memory *probe.MemoryPayload) {
	t.grant = accessGrant{memory.Start.Address, memoryLocation(memory.Location)}
}

// GrantAgent records an hsa_amd_vmem_set_access, which gives the agent for the preceding [Thread.GrantLocation].
func (t *Thread) GrantAgent(memory *probe.MemoryPayload) {
	t.process.virtual.resolveGrant(t.grant, memory)
	t.grant = accessGrant{}
}
