package report

import (
	"maps"
	"slices"
	"testing"

	"github.com/roctap/roctap/smi"
)

func TestGPUClockFindingsRequireConsistentReadings(t *testing.T) {
	type readings = map[smi.Metric]float64
	const hotspotFlag, memoryFlag, prochotFlag = 1 << 4, 1 << 2, 1 << 15
	const radeon, instinct, apu = "gfx1201", "gfx942", "gfx1151"
	for name, c := range map[string]struct {
		architecture                 string
		gauges, residencies          readings
		peerMHz                      float64
		expectedKind, expectedReason string
	}{
		"stuck hotspot flag":             {radeon, readings{smi.ThermalThrottle: hotspotFlag, smi.Temperature: 63}, nil, 0, "", ""},
		"stuck hotspot flag, warm":       {radeon, readings{smi.ThermalThrottle: hotspotFlag, smi.Temperature: 95}, nil, 0, "", ""},
		"hotspot flag, no sensor":        {radeon, readings{smi.ThermalThrottle: hotspotFlag}, nil, 0, "", ""},
		"hotspot flag, impossible value": {radeon, readings{smi.ThermalThrottle: hotspotFlag, smi.Temperature: 511}, nil, 0, "", ""},
		"hot Radeon":                     {radeon, readings{smi.ThermalThrottle: hotspotFlag, smi.Temperature: 109}, nil, 0, "gpu-throttled", "heat"},
		"hot at the rated clock":         {radeon, readings{smi.ThermalThrottle: hotspotFlag, smi.Temperature: 109, smi.GFXClock: 2100}, nil, 0, "", ""},
		"hot memory":                     {radeon, readings{smi.ThermalThrottle: memoryFlag, smi.MemoryTemperature: 100}, nil, 0, "gpu-throttled", "memory heat"},
		"PROCHOT":                        {radeon, readings{smi.ThermalThrottle: prochotFlag}, nil, 0, "gpu-throttled", "PROCHOT"},
		"power flag far below the cap":   {radeon, readings{smi.PowerThrottle: 1, smi.Power: 120, smi.PowerCap: 300}, nil, 0, "", ""},
		"flags at idle":                  {radeon, readings{smi.CurrentThrottle: 1, smi.GFXBusy: 0}, nil, 0, "", ""},
		"at the power cap":               {instinct, readings{smi.Power: 745, smi.PowerCap: 750}, readings{smi.PowerResidency: 900}, 0, "", "power"},
		"at the power cap, as its peer":  {instinct, readings{smi.Power: 745, smi.PowerCap: 750}, readings{smi.PowerResidency: 900}, 1350, "", "power"},
		"lower power cap than its peer":  {instinct, readings{smi.Power: 400, smi.PowerCap: 400}, readings{smi.PowerResidency: 900}, 1900, "gpu-throttled", "power"},
		"thermal residency while cool":   {instinct, readings{smi.Temperature: 50}, readings{smi.ThermalResidency: 900}, 0, "", ""},
		"hot Instinct":                   {instinct, readings{smi.Temperature: 99}, readings{smi.ThermalResidency: 900}, 0, "gpu-throttled", "heat"},
		"hot APU":                        {apu, readings{smi.EdgeTemperature: 95}, readings{smi.ThermalResidency: 7}, 0, "gpu-throttled", "heat"},
		"cool APU":                       {apu, readings{smi.EdgeTemperature: 55}, readings{smi.ThermalResidency: 7}, 0, "", ""},
		"low clock":                      {instinct, readings{smi.GFXClock: 60}, nil, 0, "gpu-low-clock", ""},
		"low clock on every GPU":         {instinct, readings{smi.GFXClock: 60}, nil, 60, "gpu-low-clock", ""},
		"low clock at idle":              {instinct, readings{smi.GFXClock: 60, smi.GFXBusy: 0}, nil, 0, "", ""},
		"busy with no clock":             {instinct, readings{smi.GFXClock: 0}, nil, 0, "", ""},
	} {
		s := repeatStep(50, addHealthyStep).setGPUState(gpu0, 95, 1300)
		s.Recording.Agents[1].Name = c.architecture
		s.Recording.Agents[1].Properties["max_engine_clk_fcompute"] = 2100
		maps.Copy(s.gauges[gpu0], c.gauges)
		if s.cumulativeCounters[gpu0] = c.residencies; c.residencies != nil && c.architecture == instinct {
			c.residencies[smi.FirmwareTicks] = 1000
		}
		if c.peerMHz != 0 {
			s.setGPUState(gpu1, 95, c.peerMHz)
		}
		result := computeResult(t, s)
		var kinds []string
		for _, finding := range result.Findings {
			kinds = append(kinds, finding.Kind)
		}
		if expected := slices.DeleteFunc([]string{c.expectedKind}, func(kind string) bool { return kind == "" }); !slices.Equal(kinds, expected) {
			t.Errorf("%s: the findings are %q, expected %q", name, kinds, expected)
		}
		reason := ""
		if throttling := result.GPUs[0].Throttling; throttling != nil {
			reason = throttling.Reason
		}
		if reason != c.expectedReason {
			t.Errorf("%s: the throttling reason is %q, expected %q", name, reason, c.expectedReason)
		}
	}
}
