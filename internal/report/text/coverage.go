package text

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/report"
	"github.com/roctap/roctap/internal/report/units"
)

const (
	estimatesLabel       = "Estimated: "
	estimatesDescription = "the totals of copies, fills and waits. A process exceeded --max-overhead, so each of its recorded calls is scaled by a weight."
)

// writeSlowdown writes the estimated slowdown of c after indent, if any call was probed.
func writeSlowdown(p *page, c report.Coverage, indent string) {
	if c.Slowdown > 0 {
		p.writeParagraph(indent+"Slowdown: ", "probes took an estimated "+units.FormatPercent(c.Slowdown)+" of the busiest thread's time.")
	}
}

// writeCoverage writes every loss of c and up to maxNotices notices, each after indent. A maxNotices of zero means no limit.
// c is the coverage of r or of its base.
func writeCoverage(p *page, r *report.Result, c report.Coverage, indent string, maxNotices int) {
	for _, loss := range c.Losses {
		label, description := describeLoss(loss)
		p.writeParagraph(indent+label+": ", description)
	}
	if c.HasEstimates {
		p.writeParagraph(indent+estimatesLabel, estimatesDescription)
	}
	writeUnknown := func(copyCount uint64, format string) {
		if copyCount > 0 {
			p.writeParagraph(indent+"Unknown: ", fmt.Sprintf(format, units.FormatPlural(copyCount, "copy")))
		}
	}
	writeUnknown(c.UnknownDirection, "the direction of %s.")
	writeUnknown(c.UnknownGPU, "the GPU of %s, which no GPU's bytes include.")
	writeUnknown(c.UnknownTiming, "the transfer time of %s, which no bandwidth includes.")
	if maxNotices == 0 || maxNotices > len(c.Notices) {
		maxNotices = len(c.Notices)
	}
	for _, notice := range sortGapsFirst(c.Notices)[:maxNotices] {
		p.writeParagraph(indent+"Note: ", r.QualifyName(notice.Host+":", notice.Text))
	}
	if omittedCount := len(c.Notices) - maxNotices + c.OmittedNotices; omittedCount > 0 {
		p.writeLine(indent + "… and " + units.FormatPlural(omittedCount, "more note"))
	}
}

// sortGapsFirst returns a copy of notices that starts with the gaps, so that a limit on rows omits them last.
func sortGapsFirst(notices []report.Notice) []report.Notice {
	nonGapNotices := slices.DeleteFunc(slices.Clone(notices), report.Notice.IsGap)
	return append(slices.DeleteFunc(slices.Clone(notices), func(n report.Notice) bool { return !n.IsGap() }), nonGapNotices...)
}

// writeCompleteness writes that no events were lost, if that is true of r and of its base.
func writeCompleteness(p *page, r *report.Result, indent string) {
	switch {
	case !r.Coverage.IsComplete():
	case r.BaseCoverage == nil || r.BaseCoverage.IsComplete():
		if slices.ContainsFunc(r.Coverage.Notices, func(n report.Notice) bool { return n.Kind == event.NoticeMissedDispatches }) {
			p.writeLine(indent + "No calls were lost.")
		} else {
			p.writeLine(indent + "No events were lost.")
		}
	default:
		p.writeLine(indent + "This run is complete, but the base is not.")
	}
}

// ListOmissions returns one unescaped line for each kind of loss in r, and for each of its first gaps.
func ListOmissions(r *report.Result) (lines []string) {
	const maxGaps = 20
	for _, loss := range r.Coverage.Losses {
		label, description := describeLoss(loss)
		lines = append(lines, label+": "+description)
	}
	if r.Coverage.HasEstimates {
		lines = append(lines, estimatesLabel+estimatesDescription)
	}
	if unknownSizeCount := r.CountCalls(report.KindUnknownSize); unknownSizeCount > 0 {
		lines = append(lines, "Unknown: the size of "+units.FormatPlural(unknownSizeCount, "copy call")+", which no total includes.")
	}
	gaps := slices.DeleteFunc(slices.Clone(r.Coverage.Notices), func(n report.Notice) bool { return !n.IsGap() })
	for _, gap := range gaps[:min(len(gaps), maxGaps)] {
		lines = append(lines, "Note: "+r.QualifyName(gap.Host+":", gap.Text))
	}
	if omittedCount := max(len(gaps)-maxGaps, 0) + r.Coverage.OmittedNotices; omittedCount > 0 {
		lines = append(lines, "… and "+units.FormatPlural(omittedCount, "more note"))
	}
	return lines
}

// formatLossPrefix returns the words that precede loss.Count: none if it is exact, and otherwise the start of a range.
func formatLossPrefix(loss report.Loss) string {
	switch loss.UncertainCount {
	case 0:
		return ""
	case loss.Count:
		return "up to "
	}
	return units.FormatCount(loss.Count-loss.UncertainCount) + " to "
}

func describeLoss(loss report.Loss) (label, description string) {
	prefix, bytes := formatLossPrefix(loss), units.FormatBytes(loss.Bytes)
	if prefix != "" {
		bytes = "≤" + bytes
	}
	const resolution = 10 * time.Millisecond // the interval is rounded outward
	interval := fmt.Sprintf("between %.2f s and %.2f s", loss.From.Truncate(resolution).Seconds(), (loss.To-1).Truncate(resolution).Seconds()+resolution.Seconds())
	switch loss.Kind {
	case event.CutStacks:
		return "Truncated", prefix + units.FormatPlural(loss.Count, "stack") + "; their calls and samples still count."
	case event.OpaqueLaunches:
		return "Not traced", "any copies that bypass HSA in " + english.Plural(int(loss.Count), "graph launch", "graph launches") + "."
	case event.LostCopies:
		return "Lost", fmt.Sprintf("%s%s (%s) %s, which no total includes.", prefix, units.FormatPlural(loss.Count, "copy"), bytes, interval)
	case event.MissedEnds:
		return "Lost", fmt.Sprintf("the end of %s%s (%s) %s, which no total includes.", prefix, units.FormatPlural(loss.Count, "copy call"), bytes, interval)
	}
	return "Lost", fmt.Sprintf("%s%s %s %s.", prefix, units.FormatCount(loss.Count), loss.Kind, interval)
}

// writeLimitations writes what roctap never traces, and its highest overhead among recordings.
func writeLimitations(p *page, recordings []report.Recording) {
	p.writeParagraph("  Never traced: ",
		"data that moves without a copy call: managed memory, kernels that read host memory, and RCCL's kernels.")
	var maxCores float64
	var maxBytes uint64
	for _, recording := range recordings {
		maxCores, maxBytes = max(maxCores, recording.TracerCores), max(maxBytes, recording.TracerBytes)
	}
	if maxBytes == 0 {
		return
	}
	usage := units.FormatBytes(maxBytes)
	if maxCores > 0 {
		usage = units.FormatPercent(maxCores) + " of a core and " + usage
	}
	if len(recordings) > 1 {
		usage = "up to " + usage
	}
	p.writeParagraph("  Overhead: ", "roctap used "+usage+". Its probes run in the traced threads: IN CALLS includes them, and costs and findings exclude an estimate of their time.")
}
