package transfer

import (
	"slices"
	"sort"
)

// maxIntervals bounds the memory of an [intervalMap], and the time of an insertion.
const maxIntervals = 1 << 16

// intervalMap maps disjoint address ranges to values, in the order of their addresses. Its zero value is empty.
type intervalMap[T any] []interval[T]

type interval[T any] struct {
	start, end uint64
	value      T
}

// searchIndex returns the index of the first interval that ends after address.
func (m intervalMap[T]) searchIndex(address uint64) int {
	return sort.Search(len(m), func(i int) bool { return m[i].end > address })
}

// findInterval returns the interval that contains address, or nil.
func (m intervalMap[T]) findInterval(address uint64) *interval[T] {
	if i := m.searchIndex(address); i < len(m) && m[i].start <= address {
		return &m[i]
	}
	return nil
}

// removeRange deletes every interval that overlaps [start, end), and returns the index at which that range belongs.
func (m *intervalMap[T]) removeRange(start, end uint64) int {
	startIndex := m.searchIndex(start)
	endIndex := startIndex
	for endIndex < len(*m) && (*m)[endIndex].start < end {
		endIndex++
	}
	*m = slices.Delete(*m, startIndex, endIndex)
	return startIndex
}

// replaceRange maps [start, end) to value, in place of every interval that overlaps it. A full map is cleared first.
func (m *intervalMap[T]) replaceRange(start, end uint64, value T) {
	if len(*m) == maxIntervals {
		*m = nil
	}
	if index := m.removeRange(start, end); 0 < start && start < end {
		*m = slices.Insert(*m, index, interval[T]{start, end, value})
	}
}
