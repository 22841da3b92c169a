package smi

import (
	"bytes"
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

type readings map[Metric]float64

func collectReadings(sample *Sample) readings {
	allReadings := readings{}
	maps.Insert(allReadings, sample.All())
	return allReadings
}

func assertReadings(t *testing.T, sample *Sample, expected readings) {
	t.Helper()
	if diff := cmp.Diff(expected, collectReadings(sample), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("the readings differ (-expected +got):\n%s", diff)
	}
}

// words maps an offset to the 16-bit words that begin there.
type words map[int][]uint16

// buildFixedTable builds a table of size bytes as the driver does: all ones, except for the header and content.
func buildFixedTable(rev revision, size int, content words) []byte {
	table := bytes.Repeat([]byte{0xff}, size)
	copy(table, []byte{byte(size), byte(size >> 8), rev.format, rev.content})
	for offset, values := range content {
		for i, value := range values {
			binary.LittleEndian.PutUint16(table[offset+2*i:], value)
		}
	}
	return table
}

// The types of value in a self-describing table.
const typeU8, typeU16, typeS16, typeU32, typeU64 = 0, 2, 3, 4, 6

func encodeEntry(id, valueType uint64, values ...int64) []byte {
	encoded := binary.LittleEndian.AppendUint64(nil, 10<<24|valueType<<20|id<<10|uint64(len(values)))
	for _, value := range values {
		encoded = append(encoded, binary.LittleEndian.AppendUint64(nil, uint64(value))[:1<<(valueType/2)]...)
	}
	return encoded
}

func buildSelfDescribingTable(entryCount uint32, entries ...[]byte) []byte {
	body := slices.Concat(entries...)
	header := append(binary.LittleEndian.AppendUint16(nil, uint16(8+len(body))), 1, 9)
	return append(binary.LittleEndian.AppendUint32(header, entryCount), body...)
}

type tableCase struct {
	table    []byte
	expected readings
}

func newTableCases() map[string]tableCase {
	return map[string]tableCase{
		"8-bit link fields": {
			buildFixedTable(revision{1, 0}, 80, words{74: {80<<8 | 16}}),
			readings{PCIeWidth: 16, PCIeSpeed: 8000},
		},
		"link speed as a generation": {buildFixedTable(revision{1, 3}, 120, words{76: {4}}), readings{PCIeSpeed: 16000}},
		"zero is a reading only where it is valid": {
			buildFixedTable(revision{1, 3}, 120, words{4: {0}, 16: {0, 101}, 22: {0, 0, 0, 0, 0}, 74: {0, 0}}),
			readings{GFXBusy: 0},
		},
		"ones are absent only at the field's width": {
			buildFixedTable(revision{1, 3}, 120, words{16: {0xffff}, 54: {0xff}, 68: {0xffff, 0}}),
			readings{GFXClock: 255, ThrottleStatus: 0xffff},
		},
		"high and low throttle bits": {
			buildFixedTable(revision{1, 3}, 120, words{112: {1, 0, 0x10, 0x200}}),
			readings{PowerThrottle: 1, CurrentThrottle: 0, ThermalThrottle: 0x10, OtherThrottle: 0x200},
		},
		"dies, links and partitions": {
			buildFixedTable(revision{1, 8}, 3872, words{
				24: {0, 3, 0, 0}, 296: {1200, 1400}, 136: {1, 0, 0, 0}, 192: {2, 0, 0, 0}, 456: {10}, 456 + 7*440: {30},
			}),
			readings{Energy: 3, GFXClock: 1300, XGMIRead: 3 << 10, VCNBusy: 20},
		},
		"residency that only counts ticks": {
			buildFixedTable(revision{1, 6}, 1664, words{32: {900, 0, 0, 0, 40, 0, 900, 0}}),
			readings{FirmwareTicks: 900, ProchotResidency: 0, PowerResidency: 40},
		},
		"APU units, and average clocks where current ones are absent": {
			buildFixedTable(revision{2, 1}, 120, words{4: {4250}, 28: {50}, 46: {1500}, 64: {700, 400}, 76: {800}}),
			readings{EdgeTemperature: 42.5, GFXPower: 1.5, GFXClock: 800, SOCClock: 400},
		},
		"padding after the table": {
			append(buildFixedTable(revision{1, 4}, 288, words{10: {700}}), 0, 0),
			readings{Power: 700},
		},
		"self-describing": {
			buildSelfDescribingTable(8,
				encodeEntry(999, typeU8, 1, 2, 3), encodeEntry(0, typeS16, -5), encodeEntry(1, typeU16, -1), encodeEntry(3, typeU32, 705),
				encodeEntry(7, typeU64, 5<<32), encodeEntry(33, typeU16, 1275, 1317, -1), encodeEntry(41, typeU8), encodeEntry(42, typeU8, 7, -1)),
			readings{JunctionTemperature: -5, Power: 705, Energy: 5 << 16, GFXClock: 1296, VCNBusy: 7},
		},
		"PCIe traffic of two I/O dies": {
			buildSelfDescribingTable(2, encodeEntry(22, typeU64, 7000, 500), encodeEntry(23, typeU32, 30, 12)),
			readings{PCIeTraffic: 7500, PCIeBandwidth: 42},
		},
		"unknown revision":   {buildFixedTable(revision{1, 10}, 120, words{16: {5}}), nil},
		"unexpected size":    {buildFixedTable(revision{1, 3}, 128, words{16: {5}}), nil},
		"too many entries":   {buildSelfDescribingTable(math.MaxUint32, encodeEntry(3, typeU16, 705)), nil},
		"unknown value type": {buildSelfDescribingTable(2, encodeEntry(3, typeU16, 705), encodeEntry(4, 8)), nil},
		"truncated values":   {buildSelfDescribingTable(2, encodeEntry(3, typeU16, 705), encodeEntry(4, typeU16, 1)[:9]), nil},
	}
}

func TestDecodeTable(t *testing.T) {
	for name, test := range newTableCases() {
		t.Run(name, func(t *testing.T) {
			var sample Sample
			decodeTable(test.table, &sample)
			assertReadings(t, &sample, test.expected)
		})
	}
}

func TestDecodeTableRejectsTruncatedInput(t *testing.T) {
	for name, test := range newTableCases() {
		for length := range int(binary.LittleEndian.Uint16(test.table)) {
			var sample Sample
			if decodeTable(test.table[:length], &sample); sample != (Sample{}) {
				t.Fatalf("table %s, truncated to %d bytes, yields the readings %v, expected none", name, length, collectReadings(&sample))
			}
		}
	}
}

func TestDecodeTableIgnoresUnsetFields(t *testing.T) {
	for rev, layout := range layouts {
		var sample Sample
		decodeTable(buildFixedTable(rev, layout.size, nil), &sample)
		assertReadings(t, &sample, nil)
	}
}

func assertFinite(t *testing.T, sample *Sample) {
	t.Helper()
	for metric, value := range sample.All() {
		if math.IsNaN(value) || math.IsInf(value, 0) || metric.Unit() == "%" && (value < 0 || value > 100) {
			t.Errorf("metric %s is %v, expected a finite value in its range", metric, value)
		}
	}
}

func FuzzDecodeTable(f *testing.F) {
	for _, test := range newTableCases() {
		f.Add(test.table)
	}
	f.Fuzz(func(t *testing.T, table []byte) {
		var sample, paddedSample Sample
		partitions := []partition{{index: 1, dieCount: 2}, {index: 7, dieCount: 1}, {index: 7, dieCount: 64}}
		decodeTable(slices.Clip(table), &sample, partitions...)
		for i := range partitions {
			assertFinite(t, &partitions[i].sample)
		}
		assertFinite(t, &sample)
		if decodeTable(append(slices.Clip(table), 1, 2, 3), &paddedSample); sample != (Sample{}) && paddedSample != sample {
			t.Error("bytes after the table change its readings")
		}
	})
}

func FuzzDecodeEntries(f *testing.F) {
	f.Add(newTableCases()["self-describing"].table[headerSize:])
	f.Fuzz(func(t *testing.T, body []byte) {
		var sample Sample
		decodeEntries(slices.Clip(body), &sample)
		assertFinite(t, &sample)
	})
}
