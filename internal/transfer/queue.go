package transfer

// copyQueue is a FIFO queue of copies. Each has a sequence number, starting from 1.
type copyQueue struct {
	ring                                    []pendingCopy // its length is a power of two
	firstSequenceNumber, nextSequenceNumber uint64
}

func (q *copyQueue) getCopy(sequenceNumber uint64) *pendingCopy {
	return &q.ring[sequenceNumber&uint64(len(q.ring)-1)]
}

// findCopy returns the copy with sequenceNumber, or nil if it has been dropped.
func (q *copyQueue) findCopy(sequenceNumber uint64) *pendingCopy {
	if sequenceNumber < q.firstSequenceNumber {
		return nil
	}
	return q.getCopy(sequenceNumber)
}

func (q *copyQueue) len() int { return int(q.nextSequenceNumber - q.firstSequenceNumber) }

// pushCopy appends pending, and returns its sequence number. It invalidates pointers to the other copies.
func (q *copyQueue) pushCopy(pending *pendingCopy) (sequenceNumber uint64) {
	if q.len() == len(q.ring) {
		oldQueue := *q
		q.ring = make([]pendingCopy, max(64, 2*len(q.ring)))
		for sequenceNumber := q.firstSequenceNumber; sequenceNumber < q.nextSequenceNumber; sequenceNumber++ {
			*q.getCopy(sequenceNumber) = *oldQueue.getCopy(sequenceNumber)
		}
	}
	*q.getCopy(q.nextSequenceNumber) = *pending
	q.nextSequenceNumber++
	return q.nextSequenceNumber - 1
}

// dropClosed removes the closed copies at the front of the queue.
func (q *copyQueue) dropClosed() {
	for ; q.len() > 0 && q.getCopy(q.firstSequenceNumber).state == stateClosed; q.firstSequenceNumber++ {
		pending := q.getCopy(q.firstSequenceNumber)
		pending.thread, pending.hints = nil, [2]endpointHints{}
	}
}

// iterateOpen yields the copies that are not closed.
func (q *copyQueue) iterateOpen(yield func(*pendingCopy) bool) {
	for sequenceNumber := q.firstSequenceNumber; sequenceNumber < q.nextSequenceNumber; sequenceNumber++ {
		if pending := q.getCopy(sequenceNumber); pending.state != stateClosed && !yield(pending) {
			return
		}
	}
}
