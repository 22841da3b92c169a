package export

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/export/perfetto"
)

// maxPendingTransfers bounds the transfers that are buffered until a watermark. Drawing them earlier only uses more lanes.
const maxPendingTransfers = 1 << 18

// transferTracks draws transfers. Transfers can overlap, but the slices of a track must nest, so each link has several
// lanes: tracks with the same name, which Perfetto merges.
type transferTracks struct {
	trace            *perfetto.Trace
	links            map[link]*laneSet
	pendingTransfers []transfer
	watermark        int64
}

// A link is one direction of one device.
type link struct {
	device    string
	direction event.Direction
}

type laneSet struct {
	link
	group perfetto.Track
	lanes []lane // sorted by endTime
}

type lane struct {
	track   perfetto.Track
	endTime int64
}

type transfer struct {
	lanes         *laneSet
	start, end    int64
	timing        event.Timing
	bytes, flowID uint64
}

func (t *transferTracks) ensureLaneSet(key link, group perfetto.Track) *laneSet {
	if t.links[key] == nil {
		t.links[key] = &laneSet{link: key, group: group}
	}
	return t.links[key]
}

func (t *transferTracks) addTransfer(pendingTransfer transfer) {
	if t.pendingTransfers = append(t.pendingTransfers, pendingTransfer); len(t.pendingTransfers) == maxPendingTransfers {
		t.drawBefore(math.MaxInt64)
	}
}

// advanceWatermark draws the transfers that start before watermark.
func (t *transferTracks) advanceWatermark(watermark int64) {
	if watermark > t.watermark {
		t.watermark = watermark
		t.drawBefore(watermark)
	}
}

// endFile draws all pending transfers and resets the lanes, because the next file may start at an earlier time.
func (t *transferTracks) endFile() {
	t.drawBefore(math.MaxInt64)
	t.watermark = 0
	clear(t.links)
}

func (t *transferTracks) drawBefore(startLimit int64) {
	slices.SortStableFunc(t.pendingTransfers, func(a, b transfer) int { return cmp.Compare(a.start, b.start) })
	drawnCount := 0
	for ; drawnCount < len(t.pendingTransfers) && t.pendingTransfers[drawnCount].start < startLimit; drawnCount++ {
		t.drawTransfer(&t.pendingTransfers[drawnCount])
	}
	t.pendingTransfers = slices.Delete(t.pendingTransfers, 0, drawnCount)
}

func (t *transferTracks) drawTransfer(pendingTransfer *transfer) {
	linkLanes := pendingTransfer.lanes
	var track perfetto.Track
	if len(linkLanes.lanes) > 0 && linkLanes.lanes[0].endTime <= pendingTransfer.start {
		track, linkLanes.lanes = linkLanes.lanes[0].track, linkLanes.lanes[1:]
	} else {
		track = t.trace.AddTrack(linkLanes.group, fmt.Sprintf("%s transfers %s", linkLanes.device, linkLanes.direction))
	}
	i, _ := slices.BinarySearchFunc(linkLanes.lanes, pendingTransfer.end, func(l lane, end int64) int { return cmp.Compare(l.endTime, end) })
	linkLanes.lanes = slices.Insert(linkLanes.lanes, i, lane{track, pendingTransfer.end})

	t.trace.AddSlice(track, pendingTransfer.start, pendingTransfer.end, perfetto.Event{
		Name: linkLanes.direction.String() + " (" + pendingTransfer.timing.String() + ")", FlowIn: pendingTransfer.flowID,
		Args: []perfetto.Arg{perfetto.Int("size", int64(pendingTransfer.bytes))},
	})
}
