package target

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/target/hold"
)

func TestWasHeldUntilWaitsForStop(t *testing.T) {
	loadTime := ktime.Now().Add(time.Hour) // so that the wait cannot have timed out already
	attachTime := loadTime.Add(time.Millisecond)
	for heldUntil, expected := range map[event.Time]bool{0: false, attachTime - 1: false, attachTime + 1: true} {
		synctest.Test(t, func(t *testing.T) {
			w := &processWorker{Process: newProcess(1, event.Process{}), tracker: &Tracker{holder: &hold.Holder{}}}
			record := &probe.Lifecycle{Time: uint64(loadTime), Generation: 2, IsHoldRequested: true}
			w.addLoad(record)
			load := w.requestHold(record)
			result := make(chan bool, 1)
			go func() { result <- w.wasHeldUntil(load, attachTime) }()
			synctest.Wait()

			w.applyStop(hold.Stop{Generation: record.Generation, HeldUntil: heldUntil})
			if actual := <-result; actual != expected {
				t.Errorf("wasHeldUntil(%d) returned %t for HeldUntil %d, expected %t", attachTime, actual, heldUntil, expected)
			}
		})
	}
}
