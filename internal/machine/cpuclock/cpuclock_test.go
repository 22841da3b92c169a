package cpuclock

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/internal/testbed"
)

type files = map[string]string

func mustListCPUs(t *testing.T, sysroot string) []CPU {
	t.Helper()
	cpus, err := ListOnlineCPUs(sysroot)
	testbed.RequireNoError(t, err)
	return cpus
}

// measureOnce returns one measurement of cpu, and whether sysroot supports a meter.
func measureOnce(t *testing.T, sysroot string, cpu int) (KHz, bool) {
	t.Helper()
	meter := OpenMeter(sysroot, mustListCPUs(t, sysroot), time.Second)
	if meter == nil {
		return 0, false
	}
	defer meter.Close()
	measurement, _, err := meter.Measure(cpu)
	testbed.RequireNoError(t, err)
	return measurement.Frequency, true
}

func TestPolicyAndMeterMatchCaptures(t *testing.T) {
	for _, expected := range []struct {
		name                          string
		cpus                          int
		min, max, requested, measured KHz
		autonomous                    bool
	}{
		{"cpu-epyc-7451.tar.gz", 96, 1200000, 2300000, 2300000, 2893313, false},
		{"cpu-i7-1370p.tar.gz", 20, 400000, 5000000, 0, 1170889, true},
		{"cpu-xeon-e5-2680", 16, 1200000, 2701000, 2701000, 0, false}, // its old kernel reports only the request
	} {
		t.Run(expected.name, func(t *testing.T) {
			sysroot := filepath.Join(testbed.RequireSharedPath(t, "data/machines"), expected.name)
			if name, isArchive := strings.CutSuffix(expected.name, ".tar.gz"); isArchive {
				dir := t.TempDir()
				testbed.RunCommand(t, "tar", "-C", dir, "-xzf", sysroot)
				sysroot = filepath.Join(dir, name)
			}
			cpus := mustListCPUs(t, sysroot)
			if len(cpus) != expected.cpus {
				t.Fatalf("found %d CPUs, expected %d", len(cpus), expected.cpus)
			}
			if got := cpus[0]; got.Min != expected.min || got.Max != expected.max || got.Requested != expected.requested {
				t.Errorf("CPU 0 is %+v, expected %+v", got, expected)
			}
			for i, cpu := range cpus {
				if cpu.Number != i || !slices.Equal(cpu.Related, []int{i}) || cpu.Autonomous != expected.autonomous ||
					(cpu.Requested == 0) != (expected.requested == 0) {
					t.Errorf("CPU %d is %+v, expected the values of the capture", i, cpu)
				}
			}
			if got, ok := measureOnce(t, sysroot, 0); got != expected.measured || ok != (expected.measured != 0) {
				t.Errorf("measured %d, %t; expected %d", got, ok, expected.measured)
			}
		})
	}
}

func TestPolicyValuesAreNotMeasurements(t *testing.T) {
	const table = "3000000 2200000 1500000 "
	for _, test := range []struct {
		name, driver, governor, table, shown string
		requested, measured                  KHz
	}{
		{"boosting", "acpi-cpufreq", "performance", table, "3712345", 3000000, 3712345},
		{"powersave", "acpi-cpufreq", "powersave", table, "1498765", 1443873, 1498765},
		{"userspace", "acpi-cpufreq", "userspace", table, "2198765", 2200000, 2198765},
		{"policy value of a dynamic governor", "acpi-cpufreq", "schedutil", table, "2200000", 2200000, 0},
		{"request hidden by a measurement", "acpi-cpufreq", "schedutil", table, "2198765", 0, 2198765},
		{"any value may be a policy value", "amd-pstate", "schedutil", "", "2198765", 0, 0},
		{"autonomous", "amd-pstate-epp", "performance", "", "3712345", 0, 3712345},
		{"minimum that is not a multiple of 1 MHz", "amd-pstate-epp", "powersave", "", "1443873", 0, 0},
		{"not a number", "amd-pstate-epp", "powersave", "", "<unknown>", 0, 0},
	} {
		t.Run(test.name, func(t *testing.T) {
			sysroot := t.TempDir()
			testbed.WriteFiles(t, sysroot+cpuDir, files{"online": "0"})
			testbed.WriteFiles(t, sysroot+cpuDir+"/cpu0/cpufreq", files{
				"scaling_driver": test.driver, "scaling_governor": test.governor,
				"scaling_available_frequencies": test.table, "scaling_cur_freq": test.shown,
				"scaling_min_freq": "1443873", "scaling_max_freq": "3000000", "scaling_setspeed": "2200000",
			})
			if got := mustListCPUs(t, sysroot)[0].Requested; got != test.requested {
				t.Errorf("requested %d, expected %d", got, test.requested)
			}
			if got, _ := measureOnce(t, sysroot, 0); got != test.measured {
				t.Errorf("measured %d, expected %d", got, test.measured)
			}
		})
	}
}

func TestSysfsMeterRereadsFile(t *testing.T) {
	sysroot := t.TempDir()
	testbed.WriteFiles(t, sysroot+cpuDir, files{"online": "0-1"})
	shared := files{"scaling_driver": "intel_pstate", "related_cpus": "0 1", "scaling_cur_freq": "3712345"}
	testbed.WriteFiles(t, sysroot+cpuDir+"/cpu0/cpufreq", shared)
	testbed.WriteFiles(t, sysroot+cpuDir+"/cpu1/cpufreq", shared)
	meter := OpenMeter(sysroot, mustListCPUs(t, sysroot), time.Second)
	defer meter.Close()

	for reportedFrequency, expected := range map[string]KHz{"3712345": 3712345, "800000": 0, "912345": 912345} {
		testbed.WriteFiles(t, sysroot+cpuDir+"/cpu0/cpufreq", files{"scaling_cur_freq": reportedFrequency})
		if got, ok, err := meter.Measure(0); got.Frequency != expected || !ok || err != nil {
			t.Errorf("%s: got %v, %t, %v; expected %d", reportedFrequency, got, ok, err, expected)
		}
	}
	if got, ok, _ := meter.Measure(1); ok {
		t.Errorf("CPU 1 has the measurement %v, expected none", got)
	}
}

func TestMeterIsAbsentWithoutCpufreq(t *testing.T) {
	sysroot := t.TempDir()
	if _, err := ListOnlineCPUs(sysroot); err == nil || !strings.Contains(err.Error(), "cpu/online") {
		t.Errorf("empty sysroot: got the error %v, expected one that names cpu/online", err)
	}
	testbed.WriteFiles(t, sysroot+cpuDir, files{"online": "0,2"})
	cpus := mustListCPUs(t, sysroot)
	if len(cpus) != 2 || cpus[1].Number != 2 || cpus[1].Requested != 0 || cpus[1].Max != 0 {
		t.Errorf("the CPUs are %+v, expected CPUs 0 and 2 with unknown frequencies", cpus)
	}
	if _, ok := measureOnce(t, sysroot, 0); ok {
		t.Error("a machine without cpufreq has a meter")
	}
}

func TestComputeMeanFrequency(t *testing.T) {
	startCounts := cyclesCycles{Time: 1e9, Tsc: 5e9, Aperf: 5e9, Mperf: 5e9}
	for _, test := range []struct {
		name         string
		aperf, mperf uint64 // after 100 ms of a 2 GHz TSC
		expected     KHz
	}{
		{"boosting", 5e9 + 3.5e8, 5e9 + 2e8, 3500000},
		{"slow and half idle", 5e9 + 0.5e8, 5e9 + 1e8, 1000000},
		{"woken only by the clock event", 5e9 + 30000, 5e9 + 40000, 0},
		{"counters that do not advance", 5e9, 5e9, 0},
		{"counters reset by suspend", 3e8, 2e8, 0},
	} {
		endCounts := cyclesCycles{Time: 1.1e9, Tsc: 5.2e9, Aperf: test.aperf, Mperf: test.mperf}
		if got := computeMeanFrequency(startCounts, endCounts); got != test.expected {
			t.Errorf("%s: got %d, expected %d", test.name, got, test.expected)
		}
	}
}

// Few virtual machines expose APERF and MPERF. With the TSC substituted for both, a CPU appears always active at the
// TSC's frequency.
func TestCycleMeterMatchesTSCFrequency(t *testing.T) {
	testbed.RequireRoot(t)
	tsc := readText(msrDir, "events/tsc")
	if tsc == "" {
		testbed.SkipMissingDependency(t, "the kernel has no msr PMU")
	}
	sysroot := t.TempDir()
	testbed.WriteFiles(t, sysroot+msrDir, files{"type": readText(msrDir, "type"), "events/tsc": tsc, "events/aperf": tsc, "events/mperf": tsc})
	cpus := mustListCPUs(t, "")
	const interval = 20 * time.Millisecond
	meter, err := openCycleMeter(sysroot, cpus[0].Number, interval)
	testbed.RequireNoError(t, err)
	defer meter.Close()

	for _, cpu := range []CPU{cpus[0], cpus[len(cpus)-1]} {
		var (
			frequencies []KHz
			previous    Measurement
		)
		for deadline := time.Now().Add(10 * time.Second); len(frequencies) < 5; time.Sleep(interval / 4) {
			got, ok, err := meter.Measure(cpu.Number)
			if err != nil || time.Now().After(deadline) {
				t.Fatalf("Measure of CPU %d failed or timed out (error %v) after %d measurements", cpu.Number, err, len(frequencies))
			}
			if !ok {
				continue
			}
			if got.End <= previous.End {
				t.Errorf("CPU %d: measurement %v follows %v, expected increasing end times", cpu.Number, got, previous)
			}
			frequencies, previous = append(frequencies, got.Frequency), got
		}
		slices.Sort(frequencies)
		if got, expected := frequencies[2].MHz(), measureTSCMHz(t, meter.counters[0], cpu.Number); got < 0.98*expected || got > 1.02*expected {
			t.Errorf("CPU %d ran at %v kHz, expected %.0f MHz", cpu.Number, frequencies, expected)
		}
	}
}

// measureTSCMHz measures the TSC frequency of cpu independently of the meter, with read(2) on a perf event.
func measureTSCMHz(t *testing.T, tsc msrCounter, cpu int) float64 {
	t.Helper()
	tsc.attr.Read_format = unix.PERF_FORMAT_TOTAL_TIME_ENABLED
	fd, err := unix.PerfEventOpen(&tsc.attr, -1, cpu, -1, 0)
	testbed.RequireNoError(t, err)
	file := os.NewFile(uintptr(fd), "tsc")
	defer file.Close()
	time.Sleep(100 * time.Millisecond)
	var read struct{ Cycles, Nanoseconds uint64 }
	testbed.RequireNoError(t, binary.Read(file, binary.NativeEndian, &read))
	return 1e3 * float64(read.Cycles) / float64(read.Nanoseconds)
}
