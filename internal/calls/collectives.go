package calls

import (
	"math"
	"math/bits"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/rocm"
)

const (
	// statusInProgress is the ncclResult_t with which a call on a nonblocking communicator succeeds.
	statusInProgress = 7
	// maxCommunicatorCount limits the numbered communicators of a process. ncclCommAbort is not traced, so they can accumulate.
	maxCommunicatorCount = 1 << 14
)

// communicator numbers the calls on one ncclComm_t. It exists only while every call since its creation has been handled.
type communicator struct {
	hash          event.Maybe[uint64] // unknown until the first call, since the creation can be asynchronous
	nextSequences map[seriesKey]uint64
}

type seriesKey struct {
	series rocm.Series
	peer   int
}

func hasRCCLSucceeded(record *probe.Call) bool {
	return record.End != 0 && (record.Status == 0 || record.Status == statusInProgress)
}

func (d *Dispatcher) createCommunicator(inv *invocation) {
	communicators, address := inv.thread.process.communicators, inv.record.Collective().Communicator
	delete(communicators, address)
	if hasRCCLSucceeded(inv.record) && address != 0 && address != probe.Unreadable && len(communicators) < maxCommunicatorCount {
		communicators[address] = &communicator{nextSequences: map[seriesKey]uint64{}}
	}
}

func (d *Dispatcher) handleCollective(inv *invocation) {
	process, outcome := inv.thread.process, getReturnOutcome(inv.record)
	if hasRCCLSucceeded(inv.record) {
		outcome, _ = resolveCapture(inv, event.Succeeded)
	}
	if outcome == event.Captured {
		d.addNoticeOnce(process, inv.record, "", "has captured RCCL calls in a graph; its replays make no call, so RCCL totals are lower bounds")
	}
	call := d.buildCall(inv, outcome)
	series := inv.function.Series
	call.Collective.IsPointToPoint = series == rocm.SendsToPeer || series == rocm.ReceivesFromPeer
	call.Collective.Sequence = process.assignSequence(inv.record.Collective().Communicator, series, call)
	if outcome == event.Succeeded && !call.Collective.Communicator.Known {
		d.addNoticeOnce(process, inv.record, "", "uses an RCCL whose communicators cannot be identified, so its ranks are not compared")
	}
	d.emitCall(call)
}

// assignSequence returns the sequence number of call, in series on the communicator at address. A call that was not seen to
// return has been entered, and so has a number.
func (p *Process) assignSequence(address uint64, series rocm.Series, call *event.Call) event.Maybe[uint64] {
	communicatorState, collective := p.communicators[address], call.Collective
	if communicatorState == nil {
		return event.Maybe[uint64]{}
	}
	// A failure cancels the other calls of its group, and a new hash means that the address has been reused.
	if call.Outcome == event.Failed || communicatorState.hash.Known && communicatorState.hash != collective.Communicator {
		delete(p.communicators, address)
		return event.Maybe[uint64]{}
	}
	communicatorState.hash = collective.Communicator
	switch {
	case series == rocm.EndsSeries:
		delete(p.communicators, address)
		return event.Known(communicatorState.nextSequences[seriesKey{series: rocm.Collectives}])
	case series == rocm.Collectives && call.Bytes == event.Known[uint64](0) && !isSizedPerRank(call):
		return event.Maybe[uint64]{} // RCCL ignores it, so other ranks may omit it
	}
	key := seriesKey{series: series}
	if collective.IsPointToPoint {
		key.peer = collective.Peer.Value
	}
	communicatorState.nextSequences[key]++
	return event.Known(communicatorState.nextSequences[key] - 1)
}

// isSizedPerRank reports whether call is a collective in which a rank that sends nothing can still receive.
func isSizedPerRank(call *event.Call) bool {
	return call.Function == "ncclAllToAllv" || call.Function == "ncclAlltoAllv"
}

// describeCollective sets the fields of call that come from the collective payload of record.
func describeCollective(record *probe.Call, call *event.Call) {
	payload := record.Collective()
	dataType, elementSize := rocm.LookupDataType(payload.DataType)
	call.Collective = &event.Collective{DataType: dataType}
	if overflow, byteCount := bits.Mul64(payload.ElementCount, elementSize); dataType != "" && overflow == 0 && byteCount <= math.MaxInt64 {
		call.Bytes = event.Known(byteCount)
	}
	if payload.Peer <= math.MaxInt32 {
		call.Collective.Peer = event.Known(int(payload.Peer))
	}
	if payload.Rank < payload.RankCount && payload.RankCount <= math.MaxInt32 {
		call.Collective.Rank, call.Collective.RankCount = event.Known(int(payload.Rank)), event.Known(int(payload.RankCount))
		if payload.Hash != 0 && payload.Hash != probe.Unreadable {
			call.Collective.Communicator = event.Known(payload.Hash)
		}
	}
}
