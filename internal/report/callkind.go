package report

import (
	"fmt"
	"time"

	"github.com/roctap/roctap/event"
)

// CallKind classifies a call that does not count as a copy. In JSON it is encoded as its name.
type CallKind uint8

// The kinds of call, in the order of [Result.OtherCalls].
const (
	KindWait CallKind = iota
	KindGraphLaunch
	KindFill
	KindPrefetch
	KindCaptured
	KindFailed
	KindCopyWithNoEnd // it may have moved its bytes, so the totals are lower bounds
	KindUnreturned
	KindNoStatus // a copy call that returned: AMD's tools record no status, and list its transfers separately
	KindUnknownSize
	KindRuntimeCopy // a successful call of known size: HIP's internal use of HSA, or a copy onto itself
	KindAllocation
	KindFree
	KindCollective
	KindLaunch
	numCallKinds
)

func (k CallKind) String() string {
	return [...]string{
		"waits", "graph launches", "fills", "prefetches", "captured", "failed",
		string(event.MissedEnds), "not seen to return", "copy calls with no status", "size unknown", "runtime's own, or no-op",
		"allocations", "frees", "RCCL calls", "kernel launches",
	}[k]
}

// MarshalText returns the name of k.
func (k CallKind) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText is the inverse of [CallKind.MarshalText].
func (k *CallKind) UnmarshalText(name []byte) error {
	for kind := range numCallKinds {
		if kind.String() == string(name) {
			*k = kind
			return nil
		}
	}
	return fmt.Errorf("decode call kind: unknown name %q", name)
}

func classifyCall(call *event.Call) CallKind {
	switch {
	case call.Outcome == event.Failed:
		return KindFailed
	case call.Outcome == event.Captured:
		return KindCaptured
	case call.Outcome == event.OutcomeUnknown && call.End == 0 && call.Role == event.RoleCopy:
		return KindCopyWithNoEnd
	case call.Outcome == event.OutcomeUnknown && call.End == 0:
		return KindUnreturned
	case call.Outcome == event.OutcomeUnknown && call.Role == event.RoleCopy:
		return KindNoStatus
	case call.Role == event.RoleWait:
		return KindWait
	case call.Role == event.RoleGraphLaunch:
		return KindGraphLaunch
	case call.Role == event.RoleFill:
		return KindFill
	case call.Role == event.RolePrefetch:
		return KindPrefetch
	case call.Role == event.RoleAllocate:
		return KindAllocation
	case call.Role == event.RoleFree:
		return KindFree
	case call.Role == event.RoleCollective:
		return KindCollective
	case call.Role == event.RoleLaunch:
		return KindLaunch
	case call.Bytes.Known:
		return KindRuntimeCopy
	}
	return KindUnknownSize
}

// CallTotals is the sum of the outermost calls of one kind.
type CallTotals struct {
	Kind       CallKind      `json:"kind"`
	Calls      uint64        `json:"calls"`
	Bytes      uint64        `json:"bytes,omitzero"` // the requested bytes, where known
	Blocked    time.Duration `json:"blocked_ns"`
	IsEstimate bool          `json:"is_estimate,omitzero"` // see [event.Weight]
}

// add adds totals, those of an event with weight.
func (c *CallTotals) add(totals event.Totals, weight event.Weight) {
	c.Calls += totals.Calls
	c.Bytes += totals.Bytes
	c.Blocked += totals.Blocked
	c.IsEstimate = c.IsEstimate || weight.IsEstimate()
}
