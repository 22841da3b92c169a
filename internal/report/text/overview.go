package text

import "github.com/roctap/roctap/internal/report"

// RenderOverview returns the report's tables of the top call sites, the GPUs' time, the top kernels and the ranges, as
// separate texts of at most maxRows rows each. It omits the tables that r has no data for.
func RenderOverview(r *report.Result, maxRows int) (tables []string) {
	for _, writeTable := range []func(*page, *report.Result){writeHostTime, writeGPUTimelines, writeKernels, writeRanges} {
		p := newPage(defaultWidth)
		p.maxRows = maxRows
		if writeTable(p, r); p.Len() > 0 {
			tables = append(tables, p.String())
		}
	}
	return tables
}
