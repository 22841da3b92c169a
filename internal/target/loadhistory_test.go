package target

import (
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

func TestLoadHistoryValidatesMappingBetweenOverlappingLoads(t *testing.T) {
	overlapping, disjoint := probe.AddressRange{Start: 0x1000, Size: 0x4000}, probe.AddressRange{Start: 0x5000, Size: 0x1000}
	var history loadHistory
	for _, load := range []libraryLoad{{overlapping, 10}, {disjoint, 25}, {overlapping, 30}} {
		history.addLoad(load)
	}
	for _, test := range []struct {
		lastScan  timeInterval
		timestamp event.Time
		expected  bool
	}{
		{timeInterval{20, 21}, 11, true},
		{timeInterval{20, 21}, 29, true},
		{timeInterval{20, 21}, 9, false},
		{timeInterval{20, 21}, 31, false},
		{timeInterval{29, 31}, 28, false},
		{timeInterval{29, 31}, 32, false},
	} {
		m := mapping{start: 0x2000, end: 0x3000, lastScan: test.lastScan}
		if actual := history.isMappingValidAt(&m, test.timestamp); actual != test.expected {
			t.Errorf("isMappingValidAt(%d) with lastScan %+v = %t, expected %t", test.timestamp, test.lastScan, actual, test.expected)
		}
	}

	for i := range event.Time(5000) {
		history.addLoad(libraryLoad{disjoint, 100 + i})
	}
	m := mapping{start: 0x2000, end: 0x3000, lastScan: timeInterval{6000, 6001}}
	if history.isMappingValidAt(&m, 9) {
		t.Error("isMappingValidAt(9) = true, expected false for a time that precedes evicted loads")
	}
	if !history.isMappingValidAt(&m, 5000) {
		t.Error("isMappingValidAt(5000) = false, expected true for a time that the history covers")
	}
}
