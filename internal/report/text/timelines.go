package text

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/report"
	"github.com/roctap/roctap/internal/report/units"
)

// minHostShare is the share of the host's time below which a site is omitted from a table that is limited in rows.
const minHostShare = 0.01

func writeVerdict(p *page, verdict report.Verdict) {
	p.startSection()
	p.writeParagraph("", "Verdict: "+string(verdict.Kind)+".")
	p.writeParagraph("  ", verdict.Reason)
}

// formatSampleCount returns the cell for sampleCount, which is empty if nothing was sampled.
func formatSampleCount(sampleCount uint64) string {
	if sampleCount == 0 {
		return ""
	}
	return units.FormatCount(sampleCount)
}

// writeGPUTimelines writes the table from which the verdict is computed.
func writeGPUTimelines(p *page, r *report.Result) {
	timelines := r.GPUTimelines
	if r.GPUTime.Total() == 0 {
		return
	}
	if r.GPUTime.PID == 0 { // the sum of several processes
		timelines = append([]report.GPUTimeline{r.GPUTime}, timelines...)
	}
	hasState := func(state event.GPUState) bool {
		return slices.ContainsFunc(timelines, func(t report.GPUTimeline) bool { return t.Share(state) >= 0.005 })
	}
	hasCollectives, hasUnknown := hasState(event.GPUCollective), hasState(event.GPUUnknown)
	hasDifferentVerdicts := slices.ContainsFunc(timelines, func(t report.GPUTimeline) bool { return t.Verdict != r.GPUTime.Verdict })
	shortVerdicts := map[report.VerdictKind]string{report.WaitingForGPU: "GPU", report.WaitingForCollective: "RCCL", report.HostBound: "host", report.CopyBound: "copies"}
	p.writeCaptionedTable(fmt.Sprintf("GPU time (%s)", r.GPUTime.Source), timelines, "<GPU|KERNEL|COLLECTIVE|COPY|IDLE|UNKNOWN|SAMPLES|<BOUND BY", func(t report.GPUTimeline) row {
		formatShare := func(state event.GPUState, isShown bool) string {
			switch {
			case !isShown:
				return ""
			case t.Source == report.SourceTransfers && state != event.GPUCopy && state != event.GPUUnknown:
				return unknownCell
			}
			return units.FormatPercent(t.Share(state))
		}
		verdict := ""
		if hasDifferentVerdicts {
			verdict = cmp.Or(shortVerdicts[t.Verdict], unknownCell)
		}
		return newRow(t.Name, formatShare(event.GPUKernel, true), formatShare(event.GPUCollective, hasCollectives), formatShare(event.GPUCopy, true),
			formatShare(event.GPUIdle, true), formatShare(event.GPUUnknown, hasUnknown), formatSampleCount(t.Samples), verdict)
	})
}

// writeHostTime writes where the host was while the GPU was idle or the host was blocked.
func writeHostTime(p *page, r *report.Result) {
	host, boundPrefix := r.Host, ""
	caption := "Host time while the GPU was idle or the host was blocked (" + units.FormatPlural(host.Samples, "sample") + ")"
	if host.Samples == 0 {
		caption, boundPrefix = "Host time in traced calls (measured; too few wall-clock samples)", formatCallPrefix(r.Coverage)
	}
	sites := host.Sites
	if p.maxRows > 0 {
		sites = selectMajorSites(sites)
	}
	if len(sites) == 0 {
		return
	}
	writeHostSites(p, caption, sites, boundPrefix, true)
	if share := float64(host.Overlapped) / float64(host.Total); share >= minHostShare {
		p.writeLine("Not listed: " + units.FormatPercent(share) + " in which the host was running while the GPU was busy.")
	}
	if share := float64(host.Probes) / float64(host.Total); share >= minHostShare {
		p.writeLine(fmt.Sprintf("Not listed: an estimated %s (%s) in roctap's own probes.", units.FormatPercent(share), units.FormatDuration(host.Probes)))
	}
}

// selectMajorSites returns the first of sites, and those that have at least minHostShare.
func selectMajorSites(sites []report.HostSite) []report.HostSite {
	if index := slices.IndexFunc(sites, func(s report.HostSite) bool { return s.Share < minHostShare }); index >= 0 {
		return sites[:max(index, 1)]
	}
	return sites
}

func writeHostSites(p *page, caption string, sites []report.HostSite, boundPrefix string, withCallers bool) {
	shortStates := map[event.ThreadState]string{event.ThreadInCopy: "copy", event.ThreadInRuntime: "runtime"}
	p.writeCaptionedTable(caption, sites, "TIME|SHARE|<GPU|<HOST|<CALL SITE", func(s report.HostSite) row {
		gpuState := ""
		if s.GPU.Samples > 0 {
			gpuState = s.GPU.RankStates()[0].String()
		}
		siteRow := newRow(boundPrefix+units.FormatDuration(s.Time), formatPrefixedPercent(boundPrefix, s.Share), gpuState,
			cmp.Or(shortStates[s.State], string(s.State)), s.Location.String())
		switch {
		case !s.HasStack() && s.Called != "":
			siteRow.cells[len(siteRow.cells)-1] = s.FormatCalls() + " " + s.Function
		case withCallers:
			siteRow.note = describeCallPath(s)
		}
		return siteRow
	})
}

// describeCallPath returns the phrases for the functions that s calls, and for its nearest callers.
func describeCallPath(s report.HostSite) (phrases []string) {
	const maxCallers = 3
	if s.Via.Function != "" {
		phrases = append(phrases, "via "+s.Via.String())
	}
	if s.Called != "" {
		phrases = append(phrases, "calls "+s.FormatCalls())
	}
	for _, caller := range s.Callers[:min(len(s.Callers), maxCallers)] {
		phrases = append(phrases, "from "+caller.String())
	}
	return phrases
}

func writeKernels(p *page, r *report.Result) {
	caption := "Top kernels (sampled time; exact dispatch counts)"
	boundPrefix := formatBoundPrefix(r.Coverage.HasLoss(event.LostDispatches))
	switch {
	case r.GPUTime.Source == report.SourceMeasured:
		caption = "Top kernels (measured)"
	case boundPrefix != "":
		caption = "Top kernels (sampled time)"
	}
	p.writeCaptionedTable(caption, r.Kernels, "TIME|SHARE|SAMPLES|DISPATCHES|<KERNEL", func(k report.Kernel) row {
		kernelRow := newRow(unknownCell, unknownCell, formatSampleCount(k.Samples), boundPrefix+units.FormatCount(k.Dispatches), strings.TrimPrefix(k.Name, "void "))
		if k.Time > 0 {
			kernelRow.cells[0], kernelRow.cells[1] = units.FormatDuration(k.Time), units.FormatPercent(k.Share)
		}
		if k.LaunchSite != nil {
			kernelRow.note = []string{"launched from " + k.LaunchSite.String()}
		}
		return kernelRow
	})
}
