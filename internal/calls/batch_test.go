package calls_test

import (
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/calls/callstest"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/transfer"
)

const hipBatchFunction = "hipMemcpyBatchAsync"

func beginBatch(f *callstest.Fixture) probe.Call {
	record := f.BeginCall(callstest.StreamA)
	record.Copy.BatchRole, record.IsCountedCopy = probe.BatchCall, true
	return record
}

// sendElement sends the record of an upload of callstest.CopyBytes, offset bytes into both buffers.
func sendElement(f *callstest.Fixture, batch probe.Call, offset uint64) callstest.CallKey {
	batch.Copy.BatchRole = probe.BatchElement
	batch.Copy.Src, batch.Copy.Dst, batch.Copy.Bytes = callstest.NewRuntimeEndpoint(),
		callstest.NewGPUEndpoint(callstest.MinorA), callstest.CopyBytes
	batch.Copy.Src.Address += offset
	batch.Copy.Dst.Address += offset
	return f.EndCall(hipBatchFunction, &batch)
}

func TestBatchElementsAreEmittedAfterLostCallRecord(t *testing.T) {
	f := callstest.NewFixture()
	batch := beginBatch(f)
	keys := []callstest.CallKey{sendElement(f, batch, 0), sendElement(f, batch, callstest.CopyBytes)}
	f.AdvanceTime(transfer.MaxBufferTime / 2)
	if f.Watermark > event.Time(batch.Start) {
		t.Errorf("the watermark %d has passed the buffered elements at %d", f.Watermark, batch.Start)
	}
	f.AdvanceTime(transfer.MaxBufferTime)
	for _, key := range keys {
		if got := f.RequireCall(t, key); !got.IsCopy || got.BatchSize != 2 {
			t.Errorf("the batch element is %+v, expected one of 2 copies", got)
		}
	}
}

func TestBatchIsNotCaptured(t *testing.T) {
	f := callstest.NewFixture()
	f.SendCall("hipStreamBeginCapture", callstest.StreamA, 0)
	batch := beginBatch(f)
	key := sendElement(f, batch, 0)
	f.EndCall(hipBatchFunction, &batch)
	f.SendCall("hipStreamEndCapture", callstest.StreamA, 0)
	f.AdvanceTime(time.Second)
	if got := f.RequireCall(t, key); !got.IsCopy {
		t.Errorf("the batch element is %+v, expected a copy", got)
	}
}
