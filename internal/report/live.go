package report

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/smi"
)

// Live is a [Report] that is safe to query while another goroutine calls Consume, so a slow terminal does not block the
// stream.
type Live struct {
	mutex           sync.Mutex
	report          *Report
	exitedProcesses []*process // since the last frame

	// The values at the previous frame.
	previousProcesses map[*process]*processSnapshot
	previousGPUs      map[*gpu]GPU
	previousTotal     CopyTotals
	missingCount      uint64        // of gaps, lost or uncounted calls, and graph launches
	elapsed           time.Duration // stream time, from the watermark
	wallElapsed       time.Duration // wall-clock time, the sum of the intervals
}

// maxEmitDelay is the longest time for which a tracer buffers a copy while it waits for the completion.
const maxEmitDelay = time.Second

// NewLive returns an empty report of one stream.
func NewLive() *Live {
	l := &Live{report: New(), previousProcesses: map[*process]*processSnapshot{}, previousGPUs: map[*gpu]GPU{}}
	l.report.onExit = l.retainExitedProcess
	return l
}

// Consume is [Report.Consume].
func (l *Live) Consume(batch *event.Batch) error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.report.Consume(batch)
}

// retainExitedProcess keeps p for one more frame; otherwise a short-lived process would appear in none.
func (l *Live) retainExitedProcess(p *process) {
	const maxRetainedProcesses = 100
	if p.isActive() && len(l.exitedProcesses) < maxRetainedProcesses {
		l.exitedProcesses = append(l.exitedProcesses, p)
	}
}

// Result is [Report.Result].
func (l *Live) Result() *Result {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.report.Result()
}

// Frame is the rates since the previous frame and the totals since the start. A call counts in the frame in which it is
// emitted.
type Frame struct {
	Elapsed         time.Duration `json:"elapsed_ns"`
	Total           CopyTotals    `json:"total"`
	LowerBounds     bool          `json:"totals_are_lower_bounds"` // see [Coverage]
	LostCalls       uint64        `json:"lost_calls"`
	CopiesPerSecond float64       `json:"copies_per_second"`
	BytesPerSecond  float64       `json:"bytes_per_second"`
	// RatesAreLowerBounds is set if copies may be missing from this frame's interval.
	RatesAreLowerBounds bool          `json:"rates_are_lower_bounds"`
	Processes           []LiveProcess `json:"processes"`
	GPUs                []LiveGPU     `json:"gpus"`
	Sites               []HostSite    `json:"sites"`             // where the host was in this frame's interval, as in [HostTime]
	HostSamples         uint64        `json:"host_samples"`      // the number of wall-clock samples from which Sites is estimated
	Notices             []Notice      `json:"notices,omitempty"` // the most recent notices

	HasEstimates      bool    `json:"totals_are_estimates,omitzero"` // see [Coverage]
	RatesAreEstimates bool    `json:"rates_are_estimates,omitzero"`  // of at least one process
	Slowdown          float64 `json:"estimated_slowdown,omitzero"`   // see [Coverage]

	// IsPremature is set if the rates are too low: the tracer is buffering copies, and no copies from an earlier interval
	// compensate for them.
	IsPremature bool `json:"-"`
}

// LiveGPU is the state of one GPU in a frame.
type LiveGPU struct {
	Index        int                `json:"index"`
	InPerSecond  float64            `json:"bytes_in_per_second"`
	OutPerSecond float64            `json:"bytes_out_per_second"`
	Metrics      map[string]float64 `json:"metrics"` // the latest readings, keyed by the metric names of package smi
}

// Frame returns the next frame. interval is the time since the previous frame.
func (l *Live) Frame(interval time.Duration) *Frame {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.buildFrame(interval)
}

// LastFrame is [Live.Frame] for a stream that has ended, and has therefore flushed its buffered copies.
func (l *Live) LastFrame(interval time.Duration) *Frame {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	streamInterval := l.report.now.Sub(l.report.start) - l.elapsed
	return l.buildFrame(min(max(streamInterval, interval), interval+maxEmitDelay))
}

func (l *Live) buildFrame(interval time.Duration) *Frame {
	r := l.report
	f := &Frame{Elapsed: r.now.Sub(r.start), Processes: []LiveProcess{}, GPUs: []LiveGPU{}, Sites: []HostSite{}}
	// A frame with exited processes is never premature, since they appear in no later frame.
	f.IsPremature = l.wallElapsed < maxEmitDelay && f.Elapsed-l.elapsed < interval*3/4 && len(l.exitedProcesses) == 0
	l.elapsed, l.wallElapsed = f.Elapsed, l.wallElapsed+interval
	if r.node == nil {
		return f
	}
	for _, link := range r.node.links {
		f.Total.add(link.CopyTotals)
	}
	increase := f.Total.subtract(l.previousTotal)
	f.CopiesPerSecond, f.BytesPerSecond, l.previousTotal = computeRate(increase.Copies, interval), computeRate(increase.Bytes, interval), f.Total
	var coverageResult Result
	r.addCoverage(&coverageResult)
	f.LowerBounds, f.HasEstimates, f.Slowdown = coverageResult.Coverage.LowerBounds, r.hasEstimates, coverageResult.Coverage.Slowdown
	missingCount := r.countMissingCallEvents() + r.countLostEvents(event.OpaqueLaunches)
	f.RatesAreLowerBounds, l.missingCount = missingCount > l.missingCount || len(r.openGaps) > 0, missingCount
	const maxFrameNotices = 3
	f.LostCalls, f.Notices = coverageResult.Coverage.CountLostCalls(), coverageResult.Coverage.Notices[max(len(r.notices)-maxFrameNotices, 0):]

	processes := l.exitedProcesses
	for p := range r.tables.Processes() {
		processes = append(processes, p)
	}
	var hostRows []hostRow
	var hostTime time.Duration
	for _, p := range processes {
		row := l.advanceProcess(p, interval)
		f.Processes, hostRows, hostTime = append(f.Processes, row), append(hostRows, row.hostRows...), hostTime+row.hostTimes.Total()
		f.HostSamples += row.hostTimes.Samples
		f.RatesAreEstimates = f.RatesAreEstimates || row.RatesAreEstimates
	}
	f.RatesAreLowerBounds = f.RatesAreLowerBounds || f.RatesAreEstimates && r.hasLowEstimates
	const maxFrameSites = 10
	f.Sites = mergeHostRows(hostRows, hostTime)
	f.Sites = f.Sites[:min(len(f.Sites), maxFrameSites)]
	l.exitedProcesses = nil
	maps.DeleteFunc(l.previousProcesses, func(p *process, _ *processSnapshot) bool { return r.tables.Process(p.ID) == nil })
	slices.SortFunc(f.Processes, func(a, b LiveProcess) int {
		return cmp.Or(cmp.Compare(b.bytes, a.bytes), cmp.Compare(b.GPUTime.computeBusyTime(), a.GPUTime.computeBusyTime()), cmp.Compare(b.Blocked, a.Blocked), cmp.Compare(a.PID, b.PID))
	})
	for _, g := range r.node.gpus {
		currentSummary, previousSummary := g.summarize(""), l.previousGPUs[g]
		row := LiveGPU{currentSummary.Index, computeRate(currentSummary.BytesIn-previousSummary.BytesIn, interval), computeRate(currentSummary.BytesOut-previousSummary.BytesOut, interval), map[string]float64{}}
		for metric := range smi.NumMetrics {
			if value := g.getGauge(metric).value; value.Known {
				row.Metrics[metric.String()] = value.Value
			}
		}
		l.previousGPUs[g], f.GPUs = currentSummary, append(f.GPUs, row)
	}
	return f
}
