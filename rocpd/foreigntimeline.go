package rocpd

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
)

// A file's time is divided into at most maxIntervalCount intervals of GPU activity, of at least minIntervalLength each.
const (
	maxIntervalCount  = 4096
	minIntervalLength = time.Millisecond
)

// A gpuTimeline divides one process's time on one GPU among the states. It starts with the first kernel or transfer, as a live
// timeline starts with the first queue, and ends with the process's last operation or call.
type gpuTimeline struct {
	process        *foreignProcess
	intervalLength time.Duration
	gapState       event.GPUState
	activity       event.GPUActivity    // the current interval; its End is the time up to which it is complete
	kernelIndexes  map[event.Kernel]int // into activity.Kernels
	operations     []gpuOperation       // those that are running, in order of end
}

type gpuOperation struct {
	end      event.Time
	state    event.GPUState
	isKernel bool
	kernel   event.Kernel
}

// findOrAddTimeline returns the timeline of process on gpu, advanced to now.
func (r *foreignReplay) findOrAddTimeline(process *foreignProcess, gpu event.Maybe[agents.ID], now event.Time) *gpuTimeline {
	timeline := process.timelines[gpu]
	if timeline == nil {
		timeline = &gpuTimeline{
			process: process, intervalLength: max(r.end.Sub(r.start)/maxIntervalCount+1, minIntervalLength), kernelIndexes: map[event.Kernel]int{},
			activity: event.GPUActivity{Process: process.id, GPU: gpu, Start: now, End: now, IsMeasured: true},
		}
		if r.isGapIdle {
			timeline.gapState = event.GPUIdle
		}
		process.timelines[gpu], r.timelines = timeline, append(r.timelines, timeline)
	}
	timeline.advance(now, &r.batch)
	return timeline
}

func (r *foreignReplay) readDispatch(row *foreignRow) {
	process := r.processes[row.ownerRow]
	if process == nil {
		return
	}
	kernel, found := r.kernels[row.relatedRow]
	if !found {
		kernel, _ = r.db.queryKernel(row.relatedRow)
		// Older releases of rocprofiler-systems demangle the descriptor's name.
		kernel.Name = strings.TrimSuffix(strings.TrimSuffix(cmp.Or(kernel.Name, kernel.Symbol), " [clone .kd]"), descriptorSuffix)
		kernel.State = event.ClassifyKernel(kernel.Name)
		r.kernels.put(row.relatedRow, kernel)
	}
	timeline := r.findOrAddTimeline(process, r.findGPU(row.src.agentRow), row.start)
	timeline.addOperation(gpuOperation{end: row.end, state: kernel.State, isKernel: true, kernel: kernel})
	timeline.findOrAddKernel(kernel).Dispatches++
	r.readRowCounts.dispatches++
}

// readTransfer adds a memory copy to the timeline of its source GPU, or else of its destination GPU.
func (r *foreignReplay) readTransfer(row *foreignRow) {
	process, gpu := r.processes[row.ownerRow], cmp.Or(r.findGPU(row.src.agentRow), r.findGPU(row.dst.agentRow))
	if process != nil && gpu.Known {
		r.findOrAddTimeline(process, gpu, row.start).addOperation(gpuOperation{end: row.end, state: event.GPUCopy})
	}
}

// markUntracedTransfer makes the GPUs of process unknown rather than idle during the copy call of row, if transfers have no rows.
func (r *foreignReplay) markUntracedTransfer(process *foreignProcess, row *foreignRow) {
	if r.hasCopyRows {
		return
	}
	for _, timeline := range r.timelines {
		if timeline.process == process {
			timeline.advance(row.start, &r.batch)
			timeline.addOperation(gpuOperation{end: row.end, state: event.GPUUnknown})
		}
	}
}

// advanceTimelines emits the intervals that end by now, and by the last known activity of their process. If now is
// endOfRows, it also emits the last interval of each timeline.
func (r *foreignReplay) advanceTimelines(now event.Time) {
	for _, timeline := range r.timelines {
		lastActivity := timeline.process.lastCallEnd
		if operationCount := len(timeline.operations); operationCount > 0 {
			lastActivity = max(lastActivity, timeline.operations[operationCount-1].end)
		}
		timeline.advance(min(now, lastActivity), &r.batch)
		if now == endOfRows {
			timeline.emitInterval(&r.batch)
		}
	}
}

// maxRunningOperations bounds the length of [gpuTimeline.operations]. It far exceeds the number of a GPU's queues and engines.
const maxRunningOperations = 1024

func (t *gpuTimeline) addOperation(operation gpuOperation) {
	index, _ := slices.BinarySearchFunc(t.operations, operation.end, func(runningOperation gpuOperation, end event.Time) int { return cmp.Compare(runningOperation.end, end) })
	if t.operations = slices.Insert(t.operations, index, operation); len(t.operations) > maxRunningOperations {
		t.operations = slices.Delete(t.operations, 0, 1) // those that end later cover its time
	}
}

// findOrAddKernel returns the entry of kernel in the current interval, and adds it if it is missing.
func (t *gpuTimeline) findOrAddKernel(kernel event.Kernel) *event.KernelActivity {
	index, found := t.kernelIndexes[kernel]
	if !found {
		index = len(t.activity.Kernels)
		t.kernelIndexes[kernel], t.activity.Kernels = index, append(t.activity.Kernels, event.KernelActivity{Kernel: kernel})
	}
	return &t.activity.Kernels[index]
}

// advance accounts for the time up to now, and appends each completed interval to batch.
func (t *gpuTimeline) advance(now event.Time, batch *event.Batch) {
	for activity := &t.activity; activity.End < now; {
		t.operations = slices.DeleteFunc(t.operations, func(runningOperation gpuOperation) bool { return runningOperation.end <= activity.End })
		duration := min(now.Sub(activity.End), t.intervalLength-activity.End.Sub(activity.Start))
		if len(t.operations) > 0 {
			duration = min(duration, t.operations[0].end.Sub(activity.End))
		}
		t.addTime(duration)
		if activity.End.Sub(activity.Start) == t.intervalLength {
			t.emitInterval(batch)
		}
	}
}

// addTime extends the current interval by duration, in which the running operations do not change.
func (t *gpuTimeline) addTime(duration time.Duration) {
	states, state := event.GPUStates(), t.gapState
	var kernelCount time.Duration
	for _, operation := range t.operations {
		if slices.Index(states, operation.state) < slices.Index(states, state) {
			state = operation.state
		}
		if operation.isKernel {
			kernelCount++
		}
	}
	remainingTime := duration
	for _, operation := range t.operations {
		if operation.isKernel {
			share := remainingTime / kernelCount
			t.findOrAddKernel(operation.kernel).Time += share
			remainingTime, kernelCount = remainingTime-share, kernelCount-1
		}
	}
	t.activity.Times.Add(state, duration)
	t.activity.End = t.activity.End.Add(duration)
}

func (t *gpuTimeline) emitInterval(batch *event.Batch) {
	activity := &t.activity
	if activity.End > activity.Start || len(activity.Kernels) > 0 {
		batch.GPUActivities = append(batch.GPUActivities, *activity)
	}
	activity.Start, activity.Times, activity.Kernels = activity.End, event.GPUTimes{}, nil
	clear(t.kernelIndexes)
}
