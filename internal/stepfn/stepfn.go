// Package stepfn computes the number of overlapping intervals as a step function of time.
package stepfn

import (
	"iter"
	"math"
	"slices"
)

// Step is one segment of the function: Count intervals overlap from Time until the next step.
type Step struct {
	Time  int64
	Count int
}

// Function accepts intervals in any order, and yields steps in time order. The zero value is ready for use.
type Function struct {
	starts, ends []int64 // the interval bounds that have not been yielded as steps
	overlapCount int
}

// AddInterval adds the half-open interval from start to end. end must not be less than start.
func (f *Function) AddInterval(start, end int64) {
	f.starts, f.ends = append(f.starts, start), append(f.ends, end)
}

// DrainBefore removes and yields the steps before watermark. No interval that is added later may start before watermark.
// Each time at which an interval starts or ends is one step, even if the count does not change.
func (f *Function) DrainBefore(watermark int64) iter.Seq[Step] {
	return func(yield func(Step) bool) {
		slices.Sort(f.starts)
		slices.Sort(f.ends)
		starts, ends := f.starts, f.ends
		for shouldContinue := true; shouldContinue; {
			time := min(peekTime(starts), peekTime(ends))
			if time >= watermark {
				break
			}
			for ; peekTime(starts) == time; starts = starts[1:] {
				f.overlapCount++
			}
			for ; peekTime(ends) == time; ends = ends[1:] {
				f.overlapCount--
			}
			shouldContinue = yield(Step{time, f.overlapCount})
		}
		f.starts, f.ends = append(f.starts[:0], starts...), append(f.ends[:0], ends...)
	}
}

// DrainAll removes and yields all steps.
func (f *Function) DrainAll() iter.Seq[Step] { return f.DrainBefore(math.MaxInt64) }

// peekTime returns the first of times, or [math.MaxInt64] if times is empty.
func peekTime(times []int64) int64 {
	if len(times) == 0 {
		return math.MaxInt64
	}
	return times[0]
}
