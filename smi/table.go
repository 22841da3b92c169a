package smi

import "encoding/binary"

const headerSize = 4

// decodeTable stores the readings of table, the content of gpu_metrics, in sample and in the samples of partitions,
// which must all be empty. It returns the revision. A table that is truncated, malformed or of an unknown revision
// yields no readings.
func decodeTable(table []byte, sample *Sample, partitions ...partition) revision {
	if len(table) < headerSize {
		return revision{}
	}
	size, rev := int(binary.LittleEndian.Uint16(table)), revision{table[2], table[3]}
	switch {
	case size < headerSize || size > len(table):
	case rev == selfDescribingRevision:
		if !decodeEntries(table[headerSize:size], sample, partitions...) {
			*sample = Sample{}
			clearSamples(partitions)
		}
	case size == layouts[rev].size: // any other size implies different field offsets
		for _, f := range layouts[rev].fields {
			decodeField(table, f, rev, sample, partitions)
		}
	}
	return rev
}

// decodeField stores the field f of table in sample and, if f has an element for each die, in the partitions' samples.
func decodeField(table []byte, f field, rev revision, sample *Sample, partitions []partition) {
	var values accumulator
	for i := range f.arrayCount {
		values.addElements(table[f.offset+i*f.stride:][:f.elementCount*f.width], f.width, f.isSigned)
	}
	switch f.metric {
	case PartitionGFXBusy: // the device-wide value is in another field
	case GFXClock:
		values.storeMetric(GFXClock, rev, sample)
		f.metric = PartitionGFXClock
	default:
		values.storeMetric(f.metric, rev, sample)
		return
	}
	for i := range partitions {
		partitions[i].decodeField(table, f, rev, int(values.elementCount))
	}
}

// decodeEntries decodes the body of a self-describing table and reports whether it was well formed.
// The body is a count, then that many descriptors, each followed by its values without padding.
func decodeEntries(body []byte, sample *Sample, partitions ...partition) bool {
	const countSize, descriptorSize, lastType = 4, 8, 7
	if len(body) < countSize {
		return false
	}
	entries := body[countSize:]
	for range binary.LittleEndian.Uint32(body) {
		if len(entries) < descriptorSize {
			return false
		}
		descriptor := binary.LittleEndian.Uint64(entries)
		elementCount, id, valueType := int(descriptor&0x3ff), descriptor>>10&0x3ff, descriptor>>20&0xf
		width, signed := 1<<(valueType/2), valueType%2 == 1 // u8, s8, u16, and so on
		end := descriptorSize + elementCount*width
		if valueType > lastType || end > len(entries) {
			return false
		}
		if metric, isKnown := metricsByAttribute[id]; isKnown {
			f := field{metric: metric, offset: descriptorSize, width: width, elementCount: elementCount, arrayCount: 1, isSigned: signed}
			decodeField(entries, f, selfDescribingRevision, sample, partitions)
		}
		entries = entries[end:]
	}
	return true
}

// accumulator holds the sum and the count of the elements of a field that are present.
type accumulator struct{ sum, elementCount float64 }

// addElements adds the integers of width bytes in array. The driver initializes a table to all ones, so an element with
// that value is absent.
func (a *accumulator) addElements(array []byte, width int, isSigned bool) {
	unusedBits := 64 - 8*width
	for ; len(array) > 0; array = array[width:] {
		var word [8]byte
		copy(word[:], array[:width])
		raw := binary.LittleEndian.Uint64(word[:])
		signExtended := int64(raw<<unusedBits) >> unusedBits
		switch {
		case signExtended == -1:
			continue
		case isSigned:
			a.sum += float64(signExtended)
		default:
			a.sum += float64(raw)
		}
		a.elementCount++
	}
}

// storeMetric converts the accumulated value from the unit of revision rev to that of m, and stores it in sample.
func (a *accumulator) storeMetric(m Metric, rev revision, sample *Sample) {
	if a.elementCount == 0 {
		return
	}
	value, isAPU := a.sum/a.elementCount, rev.format > 1
	switch m {
	case JunctionTemperature, EdgeTemperature, MemoryTemperature, SOCTemperature:
		if isAPU {
			value /= 100
		}
	case Power, GFXPower:
		if isAPU {
			value /= 1000
		}
	case Energy:
		value /= 1 << 16
	case PCIeSpeed:
		value = convertPCIeSpeed(value)
	case PCIeBandwidth, PCIeTraffic: // SMU 15.0.8 reports one element for each I/O die
		value = a.sum
	case XGMIRead, XGMIWritten:
		value = a.sum * 1024
	}
	sample.setIfValid(m, value)
}

// convertPCIeSpeed converts speed from units of 0.1 GT/s to MT/s. Some firmware reports the PCIe generation instead.
func convertPCIeSpeed(speed float64) float64 {
	speedsByGeneration := [...]float64{0, 2500, 5000, 8000, 16000, 32000, 64000}
	if speed >= 0 && speed < float64(len(speedsByGeneration)) {
		return speedsByGeneration[int(speed)]
	}
	return speed * 100
}

// setIfValid stores value as the reading of m, unless the sample already has one or value cannot be a measurement.
func (s *Sample) setIfValid(m Metric, value float64) {
	if !s.isPresent[m] && s.isMeasurement(m, value) {
		s.Set(m, value)
	}
}

func (s *Sample) isMeasurement(m Metric, value float64) bool {
	switch m {
	case ProchotResidency, PowerResidency, ThermalResidency, RegulatorResidency, MemoryResidency:
		// Some MI300X firmware advances unused residencies on every tick, even at idle.
		ticks, ok := s.Get(FirmwareTicks)
		return !ok || value != ticks
	}
	return m.IsPossible(value)
}
