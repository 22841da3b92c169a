package transfer_test

import (
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/calls/callstest"
	"github.com/roctap/roctap/internal/transfer"
)

func TestPollerStartsQueuedCopyAtEndOfPredecessor(t *testing.T) {
	const duration = 5 * time.Millisecond
	f := callstest.NewFixture()
	var keys []callstest.CallKey
	for signal := range uint64(4) {
		keys = append(keys, f.SendUpload(1+signal, 0))
	}
	for i, key := range keys {
		f.AdvanceTime(duration - transfer.MinPollInterval*time.Duration(min(i, 1)))
		f.Signals[uint64(1+i)] = callstest.Signal{}
		endTime := f.Now
		f.AdvanceTime(transfer.MinPollInterval)
		got, expected := f.RequireCall(t, key).Transfer, event.Estimate
		if i == 0 {
			expected = event.UpperBound
		}
		if got.Timing != expected || got.End < endTime || (got.Duration()-duration).Abs() > duration/10 {
			t.Errorf("copy %d ended at %d, and has the transfer %+v of %v; expected about 5 ms, no earlier end, and an estimate for all but the first copy", i, endTime, got, got.Duration())
		}
	}
	readCount := f.ReadCount
	if f.AdvanceTime(time.Second); f.ReadCount != readCount || readCount > 100 {
		t.Errorf("got %d reads in 20 ms and %d with no pending copy, expected at most 100 and 0", readCount, f.ReadCount-readCount)
	}
}

func TestPollerExcludesDependencyWait(t *testing.T) {
	f := callstest.NewFixture()
	f.Signals[9] = callstest.Signal{Value: 1}
	key := f.SendUpload(1, 9)
	f.AdvanceTime(50 * time.Millisecond)
	f.Signals[9], f.Signals[1] = callstest.Signal{}, callstest.Signal{}
	executionTime := f.Now
	f.AdvanceTime(time.Millisecond)
	if got := f.RequireCall(t, key).Transfer; got.Timing != event.UpperBound || got.Start > executionTime || got.End < executionTime ||
		got.Duration() > time.Millisecond {
		t.Errorf("a copy that ran at %d has the transfer %+v, expected an upper bound of at most 1 ms that contains that time", executionTime, got)
	}
}

func TestPollerCompletesCopyAndDiscardsPollsOnSignalReuse(t *testing.T) {
	f := callstest.NewFixture()
	firstKey := f.SendUpload(1, 9)
	submitTime := f.Now
	f.Signals[9] = callstest.Signal{Value: 1} // both signals have been reused
	f.AdvanceTime(time.Millisecond)
	f.SendUpload(1, 0)
	if got := f.RequireCall(t, firstKey).Transfer; got.Timing != event.UpperBound || got.Start > submitTime || got.End > f.Now {
		t.Errorf("the transfer is %+v, expected an upper bound from the submission to the reuse", got)
	}
}

func TestPollerIgnoresSignalThatIsZeroAtSubmission(t *testing.T) {
	f := callstest.NewFixture()
	record := f.BeginCopy(0, callstest.NewHostEndpoint(), callstest.NewGPUEndpoint(callstest.MinorA))
	record.Copy.Submission.Signal, f.Signals[1] = 1, callstest.Signal{}
	key := f.EndCall("hsa_amd_memory_async_copy", &record)
	f.AdvanceTime(time.Second)
	if got := f.RequireCall(t, key).Transfer; got != (event.Transfer{}) {
		t.Errorf("the transfer is %+v, expected no transfer", got)
	}
}

func TestPollerStopsPollingUnreadableProcess(t *testing.T) {
	f := callstest.NewFixture()
	key := f.SendUpload(1, 0)
	clear(f.Signals)
	f.AdvanceTime(time.Second)
	if _, hasPending := f.Poller.NextPollTime(); hasPending || f.RequireCall(t, key).Transfer != (event.Transfer{}) {
		t.Errorf("got hasPending %t and the copy %+v, expected false and no transfer", hasPending, f.RequireCall(t, key))
	}
}

func TestPollerDiscardsTimestampsAfterLoss(t *testing.T) {
	f := callstest.NewFixture()
	runTimestampedCopy := func(afterSubmit func()) event.Transfer {
		key := f.SendUpload(1, 0)
		start := f.Now
		afterSubmit()
		f.AdvanceTime(10 * time.Millisecond)
		f.Signals[1] = callstest.Signal{StartTicks: uint64(start) / 10, EndTicks: uint64(f.Now) / 10}
		f.AdvanceTime(time.Millisecond)
		return f.RequireCall(t, key).Transfer
	}
	for range 20 {
		runTimestampedCopy(func() {})
	}
	if got := runTimestampedCopy(func() {}); got.Timing != event.Measured ||
		(got.Duration()-10*time.Millisecond).Abs() > 50*time.Microsecond {
		t.Errorf("got the transfer %+v of %v, expected a measured one of 10 ms", got, got.Duration())
	}
	if got := runTimestampedCopy(func() { f.LossCount++; f.SendCall("hipEventDestroy", 0, 7) }); got.Timing != event.UpperBound {
		t.Errorf("after a loss, got the transfer %+v, expected an upper bound", got)
	}
}
