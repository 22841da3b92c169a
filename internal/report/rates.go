package report

import (
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/roctap/roctap/event"
)

// minRelativeChange is the fraction of the larger value by which a rate must differ to be reported.
const minRelativeChange = 0.1

// Change is a rate that differs from that of a baseline run.
type Change struct {
	Subject string   `json:"of"` // a direction, a call site or "host"
	Unit    RateUnit `json:"unit"`
	Base    float64  `json:"base"`
	Current float64  `json:"now"`
	// BaseIsLowerBound and CurrentIsLowerBound are set if the run's losses or gaps may exclude a part of its rate.
	BaseIsLowerBound    bool `json:"base_is_lower_bound,omitzero"`
	CurrentIsLowerBound bool `json:"now_is_lower_bound,omitzero"`
	// Factor is Current divided by Base. If either is a lower bound, it is the possible factor that is closest to 1, or zero
	// if the missing calls could explain the difference. It is also zero if either rate is.
	Factor float64 `json:"factor,omitzero"`
}

// RateUnit is the unit of a [Change].
type RateUnit string

// The units of rates. The last three are shares of the host's time.
const (
	CopiesPerSecond   RateUnit = "copies/s"
	BytesPerSecond    RateUnit = "bytes/s"
	CopyingShare      RateUnit = "copying"
	WaitingShare      RateUnit = "waiting"
	UnattributedShare RateUnit = "copying or waiting"
)

// The subjects of the rates that cover the whole run.
const (
	subjectAll  = "all"
	subjectHost = "host"
)

type rateKey struct {
	subject   string
	unit      RateUnit
	isOfCalls bool // the rate is that of a call site or of the host, so it excludes untraced copies in graphs
}

// compareRates sets r.Changes to the differences from base. It compares rates, since runs differ in duration, and matches
// call sites by function, since line numbers change.
func (r *Result) compareRates(base *Result) {
	baseRates, currentRates := base.computeRates(), r.computeRates()
	keys := maps.Clone(baseRates)
	maps.Copy(keys, currentRates)
	r.Changes, r.BaseCoverage = []Change{}, &base.Coverage
	weights := map[Change]float64{}
	for key := range keys {
		baseMargin, currentMargin := base.computeMissingRate(key), r.computeMissingRate(key)
		c := Change{key.subject, key.unit, baseRates[key], currentRates[key], baseMargin > 0, currentMargin > 0, 0}
		c.Factor = c.computeFactor(baseMargin, currentMargin)
		total := 1.0
		if c.Unit == CopiesPerSecond || c.Unit == BytesPerSecond {
			total = max(baseRates[rateKey{subjectAll, c.Unit, false}], currentRates[rateKey{subjectAll, c.Unit, false}])
		}
		// Ignore a difference below 1% of the total: a rate that doubles but is negligible is noise.
		if difference := math.Abs(c.Current - c.Base); difference > minRelativeChange*max(c.Current, c.Base) && difference >= total/100 {
			r.Changes, weights[c] = append(r.Changes, c), difference/total
		}
	}
	slices.SortFunc(r.Changes, func(a, b Change) int { return strings.Compare(a.Subject+string(a.Unit), b.Subject+string(b.Unit)) })
	sortDescending(r.Changes, func(c Change) float64 { return weights[c] })
}

// computeFactor returns the value of c.Factor. The true rates exceed c.Base and c.Current by at most the margins.
func (c Change) computeFactor(baseMargin, currentMargin float64) float64 {
	maxBase, maxCurrent := c.Base+baseMargin, c.Current+currentMargin
	switch {
	case c.Base == 0 || c.Current == 0:
	case maxBase < (1-minRelativeChange)*c.Current:
		return c.Current / maxBase
	case maxCurrent < (1-minRelativeChange)*c.Base:
		return maxCurrent / c.Base
	}
	return 0
}

// computeMissingRate returns the maximum difference between the true and recorded rates of key, which may be infinite.
func (r *Result) computeMissingRate(key rateKey) float64 {
	c := r.Coverage
	if !c.LowerBounds || key.isOfCalls && !c.MissingCalls {
		return 0
	}
	if c.HasGaps || key.subject == subjectHost {
		return math.Inf(1)
	}
	// Only lost copies have a known size, and any other missing call may be a batch of copies.
	var lostCopies Loss
	for _, loss := range c.Losses {
		switch {
		case loss.Kind == event.LostCopies:
			lostCopies = loss
		case loss.Kind == event.LostCalls, loss.Kind == event.OpaqueLaunches && !key.isOfCalls:
			return math.Inf(1)
		}
	}
	switch {
	case r.CountCalls(KindCopyWithNoEnd)+r.CountCalls(KindUnknownSize) > 0:
		return math.Inf(1)
	case key.unit == BytesPerSecond:
		return computeRate(lostCopies.Bytes, r.Duration)
	}
	return computeRate(lostCopies.Count, r.Duration)
}

func (r *Result) computeRates() map[rateKey]float64 {
	t := r.Time
	rates := map[rateKey]float64{
		{subjectHost, CopyingShare, true}:      t.Share(t.Copying),
		{subjectHost, WaitingShare, true}:      t.Share(t.Waiting),
		{subjectHost, UnattributedShare, true}: t.Share(t.Unattributed),
	}
	addRates := func(subject string, totals CopyTotals, isOfCalls bool) {
		rates[rateKey{subject, CopiesPerSecond, isOfCalls}] += computeRate(totals.Copies, r.Duration)
		rates[rateKey{subject, BytesPerSecond, isOfCalls}] += computeRate(totals.Bytes, r.Duration)
	}
	addRates(subjectAll, r.Total, false)
	for _, d := range r.Directions {
		addRates(d.Direction, d.CopyTotals, false)
	}
	for _, s := range r.Sites {
		addRates(s.Direction+" in "+s.Function, s.CopyTotals, true)
	}
	return rates
}
