package calls_test

import (
	"testing"

	"github.com/roctap/roctap/internal/calls/callstest"
)

// newSteadyStateLoop returns a function that sends a copy, its HSA call and a wait, which also cause one observation.
func newSteadyStateLoop() func() {
	f, copyCount := callstest.NewFixture(), uint64(0)
	return func() {
		copyCount++
		f.SendUpload(1+3*copyCount%64, 0)
		f.SendCall("hipStreamSynchronize", callstest.StreamA, 0)
		if f.Now += 3000; len(f.Output.Calls) > 1000 {
			f.Dispatcher.Advance(f.Now, f.Now)
			f.Output.Reset()
			f.Steps = f.Steps[:0]
		}
	}
}

func TestDispatcherDoesNotAllocateInSteadyState(t *testing.T) {
	runIteration := newSteadyStateLoop()
	if allocations := testing.AllocsPerRun(1, func() {
		for range 10_000 {
			runIteration()
		}
	}); allocations > 10 {
		t.Errorf("the dispatcher made %v allocations for 10,000 copies, expected at most 10", allocations)
	}
}

func BenchmarkCopyWithHSACallAndWait(b *testing.B) {
	runIteration := newSteadyStateLoop()
	b.ReportAllocs()
	for b.Loop() {
		runIteration()
	}
}
