package testbed_test

import (
	"testing"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/smi"
)

func TestSysrootIsReadableByAgentsAndSMI(t *testing.T) {
	t.Parallel()
	root := testbed.NewSysroot(t, testbed.Machine{GPUs: 2})
	discoveredAgents, err := agents.Discover(root.Dir)
	if err != nil || len(discoveredAgents) != 3 {
		t.Fatalf("Discover returned %d agents and the error %v, expected 3 agents", len(discoveredAgents), err)
	}
	for i, gpu := range root.GPUs {
		if a := discoveredAgents[gpu.Node]; a.GPUIndex != i || a.Name != "gfx90a" || a.Card != gpu.Card || a.PCIAddress != gpu.PCIAddress {
			t.Errorf("GPU %+v was discovered as %+v, expected the same index, card and PCI address", gpu, a)
		}
	}

	devices, err := smi.Devices(root.Dir, discoveredAgents)
	if err != nil || len(devices) != 2 {
		t.Fatalf("Devices returned %d devices and the error %v, expected 2 devices", len(devices), err)
	}
	defer devices[0].Close()
	defer devices[1].Close()
	updatedMetrics := testbed.Metrics{BusyPercent: 3, Watts: 90, Celsius: 41, MHz: 800, VRAMUsedBytes: 4096}
	root.SetMetrics(t, 1, updatedMetrics)
	for i, m := range []testbed.Metrics{testbed.InitialMetrics(0), updatedMetrics} {
		var sample smi.Sample
		if err := devices[i].Read(&sample); err != nil {
			t.Fatal(err)
		}
		for metric, expected := range map[smi.Metric]float64{
			smi.GFXBusy: float64(m.BusyPercent), smi.Power: float64(m.Watts), smi.JunctionTemperature: float64(m.Celsius),
			smi.GFXClock: float64(m.MHz), smi.VRAMUsed: float64(m.VRAMUsedBytes), smi.VRAMTotal: testbed.VRAMBytes,
		} {
			if got, ok := sample.Get(metric); !ok || got != expected {
				t.Errorf("GPU %d: %s is %v (%t), expected %v", i, metric, got, ok, expected)
			}
		}
	}
}

func TestHSARunsWithoutGPUs(t *testing.T) {
	t.Parallel()
	testbed.ForEachRelease(t, func(t *testing.T, release testbed.Release) {
		w := release.NewWorkload(t, "late", testbed.WithArgs("0", release.HSA), testbed.WithSysroot(testbed.NewSysroot(t, testbed.Machine{})))
		w.Run(t)
		if copies := w.ReadCopies(t); len(copies) != 1 {
			t.Errorf("ReadCopies returned %+v, expected one copy", copies)
		}
	})
}
