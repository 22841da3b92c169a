package transfer

import (
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

const (
	// MaxTrackingTime is how long a copy is tracked. After that, its completion stays unknown.
	MaxTrackingTime = time.Minute
	// maxTrackedCopies is the capacity of a [Correlator] and of a [SignalPoller].
	maxTrackedCopies = 1 << 15
)

// RecordObservation is the kind in the header of an [Observation]. It is distinct from all BPF record kinds.
const RecordObservation = 1 << 8

// Observation is the result of polling one asynchronous HSA copy. It has no pointers, so that it can be serialized
// like a BPF record.
type Observation struct {
	Header probe.Header
	TID    uint32
	timing timingRank
	copyID uint64 // see [getCopyID]
	start  event.Time
	end    event.Time // zero if the completion was not observed

	EngineUse EngineUse
}

// timingRank is an [event.Timing], ordered by increasing accuracy.
type timingRank uint32

const (
	rankUnknown timingRank = iota
	rankUpperBound
	rankEstimate
	rankMeasured
)

func (t timingRank) toTiming() event.Timing {
	return [...]event.Timing{event.TimingUnknown, event.UpperBound, event.Estimate, event.Measured}[t]
}

// isPolled reports whether record, which has a copy payload, gets exactly one observation. A signal whose value is
// already below 1 cannot show a completion, and BPF reads no state from one outside host memory.
func isPolled(record *probe.Call) bool {
	submission := &record.Copy.Submission
	return submission.Signal != 0 && submission.State.Value >= 1 && record.HasSucceeded() &&
		(record.IsCountedCopy || record.ParentStart != 0)
}

// getCopyID returns the id, unique within a thread, of the copy that record is or is nested in: the start time of that
// copy's call. In a batch, it identifies the HSA call or operation. Adding the operation index causes no collision,
// because a call's duration in nanoseconds exceeds its operation count.
func getCopyID(record *probe.Call) uint64 {
	switch {
	case !record.IsCountedCopy && !record.IsInBatch:
		return record.ParentStart
	case record.PayloadKind == probe.PayloadCopy:
		return record.Start + uint64(record.Copy.OperationIndex)
	}
	return record.Start
}
