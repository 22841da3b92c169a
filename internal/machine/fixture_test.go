package machine

import (
	"fmt"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
)

const (
	ms        = time.Millisecond
	startTime = event.Time(time.Hour) // the time at which a monitorFixture starts

	cpuDir = "/sys/devices/system/cpu"
)

func toTimestamp(d time.Duration) event.Time { return startTime.Add(d) }

type files = map[string]string

func getPolicyDir(sysroot string, cpu int) string {
	return sysroot + cpuDir + "/cpu" + strconv.Itoa(cpu) + "/cpufreq"
}

// newCPUSysroot returns a sysroot with cpuCount CPUs whose requested frequency is their maximum, 3 GHz, and whose
// scaling_cur_freq contains currentKHz.
func newCPUSysroot(t testing.TB, cpuCount int, driver, currentKHz string) string {
	t.Helper()
	sysroot := t.TempDir()
	testbed.WriteFiles(t, sysroot+cpuDir, files{"online": fmt.Sprintf("0-%d", cpuCount-1)})
	for cpu := range cpuCount {
		testbed.WriteFiles(t, getPolicyDir(sysroot, cpu), files{
			"scaling_driver": driver, "scaling_governor": "performance", "related_cpus": strconv.Itoa(cpu),
			"scaling_min_freq": "1500000", "scaling_max_freq": "3000000", "scaling_cur_freq": currentKHz,
		})
	}
	return sysroot
}

func mustParseSelection(t testing.TB, text string) CPUSelection {
	t.Helper()
	s, err := ParseCPUSelection(text)
	testbed.RequireNoError(t, err)
	return s
}

type point struct {
	At    time.Duration
	Value float64
}

// monitorFixture runs a monitor on the clock of a synctest bubble, and checks its output against the stream's contract.
type monitorFixture struct {
	*Monitor
	t             *testing.T
	lastWatermark event.Time
	counters      map[event.CounterID]event.Counter
	points        map[event.Counter][]point
	lostCount     uint64
	isStopped     bool
}

func newMonitorFixture(t *testing.T, config Config) *monitorFixture {
	t.Helper()
	if config.Sysroot == "" {
		config.Sysroot = t.TempDir()
	}
	start := time.Now()
	m, err := newMonitor(config, func() event.Time { return toTimestamp(time.Since(start)) })
	testbed.RequireNoError(t, err)
	fixture := &monitorFixture{Monitor: m, t: t, counters: map[event.CounterID]event.Counter{}, points: map[event.Counter][]point{}}
	t.Cleanup(fixture.stopMonitor)
	return fixture
}

func (fixture *monitorFixture) startMonitor() {
	fixture.startPolling()
	synctest.Wait()
}

// advanceTime advances the clock by d, and flushes every 10 ms.
func (fixture *monitorFixture) advanceTime(d time.Duration) {
	fixture.t.Helper()
	for ; d > 0; d -= 10 * ms {
		time.Sleep(10 * ms)
		fixture.flushMonitor()
	}
}

func (fixture *monitorFixture) flushMonitor() {
	fixture.t.Helper()
	synctest.Wait()
	var b event.Batch
	watermark := fixture.Flush(&b)
	fixture.consumeBatch(&b)
	if watermark < fixture.lastWatermark {
		fixture.t.Errorf("the watermark decreased from %d to %d", fixture.lastWatermark, watermark)
	}
	fixture.lastWatermark = watermark
}

func (fixture *monitorFixture) stopMonitor() {
	if !fixture.isStopped {
		fixture.isStopped = true
		var b event.Batch
		fixture.Stop(&b)
		fixture.consumeBatch(&b)
	}
}

func (fixture *monitorFixture) consumeBatch(b *event.Batch) {
	fixture.t.Helper()
	for _, c := range b.Counters {
		id := c.ID
		if id != event.CounterID(len(fixture.counters)+1) {
			fixture.t.Errorf("counter %+v is out of sequence", c)
		}
		c.ID = 0
		fixture.counters[id] = c
	}
	for _, reading := range b.Readings {
		c, isDefined := fixture.counters[reading.Counter]
		earlierPoints := fixture.points[c]
		if !isDefined || reading.Time < fixture.lastWatermark || len(earlierPoints) > 0 && reading.Time < toTimestamp(earlierPoints[len(earlierPoints)-1].At) {
			fixture.t.Errorf("%+v of %q is unknown, out of order or before the watermark %d", reading, c.Name, fixture.lastWatermark)
		}
		fixture.points[c] = append(earlierPoints, point{reading.Time.Sub(startTime), reading.Value})
	}
	for _, loss := range b.Losses {
		fixture.lostCount += loss.Count
	}
}

func (fixture *monitorFixture) assertPoints(c event.Counter, expected ...point) {
	fixture.t.Helper()
	if diff := cmp.Diff(expected, fixture.points[c]); diff != "" {
		fixture.t.Errorf("%s %s (-expected +got):\n%s", c.Name, c.Source, diff)
	}
}

func (fixture *monitorFixture) assertLostCount(expected uint64) {
	fixture.t.Helper()
	if fixture.lostCount != expected {
		fixture.t.Errorf("lost %d readings, expected %d", fixture.lostCount, expected)
	}
}

// unknown represents an unknown value in the tables of expected machine states.
const unknown = -1

func valueOrUnknown(value event.Maybe[uint16]) int {
	if !value.Known {
		return unknown
	}
	return int(value.Value)
}

func (fixture *monitorFixture) assertCPUMHz(cpu int, expected map[time.Duration]int) {
	fixture.t.Helper()
	for d, mhz := range expected {
		if got := valueOrUnknown(fixture.State(toTimestamp(d), cpu, event.Maybe[agents.ID]{}).CPUMHz); got != mhz {
			fixture.t.Errorf("CPU %d at %v: %d MHz, expected %d", cpu, d, got, mhz)
		}
	}
}

func (fixture *monitorFixture) assertBusyPercent(gpu agents.ID, expected map[time.Duration]int) {
	fixture.t.Helper()
	for d, busy := range expected {
		if got := valueOrUnknown(fixture.State(toTimestamp(d), -1, event.Known(gpu)).GPUBusyPercent); got != busy {
			fixture.t.Errorf("GPU %d at %v: %d%% busy, expected %d", gpu, d, got, busy)
		}
	}
}
