package queues

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/target"
)

// These bound the memory of a process whose consumer has stalled. Further dispatches are lost, and further time is unknown.
const (
	maxPendingDispatches = 1 << 19
	maxPendingSamples    = 1 << 15
)

// sample is the state of all queues of a process at the end of span, which it represents.
type sample struct {
	span        timeRange
	heads       []head        // of the queues that are not empty
	usedGPUs    []optionalGPU // those with a queue that has ever had a packet
	isGap       bool          // the queues were not read often enough to estimate their state
	isUnchanged bool          // no index of a queue changed within span
}

// stateMark is evidence from outside the samples that gpu was in state throughout span. An unknown gpu may be any.
type stateMark struct {
	gpu   optionalGPU
	span  timeRange
	state event.GPUState
}

// queueStatus is what is needed to close a queue whose memory is gone.
type queueStatus struct {
	queue                   *queue
	writeIndex, unreadCount uint64
	lastPollTime            event.Time
}

// processOutput is the results that the [Timeline] has yet to take.
type processOutput struct {
	ringOutput
	samples []sample
	marks   []stateMark
	notices []event.Notice
}

// discovery is a queue that the inspector has found, and the sampler has yet to poll.
type discovery struct {
	reader     *ringReader
	hasPackets bool // it was used before it was found
}

// inspection is work for the inspector.
type inspection struct {
	needsScan     bool     // of the mappings, for queues
	needsWalk     bool     // of the list of code objects
	kernelObjects []uint64 // addresses to find symbols for
	// startTime is the time from which samples or names may be incomplete until the work is done, or zero.
	startTime event.Time
}

// merge adds the work in other to i.
func (i *inspection) merge(other inspection) {
	i.needsScan, i.needsWalk = i.needsScan || other.needsScan, i.needsWalk || other.needsWalk
	i.kernelObjects = append(i.kernelObjects, other.kernelObjects[:min(len(other.kernelObjects), maxAddressCount-len(i.kernelObjects))]...)
	i.startTime = getEarliest(i.startTime, other.startTime)
}

// getEarliest returns the earliest of times that is not zero, or zero.
func getEarliest(times ...event.Time) (earliest event.Time) {
	for _, candidate := range times {
		if earliest == 0 || candidate != 0 && candidate < earliest {
			earliest = candidate
		}
	}
	return earliest
}

// process is the state that the sampler, the inspector and the timeline share for one target.
type process struct {
	*target.Process
	now                func() event.Time
	wakeInspector      chan struct{}
	wasRunningAtAttach bool

	mutex         sync.Mutex // guards the fields below, and is never held during a read of the target
	isEnded       bool
	output        processOutput
	openQueues    []queueStatus
	discoveries   []discovery
	nodes         nodeTable
	loaderState   uint64 // zero until it is found
	history       loadHistory
	noticeFormats []string

	requested        inspection // not yet taken by the inspector
	inspectedSince   event.Time // the startTime of the inspection in progress, or zero
	unscannedSince   event.Time // when the address space grew without a scan being requested since, or zero
	lastTransferTime event.Time
}

func newProcess(targetProcess *target.Process) *process {
	return &process{Process: targetProcess, now: ktime.Now, wakeInspector: make(chan struct{}, 1)}
}

// getIncompleteTime returns the time from which the inspector may still add to the results, or zero. The caller must hold
// p.mutex.
func (p *process) getIncompleteTime() event.Time {
	return getEarliest(p.requested.startTime, p.inspectedSince, p.unscannedSince)
}

// isInspecting reports whether the inspector has work on which the results depend.
func (p *process) isInspecting() bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.requested.startTime != 0 || p.inspectedSince != 0
}

// addNoticeOnce adds a notice whose text is format applied to arguments, unless p has had one with the same format.
func (p *process) addNoticeOnce(format string, arguments ...any) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if !slices.Contains(p.noticeFormats, format) {
		p.noticeFormats = append(p.noticeFormats, format)
		p.appendNotice(event.Notice{Time: p.now(), Text: fmt.Sprintf(format, arguments...)})
	}
}

// reportMissedDispatches adds a notice with description that dispatches within span may be missing. The caller must hold
// p.mutex.
func (p *process) reportMissedDispatches(span timeRange, description string) {
	p.appendNotice(event.Notice{Kind: event.NoticeMissedDispatches, Start: span.start, Time: span.end, Text: description})
}

// reportFinalGap is reportMissedDispatches for queues that were last read at the start of span, and were gone at its end.
func (p *process) reportFinalGap(span timeRange) {
	p.reportMissedDispatches(span, fmt.Sprintf("exited or destroyed a queue within %v of the last read; any kernels that it "+
		"launched in that time are not counted", span.end.Sub(span.start).Truncate(time.Millisecond)+time.Millisecond))
}

func (p *process) appendNotice(notice event.Notice) {
	notice.PID, notice.Text = p.PID, fmt.Sprintf("process %d %s", p.PID, notice.Text)
	p.output.notices = append(p.output.notices, notice)
}

// closeQueues counts the packets that queues have reserved, and that were never shown to be written, as unknown dispatches.
// It returns the time from which the queues may have had packets that were never seen, or zero. The caller
// must hold p.mutex.
func (p *process) closeQueues(queues []queueStatus) (gapStart event.Time) {
	for _, status := range queues {
		for index := status.writeIndex - status.unreadCount; index < status.writeIndex; index++ {
			p.output.dispatches = append(p.output.dispatches, dispatchRecord{
				queue: status.queue, index: index, enqueueTime: timeRange{0, status.lastPollTime}, isCounted: true,
			})
		}
		if status.queue.isRingPolled {
			gapStart = getEarliest(gapStart, status.lastPollTime)
		}
	}
	return gapStart
}

// end closes the queues of p, and discards all later results. exitTime is zero if the process is still running. The caller
// must hold p.mutex.
func (p *process) end(exitTime event.Time) {
	gapStart := p.closeQueues(p.openQueues)
	if len(p.openQueues) > 0 {
		gapStart = getEarliest(gapStart, p.unscannedSince)
	}
	for _, found := range p.discoveries {
		gapStart = getEarliest(gapStart, found.reader.lastPollTime)
	}
	if gapStart != 0 && gapStart < exitTime {
		p.reportFinalGap(timeRange{gapStart, exitTime})
	}
	p.isEnded, p.openQueues, p.discoveries = true, nil, nil
}
