package queues

import (
	"bytes"
	"context"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/time/rate"

	"github.com/roctap/roctap/event"
)

const (
	// maxSampleSpan is the longest time that one sample represents, unless no queue has changed in it.
	maxSampleSpan = 40 * time.Millisecond

	// The mappings are scanned when the address space has grown, and again after rescanDelay, by when a new queue has been
	// initialized. Growth can be hidden by an unmapping, so they are also scanned every scanInterval.
	rescanDelay, scanInterval = 50 * time.Millisecond, 2 * time.Second
	// walkInterval is the time between walks of the list of code objects while kernels are launched. Only a walk detects
	// the unloading of any but the last.
	walkInterval = time.Second

	// maxSilentFailures is how many consecutive polls of a queue may fail without a notice, as they do while it is destroyed.
	maxSilentFailures = 20
)

// polledQueue is a queue with the results of its latest polls.
type polledQueue struct {
	*ringReader
	failureCount int
	isClosed     bool
}

func (q *polledQueue) getStatus() queueStatus {
	return queueStatus{q.queue, q.write, q.countUnreadPackets(), q.lastPollTime}
}

// processPoller is the sampler's state for one process.
type processPoller struct {
	*process
	memory        *guardedMemory
	read          readFunc
	stopInspector context.CancelFunc

	queues         []*polledQueue
	usedGPUs       []optionalGPU // only appended to, since samples share it
	unpublished    ringOutput
	lastSampleTime event.Time
	lastActiveTime event.Time // when a queue last changed, or the address space grew

	nodeBuffer         nodeBuffer
	verifiedTail       *codeObject
	requestedAddresses map[uint64]bool // the addresses that have been passed to the inspector since verifiedTail was set
	lastWalkTime       event.Time

	scanLimiter                  *rate.Limiter
	statm                        *os.File // nil if it cannot be opened
	statmBuffer                  [24]byte
	pageCount                    uint64
	growthTime, lastScanTime     event.Time
	lastTickTime, unscannedStart event.Time
}

func newProcessPoller(p *process, memory *guardedMemory, read readFunc, scanLimiter *rate.Limiter) *processPoller {
	now := p.now()
	return &processPoller{
		process: p, memory: memory, read: read, scanLimiter: scanLimiter, requestedAddresses: map[uint64]bool{},
		lastActiveTime: now, lastTickTime: now, lastScanTime: now,
	}
}

// pollProcess takes one sample, and requests any inspection that it requires.
func (p *processPoller) pollProcess(c *pollContext) {
	c.read, c.now, c.startTime = p.read, p.now, p.now()
	tail, loaderState := p.adoptQueues(c.startTime)
	heads, hasChanged := p.pollQueues(c)

	var request inspection
	isListUnchanged := loaderState != 0 && len(p.queues) > 0 && p.isTailUnchanged(tail, loaderState)
	if !isListUnchanged || tail != p.verifiedTail || len(p.requestedAddresses) >= maxAddressCount {
		p.verifiedTail = tail
		clear(p.requestedAddresses)
	}
	request.kernelObjects = p.listNewKernelObjects(heads)
	if loaderState != 0 && len(p.queues) > 0 && (!isListUnchanged || hasChanged && c.startTime.Sub(p.lastWalkTime) > walkInterval) {
		request.needsWalk, p.lastWalkTime = true, c.startTime
	}
	if request.needsScan = p.isScanDue(c.startTime); request.needsScan {
		request.startTime, p.unscannedStart, p.lastScanTime = p.unscannedStart, 0, c.startTime
	}
	if request.needsWalk || len(request.kernelObjects) > 0 {
		request.startTime = getEarliest(request.startTime, p.lastTickTime)
	}
	p.lastTickTime = c.startTime

	p.mutex.Lock()
	defer p.mutex.Unlock()
	// The time is read under the mutex, so that the timeline has every sample up to the time at which it takes the output.
	sampleTime := c.now()
	if isListUnchanged && p.history.getTail() == tail { // the list was checked after every packet up to sampleTime was read
		p.history.verifyTime = max(p.history.verifyTime, sampleTime)
	}
	p.unscannedSince, p.lastActiveTime = p.unscannedStart, max(p.lastActiveTime, p.lastTransferTime)
	p.requestInspection(request)
	p.publishSample(heads, hasChanged, sampleTime)
}

// adoptQueues starts to poll the queues that the inspector has found. It returns the last code object and the address of
// their list, as the inspector last saw them.
func (p *processPoller) adoptQueues(now event.Time) (tail *codeObject, loaderState uint64) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if len(p.queues) == 0 {
		p.lastSampleTime = now
	}
	for _, found := range p.discoveries {
		p.queues = append(p.queues, &polledQueue{ringReader: found.reader})
		if found.hasPackets {
			p.output.marks = append(p.output.marks, stateMark{found.reader.gpu, timeRange{found.reader.lastPollTime, now}, event.GPUUnknown})
		}
	}
	p.discoveries = nil
	return p.history.getTail(), p.loaderState
}

// pollQueues returns the heads of the queues that are not empty, and whether any index has changed.
func (p *processPoller) pollQueues(c *pollContext) (heads []head, hasChanged bool) {
	isBlocked := p.memory.IsBlocked(p.Process) // it can become false at any time, but not true
	for _, q := range p.queues {
		previousIndexes, queueHead, result := q.indexes, head{}, pollUnreadable
		if q.isDescriptorPolled {
			queueHead, result = q.poll(c, &p.unpublished)
		}
		if result == pollSucceeded {
			q.failureCount = 0
		} else {
			queueHead = head{queue: q.queue, readIndex: q.read, kind: headUnknown}
			p.handleFailure(q, result, isBlocked || p.memory.IsDegraded(p.Process))
		}
		if q.read != q.write || queueHead.kind != headNone {
			heads = append(heads, queueHead)
		}
		if (q.write > 0 || !q.isDescriptorPolled) && !slices.Contains(p.usedGPUs, q.gpu) {
			p.usedGPUs = append(p.usedGPUs, q.gpu)
		}
		hasChanged = hasChanged || q.indexes != previousIndexes || q.isClosed
	}
	if hasChanged {
		p.lastActiveTime = c.startTime
	}
	return heads, hasChanged
}

// handleFailure handles a poll of q that failed with result. isDegraded is set if a read can fail although q exists.
func (p *processPoller) handleFailure(q *polledQueue, result pollResult, isDegraded bool) {
	switch {
	case !q.isDescriptorPolled || result != pollReplaced && isDegraded:
	case result != pollCorrupt:
		q.isClosed = true
		p.markUnscanned(p.lastTickTime) // another queue may have replaced it
	default:
		if q.failureCount++; q.failureCount == maxSilentFailures {
			p.addNoticeOnce("has a corrupt queue at %#x, whose kernels are unknown", q.address)
		}
	}
}

// isTailUnchanged reports whether tail, which may be nil, is still the last code object in the list at loaderState. The loader
// appends, so no address has then been reused.
func (p *processPoller) isTailUnchanged(tail *codeObject, loaderState uint64) bool {
	if tail == nil {
		address, isConsistent := readFirstNodeAddress(p.read, loaderState)
		return isConsistent && address == 0
	}
	node, isSame := p.nodeBuffer.rereadNode(p.read, &tail.identity)
	return isSame && node.nextAddress == 0
}

// listNewKernelObjects returns the addresses in heads and in the unpublished dispatches that have not been requested.
func (p *processPoller) listNewKernelObjects(heads []head) (addresses []uint64) {
	previousAddress := uint64(0)
	addAddress := func(address uint64) {
		if address != previousAddress && address != 0 && !p.requestedAddresses[address] {
			p.requestedAddresses[address], addresses = true, append(addresses, address)
		}
		previousAddress = address
	}
	for i := range heads {
		addAddress(heads[i].kernelObject)
	}
	for i := range p.unpublished.dispatches {
		addAddress(p.unpublished.dispatches[i].kernelObject)
	}
	return addresses
}

// isScanDue reports whether the mappings should be scanned at now.
func (p *processPoller) isScanDue(now event.Time) bool {
	// Unlike the mappings, their total size is read without mmap_lock.
	size, _ := p.statm.ReadAt(p.statmBuffer[:], 0)
	digits, _, _ := bytes.Cut(p.statmBuffer[:size], []byte{' '})
	pageCount, _ := strconv.ParseUint(string(digits), 10, 64)
	if pageCount > p.pageCount {
		p.markUnscanned(now)
		p.lastActiveTime = now
	}
	p.pageCount = pageCount
	rescanTime := p.growthTime.Add(rescanDelay)
	isNeeded := p.unscannedStart != 0 || p.lastScanTime < rescanTime && rescanTime <= now || now.Sub(p.lastScanTime) > scanInterval
	return isNeeded && p.scanLimiter.Allow()
}

// markUnscanned records that a queue may have been created between the previous tick and now.
func (p *processPoller) markUnscanned(now event.Time) {
	p.growthTime, p.unscannedStart = now, getEarliest(p.unscannedStart, p.lastTickTime)
}

// requestInspection passes request to the inspector, if there is any. The caller must hold p.mutex.
func (p *process) requestInspection(request inspection) {
	if !request.needsScan && !request.needsWalk && len(request.kernelObjects) == 0 {
		return
	}
	p.requested.merge(request)
	select {
	case p.wakeInspector <- struct{}{}:
	default:
	}
}

// publishSample adds the sample at now with heads, and the unpublished packets, to the output. It removes the closed queues.
// The caller must hold p.mutex.
func (p *processPoller) publishSample(heads []head, hasChanged bool, now event.Time) {
	defer func() { p.unpublished, p.lastSampleTime = ringOutput{dispatches: p.unpublished.dispatches[:0]}, now }()
	if p.isEnded || len(p.queues) == 0 {
		return
	}
	p.output.appendOutput(&p.unpublished)
	if span := (timeRange{p.lastSampleTime, now}); len(p.output.samples) < maxPendingSamples {
		if hasChanged && now.Sub(span.start) > maxSampleSpan {
			span.start = now.Add(-samplePeriod)
			p.output.samples = append(p.output.samples, sample{span: timeRange{p.lastSampleTime, span.start}, usedGPUs: p.usedGPUs, isGap: true})
		}
		p.output.samples = append(p.output.samples, sample{span: span, heads: heads, usedGPUs: p.usedGPUs, isUnchanged: !hasChanged})
	}

	var closedQueues []queueStatus
	p.openQueues = p.openQueues[:0]
	p.queues = slices.DeleteFunc(p.queues, func(q *polledQueue) bool {
		if q.isClosed {
			closedQueues = append(closedQueues, q.getStatus())
		} else {
			p.openQueues = append(p.openQueues, q.getStatus())
		}
		return q.isClosed
	})
	if gapStart := p.closeQueues(closedQueues); gapStart != 0 {
		p.reportFinalGap(timeRange{gapStart, now})
	}
}

// appendOutput adds the dispatches and the loss of other to o. Beyond [maxPendingDispatches], dispatches are lost.
func (o *ringOutput) appendOutput(other *ringOutput) {
	addLoss(&o.lost, other.lost.Count, timeRange{other.lost.Start, other.lost.End})
	if len(o.dispatches) < maxPendingDispatches {
		o.dispatches = append(o.dispatches, other.dispatches...)
		return
	}
	for _, record := range other.dispatches {
		if record.isCounted {
			addLoss(&o.lost, 1, record.enqueueTime)
		}
	}
}
