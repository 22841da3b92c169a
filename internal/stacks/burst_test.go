package stacks

import (
	"testing"
	"time"

	"github.com/roctap/roctap/internal/ktime"
)

func TestBurstWaiterDrainsUntilBurstEndsOrWorkIsOverdue(t *testing.T) {
	for name, scenario := range map[string]struct {
		initialCount       uint64
		timeUntilDue       time.Duration
		expectedDrainCount int
	}{
		"few snapshots": {minBurstSnapshots - 1, time.Hour, 0},
		"burst":         {minBurstSnapshots, time.Hour, 3},
		"overdue":       {minBurstSnapshots, -2 * maxBurstDelay, 0},
	} {
		snapshotCount, drainCount, drainSizes := scenario.initialCount, 0, []uint64{1000, minBurstSnapshots, minBurstSnapshots - 1}
		waiter := BurstWaiter{getSnapshotCount: func() uint64 { return snapshotCount }, drainSnapshots: func() {
			snapshotCount, drainCount = snapshotCount+drainSizes[drainCount], drainCount+1
		}}
		if waiter.Wait(ktime.Now().Add(scenario.timeUntilDue)); drainCount != scenario.expectedDrainCount {
			t.Errorf("%s: Wait drained the ring buffer %d times, expected %d", name, drainCount, scenario.expectedDrainCount)
		}
	}
}
