package transfer

import (
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

// inferEndpoints refines the endpoints of pending from the evidence of other copies, and reports whether both are
// resolved.
func (p *Process) inferEndpoints(pending *pendingCopy, now event.Time) (isResolved bool) {
	isResolved = true
	for endpointIndex := range pending.hints {
		endpoint, hints := pending.getEndpoint(endpointIndex), &pending.hints[endpointIndex]
		if endpoint.Memory == event.File {
			continue
		}
		if hints.cachedEndpoint.Mapping.Kind != probe.MappingUnknown &&
			p.mappings.isSeenAfter(&hints.cachedEndpoint, pending.call.End) {
			p.inferMapping(endpoint, hints)
		}
		if hints.kindRegion != nil && hints.kindRegion.memory == event.MemoryUnknown && p.isHostToHost(pending, endpointIndex) {
			hints.kindRegion.memory = event.Host
		}
		if kindRegion := hints.kindRegion; kindRegion != nil && endpoint.Memory == event.MemoryUnknown &&
			kindRegion.memory != event.MemoryUnknown {
			endpoint.Memory, endpoint.MemoryEvidence = kindRegion.memory, event.Inferred
			p.checkDeclaration(endpoint.Memory, hints.declared)
		}
		if endpoint.Memory == event.MemoryUnknown && hints.isReserved && p.gpus.getOnlyOpenGPU().Known {
			endpoint.Memory, endpoint.MemoryEvidence = event.Device, event.Inferred // no later evidence could identify the GPU
		}
		if !endpoint.Memory.OnHost() && !endpoint.GPU.Known {
			p.inferGPU(endpoint, hints, now)
		}
		isResolved = isResolved && (endpoint.Memory.OnHost() || endpoint.GPU.Known)
	}
	return isResolved
}

// isHostToHost reports whether the endpoint of pending at endpointIndex must be host memory: the other endpoint is, and a copy
// of this size between host and GPU would have reached HSA.
func (p *Process) isHostToHost(pending *pendingCopy, endpointIndex int) bool {
	return pending.getEndpoint(1-endpointIndex).Memory.OnHost() && pending.getEndpoint(1-endpointIndex).MemoryEvidence != event.ByClaim &&
		p.hasBypassedHSA(pending) &&
		p.minEngineCopyBytes != 0 && pending.call.Bytes.Value >= p.minEngineCopyBytes && pending.function.IsLinear()
}

func (p *Process) hasBypassedHSA(pending *pendingCopy) bool {
	return pending.children.copyCount == 0 && !pending.children.isIncomplete && (p.hasNestedSubmissions || !p.hasWorkerSubmissions)
}

func (p *Process) inferMapping(endpoint *event.End, hints *endpointHints) {
	memory := event.MemoryUnknown
	switch cached := &hints.cachedEndpoint; cached.Mapping.Kind {
	case probe.MappingHost:
		memory = event.Host
	case probe.MappingRenderNode:
		if !p.hasHostMemoryOnRenderNodes && !endpoint.Memory.OnHost() {
			memory = event.Device
			setGPU(endpoint, p.gpus.byMinor[cached.Mapping.RenderMinor], event.Inferred)
		}
	case probe.MappingRuntime:
		if hints.kindRegion = p.regions.getRegion(getKindKey(cached)); hints.isRuntimeMappingOnHost {
			memory = event.Host
		}
	}
	if endpoint.Memory == event.MemoryUnknown && memory != event.MemoryUnknown {
		endpoint.Memory, endpoint.MemoryEvidence = memory, event.Inferred
	}
	hints.cachedEndpoint = probe.Endpoint{}
}

func (p *Process) inferGPU(endpoint *event.End, hints *endpointHints, now event.Time) {
	if !hints.mappedGPU.Known {
		p.gpus.refreshRenderNodes(now)
	}
	switch {
	case endpoint.Memory != event.Device:
	case hints.mappedGPU.Known:
		setGPU(endpoint, hints.mappedGPU, event.ByMapping)
	case hints.isAgentOwner || hints.agentNode != 0 && p.getOnlyUsedGPU(hints).Known &&
		p.getOnlyUsedGPU(hints) == p.gpus.lookupNode(hints.agentNode):
		setGPU(endpoint, p.gpus.lookupNode(hints.agentNode), event.ByAgent)
	case hints.creationNode != 0:
		setGPU(endpoint, p.gpus.lookupNode(hints.creationNode), event.Inferred)
	case hints.granuleRegion != nil && hints.granuleRegion.node != 0:
		setGPU(endpoint, p.gpus.lookupNode(hints.granuleRegion.node), event.Inferred)
	case !hints.mayBeImported:
		setGPU(endpoint, p.gpus.getOnlyOpenGPU(), event.Inferred)
	}
	if !hints.mappedGPU.Known {
		p.gpus.confirmUse(endpoint.GPU)
	}
}

// finalizeEndpoints classifies the unresolved endpoints of pending by the least reliable evidence, when it cannot be
// buffered any longer.
func (p *Process) finalizeEndpoints(pending *pendingCopy, now event.Time) {
	if p.inferEndpoints(pending, now) {
		return
	}
	for endpointIndex := range pending.hints {
		endpoint, hints := pending.getEndpoint(endpointIndex), &pending.hints[endpointIndex]
		switch {
		case endpoint.Memory != event.MemoryUnknown:
		case hints.isReserved:
			endpoint.Memory, endpoint.MemoryEvidence = event.Device, event.Inferred
		case hints.declared != event.MemoryUnknown && !p.hasFalseDeclaration:
			endpoint.Memory, endpoint.MemoryEvidence = hints.declared, event.ByClaim
		}
		if endpoint.Memory == event.Device && !endpoint.GPU.Known {
			switch p.inferGPU(endpoint, hints, now); {
			case endpoint.GPU.Known:
			case hints.kindRegion != nil && hints.kindRegion.node != 0 && !p.hasMultiGPURange: // an allocator reserves a range for one GPU
				setGPU(endpoint, p.gpus.lookupNode(hints.kindRegion.node), event.Inferred)
			case hints.agentNode == 0:
				setGPU(endpoint, p.getOnlyUsedGPU(hints), event.Inferred)
			}
		}
	}
}

// getOnlyUsedGPU returns the only GPU on which the process has had memory, if the endpoint with hints must be on it.
// The GPU that backs a reserved range may have no mapping that shows its use.
func (p *Process) getOnlyUsedGPU(hints *endpointHints) optionalGPU {
	// Since ROCm 10 each 8 MiB SDMA ring is mapped from the first render node, as an allocation on that GPU is.
	mayHaveRings := p.hipMajor == 0 || p.hipMajor >= 7
	if hints.isReserved || mayHaveRings && p.gpus.isOnlyFirstMapped() {
		return optionalGPU{}
	}
	return p.gpus.getOnlyUsedGPU()
}

func setGPU(endpoint *event.End, gpu optionalGPU, evidence event.Evidence) {
	if gpu.Known {
		endpoint.GPU, endpoint.GPUEvidence = gpu, evidence
	}
}
