package report

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/roctap/roctap/event"
)

const (
	// maxRangeNames bounds a [rangeTable]. Further names are summed by pattern, up to the same number again, and then as "[other ranges]".
	maxRangeNames = 10_000
	// minPatternNames is the number of names that differ only in a final number from which they are summed, such as "step 1".
	minPatternNames = 10
)

// Range is the sum of the ROCTx ranges and marks that have one name, with the calls that were made inside them.
type Range struct {
	Name     string        `json:"name"`
	Count    uint64        `json:"count"`          // of the ranges that were seen to end
	Marks    uint64        `json:"marks,omitzero"` // the number of marks
	Unended  uint64        `json:"unended,omitzero"`
	Duration time.Duration `json:"duration_ns"` // the sum of the ranges in Count
	Copies   uint64        `json:"copies"`
	Bytes    uint64        `json:"bytes"`
	Blocked  time.Duration `json:"blocked_ns"` // in traced calls
}

func (r *Range) add(other Range) {
	r.Count += other.Count
	r.Marks += other.Marks
	r.Unended += other.Unended
	r.Duration += other.Duration
	r.Copies += other.Copies
	r.Bytes += other.Bytes
	r.Blocked += other.Blocked
}

// rangeTable sums ranges by name.
type rangeTable map[string]*Range

// getNamePattern returns name with a final number replaced by "N".
func getNamePattern(name string) string {
	if stem := strings.TrimRight(name, "0123456789"); stem != name {
		return stem + "N"
	}
	return name
}

func (t rangeTable) resolveName(name string) *Range {
	if len(t) >= maxRangeNames && t[name] == nil {
		if name = getNamePattern(name); len(t) >= 2*maxRangeNames && t[name] == nil {
			name = "[other ranges]"
		}
	}
	return getOrCreate(t, name)
}

func (t rangeTable) addRange(rangeEvent *event.Range) {
	switch totals := t.resolveName(rangeEvent.Text); {
	case rangeEvent.Kind == event.Mark:
		totals.Marks++
	case rangeEvent.End == 0:
		totals.Unended++
	default:
		totals.add(Range{Count: 1, Duration: rangeEvent.End.Sub(rangeEvent.Start)})
	}
}

func (t rangeTable) addCall(call *event.Call) {
	if call.Ranges == nil {
		return
	}
	if totals := call.ComputeTotals(); call.IsCopy {
		t.addTotals(call.Ranges, Range{Copies: totals.Calls, Bytes: totals.Bytes, Blocked: totals.Blocked})
	} else {
		t.addTotals(call.Ranges, Range{Blocked: totals.Blocked})
	}
}

// addTotals adds totals once to each distinct name in ranges.
func (t rangeTable) addTotals(ranges *event.RangeStack, totals Range) {
	for node := ranges; node != nil; node = node.Parent {
		outerNode := node.Parent
		for outerNode != nil && outerNode.Text != node.Text {
			outerNode = outerNode.Parent
		}
		if outerNode == nil {
			t.resolveName(node.Text).add(totals)
		}
	}
}

// summarize returns the ranges by descending duration.
func (t rangeTable) summarize() []Range {
	nameCounts := map[string]int{}
	for name := range t {
		nameCounts[getNamePattern(name)]++
	}
	mergedTable := rangeTable{}
	for name, totals := range t {
		if pattern := getNamePattern(name); nameCounts[pattern] >= minPatternNames {
			name = pattern
		}
		getOrCreate(mergedTable, name).add(*totals)
	}
	ranges := []Range{}
	for name, totals := range mergedTable {
		totals.Name = name
		ranges = append(ranges, *totals)
	}
	slices.SortFunc(ranges, func(a, b Range) int { return cmp.Or(cmp.Compare(b.Duration, a.Duration), compareNames(a.Name, b.Name)) })
	return ranges
}
