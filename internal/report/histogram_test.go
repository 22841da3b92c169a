package report

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestPercentilesStayWithinErrorBound(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		var h histogram
		values := make([]uint64, 1+random.IntN(2000))
		for i := range values {
			values[i] = random.Uint64() >> random.IntN(65)
			h.add(values[i], 0)
		}
		slices.Sort(values)
		for percent := 1; percent <= 100; percent++ {
			expected, actual := values[(len(values)*percent+99)/100-1], h.computePercentile(uint64(percent))
			if actual < expected || actual-expected > expected/32 || percent == 100 && actual != expected {
				t.Fatalf("computePercentile(%d) is %d, expected %d", percent, actual, expected)
			}
		}
	}
}
