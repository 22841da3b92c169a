package report

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// LiveProcess is a process that ran during a frame.
type LiveProcess struct {
	PID             int                `json:"pid"`
	Name            string             `json:"name"`
	Title           string             `json:"title"` // see [Process]
	Rank            string             `json:"rank,omitempty"`
	GPUs            []int              `json:"gpus,omitempty"`
	CopiesPerSecond float64            `json:"copies_per_second"`
	BytesPerSecond  map[string]float64 `json:"bytes_per_second"` // by direction
	Blocked         float64            `json:"blocked_share"`    // the fraction of the interval in which a thread was in a traced call
	GPUTime         SampledTimes       `json:"gpu_time"`         // of its busiest GPU, in the frame's interval
	TopKernel       string             `json:"top_kernel,omitempty"`
	// RatesAreEstimates is set if it exceeded the overhead budget in the frame's interval.
	RatesAreEstimates bool `json:"rates_are_estimates,omitzero"`

	bytes     uint64
	hostRows  []hostRow
	hostTimes SampledTimes
}

// processSnapshot is a process's totals at the previous frame.
type processSnapshot struct {
	copies         [numDirections]CopyTotals
	blocked        time.Duration
	gpuTimes       map[*gpuTimeline]SampledTimes
	primarySamples map[*siteUsage]SampledTimes
}

// advanceProcess returns the rates of p over interval, and stores its totals as the baseline of the next frame.
func (l *Live) advanceProcess(p *process, interval time.Duration) LiveProcess {
	row := LiveProcess{PID: p.PID, Name: p.Name, Title: p.title, Rank: p.Rank, GPUs: p.listGPUIndexes(), BytesPerSecond: map[string]float64{}}
	row.RatesAreEstimates, p.hasRecentEstimates = p.hasRecentEstimates, p.isWindowed
	snapshot := l.previousProcesses[p]
	if snapshot == nil {
		snapshot = &processSnapshot{gpuTimes: map[*gpuTimeline]SampledTimes{}, primarySamples: map[*siteUsage]SampledTimes{}}
		l.previousProcesses[p] = snapshot
	}
	for d, totals := range p.copies {
		increase := totals.subtract(snapshot.copies[d])
		row.CopiesPerSecond += computeRate(increase.Copies, interval)
		row.BytesPerSecond[direction(d).String()] = computeRate(increase.Bytes, interval)
		row.bytes += increase.Bytes
	}
	blocked := p.blockedUnion.length + p.shortWaitTime.Blocked()
	row.Blocked = min(computeRatio(blocked-snapshot.blocked, interval), 1)
	snapshot.copies, snapshot.blocked = p.copies, blocked

	for _, timeline := range p.timelines {
		increase := timeline.times.subtract(snapshot.gpuTimes[timeline])
		if snapshot.gpuTimes[timeline] = timeline.times; row.GPUTime.Total() == 0 || increase.computeBusyTime() > row.GPUTime.computeBusyTime() {
			row.GPUTime = increase
		}
	}
	if names := slices.Sorted(maps.Keys(p.recentKernelTimes)); len(names) > 0 {
		row.TopKernel = slices.MaxFunc(names, func(a, b string) int { return cmp.Compare(p.recentKernelTimes[a], p.recentKernelTimes[b]) })
		clear(p.recentKernelTimes)
	}
	if len(p.timelines) > 0 || p.callCount > 0 {
		row.addHostRows(p, snapshot)
	}
	return row
}

// addHostRows sets row.hostRows and row.hostTimes from the primary samples that p has had since snapshot, and updates snapshot.
func (row *LiveProcess) addHostRows(p *process, snapshot *processSnapshot) {
	for _, usage := range p.usages {
		if increase := usage.primarySamples.subtract(snapshot.primarySamples[usage]); increase.Samples > 0 {
			snapshot.primarySamples[usage] = usage.primarySamples
			row.hostRows = append(row.hostRows, newSampledHostRow(usage, increase))
			row.hostTimes.add(increase)
		}
	}
}
