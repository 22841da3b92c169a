// Package text renders the results of package report for a terminal of at least 80 columns.
package text

import (
	"fmt"
	"strings"

	"github.com/roctap/roctap/internal/report"
	"github.com/roctap/roctap/internal/report/units"
)

// RenderReport is [RenderWideReport] in 80 columns.
func RenderReport(r *report.Result, maxRows int) string {
	return RenderWideReport(r, maxRows, defaultWidth)
}

// RenderWideReport returns every section of r, for a terminal of width columns. maxRows limits the findings, the notices and each table
// of unbounded length; zero means no limit.
func RenderWideReport(r *report.Result, maxRows, width int) string {
	p := newPage(width)
	p.maxRows = maxRows
	writeTitle(p, r)
	writeComparison(p, r)
	writeVerdict(p, r.Verdict)
	writeGPUTimelines(p, r)
	writeHostTime(p, r)
	writeFindings(p, r.Findings, maxRows)
	writeKernels(p, r)
	writeRanges(p, r)
	writeCollectives(p, r.Collectives)
	p.maxRows = 0
	writeDirections(p, r)
	writePercentiles(p, r.Directions)
	writeOtherCalls(p, r)
	p.maxRows = maxRows
	writeCopySites(p, r, true)
	writeWaitSites(p, r)
	writeMemory(p, r)
	writeProcesses(p, r)
	writeGroups(p, r)
	writeLinks(p, r)
	writeGPUs(p, r)
	writeRecordings(p, r.Recordings)
	p.startSection()
	p.writeLine("Coverage")
	writeCompleteness(p, r, "  ")
	writeCoverage(p, r, r.Coverage, "  ", maxRows)
	writeLimitations(p, r.Recordings)
	writeSlowdown(p, r.Coverage, "  ")
	if base := r.BaseCoverage; base != nil && !base.IsComplete() {
		p.startSection()
		p.writeLine("Coverage of the base")
		writeCoverage(p, r, *base, "  ", maxRows)
	}
	return p.String()
}

// RenderSummary returns the short form of r, which is printed when a recording ends.
func RenderSummary(r *report.Result) string {
	const maxRows, maxNotices = 3, 20
	p := newPage(defaultWidth)
	writeTitle(p, r)
	writeVerdict(p, r.Verdict)
	writeDirections(p, r)
	p.maxRows = maxRows
	writeCopySites(p, r, false)
	p.startSection()
	if len(r.OtherCalls) > 0 {
		var callCountTexts []string
		for _, calls := range r.OtherCalls {
			callCountTexts = append(callCountTexts, calls.Kind.String()+" "+formatTotalPrefix(r.Coverage.MissingCalls, calls.IsEstimate)+units.FormatCount(calls.Calls))
		}
		p.writeParagraph("Other calls: ", strings.Join(callCountTexts, ", ")+".")
	}
	for _, f := range r.Findings[:min(len(r.Findings), maxRows)] {
		p.writeParagraph("Finding: ", formatFindingTitle(f)+".")
	}
	writeCompleteness(p, r, "")
	writeCoverage(p, r, r.Coverage, "", maxNotices)
	writeSlowdown(p, r.Coverage, "")
	return p.String()
}

func writeTitle(p *page, r *report.Result) {
	hosts := units.FormatPlural(r.HostCount, "host")
	if r.HostCount == 1 {
		hosts = r.Recordings[0].Host
	}
	title := fmt.Sprintf("%s on %s for %s", units.FormatPlural(r.TracedProcesses, "process"), hosts, units.FormatDuration(r.Duration))
	if !r.Start.IsZero() {
		title += r.Start.UTC().Format(", from 2006-01-02 15:04:05 UTC")
	}
	p.writeParagraph("", title)
}

func formatFindingTitle(f report.Finding) string {
	if f.Lost == 0 {
		return f.Title
	}
	return f.Title + ": " + formatTimeLost(f)
}

func writeFindings(p *page, findings []report.Finding, maxFindings int) {
	if len(findings) == 0 {
		p.startSection()
		p.writeLine("No findings.")
	}
	for i, f := range findings {
		p.startSection()
		if maxFindings > 0 && i == maxFindings {
			p.writeLine("… and " + units.FormatPlural(len(findings)-maxFindings, "more finding"))
			break
		}
		p.writeParagraph(fmt.Sprintf("%d. ", i+1), formatFindingTitle(f))
		p.writeParagraph("   Location    ", f.Location)
		p.writeParagraph("   Evidence    ", f.Evidence)
		p.writeParagraph("   Suggestion  ", f.Suggestion)
	}
}

func writeRecordings(p *page, recordings []report.Recording) {
	if len(recordings) < 2 {
		return
	}
	p.writeTable(recordings, "<RECORDED ON|OFFSET|DURATION", func(recording report.Recording) row {
		offset := "+" + units.FormatDuration(recording.Offset)
		if recording.Unsynchronized {
			offset = unknownCell
		}
		return newRow(recording.Host, offset, units.FormatDuration(recording.Duration))
	})
}
