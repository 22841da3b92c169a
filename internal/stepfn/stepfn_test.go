package stepfn

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestFunctionMergesEqualTimes(t *testing.T) {
	var f Function
	f.AddInterval(20, 30)
	f.AddInterval(10, 20)
	f.AddInterval(10, 25)
	f.AddInterval(40, 40)
	expected := []Step{{10, 2}, {20, 2}, {25, 1}, {30, 0}, {40, 0}}
	if got := slices.Collect(f.DrainAll()); !slices.Equal(got, expected) {
		t.Errorf("the drained steps are %v, expected %v", got, expected)
	}
}

func TestFunctionIncrementalDrainMatchesBruteForce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var f Function
	var intervals [][2]int64
	var got []Step
	for watermark := range int64(300) {
		for step := range f.DrainBefore(watermark) {
			if got = append(got, step); step.Time >= watermark {
				t.Fatalf("step %v was emitted, expected only steps before the watermark %d", step, watermark)
			}
			if random.IntN(4) == 0 {
				break
			}
		}
		start := watermark + random.Int64N(20)
		end := start + random.Int64N(20)
		f.AddInterval(start, end)
		intervals = append(intervals, [2]int64{start, end})
	}
	got = slices.AppendSeq(got, f.DrainAll())

	var expected []Step
	for _, interval := range intervals {
		for _, time := range interval {
			step := Step{Time: time}
			for _, otherInterval := range intervals {
				if otherInterval[0] <= time && time < otherInterval[1] {
					step.Count++
				}
			}
			expected = append(expected, step)
		}
	}
	slices.SortFunc(expected, func(a, b Step) int { return cmp.Compare(a.Time, b.Time) })
	if expected = slices.Compact(expected); !slices.Equal(got, expected) {
		t.Errorf("the drained steps are %v, expected %v", got, expected)
	}
}
