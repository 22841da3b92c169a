package transfer

import (
	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

// FindAllocationGPU returns the GPU of the device memory that an allocation with the payload memory requested at now.
// poolRequest is the payload of the HSA call that made the request, or is zero.
func (p *Process) FindAllocationGPU(memory, poolRequest *probe.MemoryPayload, now event.Time) event.Maybe[agents.ID] {
	owner := poolRequest.Agent
	if owner.Kind == probe.AgentCPU {
		return optionalGPU{}
	}
	for _, payload := range []*probe.MemoryPayload{memory, poolRequest} {
		if mapping := payload.Start.Mapping; mapping.Kind == probe.MappingRenderNode {
			gpu := p.gpus.byMinor[mapping.RenderMinor]
			if gpu.Known && owner.Kind == probe.AgentGPU && payload.Start.Address == poolRequest.Start.Address {
				p.gpus.inferredNodes[owner.Node] = gpu
			}
			return gpu
		}
	}
	if p.HasOneDevice(now) {
		return p.gpus.getOnlyOpenGPU()
	}
	if owner.Kind == probe.AgentGPU {
		return p.gpus.lookupNode(owner.Node)
	}
	return optionalGPU{}
}
