package transfer_test

import (
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/calls/callstest"
	"github.com/roctap/roctap/internal/transfer"
)

func TestCorrelatorEmitsLateCompletionSeparately(t *testing.T) {
	f := callstest.NewFixture()
	key := f.SendUpload(1, 0)
	submitTime := f.Now
	if f.AdvanceTime(500 * time.Millisecond); f.Watermark >= submitTime {
		t.Error("the watermark has passed a buffered copy")
	}
	f.AdvanceTime(500 * time.Millisecond)
	if got := f.RequireCall(t, key).Transfer; got != (event.Transfer{}) || f.Watermark <= submitTime {
		t.Errorf("after 1 s, got the transfer %+v and a watermark %v after the call, expected no transfer and a later watermark", got, f.Watermark.Sub(submitTime))
	}
	f.AdvanceTime(time.Second)
	f.Signals[1] = callstest.Signal{}
	endTime := f.Now
	f.AdvanceTime(time.Second)
	if got := f.Output.Completions; len(got) != 1 || got[0].Call != f.RequireCall(t, key).ID || got[0].Transfer.End < endTime {
		t.Errorf("the completions are %+v, expected one completion of the copy", got)
	}
}

func TestCorrelatorBoundsMemoryAndLosesNoCopyInBurst(t *testing.T) {
	const copyCount = 3 * transfer.MaxTrackedCopies
	f, emittedCount := callstest.NewFixture(), 0
	countCopies := func() {
		for i := range f.Output.Calls {
			if f.Output.Calls[i].IsCopy {
				emittedCount++
			}
		}
		f.Output.Reset()
	}
	for signal := range uint64(copyCount) {
		f.SendUpload(1+signal, 0)
		countCopies()
	}
	if f.Correlator.QueueCapacity() > transfer.MaxTrackedCopies ||
		f.Correlator.AwaitingCount() > transfer.MaxTrackedCopies || f.Poller.SignalCount() > transfer.MaxTrackedCopies {
		t.Errorf("got a queue of %d and %d signals, expected at most the capacity", f.Correlator.QueueCapacity(),
			f.Poller.SignalCount())
	}
	f.Dispatcher.Close(f.Now)
	if countCopies(); emittedCount != copyCount {
		t.Errorf("the correlator emitted %d copies, expected %d", emittedCount, copyCount)
	}
}
