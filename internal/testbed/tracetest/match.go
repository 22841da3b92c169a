package tracetest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
)

// CallPair is a call from the workload's log, and the recorded call that corresponds to it.
type CallPair struct {
	Expected testbed.ExpectedCall
	Recorded event.Call
}

// RequireCalls returns the pairs of [Recording.CompareCalls], and fails the test immediately on any mismatch.
func (r *Recording) RequireCalls(t testing.TB, expectedCalls []testbed.ExpectedCall) []CallPair {
	t.Helper()
	pairs, mismatches := r.CompareCalls(expectedCalls)
	for _, mismatch := range mismatches[:min(len(mismatches), 10)] {
		t.Error(mismatch)
	}
	if len(mismatches) > 0 {
		t.Fatalf("%d mismatches in %d calls; losses %+v; notices %+v", len(mismatches), len(expectedCalls), r.Losses, r.Notices)
	}
	return pairs
}

// CompareCalls pairs each of expectedCalls with the outermost recorded call that started on its thread while it ran, and
// returns a description of each mismatch. The elements of a batch are paired in order with the batch call's children.
// A successful wait may be aggregated in [event.ShortWaits] instead, and then has no pair.
//
// Any other recorded copy is a mismatch, except for the runtime's own HSA copies outside the expected calls.
func (r *Recording) CompareCalls(expectedCalls []testbed.ExpectedCall) (pairs []CallPair, mismatches []string) {
	if len(expectedCalls) == 0 {
		return nil, []string{"the call log is empty"}
	}
	callsByTID := map[int][]event.Call{}
	for _, call := range r.Calls {
		tid := r.Thread(call.Thread).TID
		callsByTID[tid] = append(callsByTID[tid], call)
	}
	for _, calls := range callsByTID {
		slices.SortStableFunc(calls, func(a, b event.Call) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.ID, b.ID)) })
	}

	isMatched := map[event.CallID]bool{}
	pairedElementCounts := map[event.CallID]int{} // by batch call
	for _, expected := range expectedCalls {
		addMismatch := func(format string, args ...any) {
			mismatches = append(mismatches, fmt.Sprintf("%s of %d bytes (%s): ", expected.Function, expected.Bytes, expected.Label)+fmt.Sprintf(format, args...))
		}
		calls := findCallsStartedDuring(callsByTID[expected.TID], expected)
		if expected.IsBatchElement && len(calls) > 0 {
			pairedElementCounts[calls[0].ID]++
			index := min(pairedElementCounts[calls[0].ID], len(calls))
			calls = calls[index:min(index+1, len(calls))]
		}
		if len(calls) == 0 {
			if !r.isInShortWaits(expected) {
				addMismatch("not recorded")
			}
			continue
		}
		got := calls[0]
		isMatched[got.ID] = true
		pairs = append(pairs, CallPair{expected, got})
		if expectedSummary, recordedSummary := summarizeExpectedCall(expected), r.summarizeRecordedCall(got, expected); recordedSummary != expectedSummary {
			addMismatch("\nrecorded %+v\nexpected %+v", recordedSummary, expectedSummary)
		}
		hasExitProbe := got.Role != event.RoleLaunch && (got.Role != event.RoleFree || !strings.HasPrefix(got.Function, "hsa_"))
		if hasExitProbe && !expected.Abandoned && (got.End < got.Start || got.End > event.Time(expected.End)) {
			addMismatch("ran from %d to %d, outside %d to %d", got.Start, got.End, expected.Start, expected.End)
		}
		for _, nestedCall := range calls[1:] {
			if expected.IsBatch && nestedCall.IsBatchElement() {
				continue // it has its own entry in expectedCalls
			}
			isMatched[nestedCall.ID] = true
			if nestedCall.Parent == 0 || nestedCall.IsCopy && expected.Role == string(event.RoleCopy) {
				addMismatch("a nested call is counted twice: %+v", nestedCall)
			}
		}
	}
	for _, call := range r.Calls {
		if call.IsCopy && !isMatched[call.ID] && !r.isCalledByRuntime(call) {
			mismatches = append(mismatches, fmt.Sprintf("a recorded copy is not in the call log: %+v from %v", call, r.FunctionNames(call.Stack)))
		}
	}
	return pairs, mismatches
}

func findCallsStartedDuring(calls []event.Call, expected testbed.ExpectedCall) []event.Call {
	findFirstIndexFrom := func(time int64) int {
		i, _ := slices.BinarySearchFunc(calls, event.Time(time), func(call event.Call, t event.Time) int { return cmp.Compare(call.Start, t) })
		return i
	}
	return calls[findFirstIndexFrom(expected.Start):findFirstIndexFrom(expected.End+1)]
}

func (r *Recording) isInShortWaits(expected testbed.ExpectedCall) bool {
	return expected.Status == 0 && slices.ContainsFunc(r.ShortWaits, func(waits event.ShortWaits) bool {
		return waits.Function == expected.Function && r.Thread(waits.Thread).TID == expected.TID &&
			waits.Start <= event.Time(expected.End) && waits.End >= event.Time(expected.Start)
	})
}

// isCalledByRuntime reports whether call is an HSA call that ROCm made itself, for example to upload its kernels.
func (r *Recording) isCalledByRuntime(call event.Call) bool {
	frames := r.Frames(call.Stack)
	return strings.HasPrefix(call.Function, "hsa_") && len(frames) > 1 && (frames[1].Kind == event.MarkerFrame ||
		strings.Contains(frames[1].Module.Path, "libamdhip64") || strings.Contains(frames[1].Module.Path, "libhsa-runtime64"))
}

// callSummary holds the fields that both a workload's log and a recording have for a call.
type callSummary struct {
	Function string
	Role     event.Role
	PID      int
	Nested   bool
	Outcome  event.Outcome
	Status   int32
	IsCopy   bool
	Bytes    event.Maybe[uint64]
	Src, Dst uint64
	Stream   event.Maybe[uint64]
	Declared event.Direction
}

func summarizeExpectedCall(expected testbed.ExpectedCall) callSummary {
	summary := callSummary{Function: expected.Function, Role: event.Role(expected.Role), PID: expected.PID, Outcome: event.Succeeded, IsCopy: expected.IsCopy()}
	summary.Nested = expected.IsBatchElement
	switch {
	case expected.Abandoned:
		summary.Outcome = event.OutcomeUnknown
	case expected.Status != 0:
		summary.Outcome, summary.Status = event.Failed, expected.Status
	case expected.Captured:
		summary.Outcome = event.Captured
	}
	if expected.HasStream && summary.Role != event.RoleLaunch { // a launch is recorded at its doorbell store
		summary.Stream = event.Known(expected.Stream)
	}
	if hasOperands(expected) {
		summary.Bytes, summary.Src, summary.Dst = event.Known(expected.Bytes), expected.Src.Address, expected.Dst.Address
		if expected.IsBatch { // only its elements have addresses
			summary.Src, summary.Dst = 0, 0
		}
		if expected.Kind != testbed.KindDefault {
			summary.Declared = event.Direction(expected.Kind)
		}
	}
	return summary
}

func hasOperands(call testbed.ExpectedCall) bool {
	return !call.BytesHidden && !slices.Contains([]event.Role{event.RoleWait, event.RoleGraphLaunch, event.RoleLaunch}, event.Role(call.Role))
}

func (r *Recording) summarizeRecordedCall(got event.Call, expected testbed.ExpectedCall) callSummary {
	summary := callSummary{
		Function: got.Function, Role: got.Role, PID: r.Process(got.Thread).PID, Nested: got.Parent != 0, Outcome: got.Outcome,
		IsCopy: got.IsCopy, Bytes: got.Bytes, Stream: got.Stream,
	}
	if got.Outcome != event.OutcomeUnknown {
		summary.Status = got.Status
	}
	if !expected.HasStream && isImplicitStream(got.Stream) && strings.HasPrefix(expected.Function, "hip") {
		summary.Stream = event.Maybe[uint64]{}
	}
	if hasOperands(expected) {
		summary.Src, summary.Dst, summary.Declared = got.Src.Address, got.Dst.Address, got.Declared
		if got.Allocation != nil {
			summary.Dst = got.Allocation.Address
		}
	} else if got.Allocation != nil {
		summary.Bytes = event.Maybe[uint64]{} // the size of an array depends on its layout
	}
	return summary
}

// isImplicitStream reports whether stream is a default stream, which a function without a stream parameter may use.
func isImplicitStream(stream event.Maybe[uint64]) bool {
	const null, perThread = 0, 2
	return stream.Value == null || stream.Value == perThread
}
