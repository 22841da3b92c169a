package queues

// maxSkippedSlots is how many invalid slots from the read index on are searched for the head. HIP's hang report has the
// same limit.
const maxSkippedSlots = 32

type headKind uint8

const (
	headNone     headKind = iota // the queue is empty, or waits for a signal
	headUnknown                  // the queue may or may not be running a kernel
	headDispatch                 // packet is the oldest one that has not been retired
	headUnproven                 // the same, if the slot is later found to have held packet from this lap
)

// head is the state of one queue in one sample.
type head struct {
	packet
	queue     *queue
	readIndex uint64
	index     uint64 // of packet
	kind      headKind
}

// getUnreadHeadKind returns the kind of the head of a queue with currentIndexes whose slots have not been read.
func getUnreadHeadKind(currentIndexes indexes) headKind {
	if currentIndexes.read == currentIndexes.write {
		return headNone
	}
	return headUnknown
}

// headerHistory is the evidence of when a queue's packet processor invalidates headers, which differs among GPUs.
type headerHistory struct {
	hasInvalidConsumedSlot, hasValidConsumedSlot bool
	// These count the polls of a busy queue that found exactly one invalid slot before its first valid one, and the others.
	singleInvalidCount, otherPollCount uint64
}

// isRunningPacketValid reports whether a header seems to stay valid until its packet ends. An invalid slot at the read index is
// then a finished packet that the index lags behind. Otherwise it is the running packet, and nearly every poll finds one.
func (h *headerHistory) isRunningPacketValid() bool { return 3*h.otherPollCount > h.singleInvalidCount }

func (h *headerHistory) addConsumedSlot(content *slot) {
	h.hasValidConsumedSlot = h.hasValidConsumedSlot || content.hasValidHeader()
	h.hasInvalidConsumedSlot = h.hasInvalidConsumedSlot || !content.hasValidHeader()
}

// isInvalidationReliable reports whether a valid header in an unconsumed slot cannot be left over from the previous lap.
func (h *headerHistory) isInvalidationReliable() bool {
	return h.hasInvalidConsumedSlot && !h.hasValidConsumedSlot
}

// findHead returns the head of the queue. slots covers the read index, unless the queue is empty. isReadIndexStable is
// false if that index advanced while slots was read.
func (r *ringReader) findHead(slots slotRange, isReadIndexStable bool) head {
	result := head{queue: r.queue, readIndex: r.read, index: r.read, kind: getUnreadHeadKind(r.indexes)}
	if result.kind == headNone {
		return result
	}
	endIndex, firstValidIndex := min(slots.getEndIndex(), r.read+maxSkippedSlots), r.read
	for firstValidIndex < endIndex && !slots.getSlot(firstValidIndex).hasValidHeader() {
		firstValidIndex++
	}
	switch {
	case !isReadIndexStable || firstValidIndex == endIndex:
	case firstValidIndex == r.read+1:
		r.singleInvalidCount++
	case slots.getSlot(firstValidIndex)[0] == typeDispatch:
		r.otherPollCount++
	}
	if isReadIndexStable && r.isRunningPacketValid() {
		if result.index = firstValidIndex; firstValidIndex == endIndex {
			return result // every packet has finished, or has yet to be written
		}
	}
	content := slots.getSlot(result.index)
	result.packet = content.parsePacket()
	isProven := result.index < r.nextIndex || r.isWritten(result.index, content)
	switch {
	case result.packet.kind == packetDispatch && (isProven || result.index < r.slotCount): // a new ring is zeroed
		result.kind = headDispatch
	case result.packet.kind == packetDispatch:
		result.kind = headUnproven
	case result.packet.kind == packetDependency && isProven:
		result.kind = headNone
	}
	return result
}
