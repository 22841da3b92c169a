package report

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/roctap/roctap/event"
)

// gpuTimeline accumulates one process's use of one GPU.
type gpuTimeline struct {
	gpu           *gpu // nil if unknown
	start, end    event.Time
	times         SampledTimes // includes the gaps between intervals, as unknown
	isMeasured    bool
	dispatchCount uint64
	// headKernel is the kernel that was at the head of a queue throughout the last interval, or empty.
	headKernel string
}

func (r *Report) addGPUActivity(activity *event.GPUActivity) {
	p := r.tables.Process(activity.Process)
	if p == nil {
		return
	}
	if len(p.timelines) == 0 {
		p.startup.setEnd(activity.Start, p.usages)
	}
	g := r.node.findGPU(activity.GPU)
	index := slices.IndexFunc(p.timelines, func(t *gpuTimeline) bool { return t.gpu == g })
	if index < 0 {
		index, p.timelines = len(p.timelines), append(p.timelines, &gpuTimeline{gpu: g, start: activity.Start, end: activity.Start})
	}
	timeline := p.timelines[index]
	timeline.times.add(newSampledTimes(activity.Times, activity.Samples))
	timeline.times.Unknown += max(activity.Start.Sub(timeline.end), 0)
	timeline.end, timeline.isMeasured = activity.End, activity.IsMeasured
	p.progress.addActivity(activity, timeline)
	for i := range activity.Kernels {
		timeline.dispatchCount += activity.Kernels[i].Dispatches
		r.addKernelActivity(&activity.Kernels[i], p)
	}
	if timeline.isUsed() {
		p.markGPUUsed(g)
	}
}

func (t *gpuTimeline) isUsed() bool { return t.dispatchCount > 0 || t.times.computeBusyTime() > 0 }

// TimelineSource is the evidence from which a [GPUTimeline] is derived.
type TimelineSource string

// The sources of a timeline, most complete first.
const (
	SourceMeasured TimelineSource = "measured" // the GPU's timestamps, as in a file of AMD's tools
	SourceSampled  TimelineSource = "sampled"
	// SourceTransfers is the source for a process whose queues were not read. All time outside its timed transfers is unknown.
	SourceTransfers TimelineSource = "transfers only"
)

// GPUTimeline is the division of one GPU's time for one process, or the sum of several such divisions.
type GPUTimeline struct {
	Name string `json:"name"` // such as "GPU 0", "any GPU" or "rank 3 GPU 3"
	Host string `json:"host,omitempty"`
	PID  int    `json:"pid,omitzero"`
	Rank string `json:"rank,omitempty"`
	GPU  *int   `json:"gpu,omitempty"` // the index
	SampledTimes
	Source  TimelineSource `json:"source"`
	Verdict VerdictKind    `json:"verdict"`
	// Startup is the traced time before the timeline, which begins with the process's first queue or call.
	Startup time.Duration `json:"startup_ns,omitzero"`

	isUnion bool // of the other timelines of its process
}

func (t *GPUTimeline) addTimeline(addend GPUTimeline) {
	t.add(addend.SampledTimes)
	t.Startup += addend.Startup
	if t.Source == "" || t.Source == SourceTransfers || addend.Source == SourceSampled {
		t.Source = cmp.Or(addend.Source, t.Source)
	}
	t.Verdict = t.classify()
}

// summarizeTimelines returns a timeline until end for each GPU that p used, and the one that decides its verdict, which is the
// busiest. If several GPUs were used, the timelines include "any GPU": GPUs that run alternately can each be mostly idle while the host
// always waits for one of them. If that union cannot be distinguished from idle, the busiest single GPU decides.
func (p *process) summarizeTimelines(end event.Time) (timelines []GPUTimeline, decidingTimeline GPUTimeline) {
	addTimeline := func(name string, start event.Time, times SampledTimes, source TimelineSource) *GPUTimeline {
		timeline := GPUTimeline{Name: name, Host: p.node.host, PID: p.PID, Rank: p.Rank, SampledTimes: times, Source: source, Startup: max(start.Sub(p.Start), 0)}
		timeline.Verdict = timeline.classify()
		timelines = append(timelines, timeline)
		return &timelines[len(timelines)-1]
	}
	hasUsedGPU := slices.ContainsFunc(p.timelines, (*gpuTimeline).isUsed)
	for _, t := range p.timelines {
		if hasUsedGPU && !t.isUsed() && t.times.findLargestState() != event.GPUUnknown {
			continue
		}
		times, source := t.times, SourceSampled
		switch {
		case t.isMeasured:
			source = SourceMeasured
		case !p.hasExited: // an exiting process destroys its queues first
			times.Unknown += max(end.Sub(t.end), 0)
		}
		if timeline := addTimeline("some GPU", t.start, times, source); t.gpu != nil {
			timeline.Name, timeline.GPU = t.gpu.formatName(), new(t.gpu.agent.GPUIndex)
		}
	}
	slices.SortFunc(timelines, func(a, b GPUTimeline) int { return compareNames(a.Name, b.Name) })
	switch anyGPUTimes := p.sumSteadySamples(); {
	case len(timelines) == 0:
		start := cmp.Or(p.firstCallStart, p.Start)
		addTimeline("any GPU", start, SampledTimes{Copy: p.transferUnion.length, Unknown: max(end.Sub(start)-p.transferUnion.length, 0)}, SourceTransfers)
	case len(timelines) > 1 && hasUsedGPU && anyGPUTimes.Samples > 0:
		addTimeline("any GPU", p.startup.end, anyGPUTimes, SourceSampled).isUnion = true
	}
	candidates := slices.DeleteFunc(slices.Clone(timelines), func(t GPUTimeline) bool {
		return t.isUnion && t.Verdict == Inconclusive && slices.Contains(t.RankStates()[:2], event.GPUIdle)
	})
	return timelines, slices.MaxFunc(candidates, func(a, b GPUTimeline) int {
		return cmp.Or(cmp.Compare(a.computeBusyTime(), b.computeBusyTime()), cmp.Compare(a.Unknown, b.Unknown))
	})
}

// setGPUTimelines sets r.GPUTimelines and r.GPUTime from the workers.
func (r *Result) setGPUTimelines() {
	r.GPUTimelines, r.GPUTime = []GPUTimeline{}, GPUTimeline{Name: "all", Verdict: Inconclusive}
	for _, p := range slices.SortedStableFunc(slices.Values(r.workers), func(a, b Process) int {
		return cmp.Or(compareNames(a.Rank, b.Rank), compareNames(a.Host, b.Host), cmp.Compare(a.PID, b.PID))
	}) {
		for _, timeline := range p.timelines {
			switch {
			case len(r.workers) == 1:
			case p.Rank != "":
				timeline.Name = fmt.Sprintf("rank %s %s", p.Rank, timeline.Name)
			default:
				timeline.Name = r.QualifyName(p.Host, fmt.Sprintf("%d %s", p.PID, timeline.Name))
			}
			r.GPUTimelines = append(r.GPUTimelines, timeline)
		}
		r.GPUTime.addTimeline(p.GPUTime)
	}
	if len(r.workers) == 1 {
		r.GPUTime = r.workers[0].GPUTime
	}
}
