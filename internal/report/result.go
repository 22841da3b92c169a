package report

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/report/collectives"
)

// Result is the output of the analysis. Its strings come from traced processes, so a renderer must escape them.
type Result struct {
	Start time.Time `json:"start,omitzero"`
	// Duration is the time during which at least one of the recordings ran.
	Duration   time.Duration `json:"duration_ns"`
	Recordings []Recording   `json:"recordings"`

	Verdict    Verdict     `json:"verdict"`
	Findings   []Finding   `json:"findings"` // failures first, then by descending time lost
	Changes    []Change    `json:"changes,omitzero"`
	Comparison *Comparison `json:"comparison,omitempty"`

	// GPUTime is the timeline from which Verdict is computed: the only deciding one of GPUTimelines, or the sum of several.
	GPUTime      GPUTimeline        `json:"gpu_time"`
	GPUTimelines []GPUTimeline      `json:"gpu_timelines"`
	Host         HostTime           `json:"host_time"`
	Straggler    *Straggler         `json:"straggler,omitempty"`
	Kernels      []Kernel           `json:"kernels"` // by descending time
	Ranges       []Range            `json:"ranges"`  // by descending duration
	Collectives  collectives.Result `json:"collectives"`
	Memory       Memory             `json:"memory"`

	Time       Time         `json:"time"`
	Total      CopyTotals   `json:"total"`
	Directions []Direction  `json:"directions"`
	OtherCalls []CallTotals `json:"other_calls"`
	Sites      []Site       `json:"sites"`
	WaitSites  []WaitSite   `json:"wait_sites"` // only waits that were long enough to have a stack

	TracedProcesses int       `json:"traced_processes"`
	Processes       []Process `json:"processes"` // the processes that made a call or had a queue
	// Groups sums processes by each label that at least one process has.
	Groups map[Label][]Group `json:"groups"`
	Links  []Link            `json:"links"`
	GPUs   []GPU             `json:"gpus"`

	Coverage Coverage `json:"coverage"`
	// BaseCoverage is the coverage of the baseline of Changes.
	BaseCoverage *Coverage `json:"base_coverage,omitempty"`

	HostCount int `json:"-"`
	// FilteredByGPU is set if a filter removed the calls of some GPUs, so that Time is incomplete.
	FilteredByGPU bool `json:"-"`
	// UncountedCopyCalls is the number of calls of copy functions in OtherCalls.
	UncountedCopyCalls uint64 `json:"-"`

	callSites []*mergedSite
	workers   []Process // see [Result.selectWorkers]
}

// Direction is the summary of the copies in one direction.
type Direction struct {
	Direction string `json:"direction"`
	CopyTotals
	Bandwidth    *Bandwidth   `json:"bandwidth,omitempty"`
	Size         *Percentiles `json:"size_bytes"`
	CallTime     *Percentiles `json:"call_ns,omitempty"`
	TransferTime *Percentiles `json:"transfer_ns,omitempty"`
	// TransferTiming is the least precise timing among the transfers in TransferTime.
	TransferTiming event.Timing `json:"transfer_timing,omitempty"`
}

// Result analyzes the events consumed so far.
func (r *Report) Result() *Result {
	result := &Result{TracedProcesses: r.processCount, HostCount: len(r.nodes), FilteredByGPU: r.isFilteredByGPU}
	result.setRecordings(r.recordings)
	totals := r.exitedTotals.clone()
	r.addProcesses(result, totals)
	r.addHardware(result, totals)
	r.addCoverage(result)
	result.callSites = totals.mergeCallPaths()
	result.Sites, result.WaitSites = rankCopySites(result.callSites), rankWaitSites(result.callSites)
	result.Kernels, result.Ranges = r.kernels.summarize(), r.ranges.summarize()
	result.Collectives = r.collectives.Analyze(r.file.IsFiltered)
	result.setMemory(r.failedAllocations)
	result.setGPUTimelines()
	result.setHostTime()
	result.Straggler = result.findStraggler()
	result.Findings = result.detectFindings()
	result.Verdict = result.computeVerdict()
	return result
}

// QualifyName returns name prefixed with host if the report has several hosts, or else name.
func (r *Result) QualifyName(host, name string) string {
	if r.HostCount > 1 {
		return host + " " + name
	}
	return name
}

func (r *Report) addHardware(result *Result, totals siteTotalsTable) {
	result.Directions, result.Links, result.GPUs = []Direction{}, []Link{}, []GPU{}
	var totalsByDirection [numDirections]link
	for _, n := range slices.SortedStableFunc(slices.Values(r.nodes), func(a, b *node) int { return compareNames(a.host, b.host) }) {
		for _, g := range n.gpus {
			result.GPUs = append(result.GPUs, g.summarize(result.QualifyName(n.host, g.formatName())))
		}
		for _, key := range slices.Sorted(maps.Keys(n.linksByKey)) {
			l := n.linksByKey[key]
			result.Links = append(result.Links, l.summarize(n.host, totals.links[l]))
			if l.hasUnknownGPU() {
				result.Coverage.UnknownGPU += l.Copies
			}
			sum := &totalsByDirection[l.direction]
			sum.add(totals.links[l])
			sum.transfers = sum.transfers.addTotals(l.transfers)
		}
	}
	sortDescending(result.Links, func(l Link) uint64 { return l.Bytes })
	for d, sum := range totalsByDirection {
		if histograms := &r.directions[d]; sum.Copies > 0 {
			result.Total.add(sum.CopyTotals)
			result.Directions = append(result.Directions, Direction{
				direction(d).String(), sum.CopyTotals, sum.transfers.computeBandwidth(),
				histograms.sizes.summarize(), histograms.calls.summarize(), histograms.transfers.summarize(), histograms.timing,
			})
		}
	}
	result.Coverage.UnknownDirection = totalsByDirection[unknownDirection].Copies
}

// addProcesses sets the processes of result, and adds the call paths of the running ones to totals.
func (r *Report) addProcesses(result *Result, totals siteTotalsTable) {
	rows := append([]Process{}, r.exitedProcesses...)
	for p := range r.tables.Processes() {
		if p.isActive() {
			rows = append(rows, p.summarize(r.tables.Threads(p.ID), r.now, totals))
		}
	}
	slices.SortStableFunc(rows, func(a, b Process) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), compareNames(a.Host, b.Host), cmp.Compare(a.PID, b.PID))
	})
	result.Processes = rows
	result.groupProcesses()
	result.workers = result.selectWorkers()
	for _, p := range result.workers {
		result.Time.add(p.Time)
	}
}

// selectWorkers returns the ranks, and the processes with at least 1% of the highest busy GPU time or blocked time. The idle time
// of the others, such as launchers, would skew the shares.
func (r *Result) selectWorkers() []Process {
	computeActiveTime := func(p Process) time.Duration { return max(p.Time.Blocked(), p.GPUTime.computeBusyTime()) }
	var maxActiveTime time.Duration
	for _, p := range r.Processes {
		maxActiveTime = max(maxActiveTime, computeActiveTime(p))
	}
	return slices.DeleteFunc(slices.Clone(r.Processes), func(p Process) bool {
		return computeActiveTime(p) < maxActiveTime/100 && (p.Rank == "" || p.GPUTime.Source != SourceSampled)
	})
}

// compareNames orders names by their numeric suffix, so that node9 precedes node10.
func compareNames(a, b string) int {
	const digits = "0123456789"
	return cmp.Or(strings.Compare(strings.TrimRight(a, digits), strings.TrimRight(b, digits)), cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}

// CountCalls returns the number of calls of kind in r.OtherCalls.
func (r *Result) CountCalls(kind CallKind) uint64 {
	for _, calls := range r.OtherCalls {
		if calls.Kind == kind {
			return calls.Calls
		}
	}
	return 0
}

// ComputeRate returns eventCount per second of r.Duration.
func (r *Result) ComputeRate(eventCount uint64) float64 { return computeRate(eventCount, r.Duration) }
