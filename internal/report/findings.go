package report

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/roctap/roctap/internal/report/units"
)

// Finding is a problem that has a known remedy.
type Finding struct {
	Kind  string `json:"kind"` // a stable name, such as "tiny-copies"
	Title string `json:"title"`
	// Lost is the estimated time lost by an average process or GPU, or zero for a problem that is not a loss of time. Share is
	// Lost as a fraction of the traced time.
	Lost         time.Duration `json:"lost_ns"`
	Share        float64       `json:"share"`
	IsLowerBound bool          `json:"at_least,omitzero"` // Lost is a lower bound
	IsUpperBound bool          `json:"at_most,omitzero"`  // Lost is an upper bound
	Evidence     string        `json:"evidence"`          // complete sentences
	Location     string        `json:"where,omitempty"`   // a call site, a GPU or a process
	Suggestion   string        `json:"cure"`

	summary string // the sentence that the verdict includes for a failure, or empty
}

// The thresholds of findings.
const (
	minTimeLost       = time.Millisecond
	minShareLost      = 0.005
	slowCPUClockRatio = 2.0 / 3 // of the machine's highest clock; low enough to allow for boost clocks
)

// detectFindings returns the failures, followed by the findings that exceed the thresholds, by descending time lost.
func (r *Result) detectFindings() []Finding {
	findings := []Finding{
		r.detectTinyCopies(), r.detectPageableAsync(), r.detectPageableLarge(), r.detectRoundTrips(), r.detectStepSynchronization(), r.detectEviction(),
	}
	for _, g := range r.GPUs {
		findings = append(findings, r.detectSlowGPU(g))
	}
	for _, p := range r.workers {
		findings = append(findings, r.detectSlowCPU(p))
	}
	findings = slices.DeleteFunc(findings, func(f Finding) bool { return f.Lost < minTimeLost || f.Share < minShareLost })
	return append(r.detectFailures(), sortDescending(findings, func(f Finding) time.Duration { return f.Lost })...)
}

// detectFailures returns the findings that end a job or stop its progress.
func (r *Result) detectFailures() []Finding {
	return slices.DeleteFunc([]Finding{r.detectCollectiveMismatch(), r.detectHang(), r.detectFailedAllocations(), r.detectLeak()}, func(f Finding) bool { return f.Kind == "" })
}

// setTimeLost sets f.Lost and f.Share from totalLost, the sum over all processes. Ranks lose time concurrently, so their sum would
// not be comparable with the time that one GPU lost.
func (r *Result) setTimeLost(f *Finding, totalLost time.Duration) {
	var processDuration time.Duration
	for _, p := range r.workers {
		processDuration = max(processDuration, p.Time.Traced)
	}
	if processDuration <= r.Duration/2 { // the processes ran sequentially
		processDuration = r.Time.Traced
	}
	f.Share = min(r.Time.Share(totalLost), 1)
	f.Lost = scaleDuration(min(processDuration, r.Duration), f.Share).Round(time.Microsecond)
}

// detectEviction returns a finding for the process whose queues the driver evicted for longest.
func (r *Result) detectEviction() Finding {
	if len(r.Processes) == 0 {
		return Finding{}
	}
	p := slices.MaxFunc(r.Processes, func(a, b Process) int { return cmp.Compare(a.EvictedTime, b.EvictedTime) })
	lostTime := min(p.EvictedTime, p.Time.Traced)
	return Finding{
		Kind: "queue-eviction", Title: "The driver evicts the GPU's queues", Location: r.describeProcess(p), Lost: lostTime, Share: p.Time.Share(lostTime),
		Evidence: fmt.Sprintf("KFD counted %s in which the queues were evicted and no kernel could run.", units.FormatDuration(p.EvictedTime)),
		Suggestion: "Check whether GPU memory is oversubscribed, and whether NUMA balancing, memory compaction or fork moves pinned host memory " +
			"(sysctl kernel.numa_balancing=0).",
	}
}

// detectSlowCPU returns a finding if p made its copies at a low CPU frequency, or else the zero value.
func (r *Result) detectSlowCPU(p Process) Finding {
	if p.CPUMHz == nil {
		return Finding{}
	}
	maxMHz := max(p.node.maxCPUMHz, p.CPUMHz.Max)
	if p.CPUMHz.Mean >= slowCPUClockRatio*maxMHz {
		return Finding{}
	}
	// Exclude blocked time: HIP busy-waits, and a faster CPU would not shorten the wait.
	cpuBoundTime := min(p.cpu.copyTime, p.Time.Copying) + min(max(p.cpu.cpuTime-p.Time.Blocked(), 0), p.Time.Unblocked())
	f := Finding{
		Kind: "slow-cpu", Title: "Copies are made from a slow CPU", Location: r.describeProcess(p),
		Lost:       scaleDuration(cpuBoundTime, 1-p.CPUMHz.Mean/maxMHz).Round(time.Microsecond),
		Evidence:   fmt.Sprintf("Its copies began at %.0f MHz on average, on a machine that reaches %.0f.", p.CPUMHz.Mean, maxMHz),
		Suggestion: "Use the performance governor and lift scaling_max_freq, or bind the thread to a faster core.",
	}
	f.Share = min(p.Time.Share(f.Lost), 1)
	if cpu, found := p.cpu.findMostUsedCPU(); found {
		f.Location += fmt.Sprint(", mostly on CPU ", cpu)
		if limit := p.node.cpuFrequencyLimits[cpu]; limit != nil && limit.isSet && limit.minimum < slowCPUClockRatio*maxMHz {
			f.Evidence += fmt.Sprintf(" CPU %d was capped at %.0f MHz.", cpu, limit.minimum)
		}
	}
	return f
}
