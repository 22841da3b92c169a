package transfer

import (
	"iter"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/rocm"
)

// RecordEngineUse is the kind in the header of a [PendingUse].
const RecordEngineUse = RecordObservation + 1

// failedLookupTime is how long a copy is assumed to be in flight if BPF could not find the mapping of its signal.
const failedLookupTime = time.Second

// EngineUse is evidence of a copy engine's activity. The copy may have been in flight from Start to End, and
// certainly was from CertainStart to CertainEnd, if that is not empty.
type EngineUse struct {
	Start, End               event.Time
	CertainStart, CertainEnd event.Time
	// Nodes are the runtime's numbers for the GPUs at the endpoints. Zero is a CPU, or unknown.
	Nodes [2]uint16
	// HasCompleted is set if the copy was seen to be complete at End.
	HasCompleted bool
}

// PendingUse is the use so far of a copy that has not completed. Like an [Observation], it has no pointers.
type PendingUse struct {
	Header probe.Header
	EngineUse
}

func getGPUNodes(record *probe.Call) (nodes [2]uint16) {
	if source := record.Copy.Submission.SrcAgent; source.Kind == probe.AgentGPU {
		nodes[0] = source.Node
	}
	if destination := record.Copy.Submission.DstAgent; destination.Kind == probe.AgentGPU {
		nodes[1] = destination.Node
	}
	return nodes
}

// getEngineUse returns the use of s, whose transfer is from start to end with timing. An unknown end is the result of now.
func (s *submission) getEngineUse(start, end event.Time, timing timingRank, now func() event.Time) EngineUse {
	use := EngineUse{Start: start, End: end, Nodes: s.gpuNodes, HasCompleted: end != 0}
	switch {
	case timing >= rankEstimate:
		use.CertainStart, use.CertainEnd = start, end
	case s.dependency == 0:
		use.CertainStart, use.CertainEnd = max(start, s.returnTime), s.lastPendingTime
	}
	if end == 0 {
		use.End = now()
	}
	return use
}

// IteratePendingUses yields the use so far of the oldest pending copy of each queue, whose observation may be long delayed.
func (p *SignalPoller) IteratePendingUses() iter.Seq[PendingUse] {
	return func(yield func(PendingUse) bool) {
		for _, queue := range p.queues {
			s := queue.head
			use := s.getEngineUse(max(s.submitTime, s.lastBlockedTime), 0, rankUnknown, p.now)
			if !s.isReported && !yield(PendingUse{probe.Header{Kind: RecordEngineUse, Process: s.process}, use}) {
				return
			}
		}
	}
}

// GetUnpolledUse returns the time in which record, a call of function, may have used a copy engine that no [Observation]
// reports. isFound is false if there is none.
func GetUnpolledUse(record *probe.Call, function *rocm.Function) (_ EngineUse, isFound bool) {
	if record.PayloadKind != probe.PayloadCopy || !function.IsHSA() || !record.HasSucceeded() {
		return EngineUse{}, false
	}
	start, submission := event.Time(record.Start), &record.Copy.Submission
	use := EngineUse{Start: start, Nodes: getGPUNodes(record)}
	switch {
	case function.Blocks:
		use.End, use.HasCompleted = event.Time(record.End), true
	case submission.Signal == 0 || submission.State.Memory == probe.SignalMemoryHost:
		return EngineUse{}, false
	case submission.State.Memory == probe.SignalMemoryLookupFailed:
		use.End = start.Add(failedLookupTime)
	default:
		use.End = start.Add(MaxTrackingTime)
	}
	return use, true
}
