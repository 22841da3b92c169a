package report

import (
	"time"

	"github.com/roctap/roctap/event"
)

// antipattern is an inefficient usage pattern that the copies alone reveal.
type antipattern int

const (
	tinyCopy antipattern = iota
	pageableAsync
	pageableLarge
	roundTrip
	numAntipatterns
)

const (
	maxTinyBytes = 4 << 10
	// maxRoundTripGap is the longest time from the end of a download to the start of the upload of the same buffer.
	maxRoundTripGap = 100 * time.Millisecond
)

// detectAntipatterns adds totals, those of call alone, to each antipattern of usage that call matches. l and p are the
// call's link and process.
func detectAntipatterns(call *event.Call, totals CopyTotals, l *link, p *process, usage *siteUsage) {
	if call.Parent != 0 || totals.Bytes == 0 {
		return
	}
	if call.Bytes.Value <= maxTinyBytes && l.direction != onHost { // a tiny copy on the host takes less time than its probes
		usage.antipatterns[tinyCopy].add(totals)
	}
	if l.direction != toDevice && l.direction != toHost {
		return
	}
	switch {
	case isPageable(call) && isAsync(call):
		usage.antipatterns[pageableAsync].add(totals)
	case isPageable(call) && call.Bytes.Value >= minBulkBytes:
		usage.antipatterns[pageableLarge].add(totals)
	}

	// The upload depends on the download, so the transfer time is lost even if it blocks no call.
	if excludesQueueTime(call.Transfer) {
		totals.Cost = max(totals.Cost, call.Weight.Scale(call.Transfer.Duration()))
	}
	currentCopy := hostCopy{call.Src.Address, call.Start, max(call.Start, call.End, call.Transfer.End), l.direction, totals, usage}
	if l.direction == toHost {
		currentCopy.address = call.Dst.Address
	}
	if p.hostBuffers == nil {
		p.hostBuffers = new(hostBufferCache)
	}
	p.hostBuffers.addCopy(currentCopy)
}

// hostCopy is a copy to or from the host, and so possibly half of a round trip.
type hostCopy struct {
	address    uint64 // on the host
	start, end event.Time
	direction  direction
	CopyTotals
	usage *siteUsage
}

// hostBufferCache is a direct-mapped cache of the last copy of each host buffer. A collision can only hide a round
// trip.
type hostBufferCache [256]hostCopy

// addCopy stores currentCopy, and counts a round trip if it and the buffer's previous copy form one.
func (h *hostBufferCache) addCopy(currentCopy hostCopy) {
	if currentCopy.address == 0 {
		return
	}
	const fibonacciMultiplier = 0x9e3779b97f4a7c15
	slot := &h[currentCopy.address*fibonacciMultiplier>>56]
	download, upload := *slot, currentCopy
	if currentCopy.direction == toHost {
		download, upload = upload, download // copies are not emitted in order
	}
	*slot = currentCopy
	if download.direction == toHost && upload.direction == toDevice && download.address == upload.address && download.Bytes == upload.Bytes &&
		download.start < upload.start && upload.start.Sub(download.end) <= maxRoundTripGap {
		download.usage.antipatterns[roundTrip].add(download.CopyTotals)
		upload.usage.antipatterns[roundTrip].add(upload.CopyTotals)
		*slot = hostCopy{}
	}
}
