package text

import (
	"fmt"
	"time"

	"github.com/roctap/roctap/internal/report"
	"github.com/roctap/roctap/internal/report/units"
)

// writeComparison writes the differences from the base, if r has one: by step if there are steps, and otherwise by rate.
func writeComparison(p *page, r *report.Result) {
	c := r.Comparison
	if c == nil {
		return
	}
	p.startSection()
	p.writeParagraph("Base: ", fmt.Sprintf("%s, %s long, with the verdict %q.", c.BaseName, units.FormatDuration(c.BaseDuration), c.BaseVerdict))
	if c.Step == "" {
		p.writeParagraph("  ", "The runs have no repeated range in common, so only rates are compared. A faster run has higher rates: "+
			"to compare by step, use --per.")
		writeRateChanges(p, r)
		return
	}
	stepDuration := c.PerStep[0]
	p.writeParagraph("  ", fmt.Sprintf("A step (%s) takes %s, against %s in the base. The runs have %s and %s steps.", c.Step,
		units.FormatDuration(time.Duration(stepDuration.Current)), units.FormatDuration(time.Duration(stepDuration.Base)),
		units.FormatCount(c.Steps), units.FormatCount(c.BaseSteps)))
	p.writeTable(c.PerStep, "<PER STEP|BASE|NOW|FACTOR|SAMPLES", func(v report.StepValue) row {
		change := report.Change{Base: v.Base, Current: v.Current}
		isCopyTotal := v.Unit != report.UnitNanoseconds
		if isCopyTotal {
			change.BaseIsLowerBound, change.CurrentIsLowerBound = r.BaseCoverage.LowerBounds, r.Coverage.LowerBounds
		}
		if v.Base > 0 && !change.BaseIsLowerBound && !change.CurrentIsLowerBound {
			change.Factor = v.Current / v.Base
		}
		sampleCounts := ""
		if v.BaseSamples+v.CurrentSamples > 0 {
			sampleCounts = units.FormatCount(v.BaseSamples) + " / " + units.FormatCount(v.CurrentSamples)
		}
		return newRow(v.Subject, formatTotalPrefix(change.BaseIsLowerBound, isCopyTotal && r.BaseCoverage.HasEstimates)+formatStepValue(v.Base, v.Unit),
			formatTotalPrefix(change.CurrentIsLowerBound, isCopyTotal && r.Coverage.HasEstimates)+formatStepValue(v.Current, v.Unit), formatFactor(change), sampleCounts)
	})
}

func formatStepValue(value float64, unit report.StepUnit) string {
	switch unit {
	case report.UnitNanoseconds:
		return units.FormatDuration(time.Duration(value))
	case report.UnitBytes:
		return units.FormatBytes(uint64(value))
	default:
		return units.FormatSignificant(value)
	}
}

func writeRateChanges(p *page, r *report.Result) {
	p.writeTable(r.Changes, "<CHANGED|<RATE|BASE|NOW|FACTOR", func(c report.Change) row {
		formatRate := func(prefix string, rate float64) string {
			switch c.Unit {
			case report.CopiesPerSecond:
				return prefix + units.FormatRate(rate)
			case report.BytesPerSecond:
				return prefix + units.FormatByteRate(rate)
			}
			return formatPrefixedPercent(prefix, rate)
		}
		return newRow(c.Subject, string(c.Unit), formatRate(formatTotalPrefix(c.BaseIsLowerBound, r.BaseCoverage.HasEstimates), c.Base),
			formatRate(formatTotalPrefix(c.CurrentIsLowerBound, r.Coverage.HasEstimates), c.Current), formatFactor(c))
	})
	isIncomplete := r.Coverage.LowerBounds || r.BaseCoverage.LowerBounds
	if len(r.Changes) == 0 {
		p.startSection()
	}
	switch {
	case len(r.Changes) == 0 && isIncomplete:
		p.writeParagraph("", "No recorded rate differs from the base by more than 10%, but the true rates may: see Coverage.")
	case len(r.Changes) == 0:
		p.writeLine("No rate differs from the base by more than 10%.")
	case isIncomplete:
		p.writeLine("Copies may be missing from the rates with ≥: see Coverage.")
	}
}

func formatFactor(c report.Change) string {
	factor := "×" + units.FormatSignificant(c.Factor)
	switch {
	case c.Current == 0 && !c.CurrentIsLowerBound:
		return "removed"
	case c.Base == 0 && !c.BaseIsLowerBound:
		return "new"
	case c.Factor == 0:
		return "unknown"
	case c.Factor < 0.01:
		return "<×0.01"
	case !c.BaseIsLowerBound && !c.CurrentIsLowerBound:
		return factor
	case c.Factor > 1:
		return "≥" + factor
	}
	return "≤" + factor
}
