package report

import (
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
)

func TestFrameIncludesExitedProcessOnce(t *testing.T) {
	s, liveReport := repeatStep(3, addHealthyStep), NewLive()
	s.Exits = []event.Exit{{Process: 1, Time: s.now}}
	testbed.RequireNoError(t, liveReport.Consume(s.build(t)))
	firstProcesses, secondProcesses := liveReport.Frame(time.Second).Processes, liveReport.Frame(time.Second).Processes
	if len(firstProcesses) != 1 || firstProcesses[0].CopiesPerSecond != 3 || len(secondProcesses) != 0 {
		t.Errorf("the frames have the processes %v and %v, expected the process only in the first", firstProcesses, secondProcesses)
	}
}

func TestFrameRatesCompensateForBufferedCopies(t *testing.T) {
	const period, emitDelay = 10 * ms, 850 * ms
	s, liveReport := newStreamBuilder(), NewLive()
	consumeUntil := func(endOffset time.Duration) {
		for s.now.Sub(s.Recording.Start) < endOffset {
			s.addCopy("hipMemcpyAsync", newPinnedEndpoint(0x1000), newGPUEndpoint(gpu0), 64, period, relativeTransfer{})
		}
		batch := s.Batch
		if batch.Watermark = s.now; s.Processes == nil {
			batch.Recording = nil
		}
		testbed.RequireNoError(t, liveReport.Consume(&batch))
		s.Processes, s.Threads, s.Calls = nil, nil, nil
	}

	consumeUntil(time.Second - emitDelay)
	if firstFrame := liveReport.Frame(time.Second); !firstFrame.IsPremature {
		t.Errorf("the first frame has %v copies per second, expected it to be premature", firstFrame.CopiesPerSecond)
	}
	consumeUntil(2*time.Second - emitDelay)
	if secondFrame := liveReport.Frame(time.Second); secondFrame.IsPremature || secondFrame.CopiesPerSecond != 100 {
		t.Errorf("the second frame is %+v, expected 100 copies per second", secondFrame)
	}
	consumeUntil(2*time.Second + 150*ms)
	if lastFrame := liveReport.LastFrame(150 * ms); lastFrame.CopiesPerSecond != 100 {
		t.Errorf("the last frame has %v copies per second, expected 100", lastFrame.CopiesPerSecond)
	}
}

func TestRatesAreLowerBoundsOnlyInFramesWithLosses(t *testing.T) {
	liveReport, s := NewLive(), newStreamBuilder()
	s.Losses = []event.Loss{{Time: s.now, Kind: event.LostCopies, Count: 1}}
	testbed.RequireNoError(t, liveReport.Consume(s.build(t)))
	firstFrame, secondFrame := liveReport.Frame(time.Second), liveReport.Frame(time.Second)
	if !firstFrame.RatesAreLowerBounds || secondFrame.RatesAreLowerBounds || !secondFrame.LowerBounds {
		t.Errorf("the frames are %+v and %+v, expected lower bounds on both totals and on the first rates", firstFrame, secondFrame)
	}
	testbed.RequireNoError(t, liveReport.Consume(&event.Batch{Notices: []event.Notice{{Time: s.now, Kind: event.NoticeGap, Text: "untraced"}}}))
	for range 2 {
		if frame := liveReport.Frame(time.Second); !frame.RatesAreLowerBounds {
			t.Errorf("the frame is %+v during a gap, expected lower bounds", frame)
		}
	}
}
