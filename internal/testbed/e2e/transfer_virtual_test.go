package e2e

import (
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
)

// The "peer" range is on GPU 1, but its location names GPU 0, which also runs the copies. If it was reserved before
// the attach, it is indistinguishable from memory that another process exported.
func TestVirtualMemoryGPUIsFromMappingOrUnknown(t *testing.T) {
	const copyCount = 6
	release := testbed.NewestRelease(t)
	program := release.Build(t, "testdata/virtual_locations.c", getSupportIncludeFlag())
	for _, c := range []struct {
		name        string
		attachPoint testbed.PausePoint
		isReserved  bool
	}{
		{"render node", testbed.PointStart, false},
		{"reserved while traced", testbed.PointStart, true},
		{"reserved before the attach", testbed.PointReady, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := release.NewProgram(t, program, testbed.PauseAt(c.attachPoint, testbed.PointDone))
			if c.isReserved {
				preloadShim(t, w, "reserved_virtual_memory")
			}
			r := traceTransfers(t, w, c.attachPoint)
			r.assertNoWrongEndpoints(t)
			if len(r.copies) != copyCount {
				t.Errorf("got %d copies, expected %d", len(r.copies), copyCount)
			}
			for _, pair := range r.copies {
				expectedMemory, expectedGPUEvidence := event.Device, event.ByMapping
				if pair.Expected.Label == "host-located" {
					expectedMemory, expectedGPUEvidence = event.MemoryUnknown, event.NoEvidence
				} else if pair.Expected.Label == "peer" && c.isReserved {
					expectedGPUEvidence = event.NoEvidence
				}
				if dst := pair.Recorded.Dst; dst.Memory != expectedMemory || dst.GPUEvidence != expectedGPUEvidence {
					t.Errorf("%s, %d bytes: the destination is %+v, expected %s memory and the GPU evidence %s",
						pair.Expected.Label, pair.Expected.Bytes, dst, expectedMemory, expectedGPUEvidence)
				}
			}
		})
	}
}
