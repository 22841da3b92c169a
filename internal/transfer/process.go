package transfer

import "github.com/roctap/roctap/event"

// Process is the state that a [Correlator] keeps for one process: the GPUs that it uses, and the kinds of its memory.
type Process struct {
	gpus               processGPUs
	regions            regionCache
	virtual            virtualMemory
	pinned             pinnedRanges
	mappings           mappingCache
	lastSequenceNumber uint64 // of its latest queued copy

	// minEngineCopyBytes is the size from which copies between host and GPU are known to reach HSA, or zero.
	minEngineCopyBytes uint64

	hipMajor uint8 // of the library that its copies are made through, or 0

	hasFalseDeclaration        bool // a copy has declared the wrong memory kind
	hasMultiGPURange           bool // one reserved range has had memory of two GPUs
	hasHostMemoryOnRenderNodes bool // as with HSA_USERPTR_FOR_PAGED_MEM=0
	// With AMD_DIRECT_DISPATCH=0, HIP submits its copies from a worker thread, and never within a call.
	hasNestedSubmissions, hasWorkerSubmissions bool
}

// RenderNodeLister returns the result of [ListRenderNodes] for one process. now is the time of the event that needs it.
type RenderNodeLister func(now event.Time) (openMinors, mappedMinors []int)

// NewProcess returns the state for a new process. listRenderNodes is called rarely, and may block.
func (c *Correlator) NewProcess(listRenderNodes RenderNodeLister) *Process {
	return &Process{regions: regionCache{}, gpus: processGPUs{
		agents: c.agents, byMinor: c.gpusByMinor, listRenderNodes: listRenderNodes,
		inferredNodes: map[uint16]optionalGPU{}, openGPUs: c.gpus,
	}}
}

// HandleLoss discards the state of the process's memory that a lost record may have invalidated.
func (p *Process) HandleLoss() {
	p.regions, p.virtual, p.pinned = regionCache{}, virtualMemory{nodes: p.virtual.nodes}, pinnedRanges{}
}

// HasOneDevice reports whether the process can use only one GPU, which is then the current device of every thread.
// now is the time of the event that needs the result.
func (p *Process) HasOneDevice(now event.Time) bool {
	if len(p.gpus.nodes) == 0 && len(p.gpus.openGPUs) > 1 {
		p.gpus.refreshRenderNodes(now)
	}
	return p.gpus.getOnlyOpenGPU().Known
}
