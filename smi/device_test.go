package smi

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/internal/testbed"
)

type files = map[string]string

func openDevice(t testing.TB, sysroot, card string, gfxVersion uint64) *Device {
	t.Helper()
	gpu := agents.Agent{Type: agents.GPU, Card: card, Properties: map[string]uint64{"gfx_target_version": gfxVersion}}
	devices, err := Devices(sysroot, agents.List{gpu})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(devices[0].Close)
	return devices[0]
}

// openFakeDevice opens a device whose directory has the files in contents, and returns the device and the directory.
func openFakeDevice(t testing.TB, gfxVersion uint64, contents files) (*Device, string) {
	t.Helper()
	sysroot := t.TempDir()
	dir := filepath.Join(sysroot, "sys/class/drm/card0/device")
	testbed.WriteFiles(t, dir, contents)
	return openDevice(t, sysroot, "card0", gfxVersion), dir
}

func mustRead(t testing.TB, device *Device) *Sample {
	t.Helper()
	var sample Sample
	if err := device.Read(&sample); err != nil {
		t.Fatal(err)
	}
	return &sample
}

func newTextOnlyFiles() files {
	return files{
		"power/runtime_status":        "active\n",
		"gpu_busy_percent":            "11\n",
		"mem_busy_percent":            "",
		"vcn_busy_percent":            "NaN\n",
		"mem_info_vram_used":          "4096\n\x00\x00",
		"pp_dpm_socclk":               "0: 400Mhz \n1: 800Mhz \n",
		"pp_dpm_pcie":                 "0: 2.5GT/s, x1 78Mhz \n1: 16.0GT/s, x8 623Mhz *\n",
		"hwmon/hwmon4/power1_average": "41500000\n",
		"hwmon/hwmon4/power1_cap":     "0\n",
		"hwmon/hwmon4/temp2_label":    "edge\n",
		"hwmon/hwmon4/temp2_input":    "44500\n",
	}
}

func TestDeviceFallsBackToTextFiles(t *testing.T) {
	for name, table := range map[string][]byte{
		"empty":   nil,
		"unknown": buildFixedTable(revision{4, 0}, 120, words{16: {99}}),
		"unset":   buildFixedTable(revision{1, 3}, 120, nil),
	} {
		t.Run(name, func(t *testing.T) {
			contents := newTextOnlyFiles()
			contents["gpu_metrics"] = string(table)
			device, _ := openFakeDevice(t, 0, contents)
			assertReadings(t, mustRead(t, device), readings{
				GFXBusy: 11, VRAMUsed: 4096, PCIeSpeed: 16000, PCIeWidth: 8, Power: 41.5, EdgeTemperature: 44.5, Temperature: 44.5,
			})
		})
	}
}

func TestDevicePrefersAndRereadsTable(t *testing.T) {
	device, dir := openFakeDevice(t, 0, files{
		"gpu_metrics":      string(buildFixedTable(revision{1, 3}, 120, words{4: {50, 60}, 16: {99}})),
		"gpu_busy_percent": "11\n",
	})
	sample := mustRead(t, device)
	assertReadings(t, sample, readings{GFXBusy: 99, EdgeTemperature: 50, JunctionTemperature: 60, Temperature: 60})

	testbed.WriteFiles(t, dir, files{"gpu_metrics": ""})
	if err := device.Read(sample); err != nil {
		t.Fatal(err)
	}
	assertReadings(t, sample, readings{GFXBusy: 11})
}

func TestDeviceOmitsEnergyWithUnknownUnit(t *testing.T) {
	oldTable, newTable := buildFixedTable(revision{1, 3}, 120, words{24: {0, 2, 0, 0}}), buildFixedTable(revision{1, 4}, 288, words{24: {0, 2, 0, 0}})
	for gfxVersion, test := range map[uint64]tableCase{
		90010:  {oldTable, readings{Energy: 2}},
		100300: {oldTable, nil},
		90402:  {newTable, readings{Energy: 2}},
	} {
		device, _ := openFakeDevice(t, gfxVersion, files{"gpu_metrics": string(test.table)})
		assertReadings(t, mustRead(t, device), test.expected)
	}
}

func TestDeviceSkipsReadsWhileSuspended(t *testing.T) {
	// gpu_metrics is a directory, so an attempt to read it returns EISDIR.
	device, dir := openFakeDevice(t, 0, files{"power/runtime_status": "", "gpu_metrics/directory": ""})
	for status, expected := range map[string]error{"suspended\n": ErrSuspended, "suspending\n": ErrSuspended, "active\n": unix.EISDIR} {
		testbed.WriteFiles(t, dir, files{"power/runtime_status": status})
		var sample Sample
		sample.Set(Power, 1)
		if err := device.Read(&sample); !errors.Is(err, expected) {
			t.Errorf("with the status %q, Read returned %v, expected %v", status, err, expected)
		}
		assertReadings(t, &sample, nil)
	}
}

func TestDeviceIgnoresSingleSensorError(t *testing.T) {
	device, _ := openFakeDevice(t, 0, files{"gpu_busy_percent/directory": "", "mem_busy_percent": "7\n"})
	assertReadings(t, mustRead(t, device), readings{MemoryBusy: 7})
}

func TestDeviceReadFailsAfterClose(t *testing.T) {
	device, _ := openFakeDevice(t, 0, files{"gpu_busy_percent": "7\n"})
	device.Close()
	if err := device.Read(new(Sample)); !errors.Is(err, fs.ErrClosed) {
		t.Errorf("Read after Close returned %v, expected fs.ErrClosed", err)
	}
}

func TestDeviceReadDoesNotAllocate(t *testing.T) {
	contents := newTextOnlyFiles()
	contents["gpu_metrics"] = string(newTableCases()["self-describing"].table)
	device, _ := openFakeDevice(t, 0, contents)
	var sample Sample
	readingCount := 0
	allocations := testing.AllocsPerRun(10, func() {
		if err := device.Read(&sample); err != nil {
			t.Fatal(err)
		}
		for range sample.All() {
			readingCount++
		}
	})
	if allocations != 0 || readingCount == 0 {
		t.Errorf("got %v allocations per sample and %d readings, expected none and some", allocations, readingCount)
	}
}

func TestDevicesGroupsPartitions(t *testing.T) {
	sysroot := testbed.RequireSharedPath(t, "data/machines/mi300x-x8-cpx")
	agentList, err := agents.Discover(sysroot)
	if err != nil {
		t.Fatal(err)
	}
	devices, err := Devices(sysroot, agentList)
	if err != nil {
		t.Fatal(err)
	}
	var partitionCounts []int
	for _, device := range devices {
		partitionCounts = append(partitionCounts, len(device.Agents))
		assertReadings(t, mustRead(t, device), nil) // the capture has no cards
		device.Close()
	}
	if got, expected := fmt.Sprint(partitionCounts), "[8 8 8 8 8 8 8 7]"; got != expected {
		t.Errorf("the partition counts are %s, expected %s", got, expected)
	}
}

func TestReadProcess(t *testing.T) {
	sysroot := t.TempDir()
	testbed.WriteFiles(t, filepath.Join(sysroot, "sys/class/kfd/kfd/proc"), files{
		"42/vram_7": "0\n", "42/sdma_7": "2500000\n", "42/stats_7/evicted_ms": "250\n", "42/vram_8": "1\n",
		"43/vram_7": "4096\n",
	})
	var sample Sample
	for pid, expected := range map[int]readings{
		42: {ProcessVRAM: 0, ProcessSDMATime: 2.5, ProcessEvictedTime: 0.25},
		43: {ProcessVRAM: 4096},
		44: nil,
	} {
		if err := ReadProcess(sysroot, pid, agents.Agent{GPUID: 7}, &sample); err != nil {
			t.Fatal(err)
		}
		assertReadings(t, &sample, expected)
	}
}

func TestMetricsAreNamedAndDocumented(t *testing.T) {
	manual, err := os.ReadFile("../docs/counters.md")
	if err != nil {
		t.Fatal(err)
	}
	snakeCase, seenNames := regexp.MustCompile(`^[a-z]+(_[a-z]+)+$`), map[string]bool{}
	for metric := range NumMetrics {
		name := metric.String()
		if !snakeCase.MatchString(name) || seenNames[name] || !strings.Contains(string(manual), "`"+name+"`") {
			t.Errorf("the name %q of metric %d is malformed, repeated or undocumented", name, metric)
		}
		seenNames[name] = true
	}
}

func FuzzTextFiles(f *testing.F) {
	for _, content := range newTextOnlyFiles() {
		f.Add([]byte(content))
	}
	textFiles := listTextFiles(f.TempDir())
	f.Fuzz(func(t *testing.T, content []byte) {
		var sample Sample
		for _, textFile := range textFiles {
			textFile.decodeReading(content, &sample)
		}
		assertFinite(t, &sample)
	})
}

// BenchmarkEightGPUs reads the largest table, with every field set, and the text files that accompany it.
// The reported CPU usage excludes the time spent in a real driver.
func BenchmarkEightGPUs(b *testing.B) {
	table := buildFixedTable(revision{1, 8}, 3872, nil)
	for i := headerSize; i < len(table); i += 2 {
		table[i], table[i+1] = 50, 0
	}
	var devices [8]*Device
	for i := range devices {
		devices[i], _ = openFakeDevice(b, 90402, files{
			"power/runtime_status": "active\n", "gpu_metrics": string(table), "hwmon/hwmon0/power1_cap": "750000000\n",
			"mem_info_vram_used": "298844160\n", "mem_info_vram_total": "206141652992\n", "mem_info_gtt_used": "25165824\n",
		})
	}
	b.ReportAllocs()
	var sample Sample
	for b.Loop() {
		for _, device := range devices {
			if err := device.Read(&sample); err != nil {
				b.Fatal(err)
			}
		}
	}
	b.ReportMetric(100*float64(b.Elapsed())/float64(b.N)/float64(100*time.Millisecond), "%core@10Hz")
}
