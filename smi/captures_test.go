package smi

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/internal/testbed"
)

// expectation is the path of a value in another tool's JSON, and the factor that converts it to the metric's unit.
type expectation struct {
	metric Metric
	path   string
	factor float64
}

var (
	lactExpectations = []expectation{
		{GFXBusy, "busy_percent", 1},
		{GFXClock, "clockspeed.gpu_clockspeed", 1},
		{MemoryClock, "clockspeed.vram_clockspeed", 1},
		{SOCClock, "clockspeed.sensors.SOCCLK", 1},
		{Power, "power.current", 1},
		{Power, "power.average", 1},
		{PowerCap, "power.cap_current", 1},
		{GFXPower, "power.sensors.gfx", 1},
		{Temperature, "temps.junction", 1},
		{Temperature, "temps.edge", 1},
		{EdgeTemperature, "temps.edge", 1},
		{JunctionTemperature, "temps.junction", 1},
		{MemoryTemperature, "temps.mem", 1},
		{SOCTemperature, "temps.soc", 1},
		{VRAMUsed, "vram.used", 1},
		{VRAMTotal, "vram.total", 1},
	}
	amdSMIExpectations = []expectation{
		{GFXBusy, "gpu_metrics.average_gfx_activity", 1},
		{MemoryBusy, "gpu_metrics.average_umc_activity", 1},
		{MultimediaBusy, "gpu_metrics.average_mm_activity", 1},
		{Power, "gpu_metrics.average_socket_power", 1},
		{PowerCap, "power_limit", 1e-6},
		{Temperature, "junction_c", 1},
		{VRAMUsed, "vram_used_bytes", 1},
		{GFXClock, "gpu_metrics.current_gfxclk", 1},
		{GFXClock, "gpu_metrics.average_gfxclk_frequency", 1},
		{MemoryClock, "gpu_metrics.current_uclk", 1},
		{MemoryClock, "gpu_metrics.average_uclk_frequency", 1},
		{SOCClock, "gpu_metrics.current_socclk", 1},
		{SOCClock, "gpu_metrics.average_socclk_frequency", 1},
		{ThrottleStatus, "gpu_metrics.throttle_status", 1},
		{PCIeWidth, "gpu_metrics.pcie_link_width", 1},
		{PCIeSpeed, "gpu_metrics.pcie_link_speed", 100},
	}
	mangoHudExpectations = []expectation{
		{GFXPower, "gfx_power_w", 1},
		{GFXClock, "gfxclk_mhz", 1},
		{MemoryClock, "uclk_mhz", 1},
		{EdgeTemperature, "gpu_temp_c", 1},
		{SOCTemperature, "soc_temp_c", 1},
	}
)

// addExpectedReadings adds to expected the values in the JSON file at path, for the metrics that expected does not yet have.
func addExpectedReadings(t *testing.T, expected readings, path string, expectations []expectation) {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var document any
	if err := json.Unmarshal(content, &document); err != nil {
		t.Fatal(err)
	}
	for _, e := range expectations {
		value := document
		for key := range strings.SplitSeq(e.path, ".") {
			object, _ := value.(map[string]any)
			value = object[key]
		}
		_, exists := expected[e.metric]
		if number, ok := value.(float64); ok && !exists {
			expected[e.metric] = number * e.factor
		}
	}
}

func assertMatchesReference(t *testing.T, sample *Sample, expected readings) {
	t.Helper()
	if len(expected) < 5 {
		t.Errorf("the reference has only %v, expected at least 5 metrics", expected)
	}
	for metric, value := range expected {
		tolerance := 1e-9
		if unit := metric.Unit(); unit == "°C" || unit == "MHz" || metric == Power {
			tolerance = 0.999 // some of the tools report these as integers
		}
		if got, ok := sample.Get(metric); !ok || math.Abs(got-value) > tolerance {
			t.Errorf("%s is %v (present: %t), expected %v", metric, got, ok, value)
		}
	}
}

// A capture's files were not read atomically, so its table and its text files differ slightly.
// AMD's library reads the table, as this package does, so its values take precedence.
func TestDeviceMatchesCaptures(t *testing.T) {
	for _, machine := range []string{
		"phoenix", "strixpoint", "rx580", "vega56", "rx5700xt", "rx6900xt", "rx7800xt", "rx7900xtx", "rx9070xt",
	} {
		t.Run(machine, func(t *testing.T) {
			sysroot := testbed.RequireSharedPath(t, "data/machines/"+machine)
			cards, err := os.ReadDir(filepath.Join(sysroot, "sys/class/drm"))
			if err != nil {
				t.Fatal(err)
			}
			device, expected := openDevice(t, sysroot, cards[0].Name(), 0), readings{}
			if device.tableFile != nil {
				addExpectedReadings(t, expected, filepath.Join(sysroot, "decoded-amdsmi.json"), amdSMIExpectations)
			}
			addExpectedReadings(t, expected, filepath.Join(sysroot, "expected-lact.json"), lactExpectations)
			assertMatchesReference(t, mustRead(t, device), expected)
		})
	}
}

// The expected values were unpacked from the capture with Python's struct module, by the kernel's attribute ids,
// or are in its text files. Those files confirm the temperatures, the memory clock and the PCIe link.
func TestDeviceMatchesMI350XCapture(t *testing.T) {
	sysroot := testbed.RequireSharedPath(t, "data/machines/mi350x-vf")
	agentList, err := agents.Discover(sysroot)
	testbed.RequireNoError(t, err)
	devices, err := Devices(sysroot, agentList)
	testbed.RequireNoError(t, err)
	device := devices[0]
	defer device.Close()
	assertReadings(t, mustRead(t, device), readings{
		GFXBusy: 0, MemoryBusy: 0, VCNBusy: 0, JPEGBusy: 0,
		Power: 253, PowerCap: 1000, Energy: 1937718915505.0 / 65536,
		Temperature: 53, JunctionTemperature: 53, MemoryTemperature: 41,
		VRAMUsed: 299544576, VRAMTotal: 308902100992,
		GFXClock: (68 + 52 + 51 + 51 + 51 + 52 + 51 + 52) / 8.0, SOCClock: (44 + 38 + 38 + 38) / 4.0, MemoryClock: 2000,
		FirmwareTicks: 36392871, PowerResidency: 23598934,
		ProchotResidency: 0, ThermalResidency: 0, RegulatorResidency: 0, MemoryResidency: 0,
		PCIeWidth: 16, PCIeSpeed: 32000, PCIeBandwidth: 183, PCIeTraffic: 14488530882, PCIeReplays: 0, PCIeRecoveries: 0,
		XGMIWidth: 16, XGMISpeed: 38,
		XGMIRead:    (53615 + 17933 + 71768 + 35882 + 53828) * 1024,
		XGMIWritten: (17859 + 17936 + 17943 + 17934 + 17943 + 17939 + 17944) * 1024,
	})
	assertReadings(t, new(device.PartitionSample(1)), nil) // it is in SPX mode
	if name, isKnown := device.Revision(); name != "1.9" || !isKnown {
		t.Errorf("revision %q (known: %t), expected 1.9", name, isKnown)
	}

	// The same table as a device in CPX mode would report it: only the first die is busy.
	table, err := device.readContent(device.tableFile)
	testbed.RequireNoError(t, err)
	partitions := []partition{{index: 0, dieCount: 1}, {index: 7, dieCount: 1}}
	decodeTable(table, new(Sample), partitions...)
	assertReadings(t, &partitions[0].sample, readings{PartitionGFXBusy: 1, PartitionGFXClock: 68})
	assertReadings(t, &partitions[1].sample, readings{PartitionGFXBusy: 0, PartitionGFXClock: 52})
}

func TestDecodeTableMatchesAPUCapture(t *testing.T) {
	dir := testbed.RequireSharedPath(t, "data/machines/mangohud-apu")
	table, err := os.ReadFile(filepath.Join(dir, "gpu_metrics"))
	if err != nil {
		t.Fatal(err)
	}
	var sample Sample
	decodeTable(table, &sample)
	expected := readings{}
	addExpectedReadings(t, expected, filepath.Join(dir, "expected-mangohud.json"), mangoHudExpectations)
	assertMatchesReference(t, &sample, expected)
	if bits, _ := sample.Get(PowerThrottle); bits == 0 {
		t.Error("the APU is not throttled by power")
	}
}
