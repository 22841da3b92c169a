package transfer

import (
	"cmp"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/rocm"
)

// ambiguousHIPMajor is the HIP version whose hipMemMap memory may be mapped exactly like pinned memory.
const ambiguousHIPMajor = 6

// endpointHints is the evidence for classifying an endpoint that its own call did not resolve.
type endpointHints struct {
	kindRegion, granuleRegion *region
	mappedGPU                 optionalGPU // the GPU of the render node that maps the endpoint
	agentNode                 uint16      // the node of the GPU that executed the copy
	isAgentOwner              bool        // agentNode is known to own the memory
	creationNode              uint16      // the node of the GPU for which hipMemCreate allocated the memory
	isReserved                bool
	mayBeImported             bool // it may be IPC memory, of a GPU that the process neither uses nor has open
	isHostLocated             bool // all evidence is ignored: see [virtualMemory.isHostLocatedAt]
	isRuntimeMappingOnHost    bool // applies to cachedEndpoint
	declared                  event.Memory
	cachedEndpoint            probe.Endpoint // with the mapping from [mappingCache], if BPF's lookup failed
}

// classifyEndpoints sets the endpoints and the path of pending from record and its HSA copies, and updates the region
// cache.
func (p *Process) classifyEndpoints(pending *pendingCopy, record *probe.Call) {
	pending.hints[0].declared, pending.hints[1].declared = rocm.DeclaredMemoryKinds(record)
	p.hipMajor = cmp.Or(record.HipMajor, p.hipMajor)
	if pending.isCoveredByChildren {
		pending.call.Path = event.Engine
	}
	operands := [2]*probe.Endpoint{&record.Copy.Src, &record.Copy.Dst}
	for endpointIndex := range operands {
		if p.virtual.isHostLocatedAt(operands[endpointIndex].Address) {
			pending.hints[endpointIndex] = endpointHints{isHostLocated: true}
			continue
		}
		// HSA was given the address that a handle refers to, and its lookup may have succeeded where the call's failed.
		if child := &pending.children.endpoints[endpointIndex]; pending.isCoveredByChildren &&
			operands[endpointIndex].Mapping.Kind == probe.MappingUnknown &&
			(child.Address == operands[endpointIndex].Address ||
				operands[endpointIndex].Declared == probe.DeclaredHandle && child.Mapping.Kind == probe.MappingRenderNode) {
			operands[endpointIndex] = child
		}
		p.classifyByMapping(pending, endpointIndex, operands[endpointIndex], record)
	}
	if pending.isCoveredByChildren && pending.children.hasDistinctAgents() {
		for endpointIndex := range operands {
			p.classifyByAgent(pending, endpointIndex, record.HipMajor != 0)
		}
	}
	for endpointIndex := range operands {
		p.classifyByCreation(pending, endpointIndex, operands[endpointIndex])
		p.classifyPinning(pending, endpointIndex, operands[endpointIndex])
	}
	for endpointIndex := range operands {
		pending.hints[endpointIndex].isAgentOwner = pending.hints[endpointIndex].agentNode != 0 &&
			(record.HipMajor == 0 || isCopiedByOwner(pending, endpointIndex, operands[endpointIndex]))
		p.updateRegionCache(pending, endpointIndex, operands[endpointIndex])
	}
	if pending.call.Path == event.Engine && pending.children.agents[0].isGPU != pending.children.agents[1].isGPU &&
		!pending.function.IsHSA() &&
		(p.minEngineCopyBytes == 0 || record.Copy.Bytes < p.minEngineCopyBytes) && pending.function.IsLinear() {
		p.minEngineCopyBytes = record.Copy.Bytes
	}
}

// isCopiedByOwner reports whether HIP ran pending on the GPU that owns operand, the endpoint at endpointIndex. If the other
// endpoint is pinned, HIP may choose the GPU for which that was allocated. It copies IPC memory on the importer's GPU
// and, from 7.0, hipMemMap memory on the stream's; an endpoint whose lookup failed may be either.
func isCopiedByOwner(pending *pendingCopy, endpointIndex int, operand *probe.Endpoint) bool {
	return pending.getEndpoint(1-endpointIndex).Memory == event.Pageable &&
		(operand.Mapping.Kind == probe.MappingRuntime || operand.Declared == probe.DeclaredHandle)
}

func (p *Process) classifyByMapping(pending *pendingCopy, endpointIndex int, operand *probe.Endpoint, record *probe.Call) {
	endpoint, hints := pending.getEndpoint(endpointIndex), &pending.hints[endpointIndex]
	switch operand.Mapping.Kind {
	case probe.MappingHost:
		endpoint.Memory, endpoint.MemoryEvidence = event.Host, event.ByMapping
	case probe.MappingRenderNode:
		hints.mappedGPU = p.gpus.byMinor[operand.Mapping.RenderMinor]
		if p.gpus.confirmUse(hints.mappedGPU); !p.hasHostMemoryOnRenderNodes {
			endpoint.Memory, endpoint.MemoryEvidence = event.Device, event.ByMapping
		}
	case probe.MappingRuntime:
		if isRuntimeMappingOnHost(pending, endpointIndex, record) {
			endpoint.Memory, endpoint.MemoryEvidence = event.Host, event.ByMapping
		}
	case probe.MappingReserved:
		hints.isReserved = true
		hints.mayBeImported = len(p.gpus.byMinor) > 1 && !p.virtual.isCreatedAt(operand.Address)
	default:
		if operand.Declared == probe.DeclaredHandle {
			endpoint.Memory, endpoint.MemoryEvidence = event.Device, event.ByClaim
		} else {
			hints.cachedEndpoint = p.mappings.lookupMapping(*operand)
			hints.isRuntimeMappingOnHost = isRuntimeMappingOnHost(pending, endpointIndex, record)
		}
		return
	}
	if operand.Address == 0 {
		return
	}
	p.mappings.addMapping(operand, record.Copy.Bytes, pending.call.Start)
	if hints.isReserved || operand.Mapping.Kind == probe.MappingRuntime {
		hints.kindRegion = p.regions.getRegion(getKindKey(operand))
	}
}

// isRuntimeMappingOnHost reports whether the endpoint of pending at endpointIndex is host memory if it is in a
// [probe.MappingRuntime]. A program that calls HSA directly may pass a GPU agent for either kind of memory, and its version is unknown.
func isRuntimeMappingOnHost(pending *pendingCopy, endpointIndex int, record *probe.Call) bool {
	isAmbiguous := record.HipMajor == 0 && pending.children.hasDistinctAgents() && pending.children.agents[endpointIndex].isGPU
	return record.HipMajor != ambiguousHIPMajor && !isAmbiguous
}

// classifyByAgent classifies the endpoint at endpointIndex by its HSA agent. If isFromHIP is true, the agent is reliable,
// because HIP looks up each pointer. Otherwise it is used only where there is no other evidence.
func (p *Process) classifyByAgent(pending *pendingCopy, endpointIndex int, isFromHIP bool) {
	endpoint, hints := pending.getEndpoint(endpointIndex), &pending.hints[endpointIndex]
	sideAgent, oppositeAgent := pending.children.agents[endpointIndex], pending.children.agents[1-endpointIndex]
	switch {
	case hints.isHostLocated:
	case !sideAgent.isGPU && hints.mappedGPU.Known && isFromHIP:
		p.hasHostMemoryOnRenderNodes = true
		fallthrough
	case !sideAgent.isGPU && endpoint.Memory == event.MemoryUnknown:
		endpoint.Memory, endpoint.MemoryEvidence = event.Host, event.ByAgent
	case endpoint.Memory == event.MemoryUnknown && (isFromHIP || hints.kindRegion == nil || hints.isReserved):
		endpoint.Memory, endpoint.MemoryEvidence = event.Device, event.ByAgent
	}
	if endpoint.Memory != event.Device || !sideAgent.isGPU || oppositeAgent.isGPU {
		return // between GPUs, some releases pass the calling GPU first, regardless of the direction
	}
	// From 7.1.1 the mapping may be of hipMemMap memory, which any GPU may copy.
	if hints.agentNode = sideAgent.node; hints.mappedGPU.Known && isFromHIP && p.hipMajor < 7 && len(p.gpus.nodes) == 0 &&
		pending.children.copyCount == 1 {
		p.gpus.inferredNodes[sideAgent.node] = hints.mappedGPU
	}
}

func (p *Process) classifyByCreation(pending *pendingCopy, endpointIndex int, operand *probe.Endpoint) {
	endpoint, node := pending.getEndpoint(endpointIndex), p.virtual.lookupNode(operand.Address)
	if node == 0 || endpoint.Memory.OnHost() {
		return
	}
	if pending.hints[endpointIndex].creationNode = node; endpoint.Memory == event.MemoryUnknown {
		endpoint.Memory, endpoint.MemoryEvidence = event.Device, event.Inferred
	}
}

func (p *Process) updateRegionCache(pending *pendingCopy, endpointIndex int, operand *probe.Endpoint) {
	endpoint, hints := pending.getEndpoint(endpointIndex), &pending.hints[endpointIndex]
	p.checkDeclaration(endpoint.Memory, hints.declared)
	if hints.kindRegion == nil {
		return
	}
	switch endpoint.Memory {
	case event.Device:
		hints.kindRegion.memory = event.Device
	case event.Pinned, event.Pageable:
		hints.kindRegion.memory = event.Host
	case event.Host:
		if endpoint.MemoryEvidence == event.ByAgent {
			hints.kindRegion.memory = event.Host
		}
	}
	if endpoint.Memory.OnHost() || hints.kindRegion.memory.OnHost() {
		return
	}
	hints.granuleRegion = p.regions.getRegion(getGranuleKey(operand))
	node := hints.creationNode
	if hints.isAgentOwner {
		node = hints.agentNode
	}
	if node != 0 {
		p.hasMultiGPURange = p.hasMultiGPURange || hints.kindRegion.node != 0 && hints.kindRegion.node != node
		hints.granuleRegion.node, hints.kindRegion.node = node, node
	}
}

// addWorkerCopy processes record, an HSA copy that HIP submitted outside any call. It cannot be attributed to a call,
// but its agents still classify its memory.
func (p *Process) addWorkerCopy(record *probe.Call) {
	p.hasWorkerSubmissions = true
	var workerCopies childCopies
	if workerCopies.addRecord(record); !workerCopies.hasDistinctAgents() {
		return
	}
	for endpointIndex, agent := range workerCopies.agents {
		if endpoint := &workerCopies.endpoints[endpointIndex]; endpoint.Mapping.Kind == probe.MappingRuntime {
			if kindRegion := p.regions.getRegion(getKindKey(endpoint)); agent.isGPU {
				kindRegion.memory = event.Device
			} else {
				kindRegion.memory = cmp.Or(kindRegion.memory, event.Host)
			}
		}
	}
}

func (p *Process) checkDeclaration(memory, declared event.Memory) {
	if memory != event.MemoryUnknown && declared != event.MemoryUnknown && memory.OnHost() != declared.OnHost() {
		p.hasFalseDeclaration = true
	}
}
