package queues

import (
	"math"
	"slices"
	"sort"

	"github.com/roctap/roctap/event"
)

// markedSample is a sample with the evidence that has been added to it.
type markedSample struct {
	sample
	marks []gpuMark
	state event.GPUState // of all GPUs; set when the sample is emitted

	isHostBlocked      bool // see [Timeline.AddBlockingCall]
	hasUnexplainedWait bool // see [Timeline.AddSampledWait]
}

type gpuMark struct {
	gpu   optionalGPU
	state event.GPUState
}

// processTimeline is the timeline's state for one process.
type processTimeline struct {
	*Timeline
	sharedState *process
	id          event.ProcessID // zero until the process has an event

	// These are copies of the shared state at takeTime.
	takeTime       event.Time
	nodes          nodeTable
	incompleteTime event.Time

	spareOutput  processOutput // exchanged with the shared one, to reuse its slices
	samples      []markedSample
	emittedCount int        // the length of the prefix of samples that has been emitted
	unknownUntil event.Time // the end of the latest mark that also applies to samples that have yet to be taken
	lastUseTime  event.Time
	lost         event.Loss

	queues     []*dispatchQueue
	activities []*activityBuilder
	running    []runningKernel // scratch space for one sample
}

func (p *processTimeline) getStreamID() event.ProcessID {
	if p.id == 0 {
		p.id = p.defineProcess(p.sharedState.ID)
	}
	return p.id
}

// takeOutputUntil takes the shared output, unless every sample up to timestamp has been taken.
func (p *processTimeline) takeOutputUntil(timestamp event.Time) {
	if timestamp > p.takeTime {
		p.takeOutput()
	}
}

func (p *processTimeline) takeOutput() {
	sharedState, takenOutput := p.sharedState, &p.spareOutput
	sharedState.mutex.Lock()
	sharedState.output, *takenOutput = *takenOutput, sharedState.output
	sharedState.lastTransferTime = p.lastUseTime
	p.takeTime, p.nodes, p.incompleteTime = sharedState.now(), sharedState.nodes, sharedState.getIncompleteTime()
	sharedState.mutex.Unlock()

	for _, newSample := range takenOutput.samples {
		p.samples = append(p.samples, markedSample{sample: newSample})
		if newSample.span.end <= p.unknownUntil {
			p.samples[len(p.samples)-1].marks = []gpuMark{{state: event.GPUUnknown}}
		}
	}
	for _, mark := range takenOutput.marks {
		p.addMark(mark)
	}
	var destination *dispatchQueue
	for i := range takenOutput.dispatches {
		record := &takenOutput.dispatches[i]
		if destination == nil || destination.queue != record.queue {
			destination = p.getQueue(record.queue)
		}
		if len(destination.records) < maxPendingDispatches {
			destination.records = append(destination.records, attributedRecord{dispatchRecord: *record})
		} else if record.isCounted {
			addLoss(&p.lost, 1, record.enqueueTime)
		}
	}
	addLoss(&p.lost, takenOutput.lost.Count, timeRange{takenOutput.lost.Start, takenOutput.lost.End})
	for _, notice := range takenOutput.notices {
		notice.Process = p.getStreamID()
		p.output.Notices = append(p.output.Notices, notice)
	}
	*takenOutput = processOutput{ringOutput: ringOutput{dispatches: takenOutput.dispatches[:0]}, samples: takenOutput.samples[:0]}
}

// searchSample returns the index of the first sample that was taken at or after timestamp.
func (p *processTimeline) searchSample(timestamp event.Time) int {
	return sort.Search(len(p.samples), func(i int) bool { return p.samples[i].span.end >= timestamp })
}

// addMark adds mark to the samples that were taken within its span, and have not been emitted.
func (p *processTimeline) addMark(mark stateMark) {
	if mark.span.end <= mark.span.start {
		return
	}
	if !mark.gpu.Known {
		mark.state = event.GPUUnknown
	}
	if mark.span.end > p.takeTime {
		p.unknownUntil = max(p.unknownUntil, mark.span.end)
	}
	newMark := gpuMark{mark.gpu, mark.state}
	for i := max(p.searchSample(mark.span.start), p.emittedCount); i < len(p.samples) && p.samples[i].span.end < mark.span.end; i++ {
		if marked := &p.samples[i]; !slices.Contains(marked.marks, newMark) {
			marked.marks = append(marked.marks, newMark)
		}
	}
}

// combineStates returns whichever of a and b has the higher precedence.
func combineStates(a, b event.GPUState) event.GPUState {
	if states := event.GPUStates(); slices.Index(states, b) < slices.Index(states, a) {
		return b
	}
	return a
}

// computeState returns the state at s of the GPUs that isSelected accepts. running is the kernels at the heads of s.
func (s *markedSample) computeState(running []runningKernel, isSelected func(optionalGPU) bool) event.GPUState {
	if s.isGap {
		return event.GPUUnknown
	}
	state := event.GPUIdle
	if s.hasUnexplainedWait {
		state = event.GPUUnknown
	}
	for _, kernel := range running {
		if isSelected(kernel.gpu) {
			state = combineStates(state, kernel.state)
		} else if !kernel.gpu.Known {
			state = combineStates(state, event.GPUUnknown)
		}
	}
	hasBoundedCopy := false
	for _, mark := range s.marks {
		if mark.state == stateBoundedCopy {
			hasBoundedCopy = hasBoundedCopy || isSelected(mark.gpu)
		} else if isSelected(mark.gpu) || !mark.gpu.Known {
			state = combineStates(state, mark.state)
		}
	}
	if hasBoundedCopy {
		return s.resolveBoundedCopy(state)
	}
	return state
}

func isAnyGPU(optionalGPU) bool { return true }

// findState returns the state of all GPUs at the sample nearest to timestamp.
func (p *processTimeline) findState(timestamp event.Time) event.GPUState {
	index := p.searchSample(timestamp)
	switch {
	case index == len(p.samples):
		if index == 0 || timestamp.Sub(p.samples[index-1].span.end) > 2*idlePeriod {
			return event.GPUUnknown
		}
		index--
	case timestamp < p.samples[index].span.start:
		return event.GPUUnknown
	case index > 0 && !p.samples[index].isGap && !p.samples[index-1].isGap && timestamp-p.samples[index-1].span.end < p.samples[index].span.end-timestamp:
		index--
	}
	if index < p.emittedCount {
		return p.samples[index].state
	}
	return p.samples[index].computeState(p.listRunningKernels(&p.samples[index], false), isAnyGPU)
}

// emitUntil adds the samples that were taken before cutoffTime to the activities, with the dispatches that precede them.
func (p *processTimeline) emitUntil(cutoffTime event.Time) {
	var lastSample sample
	for ; p.emittedCount < len(p.samples) && p.samples[p.emittedCount].span.end < cutoffTime; p.emittedCount++ {
		lastSample = p.samples[p.emittedCount].sample
		p.emitSample(&p.samples[p.emittedCount])
	}
	if lastSample.span.end != 0 && !lastSample.isGap {
		p.dropRetiredRecords(lastSample.heads)
	}
	if cutoffTime == math.MaxInt64 {
		p.countDispatches(cutoffTime)
	}
	if p.lost.Count > 0 {
		p.lost.Kind, p.lost.Time = event.LostDispatches, max(p.takeTime, p.lost.End)
		p.output.Losses, p.lost = append(p.output.Losses, p.lost), event.Loss{}
	}
}

func (p *processTimeline) emitSample(currentSample *markedSample) {
	for _, gpu := range currentSample.usedGPUs {
		p.getActivity(gpu)
	}
	for _, mark := range currentSample.marks {
		if mark.state == event.GPUCopy || mark.state == stateBoundedCopy {
			p.getActivity(mark.gpu)
		}
	}
	running := p.listRunningKernels(currentSample, true)
	for _, builder := range p.activities {
		state := currentSample.computeState(running, func(gpu optionalGPU) bool { return gpu == builder.GPU })
		if builder.isComplete(currentSample.span.start, state) {
			p.flushActivity(builder)
		}
		builder.addSample(&currentSample.sample, state, running)
	}
	p.countDispatches(currentSample.span.end)
	currentSample.state, currentSample.heads, currentSample.marks = currentSample.computeState(running, isAnyGPU), nil, nil
}

// getActivity returns the builder for gpu, which is in use from then on.
func (p *processTimeline) getActivity(gpu optionalGPU) *activityBuilder {
	for _, builder := range p.activities {
		if builder.GPU == gpu {
			return builder
		}
	}
	p.activities = append(p.activities, newActivityBuilder(gpu))
	return p.activities[len(p.activities)-1]
}

func (p *processTimeline) flushActivity(builder *activityBuilder) {
	activity := builder.takeActivity()
	if activity.Process = p.getStreamID(); activity.Process != 0 && activity.Start != 0 {
		p.output.GPUActivities = append(p.output.GPUActivities, activity)
	}
}

func (p *processTimeline) flushActivities() {
	for _, builder := range p.activities {
		p.flushActivity(builder)
	}
}

// truncateSamples makes the samples that have not been emitted end no later than exitTime.
func (p *processTimeline) truncateSamples(exitTime event.Time) {
	index := max(p.searchSample(exitTime), p.emittedCount)
	if index < len(p.samples) && p.samples[index].span.start < exitTime {
		p.samples[index].span.end = exitTime
		index++
	}
	p.samples = p.samples[:index]
}

func (p *processTimeline) dropSamplesBefore(cutoffTime event.Time) {
	dropCount := min(p.searchSample(cutoffTime), p.emittedCount)
	p.samples, p.emittedCount = p.samples[dropCount:], p.emittedCount-dropCount
}
