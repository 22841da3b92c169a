package machine

import (
	"errors"
	"fmt"
	"slices"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/smi"
)

// gpu is one GPU agent. The partitions of a PCI device share device.
type gpu struct{ device, partition *gpuSeries }

// gpuSeries holds the series of a PCI device or of one partition.
type gpuSeries struct {
	busy, mhz      history
	series         [smi.NumMetrics]series
	previousSample smi.Sample // only the poller uses it
}

// selectGPUs adds a poller for each device that has a GPU in config.GPUs, and returns the selected GPUs.
func (m *Monitor) selectGPUs(config Config) (agents.List, error) {
	allGPUs := config.Agents.OfType(agents.GPU)
	for _, id := range config.GPUs {
		if _, ok := allGPUs.ByID(id); !ok {
			return nil, fmt.Errorf("agent %d is not a GPU of this machine", id)
		}
	}
	devices, err := smi.Devices(config.Sysroot, allGPUs)
	if err != nil {
		return nil, err
	}
	var selectedGPUs agents.List
	for _, device := range devices {
		previousCount := len(selectedGPUs)
		for _, agent := range device.Agents {
			if config.GPUs == nil || slices.Contains(config.GPUs, agent.ID) {
				selectedGPUs = append(selectedGPUs, agent)
			}
		}
		if len(selectedGPUs) > previousCount {
			m.addGPU(device.Agents, device.Read, device.PartitionSample, device.Close)
		} else {
			device.Close()
		}
	}
	return selectedGPUs, nil
}

// addGPU adds one poller for all the partitions of a device. The device's counters come from readDevice and belong to the
// first partition's agent; each partition's own come from getPartitionSample. closeDevice runs when polling stops.
func (m *Monitor) addGPU(partitions agents.List, readDevice func(*smi.Sample) error, getPartitionSample func(agents.ID) smi.Sample, closeDevice func()) {
	device := m.newGPUSeries(partitions[0].ID, smi.GFXBusy, smi.GFXClock)
	var allPartitionSeries []*gpuSeries
	for _, partition := range partitions {
		partitionSeries := m.newGPUSeries(partition.ID, smi.PartitionGFXBusy, smi.PartitionGFXClock)
		for len(m.gpus) <= int(partition.ID) {
			m.gpus = append(m.gpus, nil)
		}
		m.gpus[partition.ID] = &gpu{device, partitionSeries}
		allPartitionSeries = append(allPartitionSeries, partitionSeries)
	}

	var currentSample smi.Sample
	m.pollers = append(m.pollers, poller{close: closeDevice, poll: func(samples []sample) ([]sample, error) {
		if err := readDevice(&currentSample); err != nil && !errors.Is(err, smi.ErrSuspended) {
			return samples, err
		}
		samples = device.appendSamples(samples, &currentSample)
		for i, partition := range partitions {
			currentSample = getPartitionSample(partition.ID)
			samples = allPartitionSeries[i].appendSamples(samples, &currentSample)
		}
		return samples, nil
	}})
}

// newGPUSeries returns the counters of agent, with a history of the metrics busy and clock.
func (m *Monitor) newGPUSeries(agent agents.ID, busy, clock smi.Metric) *gpuSeries {
	g := &gpuSeries{}
	for metric := range smi.NumMetrics {
		g.series[metric] = series{
			counter: event.Counter{Name: metric.String(), Unit: metric.Unit(), Agent: agent},
			ttl:     ttlInPolls * m.interval,
		}
	}
	g.series[busy].history, g.series[clock].history = &g.busy, &g.mhz
	return g
}

// appendSamples appends the readings of currentSample, and an unknown value for each that only the previous poll had.
func (g *gpuSeries) appendSamples(samples []sample, currentSample *smi.Sample) []sample {
	for metric := range smi.NumMetrics {
		value, isPresent := currentSample.Get(metric)
		if _, wasPresent := g.previousSample.Get(metric); isPresent || wasPresent {
			samples = append(samples, sample{series: &g.series[metric], value: event.Maybe[float64]{Value: value, Known: isPresent}})
		}
	}
	g.previousSample = *currentSample
	return samples
}

// getState returns the GPU's busy percentage and clock at t. It falls back to the device's value only for a metric
// that the driver has never reported for the partition.
func (g *gpu) getState(t event.Time) (busyPercent, mhz event.Maybe[uint16]) {
	getValue := func(partition, device *history) event.Maybe[uint16] {
		if len(partition.segments) > 0 {
			return partition.lookupValue(t)
		}
		return device.lookupValue(t)
	}
	return getValue(&g.partition.busy, &g.device.busy), getValue(&g.partition.mhz, &g.device.mhz)
}
