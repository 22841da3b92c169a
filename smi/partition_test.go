package smi

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/internal/testbed"
)

func TestPartitionSample(t *testing.T) {
	fourDies := buildSelfDescribingTable(2, encodeEntry(33, typeU16, 100, 200, 2000, 2100, -1, -1), encodeEntry(40, typeU32, 0, 10, 80, 100, -1, -1))
	clocks := []uint16{100, 200, 2000, 2100}
	secondHalf := readings{PartitionGFXBusy: 90, PartitionGFXClock: 2050}
	for name, test := range map[string]struct {
		table                     []byte
		function, index, dieCount uint64
		expected                  readings
	}{
		"1.9, first half":  {fourDies, 0, 0, 2, readings{PartitionGFXBusy: 5, PartitionGFXClock: 150}},
		"1.9, second half": {fourDies, 0, 1, 2, secondHalf},
		"1.9, one die":     {fourDies, 0, 2, 1, readings{PartitionGFXBusy: 80, PartitionGFXClock: 2000}},
		"1.8":              {buildFixedTable(revision{1, 8}, 3872, words{296: clocks, 344: {0, 0, 10, 0}, 784: {80, 0, 100, 0}}), 0, 1, 2, secondHalf},
		"1.7":              {buildFixedTable(revision{1, 7}, 2208, words{296: clocks, 344: {0, 0, 10, 0}, 576: {80, 0, 100, 0}}), 0, 1, 2, secondHalf},
		"1.6":              {buildFixedTable(revision{1, 6}, 1664, words{264: clocks, 312: {0, 0, 10, 0}, 480: {80, 0, 100, 0}}), 0, 1, 2, secondHalf},
		"1.5":              {buildFixedTable(revision{1, 5}, 360, words{12: {47}, 312: clocks}), 0, 1, 2, readings{PartitionGFXClock: 2050}},

		"whole device":         {fourDies, 0, 0, 4, nil},
		"a die is absent":      {fourDies, 0, 1, 3, nil},
		"dies past the array":  {fourDies, 0, 7, 2, nil},
		"no num_xcc":           {fourDies, 0, 0, 0, nil},
		"nonzero PCI function": {fourDies, 1, 1, 2, nil},
		"malformed table":      {buildSelfDescribingTable(2, encodeEntry(40, typeU32, 1, 2)), 0, 0, 1, nil},
	} {
		t.Run(name, func(t *testing.T) {
			sysroot := t.TempDir()
			directory := filepath.Join(sysroot, "sys/class/drm/card0/device")
			testbed.WriteFiles(t, directory, files{"gpu_metrics": string(test.table), "power/runtime_status": "active\n"})
			// The other partitions are not listed, as when a device cgroup hides them.
			devices, err := Devices(sysroot, agents.List{{
				Type: agents.GPU, ID: 9, Card: "card0", PCIAddress: fmt.Sprint("0000:05:00.", test.function),
				Properties: map[string]uint64{"location_id": 0x500 | test.index, "num_xcc": test.dieCount},
			}})
			testbed.RequireNoError(t, err)
			device := devices[0]
			defer device.Close()
			if _, found := mustRead(t, device).Get(PartitionGFXBusy); found {
				t.Error("the device's sample has a partition's metric")
			}
			assertReadings(t, new(device.PartitionSample(9)), test.expected)
			assertReadings(t, new(device.PartitionSample(8)), nil)

			testbed.WriteFiles(t, directory, files{"power/runtime_status": "suspended\n"})
			if device.Read(new(Sample)) == nil {
				t.Error("a suspended device was read")
			}
			assertReadings(t, new(device.PartitionSample(9)), nil)
		})
	}
}
