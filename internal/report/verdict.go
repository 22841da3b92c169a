package report

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/report/units"
)

// Verdict identifies the program's bottleneck.
type Verdict struct {
	Kind   VerdictKind `json:"kind"`
	Reason string      `json:"reason"` // complete sentences
}

// VerdictKind is the class of a bottleneck.
type VerdictKind string

// The verdicts.
const (
	WaitingForGPU        VerdictKind = "waiting for the GPU"
	WaitingForCollective VerdictKind = "waiting for a collective"
	HostBound            VerdictKind = "host-bound"
	CopyBound            VerdictKind = "copy-bound"
	Inconclusive         VerdictKind = "cannot tell"
)

// significanceZScore is the number of standard errors by which two sampled shares must differ: 99% confidence.
const significanceZScore = 2.58

// isSignificant reports whether share exceeds otherShare by more than the sampling error of sampleCount samples.
func isSignificant(share, otherShare float64, sampleCount uint64) bool {
	return sampleCount > 0 && share-otherShare > significanceZScore*math.Sqrt((share+otherShare)/float64(sampleCount))
}

// classify returns the verdict of t's largest state, unless that is unknown or within sampling error of the second largest.
func (t GPUTimeline) classify() VerdictKind {
	states := t.RankStates()
	if states[0] == event.GPUUnknown || t.Source == SourceSampled && !isSignificant(t.Share(states[0]), t.Share(states[1]), t.Samples) {
		return Inconclusive
	}
	return map[event.GPUState]VerdictKind{
		event.GPUKernel: WaitingForGPU, event.GPUCollective: WaitingForCollective, event.GPUCopy: CopyBound, event.GPUIdle: HostBound,
	}[states[0]]
}

// computeVerdict returns the verdict of r.GPUTime. Its reason also names any failure, a straggler and the
// first host site.
func (r *Result) computeVerdict() Verdict {
	if r.GPUTime.Total() == 0 {
		if r.Coverage.MissingCalls {
			return Verdict{Inconclusive, "No call was recorded, but calls may be missing."}
		}
		return Verdict{Inconclusive, "No traced function was called, and no GPU queue was found."}
	}
	var sentences []string
	for _, failure := range r.detectFailures() {
		sentences = append(sentences, failure.summary)
	}
	sentences = append(sentences, r.describeGPUTime())
	sentences = append(sentences, r.describeHostTime())
	sentences = append(sentences, r.listVerdictCaveats()...)
	return Verdict{r.GPUTime.Verdict, strings.Join(strings.Fields(strings.Join(sentences, " ")), " ")}
}

// describeGPUTime returns the sentence that states the evidence for the verdict.
func (r *Result) describeGPUTime() string {
	t := r.GPUTime
	states := t.RankStates()
	share := units.FormatPercent(t.Share(states[0]))
	switch {
	case states[0] == event.GPUUnknown && t.Source == SourceTransfers:
		return fmt.Sprintf("The recording has no GPU timeline, and its timed transfers leave %s of the time unexplained.", share)
	case states[0] == event.GPUUnknown:
		return fmt.Sprintf("The GPU's state is unknown for %s of the time.", share)
	case t.Verdict == Inconclusive:
		return fmt.Sprintf("The GPU's two largest states, %s (%s) and %s (%s), are within the sampling error of %s.",
			states[0], share, states[1], units.FormatPercent(t.Share(states[1])), units.FormatPlural(t.Samples, "sample"))
	}
	subject := "The GPU"
	switch {
	case len(r.workers) > 1:
		subject = "The average GPU"
	case len(r.GPUTimelines) > 1 && t.GPU != nil:
		subject = t.Name + ", the busiest,"
	case len(r.GPUTimelines) > 1 && states[0] == event.GPUIdle:
		subject = "Every GPU"
	case len(r.GPUTimelines) > 1:
		subject = "At least one GPU"
	}
	predicate := map[event.GPUState]string{
		event.GPUKernel: "ran kernels", event.GPUCollective: "was in RCCL's kernels", event.GPUCopy: "was copying", event.GPUIdle: "was idle",
	}[states[0]]
	sentence := fmt.Sprintf("%s %s for %s of the time", subject, predicate, share)
	if states[0] == event.GPUKernel && len(r.Kernels) > 0 && r.Kernels[0].Name != event.UnknownKernelName {
		sentence += "; the top kernel is " + r.Kernels[0].FormatShortName()
	}
	return sentence + "."
}

// describeHostTime returns the sentences that name the straggler or the first host site, or "".
func (r *Result) describeHostTime() string {
	const minSiteShare = 0.1
	sites := r.Host.Sites
	if r.GPUTime.Verdict == HostBound { // a wait for a busy GPU does not explain why it was idle
		sites = slices.DeleteFunc(slices.Clone(sites), func(site HostSite) bool { return site.GPU.computeBusyTime() > site.GPU.Idle })
	}
	var firstSite HostSite
	if len(sites) > 0 {
		firstSite = sites[0]
	}
	tracedTime := r.Host.Probes
	for _, site := range r.Host.Sites {
		tracedTime += site.Time
	}
	switch untracedShare := 1 - computeRatio(tracedTime, r.Host.Total); {
	case r.Straggler != nil:
		return r.Straggler.describe()
	case r.Host.Samples == 0 && r.GPUTime.Verdict == HostBound && untracedShare > firstSite.Share:
		return fmt.Sprintf("The host spent %s of its time outside traced calls, which only wall-clock samples could explain.", units.FormatPercent(untracedShare))
	case r.Host.Samples > 0 && len(sites) > 1 && sites[1].Share >= minSiteShare && !isSignificant(firstSite.Share, sites[1].Share, r.Host.Samples):
		return fmt.Sprintf("The host spent %s of its time %s, and %s %s; the difference is within sampling error.",
			units.FormatPercent(firstSite.Share), firstSite.Describe(), units.FormatPercent(sites[1].Share), sites[1].Describe())
	case firstSite.Share >= minSiteShare:
		return fmt.Sprintf("The host spent %s of its time %s.", units.FormatPercent(firstSite.Share), firstSite.Describe())
	}
	return ""
}

// listVerdictCaveats returns a sentence for each circumstance that limits the verdict.
func (r *Result) listVerdictCaveats() (sentences []string) {
	const minCaveatShare = 0.1
	differingCount := 0
	for _, p := range r.workers {
		if p.GPUTime.Verdict != r.GPUTime.Verdict {
			differingCount++
		}
	}
	if differingCount > 0 {
		sentences = append(sentences, fmt.Sprintf("The verdict differs for %d of the %d processes.", differingCount, len(r.workers)))
	}
	if share := computeRatio(r.GPUTime.Startup, r.GPUTime.Startup+r.GPUTime.Total()); share >= minCaveatShare {
		sentences = append(sentences, fmt.Sprintf("The first %s of the traced time, before any use of the GPU, is excluded.", units.FormatPercent(share)))
	}
	if share := computeRatio(r.Host.Probes, r.Host.Total); share >= minCaveatShare {
		sentences = append(sentences, fmt.Sprintf("roctap's probes took an estimated %s of the host's time, so the program is faster untraced.", units.FormatPercent(share)))
	}
	if r.Coverage.HasGaps && r.GPUTime.Verdict != Inconclusive {
		sentences = append(sentences, "This covers only what was recorded; calls may be missing.")
	}
	return sentences
}
