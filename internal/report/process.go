package report

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/roctap/roctap/event"
)

// process is the state of a running process. After its exit only its [Process] summary is kept.
type process struct {
	event.Process
	node      *node
	gpus      []*gpu
	hasExited bool
	title     string

	usages       []*siteUsage
	usagesByPath map[*sitePath]*siteUsage
	sequence     callSequence
	startup      startup

	timelines         []*gpuTimeline
	hasRuntimeSample  bool                     // a thread was sampled in HIP, HSA or RCCL
	recentKernelTimes map[string]time.Duration // since the previous [Frame]; nil unless the report is [Live]
	progress          progress

	copies                      [numDirections]CopyTotals
	callCount                   uint64
	firstCallStart              event.Time
	blockedUnion, transferUnion intervalUnion // of its threads' calls, and of its measured or estimated transfers
	shortWaitTime               TimeBreakdown
	cpu                         cpuUsage
	hostBuffers                 *hostBufferCache
	memory                      processMemory
	evictedTimes                []*time.Duration // for each GPU

	maxThreadProbeTime time.Duration
	// isWindowed is set while it exceeds the overhead budget, and hasRecentEstimates if it has since the previous [Frame].
	isWindowed, hasEstimates, hasRecentEstimates bool
}

type thread struct {
	process        *process
	lastCallStart  event.Time
	unreturnedCall *sitePath  // the path of the last call, if its return was not recorded
	unawaitedCopy  *siteUsage // see [callSequence]
	unawaitedBytes uint64
	probeTime      time.Duration
}

// isActive reports whether p has used the runtime, or has a queue.
func (p *process) isActive() bool {
	return p.callCount > 0 || len(p.timelines) > 0 || p.hasRuntimeSample
}

func (p *process) addCallCount(callCount uint64, start event.Time) {
	p.callCount, p.firstCallStart = p.callCount+callCount, min(cmp.Or(p.firstCallStart, start), start)
}

func (p *process) markGPUUsed(g *gpu) {
	if g != nil && !slices.Contains(p.gpus, g) {
		p.gpus, g.isUsed = append(p.gpus, g), true
	}
}

func (p *process) listGPUIndexes() (indexes []int) {
	for _, g := range p.gpus {
		indexes = append(indexes, g.agent.GPUIndex)
	}
	slices.Sort(indexes)
	return indexes
}

// updateTitle sets p.title to the name of definition, if that is the main thread of p and has been renamed. See [event.Process.Title].
func (p *process) updateTitle(definition *event.Thread) {
	if definition.TID == p.PID && definition.Name != p.Name && !strings.HasPrefix(p.title, definition.Name) {
		p.title = definition.Name
	}
}

// Process is the summary of one process.
type Process struct {
	Host      string `json:"host"`
	PID       int    `json:"pid"`
	Name      string `json:"name"`
	Title     string `json:"title"` // the process title if it has one, and otherwise Name
	Container string `json:"container,omitempty"`
	Pod       string `json:"pod,omitempty"`
	Job       string `json:"job,omitempty"`
	Rank      string `json:"rank,omitempty"`
	GPUs      []int  `json:"gpus,omitempty"`
	CopyTotals
	HasEstimates bool           `json:"totals_are_estimates,omitzero"` // see [Coverage]
	Time         Time           `json:"time"`
	GPUTime      GPUTimeline    `json:"gpu_time"` // the timeline that decides its verdict
	Memory       *ProcessMemory `json:"memory,omitempty"`
	EvictedTime  time.Duration  `json:"evicted_ns,omitzero"` // of the queues on one GPU
	CPUMHz       *Stats         `json:"cpu_mhz,omitempty"`   // at the start of its copies

	node      *node
	cpu       cpuUsage
	timelines []GPUTimeline
	host      processHostTime
	stall     *stall
}

// Time is the traced time of a process, and the breakdown of the time in which at least one of its threads was in a traced call.
// For several processes it is the sum.
type Time struct {
	Traced time.Duration `json:"traced_ns"`
	TimeBreakdown
}

func (t *Time) add(other Time) {
	t.Traced += other.Traced
	t.TimeBreakdown.add(other.TimeBreakdown)
}

// Share returns part as a fraction of t.Traced.
func (t Time) Share(part time.Duration) float64 { return computeRatio(part, t.Traced) }

// Unblocked returns the time outside traced calls.
func (t Time) Unblocked() time.Duration { return t.Traced - t.Blocked() }

// describeProcess returns the name of p in a sentence.
func (r *Result) describeProcess(p Process) string {
	if p.Rank != "" {
		return fmt.Sprintf("rank %s (%s)", p.Rank, r.QualifyName(p.Host, fmt.Sprint("process ", p.PID)))
	}
	return r.QualifyName(p.Host, fmt.Sprintf("process %d (%s)", p.PID, p.Title))
}

// summarize returns the summary of p from its start until end, and adds its call paths to totals. threads is its threads that have
// not been evicted.
func (p *process) summarize(threads iter.Seq[*thread], end event.Time, totals siteTotalsTable) Process {
	p.sequence.flush()
	row := Process{
		Host: p.node.host, PID: p.PID, Name: p.Name, Title: p.title, Container: p.Container, Pod: p.Pod, Job: p.Job, Rank: p.Rank,
		GPUs: p.listGPUIndexes(), node: p.node, cpu: p.cpu, stall: p.findStall(threads, end), HasEstimates: p.hasEstimates,
	}
	var threadTimes TimeBreakdown
	for _, usage := range p.usages {
		row.add(totals.addUsage(usage))
		threadTimes.add(usage.divideBlockedTime())
	}
	row.Time.TimeBreakdown = threadTimes.scale(min(computeRatio(p.blockedUnion.length, threadTimes.Blocked()), 1))
	row.Time.TimeBreakdown.add(p.shortWaitTime)
	row.Time.Traced = max(end.Sub(p.Start), row.Time.Blocked())
	row.timelines, row.GPUTime = p.summarizeTimelines(end)
	row.host = p.summarizeHostTime(row.GPUTime, row.Time.Traced)
	row.Memory = p.summarizeMemory(end, totals)
	for _, evictedTime := range p.evictedTimes {
		row.EvictedTime = max(row.EvictedTime, *evictedTime)
	}
	if c := p.cpu; c.copyCount > 0 {
		row.CPUMHz = &Stats{computeRatio(c.sumMHz, c.copyCount), float64(c.minMHz), float64(c.maxMHz)}
	}
	return row
}

const (
	// maxExitedProcesses is the number of exited processes that keep their own summary. Further ones are summed.
	maxExitedProcesses = 10_000
	// maxExitedHostRows bounds the rows of host time that exited processes keep. Further processes keep only their largest row.
	maxExitedHostRows = 200_000
)

func (r *Report) newProcess(definition *event.Process) *process {
	r.processCount++
	p := &process{Process: *definition, node: r.node, title: definition.Title(), usagesByPath: map[*sitePath]*siteUsage{}}
	p.Start = max(p.Start, r.start)
	p.progress.lastTime = p.Start
	if r.onExit != nil {
		p.recentKernelTimes = map[string]time.Duration{}
	}
	return p
}

// finishProcess stores the summary of p, whose tracing ended at end, if it was active.
func (r *Report) finishProcess(p *process, end event.Time) {
	if r.onExit != nil {
		r.onExit(p)
	}
	if !p.isActive() {
		return
	}
	r.maxExitedSlowdown = max(r.maxExitedSlowdown, p.estimateSlowdown(end))
	row := p.summarize(r.tables.Threads(p.ID), end, r.exitedTotals)
	if r.exitedHostRowCount += len(row.host.rows); r.exitedHostRowCount > maxExitedHostRows {
		row.host.rows = slices.Clone(row.host.rows[:min(len(row.host.rows), 1)])
	}
	switch {
	case len(r.exitedProcesses) < maxExitedProcesses:
		r.exitedProcesses = append(r.exitedProcesses, row)
	case len(r.exitedProcesses) == maxExitedProcesses:
		r.exitedProcesses = append(r.exitedProcesses, Process{Name: "[other processes]", Title: "[other processes]"})
		fallthrough
	default:
		overflow := &r.exitedProcesses[maxExitedProcesses]
		overflow.add(row.CopyTotals)
		overflow.HasEstimates = overflow.HasEstimates || row.HasEstimates
		overflow.Time.add(row.Time)
		overflow.GPUTime.addTimeline(row.GPUTime)
		overflow.timelines = []GPUTimeline{overflow.GPUTime}
	}
}
