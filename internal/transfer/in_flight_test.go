package transfer_test

import (
	"testing"
	"time"

	"github.com/roctap/roctap/internal/calls/callstest"
	"github.com/roctap/roctap/internal/transfer"
)

func TestInFlightCounterPreservesIntegralWhenRateLimited(t *testing.T) {
	f := callstest.NewFixture()
	var expected, got float64
	start := f.Now
	for i := range 20_000 {
		record := f.BeginCopy(0, callstest.NewHostEndpoint(), callstest.NewGPUEndpoint(callstest.MinorA))
		f.Now = f.Now.Add(time.Duration(1+i%50) * time.Microsecond)
		f.EndCall("hipMemcpy", &record)
		expected += float64(record.End - record.Start)
		if f.Now += 100e3; i%1000 == 0 {
			f.Dispatcher.Advance(f.Now, start) // as if an exception had left a call open
		}
	}
	if len(f.Steps) == 0 {
		t.Error("got no steps while a call is open")
	}
	f.Dispatcher.Close(f.Now)
	for i, step := range f.Steps[1:] {
		got += f.Steps[i].Value * float64(step.Time-f.Steps[i].Time)
	}
	if maxStepCount := int((f.Now.Sub(start)+transfer.BurstDuration)/transfer.AveragingWindow) + 2; got < expected*0.9999 ||
		got > expected*1.0001 || len(f.Steps) > maxStepCount {
		t.Errorf("%d steps with an integral of %.0f, expected at most %d with %.0f", len(f.Steps), got, maxStepCount, expected)
	}
}
