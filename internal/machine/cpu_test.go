package machine

import (
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
)

func newFrequencyCounter(cpu int, name, source string) event.Counter {
	return event.Counter{Name: name, Unit: "MHz", CPU: event.Known(cpu), Source: source}
}

func newRequestedCounter(cpu int) event.Counter {
	return newFrequencyCounter(cpu, event.CPUFrequency, event.FrequencyRequested)
}

func TestCPURequestsEmitSteps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newMonitorFixture(t, Config{Sysroot: newCPUSysroot(t, 3, "acpi-cpufreq", "3000000"), CPUs: mustParseSelection(t, "0-1")})
		fixture.startMonitor()
		time.Sleep(time.Second)
		fixture.SetRequestedFrequency(toTimestamp(250*ms), 1, 1500000)
		fixture.SetRequestedFrequency(toTimestamp(300*ms), 1, 1500000)
		fixture.SetRequestedFrequency(toTimestamp(400*ms), 1, 2199600)
		fixture.SetRequestedFrequency(toTimestamp(400*ms), 2, 1500000)
		fixture.SetRequestedFrequency(toTimestamp(400*ms), 4096, 1500000)
		fixture.assertCPUMHz(0, map[time.Duration]int{time.Second: 3000})
		fixture.assertCPUMHz(1, map[time.Duration]int{250*ms - 1: 3000, 250 * ms: 1500, time.Second: 2200})
		fixture.assertCPUMHz(2, map[time.Duration]int{time.Second: unknown})
		fixture.stopMonitor()
		fixture.assertPoints(newRequestedCounter(0), point{0, 3000}, point{time.Second, 3000})
		fixture.assertPoints(newRequestedCounter(1), point{0, 3000}, point{250*ms - 1, 3000}, point{250 * ms, 1500},
			point{400*ms - 1, 1500}, point{400 * ms, 2200}, point{time.Second, 2200})
		fixture.assertPoints(newRequestedCounter(2))
		fixture.assertPoints(newFrequencyCounter(0, event.CPUFrequency, event.FrequencyMeasured))
	})
}

func TestCPULimitsApplyToWholePolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sysroot := newCPUSysroot(t, 3, "acpi-cpufreq", "3000000")
		testbed.WriteFiles(t, getPolicyDir(sysroot, 0), files{"related_cpus": "0 2"})
		fixture := newMonitorFixture(t, Config{Sysroot: sysroot, CPUs: mustParseSelection(t, "1,2")})
		time.Sleep(time.Second)
		fixture.SetFrequencyLimits(toTimestamp(time.Second), 0, 1500000, 2200000)
		fixture.stopMonitor()
		fixture.assertPoints(newFrequencyCounter(2, event.CPUFrequencyMax, ""), point{0, 3000}, point{time.Second - 1, 3000}, point{time.Second, 2200})
		fixture.assertPoints(newFrequencyCounter(2, event.CPUFrequencyMin, ""), point{0, 1500}, point{time.Second, 1500})
		fixture.assertPoints(newFrequencyCounter(1, event.CPUFrequencyMax, ""), point{0, 3000}, point{time.Second, 3000})
	})
}

func TestCPUStateIsUnknownWhileIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sysroot := newCPUSysroot(t, 1, "acpi-cpufreq", "3712345")
		fixture := newMonitorFixture(t, Config{Sysroot: sysroot, CPUs: mustParseSelection(t, "all")})
		fixture.startMonitor()
		for _, currentKHz := range []string{"3711987", "3000000", "3400600"} {
			testbed.WriteFiles(t, getPolicyDir(sysroot, 0), files{"scaling_cur_freq": currentKHz})
			fixture.advanceTime(100 * ms)
		}
		fixture.assertCPUMHz(0, map[time.Duration]int{150 * ms: 3712, 250 * ms: unknown, 300 * ms: 3401})
		fixture.assertPoints(newFrequencyCounter(0, event.CPUFrequency, event.FrequencyMeasured), point{0, 3712}, point{100 * ms, 3712}, point{300 * ms, 3401})
		fixture.assertPoints(newRequestedCounter(0), point{0, 3000})
	})
}

func TestCPUStateIgnoresAutonomousRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newMonitorFixture(t, Config{Sysroot: newCPUSysroot(t, 1, "intel_pstate", "1500000"), CPUs: mustParseSelection(t, "all")})
		fixture.SetRequestedFrequency(toTimestamp(ms), 0, 3000000)
		fixture.assertCPUMHz(0, map[time.Duration]int{0: unknown, 2 * ms: unknown})
	})
}

func TestCPUIncludedLateEmitsCurrentValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newMonitorFixture(t, Config{Sysroot: newCPUSysroot(t, 2, "acpi-cpufreq", "3000000")})
		fixture.SetRequestedFrequency(toTimestamp(ms), 1, 1500000)
		fixture.advanceTime(time.Second)
		fixture.assertPoints(newRequestedCounter(1))
		fixture.assertCPUMHz(1, map[time.Duration]int{950 * ms: 1500}) // the lookup for a copy includes its CPU
		fixture.stopMonitor()
		fixture.assertPoints(newRequestedCounter(1), point{900 * ms, 1500}, point{time.Second, 1500})
		fixture.assertPoints(newRequestedCounter(0))
	})
}

func TestParseCPUSelection(t *testing.T) {
	for text, expected := range map[string]CPUSelection{
		"": {}, " All ": {isAll: true}, "NONE": {isNone: true}, "8, 0-3,2\n": {cpuNumbers: []int{0, 1, 2, 3, 8}},
	} {
		if got := mustParseSelection(t, text); !reflect.DeepEqual(got, expected) {
			t.Errorf("%q parsed as %+v, expected %+v", text, got, expected)
		}
	}
	for _, text := range []string{"some", "3-1", "-1", ",", "0-99999999999", "all,1"} {
		if _, err := ParseCPUSelection(text); err == nil || !strings.Contains(err.Error(), "0-3,8") {
			t.Errorf("%q: got the error %v, expected one with an example list", text, err)
		}
	}
}

func TestStartRejectsInvalidConfig(t *testing.T) {
	sysroot := newCPUSysroot(t, 4, "acpi-cpufreq", "3000000")
	for expected, config := range map[string]Config{
		"CPU 8 is not online; the online CPUs are 0-3":   {CPUs: mustParseSelection(t, "2,8")},
		"polling interval -1s is not between 1ms and 1h": {Interval: -time.Second},
		"agent 3 is not a GPU of this machine":           {GPUs: []agents.ID{3}},
	} {
		config.Sysroot = sysroot
		if _, err := Start(config); err == nil || err.Error() != expected {
			t.Errorf("Start returned %v, expected %s", err, expected)
		}
	}
}
