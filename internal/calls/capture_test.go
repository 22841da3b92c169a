package calls_test

import (
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/calls"
	"github.com/roctap/roctap/internal/calls/callstest"
)

// assertOutcomes checks that each call in expected has its outcome, and is a copy exactly if it succeeded.
func assertOutcomes(t *testing.T, f *callstest.Fixture, expected map[callstest.CallKey]event.Outcome) {
	t.Helper()
	for key, outcome := range expected {
		if actual := f.RequireCall(t, key); actual.Outcome != outcome || actual.IsCopy != (outcome == event.Succeeded) {
			t.Errorf("the emitted call is %+v, expected the outcome %s", actual, outcome)
		}
	}
}

func TestCapturePropagatesThroughEvents(t *testing.T) {
	f := callstest.NewFixture()
	f.SendCall("hipStreamBeginCapture", callstest.StreamA, 0)
	expected := map[callstest.CallKey]event.Outcome{sendBlit(f, callstest.StreamB): event.Succeeded}
	f.SendCall("hipEventRecord", callstest.StreamA, 7)
	f.SendCall("hipStreamWaitEvent", callstest.StreamB, 7)
	expected[sendBlit(f, callstest.StreamB)] = event.Captured
	f.SendCall("hipStreamEndCapture", callstest.StreamA, 0)
	f.SendCall("hipStreamWaitEvent", callstest.StreamB, 7)
	expected[sendBlit(f, callstest.StreamB)] = event.Succeeded
	f.Dispatcher.Close(f.Now)
	assertOutcomes(t, f, expected)
}

func TestCaptureSurvivesThreadIDChange(t *testing.T) {
	f := callstest.NewFixture()
	f.SendCall("hipStreamBeginCapture", calls.PerThreadStream, 0)
	f.Thread.ID = 9
	key := sendBlit(f, calls.PerThreadStream)
	f.Dispatcher.Close(f.Now)
	if got := f.RequireCall(t, key); got.IsCopy {
		t.Errorf("the emitted call is %+v, expected a captured call", got)
	}
}

func TestCaptureExcludesCallsExecutedByHSA(t *testing.T) {
	f := callstest.NewFixture()
	f.SendCall("hipStreamBeginCapture", callstest.StreamA, 0)
	key := f.SendUpload(1, 0)
	f.Dispatcher.Close(f.Now)
	if got := f.RequireCall(t, key); !got.IsCopy {
		t.Errorf("the emitted call is %+v, expected a copy", got)
	}
}
