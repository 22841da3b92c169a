package queues

import (
	"slices"

	"github.com/roctap/roctap/event"
)

// maxWriterExcess is how many packets writers may have reserved beyond a full ring. A larger depth is corrupt.
const maxWriterExcess = 1 << 16

// timeRange is a closed interval of time.
type timeRange struct{ start, end event.Time }

func (r timeRange) contains(other timeRange) bool {
	return r.start <= other.start && other.end <= r.end
}
func (r timeRange) overlaps(other timeRange) bool {
	return r.start <= other.end && other.start <= r.end
}

// queue is an AQL queue. It is immutable.
type queue struct {
	descriptor
	address uint64 // of its amd_queue_t
	gpu     optionalGPU
	// These are false for memory that may be VRAM, which is not polled.
	isDescriptorPolled, isRingPolled bool
}

// dispatchRecord is a packet that is a dispatch, or cannot be shown to be anything else.
type dispatchRecord struct {
	packet
	queue       *queue
	index       uint64
	enqueueTime timeRange // contains the moment at which the write index passed index
	isCounted   bool      // false if it was enqueued before tracing began
}

// reservation is the time at which the write index advanced to endIndex.
type reservation struct {
	endIndex uint64
	time     timeRange
}

// ringOutput accumulates the results of polls.
type ringOutput struct {
	dispatches []dispatchRecord
	lost       event.Loss
}

// ringReader reads each packet of one queue once.
type ringReader struct {
	*queue
	indexes                  // at the latest poll
	nextIndex         uint64 // every packet below it has been read or counted as lost
	firstCountedIndex uint64
	reservations      []reservation // of the packets from nextIndex on
	lastPollTime      event.Time    // a time before the latest read of the indexes
	headerHistory
}

// newRingReader returns a reader that starts at the read index in initialIndexes, and counts the packets from its write index on.
// None of those was enqueued before startTime.
func newRingReader(q *queue, initialIndexes indexes, startTime event.Time) *ringReader {
	initialIndexes.read = min(initialIndexes.read, initialIndexes.write)
	return &ringReader{
		queue: q, indexes: indexes{initialIndexes.read, initialIndexes.read}, nextIndex: initialIndexes.read,
		firstCountedIndex: initialIndexes.write, lastPollTime: startTime,
	}
}

type pollResult uint8

const (
	pollSucceeded  pollResult = iota
	pollUnreadable            // the queue has been destroyed, or its memory cannot be read at present
	pollReplaced              // its address has other content
	pollCorrupt               // its fields are inconsistent, or its ring cannot be read
)

// pollContext is the state that the polls of one goroutine share.
type pollContext struct {
	read      readFunc
	now       func() event.Time
	startTime event.Time // a time before the current poll

	descriptorBuffer [descriptorSize]byte
	slotBuffer       []byte
}

// readIndexes returns the current indexes of the queue, if the result is pollSucceeded.
func (r *ringReader) readIndexes(c *pollContext) (indexes, pollResult) {
	if !c.read(r.address, c.descriptorBuffer[:]) {
		return indexes{}, pollUnreadable
	}
	parsedDescriptor, currentIndexes, isValid := parseDescriptor(&c.descriptorBuffer)
	if parsedDescriptor.id != r.id || parsedDescriptor.doorbellSignal != r.doorbellSignal {
		return indexes{}, pollReplaced
	}
	// The two indexes are not read atomically, so the read index can be the larger.
	if !isValid || parsedDescriptor != r.descriptor || currentIndexes.write < r.write || currentIndexes.write >= 1<<62 || currentIndexes.read < r.read ||
		max(currentIndexes.read, currentIndexes.write)-min(currentIndexes.read, currentIndexes.write) > r.slotCount+maxWriterExcess {
		return indexes{}, pollCorrupt
	}
	currentIndexes.read = min(currentIndexes.read, currentIndexes.write)
	return currentIndexes, pollSucceeded
}

// slotRange is a copy of the slots of consecutive packets.
type slotRange struct {
	startIndex uint64
	data       []byte
}

func (s slotRange) getEndIndex() uint64 { return s.startIndex + uint64(len(s.data))/packetSize }

func (s slotRange) getSlot(index uint64) *slot {
	return (*slot)(s.data[(index-s.startIndex)*packetSize:])
}

// readSlots fills the data of slots, which is at most one lap long.
func (r *ringReader) readSlots(c *pollContext, slots slotRange) bool {
	offset := slots.startIndex % r.slotCount * packetSize
	sizeBeforeWrap := min(uint64(len(slots.data)), r.slotCount*packetSize-offset)
	return c.read(r.ringAddress+offset, slots.data[:sizeBeforeWrap]) &&
		(sizeBeforeWrap == uint64(len(slots.data)) || c.read(r.ringAddress, slots.data[sizeBeforeWrap:]))
}

// poll appends the packets that have provably been written since the previous poll to output, and returns the head of the
// queue. It changes neither r nor output before its last read, which may end the goroutine.
func (r *ringReader) poll(c *pollContext, output *ringOutput) (head, pollResult) {
	currentIndexes, result := r.readIndexes(c)
	if result != pollSucceeded {
		return head{}, result
	}
	if !r.isRingPolled || currentIndexes.read == currentIndexes.write && r.nextIndex == currentIndexes.write {
		r.advanceIndexes(c, currentIndexes)
		r.skipPackets(currentIndexes.write, output)
		return head{queue: r.queue, readIndex: currentIndexes.read, kind: getUnreadHeadKind(currentIndexes)}, pollSucceeded
	}
	headSlots, newSlots, isRead := r.readRing(c, currentIndexes)
	if !isRead {
		return head{}, pollCorrupt
	}
	finalIndexes, result := r.readIndexes(c)
	if result != pollSucceeded {
		return head{}, result
	}
	r.advanceIndexes(c, currentIndexes)

	// A writer fills a slot only after it has reserved it, and after its previous packet has been consumed.
	firstIntactIndex := min(finalIndexes.write-min(finalIndexes.write, r.slotCount), finalIndexes.read)
	r.skipPackets(min(firstIntactIndex, currentIndexes.write), output)
	if lastConsumed := currentIndexes.read - 1; currentIndexes.read > max(headSlots.startIndex, firstIntactIndex) {
		r.addConsumedSlot(headSlots.getSlot(lastConsumed))
	}
	for ; r.nextIndex < newSlots.getEndIndex(); r.nextIndex++ {
		content := newSlots.getSlot(r.nextIndex)
		if r.nextIndex >= currentIndexes.read && !r.isWritten(r.nextIndex, content) {
			break
		}
		r.appendPacket(content.parsePacket(), output)
	}
	if firstIntactIndex > currentIndexes.read {
		return head{queue: r.queue, readIndex: currentIndexes.read, kind: headUnknown}, pollSucceeded
	}
	return r.findHead(headSlots, finalIndexes.read == currentIndexes.read), pollSucceeded
}

// readRing reads the slots around the read index in currentIndexes, and those from nextIndex on. It omits the packets that have
// certainly been overwritten, and those whose writers are still waiting for a slot.
func (r *ringReader) readRing(c *pollContext, currentIndexes indexes) (headSlots, newSlots slotRange, isRead bool) {
	endIndex := min(currentIndexes.write, currentIndexes.read+r.slotCount)
	oldestIndex := endIndex - min(endIndex, r.slotCount)
	headStart, headEnd := max(currentIndexes.read, oldestIndex+1)-1, min(endIndex, currentIndexes.read+maxSkippedSlots)
	newStart := max(r.nextIndex, oldestIndex)
	if newStart <= headEnd { // one read covers both
		newStart = min(newStart, headStart)
		headEnd = headStart
	}
	headSize, totalSize := (headEnd-headStart)*packetSize, (headEnd-headStart+endIndex-newStart)*packetSize
	c.slotBuffer = slices.Grow(c.slotBuffer[:0], int(totalSize))[:totalSize]
	headSlots, newSlots = slotRange{headStart, c.slotBuffer[:headSize]}, slotRange{newStart, c.slotBuffer[headSize:]}
	if headSize == 0 {
		return newSlots, newSlots, r.readSlots(c, newSlots)
	}
	return headSlots, newSlots, r.readSlots(c, headSlots) && (totalSize == headSize || r.readSlots(c, newSlots))
}

func (r *ringReader) advanceIndexes(c *pollContext, currentIndexes indexes) {
	if currentIndexes.write > r.write {
		r.reservations = append(r.reservations, reservation{currentIndexes.write, timeRange{r.lastPollTime, c.now()}})
	}
	r.indexes, r.lastPollTime = currentIndexes, c.startTime
}

// isWritten reports whether content, the slot of the unconsumed packet index, provably holds that packet.
func (r *ringReader) isWritten(index uint64, content *slot) bool {
	return content.hasValidHeader() && (index < r.slotCount || r.isInvalidationReliable())
}

// getEnqueueTime returns the time of the reservation of the packet index, and discards earlier reservations.
func (r *ringReader) getEnqueueTime(index uint64) timeRange {
	for r.reservations[0].endIndex <= index {
		r.reservations = r.reservations[1:]
	}
	return r.reservations[0].time
}

// appendPacket appends parsedPacket, the packet at nextIndex, to output unless it is known not to be a dispatch.
func (r *ringReader) appendPacket(parsedPacket packet, output *ringOutput) {
	if enqueueTime := r.getEnqueueTime(r.nextIndex); parsedPacket.mayBeDispatch() {
		output.dispatches = append(output.dispatches,
			dispatchRecord{parsedPacket, r.queue, r.nextIndex, enqueueTime, r.nextIndex >= r.firstCountedIndex})
	}
}

// skipPackets advances nextIndex to at least endIndex, and counts the packets in between as lost.
func (r *ringReader) skipPackets(endIndex uint64, output *ringOutput) {
	if startIndex := max(r.nextIndex, r.firstCountedIndex); startIndex < endIndex {
		addLoss(&output.lost, endIndex-startIndex, timeRange{r.getEnqueueTime(startIndex).start, r.getEnqueueTime(endIndex - 1).end})
	}
	r.nextIndex = max(r.nextIndex, endIndex)
}

// countUnreadPackets returns the number of counted packets that have been reserved, and not read.
func (r *ringReader) countUnreadPackets() uint64 {
	return r.write - min(r.write, max(r.nextIndex, r.firstCountedIndex))
}

// addLoss adds packetCount packets that were enqueued within enqueueTime to loss.
func addLoss(loss *event.Loss, packetCount uint64, enqueueTime timeRange) {
	if packetCount > 0 {
		loss.Add(enqueueTime.start, 0)
		loss.Count, loss.End = loss.Count+packetCount-1, max(loss.End, enqueueTime.end)
	}
}
