package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
)

// preloadShim compiles testdata/name.c, and preloads it into w before the simulator.
func preloadShim(t testing.TB, w *testbed.Workload, name string) {
	t.Helper()
	library := testbed.Compile(t, name+".so", "gcc", "testdata/"+name+".c", "-O2", "-shared", "-fPIC")
	for i, variable := range w.Env {
		if otherLibraries, found := strings.CutPrefix(variable, "LD_PRELOAD="); found {
			w.Env[i] = "LD_PRELOAD=" + library + ":" + otherLibraries
		}
	}
}

// hostCopy is the recorded host memory kind and path of a copy between the host and a GPU.
type hostCopy struct {
	memory event.Memory
	path   event.Path
}

// pinningCase is a configuration of testdata/host_memory.c.
type pinningCase struct {
	majorVersion int
	attachPoint  testbed.PausePoint
	isShared     bool // the runtime's host mappings are MAP_SHARED
	isMI300      bool
}

// getExpectedCopy returns the expected result for the copy with label.
func (c pinningCase) getExpectedCopy(label string) hostCopy {
	origin, sizeName, _ := strings.Cut(label, "/")
	expected := hostCopy{event.Host, event.Engine}
	// HIP 5.2 has no minimum size for an HSA copy of memory that it allocated.
	isAllocatedByHIP := origin == "small" || origin == "large" || origin == "managed"
	if (sizeName == "first" || sizeName == "last" || sizeName == "tiny") && (c.majorVersion > 5 || !isAllocatedByHIP) {
		expected.path = event.NoHSACopy
	}
	switch origin {
	case "small", "large":
		if sizeName != "first" || c.attachPoint == testbed.PointStart || expected.path == event.Engine {
			expected.memory = event.Pinned
		}
	case "registered":
		if c.majorVersion >= 7 {
			expected.memory = event.Pinned
		}
	case "managed", "adjacent":
	default:
		if expected.path == event.Engine {
			expected.memory = event.Pageable
		}
		if sizeName == "upload" || sizeName == "download" {
			expected.path = event.Staged
		}
	}
	// HIP 7.2 keeps a stream on the SDMA engine of its first upload, on which gfx90a rejects downloads.
	if sizeName == "download" && c.majorVersion >= 7 && !c.isMI300 {
		expected.path = event.PathUnknown
	}
	return expected
}

func TestPinningOfHostMemoryByOrigin(t *testing.T) {
	const copyCount = 46
	cases := []pinningCase{
		{majorVersion: 5, attachPoint: testbed.PointStart},
		{majorVersion: 5, attachPoint: testbed.PointReady},
		{majorVersion: 6, attachPoint: testbed.PointStart},
		{majorVersion: 6, attachPoint: testbed.PointReady},
		{majorVersion: 6, attachPoint: testbed.PointReady, isShared: true},
		{majorVersion: 7, attachPoint: testbed.PointStart},
		{majorVersion: 7, attachPoint: testbed.PointReady, isMI300: true},
		{majorVersion: 7, attachPoint: testbed.PointStart, isShared: true, isMI300: true},
		{majorVersion: 7, attachPoint: testbed.PointReady, isShared: true, isMI300: true},
	}
	testbed.ForEachRelease(t, func(t *testing.T, release testbed.Release) {
		program := release.Build(t, "testdata/host_memory.c", getSupportIncludeFlag())
		for _, c := range cases {
			if c.majorVersion != release.Major {
				continue
			}
			t.Run(fmt.Sprintf("%s shared=%t MI300=%t", c.attachPoint, c.isShared, c.isMI300), func(t *testing.T) {
				w := release.NewProgram(t, program, testbed.PauseAt(c.attachPoint, testbed.PointDone), testbed.WithEnv("GPU_FORCE_BLIT_COPY_SIZE=16"),
					testbed.WithSysroot(testbed.NewSysroot(t, testbed.Machine{GPUs: 1, MI300: c.isMI300})))
				if c.isShared {
					preloadShim(t, w, "shared_host_mappings")
				}
				r := traceTransfers(t, w, c.attachPoint)
				r.assertNoWrongEndpoints(t)
				if len(r.copies) != copyCount {
					t.Errorf("got %d copies, expected %d", len(r.copies), copyCount)
				}
				for _, pair := range r.copies {
					actual := hostCopy{pair.Recorded.Src.Memory, pair.Recorded.Path}
					if pair.Expected.Src.Memory.IsDevice() {
						actual.memory = pair.Recorded.Dst.Memory
					}
					if expected := c.getExpectedCopy(pair.Expected.Label); actual != expected {
						t.Errorf("%s: the host memory kind and path are %v, expected %v", pair.Expected.Label, actual, expected)
					}
				}
			})
		}
	})
}
