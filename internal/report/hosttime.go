package report

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/roctap/roctap/event"
)

func (r *Report) addWallSample(sample *event.WallSample) {
	t := r.tables.Thread(sample.Thread)
	if t == nil || !sample.IsPrimary && (sample.IsBackground || sample.State != event.ThreadInCopy && sample.State != event.ThreadInWait) {
		return
	}
	var gpuTimes event.GPUTimes
	gpuTimes.Add(sample.GPUState, sample.Duration())
	p, times := t.process, newSampledTimes(gpuTimes, sample.Samples)
	s, state := r.tables.Stack(sample.Stack), sample.State
	if s != nil && s.isCompiling && state == event.ThreadInCopy { // compiling is host work, and no part of the copy's cost
		p.resolveUsage(r.sites.resolveCall(s, sample.Function), state).compileTime += times.Total()
		state = event.ThreadRunning
	}
	usage := p.resolveUsage(r.sites.resolveSample(s, state, sample.Function), state)
	usage.allSamples.add(times)
	p.hasRuntimeSample = p.hasRuntimeSample || sample.Function != ""
	if sample.IsPrimary {
		usage.primarySamples.add(times)
		p.startup.addPrimarySample(sample, usage, times)
		p.progress.addPrimarySample(sample.End, usage.path)
	}
}

// HostTime is where the host was while the GPU was idle or the host was blocked. For several processes it is the sum.
type HostTime struct {
	Sites []HostSite    `json:"sites"`    // by descending time
	Total time.Duration `json:"total_ns"` // the time of which the shares of Sites are fractions
	// Samples is the number of wall-clock samples in Total. It is zero if Sites has only the measured time of traced calls.
	Samples uint64 `json:"samples"`
	// Overlapped is the time in which the host ran its own code while the GPU was busy, which no site includes.
	Overlapped time.Duration `json:"overlapped_ns"`
	// Probes is the time that roctap's own probes may have taken, which no site includes.
	Probes time.Duration `json:"probes_ns"`
}

// HostSite is the host's time in one state at one call site.
type HostSite struct {
	CallSite
	State event.ThreadState `json:"state"`
	// Wait is the function that waits for the site's asynchronous copies. Time then includes it.
	Wait    string        `json:"wait,omitempty"`
	Time    time.Duration `json:"time_ns"`
	Share   float64       `json:"share"`
	GPU     SampledTimes  `json:"gpu"`               // divides Time by the GPU's state
	Callers []Location    `json:"callers,omitempty"` // of the call path with the most time, innermost first
}

// hostRow is one process's time at one call path.
type hostRow struct {
	path         *sitePath
	state        event.ThreadState
	waitFunction string
	callCount    uint64
	times        SampledTimes
	// The parts of the sampled time that are not in times.
	overlappedTime, probeTime time.Duration
}

// processHostTime is one process's part of a [HostTime].
type processHostTime struct {
	HostTime                        // without Sites
	rows              []hostRow     // by descending time
	communicationTime time.Duration // in MPI or Gloo while its GPUs were idle
}

// newSampledHostRow returns the row of samples, which are primary samples of usage.
func newSampledHostRow(usage *siteUsage, samples SampledTimes) hostRow {
	row := hostRow{path: usage.path, state: usage.state, callCount: usage.callCount, times: samples}
	if usage.state == event.ThreadRunning && !usage.path.isInCommunication { // MPI waits by polling
		row.overlappedTime, row.times = row.times.computeBusyTime(), SampledTimes{Idle: row.times.Idle, Unknown: row.times.Unknown}
	}
	row.times.Samples = uint64(float64(samples.Samples)*computeRatio(row.times.Total(), samples.Total()) + 0.5)
	probeShare := min(computeRatio(usage.probeTime, usage.allSamples.Total()), 1)
	row.probeTime, row.times = scaleDuration(row.times.Total(), probeShare), row.times.scale(1-probeShare)
	if awaitedCopy := usage.findAwaitedCopy(); awaitedCopy != nil {
		row.path, row.state, row.waitFunction = awaitedCopy.path, awaitedCopy.state, usage.path.Called
	}
	return row
}

// minSampledShare is the fraction of a GPU timeline that wall-clock samples must cover to represent the host.
const minSampledShare = 0.25

// summarizeHostTime returns the host time of p, whose deciding timeline is gpuTime. Without enough wall-clock samples it is the time of
// the traced calls, out of tracedTime. Like gpuTime, it excludes the startup.
func (p *process) summarizeHostTime(gpuTime GPUTimeline, tracedTime time.Duration) processHostTime {
	var host processHostTime
	if samples := p.sumSteadySamples(); computeRatio(samples.Total(), gpuTime.Total()) >= minSampledShare {
		host.Samples = samples.Samples
	}
	startupTimes := p.startup.sumBlockedTimes()
	for _, usage := range p.usages {
		row := hostRow{path: usage.path, state: usage.state, probeTime: min(usage.probeTime, usage.blocked)}
		if row.times.Unknown = max(usage.blocked-row.probeTime-startupTimes[usage], 0); host.Samples > 0 {
			row = newSampledHostRow(usage, usage.getSteadySamples())
		}
		host.Overlapped, host.Probes = host.Overlapped+row.overlappedTime, host.Probes+row.probeTime
		host.Total += row.times.Total() + row.overlappedTime + row.probeTime
		if row.times.Total() > 0 {
			host.rows = append(host.rows, row)
		}
		if usage.path.isInCommunication {
			host.communicationTime += usage.getSteadySamples().Idle
		}
	}
	if host.Samples == 0 {
		host.Total = max(host.Total, tracedTime-gpuTime.Startup)
	}
	sortDescending(host.rows, func(row hostRow) time.Duration { return row.times.Total() })
	return host
}

// setHostTime sets r.Host from the workers.
func (r *Result) setHostTime() {
	var rows []hostRow
	for _, p := range r.workers {
		rows = append(rows, p.host.rows...)
		r.Host.Total += p.host.Total
		r.Host.Samples += p.host.Samples
		r.Host.Overlapped += p.host.Overlapped
		r.Host.Probes += p.host.Probes
	}
	r.Host.Sites = mergeHostRows(rows, r.Host.Total)
}

// mergeHostRows returns the sums of rows by call site and state, by descending time. Their shares are fractions of totalTime.
func mergeHostRows(rows []hostRow, totalTime time.Duration) []HostSite {
	type siteKey struct {
		CallSite
		state event.ThreadState
	}
	pathTimes := map[*sitePath]time.Duration{}
	for _, row := range rows {
		pathTimes[row.path] += row.times.Total()
	}
	sitesByKey := map[siteKey]*HostSite{}
	// The path with the most time is last, and so provides the callers.
	for _, row := range slices.SortedStableFunc(slices.Values(rows), func(a, b hostRow) int {
		return cmp.Or(cmp.Compare(pathTimes[a.path], pathTimes[b.path]), slices.CompareFunc(a.path.callers[:], b.path.callers[:], compareLocations))
	}) {
		if row.times.Total() == 0 {
			continue
		}
		site := getOrCreate(sitesByKey, siteKey{row.path.CallSite, row.state})
		site.CallSite, site.State, site.Wait, site.Callers = row.path.CallSite, row.state, max(site.Wait, row.waitFunction), row.path.listCallers()
		site.GPU.add(row.times)
		site.Time, site.Share = site.GPU.Total(), computeRatio(site.GPU.Total(), totalTime)
	}
	sites := []HostSite{}
	for site := range maps.Values(sitesByKey) {
		sites = append(sites, *site)
	}
	slices.SortFunc(sites, func(a, b HostSite) int {
		return cmp.Or(cmp.Compare(b.Time, a.Time), compareCallSites(a.CallSite, b.CallSite), cmp.Compare(a.State, b.State))
	})
	return sites
}

// Describe returns the state and the location of s as a phrase, such as "in hipMemcpy at load (a.py:3)".
func (s HostSite) Describe() string {
	activity := "in " + s.FormatCalls()
	switch {
	case s.Called == "":
		activity = string(s.State)
	case s.State == event.ThreadOffCPU:
		activity = "off-CPU " + activity
	}
	if !s.HasStack() {
		return activity
	}
	return activity + " at " + s.String()
}

// FormatCalls returns the function that s called, and the function that waits for it, if any.
func (s HostSite) FormatCalls() string {
	if s.Wait != "" {
		return s.Called + " + " + s.Wait
	}
	return s.Called
}
