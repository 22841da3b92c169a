package event_test

import (
	"testing"
	"time"

	"github.com/roctap/roctap/event"
)

func TestEstimateProbeTimeFollowsTrapCount(t *testing.T) {
	for name, test := range map[string]struct {
		call     event.Call
		expected time.Duration
	}{
		"entry only":       {event.Call{Function: "hipLaunchKernel", Start: 1}, 2 * time.Microsecond},
		"entry and exit":   {event.Call{Function: "hipMemcpy", Start: 1, End: 9000}, 4 * time.Microsecond},
		"nested HSA copy":  {event.Call{Function: "hipMemcpy", Start: 1, End: 9000, Path: event.Engine}, 8 * time.Microsecond},
		"nested call":      {event.Call{Function: "hsa_amd_memory_async_copy", Parent: 1, Start: 1, End: 9000}, 0},
		"element of batch": {event.Call{Function: "hipMemcpyBatchAsync", Parent: 1, BatchSize: 4, IsCopy: true, Start: 1, End: 9000}, time.Microsecond},
	} {
		if actual := test.call.EstimateProbeTime(); actual != test.expected {
			t.Errorf("%s: EstimateProbeTime returned %v, expected %v", name, actual, test.expected)
		}
	}
}
