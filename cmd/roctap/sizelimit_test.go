package main

import (
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed/eventtest"
)

func TestSizeLimiterCountsDroppedCallsByKind(t *testing.T) {
	type totals struct{ copies, bytes, allocations, collectives, callCount uint64 }
	newSummer := func(sum *totals) event.Consumer {
		return event.ConsumerFunc(func(batch *event.Batch) error {
			for _, call := range batch.Calls {
				switch sum.callCount++; {
				case call.IsCopy:
					sum.copies, sum.bytes = sum.copies+1, sum.bytes+call.Bytes.Value
				case call.Allocation != nil:
					sum.allocations++
				case call.Collective != nil:
					sum.collectives++
				}
			}
			for _, loss := range batch.Losses {
				switch loss.Kind {
				case event.LostCopies:
					sum.copies, sum.bytes = sum.copies+loss.Count, sum.bytes+loss.Bytes
				case event.LostAllocations:
					sum.allocations += loss.Count
				case event.LostCollectives:
					sum.collectives += loss.Count
				default:
				}
			}
			return nil
		})
	}
	var issued, stored totals
	var reasons []string
	const sizeLimit = 200 * maxCallSize
	limiter := &sizeLimiter{
		downstream: event.Tee(&eventtest.Checker{}, newSummer(&stored)), maxSize: sizeLimit,
		readDiskUsage: func() (int64, event.Maybe[int64]) { return int64(stored.callCount) * maxCallSize, event.Maybe[int64]{} },
		stop:          func(reason string) { reasons = append(reasons, reason) },
	}
	if err := eventtest.GenerateStream(1, 200, event.Tee(newSummer(&issued), limiter)); err != nil {
		t.Fatal(err)
	}
	expected := issued
	expected.callCount = stored.callCount
	if stored.callCount == 0 || stored.callCount > 200 || issued.callCount <= 200 || stored != expected || len(reasons) != 1 {
		t.Errorf("issued %+v, stored %+v, stop reasons %q; expected equal totals, 1 to 200 stored calls and one reason", issued, stored, reasons)
	}
}

func TestByteSizeParsesUnits(t *testing.T) {
	for text, expected := range map[string]byteSize{"4GiB": 4 << 30, "500 mb": 500e6, " 1.5G ": 1.5e9, "100": 0, "-1G": 0, "lots": 0, "9EiB": 0} {
		var size byteSize
		if err := size.Set(text); size != expected || (err == nil) != (expected != 0) {
			t.Errorf("Set(%q) stored %d and returned %v, expected the size %d", text, size, err, expected)
		}
	}
}
