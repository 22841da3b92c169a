package transfer

import (
	"cmp"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

// childCopies aggregates the asynchronous HSA copies that execute one copy.
type childCopies struct {
	copyID uint64 // see [getCopyID]
	bytes  uint64
	// These are of the first child.
	agents    [2]agent
	endpoints [2]probe.Endpoint

	copyCount, pendingCount int32
	unpinnedAddress         uint64 // the last address that the call unlocked
	rejectedBytes           uint64 // the size of a copy that HSA rejected before any child; endpoints is then that copy's
	isIncomplete            bool   // there were HSA copies of another kind, or records are missing

	start, end event.Time
	timing     timingRank // the least accurate of any child
}

type agent struct {
	node    uint16
	isGPU   bool
	isKnown bool
}

// selectCall resets c unless it belongs to copyID, and returns it.
func (c *childCopies) selectCall(copyID uint64) *childCopies {
	if c.copyID != copyID {
		*c = childCopies{copyID: copyID}
	}
	return c
}

func (c *childCopies) addRecord(record *probe.Call) {
	if record.Copy.Submission.Signal == 0 || !record.HasSucceeded() {
		if c.isIncomplete = true; c.copyCount == 0 && record.Copy.Submission.Signal != 0 && record.End != 0 {
			c.endpoints, c.rejectedBytes = [2]probe.Endpoint{record.Copy.Src, record.Copy.Dst}, record.Copy.Bytes
		}
		return
	}
	if c.copyCount == 0 {
		src, dst := record.Copy.Submission.SrcAgent, record.Copy.Submission.DstAgent
		c.agents[0] = agent{src.Node, src.Kind == probe.AgentGPU, src.Kind != 0}
		c.agents[1] = agent{dst.Node, dst.Kind == probe.AgentGPU, dst.Kind != 0}
		c.endpoints, c.timing = [2]probe.Endpoint{record.Copy.Src, record.Copy.Dst}, rankMeasured
	}
	c.copyCount++
	c.bytes += record.Copy.Bytes
	if isPolled(record) {
		c.pendingCount++
	} else {
		c.timing = rankUnknown
	}
}

func (c *childCopies) addObservation(observation *Observation) {
	c.pendingCount--
	c.start = min(cmp.Or(c.start, observation.start), observation.start)
	c.end, c.timing = max(c.end, observation.end), min(c.timing, observation.timing)
}

// coversBytes reports whether the children copy exactly bytes, and so are the whole copy and nothing else, such as an
// upload of the runtime's kernels.
func (c *childCopies) coversBytes(bytes uint64) bool { return c.copyCount > 0 && c.bytes == bytes }

// isRejected reports whether HSA rejected the whole of a copy of size bytes, which HIP then executes with a blit
// kernel.
func (c *childCopies) isRejected(bytes uint64) bool {
	return c.copyCount == 0 && bytes != 0 && c.rejectedBytes == bytes
}

// hasDistinctAgents reports whether the agents distinguish the endpoints. If they are equal, they only identify the
// agent that executes the copy.
func (c *childCopies) hasDistinctAgents() bool {
	return c.agents[0].isKnown && c.agents[1].isKnown && c.agents[0] != c.agents[1]
}

// isTemporarilyPinned reports whether the runtime pinned the range of size bytes at endpoint only for this copy.
func (c *childCopies) isTemporarilyPinned(endpoint *probe.Endpoint, bytes uint64) bool {
	return c.unpinnedAddress != 0 && endpoint.Address>>pageBits <= c.unpinnedAddress>>pageBits &&
		c.unpinnedAddress < endpoint.Address+bytes
}

// isStaged reports whether HSA was given a staging buffer in place of endpoint, which is at endpointIndex in a copy of
// size bytes. Memory that is pinned in place can have a second address too, but that one is not accessible to the CPU.
func (c *childCopies) isStaged(endpointIndex int, endpoint *probe.Endpoint, bytes uint64, isLinear bool) bool {
	child := &c.endpoints[endpointIndex]
	if endpoint.Address == 0 || endpoint.Declared == probe.DeclaredHandle || !isHostAccessible(endpoint) {
		return false
	}
	isRuntimeMapping := child.Mapping.Kind == probe.MappingRuntime || child.Mapping.Kind == probe.MappingRenderNode
	if isLinear { // the buffer may have no madvise flags, or share a merged mapping with endpoint
		return child.Address-endpoint.Address >= bytes && (isRuntimeMapping || child.Mapping.Kind == probe.MappingHost)
	}
	return isRuntimeMapping && child.Mapping.FirstPage != endpoint.Mapping.FirstPage // a rectangle may begin at any offset
}
