package calls_test

import (
	"math"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/calls/callstest"
	"github.com/roctap/roctap/internal/probe"
)

func isDetached(f *callstest.Fixture, group probe.Group) bool {
	return f.GetGroupAttachTime(group) == math.MaxInt64
}

// sendEventRecords sends 200 calls of hipEventRecord, interval apart.
func sendEventRecords(f *callstest.Fixture, interval time.Duration) {
	for range 200 {
		f.SendCall("hipEventRecord", callstest.StreamB, 9)
		f.Now = f.Now.Add(interval)
	}
}

func TestEventProbesAreDetachedOnlyAtHighRate(t *testing.T) {
	for name, c := range map[string]struct {
		sendEarlierCalls func(*callstest.Fixture)
		interval         time.Duration
		expectsDetached  bool
	}{
		"500 calls per second":   {func(*callstest.Fixture) {}, 2 * time.Millisecond, false},
		"2,000 calls per second": {func(*callstest.Fixture) {}, 500 * time.Microsecond, true},
		"during a long capture": {func(f *callstest.Fixture) {
			f.SendCall("hipStreamBeginCapture", callstest.StreamA, 0)
			f.Now = f.Now.Add(time.Minute)
		}, 0, false},
		"just after a capture": {func(f *callstest.Fixture) {
			f.SendCall("hipStreamBeginCapture", callstest.StreamA, 0)
			f.SendCall("hipStreamEndCapture", callstest.StreamA, 0)
		}, 0, false},
		"a minute after a capture": {func(f *callstest.Fixture) {
			f.SendCall("hipStreamBeginCapture", callstest.StreamA, 0)
			f.SendCall("hipStreamEndCapture", callstest.StreamA, 0)
			f.Now = f.Now.Add(time.Minute)
		}, 0, true},
	} {
		f := callstest.NewFixture()
		c.sendEarlierCalls(f)
		if sendEventRecords(f, c.interval); isDetached(f, probe.GroupEvents) != c.expectsDetached {
			t.Errorf("%s: the event probes are detached: %t, expected %t", name, !c.expectsDetached, c.expectsDetached)
		}
	}
}

func TestEventWaitSetsNoTransferBoundAfterProbeDetachment(t *testing.T) {
	f := callstest.NewFixture()
	key := sendBlit(f, callstest.StreamA)
	f.SendCall("hipEventRecord", callstest.StreamA, 7)
	f.SetGroupEnabled(probe.GroupEvents, false)
	f.SetGroupEnabled(probe.GroupEvents, true)
	f.AdvanceTime(10 * time.Millisecond)
	f.SendCall("hipEventSynchronize", 0, 7)
	f.Dispatcher.Close(f.Now)
	if got := f.RequireCall(t, key).Transfer; got != (event.Transfer{}) {
		t.Errorf("the copy has the transfer %+v, expected none", got)
	}
}

func TestCaptureWithoutEventProbesReportsUnknownOutcomeOnOtherStreams(t *testing.T) {
	f := callstest.NewFixture()
	sendEventRecords(f, 0)
	f.SendCall("hipStreamBeginCapture", callstest.StreamA, 0)
	if isDetached(f, probe.GroupEvents) {
		t.Error("the event probes are detached during a capture, expected them to be attached again")
	}
	expected := map[callstest.CallKey]event.Outcome{
		sendBlit(f, callstest.StreamA): event.Captured,
		sendBlit(f, callstest.StreamB): event.OutcomeUnknown,
		f.SendUpload(1, 0):             event.Succeeded,
	}
	f.SendCall("hipStreamEndCapture", callstest.StreamA, 0)
	expected[sendBlit(f, callstest.StreamB)] = event.Succeeded
	f.AdvanceTime(10 * time.Millisecond)
	f.SendCall("hipStreamBeginCapture", callstest.StreamA, 0)
	expected[sendBlit(f, callstest.StreamB)] = event.Succeeded
	f.Dispatcher.Close(f.Now)
	assertOutcomes(t, f, expected)
	if losses := f.Output.Losses; len(losses) != 1 || losses[0].Count != 1 || losses[0].Bytes != callstest.CopyBytes {
		t.Errorf("the losses are %+v, expected one copy of %d bytes", losses, callstest.CopyBytes)
	}
}

func TestSubmissionExitsStayAttachedAfterDirectCall(t *testing.T) {
	f := callstest.NewFixture()
	sendUploads := func() {
		for range 200 {
			f.SendUpload(1, 0)
		}
	}
	if sendUploads(); !isDetached(f, probe.GroupSubmissionExits) {
		t.Error("the submission exits are attached after 200 nested calls, expected them to be detached")
	}
	f.SendCopy("hsa_amd_memory_async_copy", 0, callstest.NewRuntimeEndpoint(), callstest.NewGPUEndpoint(callstest.MinorA))
	if sendUploads(); isDetached(f, probe.GroupSubmissionExits) {
		t.Error("the submission exits are detached after a direct call, expected them to stay attached")
	}
}

func TestSubmissionExitsStayAttachedAfterRejectableCall(t *testing.T) {
	f := callstest.NewFixture()
	record := f.BeginCopy(callstest.StreamA, callstest.NewGPUEndpoint(callstest.MinorA), callstest.NewRuntimeEndpoint())
	record.Copy.Submission.MayBeRejected = true // the nested call inherits it
	f.SubmitHSACopy(&record, 1, 1, 0)
	for range 200 {
		f.SendUpload(1, 0)
	}
	if isDetached(f, probe.GroupSubmissionExits) {
		t.Error("the submission exits are detached after a call that HSA may reject, expected them to stay attached")
	}
}
