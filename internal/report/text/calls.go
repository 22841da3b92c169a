package text

import (
	"slices"
	"strings"
	"time"

	"github.com/roctap/roctap/internal/report"
	"github.com/roctap/roctap/internal/report/units"
)

func writeDirections(p *page, r *report.Result) {
	if r.Total.Copies == 0 {
		p.startSection()
		p.writeParagraph("", explainZeroCopies(r))
		return
	}
	directions := r.Directions
	if len(directions) > 1 {
		directions = append(slices.Clone(directions), report.Direction{Direction: "all", CopyTotals: r.Total})
	}
	boundPrefix := formatCopyPrefix(r.Coverage)
	p.writeTable(directions, "<DIRECTION|COPIES|PER SECOND|BYTES|IN CALLS|COST|BANDWIDTH", func(d report.Direction) row {
		bandwidth := formatBandwidth(d.Bandwidth)
		if d.Size == nil { // the row of totals
			bandwidth = ""
		}
		blocked := formatCallPrefix(r.Coverage) + units.FormatDuration(d.Blocked)
		if d.Blocked == 0 {
			blocked = unknownCell
		}
		return newRow(d.Direction, boundPrefix+units.FormatCount(d.Copies), boundPrefix+units.FormatRate(r.ComputeRate(d.Copies)),
			boundPrefix+units.FormatBytes(d.Bytes), blocked, formatCost(d.CopyTotals, r.Coverage), bandwidth)
	})
	if r.Total.CostSamples > 0 {
		p.writeLine("Cost with ~ excludes the time behind kernels, from " + units.FormatPlural(r.Total.CostSamples, "sample") + ".")
	}
}

// explainZeroCopies returns the reason why r has no copies. It says "No copies" only if no copy call was recorded, lost or unobserved.
func explainZeroCopies(r *report.Result) string {
	const graphReason = "The program uses graphs, and most copies in a graph are replayed with no call that can be traced."
	switch {
	case r.Coverage.CountLostCalls() > 0:
		return "No copy was recorded. Calls were lost, and copies may be among them."
	case r.Coverage.MissingCalls && r.UncountedCopyCalls == 0:
		return "No copy was recorded, but calls may be missing: see the losses and notes."
	case r.UncountedCopyCalls > 0:
		reason := "A call counts only if it is seen to succeed and its size is known."
		if r.CountCalls(report.KindCaptured) > 0 {
			reason = graphReason
		}
		return "The totals include none of the " + units.FormatPlural(r.UncountedCopyCalls, "copy call") + " seen. " + reason
	case r.TracedProcesses == 0:
		return "No copies. No process that uses HIP or HSA was seen."
	case slices.ContainsFunc(r.Findings, func(f report.Finding) bool { return f.Kind == "hang" }):
		return "No copies."
	case r.CountCalls(report.KindGraphLaunch)+r.CountCalls(report.KindCaptured) > 0:
		return "No copies. " + graphReason
	case len(r.OtherCalls)+len(r.Kernels) > 0:
		return "No copies. The GPU was in use, so the data may already be on it, or be moved by RCCL's kernels, managed memory or kernels that read host memory."
	}
	return "No copies. No traced function was called: the program may have been idle or still starting, or another process may do its GPU work."
}

func writePercentiles(p *page, directions []report.Direction) {
	var rows []row
	addRow := func(direction, quantity string, percentiles *report.Percentiles, formatValue func(uint64) string) {
		if percentiles != nil {
			rows = append(rows, newRow(direction, quantity, formatValue(percentiles.P50), formatValue(percentiles.P99), formatValue(percentiles.Max)))
		}
	}
	formatNanoseconds := func(ns uint64) string { return units.FormatDuration(time.Duration(ns)) }
	for _, d := range directions {
		addRow(d.Direction, "size", d.Size, units.FormatBytes)
		addRow("", "time in call", d.CallTime, formatNanoseconds)
		addRow("", "transfer", d.TransferTime, func(ns uint64) string {
			return formatTimingPrefix(d.TransferTiming, "≤") + formatNanoseconds(ns)
		})
	}
	p.writeTable(rows, "<DIRECTION|<PER COPY|P50|P99|MAX", func(r row) row { return r })
}

func writeOtherCalls(p *page, r *report.Result) {
	p.writeTable(r.OtherCalls, "<OTHER CALLS|CALLS|BYTES|IN CALLS", func(c report.CallTotals) row {
		boundPrefix := formatTotalPrefix(r.Coverage.MissingCalls, c.IsEstimate)
		bytes := unknownCell
		if c.Bytes > 0 {
			bytes = boundPrefix + units.FormatBytes(c.Bytes)
		}
		blocked := boundPrefix + units.FormatDuration(c.Blocked)
		if c.Kind == report.KindCopyWithNoEnd || c.Kind == report.KindUnreturned {
			blocked = unknownCell
		}
		return newRow(c.Kind.String(), boundPrefix+units.FormatCount(c.Calls), bytes, blocked)
	})
}

func writeCopySites(p *page, r *report.Result, withCallers bool) {
	boundPrefix := formatCallPrefix(r.Coverage)
	p.writeTable(r.Sites, "COPIES|BYTES|BLOCKED|<DIRECTION|<CALL SITE", func(s report.Site) row {
		blocked := boundPrefix + units.FormatDuration(s.ComputeBlockedTime())
		if s.Blocked == 0 {
			blocked = unknownCell
		}
		siteRow := newRow(boundPrefix+units.FormatCount(s.Copies), boundPrefix+units.FormatBytes(s.Bytes), blocked, s.Direction, s.Location.String())
		if s.Via.Function != "" {
			siteRow.details = append(siteRow.details, "via "+s.Via.String())
		}
		if withCallers {
			siteRow.details = append(siteRow.details, formatCallers(s)...)
		}
		return siteRow
	})
}

// formatCallers returns one line for the traced function of s, and one for each frame of its most frequent call paths.
func formatCallers(s report.Site) []string {
	const maxCallPaths = 2
	lines := []string{"calls " + s.Called}
	if s.FollowingWait > 0 {
		lines[0] += ", then waits " + units.FormatDuration(s.FollowingWait)
	}
	for _, callers := range s.Callers[:min(len(s.Callers), maxCallPaths)] {
		prefix := "from "
		if callers.Copies < s.Copies {
			prefix = units.FormatPercent(float64(callers.Copies)/float64(s.Copies)) + " from "
		}
		for _, frame := range callers.Frames {
			lines, prefix = append(lines, prefix+frame.String()), strings.Repeat(" ", len(prefix))
		}
	}
	if omittedCount := len(s.Callers) - maxCallPaths; omittedCount > 0 {
		lines = append(lines, "and "+units.FormatPlural(omittedCount, "other call path"))
	}
	return lines
}

func writeWaitSites(p *page, r *report.Result) {
	boundPrefix := formatCallPrefix(r.Coverage)
	p.writeTable(r.WaitSites, "WAITS|BLOCKED|<WAIT SITE", func(s report.WaitSite) row {
		return newRow(boundPrefix+units.FormatCount(s.Calls), boundPrefix+units.FormatDuration(s.Blocked), s.Describe())
	})
}
