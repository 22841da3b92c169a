package e2e

import (
	"runtime"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/tracer"
)

// Periodic work and each new stack allocate, so the allocation count is not zero. It must not scale with the copy count.
func TestNoAllocationPerCopy(t *testing.T) {
	testbed.RequireRoot(t)
	const roundCount, warmUpCount = 60_000, 20_000
	var s testbed.Script
	src, dst := s.Alloc(testbed.Pageable, 0, 64), s.Alloc(testbed.Pageable, 0, 64)
	s.MarkReady()
	s.Repeat(roundCount, func() { s.Copy(testbed.Copy{Function: "hipMemcpy", Dst: dst, Src: src}) })
	w := testbed.NewestRelease(t).NewScriptWorkload(t, &s, testbed.WithoutLogs(), testbed.PauseAt(testbed.PointReady))
	process := startUntilReady(t, w)
	tracing, err := tracer.Start(t.Context(), tracer.Config{PIDs: []int{process.PID}, SampleHz: -1, Interval: time.Hour})
	testbed.RequireNoError(t, err)
	defer tracing.Close()

	var (
		copyCount, measuredCopyCount int
		memoryStats                  runtime.MemStats
		initialAllocationCount       uint64
	)
	process.Resume(t)
	testbed.RequireNoError(t, tracing.Run(t.Context(), event.ConsumerFunc(func(batch *event.Batch) error {
		for i := range batch.Calls {
			if !batch.Calls[i].IsCopy {
				continue
			}
			if copyCount++; copyCount == warmUpCount || copyCount == roundCount {
				initialAllocationCount, measuredCopyCount = memoryStats.Mallocs, copyCount-warmUpCount
				runtime.ReadMemStats(&memoryStats)
			}
		}
		return nil
	})))
	process.Wait(t)
	allocationCount := memoryStats.Mallocs - initialAllocationCount
	t.Logf("%d allocations for %d copies", allocationCount, measuredCopyCount)
	if copyCount != roundCount || allocationCount > uint64(measuredCopyCount/4) {
		t.Errorf("received %d of %d copies; the last %d caused %d allocations; expected every copy, and at most 1 allocation per 4 copies", copyCount, roundCount, measuredCopyCount, allocationCount)
	}
}
