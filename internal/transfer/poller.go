package transfer

import (
	"maps"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

const (
	// DrainInterval is the time between drains of the ring buffer while calls arrive, and so the longest delay of a first poll.
	DrainInterval = 2 * time.Millisecond

	minPollInterval = 330 * time.Microsecond
	// backoffDivisor divides the shortest time for which any polled copy has been pending, to give the poll interval.
	backoffDivisor = 128
	// timePerRead is the minimum poll interval for each signal read, which bounds the CPU usage.
	timePerRead = 40 * time.Microsecond
	// maxCompletionsPerPoll is how many copies of one [submissionQueue] a poll may find complete.
	maxCompletionsPerPoll = 16
	// readRetryTimeout is how long a signal is polled after its last successful read, or its submission.
	readRetryTimeout = 500 * time.Millisecond
)

// SignalPoller detects the completion of asynchronous HSA copies by reading their signals.
//
// Its owner repeats three steps: PollSignals, AddRecord for every record in the ring buffer, and CommitPoll. The
// runtime reuses signals, so a poll's result is valid only once the records have shown that the signal still belonged
// to the same copy.
type SignalPoller struct {
	// HasGapSince, if not nil, reports whether the copy probes of the process with a BPF id have been detached since start.
	HasGapSince func(process uint32, start event.Time) bool

	now           func() event.Time
	readMemory    func(process uint32, address uint64, buffer []byte) bool
	onObservation func(*Observation)

	queues          map[submissionQueueKey]submissionQueue
	bySignal        map[signalKey]*submission
	byThread        map[uint32]*submission // the latest submission of each TID
	clocks          map[clockKey]*gpuClock
	submissionCount int
	freeList        *submission
	lossCount       uint32

	backoffDeadline, rateLimitDeadline event.Time // the next poll is at the later of these
	lastReadTime                       event.Time // the end of the latest read; cached, since reading the clock is a system call
	hasUncommittedPoll                 bool
	readCount                          int
	signalBuffer                       [1 << pageBits / signalSize]signalObject
	observation                        Observation
}

// submissionQueue is a linked list of the submissions of one thread to one stream between two agents. Only the oldest
// pending one is polled.
type submissionQueue struct {
	head, tail *submission
	longCount  int // of the submissions that are not short
}

type submissionQueueKey struct {
	tid    uint32
	agents uint32
	stream uint64
}

type signalKey struct{ process, address uint64 }

type clockKey struct{ process, node uint32 }

// NewSignalPoller returns a SignalPoller that gets the time from now, and reads the process with a BPF id through
// readMemory. It passes each result to onObservation, which must not retain it.
func NewSignalPoller(now func() event.Time, readMemory func(process uint32, address uint64, buffer []byte) bool,
	onObservation func(*Observation),
) *SignalPoller {
	return &SignalPoller{
		now: now, readMemory: readMemory, onObservation: onObservation,
		queues: map[submissionQueueKey]submissionQueue{}, bySignal: map[signalKey]*submission{},
		byThread: map[uint32]*submission{}, clocks: map[clockKey]*gpuClock{},
	}
}

// AddRecord processes the next record in the ring buffer. Any observation that it causes is of an earlier record, and
// must be delivered before record.
func (p *SignalPoller) AddRecord(record *probe.Call) {
	p.lossCount = record.LossCount
	if record.PayloadKind != probe.PayloadCopy {
		return
	}
	if record.Copy.IsComplete {
		if s := p.byThread[record.Thread.Tid]; s != nil && s.copyID == record.Start {
			s.acceptTicksAtReturn(getSignalState(record))
			p.markComplete(s, event.Time(record.End), getSignalState(record))
		}
	}
	if record.Copy.Submission.Signal == 0 {
		return
	}
	key := signalKey{uint64(record.Header.Process), record.Copy.Submission.Signal}
	if s := p.bySignal[key]; s != nil {
		// A signal that is shared by several copies has an initial value above 1.
		if s.initialState.value == 1 && record.Copy.Submission.State.Value == 1 && event.Time(record.Start) > s.submitTime {
			s.lastBlockedTime, s.lastPendingTime = 0, 0 // these polls may have read the new use
			p.markComplete(s, event.Time(record.Start), getSignalState(record))
		} else {
			s.initialState.value = max(s.initialState.value, 2)
		}
	}
	if isPolled(record) {
		p.addSubmission(record, key)
	}
}

func (p *SignalPoller) addSubmission(record *probe.Call, key signalKey) {
	if p.submissionCount == maxTrackedCopies {
		p.ExpireAll()
	}
	s := p.freeList
	if s == nil {
		s = new(submission)
	}
	p.freeList = s.next
	p.submissionCount++

	*s = newSubmission(record)
	p.bySignal[key], p.byThread[s.queueKey.tid] = s, s
	queue := p.queues[s.queueKey]
	if queue.head == nil || !s.isShort && queue.longCount == 0 {
		p.backoffDeadline = min(p.backoffDeadline, s.submitTime)
	}
	if queue.head == nil {
		queue.head = s
	} else {
		queue.tail.next = s
	}
	if queue.tail = s; !s.isShort {
		queue.longCount++
	}
	p.queues[s.queueKey] = queue
}

// NextPollTime returns the time from which [SignalPoller.PollSignals] reads signals. It is valid only if hasPending is
// true.
func (p *SignalPoller) NextPollTime() (_ event.Time, hasPending bool) {
	return max(p.backoffDeadline, p.rateLimitDeadline), p.submissionCount > 0
}

// PollSignals reads the oldest pending signal of each queue, unless it is before [SignalPoller.NextPollTime].
func (p *SignalPoller) PollSignals() {
	pollTime, hasPending := p.NextPollTime()
	if !hasPending {
		return
	}
	now, interval := p.now(), MaxTrackingTime/backoffDivisor
	if now < pollTime {
		return
	}
	p.readCount, p.hasUncommittedPoll, p.lastReadTime = 0, true, now
	for _, queue := range p.queues {
		s, pendingSince := queue.head, event.Time(0)
		if queue.longCount == 0 && now.Sub(s.submitTime) < 2*DrainInterval {
			p.pollSignalPage(s)
		}
		for completionCount := 0; s != nil && completionCount < maxCompletionsPerPoll; s, completionCount = s.next,
			completionCount+1 {
			if pendingSince = max(pendingSince, s.submitTime, s.readyTime); s.completeTime == 0 && !p.pollSignal(s) {
				break
			}
			pendingSince = now
		}
		if queue.longCount == 0 && (s == nil || s.isOnSchedule(now)) {
			interval = min(interval, DrainInterval)
		} else {
			interval = min(interval, now.Sub(pendingSince)/backoffDivisor)
		}
	}
	p.backoffDeadline = now.Add(interval)
	p.rateLimitDeadline = now.Add(max(minPollInterval, time.Duration(p.readCount)*timePerRead))
}

// pollSignal reads the signal of s, and reports whether s is now complete or untracked.
func (p *SignalPoller) pollSignal(s *submission) bool {
	pollStart := p.lastReadTime
	isBlocked := p.pollDependency(s)
	state, result := p.readSignal(s.process, s.signal)
	p.lastReadTime = p.now()
	switch {
	case result == readFailed:
		if pollStart.Sub(max(s.submitTime, s.lastReadTime)) > readRetryTimeout {
			s.completeTime = untracked
		}
	case result == signalValid && state.value <= 0:
		s.completeTime = p.lastReadTime
		s.setFinalState(state)
	case result == signalInvalid || pollStart.Sub(s.submitTime) > MaxTrackingTime:
		s.completeTime = untracked
	default:
		s.addPendingPoll(pollStart, state, isBlocked)
	}
	return s.completeTime != 0
}

// pollDependency reads the signal that s waits for, and reports whether it was seen pending.
func (p *SignalPoller) pollDependency(s *submission) (isPending bool) {
	if s.dependency == 0 || s.dependency == probe.Unreadable {
		return false
	}
	state, result := p.readSignal(s.process, s.dependency)
	switch {
	case result == signalInvalid:
		s.dependency = probe.Unreadable
	case result == signalValid && state.value <= 0:
		s.dependency, s.readyTime = 0, p.lastReadTime
	}
	return result == signalValid && state.value > 0
}

// CommitPoll emits the observations of the copies that the latest poll found complete.
func (p *SignalPoller) CommitPoll() {
	if !p.hasUncommittedPoll {
		return
	}
	p.hasUncommittedPoll = false
	for key, queue := range p.queues {
		p.popFinished(key, queue)
	}
}

// ExpireAll emits an observation of unknown timing for each pending copy. The poller remains usable.
func (p *SignalPoller) ExpireAll() { p.expireSubmissions(func(uint32) bool { return true }) }

// RemoveProcesses expires the pending copies of each process for which hasEnded is true, and deletes its clocks.
func (p *SignalPoller) RemoveProcesses(hasEnded func(process uint32) bool) {
	p.expireSubmissions(hasEnded)
	maps.DeleteFunc(p.clocks, func(key clockKey, _ *gpuClock) bool { return hasEnded(key.process) })
}

func (p *SignalPoller) expireSubmissions(shouldExpire func(process uint32) bool) {
	for key, queue := range p.queues {
		for s := queue.head; s != nil; s = s.next {
			if s.completeTime == 0 && shouldExpire(s.process) {
				s.completeTime = untracked
			}
		}
		p.popFinished(key, queue)
	}
}

// markComplete applies a record that shows s to have been complete by completeTime, with its signal in state.
func (p *SignalPoller) markComplete(s *submission, completeTime event.Time, state signalState) {
	if s.completeTime <= 0 || s.completeTime > completeTime {
		s.completeTime = completeTime
	}
	s.setFinalState(state)
	queue := p.queues[s.queueKey]
	if !s.isOrdered {
		p.emitObservation(s)
	} else {
		for predecessor := queue.head; predecessor != s; predecessor = predecessor.next {
			if predecessor.completeTime <= 0 {
				predecessor.completeTime = s.completeTime
			}
		}
	}
	p.popFinished(s.queueKey, queue)
}

// popFinished emits and frees the complete or untracked submissions at the head of queue, and stores queue at key.
func (p *SignalPoller) popFinished(key submissionQueueKey, queue submissionQueue) {
	for queue.head != nil && queue.head.completeTime != 0 {
		s := queue.head
		p.emitObservation(s)
		if queue.head = s.next; queue.head != nil && queue.head.isOrdered && s.isOrdered && !p.hasLossSince(s) {
			queue.head.lastBlockedTime = max(queue.head.lastBlockedTime, s.lastPendingTime, s.lastBlockedTime)
			queue.head.readyTime = max(queue.head.readyTime, s.completeTime)
		}
		if !s.isShort {
			queue.longCount--
		}
		s.next, p.freeList = p.freeList, s
		p.submissionCount--
	}
	if queue.head == nil {
		delete(p.queues, key)
	} else {
		p.queues[key] = queue
	}
}

func (p *SignalPoller) emitObservation(s *submission) {
	if s.isReported {
		return
	}
	s.isReported = true
	if key := (signalKey{uint64(s.process), s.signal}); p.bySignal[key] == s {
		delete(p.bySignal, key)
	}
	if p.byThread[s.queueKey.tid] == s {
		delete(p.byThread, s.queueKey.tid)
	}
	observation := &p.observation
	*observation = Observation{Header: probe.Header{Kind: RecordObservation, Process: s.process}, TID: s.queueKey.tid,
		copyID: s.copyID}
	observation.start, observation.end, observation.timing = p.computeInterval(s)
	observation.EngineUse = s.getEngineUse(observation.start, observation.end, observation.timing, p.now)
	p.onObservation(observation)
}
