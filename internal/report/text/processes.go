package text

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/roctap/roctap/internal/report"
	"github.com/roctap/roctap/internal/report/units"
	"github.com/roctap/roctap/internal/textfmt"
)

func writeProcesses(p *page, r *report.Result) {
	p.writeTable(r.Processes, "<PROCESS|<RANK|<GPU|COPIES|BYTES|COPYING|BLOCKED|CPU MHz", func(process report.Process) row {
		coverage := r.Coverage
		coverage.HasEstimates = process.HasEstimates
		boundPrefix := formatCopyPrefix(coverage)
		var mhz string
		if process.CPUMHz != nil {
			mhz = formatMean(process.CPUMHz, "")
		}
		return newRow(formatProcessName(r, process), process.Rank, textfmt.FormatRangeList(process.GPUs),
			boundPrefix+units.FormatCount(process.Copies), boundPrefix+units.FormatBytes(process.Bytes),
			formatCopyingShare(process.Time, coverage), formatBlockedShare(process.Time, coverage), mhz)
	})
}

func writeGroups(p *page, r *report.Result) {
	boundPrefix := formatCopyPrefix(r.Coverage)
	for _, label := range []report.Label{report.LabelHost, report.LabelJob, report.LabelPod, report.LabelContainer, report.LabelRank} {
		groups := r.Groups[label]
		if label == report.LabelHost && len(groups) == 1 {
			continue
		}
		if p.maxRows > 0 && len(groups) > p.maxRows {
			groups = slices.SortedStableFunc(slices.Values(groups), func(a, b report.Group) int { return cmp.Compare(b.Bytes, a.Bytes) })
		}
		p.writeTable(groups, "<"+strings.ToUpper(string(label))+"|PROCESSES|COPIES|BYTES|COPYING|BLOCKED", func(g report.Group) row {
			if label == report.LabelContainer {
				g.Name = fmt.Sprintf("%.12s", g.Name) // the short id that container runtimes display
			}
			return newRow(g.Name, units.FormatCount(uint64(g.Processes)), boundPrefix+units.FormatCount(g.Copies), boundPrefix+units.FormatBytes(g.Bytes),
				formatCopyingShare(g.Time, r.Coverage), formatBlockedShare(g.Time, r.Coverage))
		})
	}
}

func formatProcessName(r *report.Result, process report.Process) string {
	return r.QualifyName(process.Host, fmt.Sprint(process.PID, " ", process.Title))
}
