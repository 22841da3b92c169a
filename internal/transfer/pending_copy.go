package transfer

import (
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/rocm"
)

// pendingCopy is a copy whose endpoints or transfer are not yet resolved.
type pendingCopy struct {
	call                event.Call
	thread              *Thread
	function            *rocm.Function
	hints               [2]endpointHints
	children            childCopies
	isCoveredByChildren bool // see [childCopies.coversBytes]
	isBlocking          bool // the call returns only after the transfer, if an endpoint is on the host
	cpu                 uint16
	state               copyState

	previousSequenceNumber uint64     // the sequence number of the preceding copy on its stream, or 0
	waitEnd                event.Time // the end of the first wait that covered it, or 0
}

type copyState uint8

const (
	stateClosed             copyState = iota
	stateBuffered                     // not emitted yet
	stateAwaitingCompletion           // emitted without its transfer
)

func (p *pendingCopy) getEndpoint(endpointIndex int) *event.End {
	if endpointIndex == 0 {
		return &p.call.Src
	}
	return &p.call.Dst
}

// markFileEndpoint describes the endpoint of a file copy that its function declares to be the file.
func (p *pendingCopy) markFileEndpoint() {
	p.call.Path = event.Storage
	for endpointIndex := range p.hints {
		if p.hints[endpointIndex].declared == event.File {
			*p.getEndpoint(endpointIndex), p.hints[endpointIndex] = event.End{Memory: event.File, MemoryEvidence: event.ByClaim}, endpointHints{}
		}
	}
}

func (p *pendingCopy) isAwaitingChildren() bool {
	return p.isCoveredByChildren && p.children.pendingCount > 0
}

// computeTransfer combines the observations of the signals with the end of a wait, or of the call if that blocks. The
// result is zero if there is no evidence of completion.
func (p *pendingCopy) computeTransfer() event.Transfer {
	call, children := &p.call, &p.children
	endUpperBound := p.waitEnd
	if p.isBlocking && (call.Src.Memory.OnHost() || call.Dst.Memory.OnHost()) {
		endUpperBound = call.End
	}
	transfer := event.Transfer{Start: call.Start, End: endUpperBound, Timing: event.UpperBound}
	switch {
	case p.isCoveredByChildren && children.pendingCount == 0 && children.timing != rankUnknown:
		transfer = event.Transfer{Start: children.start, End: children.end, Timing: children.timing.toTiming()}
	case endUpperBound == 0:
		return event.Transfer{}
	}
	if endUpperBound == 0 || endUpperBound >= transfer.End {
		return transfer
	}
	if transfer.Timing == event.Measured {
		transfer.Start = max(call.Start, endUpperBound.Add(-transfer.Duration()))
	} else if transfer.Start >= endUpperBound {
		transfer.Start, transfer.Timing = call.Start, event.UpperBound
	}
	transfer.End = endUpperBound
	return transfer
}
