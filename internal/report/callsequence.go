package report

import (
	"cmp"
	"slices"

	"github.com/roctap/roctap/event"
)

// sequenceWindow is the number of calls by which a call may be emitted late, and still be paired in order.
const sequenceWindow = 2048

// callSequence pairs each wait of a process with the largest asynchronous copy that its thread has made since its previous wait.
// It reorders calls by their start, because a copy is emitted when its transfer ends.
type callSequence struct{ calls []sequencedCall }

// sequencedCall is an asynchronous copy or a wait.
type sequencedCall struct {
	start  event.Time
	bytes  uint64
	weight event.Weight
	thread *thread
	usage  *siteUsage
}

func (s *callSequence) addCall(call sequencedCall) {
	if s.calls = append(s.calls, call); len(s.calls) == 2*sequenceWindow {
		s.pairOldestCalls(sequenceWindow)
	}
}

// flush pairs all buffered calls.
func (s *callSequence) flush() { s.pairOldestCalls(len(s.calls)) }

func (s *callSequence) pairOldestCalls(callCount int) {
	slices.SortFunc(s.calls, func(a, b sequencedCall) int { return cmp.Compare(a.start, b.start) })
	for _, call := range s.calls[:callCount] {
		switch t := call.thread; {
		case call.usage.state == event.ThreadInWait:
			call.usage.precedingCopy.addVotes(t.unawaitedCopy, call.weight.Scale(uint64(1)))
			t.unawaitedCopy, t.unawaitedBytes = nil, 0
		case call.bytes >= t.unawaitedBytes:
			t.unawaitedCopy, t.unawaitedBytes = call.usage, call.bytes
		}
	}
	s.calls = slices.Delete(s.calls, 0, callCount)
}

// majorityVote is the Boyer-Moore algorithm. candidate has at least margin votes, and is the majority's value if there is one.
type majorityVote[T comparable] struct {
	candidate T
	margin    uint64
}

func (v *majorityVote[T]) addVotes(value T, voteCount uint64) {
	switch {
	case v.candidate == value:
		v.margin += voteCount
	case voteCount > v.margin:
		v.candidate, v.margin = value, voteCount-v.margin
	default:
		v.margin -= voteCount
	}
}
