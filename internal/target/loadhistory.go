package target

import (
	"slices"

	"github.com/roctap/roctap/event"
)

// loadHistory holds the latest library loads of a process, oldest first. Scans alone cannot detect that another
// library occupied an address range between two of them. Later additions do not affect a copy of a loadHistory.
type loadHistory struct {
	loads           []libraryLoad
	lastEvictedTime event.Time // the start time of the latest load that was evicted from loads
}

// timeInterval is the closed interval from start to end.
type timeInterval struct{ start, end event.Time }

// addLoad appends load, and evicts the oldest load if h is full.
func (h *loadHistory) addLoad(load libraryLoad) {
	const maxLoadCount = 4096
	if len(h.loads) == maxLoadCount {
		h.lastEvictedTime, h.loads = h.loads[0].startTime, h.loads[1:]
	}
	h.loads = append(h.loads, load)
}

// isMappingValidAt reports whether m also describes its address range at timestamp. That requires that no load overlapped
// the range between timestamp and the last scan that found m, and that h covers all of that time.
func (h *loadHistory) isMappingValidAt(m *mapping, timestamp event.Time) bool {
	interval := timeInterval{min(m.lastScan.start, timestamp), max(m.lastScan.end, timestamp)}
	for _, load := range slices.Backward(h.loads) {
		if load.startTime < interval.start {
			return true
		}
		if load.startTime <= interval.end && load.Start < m.end && m.start < load.Start+load.Size {
			return false
		}
	}
	return h.lastEvictedTime < interval.start
}
