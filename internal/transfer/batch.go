package transfer

import (
	"maps"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

// maxBatchHSACopies bounds the memory of one open batch. A staged element takes several HSA copies.
const maxBatchHSACopies = 4 * probe.MaxBatchElements

// batchChildren is the HSA copies of an open batch call.
type batchChildren struct {
	hsaCopies []hsaCopy
	signals   map[uint64]*batchSignal // by copy id
	// isIncomplete is set if the call may have made HSA calls that are not attributed to its elements.
	isIncomplete bool
}

// hsaCopy is an asynchronous HSA copy, or an element of an HSA batch, that was made for a batch's element. It may have failed.
type hsaCopy struct {
	record          probe.Call
	signal          *batchSignal
	unpinnedAddress uint64 // that the batch call unlocked after this copy, or 0
	isMatched       bool
}

// batchSignal is one use of a completion signal. The entries of an HSA batch operation share one.
type batchSignal struct {
	firstRecord     *probe.Call // only this record has the signal's address and state
	copyCount       int
	observation     *Observation // nil until it arrives
	sequenceNumbers []uint64     // of the queued copies that await the observation
}

// BeginBatch starts to collect the HSA copies of a batch call, until [Correlator.EndBatch].
func (t *Thread) BeginBatch() { t.batch = &batchChildren{signals: map[uint64]*batchSignal{}} }

// MarkBatchIncomplete records that HSA calls of the open batch may be missing.
func (t *Thread) MarkBatchIncomplete() { t.batch.isIncomplete = true }

// AddBatchHSACopy adds the record of an HSA copy function to the open batch.
func (t *Thread) AddBatchHSACopy(record *probe.Call) {
	batch := t.batch
	if record.Copy.Submission.Signal == 0 || len(batch.hsaCopies) == maxBatchHSACopies {
		batch.isIncomplete = true
		return
	}
	copyID := getCopyID(record)
	signal := batch.signals[copyID]
	if signal == nil {
		signal = &batchSignal{firstRecord: new(*record)}
		batch.signals[copyID] = signal
	}
	signal.copyCount++
	newCopy, firstSubmission := hsaCopy{record: *record, signal: signal}, &signal.firstRecord.Copy.Submission
	newCopy.record.Copy.Submission.Signal, newCopy.record.Copy.Submission.State = firstSubmission.Signal, firstSubmission.State
	batch.hsaCopies = append(batch.hsaCopies, newCopy)
	t.process.hasNestedSubmissions = t.process.hasNestedSubmissions || record.IsInBatch
}

// addUnlock attributes the unlock of address to the latest HSA copy.
func (b *batchChildren) addUnlock(address uint64) {
	if len(b.hsaCopies) > 0 {
		lastCopy := &b.hsaCopies[len(b.hsaCopies)-1]
		b.isIncomplete = b.isIncomplete || lastCopy.unpinnedAddress != 0 // the unlocks do not follow their copies
		lastCopy.unpinnedAddress = address
	}
}

// EndBatch ends the open batch of thread, and adds its elements as [Correlator.AddCopy] adds one copy.
func (c *Correlator) EndBatch(thread *Thread, elements []Copy, stream *CopyList) {
	matcher := batchMatcher{thread.batch, make([]batchElement, len(elements))}
	thread.batch = nil
	for i := range elements {
		matcher.elements[i].record = elements[i].Record
	}
	matcher.matchHSACopies()
	for i, element := range elements {
		hsaCopies := matcher.elements[i].hsaCopies
		children := matcher.combineChildren(hsaCopies, element.Call.Start)
		sequenceNumber := c.trackCopy(thread, element, &children, stream)
		if sequenceNumber == 0 || !c.queue.getCopy(sequenceNumber).isAwaitingChildren() {
			continue
		}
		for _, hsa := range hsaCopies {
			if signal := hsa.signal; signal.observation == nil && isPolled(signal.firstRecord) {
				signal.sequenceNumbers = append(signal.sequenceNumbers, sequenceNumber)
				c.batchSignals[copyKey{thread, getCopyID(signal.firstRecord)}] = signal
			}
		}
	}
}

// combineChildren aggregates the records and observations of hsaCopies, which belong to a call that began at callStart.
func (b *batchChildren) combineChildren(hsaCopies []*hsaCopy, callStart event.Time) childCopies {
	combinedChildren := childCopies{isIncomplete: b.isIncomplete}
	for _, hsa := range hsaCopies {
		combinedChildren.addRecord(&hsa.record)
		if hsa.unpinnedAddress != 0 {
			combinedChildren.unpinnedAddress = hsa.unpinnedAddress
		}
	}
	for _, hsa := range hsaCopies {
		hsa.signal.applyObservation(&combinedChildren, callStart)
	}
	return combinedChildren
}

// applyObservation adds the signal's observation, if it has arrived, to the children of a call that began at callStart.
// A shared signal times a whole operation, and so gives only an upper bound for each copy in it.
func (s *batchSignal) applyObservation(children *childCopies, callStart event.Time) {
	if s.observation == nil {
		return
	}
	observation := *s.observation
	if s.copyCount > 1 {
		observation.start, observation.timing = callStart, min(observation.timing, rankUpperBound)
	}
	children.addObservation(&observation)
}

// addBatchObservation reports whether observation is of a copy in a batch of thread, in which case it applies it.
func (c *Correlator) addBatchObservation(thread *Thread, observation *Observation) bool {
	key := copyKey{thread, observation.copyID}
	signal := c.batchSignals[key]
	if signal == nil && thread.batch != nil {
		signal = thread.batch.signals[observation.copyID]
	}
	if signal == nil {
		return false
	}
	delete(c.batchSignals, key)
	signal.observation = new(*observation)
	for _, sequenceNumber := range signal.sequenceNumbers {
		if pending := c.queue.findCopy(sequenceNumber); pending != nil {
			signal.applyObservation(&pending.children, pending.call.Start)
			c.emitIfResolved(pending, pending.call.End)
		}
	}
	return true
}

// dropUnusedBatchSignals deletes the signals that no queued copy awaits.
func (c *Correlator) dropUnusedBatchSignals() {
	maps.DeleteFunc(c.batchSignals, func(_ copyKey, signal *batchSignal) bool {
		return c.queue.findCopy(signal.sequenceNumbers[len(signal.sequenceNumbers)-1]) == nil
	})
}
