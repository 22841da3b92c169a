package rocpd

import (
	"strings"

	"github.com/roctap/roctap/event"
)

func newLossRecord(loss *event.Loss) lossRecord {
	return lossRecord{loss.Time, loss.Kind, loss.Count, loss.Bytes, maybe[event.Time](event.Known(loss.Start)), loss.End, loss.IsUpperBound}
}

// toLoss returns the loss of r. watermark is that of the previous transaction, and bounds a loss that has no stored interval:
// the tracer reported all that it had dropped with each watermark.
func (r lossRecord) toLoss(watermark event.Time) event.Loss {
	loss := event.Loss{Time: r.Time, Kind: r.Kind, Count: r.Count, Bytes: r.Bytes, Start: r.Start.Value, End: r.End, IsUpperBound: r.IsUpperBound}
	if !r.Start.Known {
		loss.Start = min(watermark, r.Time)
	}
	return loss
}

// legacyNoticeKinds maps parts of the texts that were written before notices had a kind to their kinds. It describes
// existing files, so it does not change when a text does.
var legacyNoticeKinds = []struct {
	kind  event.NoticeKind
	parts []string
}{
	{event.NoticeGPUFilter, []string{"--gpu has left out any calls and readings of other GPUs"}},
	{event.NoticeTruncated, []string{"the recording ends early, ", "the recording was not closed"}},
	{event.NoticeLateProbes, []string{
		"before its probes were live", "before the probes that see it return were live",
		"ended before it could be inspected", "processes came and went too fast",
	}},
	{event.NoticeGap, []string{
		") is not traced: ", ") may not be traced: ", " that cannot be probed, in ", ") cannot be inspected (",
		"its probes were not live when tracing began", "has mappings that cannot be read", "neither probed nor named", ", which cannot be opened: ",
		"--gpu has left out copies whose GPU is unknown", "another tool wrote this file: it has no stacks for copies",
	}},
}

func (r noticeRecord) toNotice() event.Notice {
	for _, legacy := range legacyNoticeKinds {
		for _, part := range legacy.parts {
			if r.Kind == "" && strings.Contains(r.Text, part) {
				r.Kind = legacy.kind
			}
		}
	}
	return event.Notice(r)
}
