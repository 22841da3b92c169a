package smi

import (
	"slices"
	"strings"

	"github.com/roctap/roctap/agents"
)

// partition is a contiguous range of a device's compute dies (XCCs). The driver assigns partition i the logical dies
// from i*dieCount, and indexes its per-die arrays by logical die.
type partition struct {
	agent           agents.ID
	index, dieCount int
	sample          Sample
}

// newPartition describes gpu as a partition. Its dieCount is zero if the topology does not identify its dies.
func newPartition(gpu agents.Agent) partition {
	const maxDieCount, functionMask = 64, 7
	p := partition{agent: gpu.ID}
	// KFD ORs the index into the PCI function, so it can be recovered only if the function is zero.
	if dieCount := gpu.Properties["num_xcc"]; dieCount <= maxDieCount && strings.HasSuffix(gpu.PCIAddress, ".0") {
		p.index, p.dieCount = int(gpu.Properties["location_id"]&functionMask), int(dieCount)
	}
	return p
}

// PartitionSample returns [PartitionGFXBusy] and [PartitionGFXClock] of the agent id, as of the last [Device.Read].
// The sample lacks what the driver does not report per die, and is empty if the agent is the whole device.
// It must not be called concurrently with Read.
func (d *Device) PartitionSample(id agents.ID) Sample {
	if i := slices.IndexFunc(d.partitions, func(p partition) bool { return p.agent == id }); i >= 0 {
		return d.partitions[i].sample
	}
	return Sample{}
}

// decodeField stores the mean of the partition's own elements of the per-die field f of table, which has revision rev.
// deviceDieCount is the number of elements that are present in all of f.
func (p *partition) decodeField(table []byte, f field, rev revision, deviceDieCount int) {
	firstDieIndex, offset := p.index*p.dieCount, f.offset
	if f.arrayCount > 1 { // each partition has an array of its own
		firstDieIndex, offset = 0, f.offset+p.index*f.stride
	}
	if p.dieCount >= deviceDieCount || firstDieIndex+p.dieCount > f.elementCount {
		return
	}
	var values accumulator
	values.addElements(table[offset+firstDieIndex*f.width:][:p.dieCount*f.width], f.width, f.isSigned)
	if int(values.elementCount) == p.dieCount {
		values.storeMetric(f.metric, rev, &p.sample)
	}
}

func clearSamples(partitions []partition) {
	for i := range partitions {
		partitions[i].sample = Sample{}
	}
}
