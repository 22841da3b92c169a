package calls_test

import (
	"testing"

	"github.com/roctap/roctap/internal/calls"
	"github.com/roctap/roctap/internal/calls/callstest"
)

func TestStreamsOfExitedThreadsArePruned(t *testing.T) {
	f := callstest.NewFixture()
	f.SendCall("hipStreamBeginCapture", callstest.StreamB, 0)
	pendingKey := sendBlit(f, callstest.StreamA)
	for range 10_000 {
		f.Thread = f.Process.NewThread()
		f.SendCall("hipStreamSynchronize", calls.PerThreadStream, 0)
	}
	f.SendCall("hipStreamSynchronize", callstest.StreamA, 0)
	if f.Process.StreamCount() > 1000 || f.RequireCall(t, pendingKey).Transfer.End == 0 ||
		f.RequireCall(t, sendBlit(f, callstest.StreamB)).IsCopy {
		t.Errorf("got %d streams and the calls %+v, expected at most 1000 streams, a completed copy and a captured call",
			f.Process.StreamCount(), f.Output.Calls)
	}
}
