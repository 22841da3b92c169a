package metrics

import "github.com/roctap/roctap/event"

// addCoverageReadings applies the readings of [event.CallCoverage] among readings.
func (g *groupTable) addCoverageReadings(readings []event.Reading, tables *idTables) {
	for _, reading := range readings {
		if p := tables.Counter(reading.Counter).coveredProcess; p != nil {
			g.findProcessGroup(p)
			g.setCoverage(p, reading.Value)
		}
	}
}

// setCoverage sets the coverage of p, which must have a group, and updates the gauge to the lowest coverage in that group.
func (g *groupTable) setCoverage(p *process, coverage float64) {
	if delete(p.group.partialCoverages, p); coverage < 1 {
		p.group.partialCoverages[p] = coverage
	}
	minCoverage := 1.0
	for _, processCoverage := range p.group.partialCoverages {
		minCoverage = min(minCoverage, processCoverage)
	}
	g.coverage.WithLabelValues(p.group.listLabelValues()...).Set(minCoverage)
}
