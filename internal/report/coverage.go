package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/roctap/roctap/event"
)

// Coverage describes the data that is missing from the report.
type Coverage struct {
	Losses         []Loss   `json:"losses"`
	Notices        []Notice `json:"notices"`
	OmittedNotices int      `json:"more_notices,omitzero"`
	// LowerBounds is set if the program may have made copies that the totals do not include.
	LowerBounds bool `json:"totals_are_lower_bounds"`
	// MissingCalls is set if calls may be missing or uncounted, so that the totals of call sites and the blocked times are
	// lower bounds too. It implies LowerBounds.
	MissingCalls bool `json:"calls_may_be_missing"`
	// HasGaps is set if the number of missing calls is unknown. See [event.Notice.IsGap].
	HasGaps bool `json:"has_gaps"`
	// HasEstimates is set if a process exceeded the overhead budget, so that the totals of copies, fills and waits are estimates.
	HasEstimates bool `json:"totals_are_estimates,omitzero"`
	// Slowdown is the estimated fraction of its time that the probes took from the thread that they slowed most.
	Slowdown float64 `json:"estimated_slowdown,omitzero"`
	// The numbers of copies whose direction, GPU or transfer interval is unknown.
	UnknownDirection uint64 `json:"copies_without_direction"`
	UnknownGPU       uint64 `json:"copies_without_gpu"`
	UnknownTiming    uint64 `json:"copies_without_timing"`
}

// Loss is the sum of the [event.Loss] events of one kind.
type Loss struct {
	Kind  event.LossKind `json:"kind"`
	Count uint64         `json:"count"`
	Bytes uint64         `json:"bytes,omitzero"`
	// UncertainCount is the part of Count that a filter may have excluded if it had been recorded.
	UncertainCount uint64 `json:"uncertain_count,omitzero"`
	// From and To bound the times at which the events started, as offsets in the form that --from and --to accept.
	From time.Duration `json:"from_ns"`
	To   time.Duration `json:"to_ns"`
}

// IsDropped reports whether whole events are missing, as opposed to details of recorded events.
func (l Loss) IsDropped() bool { return l.Kind != event.OpaqueLaunches && l.Kind != event.CutStacks }

func (l Loss) isOfCalls() bool { return l.Kind == event.LostCopies || l.Kind == event.LostCalls }

// Notice is the text of an [event.Notice], with the host that emitted it.
type Notice struct {
	Host string           `json:"host"`
	Text string           `json:"text"`
	Kind event.NoticeKind `json:"kind,omitempty"`
}

// IsGap is [event.Notice.IsGap].
func (n Notice) IsGap() bool { return event.Notice{Kind: n.Kind}.IsGap() }

// IsComplete reports whether every event that was issued is in the report.
func (c Coverage) IsComplete() bool {
	return !c.LowerBounds && !c.HasEstimates && !slices.ContainsFunc(c.Losses, Loss.IsDropped)
}

// HasLoss reports whether events of kind were lost.
func (c Coverage) HasLoss(kind event.LossKind) bool {
	return slices.ContainsFunc(c.Losses, func(l Loss) bool { return l.Kind == kind })
}

// MayLackFrees reports whether memory may have been freed with no recorded call.
func (c Coverage) MayLackFrees() bool {
	return c.HasLoss(event.LostAllocations) || slices.ContainsFunc(c.Notices, func(n Notice) bool { return n.Kind == event.NoticeUnrecordedFrees })
}

// CountLostCalls returns the number of dropped calls, including copies.
func (c Coverage) CountLostCalls() (lostCount uint64) {
	for _, loss := range c.Losses {
		if loss.isOfCalls() {
			lostCount += loss.Count
		}
	}
	return lostCount
}

// maxNotices is the number of distinct notices that a report stores. It only counts further ones.
const maxNotices = 1000

func (r *Report) addLoss(loss event.Loss) {
	origin := cmp.Or(r.file.Origin, r.start)
	start, end := loss.Interval()
	startOffset, endOffset := max(start, r.start).Sub(origin), max(end, r.start).Sub(origin)
	total := r.losses[loss.Kind]
	if total == nil {
		total = &Loss{Kind: loss.Kind, From: startOffset, To: endOffset}
		r.losses[loss.Kind] = total
	}
	total.Count, total.Bytes, total.From, total.To = total.Count+loss.Count, total.Bytes+loss.Bytes, min(total.From, startOffset), max(total.To, endOffset)
	if loss.IsUpperBound {
		total.UncertainCount += loss.Count
	}
}

func (r *Report) addNotice(notice event.Notice) {
	r.isFilteredByGPU = r.isFilteredByGPU || notice.Kind == event.NoticeGPUFilter
	r.hasLowEstimates = r.hasLowEstimates || notice.Kind == event.NoticeLowEstimates
	if notice.IsGap() {
		r.gapCount++
		r.openGaps.Add(notice)
	}
	message := notice.Text
	if p := r.tables.Process(notice.Process); p != nil && notice.PID == 0 { // otherwise the text names it
		message = fmt.Sprintf("process %d (%s): %s", p.PID, p.title, message)
	}
	switch newNotice := (Notice{r.node.host, message, notice.Kind}); {
	case len(r.notices) == maxNotices:
		r.omittedNoticeCount++
	case !slices.Contains(r.notices, newNotice):
		r.notices = append(r.notices, newNotice)
	}
}

// countLostEvents returns the number of lost events of kind.
func (r *Report) countLostEvents(kind event.LossKind) uint64 {
	if loss := r.losses[kind]; loss != nil {
		return loss.Count
	}
	return 0
}

// countMissingCallEvents returns the number of gaps, lost calls and uncounted copy calls so far. A lost call of the kind
// [event.LostCalls] may be a copy whose outcome or size is unknown.
func (r *Report) countMissingCallEvents() uint64 {
	return r.gapCount + r.countLostEvents(event.LostCopies) + r.countLostEvents(event.LostCalls) +
		max(r.countLostEvents(event.MissedEnds), r.otherCalls[KindCopyWithNoEnd].Calls) + // a filter can keep only the loss
		r.otherCalls[KindUnknownSize].Calls
}

// addCoverage sets the fields of result that describe what the copy totals exclude.
func (r *Report) addCoverage(result *Result) {
	result.OtherCalls = []CallTotals{}
	for kind := range numCallKinds {
		if calls := r.otherCalls[kind]; calls.Calls > 0 {
			calls.Kind = kind
			result.OtherCalls = append(result.OtherCalls, calls)
		}
	}
	c := &result.Coverage
	c.Losses, c.Notices, c.OmittedNotices, c.UnknownTiming = []Loss{}, append([]Notice{}, r.notices...), r.omittedNoticeCount, r.untimedCopyCount
	for _, kind := range slices.Sorted(maps.Keys(r.losses)) {
		c.Losses = append(c.Losses, *r.losses[kind])
	}
	c.HasGaps, c.MissingCalls = r.gapCount > 0, r.countMissingCallEvents() > 0 || r.hasEstimates && r.hasLowEstimates
	c.LowerBounds = c.MissingCalls || r.losses[event.OpaqueLaunches] != nil
	c.HasEstimates, c.Slowdown = r.hasEstimates, r.estimateSlowdown()
	result.UncountedCopyCalls = r.uncountedCopyCalls
}
