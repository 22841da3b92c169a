package event

import (
	"cmp"
	"math"
)

// Loss counts events that were dropped or truncated. No event is counted by two losses.
type Loss struct {
	Time  Time // when the loss was detected, which may be long after End
	Kind  LossKind
	Count uint64
	Bytes uint64 // set for [LostCopies] and [MissedEnds]
	// Start and End are inclusive bounds of the times at which the events started. See [Loss.Interval].
	Start, End Time
	// IsUpperBound is set if a filter could not determine how many of the events it would have selected.
	IsUpperBound bool
}

// Interval returns inclusive bounds of the times at which the lost events started. An unknown Start is the earliest time,
// and an unknown End is l.Time, or the latest time if that is unknown too.
func (l Loss) Interval() (start, end Time) { return l.Start, cmp.Or(l.End, l.Time, math.MaxInt64) }

// Add adds one event of byteCount bytes that started at start to l, and extends the interval of l to contain it.
func (l *Loss) Add(start Time, byteCount uint64) {
	if l.Count == 0 {
		l.Start, l.End = start, start
	}
	l.Count, l.Bytes, l.Start, l.End = l.Count+1, l.Bytes+byteCount, min(l.Start, start), max(l.End, start)
}

// LossKind identifies what was lost. Its value is a plural noun phrase.
type LossKind string

// The kinds of loss.
const (
	LostCopies   LossKind = "copies"
	LostCalls    LossKind = "other calls"
	LostSamples  LossKind = "CPU samples"
	LostReadings LossKind = "readings"
	CutStacks    LossKind = "stacks cut short" // truncated stacks; the call or sample itself is in the stream
	// MissedEnds counts the copy calls whose return was not observed. They are in the stream with an unknown outcome, and no
	// total counts them as copies.
	MissedEnds LossKind = "copy calls with no end"
	// OpaqueLaunches counts all graph launches. A launch is in the stream, but only the copies that it submits to HSA during
	// the call are. The tracer cannot determine whether the graph has other copies.
	OpaqueLaunches  LossKind = "graph launches that may hide copies"
	LostDispatches  LossKind = "kernel dispatches" // packets that were overwritten before they were read
	LostWallSamples LossKind = "wall-clock samples"
	LostAllocations LossKind = "allocations and frees"
	LostCollectives LossKind = "RCCL calls"
	LostRanges      LossKind = "ROCTx calls"
	LostLaunches    LossKind = "kernel launches"
)

// LossKinds returns every [LossKind] that this package declares.
func LossKinds() []LossKind {
	return []LossKind{
		LostCopies, LostCalls, LostSamples, LostReadings, CutStacks, MissedEnds, OpaqueLaunches,
		LostDispatches, LostWallSamples, LostAllocations, LostCollectives, LostRanges, LostLaunches,
	}
}

// Notice reports a limitation of tracing that cannot be expressed as a count.
type Notice struct {
	Time    Time
	Process ProcessID // zero if the notice is not specific to one process
	Text    string
	Kind    NoticeKind
	// PID is the only process that the notice concerns, or zero. Unlike Process, it may be one that the stream never defines.
	PID int
	// Start is a time before which a gap misses no call, such as the start of its process, or zero.
	Start Time
}

// IsGap reports whether n is about calls that may be missing from the stream, and that no [Loss] counts.
func (n Notice) IsGap() bool {
	return n.Kind == NoticeGap || n.Kind == NoticeLateProbes || n.Kind == NoticeTruncated
}

// Interval returns inclusive bounds of the times to which n applies. end is [math.MaxInt64] if n applies until the end of
// its process or of the stream.
func (n Notice) Interval() (start, end Time) {
	switch n.Kind {
	case NoticeLateProbes, NoticeMissedDispatches:
		return n.Start, n.Time
	case NoticeTruncated:
		return n.Time, math.MaxInt64
	}
	return n.Start, math.MaxInt64
}

// NoticeKind identifies a [Notice] that a consumer may act on. A consumer compares kinds, never texts.
// The values are stored in recordings, so they never change. The empty string is a notice that is only displayed.
// Package rocpd derives the kind from the text when it reads a recording that predates this type.
type NoticeKind string

// The kinds of notice that report a gap, which is an interval in which an unknown number of calls may be missing. A gap makes
// every total that it overlaps a lower bound.
const (
	// NoticeGap reports that calls may be missing at any time from [Notice.Start], such as those of a process that cannot be traced.
	NoticeGap NoticeKind = "gap"
	// NoticeLateProbes reports that calls that started before [Notice.Time] may be missing.
	NoticeLateProbes NoticeKind = "late probes"
	// NoticeTruncated reports that the recording ended before its target did, so calls that started after [Notice.Time] may be
	// missing.
	NoticeTruncated NoticeKind = "truncated"
)

// NoticeUnreadRows reports the rows of another tool's file that the stream omits or aggregates, so that a conversion lacks them.
const NoticeUnreadRows NoticeKind = "unread rows"

// NoticeUnrecordedFrees reports that a process may have freed memory without a recorded call, as by a device reset. An
// allocation of that process that has no free is then not necessarily a leak.
const NoticeUnrecordedFrees NoticeKind = "unrecorded frees"

// NoticeEstimates reports that a process exceeded the overhead budget at [Notice.Time], so that the totals of its copies, fills and
// waits are estimates. See [Weight].
const NoticeEstimates NoticeKind = "estimates"

// NoticeLowEstimates reports that the estimates of a process are also lower bounds. Its calls are shorter than their probes, so
// they are much less frequent in a window than between windows.
const NoticeLowEstimates NoticeKind = "low estimates"

// NoticeGPUFilter marks a stream that a filter has restricted to some GPUs, so that the blocked time of its threads is incomplete.
const NoticeGPUFilter NoticeKind = "GPU filter"

// NoticeMissedDispatches reports that an unknown number of kernel dispatches between [Notice.Start] and [Notice.Time] may be
// missing, because a queue was destroyed or its process exited before it was read. No call is missing, so it is not a gap.
const NoticeMissedDispatches NoticeKind = "missed dispatches"
