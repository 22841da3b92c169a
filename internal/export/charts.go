package export

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream/timebase"
	"github.com/roctap/roctap/smi"
)

// maxLines is the maximum number of devices that have a line each in a chart. With more devices, the chart shows their
// maximum, mean and minimum.
const maxLines = 8

// A chart is the data of one chart in page.js.
type chart struct {
	Title   string `json:"title"`
	Unit    string `json:"unit"`
	Note    string `json:"note,omitempty"`
	Stacked bool   `json:"stacked,omitempty"`
	Lines   []line `json:"lines"`
}

type line struct {
	Name string `json:"name"`
	// Aggregate is the function that merges steps when there are too many to draw: "min", "max", or the mean if empty.
	Aggregate string     `json:"aggregate,omitempty"`
	Values    lineValues `json:"values"`
}

// A gauge is a kind of counter that has a chart.
type gauge struct {
	title, unit     string
	counter, source string
	aggregateSeries *gaugeSeries
	seriesByDevice  map[string]*gaugeSeries // the values are nil for the devices that exceed maxLines
}

// A copyTotals is a number of copies and the sum of their sizes.
type copyTotals struct{ Copies, Bytes uint64 }

func (t copyTotals) String() string {
	return fmt.Sprintf("%s (%s)", humanize.Comma(int64(t.Copies)), humanize.IBytes(t.Bytes))
}

// A timeline aggregates streams into charts.
type timeline struct {
	axis
	transferredBytes, inFlight, copyCalls, blocked map[string]*sumSeries // keyed by line name
	activity                                       activitySeries
	gauges                                         []*gauge
	totalsByTiming                                 map[event.Timing]copyTotals
}

func newTimeline(start int64) *timeline {
	return &timeline{
		start: start, end: start, step: time.Microsecond,
		transferredBytes: map[string]*sumSeries{}, inFlight: map[string]*sumSeries{},
		copyCalls: map[string]*sumSeries{}, blocked: map[string]*sumSeries{},
		totalsByTiming: map[event.Timing]copyTotals{}, activity: newActivitySeries(),
		gauges: []*gauge{
			{title: "CPU clock", unit: "MHz", counter: event.CPUFrequency},
			{title: "CPU clock, measured", unit: "MHz", counter: event.CPUFrequency, source: event.FrequencyMeasured},
			{title: "CPU clock, requested", unit: "MHz", counter: event.CPUFrequency, source: event.FrequencyRequested},
			{title: "GPU busy", unit: "%", counter: smi.GFXBusy.String()},
			{title: "GPU clock", unit: "MHz", counter: smi.GFXClock.String()},
			{title: "GPU power", unit: "W", counter: smi.Power.String()},
			{title: "GPU temperature", unit: "°C", counter: smi.Temperature.String()},
		},
	}
}

func (t *timeline) addInterval(seriesByName map[string]*sumSeries, name string, start, end int64, amount float64) {
	if seriesByName[name] == nil {
		seriesByName[name] = &sumSeries{}
		t.series = append(t.series, seriesByName[name])
	}
	startStep, endStep := t.extendTo(start, end)
	seriesByName[name].addInterval(startStep, endStep, amount)
}

// selectBlockedLine returns the line of the chart of blocked threads that includes the calls of role.
func selectBlockedLine(role event.Role) string {
	switch role {
	case event.RoleCopy:
		return "in copy calls"
	case event.RoleWait:
		return "in waits"
	}
	return "in other calls"
}

func (t *timeline) addCall(file *timebase.File, call *event.Call) {
	callTotals := call.ComputeTotals()
	if blocked := callTotals.Blocked; blocked > 0 {
		t.addInterval(t.blocked, selectBlockedLine(call.Role), file.ToAxisTime(call.Start), file.ToAxisTime(call.End), blocked.Seconds())
	}
	if !call.IsCopy {
		return
	}
	direction, totals := call.Direction().String(), t.totalsByTiming[call.Transfer.Timing]
	t.totalsByTiming[call.Transfer.Timing] = copyTotals{totals.Copies + callTotals.Calls, totals.Bytes + callTotals.Bytes}
	t.addInterval(t.copyCalls, direction, file.ToAxisTime(call.Start), file.ToAxisTime(call.Start), float64(callTotals.Calls))
	if isTimed(call) {
		start, end := file.ToAxisTime(call.Transfer.Start), file.ToAxisTime(call.Transfer.End)
		t.addInterval(t.transferredBytes, direction, start, end, float64(callTotals.Bytes))
		t.addInterval(t.inFlight, direction, start, end, call.Weight.Scale(call.Transfer.Duration()).Seconds())
	}
}

func (t *timeline) addShortWaits(file *timebase.File, waits *event.ShortWaits) {
	t.addInterval(t.blocked, selectBlockedLine(event.RoleWait), file.ToAxisTime(waits.Start), file.ToAxisTime(waits.End), waits.ComputeTotals().Blocked.Seconds())
}

// A counterSink adds the readings of one counter to the series of its chart.
type counterSink struct {
	series      []*gaugeSeries
	isPolled    bool
	lastReading event.Reading
}

// addCounter returns the sink for the readings of counter, which are drawn under the name device. It returns nil if counter has no
// chart.
func (t *timeline) addCounter(counter *event.Counter, device string) *counterSink {
	i := slices.IndexFunc(t.gauges, func(g *gauge) bool { return g.counter == counter.Name && g.source == counter.Source })
	if i < 0 {
		return nil
	}
	g := t.gauges[i]
	if g.aggregateSeries == nil {
		g.aggregateSeries, g.seriesByDevice = t.addGaugeSeries(), map[string]*gaugeSeries{}
	}
	if _, found := g.seriesByDevice[device]; !found {
		if g.seriesByDevice[device] = nil; len(g.seriesByDevice) <= maxLines {
			g.seriesByDevice[device] = t.addGaugeSeries()
		}
	}
	sink := &counterSink{series: []*gaugeSeries{g.aggregateSeries}, isPolled: counter.Source != event.FrequencyRequested}
	if deviceSeries := g.seriesByDevice[device]; deviceSeries != nil {
		sink.series = append(sink.series, deviceSeries)
	}
	return sink
}

func (t *timeline) addGaugeSeries() *gaugeSeries {
	series := &gaugeSeries{}
	t.series = append(t.series, series)
	return series
}

// addReading adds reading to the series of sink. It extends the previous value up to reading, unless the gap shows that the counter was
// not polled.
func (t *timeline) addReading(file *timebase.File, sink *counterSink, reading event.Reading) {
	addValue := func(start, end event.Time, value float64) {
		startStep, endStep := t.extendTo(file.ToAxisTime(start), file.ToAxisTime(end))
		for _, series := range sink.series {
			series.addValue(startStep, endStep, value)
		}
	}
	if sink.lastReading.Time != 0 && (!sink.isPolled || reading.Time.Sub(sink.lastReading.Time) <= 2*event.LongestRun) {
		addValue(sink.lastReading.Time, reading.Time, sink.lastReading.Value)
	}
	addValue(reading.Time, reading.Time, reading.Value)
	sink.lastReading = reading
}

// buildCharts returns the charts that have data, and the titles of the others.
func (t *timeline) buildCharts() (charts []chart, emptyTitles []string) {
	charts = append(t.buildActivityCharts(), []chart{
		{Title: "Throughput", Unit: "B/s", Stacked: true, Lines: t.buildRateLines(t.transferredBytes), Note: t.formatTimingSummary()},
		{Title: "Copies in flight", Stacked: true, Lines: t.buildRateLines(t.inFlight), Note: "The same transfers. An upper bound counts for all of its interval."},
		{Title: "Copy calls", Unit: "/s", Stacked: true, Lines: t.buildRateLines(t.copyCalls)},
		{Title: "Threads blocked", Stacked: true, Lines: t.buildRateLines(t.blocked)},
	}...)
	for _, g := range t.gauges {
		if g.aggregateSeries != nil || g.source == "" && !slices.ContainsFunc(t.gauges, func(h *gauge) bool { return h.counter == g.counter && h.aggregateSeries != nil }) {
			charts = append(charts, t.buildGaugeChart(g))
		}
	}
	return slices.DeleteFunc(charts, func(c chart) bool {
		if len(c.Lines) == 0 {
			emptyTitles = append(emptyTitles, c.Title)
		}
		return len(c.Lines) == 0
	}), emptyTitles
}

func (t *timeline) buildRateLines(seriesByName map[string]*sumSeries) (lines []line) {
	for _, name := range slices.Sorted(maps.Keys(seriesByName)) {
		perSecond := slices.Clone(seriesByName[name].computeSums()[:t.countSteps()])
		for i := range perSecond {
			perSecond[i] /= t.step.Seconds()
		}
		lines = append(lines, line{Name: name, Values: perSecond})
	}
	return lines
}

// formatTimingSummary returns a sentence with the number and size of the transfers of each timing.
func (t *timeline) formatTimingSummary() string {
	var clauses []string
	for _, timing := range []event.Timing{event.Measured, event.Estimate, event.UpperBound} {
		if totals, ok := t.totalsByTiming[timing]; ok {
			clauses = append(clauses, fmt.Sprintf("%s %s", timing, totals))
		}
	}
	if totals, ok := t.totalsByTiming[event.TimingUnknown]; ok {
		clauses = append(clauses, fmt.Sprintf("unknown, and so not drawn, %s", totals))
	}
	return "Transfers by their timing: " + strings.Join(clauses, "; ") + "."
}

func (t *timeline) buildGaugeChart(g *gauge) chart {
	c := chart{Title: g.title, Unit: g.unit}
	if len(g.seriesByDevice) > maxLines {
		c.Note = fmt.Sprintf("Over %d devices.", len(g.seriesByDevice))
		c.Lines = []line{
			{"highest", "max", g.aggregateSeries.computeValues(t.countSteps(), func(l stepStats) float64 { return l.maximum })},
			{"mean", "", g.aggregateSeries.computeValues(t.countSteps(), stepStats.computeMean)},
			{"lowest", "min", g.aggregateSeries.computeValues(t.countSteps(), func(l stepStats) float64 { return l.minimum })},
		}
		return c
	}
	for _, device := range slices.SortedFunc(maps.Keys(g.seriesByDevice), compareDeviceNames) {
		c.Lines = append(c.Lines, line{Name: device, Values: g.seriesByDevice[device].computeValues(t.countSteps(), stepStats.computeMean)})
	}
	return c
}

// compareDeviceNames orders names that differ only in a number by that number.
func compareDeviceNames(a, b string) int {
	return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}
