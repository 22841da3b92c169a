package transfer

import (
	"math"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

// maxCopiedRanges is small because every copy may insert a range.
const maxCopiedRanges = 1 << 10

// pinnedRanges are the host addresses that are known to be pinned. They are not keyed by mapping, because the kernel
// merges a pinned block with adjacent pageable memory that has the same flags.
type pinnedRanges struct {
	allocatedRanges intervalMap[struct{}] // by hsa_amd_memory_pool_allocate, while it was traced
	copiedRanges    intervalMap[struct{}] // parts of other blocks, which HIP passed to HSA in place
}

func (r *pinnedRanges) contains(address uint64) bool {
	return r.allocatedRanges.findInterval(address) != nil || r.copiedRanges.findInterval(address) != nil
}

// addAllocation adds block, of size bytes, which hsa_amd_memory_pool_allocate returned.
func (r *pinnedRanges) addAllocation(block *probe.Endpoint, bytes uint64) {
	if block.Mapping.Kind != probe.MappingRenderNode {
		r.allocatedRanges.replaceRange(block.Address, block.Address+bytes, struct{}{})
	}
}

// addCopy adds the range of size bytes at address, which a copy showed to be pinned.
func (r *pinnedRanges) addCopy(address, bytes uint64) {
	start, end := address, address+bytes
	if r.allocatedRanges.findInterval(start) != nil {
		return
	}
	if startInterval := r.copiedRanges.findInterval(start); startInterval != nil {
		if end <= startInterval.end {
			return
		}
		start = startInterval.start
	}
	if endInterval := r.copiedRanges.findInterval(end - 1); endInterval != nil {
		end = endInterval.end
	}
	if len(r.copiedRanges) == maxCopiedRanges {
		r.copiedRanges = nil
	}
	r.copiedRanges.replaceRange(start, end, struct{}{})
}

// releaseBlock removes block, which is freed or unlocked. Neither call has a size, so a block whose allocation was not
// traced may extend over any higher address.
func (r *pinnedRanges) releaseBlock(block *probe.Endpoint) {
	if allocation := r.allocatedRanges.findInterval(block.Address); allocation != nil {
		r.allocatedRanges.removeRange(allocation.start, allocation.end)
	} else if block.Mapping.Kind != probe.MappingRenderNode {
		r.copiedRanges.removeRange(block.Address, math.MaxUint64)
	}
}

// classifyPinning refines operand, the endpoint of pending at endpointIndex, from host memory to pinned or pageable, and the
// path to staged, where there is evidence.
func (p *Process) classifyPinning(pending *pendingCopy, endpointIndex int, operand *probe.Endpoint) {
	endpoint, bytes := pending.getEndpoint(endpointIndex), pending.call.Bytes.Value
	switch {
	case endpoint.Memory != event.Host || !pending.isCoveredByChildren && !pending.children.isRejected(bytes):
	case pending.children.isStaged(endpointIndex, operand, bytes, pending.function.IsLinear()):
		if endpoint.Memory = event.Pageable; pending.isCoveredByChildren {
			pending.call.Path = event.Staged
		}
	case pending.children.isTemporarilyPinned(operand, bytes):
		// It is unlocked only after its HSA copy. A blit kernel's unlock may be an earlier call's.
		endpoint.Memory, pending.isBlocking = event.Pageable, pending.isBlocking || pending.isCoveredByChildren
	case pending.children.endpoints[endpointIndex].Mapping.Kind == probe.MappingUnknown:
		pending.call.Path = event.PathUnknown
	case pending.children.isIncomplete: // the record of its unlock may have been lost
	case operand.Mapping.Kind == probe.MappingRenderNode:
		endpoint.Memory = event.Pinned
	case p.isCopiedInPlace(pending, endpointIndex, operand):
		endpoint.Memory = event.Pinned
		p.pinned.addCopy(operand.Address, bytes)
	}
	if (endpoint.Memory == event.Host || endpoint.Memory == event.MemoryUnknown) && isHostAccessible(operand) &&
		p.pinned.contains(operand.Address) {
		endpoint.Memory, endpoint.MemoryEvidence = event.Pinned, event.Inferred
	}
}

// isCopiedInPlace reports whether operand, which the call did not unlock, must have been pinned before the call. HIP
// stages the pageable memory of a linear copy, or locks and unlocks it within the call. After a rectangular copy, or
// one that is recorded as an HSA call, the unlock may come later.
func (p *Process) isCopiedInPlace(pending *pendingCopy, endpointIndex int, operand *probe.Endpoint) bool {
	if pending.function.IsHSA() || !pending.function.IsLinear() || pending.children.endpoints[endpointIndex].Address != operand.Address ||
		pending.children.unpinnedAddress != 0 { // only the last unlock is known, and it may be an earlier call's
		return false
	}
	switch mapping := &operand.Mapping; {
	case p.hipMajor < 6: // with XNACK, HIP up to 5.6 also passes pageable memory in place
		return mapping.Backing == probe.BackingDontFork
	case p.hipMajor == 6:
		return mapping.Kind == probe.MappingRuntime
	default: // from 7.1 a block under 2 MiB gets no madvise flags
		return mapping.Kind == probe.MappingRuntime || mapping.Backing == probe.BackingAnonymous
	}
}

// isHostAccessible reports whether the mapping of endpoint is accessible to the CPU, and is not of a render node.
func isHostAccessible(endpoint *probe.Endpoint) bool {
	return endpoint.Mapping.Kind == probe.MappingHost || endpoint.Mapping.Kind == probe.MappingRuntime
}
