package tracer

import (
	"slices"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

func TestLostCallsSpanEveryTimeOfTheirBucket(t *testing.T) {
	var previousBuckets, currentBuckets probe.LossBuckets
	const width = event.Time(probe.LossBucketWidth)
	const period = event.Time(len(currentBuckets)) * width
	previousBuckets[5].Copies, previousBuckets[6].CallsByKind[probe.CallOther] = 1, 9
	currentBuckets = previousBuckets
	currentBuckets[5].Copies, currentBuckets[5].CopyBytes = 4, 24
	const slotStart = 3*period + 5*width
	for name, c := range map[string]struct{ earliest, now, start, end event.Time }{
		"read long after the loss":    {slotStart - 20*width, slotStart + 80*width, slotStart, slotStart + width - 1},
		"read during the slot":        {slotStart + 10, slotStart + 20, slotStart + 10, slotStart + 20},
		"read after the index wraps":  {slotStart - width, 4*period + width, slotStart, slotStart + width - 1},
		"watermark two periods back":  {slotStart - 2*period - width, slotStart + width, slotStart - 2*period, slotStart + width - 1},
		"started before the earliest": {slotStart + width, slotStart + 2*width, slotStart, slotStart + width - 1},
	} {
		expected := []event.Loss{{Time: c.now, Kind: event.LostCopies, Count: 3, Bytes: 24, Start: c.start, End: c.end}}
		if got := listLostCalls(&previousBuckets, &currentBuckets, c.earliest, c.now); !slices.Equal(got, expected) {
			t.Errorf("%s: listLostCalls returned %+v, expected %+v", name, got, expected)
		}
	}
}
