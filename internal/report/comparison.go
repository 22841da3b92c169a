package report

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"time"

	"github.com/roctap/roctap/event"
)

// Comparison describes the baseline of [Result.Changes], and compares the two runs by step.
type Comparison struct {
	BaseName     string        `json:"base"`
	BaseDuration time.Duration `json:"base_duration_ns"`
	BaseVerdict  VerdictKind   `json:"base_verdict"`
	// Step is the range, call site or kernel that defines a step. If it is empty, so are the following fields.
	Step      string `json:"step,omitempty"`
	BaseSteps uint64 `json:"base_steps,omitzero"`
	Steps     uint64 `json:"steps,omitzero"`
	// PerStep begins with the duration of a step, followed by the totals and by the sites and kernels that changed the most.
	PerStep []StepValue `json:"per_step,omitempty"`
}

// StepValue is the mean of a quantity per step, in both runs.
type StepValue struct {
	Subject string   `json:"of"`
	Unit    StepUnit `json:"unit"`
	Base    float64  `json:"base"`
	Current float64  `json:"now"`
	// BaseSamples and CurrentSamples are the numbers of samples from which the values are estimated, or zero.
	BaseSamples    uint64 `json:"base_samples,omitzero"`
	CurrentSamples uint64 `json:"now_samples,omitzero"`
}

// StepUnit is the unit of a [StepValue].
type StepUnit string

// The units of values per step.
const (
	UnitNanoseconds StepUnit = "ns"
	UnitCount       StepUnit = "count"
	UnitBytes       StepUnit = "bytes"
)

// Compare sets r.Changes and r.Comparison to the differences from base, which is called baseName. step names the range, call site
// or kernel that occurs once per step. If it is empty, a step is the longest repeated range of both runs, if there is one.
func (r *Result) Compare(base *Result, baseName, step string) error {
	r.compareRates(base)
	c := &Comparison{BaseName: baseName, BaseDuration: base.Duration, BaseVerdict: base.Verdict.Kind, Step: cmp.Or(step, r.findStepRange(base))}
	if r.Comparison = c; c.Step == "" {
		return nil
	}
	if c.Steps = r.countSteps(c.Step); c.Steps == 0 {
		return fmt.Errorf("the recording has no range, call site or kernel %q: specify a name, a function or FILE:LINE as the report shows it", step)
	}
	if c.BaseSteps = base.countSteps(c.Step); c.BaseSteps == 0 {
		return fmt.Errorf("the base has no range, call site or kernel %q: specify one that both runs have", step)
	}
	baseTotals, baseDetails := base.listStepQuantities(c.Step)
	totals, details := r.listStepQuantities(c.Step)
	for i, total := range totals {
		value, minValue := c.newStepValue(baseTotals[i], total), 0.0
		if i > 0 && value.Unit == UnitNanoseconds {
			minValue = c.PerStep[0].Current / 200
		}
		if i == 0 || max(value.Base, value.Current) > minValue {
			c.PerStep = append(c.PerStep, value)
		}
	}
	subjects := maps.Clone(details)
	maps.Copy(subjects, baseDetails)
	var changes []StepValue
	computeDifference := func(v StepValue) float64 { return math.Abs(v.Current - v.Base) }
	for _, subject := range slices.Sorted(maps.Keys(subjects)) {
		value := c.newStepValue(baseDetails[subject], details[subject])
		value.Subject, value.Unit = subject, UnitNanoseconds
		if computeDifference(value) > max(minRelativeChange*max(value.Base, value.Current), max(c.PerStep[0].Base, c.PerStep[0].Current)/50) {
			changes = append(changes, value)
		}
	}
	c.PerStep = append(c.PerStep, sortDescending(changes, computeDifference)...)
	return nil
}

// stepQuantity is a total of one run.
type stepQuantity struct {
	subject     string
	unit        StepUnit
	total       float64
	sampleCount uint64
}

func (c *Comparison) newStepValue(base, current stepQuantity) StepValue {
	return StepValue{current.subject, current.unit, base.total / float64(c.BaseSteps), current.total / float64(c.Steps), base.sampleCount, current.sampleCount}
}

// findStepRange returns the name of the longest range that is repeated in r and in base, or "".
func (r *Result) findStepRange(base *Result) string {
	isRepeated := func(result *Result, name string) bool {
		return result.findRange(name).Count > uint64(max(len(result.workers), 1))
	}
	for _, candidate := range r.Ranges {
		if isRepeated(r, candidate.Name) && isRepeated(base, candidate.Name) {
			return candidate.Name
		}
	}
	return ""
}

// findRange returns the range called name, or the zero value.
func (r *Result) findRange(name string) Range {
	if index := slices.IndexFunc(r.Ranges, func(candidate Range) bool { return candidate.Name == name }); index >= 0 {
		return r.Ranges[index]
	}
	return Range{}
}

// countSteps returns the number of times that the range, mark, call site or kernel called step occurred in all processes. Of several
// sites in one function it counts the least frequent that repeats, since the others are in inner loops.
func (r *Result) countSteps(step string) uint64 {
	if stepRange := r.findRange(step); stepRange.Count+stepRange.Marks > 0 {
		return cmp.Or(stepRange.Count, stepRange.Marks)
	}
	var callCounts []uint64
	for _, site := range r.callSites {
		if site.callCount > 0 && (site.hasName(step) || site.Via.hasName(step)) {
			callCounts = append(callCounts, site.callCount)
		}
	}
	slices.Sort(callCounts)
	if index, _ := slices.BinarySearch(callCounts, 2); len(callCounts) > 0 {
		return callCounts[min(index, len(callCounts)-1)]
	}
	var dispatchCount uint64
	for _, kernel := range r.Kernels {
		if kernel.Name == step || kernel.FormatShortName() == step {
			dispatchCount += kernel.Dispatches
		}
	}
	return dispatchCount
}

// hasName reports whether name is the function of l, its FILE:LINE, or its whole text.
func (l Location) hasName(name string) bool {
	return name == l.Function || name == l.String() || name == fmt.Sprintf("%s:%d", filepath.Base(l.File), l.Line)
}

// listStepQuantities returns the totals of r in a fixed order, and the times of its host sites and kernels by subject. Sites are
// matched by function, since line numbers change.
func (r *Result) listStepQuantities(step string) (totals []stepQuantity, details map[string]stepQuantity) {
	duration, copyCount, bytes := r.GPUTime.Total(), r.Total.Copies, r.Total.Bytes
	if stepRange := r.findRange(step); stepRange.Count > 0 {
		duration, copyCount, bytes = stepRange.Duration, stepRange.Copies, stepRange.Bytes
	}
	totals = []stepQuantity{{"duration", UnitNanoseconds, float64(duration), 0}}
	for _, state := range event.GPUStates() {
		totals = append(totals, stepQuantity{"GPU " + state.String(), UnitNanoseconds, float64(r.GPUTime.Get(state)), r.GPUTime.Samples})
	}
	totals = append(totals, stepQuantity{"copies", UnitCount, float64(copyCount), 0}, stepQuantity{"bytes copied", UnitBytes, float64(bytes), 0})
	details = map[string]stepQuantity{}
	addDetail := func(subject string, d time.Duration, sampleCount uint64) {
		details[subject] = stepQuantity{total: details[subject].total + float64(d), sampleCount: details[subject].sampleCount + sampleCount}
	}
	for _, site := range r.Host.Sites {
		addDetail(string(site.State)+" in "+site.Function, site.Time, site.GPU.Samples)
	}
	for _, kernel := range r.Kernels {
		addDetail("kernel "+kernel.FormatShortName(), kernel.Time, kernel.Samples)
	}
	return totals, details
}
