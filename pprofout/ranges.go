package pprofout

import (
	"cmp"
	"slices"

	"github.com/roctap/roctap/event"
)

// maxRangeLists is the capacity of a rangeTable.
const maxRangeLists = 1 << 14

// A rangeListID identifies a list of nested ranges by its index in rangeTable.lists. Zero is the empty list.
type rangeListID int32

// omittedRanges replaces a list that exceeds a limit.
const omittedRanges rangeListID = -1

// A rangeList is the text of the innermost range, and the list of the ranges that enclose it.
type rangeList struct {
	text   string
	parent rangeListID
}

// A rangeTable interns lists of ranges.
type rangeTable struct {
	lists []rangeList
	ids   map[rangeList]rangeListID
	// Consecutive events usually share one immutable list, whose id is cached.
	cachedRanges *event.RangeStack
	cachedID     rangeListID
}

func newRangeTable() rangeTable {
	return rangeTable{lists: make([]rangeList, 1), ids: map[rangeList]rangeListID{}}
}

// internList returns the id of ranges, or omittedRanges if it is new and t is full.
func (t *rangeTable) internList(ranges *event.RangeStack) rangeListID {
	switch ranges {
	case nil:
		return 0
	case t.cachedRanges:
		return t.cachedID
	}
	rangeNode := rangeList{ranges.Text, t.internList(ranges.Parent)}
	id, found := t.ids[rangeNode]
	if !found && len(t.lists) >= maxRangeLists {
		id = omittedRanges
	} else if !found {
		id = rangeListID(len(t.lists))
		t.lists, t.ids[rangeNode] = append(t.lists, rangeNode), id
	}
	t.cachedRanges, t.cachedID = ranges, id
	return id
}

// listTexts returns the sanitized texts of the list with id, outermost first.
func (t *rangeTable) listTexts(id rangeListID) (texts []string) {
	if id == omittedRanges {
		return []string{overflowName}
	}
	for ; id != 0; id = t.lists[id].parent {
		// pprof cannot encode an empty label value.
		texts = append(texts, sanitizeText(cmp.Or(t.lists[id].text, unknownLabel)))
	}
	slices.Reverse(texts)
	return texts
}
