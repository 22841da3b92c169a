package calls_test

import (
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/calls"
	"github.com/roctap/roctap/internal/calls/callstest"
)

func sendBlit(f *callstest.Fixture, stream uint64) callstest.CallKey {
	return f.SendCopy("hipMemcpyAsync", stream, callstest.NewGPUEndpoint(callstest.MinorA),
		callstest.NewGPUEndpoint(callstest.MinorA))
}

func TestWaitBoundsOnlyCoveredCopies(t *testing.T) {
	const hipEvent = 0x7000
	for name, test := range map[string]struct {
		stream    uint64
		hasOneGPU bool
		sendCalls func(*callstest.Fixture)
		isBounded bool
	}{
		"its stream": {callstest.StreamA, false,
			func(f *callstest.Fixture) { f.SendCall("hipStreamSynchronize", callstest.StreamA, 0) }, true},
		"another stream": {callstest.StreamA, false,
			func(f *callstest.Fixture) { f.SendCall("hipStreamSynchronize", callstest.StreamB, 0) }, false},
		"a new stream with the same handle": {callstest.StreamA, false, func(f *callstest.Fixture) {
			f.SendCall("hipStreamDestroy", callstest.StreamA, 0)
			f.SendCall("hipStreamSynchronize", callstest.StreamA, 0)
		}, false},
		"a later event": {callstest.StreamA, false, func(f *callstest.Fixture) {
			f.SendCall("hipEventRecord", callstest.StreamA, hipEvent)
			f.SendCall("hipEventSynchronize", 0, hipEvent)
		}, true},
		"an event recorded again": {callstest.StreamA, false, func(f *callstest.Fixture) {
			f.SendCall("hipEventRecord", callstest.StreamA, hipEvent)
			f.SendCall("hipEventRecord", callstest.StreamB, hipEvent)
			f.SendCall("hipEventSynchronize", 0, hipEvent)
		}, false},
		"an event that a context has recorded again": {callstest.StreamA, false, func(f *callstest.Fixture) {
			f.SendCall("hipEventRecord", callstest.StreamA, hipEvent)
			f.SendCall("hipExecutionCtxRecordEvent", 0, hipEvent)
			f.SendCall("hipEventSynchronize", 0, hipEvent)
		}, false},
		"a context": {callstest.StreamA, true, func(f *callstest.Fixture) {
			f.SendCall("hipExecutionCtxSynchronize", 0,
				0)
		}, false},
		"an event that a kernel launch has recorded again": {callstest.StreamA, false, func(f *callstest.Fixture) {
			f.SendCall("hipEventRecord", callstest.StreamA, hipEvent)
			f.SendCall("hipExtLaunchKernel", 0, hipEvent)
			f.SendCall("hipEventSynchronize", 0, hipEvent)
		}, false},
		"an event that was still being recorded": {callstest.StreamA, false, func(f *callstest.Fixture) {
			record, wait := f.BeginCall(callstest.StreamA), f.BeginCall(0)
			record.Event().Handles[0], wait.Event().Handles[0] = hipEvent, hipEvent
			f.EndCall("hipEventRecord", &record)
			f.EndCall("hipEventSynchronize", &wait)
		}, false},
		"an event of a capture that began before tracing": {callstest.StreamA, false, func(f *callstest.Fixture) {
			f.SendCall("hipStreamSynchronize", callstest.StreamB, 0)
			f.SendCall("hipEventRecord", callstest.StreamA, hipEvent)
			f.SendCall("hipStreamEndCapture", callstest.StreamB, 0)
			f.SendCall("hipEventSynchronize", 0, hipEvent)
		}, false},
		"an event after a loss": {callstest.StreamA, false, func(f *callstest.Fixture) {
			f.SendCall("hipEventRecord", callstest.StreamA, hipEvent)
			f.LossCount++
			f.SendCall("hipEventSynchronize", 0, hipEvent)
		}, false},
		"an unknown device": {callstest.StreamA, false,
			func(f *callstest.Fixture) { f.SendCall("hipDeviceSynchronize", 0, 0) }, false},
		"the only device": {callstest.StreamA, true,
			func(f *callstest.Fixture) { f.SendCall("hipDeviceSynchronize", 0, 0) }, true},
		"an unknown default stream": {0, false, func(f *callstest.Fixture) { f.SendCall("hipStreamSynchronize", 0, 0) }, false},
		"the only default stream":   {0, true, func(f *callstest.Fixture) { f.SendCall("hipStreamSynchronize", 1, 0) }, true},
		"its own per-thread stream": {2, true, func(f *callstest.Fixture) { f.SendCall("hipStreamSynchronize_spt", 0, 0) }, true},
		"another thread's per-thread stream": {2, true, func(f *callstest.Fixture) {
			f.Thread = f.Process.NewThread()
			f.SendCall("hipStreamSynchronize", 2, 0)
		}, false},
	} {
		f := callstest.NewFixture()
		if test.hasOneGPU {
			f.OpenMinors, f.MappedMinors = []int{callstest.MinorA}, []int{callstest.MinorA}
		}
		key := sendBlit(f, test.stream)
		test.sendCalls(f)
		f.Dispatcher.RemoveProcess(f.Process, f.Now)
		if got := f.RequireCall(t, key).Transfer; (got.Timing == event.UpperBound) != test.isBounded {
			t.Errorf("a wait for %s gives the transfer %+v, expected an upper bound: %t", name, got, test.isBounded)
		}
	}
}

func TestWaitDoesNotBoundConcurrentCopy(t *testing.T) {
	f := callstest.NewFixture()
	wait := f.BeginCall(callstest.StreamA)
	key := sendBlit(f, callstest.StreamA)
	f.EndCall("hipStreamSynchronize", &wait)
	f.Dispatcher.Close(f.Now)
	if got := f.RequireCall(t, key).Transfer; got != (event.Transfer{}) {
		t.Errorf("the concurrent copy has the transfer %+v, expected no transfer", got)
	}
}

func TestShortWaitsAreAggregated(t *testing.T) {
	f := callstest.NewFixture()
	for range 3 {
		f.SendCall("hipStreamSynchronize", callstest.StreamA, 0)
	}
	longWait := f.BeginCall(callstest.StreamA)
	f.Now = f.Now.Add(calls.ShortWaitThreshold)
	f.EndCall("hipStreamSynchronize", &longWait)
	f.Dispatcher.RemoveProcess(f.Process, f.Now)
	if shortWaits := f.Output.ShortWaits; len(f.Output.Calls) != 1 || len(shortWaits) != 1 || shortWaits[0].Calls != 3 || shortWaits[0].Blocked != 3 {
		t.Errorf("got the calls %+v and the short waits %+v, expected 1 call and 3 short waits of 1 ns", f.Output.Calls, shortWaits)
	}
}
