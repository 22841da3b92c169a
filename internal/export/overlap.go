package export

import (
	"github.com/roctap/roctap/internal/export/perfetto"
)

// maxOverlappingSlices is the number of lanes of an overlappingTrack. A slice that fits none is drawn as an instant.
const maxOverlappingSlices = 32

// An overlappingTrack draws slices that may overlap, and arrive in any order. It has lanes: tracks whose slices do not
// overlap, which Perfetto merges because they have one name.
type overlappingTrack struct {
	parent perfetto.Track
	name   string
	lanes  []lane
}

// drawSlice draws e from start to end in trace, on the first lane from minLaneIndex that is free at start.
func (t *overlappingTrack) drawSlice(trace *perfetto.Trace, minLaneIndex int, start, end int64, e perfetto.Event) {
	laneIndex := minLaneIndex
	for laneIndex < len(t.lanes) && t.lanes[laneIndex].endTime >= start {
		laneIndex++
	}
	if laneIndex >= maxOverlappingSlices {
		e.Args = append(e.Args, perfetto.Int("over_ns", end-start))
		laneIndex, end = 0, start
	}
	for len(t.lanes) <= laneIndex {
		t.lanes = append(t.lanes, lane{track: trace.AddTrack(t.parent, t.name), endTime: -1})
	}
	freeLane := &t.lanes[laneIndex]
	if freeLane.endTime = max(freeLane.endTime, start, end); end > start {
		trace.AddSlice(freeLane.track, start, end, e)
	} else {
		trace.AddInstant(freeLane.track, start, e)
	}
}
