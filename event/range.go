package event

import "iter"

// Range is a ROCTx range or mark. A range is emitted when it ends, so its Start may precede the watermark.
type Range struct {
	Thread ThreadID // the thread that began it
	Kind   RangeKind
	Text   string // valid UTF-8 of at most [MaxRangeTextLength] bytes
	Start  Time
	End    Time        // equal to Start for a mark; zero if the end was not observed
	Ranges *RangeStack // the ranges that enclose it
}

// MaxRangeTextLength is the length in bytes to which the text of a [Range] is truncated.
const MaxRangeTextLength = 128

// RangeKind is the kind of a [Range].
type RangeKind string

// The kinds of range.
const (
	ThreadRange  RangeKind = "thread range"  // from roctxRangePushA to roctxRangePop
	ProcessRange RangeKind = "process range" // from roctxRangeStartA to roctxRangeStop, which need not nest
	Mark         RangeKind = "mark"
)

// RangeStack is an immutable list of the ranges that were open on a thread, innermost first. nil is the empty list. Equal
// lists need not have equal pointers.
type RangeStack struct {
	Text   string
	Parent *RangeStack
}

// All yields the texts of the ranges, innermost first.
func (s *RangeStack) All() iter.Seq[string] {
	return func(yield func(string) bool) {
		for node := s; node != nil; node = node.Parent {
			if !yield(node.Text) {
				return
			}
		}
	}
}
