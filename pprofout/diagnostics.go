package pprofout

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/roctap/roctap/event"
)

const maxNotices = 100

// diagnostics accumulates what the samples omit or only estimate, for the comments of the profile.
type diagnostics struct {
	losses, possibleLosses map[event.LossKind]event.Loss // the exact counts, and the upper bounds
	hasGap, hasEstimates   bool
	notices                []string
	omittedNoticeCount     int

	backgroundTime, unknownGPUTime time.Duration
	gpuSampleCount                 uint64

	unreadAttachCounterCount, unmatchedFreeCount, untrackedAllocationCount int
	unsizedCollectiveCount                                                 int
}

func newDiagnostics() diagnostics {
	return diagnostics{losses: map[event.LossKind]event.Loss{}, possibleLosses: map[event.LossKind]event.Loss{}}
}

// addLoss adds loss to the sum of its kind. An upper bound is summed separately, since "[lost]" is part of the totals.
func (d *diagnostics) addLoss(loss event.Loss) {
	lossTotals := d.losses
	if loss.IsUpperBound {
		lossTotals = d.possibleLosses
	}
	totals := lossTotals[loss.Kind]
	lossTotals[loss.Kind] = event.Loss{Count: totals.Count + loss.Count, Bytes: totals.Bytes + loss.Bytes}
}

func (d *diagnostics) hasLoss(kind event.LossKind) bool {
	return d.losses[kind].Count+d.possibleLosses[kind].Count > 0
}

// addNotice adds notice, which concerns the process p, or no single process if p is nil.
func (d *diagnostics) addNotice(notice event.Notice, p *process) {
	d.hasGap = d.hasGap || notice.IsGap()
	if len(d.notices) == maxNotices {
		d.omittedNoticeCount++
		return
	}
	message := notice.Text
	if p != nil {
		message = fmt.Sprintf("process %d: %s", p.PID, message)
	}
	d.notices = append(d.notices, sanitizeText(message))
}

func (d *diagnostics) addGPUActivity(activity *event.GPUActivity) {
	d.gpuSampleCount += uint64(activity.Samples)
	d.unknownGPUTime += activity.Times.Unknown
}

// formatLosses returns one comment for each kind in lossTotals, which starts with prefix.
func formatLosses(prefix string, lossTotals map[event.LossKind]event.Loss) (comments []string) {
	for _, kind := range slices.Sorted(maps.Keys(lossTotals)) {
		loss := lossTotals[kind]
		comment := fmt.Sprintf("%s %d %s", prefix, loss.Count, sanitizeText(string(kind)))
		if loss.Bytes > 0 {
			comment += fmt.Sprintf(" of %d bytes in all", loss.Bytes)
		}
		comments = append(comments, comment)
	}
	return comments
}

func (b *Builder) buildComments() []string {
	d := &b.diagnostics
	comments := slices.Concat(formatLosses("lost:", d.losses), formatLosses("possibly lost: up to", d.possibleLosses))
	addCommentIf := func(condition bool, format string, args ...any) {
		if condition {
			comments = append(comments, fmt.Sprintf(format, args...))
		}
	}
	hasSamples := func(source sampleSource) bool { return len(b.samples[source].totals) > 0 }
	addCommentIf(d.hasGap, "totals are lower bounds: calls may be missing, as a notice explains")
	addCommentIf(d.hasEstimates, "bytes, calls, blocked: samples with the label \"estimated\" are scaled, since their process exceeded --max-overhead")
	addCommentIf(d.backgroundTime > 0, "wall: omits %v of sleeping threads that drive no GPU", d.backgroundTime.Round(time.Microsecond))
	addCommentIf(d.gpuSampleCount > 0, "gpu: estimated from %d samples of the queues", d.gpuSampleCount)
	addCommentIf(d.unknownGPUTime > 0, "gpu: the state of a GPU is unknown for %v", d.unknownGPUTime.Round(time.Microsecond))
	addCommentIf(d.unreadAttachCounterCount > 0, "inuse_space: omits an unknown amount that was allocated before the attach")
	addCommentIf(d.unmatchedFreeCount > 0 && hasSamples(fromAttachMemory),
		"inuse_space: %s is an upper bound, since %d frees of unknown size followed", attachMemoryName, d.unmatchedFreeCount)
	addCommentIf(d.untrackedAllocationCount > 0, "inuse_space: omits %d allocations that exceed a limit", d.untrackedAllocationCount)
	addCommentIf(d.hasLoss(event.LostAllocations), "inuse_space: may omit lost allocations, and include memory whose free was lost")
	addCommentIf(d.unsizedCollectiveCount > 0, "collective_bytes: omits %d calls of unknown size", d.unsizedCollectiveCount)
	addCommentIf(d.hasLoss(event.OpaqueLaunches) && hasSamples(fromCollectives),
		"collective_bytes: a lower bound, since a graph launch makes no RCCL call")
	for _, notice := range d.notices {
		comments = append(comments, "notice: "+notice)
	}
	addCommentIf(d.omittedNoticeCount > 0, "%d more notices are in the recording", d.omittedNoticeCount)
	return comments
}
