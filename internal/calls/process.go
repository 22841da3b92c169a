package calls

import (
	"slices"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/transfer"
)

// Process is the state that a [Dispatcher] keeps for one process.
type Process struct {
	// ReadConstant returns up to maxSize bytes of the process's read-only data at address, or nil. The caller sets it.
	ReadConstant func(address uint64, maxSize int, timestamp event.Time) []byte

	id      event.ProcessID
	copies  *transfer.Process
	groups  groupState
	windows []weightedWindow // in order of time

	streams        map[streamKey]*streamPosition
	events         map[uint64]recordedEvent // by hipEvent_t
	sizeAfterPrune int                      // of streams and events together
	communicators  map[uint64]*communicator // by ncclComm_t

	allocations    allocationTable
	ranges         processRanges
	doorbellStores map[uint64]*queueStores // by queue id

	lossCount      uint32   // in its latest record
	emittedNotices []string // the text of each
}

// Thread is the state that a [Dispatcher] keeps for one thread.
type Thread struct {
	// ID is the id in the thread's events. The caller sets it, and changes it when it defines the thread again.
	ID event.ThreadID

	process     *Process
	copies      *transfer.Thread
	lossCount   uint32 // in its latest record
	shortWaits  []event.ShortWaits
	ranges      threadRanges
	poolRequest poolRequest

	// The record of a nested call precedes those of the enclosing calls, and identifies each by its start time.
	runtimeCall, collectiveCall enclosingCall
}

// NewProcess returns the state for the process id. listRenderNodes is called rarely, and may block.
func (d *Dispatcher) NewProcess(id event.ProcessID, groups GroupSwitch, listRenderNodes transfer.RenderNodeLister) *Process {
	process := &Process{
		id: id, groups: groupState{GroupSwitch: groups}, copies: d.correlator.NewProcess(listRenderNodes),
		streams: map[streamKey]*streamPosition{}, events: map[uint64]recordedEvent{}, communicators: map[uint64]*communicator{},
		doorbellStores: map[uint64]*queueStores{},
		ranges:         processRanges{startedRanges: map[processRangeKey]*openRange{}, threads: map[*Thread]bool{}},
	}
	d.processes = append(d.processes, process)
	return process
}

// NewThread returns the state for a new thread of the process.
func (p *Process) NewThread() *Thread { return &Thread{process: p, copies: p.copies.NewThread()} }

// invalidateAfterLoss discards the state that a record lost before record may have invalidated. It reports whether
// any record has been lost since the previous one of thread.
func (d *Dispatcher) invalidateAfterLoss(thread *Thread, record *probe.Call) (followsLoss bool) {
	if followsLoss = thread.lossCount != record.LossCount; followsLoss {
		thread.lossCount = record.LossCount
		thread.copies.HandleLoss(record)
	}
	if process := thread.process; process.lossCount != record.LossCount {
		process.lossCount = record.LossCount
		for _, stream := range process.streams {
			if stream.isCapturing() {
				d.addNoticeOnce(process, record, "",
					"calls were lost during a graph capture; those that it captured may have been counted as copies")
			}
		}
		process.streams, process.events = map[streamKey]*streamPosition{}, map[uint64]recordedEvent{}
		clear(process.communicators)
		process.groups.openCaptureCount, process.groups.partialCapture = 0, nil
		process.copies.HandleLoss()
	}
	return followsLoss
}

// addNoticeOnce emits a notice of kind with noticeText at the start of record, unless process has had one with the same text.
func (d *Dispatcher) addNoticeOnce(process *Process, record *probe.Call, kind event.NoticeKind, noticeText string) {
	d.addNoticeOnceAt(process, event.Time(record.Start), kind, noticeText)
}

func (d *Dispatcher) addNoticeOnceAt(process *Process, noticeTime event.Time, kind event.NoticeKind, noticeText string) {
	if !slices.Contains(process.emittedNotices, noticeText) {
		process.emittedNotices = append(process.emittedNotices, noticeText)
		d.output.Notices = append(d.output.Notices, event.Notice{Time: noticeTime, Process: process.id, Kind: kind, Text: noticeText})
	}
}
