package transfer

import (
	"testing"

	"github.com/roctap/roctap/internal/probe"
)

func TestPinnedRangesMergeOverlappingCopies(t *testing.T) {
	var ranges pinnedRanges
	for _, address := range []uint64{1000, 1150, 1075, 2000} {
		ranges.addCopy(address, 100)
	}
	ranges.releaseBlock(&probe.Endpoint{Address: 1500})
	for address, expected := range map[uint64]bool{999: false, 1000: true, 1120: true, 1249: true, 1250: false, 2000: false} {
		if got := ranges.contains(address); got != expected {
			t.Errorf("contains(%d) is %t, expected %t", address, got, expected)
		}
	}
}
