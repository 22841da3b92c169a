package report

import (
	"cmp"
	"slices"
	"time"
)

// computeRatio returns part divided by whole, or zero if whole is zero.
func computeRatio[T ~uint64 | ~int64 | ~float64](part, whole T) float64 {
	if whole == 0 {
		return 0
	}
	return float64(part) / float64(whole)
}

// computeRate returns count per second of d, or zero if d is zero.
func computeRate(eventCount uint64, d time.Duration) float64 {
	return computeRatio(float64(eventCount), d.Seconds())
}

func scaleDuration(d time.Duration, factor float64) time.Duration {
	return time.Duration(float64(d) * factor)
}

// getOrCreate returns table[key], after inserting a zero value if key is missing.
func getOrCreate[K comparable, V any](table map[K]*V, key K) *V {
	value := table[key]
	if value == nil {
		value = new(V)
		table[key] = value
	}
	return value
}

// sortDescending sorts rows in place by descending key, stably, and returns rows.
func sortDescending[T any, K cmp.Ordered](rows []T, key func(T) K) []T {
	slices.SortStableFunc(rows, func(a, b T) int { return cmp.Compare(key(b), key(a)) })
	return rows
}
