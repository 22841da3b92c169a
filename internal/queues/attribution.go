package queues

import (
	"cmp"
	"slices"

	"github.com/roctap/roctap/event"
)

// attribution is what a dispatch and the samples of its packet are charged to.
type attribution struct {
	kernel *event.Kernel // nil if it is unknown
	launch Launch
}

type attributedRecord struct {
	dispatchRecord
	attribution
}

// dispatchQueue is the dispatches of one queue that have yet to be counted, or that may still be the head of a sample.
type dispatchQueue struct {
	queue   *queue
	records []attributedRecord // in order of index
	// These are lengths of prefixes of records. Every counted record is attributed.
	countedLength, attributedLength int
}

// searchRecord returns the position in records of the packet index, or where it would be, and whether it is there.
func searchRecord(records []attributedRecord, index uint64) (position int, isFound bool) {
	return slices.BinarySearchFunc(records, index, func(record attributedRecord, index uint64) int { return cmp.Compare(record.index, index) })
}

// runningKernel is the head of a queue that is not idle.
type runningKernel struct {
	attribution
	gpu   optionalGPU
	state event.GPUState // unknown if the head may not be a dispatch
}

func (p *processTimeline) getQueue(q *queue) *dispatchQueue {
	for _, candidate := range p.queues {
		if candidate.queue == q {
			return candidate
		}
	}
	p.queues = append(p.queues, &dispatchQueue{queue: q})
	return p.queues[len(p.queues)-1]
}

func (p *processTimeline) lookupKernel(address uint64, useTime timeRange) *event.Kernel {
	p.sharedState.mutex.Lock()
	defer p.sharedState.mutex.Unlock()
	return p.sharedState.history.lookupKernel(address, useTime)
}

// attributeRecords attributes the first length records of q.
func (p *processTimeline) attributeRecords(q *dispatchQueue, length int) {
	for ; q.attributedLength < length; q.attributedLength++ {
		record := &q.records[q.attributedLength]
		if record.kind == packetDispatch {
			record.kernel = p.lookupKernel(record.kernelObject, record.enqueueTime)
		}
		if p.AssignLaunch != nil && record.isCounted {
			p.dispatch = Dispatch{
				Process: p.getStreamID(), GPU: q.queue.gpu, Queue: q.queue.id, PacketIndex: record.index, Kernel: record.kernel,
				GridSize: record.gridSize, WorkgroupSize: record.workgroupSize,
				EnqueueStart: record.enqueueTime.start, EnqueueEnd: record.enqueueTime.end,
			}
			record.launch = p.AssignLaunch(&p.dispatch)
		}
	}
}

// countDispatches adds the dispatches that were enqueued by endTime to the activities.
func (p *processTimeline) countDispatches(endTime event.Time) {
	for _, q := range p.queues {
		for ; q.countedLength < len(q.records) && q.records[q.countedLength].enqueueTime.end <= endTime; q.countedLength++ {
			p.attributeRecords(q, q.countedLength+1)
			switch record, builder := &q.records[q.countedLength], p.getActivity(q.queue.gpu); {
			case !record.isCounted:
			case builder.Start == 0: // no interval can hold it
				addLoss(&p.lost, 1, record.enqueueTime)
			default:
				builder.getShare(record.attribution).Dispatches++
			}
		}
	}
}

// listRunningKernels returns the heads of currentSample that are not idle. The result is valid until the next call. Unless isFinal
// is set, it attributes no record, whose name may not have been read yet.
func (p *processTimeline) listRunningKernels(currentSample *markedSample, isFinal bool) []runningKernel {
	p.running = p.running[:0]
	for i := range currentSample.heads {
		queueHead := &currentSample.heads[i]
		if queueHead.kind == headNone {
			continue
		}
		running := runningKernel{gpu: queueHead.queue.gpu, state: event.GPUUnknown}
		if queueHead.kind != headUnknown {
			p.identifyHead(queueHead, timeRange{currentSample.span.end, currentSample.span.end}, isFinal, &running)
		}
		p.running = append(p.running, running)
	}
	return p.running
}

// identifyHead sets the attribution and the state of running from queueHead, which was sampled at sampleTime. The record of
// its packet, if there is one, overrides a slot that was read while it was being written.
func (p *processTimeline) identifyHead(queueHead *head, sampleTime timeRange, isFinal bool, running *runningKernel) {
	q := p.getQueue(queueHead.queue)
	position, hasRecord := searchRecord(q.records, queueHead.index)
	hasRecord = hasRecord && q.records[position].kind == packetDispatch
	switch {
	case hasRecord && q.records[position].packet != queueHead.packet, !hasRecord && queueHead.kind == headUnproven:
		return
	case hasRecord && isFinal:
		p.attributeRecords(q, position+1)
		running.attribution = q.records[position].attribution
	}
	if running.kernel == nil { // the time of the sample is more precise than that of the dispatch
		running.kernel = p.lookupKernel(queueHead.kernelObject, sampleTime)
	}
	if running.state = event.GPUKernel; running.kernel != nil {
		running.state = running.kernel.State
	}
	if p.AssignLaunch != nil && running.launch == (Launch{}) && running.state != event.GPUCopy {
		running.launch.IsAmbiguous = !hasRecord || !q.records[position].isCounted
	}
}

// dropRetiredRecords removes the counted records that were behind the read index at a sample with heads. It retains the
// capacity of a queue that is in use.
func (p *processTimeline) dropRetiredRecords(heads []head) {
	p.queues = slices.DeleteFunc(p.queues, func(q *dispatchQueue) bool {
		isUnused, dropCount := len(q.records) == 0, q.countedLength
		if index := slices.IndexFunc(heads, func(candidate head) bool { return candidate.queue == q.queue }); index >= 0 {
			dropCount, _ = searchRecord(q.records[:dropCount], heads[index].readIndex)
		}
		q.records = slices.Delete(q.records, 0, dropCount)
		q.countedLength, q.attributedLength = q.countedLength-dropCount, q.attributedLength-dropCount
		return isUnused
	})
}
