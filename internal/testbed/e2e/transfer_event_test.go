package e2e

import (
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
)

func TestEventBoundsCopiesUnlessRerecorded(t *testing.T) {
	testbed.ForEachRuntime(t, func(t *testing.T, release testbed.Release) {
		w := release.NewProgram(t, release.Build(t, "testdata/events.c"), testbed.PauseAt(testbed.PointReady, testbed.PointDone))
		r := traceTransfers(t, w, testbed.PointReady)
		if len(r.copies) != 6 {
			t.Errorf("got %d copies, expected 6", len(r.copies))
		}
		for _, pair := range r.copies {
			if got := pair.Recorded.Transfer; (got.Timing == event.UpperBound) != (pair.Expected.Label == "is unchanged") {
				t.Errorf("a copy whose event %s has the transfer %+v, expected an upper bound only for an unchanged event", pair.Expected.Label, got)
			}
		}
	})
}
