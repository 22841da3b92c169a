package filter

import (
	"math"

	"github.com/roctap/roctap/event"
)

func (s *streamFilter) overlapsRange(start, end event.Time) bool {
	return start < s.rangeEnd && end >= s.rangeStart
}

// forwardLosses forwards the losses whose events the filter may have selected. It must follow forwardCalls.
func (s *streamFilter) forwardLosses(losses []event.Loss) {
	for _, loss := range losses {
		start, end := loss.Interval()
		if loss.Kind == event.OpaqueLaunches || !s.overlapsRange(start, end) {
			continue
		}
		// A loss has neither a process nor a GPU.
		loss.IsUpperBound = loss.IsUpperBound || start < s.rangeStart || end >= s.rangeEnd || s.filter.selectsProcesses() ||
			s.selectedGPUs != nil && dependsOnGPU(loss.Kind)
		loss.Time, loss.Start = s.clampTime(loss.Time), max(start, s.rangeStart)
		loss.End = min(loss.End, s.rangeEnd)
		s.output.Losses = append(s.output.Losses, loss)
	}
	// Graph launches are in the stream, so their count is exact for any filter.
	launchLoss := event.Loss{Kind: event.OpaqueLaunches}
	for i := range s.output.Calls {
		if call := &s.output.Calls[i]; call.Role == event.RoleGraphLaunch && call.Outcome == event.Succeeded {
			launchLoss.Add(call.Start, 0)
		}
	}
	if launchLoss.Time = launchLoss.End; launchLoss.Count > 0 {
		s.output.Losses = append(s.output.Losses, launchLoss)
	}
}

// forwardNotices forwards the notices that apply to a part of the range and to a selected process.
func (s *streamFilter) forwardNotices(notices []event.Notice) {
	for _, notice := range notices {
		start, end := notice.Interval()
		switch {
		case !s.overlapsRange(start, end), !notice.IsGap() && notice.Process != 0 && notice.Time > s.rangeEnd:
		case notice.PID != 0 && (!s.filter.matchesPID(notice.PID) || s.isPIDExcluded[notice.PID]):
		case notice.IsGap() && notice.PID != 0 && notice.Process == 0 && end == math.MaxInt64 && notice.Time < s.rangeStart:
			s.earlierGaps.Add(notice)
		case notice.Process == 0 || s.useProcess(s.tables.Process(notice.Process)):
			s.forwardNotice(notice)
		}
	}
}

// forwardEarlierGaps forwards the gaps that are still open, if watermark has reached the range.
func (s *streamFilter) forwardEarlierGaps(watermark event.Time) {
	if watermark >= s.rangeStart {
		for _, notice := range s.earlierGaps {
			s.forwardNotice(notice)
		}
		s.earlierGaps = nil
	}
}

func (s *streamFilter) forwardNotice(notice event.Notice) {
	notice.Time = s.clampTime(notice.Time)
	s.output.Notices = append(s.output.Notices, notice)
}

// dependsOnGPU reports whether a selection of GPUs can exclude the events that a loss of kind counts.
func dependsOnGPU(kind event.LossKind) bool {
	switch kind {
	case event.LostSamples, event.LostWallSamples, event.LostCollectives, event.LostRanges, event.LostLaunches:
		return false
	}
	return true
}
