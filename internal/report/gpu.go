package report

import (
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/smi"
)

// minActivePercent is the utilization from which a GPU's clock is counted. An idle GPU lowers its clock by design.
const minActivePercent = 50

// gauge accumulates the time-weighted statistics of one metric. Each value is valid until the next.
type gauge struct {
	value               event.Maybe[float64]
	isSet, hasDecreased bool
	minimum, maximum    float64
	observedTime        time.Duration
	integral            float64 // the integral of the value over nanoseconds
}

func (g *gauge) setValue(value float64) {
	if !g.isSet {
		g.isSet, g.minimum, g.maximum = true, value, value
	}
	g.hasDecreased = g.hasDecreased || g.value.Known && value < g.value.Value
	g.value, g.minimum, g.maximum = event.Known(value), min(g.minimum, value), max(g.maximum, value)
}

// accumulateTime adds elapsed, a time for which the current value was valid.
func (g *gauge) accumulateTime(elapsed time.Duration) {
	if g.value.Known {
		g.observedTime += elapsed
		g.integral += g.value.Value * float64(elapsed)
	}
}

// Stats is the mean and the range of a quantity.
type Stats struct {
	Mean float64 `json:"mean"`
	Min  float64 `json:"min"`
	Max  float64 `json:"max"`
}

// computeStats returns the time-weighted mean and the range, or nil if the gauge was never set.
func (g *gauge) computeStats() *Stats {
	switch {
	case !g.isSet:
		return nil
	case g.observedTime == 0:
		return &Stats{g.maximum, g.minimum, g.maximum}
	}
	return &Stats{min(max(g.integral/float64(g.observedTime), g.minimum), g.maximum), g.minimum, g.maximum}
}

// computeIncrease returns the increase of a cumulative counter, or nil if it is unknown or the counter wrapped.
func (g *gauge) computeIncrease() *float64 {
	if g.observedTime == 0 || g.hasDecreased {
		return nil
	}
	return new(g.maximum - g.minimum)
}

// gpu is the state of one GPU agent of a node, across all streams of that node.
type gpu struct {
	node   *node
	agent  agents.Agent
	device *gpu // the first partition, which has the readings
	isUsed bool // by a traced process

	lastReadingTime      event.Time
	metrics              [smi.NumMetrics]gauge
	activeClock          gauge // the clock while utilization is at least minActivePercent
	activeClockHistogram clockHistogram
	throttling           [throttlerCount]throttlerTotals
}

// addReading sets metric to reading. It requires that changes of different metrics arrive in time order; a late reading
// only repeats a value.
func (g *gpu) addReading(metric smi.Metric, reading event.Reading) {
	if g.lastReadingTime != 0 && reading.Time > g.lastReadingTime {
		elapsed := reading.Time.Sub(g.lastReadingTime)
		for i := range g.metrics {
			g.metrics[i].accumulateTime(elapsed)
		}
		if mhz, isActive := g.getActiveMHz(); isActive {
			if g.activeClockHistogram == nil {
				g.activeClockHistogram = clockHistogram{}
			}
			g.activeClock.setValue(mhz)
			g.activeClock.accumulateTime(elapsed)
			g.activeClockHistogram[int(mhz)] += elapsed
			g.addThrottleFlags(elapsed)
		}
	}
	g.lastReadingTime = max(g.lastReadingTime, reading.Time)
	if !metric.IsPossible(reading.Value) { // older recordings and AMD's files have such values
		g.metrics[metric].value = event.Maybe[float64]{}
		return
	}
	g.addResidency(metric, reading)
	g.metrics[metric].setValue(reading.Value)
}

// getActiveMHz returns the current clock, and whether it is known and the utilization is at least minActivePercent.
func (g *gpu) getActiveMHz() (mhz float64, isActive bool) {
	mhz = g.metrics[smi.GFXClock].value.Value
	return mhz, mhz > 0 && g.metrics[smi.GFXBusy].value.Value >= minActivePercent
}

// ratedMHz returns the GPU's rated clock, or zero if it is unknown.
func (g *gpu) ratedMHz() float64 { return float64(g.agent.Properties["max_engine_clk_fcompute"]) }

// getGauge returns the partition's own gauge for metric if the stream has one, and otherwise the device's.
func (g *gpu) getGauge(metric smi.Metric) *gauge {
	switch {
	case metric == smi.GFXBusy && g.metrics[smi.PartitionGFXBusy].isSet:
		return &g.metrics[smi.PartitionGFXBusy]
	case metric == smi.GFXClock && g.metrics[smi.PartitionGFXClock].isSet:
		return &g.metrics[smi.PartitionGFXClock]
	case metric == smi.PartitionGFXBusy, metric == smi.PartitionGFXClock:
		return &g.metrics[metric]
	}
	return &g.device.metrics[metric]
}

// resetCurrentValues clears the current values, which are not valid in the next stream.
func (g *gpu) resetCurrentValues() {
	g.lastReadingTime = 0
	for i := range g.metrics {
		g.metrics[i].value = event.Maybe[float64]{}
	}
}

// GPU is the summary of one GPU. The partitions of a device share its readings, except their own utilization and clock.
// A metric that the GPU does not report is nil.
type GPU struct {
	Name       string `json:"name"` // "GPU 0", prefixed with the host name if there are several hosts
	Host       string `json:"host"`
	Index      int    `json:"index"`
	Product    string `json:"product"`
	PCIAddress string `json:"pci_address,omitempty"`
	Used       bool   `json:"used"` // by a traced process, as far as is known

	Copies   uint64 `json:"copies"`
	BytesIn  uint64 `json:"bytes_in"` // a copy within the GPU is neither in nor out
	BytesOut uint64 `json:"bytes_out"`

	BusyPercent *Stats      `json:"busy_percent,omitempty"`
	MHz         *Stats      `json:"mhz,omitempty"`
	ActiveMHz   *Stats      `json:"working_mhz,omitempty"` // while utilization is at least 50%
	Watts       *Stats      `json:"watts,omitempty"`
	CapWatts    *Stats      `json:"cap_watts,omitempty"`
	Celsius     *Stats      `json:"celsius,omitempty"`
	Throttling  *Throttling `json:"throttling,omitempty"`
	PCIeLanes   *Stats      `json:"pcie_lanes,omitempty"`
	PCIeMTps    *Stats      `json:"pcie_mtps,omitempty"`

	// The hardware's link counters, which include the traffic of all processes, and the traced peer-to-peer bytes.
	XGMIRead    *float64 `json:"xgmi_read_bytes,omitempty"`
	XGMIWritten *float64 `json:"xgmi_written_bytes,omitempty"`
	PCIeTraffic *float64 `json:"pcie_traffic_raw,omitempty"`
	PeerBytes   uint64   `json:"peer_bytes"`

	IsPartition bool `json:"-"` // a partition other than the device's first

	activeTime           time.Duration
	activeClockHistogram clockHistogram
	ratedMHz             float64
}

func (g *gpu) summarize(name string) GPU {
	device := g.device
	metrics := &device.metrics
	row := GPU{
		Name: name, Host: g.node.host, Index: g.agent.GPUIndex, Product: g.agent.ProductName, PCIAddress: g.agent.PCIAddress, Used: g.isUsed,
		BusyPercent: g.getGauge(smi.GFXBusy).computeStats(), MHz: g.getGauge(smi.GFXClock).computeStats(), ActiveMHz: device.activeClock.computeStats(),
		Watts: metrics[smi.Power].computeStats(), CapWatts: metrics[smi.PowerCap].computeStats(), Celsius: metrics[smi.Temperature].computeStats(),
		Throttling: device.computeThrottling(), PCIeLanes: metrics[smi.PCIeWidth].computeStats(), PCIeMTps: metrics[smi.PCIeSpeed].computeStats(),
		XGMIRead: g.metrics[smi.XGMIRead].computeIncrease(), XGMIWritten: g.metrics[smi.XGMIWritten].computeIncrease(), PCIeTraffic: g.metrics[smi.PCIeTraffic].computeIncrease(),
		// Several streams may have sampled the GPU concurrently, so the sum is capped.
		activeTime: min(device.activeClock.observedTime, scaleDuration(g.node.maxDuration, computeRatio(device.activeClock.observedTime, metrics[smi.GFXClock].observedTime))),
		ratedMHz:   g.ratedMHz(), activeClockHistogram: device.activeClockHistogram, IsPartition: device != g,
	}
	for _, l := range g.node.links {
		if l.src != g && l.dst != g {
			continue
		}
		row.Copies += l.Copies
		switch {
		case l.src == l.dst:
			continue
		case l.dst == g:
			row.BytesIn += l.Bytes
		default:
			row.BytesOut += l.Bytes
		}
		if l.src != nil && l.dst != nil {
			row.PeerBytes += l.Bytes
		}
	}
	return row
}
