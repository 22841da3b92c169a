package collectives

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/roctap/roctap/event"
)

// Result is the analysis of all communicators.
type Result struct {
	Communicators []Communicator `json:"communicators"` // by descending bytes
	// OmittedCallCount counts the calls that are in no total, because the streams have too many ranks.
	OmittedCallCount uint64 `json:"omitted_calls,omitempty"`
}

// Communicator is the analysis of one communicator.
type Communicator struct {
	// ID is RCCL's hash in hexadecimal. It is empty for the one element that sums the calls whose communicator is unknown.
	ID        string `json:"id,omitempty"`
	RankCount int    `json:"rank_count,omitempty"` // zero if unknown
	Totals           // of all recorded ranks
	// IsLowerBound is set if calls or their bytes may have been missed, or if graph replays may have repeated operations without a call.
	IsLowerBound bool       `json:"lower_bound,omitempty"`
	Functions    []Function `json:"functions"` // by descending bytes
	Ranks        []Rank     `json:"ranks"`     // those with a recorded call, in ascending order
	// NotComparedReason is empty if the ranks were compared. Mismatches is empty otherwise.
	NotComparedReason Reason     `json:"not_compared_reason,omitempty"`
	Mismatches        []Mismatch `json:"mismatches,omitempty"`
}

// Totals sums RCCL calls. ncclCommDestroy is not counted.
type Totals struct {
	CallCount uint64 `json:"calls"`
	Bytes     uint64 `json:"bytes"` // of the calls that succeeded and were not captured
	// EnqueueTime is the time in the calls, which is not the duration of their operations.
	EnqueueTime   time.Duration `json:"enqueue_ns"`
	CapturedCount uint64        `json:"captured_calls,omitempty"`
	FailedCount   uint64        `json:"failed_calls,omitempty"`
}

// Function is the totals of one RCCL function.
type Function struct {
	Name string `json:"name"`
	Totals
}

// Location identifies a rank and its process.
type Location struct {
	Rank int    `json:"rank"` // -1 if unknown
	Host string `json:"host,omitempty"`
	PID  int    `json:"pid"`
}

// Rank is the totals of one rank.
type Rank struct {
	Location
	Totals
}

// Reason is the cause for which the ranks of a communicator were not compared. Its value is a clause.
type Reason string

// The reasons for which ranks are not compared.
const (
	ReasonUnknownIdentity Reason = "the communicator or a rank could not be identified"
	ReasonFilter          Reason = "a filter is active"
	ReasonLoss            Reason = "calls were lost or could not be observed"
	ReasonUnaligned       Reason = "the calls were not numbered from the creation of the communicator"
	ReasonUnrecordedRank  Reason = "a rank has no recorded call"
	ReasonLimit           Reason = "there are too many ranks and peers"
)

func (t *Totals) addCall(call *event.Call) {
	t.CallCount++
	t.EnqueueTime += call.TimeInCall()
	switch call.Outcome {
	case event.Succeeded:
		t.Bytes += call.Bytes.Value
	case event.Captured:
		t.CapturedCount++
	case event.Failed:
		t.FailedCount++
	}
}

func (t *Totals) addTotals(otherTotals Totals) {
	*t = Totals{
		t.CallCount + otherTotals.CallCount, t.Bytes + otherTotals.Bytes, t.EnqueueTime + otherTotals.EnqueueTime,
		t.CapturedCount + otherTotals.CapturedCount, t.FailedCount + otherTotals.FailedCount,
	}
}

// Analyze returns the analysis of the events so far. isFiltered must be set if a filter has restricted the streams.
func (a *Analyzer) Analyze(isFiltered bool) Result {
	result := Result{OmittedCallCount: a.omittedCallCount}
	firstExitTimes := a.findFirstExitTimes()
	for _, communicatorState := range a.communicators {
		members := slices.SortedFunc(maps.Values(communicatorState.members), func(x, y *member) int {
			xLocation, yLocation := x.getLocation(), y.getLocation()
			return cmp.Or(cmp.Compare(xLocation.Rank, yLocation.Rank), cmp.Compare(xLocation.Host, yLocation.Host), cmp.Compare(xLocation.PID, yLocation.PID))
		})
		summary := communicatorState.summarizeTotals(members)
		summary.IsLowerBound = summary.IsLowerBound || a.omittedCallCount > 0
		if summary.NotComparedReason = communicatorState.findNotComparedReason(members, isFiltered); summary.NotComparedReason == "" {
			summary.Mismatches = findMismatches(members, firstExitTimes[communicatorState])
		}
		result.Communicators = append(result.Communicators, summary)
	}
	slices.SortFunc(result.Communicators, func(x, y Communicator) int { return cmp.Or(cmp.Compare(y.Bytes, x.Bytes), cmp.Compare(x.ID, y.ID)) })
	removeSecondaryMismatches(result.Communicators)
	return result
}

func (c *communicator) summarizeTotals(members []*member) Communicator {
	var summary Communicator
	if c.id.Known {
		summary.ID, summary.RankCount = fmt.Sprintf("%016x", c.id.Value), c.rankCount.Value
	}
	for _, rank := range members {
		summary.addTotals(rank.totals)
		summary.Ranks = append(summary.Ranks, Rank{rank.getLocation(), rank.totals})
		summary.IsLowerBound = summary.IsLowerBound || rank.process.hasGraphLaunch || rank.hasUncountedBytes || rank.mayHaveMissedCalls()
	}
	for name, totals := range c.functions {
		summary.Functions = append(summary.Functions, Function{name, *totals})
	}
	slices.SortFunc(summary.Functions, func(x, y Function) int { return cmp.Or(cmp.Compare(y.Bytes, x.Bytes), cmp.Compare(x.Name, y.Name)) })
	return summary
}

// findNotComparedReason returns why members, which are sorted by rank, cannot be compared, or "" if they can. The index of each
// member is then its rank.
func (c *communicator) findNotComparedReason(members []*member, isFiltered bool) Reason {
	hasInvalidRank := func(m *member) bool { return !m.rank.Known || m.rank.Value < 0 || m.rank.Value >= c.rankCount.Value }
	switch {
	case !c.id.Known || slices.ContainsFunc(members, hasInvalidRank):
		return ReasonUnknownIdentity
	case isFiltered || slices.ContainsFunc(members, func(m *member) bool { return m.process.recording.isFiltered }):
		return ReasonFilter
	case slices.ContainsFunc(members, (*member).mayHaveMissedCalls):
		return ReasonLoss
	case c.exceedsLimit:
		return ReasonLimit
	case slices.ContainsFunc(members, func(m *member) bool { return !m.isAligned() }):
		return ReasonUnaligned
	case len(members) < c.rankCount.Value: // that rank may be the one for which the others wait
		return ReasonUnrecordedRank
	}
	return ""
}

func (m *member) mayHaveMissedCalls() bool { return m.process.recording.hasLoss || m.hasGap() }

func (m *member) getLocation() Location {
	location := Location{Rank: -1, Host: m.process.recording.host, PID: m.process.pid}
	if m.rank.Known {
		location.Rank = m.rank.Value
	}
	return location
}
