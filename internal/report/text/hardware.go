package text

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/roctap/roctap/internal/report"
	"github.com/roctap/roctap/internal/report/units"
)

func writeLinks(p *page, r *report.Result) {
	boundPrefix := formatCopyPrefix(r.Coverage)
	p.writeTable(r.Links, "<LINK|COPIES|BYTES|BANDWIDTH|CAPACITY|EFFICIENCY", func(l report.Link) row {
		name, capacity, efficiency := l.From+" → "+l.To, unknownCell, unknownCell
		if l.IsWithinGPU {
			name = "within " + l.From
		}
		if l.Capacity > 0 {
			capacity = units.FormatByteRate(l.Capacity)
			if b := l.Bandwidth; b != nil {
				efficiency = formatPrefixedPercent(formatTimingPrefix(b.Timing, "≥"), b.BytesPerSecond/l.Capacity)
			}
		}
		return newRow(r.QualifyName(l.Host, name), boundPrefix+units.FormatCount(l.Copies), boundPrefix+units.FormatBytes(l.Bytes),
			formatBandwidth(l.Bandwidth), capacity, efficiency)
	})
}

// writeGPUs writes the metrics and XGMI counters of the GPUs. An unused GPU is omitted if it is a partition or has no readings.
func writeGPUs(p *page, r *report.Result) {
	boundPrefix := formatCopyPrefix(r.Coverage)
	gpus := slices.DeleteFunc(slices.Clone(r.GPUs), func(g report.GPU) bool { return !g.Used && (g.BusyPercent == nil || g.IsPartition) })
	if p.maxRows > 0 && len(gpus) > p.maxRows {
		slices.SortStableFunc(gpus, func(a, b report.GPU) int { return cmp.Compare(b.BytesIn+b.BytesOut, a.BytesIn+a.BytesOut) })
	}
	p.writeTable(gpus, "<GPU|BYTES IN|BYTES OUT|BUSY|MHz|W|MAX °C|<THROTTLED", func(g report.GPU) row {
		watts, celsius, throttled := formatMean(g.Watts, ""), unknownCell, unknownCell
		if g.CapWatts != nil {
			watts += "/" + formatMean(g.CapWatts, "")
		}
		if g.Celsius != nil {
			celsius = fmt.Sprintf("%.0f", g.Celsius.Max)
		}
		if t := g.Throttling; t != nil {
			throttled = units.FormatPercent(t.Share) + " " + t.Reason
		}
		return newRow(g.Name, boundPrefix+units.FormatBytes(g.BytesIn), boundPrefix+units.FormatBytes(g.BytesOut),
			formatMean(g.BusyPercent, "%"), formatMean(g.MHz, ""), watts, celsius, throttled)
	})
	gpus = slices.DeleteFunc(gpus, func(g report.GPU) bool { return g.XGMIRead == nil || g.XGMIWritten == nil })
	p.writeTable(gpus, "<XGMI COUNTERS|READ|WRITTEN|TRACED PEER COPIES", func(g report.GPU) row {
		return newRow(g.Name, units.FormatBytes(uint64(*g.XGMIRead)), units.FormatBytes(uint64(*g.XGMIWritten)), boundPrefix+units.FormatBytes(g.PeerBytes))
	})
}
