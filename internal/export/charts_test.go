package export

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream/timebase"
	"github.com/roctap/roctap/smi"
)

func TestSumSeriesMatchesIntervalOverlaps(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	timeline := newTimeline(0)
	var intervals [][2]int64
	for i := range int64(200) { // increasing start times make the step double repeatedly
		start := random.Int64N(1 + i*i*1e5)
		intervals = append(intervals, [2]int64{start, start + 1 + random.Int64N(1<<random.IntN(30))})
		timeline.addInterval(timeline.transferredBytes, "line", start, intervals[i][1], 1000)
	}
	step, expected := int64(timeline.step), make([]float64, maxSteps)
	for _, interval := range intervals {
		for i := interval[0] / step; i <= interval[1]/step; i++ {
			expected[i] += 1000 * float64(min(interval[1], (i+1)*step)-max(interval[0], i*step)) / float64(interval[1]-interval[0])
		}
	}
	if diff := cmp.Diff(expected, timeline.transferredBytes["line"].computeSums(), cmpopts.EquateApprox(1e-6, 1e-6)); diff != "" {
		t.Errorf("computeSums() (-expected +actual):\n%s", diff)
	}
}

func getValueAt(t *timeline, l line, timestamp time.Duration) float64 {
	return l.Values[timestamp/t.step]
}

func TestGaugeChartHasGapsWithoutReadings(t *testing.T) {
	timeline := newTimeline(0)
	sink := timeline.addCounter(&event.Counter{Name: smi.Power.String()}, "GPU 0")
	for _, r := range [][2]int64{{2, 100}, {4, 300}, {6, 300}, {60, 50}, {62, 50}} {
		timeline.addReading(&timebase.File{}, sink, event.Reading{Time: event.Time(r[0] * 1e9), Value: float64(r[1])})
	}
	timeline.extendTo(0, 70e9)
	charts, _ := timeline.buildCharts()
	var actual []float64
	for _, seconds := range []time.Duration{1, 3, 5, 30, 61, 65} {
		actual = append(actual, getValueAt(timeline, charts[0].Lines[0], seconds*time.Second))
	}
	unknown := math.NaN()
	if diff := cmp.Diff([]float64{unknown, 100, 300, unknown, 50, unknown}, actual, cmpopts.EquateNaNs(), cmpopts.EquateApprox(1e-9, 0)); diff != "" {
		t.Errorf("the gauge's values (-expected +actual):\n%s", diff)
	}
}

func TestGaugeChartAggregatesManyDevices(t *testing.T) {
	timeline := newTimeline(0)
	for cpu := range 11 {
		sink := timeline.addCounter(&event.Counter{Name: event.CPUFrequency, Source: event.FrequencyMeasured}, fmt.Sprint(cpu))
		for _, timestamp := range []event.Time{1e9, 3e9} {
			timeline.addReading(&timebase.File{}, sink, event.Reading{Time: timestamp, Value: float64(1000 + 100*cpu)})
		}
	}
	charts, _ := timeline.buildCharts()
	var actual []string
	for _, l := range charts[0].Lines {
		actual = append(actual, fmt.Sprintf("%s %.0f", l.Name, getValueAt(timeline, l, 2*time.Second)))
	}
	if diff := cmp.Diff([]string{"highest 2000", "mean 1500", "lowest 1000"}, actual); diff != "" {
		t.Errorf("the lines of 11 CPUs (-expected +actual):\n%s", diff)
	}
}

func TestBlockedChartHandlesEveryRole(t *testing.T) {
	expected := map[event.Role]string{
		event.RoleCopy: "in copy calls", event.RoleWait: "in waits",
		event.RoleFill: "in other calls", event.RolePrefetch: "in other calls", event.RoleGraphLaunch: "in other calls",
		event.RoleAllocate: "in other calls", event.RoleFree: "in other calls", event.RoleCollective: "in other calls", event.RoleLaunch: "in other calls",
	}
	for _, role := range event.Roles() {
		if actual := selectBlockedLine(role); actual != expected[role] {
			t.Errorf("selectBlockedLine(%q) = %q, expected %q; choose a line for a new role and list it in this test", role, actual, expected[role])
		}
	}
}
