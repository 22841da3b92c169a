package report

import (
	"cmp"
	"strings"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/smi"
)

// Throttling is a GPU's most frequent throttling reason, and the fraction of time for which it applied.
type Throttling struct {
	Share  float64 `json:"share"`
	Reason string  `json:"reason,omitempty"`
}

const powerThrottlingReason = "power"

// throttler is one of the firmware's reports of throttling. Firmware also sets flags at idle and far below the limit, so a
// report counts only while the utilization, the clock and the throttler's own sensor are consistent with it.
type throttler struct {
	reason string
	metric smi.Metric
	mask   uint16 // selects the flags in metric; zero if metric is a cumulative residency
	// isNearLimit reports whether the sensor is consistent with throttling. It is nil if there is no sensor.
	isNearLimit func(*gpu) bool
}

// The flags of [smi.ThermalThrottle], from SMU_THROTTLER_*_BIT in the kernel's amdgpu_smu.h.
const (
	dieHeatFlags       = 1<<0 | 1<<1 | 1<<3 | 1<<4 | 1<<5 // GPU, an APU's cores, edge, hotspot and SoC
	memoryHeatFlag     = 1 << 2
	regulatorHeatFlags = 0xf<<6 | 3<<12
	coolantHeatFlags   = 3 << 10
	prochotFlags       = 3 << 14
	allFlags           = 1<<16 - 1
)

const throttlerCount = 13

var throttlers = [throttlerCount]throttler{
	{powerThrottlingReason, smi.PowerThrottle, allFlags, (*gpu).isNearPowerCap},
	{powerThrottlingReason, smi.PowerResidency, 0, (*gpu).isNearPowerCap},
	{"heat", smi.ThermalThrottle, dieHeatFlags, (*gpu).isDieHot},
	{"heat", smi.ThermalResidency, 0, (*gpu).isDieHot},
	{"memory heat", smi.ThermalThrottle, memoryHeatFlag, (*gpu).isMemoryHot},
	{"memory heat", smi.MemoryResidency, 0, (*gpu).isMemoryHot},
	{"regulator heat", smi.ThermalThrottle, regulatorHeatFlags, nil},
	{"regulator heat", smi.RegulatorResidency, 0, nil},
	{"coolant heat", smi.ThermalThrottle, coolantHeatFlags, nil},
	{"PROCHOT", smi.ThermalThrottle, prochotFlags, nil},
	{"PROCHOT", smi.ProchotResidency, 0, nil},
	{"current", smi.CurrentThrottle, allFlags, nil},
	{"other limits", smi.OtherThrottle, allFlags, nil},
}

// The thresholds of readings that are consistent with throttling. The temperatures are about 10 °C below the usual limits.
const (
	maxThrottledClockRatio = 0.95 // of the rated clock
	minThrottledPowerRatio = 0.85 // of the power cap

	minHotRadeonJunctionCelsius = 100
	minHotJunctionCelsius       = 90
	minHotCelsius               = 85 // the edge and the memory
)

// throttlerTotals accumulates the confirmed reports of one [throttler].
type throttlerTotals struct {
	throttledTime   time.Duration // in which a flag was set, or a residency increased
	tickCount       float64       // the increase of a residency
	lastReadingTime event.Time
}

// addThrottleFlags adds elapsed to each throttler whose flags are set and confirmed.
func (g *gpu) addThrottleFlags(elapsed time.Duration) {
	for i := range throttlers {
		if t := &throttlers[i]; uint16(g.metrics[t.metric].value.Value)&t.mask != 0 && g.isThrottlingConfirmed(t) {
			g.throttling[i].throttledTime += elapsed
		}
	}
}

// addResidency adds the increase from the current value of metric to reading, if metric is a residency and it is confirmed.
func (g *gpu) addResidency(metric smi.Metric, reading event.Reading) {
	for i := range throttlers {
		t, totals := &throttlers[i], &g.throttling[i]
		if t.metric != metric || t.mask != 0 {
			continue
		}
		if previousTicks := g.metrics[metric].value; previousTicks.Known && reading.Value > previousTicks.Value && g.isThrottlingConfirmed(t) {
			totals.tickCount += reading.Value - previousTicks.Value
			totals.throttledTime += reading.Time.Sub(totals.lastReadingTime)
		}
		totals.lastReadingTime = reading.Time
	}
}

// isThrottlingConfirmed reports whether the current readings are consistent with throttling by t.
func (g *gpu) isThrottlingConfirmed(t *throttler) bool {
	mhz, isActive := g.getActiveMHz()
	isAtRatedClock := g.ratedMHz() > 0 && mhz >= maxThrottledClockRatio*g.ratedMHz()
	return isActive && !isAtRatedClock && (t.isNearLimit == nil || t.isNearLimit(g))
}

// isNearPowerCap is true if the power or its cap is unknown, as on an APU, whose CPU shares the power budget.
func (g *gpu) isNearPowerCap() bool {
	watts, capWatts := g.metrics[smi.Power].value, g.metrics[smi.PowerCap].value
	return !watts.Known || !capWatts.Known || watts.Value >= minThrottledPowerRatio*capWatts.Value
}

func (g *gpu) isDieHot() bool {
	minCelsius := float64(minHotJunctionCelsius)
	if strings.HasPrefix(g.agent.Name, "gfx1") {
		minCelsius = minHotRadeonJunctionCelsius
	}
	return g.metrics[smi.Temperature].value.Value >= minCelsius ||
		max(g.metrics[smi.EdgeTemperature].value.Value, g.metrics[smi.SOCTemperature].value.Value) >= minHotCelsius
}

func (g *gpu) isMemoryHot() bool {
	return g.metrics[smi.MemoryTemperature].value.Value >= minHotCelsius
}

// computeThrottling returns nil if the GPU reports no throttler.
func (g *gpu) computeThrottling() (maxThrottling *Throttling) {
	firmwareTicks := g.metrics[smi.FirmwareTicks].computeIncrease()
	for i, t := range throttlers {
		observedTime := g.metrics[t.metric].observedTime
		if observedTime == 0 {
			continue
		}
		// An APU has no tick counter, so its share is that of the polls in which the residency increased.
		share := computeRatio(g.throttling[i].throttledTime, observedTime)
		if t.mask == 0 && firmwareTicks != nil && *firmwareTicks > 0 {
			share = g.throttling[i].tickCount / *firmwareTicks
		}
		if maxThrottling = cmp.Or(maxThrottling, &Throttling{}); share > maxThrottling.Share {
			*maxThrottling = Throttling{min(share, 1), t.reason}
		}
	}
	return maxThrottling
}
