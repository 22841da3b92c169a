package export

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream/timebase"
	"github.com/roctap/roctap/internal/textfmt"
)

// otherRangesName is the line of the ranges whose texts exceed maxLines.
const otherRangesName = "[other]"

// activitySeries holds the seconds in each state and range, keyed by line name.
type activitySeries struct {
	statesByGPU          map[string]map[string]*sumSeries // the values are nil for the GPUs that exceed maxLines
	allGPUStates         map[string]*sumSeries
	threadStates, ranges map[string]*sumSeries
	gpuSampleCount       uint64
}

func newActivitySeries() activitySeries {
	return activitySeries{
		statesByGPU: map[string]map[string]*sumSeries{}, allGPUStates: map[string]*sumSeries{},
		threadStates: map[string]*sumSeries{}, ranges: map[string]*sumSeries{},
	}
}

// formatGPUState returns the name of the line of state. "unknown" is the name of a direction's line.
func formatGPUState(state event.GPUState) string {
	if state == event.GPUUnknown {
		return "state unknown"
	}
	return string(state)
}

func (t *timeline) addGPUActivity(file *timebase.File, activity *event.GPUActivity, gpuName string) {
	a := &t.activity
	if _, found := a.statesByGPU[gpuName]; !found {
		if a.statesByGPU[gpuName] = nil; len(a.statesByGPU) <= maxLines {
			a.statesByGPU[gpuName] = map[string]*sumSeries{}
		}
	}
	a.gpuSampleCount += uint64(activity.Samples)
	for _, state := range event.GPUStates() {
		for _, states := range []map[string]*sumSeries{a.allGPUStates, a.statesByGPU[gpuName]} {
			if duration := activity.Times.Get(state); duration > 0 && states != nil {
				t.addInterval(states, formatGPUState(state), file.ToAxisTime(activity.Start), file.ToAxisTime(activity.End), duration.Seconds())
			}
		}
	}
}

func (t *timeline) addWallSample(file *timebase.File, sample *event.WallSample) {
	if sample.IsPrimary && slices.Contains(event.ThreadStates(), sample.State) {
		t.addInterval(t.activity.threadStates, string(sample.State), file.ToAxisTime(sample.Start), file.ToAxisTime(sample.End), sample.Duration().Seconds())
	}
}

func (t *timeline) addRange(file *timebase.File, r *event.Range) {
	const maxNameLength = 40
	start, end := max(file.ToAxisTime(r.Start), t.start), file.ToAxisTime(r.End)
	if r.End == 0 || end <= start {
		return
	}
	name := fmt.Sprintf("%.*s", maxNameLength, textfmt.EscapeNonPrintable(r.Text))
	if t.activity.ranges[name] == nil && len(t.activity.ranges) >= maxLines-1 {
		name = otherRangesName
	}
	t.addInterval(t.activity.ranges, name, start, end, float64(end-start)/1e9)
}

// buildActivityCharts returns the charts of GPU states, thread states and ranges that have data.
func (t *timeline) buildActivityCharts() (charts []chart) {
	a := &t.activity
	var gpuStateNames, threadStateNames []string
	for _, state := range slices.Backward(event.GPUStates()) {
		gpuStateNames = append(gpuStateNames, formatGPUState(state))
	}
	for _, state := range slices.Backward(event.ThreadStates()) {
		threadStateNames = append(threadStateNames, string(state))
	}
	gpuNote, statesByGPU := "", a.statesByGPU
	if a.gpuSampleCount > 0 {
		gpuNote = "Sampled from the queues."
	}
	if len(statesByGPU) > maxLines {
		statesByGPU = map[string]map[string]*sumSeries{fmt.Sprintf("%d GPUs' mean", len(statesByGPU)): a.allGPUStates}
	}
	for _, gpuName := range slices.SortedFunc(maps.Keys(statesByGPU), compareDeviceNames) {
		charts = append(charts, chart{Title: gpuName + " state", Unit: "%", Stacked: true, Note: gpuNote, Lines: t.buildShareLines(statesByGPU[gpuName], gpuStateNames)})
	}
	charts = append(charts,
		chart{
			Title: "Host state", Unit: "%", Stacked: true, Note: "Sampled from the thread that drives the GPU.",
			Lines: t.buildShareLines(a.threadStates, threadStateNames),
		},
		chart{Title: "Open ranges", Stacked: true, Lines: t.buildRateLines(a.ranges)})
	return slices.DeleteFunc(charts, func(c chart) bool { return len(c.Lines) == 0 })
}

// buildShareLines returns a line for each of names that is in seriesByName, with its percentage of their sum in each step.
func (t *timeline) buildShareLines(seriesByName map[string]*sumSeries, names []string) []line {
	lines := t.buildRateLines(seriesByName)
	slices.SortFunc(lines, func(a, b line) int { return slices.Index(names, a.Name) - slices.Index(names, b.Name) })
	for stepIndex := range t.countSteps() {
		var total float64
		for _, l := range lines {
			total += l.Values[stepIndex]
		}
		// Rounding the cumulative share keeps the sum at 100. A step without data becomes NaN.
		var cumulativeValue, previousPercent float64
		for _, l := range lines {
			cumulativeValue += l.Values[stepIndex]
			percent := math.Round(100 * cumulativeValue / total)
			l.Values[stepIndex], previousPercent = percent-previousPercent, percent
		}
	}
	return lines
}
