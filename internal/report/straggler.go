package report

import (
	"fmt"
	"slices"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/report/units"
)

// Straggler is the rank for which all others wait.
type Straggler struct {
	Rank string `json:"rank"`
	Host string `json:"host"`
	PID  int    `json:"pid"`
	// The fractions of the time for which this rank and the median of the others waited for other ranks: in RCCL's kernels, or in
	// MPI or Gloo with an idle GPU.
	WaitShare       float64 `json:"wait_share"`
	MedianWaitShare float64 `json:"median_wait_share"`
	// Verdict and Site describe the rank's own work. Site is nil without any host time.
	Verdict VerdictKind `json:"verdict"`
	Site    *HostSite   `json:"site,omitempty"`
}

// minStragglerMargin is the fraction of the time by which every other rank must wait longer than the straggler.
const minStragglerMargin = 0.15

// computePeerWaitShare returns the fraction of the time for which p waited for other ranks.
func (p Process) computePeerWaitShare() float64 {
	return min(p.GPUTime.Share(event.GPUCollective)+computeRatio(p.host.communicationTime, p.host.Total), 1)
}

// findStraggler returns the rank that was still working while all others waited, or nil. A rank whose waits are unknown would appear
// not to wait, so every rank must have both timelines, for most of the time.
func (r *Result) findStraggler() *Straggler {
	ranks := slices.DeleteFunc(slices.Clone(r.workers), func(p Process) bool { return p.Rank == "" })
	rankNames := map[string]bool{}
	for _, p := range ranks {
		if rankNames[p.Rank] || p.Job != ranks[0].Job || p.host.Samples == 0 || p.GPUTime.Share(event.GPUUnknown) > minStragglerMargin {
			return nil
		}
		rankNames[p.Rank] = true
	}
	if len(ranks) < 2 {
		return nil
	}
	sortDescending(ranks, Process.computePeerWaitShare)
	candidate, otherRanks := ranks[len(ranks)-1], ranks[:len(ranks)-1]
	nextRank := otherRanks[len(otherRanks)-1]
	waitShare, nextRankShare := candidate.computePeerWaitShare(), nextRank.computePeerWaitShare()
	if nextRankShare-waitShare < minStragglerMargin || !isSignificant(nextRankShare, waitShare, min(candidate.host.Samples, nextRank.host.Samples)) {
		return nil
	}
	straggler := &Straggler{
		Rank: candidate.Rank, Host: candidate.Host, PID: candidate.PID, Verdict: candidate.GPUTime.Verdict,
		WaitShare: waitShare, MedianWaitShare: otherRanks[len(otherRanks)/2].computePeerWaitShare(),
	}
	nonCommunicationRows := slices.DeleteFunc(slices.Clone(candidate.host.rows), func(row hostRow) bool { return row.path.isInCommunication })
	if sites := mergeHostRows(nonCommunicationRows, candidate.host.Total); len(sites) > 0 {
		straggler.Site = &sites[0]
	}
	return straggler
}

func (s *Straggler) describe() string {
	description := fmt.Sprintf("Rank %s is the straggler: it waited for other ranks %s of the time, and they waited %s.",
		s.Rank, units.FormatPercent(s.WaitShare), units.FormatPercent(s.MedianWaitShare))
	if s.Site != nil {
		description += fmt.Sprintf(" Its host spent %s of its time %s.", units.FormatPercent(s.Site.Share), s.Site.Describe())
	}
	return description
}
