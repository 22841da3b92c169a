package e2e

import (
	"flag"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

var usesHardware = flag.Bool("gpu", false, "run TestOnHardware on this machine's GPUs, not on the simulator")

// TestOnHardware implements `make test-gpu`. Without -gpu it runs on the simulator, so that CI exercises it too.
func TestOnHardware(t *testing.T) {
	release, sysroot := testbed.NewestRelease(t), testbed.NewSysroot(t, testbed.Machine{GPUs: 2})
	if *usesHardware {
		release, sysroot = testbed.RequireHardware(t)
	}
	t.Run("kernels", func(t *testing.T) { checkKernelsOnHardware(t, release, sysroot) })
	sysrootOption := testbed.WithSysroot(sysroot)
	for name, w := range map[string]*testbed.Workload{
		"everycall": release.NewWorkload(t, "everycall", sysrootOption),
		"throw":     release.NewWorkload(t, "throw", sysrootOption),
		"demo":      release.NewWorkload(t, "demo", sysrootOption),
		"random":    release.NewScriptWorkload(t, release.GenerateScript(1, testbed.RandomConfig{GPUs: min(len(sysroot.GPUs), 2)}), sysrootOption),
	} {
		t.Run(name, func(t *testing.T) {
			r := recordFromReady(t, w)
			assertEndpointsOnHardware(t, r, r.RequireCalls(t, w.ReadCalls(t)))
			if len(r.Readings) == 0 {
				t.Error("got 0 counter readings, expected at least 1")
			}
			t.Log(r.Stdout)
		})
	}
	t.Run("wall", func(t *testing.T) { testWallCasesAttached(t, release, listWallCases(), sysrootOption) })
}

// assertEndpointsOnHardware checks that no copy in pairs has a wrong endpoint, and logs how many endpoints are unknown.
func assertEndpointsOnHardware(t *testing.T, r *tracetest.Recording, pairs []tracetest.CallPair) {
	t.Helper()
	endpointCount, unknownCount := 0, 0
	for _, pair := range pairs {
		if !pair.Recorded.IsCopy {
			continue
		}
		for got, expected := range map[*event.End]testbed.Endpoint{&pair.Recorded.Src: pair.Expected.Src, &pair.Recorded.Dst: pair.Expected.Dst} {
			switch endpointCount++; {
			case got.Memory == event.MemoryUnknown:
				unknownCount++
			case expected.Memory == testbed.Managed || expected.Memory == "": // it may be on the host or on a GPU
			case got.Memory.OnHost() == expected.Memory.IsDevice(),
				got.GPU.Known && r.Recording.Agents[got.GPU.Value].PCIAddress != expected.PCI:
				t.Errorf("%s (%s): an endpoint is %+v, expected %+v", pair.Expected.Function, pair.Expected.Label, *got, expected)
			}
		}
	}
	t.Logf("%d of %d endpoints are unknown", unknownCount, endpointCount)
}
