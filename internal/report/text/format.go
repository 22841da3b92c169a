package text

import (
	"fmt"
	"strings"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/report"
	"github.com/roctap/roctap/internal/report/units"
)

// unknownCell is the table cell of an unknown value.
const unknownCell = "-"

// TemplateFuncs returns the report's formatting functions, by the names that a template calls.
func TemplateFuncs() map[string]any {
	return map[string]any{
		"count": units.FormatCount, "size": units.FormatBytes, "span": units.FormatDuration, "timeLost": formatTimeLost,
		"copyPrefix": formatCopyPrefix, "lossPrefix": formatLossPrefix, "omissions": ListOmissions,
	}
}

// formatBoundPrefix returns the prefix of a value: "≥" if isLowerBound is set.
func formatBoundPrefix(isLowerBound bool) string {
	if isLowerBound {
		return "≥"
	}
	return ""
}

// formatTotalPrefix returns the prefix of a total, which has "~" if isEstimate is set.
func formatTotalPrefix(isLowerBound, isEstimate bool) string {
	if isEstimate {
		return formatBoundPrefix(isLowerBound) + "~"
	}
	return formatBoundPrefix(isLowerBound)
}

// formatCopyPrefix returns the prefix of the counts and bytes of copies under c.
func formatCopyPrefix(c report.Coverage) string {
	return formatTotalPrefix(c.LowerBounds, c.HasEstimates)
}

// formatCallPrefix returns the prefix of the totals of call sites and of blocked times under c.
func formatCallPrefix(c report.Coverage) string {
	return formatTotalPrefix(c.MissingCalls, c.HasEstimates)
}

// formatTimingPrefix returns the prefix of a value that is derived from timing. boundPrefix is the result for an upper
// bound: "≤" for a duration and "≥" for a bandwidth.
func formatTimingPrefix(timing event.Timing, boundPrefix string) string {
	return map[event.Timing]string{event.Estimate: "~", event.UpperBound: boundPrefix}[timing]
}

// formatPrefixedPercent formats share as a percentage after prefix, which marks an estimate or a bound and may be empty.
func formatPrefixedPercent(prefix string, share float64) string {
	if prefix == "" {
		return units.FormatPercent(share)
	}
	negligibleText := "0"
	if prefix == "≤" {
		negligibleText = "0.1"
	}
	return prefix + strings.Replace(units.FormatPercent(share), "<0.1", negligibleText, 1)
}

// formatTimeLost returns the time lost by f as a phrase, or "" if f is not a loss of time.
func formatTimeLost(f report.Finding) string {
	qualifier := "about"
	switch {
	case f.Lost == 0:
		return ""
	case f.IsLowerBound:
		qualifier = "at least"
	case f.IsUpperBound:
		qualifier = "up to"
	}
	return fmt.Sprintf("%s %s lost (%s)", qualifier, units.FormatDuration(f.Lost), units.FormatPercent(f.Share))
}

func formatCost(t report.CopyTotals, c report.Coverage) string {
	if t.Blocked == 0 || t.Cost == 0 && t.Unattributed > 0 {
		return unknownCell
	}
	return formatTotalPrefix(t.IsCostLowerBound() || c.MissingCalls, t.CostSamples > 0 || c.HasEstimates) + units.FormatDuration(t.Cost)
}

func formatCopyingShare(t report.Time, c report.Coverage) string {
	return formatPrefixedPercent(formatTotalPrefix(t.IsCopyingLowerBound() || c.MissingCalls, c.HasEstimates), t.Share(t.Copying))
}

func formatBlockedShare(t report.Time, c report.Coverage) string {
	return formatPrefixedPercent(formatCallPrefix(c), t.Share(t.Blocked()))
}

func formatBandwidth(b *report.Bandwidth) string {
	if b == nil {
		return unknownCell
	}
	return formatTimingPrefix(b.Timing, "≥") + units.FormatByteRate(b.BytesPerSecond)
}

func formatMean(stats *report.Stats, unit string) string {
	if stats == nil {
		return unknownCell
	}
	return fmt.Sprintf("%.0f%s", stats.Mean, unit)
}
