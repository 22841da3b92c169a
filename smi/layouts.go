package smi

import "slices"

// revision is the format and content revision in the header of a gpu_metrics table.
type revision struct{ format, content byte }

// layout is the size in bytes and the fields of one revision. Of two fields for one metric, the first that is present
// is used.
type layout struct {
	size   int
	fields []field
}

// field is an array of elementCount little-endian integers of width bytes at offset in a table. The array occurs arrayCount
// times, stride bytes apart: once, or once per partition.
type field struct {
	metric             Metric
	offset, width      int
	elementCount       int
	arrayCount, stride int
	isSigned           bool
}

func u8(m Metric, offset int) field  { return field{m, offset, 1, 1, 1, 0, false} }
func u16(m Metric, offset int) field { return field{m, offset, 2, 1, 1, 0, false} }
func u32(m Metric, offset int) field { return field{m, offset, 4, 1, 1, 0, false} }
func u64(m Metric, offset int) field { return field{m, offset, 8, 1, 1, 0, false} }

func (f field) withElementCount(elementCount int) field {
	f.elementCount = elementCount
	return f
}

func (f field) repeatForPartitions(stride int) field {
	f.arrayCount, f.stride = 8, stride
	return f
}

// layouts mirrors the gpu_metrics_vF_C structures in the kernel's kgd_pp_interface.h.
//
// Some fields are deliberately omitted. In 1.4 and 1.5 the driver always sets throttle_status to zero.
// In format 2 the scale of activity and of socket power depends on the firmware, so the text files are read instead.
var layouts = map[revision]layout{
	{1, 0}: {80, []field{
		u16(EdgeTemperature, 16), u16(JunctionTemperature, 18), u16(MemoryTemperature, 20),
		u16(GFXBusy, 28), u16(MemoryBusy, 30), u16(MultimediaBusy, 32), u16(Power, 34), u32(Energy, 36),
		u16(GFXClock, 54), u16(SOCClock, 56), u16(MemoryClock, 58),
		u32(ThrottleStatus, 68), u8(PCIeWidth, 74), u8(PCIeSpeed, 75),
	}},
	{1, 1}: {96, cardFields},
	{1, 2}: {104, cardFields},
	{1, 3}: {120, slices.Concat(cardFields, newThrottleFields(112))},
	{1, 4}: {288, slices.Concat(mi300SensorFields, newMI300LinkFields(48), newPCIeCounterFields(64), newXGMITrafficFields(104), newMI300ClockFields(240), []field{
		u16(VCNBusy, 16).withElementCount(4), u64(Energy, 24),
	})},
	{1, 5}: {360, slices.Concat(mi300SensorFields, newMI300LinkFields(112), newPCIeCounterFields(128), newXGMITrafficFields(176), newMI300ClockFields(312), []field{
		u16(VCNBusy, 16).withElementCount(4), u16(JPEGBusy, 24).withElementCount(32), u64(Energy, 88),
	})},
	{1, 6}: {1664, slices.Concat(mi300SensorFields, newResidencyFields(32), newMI300LinkFields(60), newPCIeCounterFields(80), newXGMITrafficFields(128), newMI300ClockFields(264), []field{
		u64(Energy, 16), u16(JPEGBusy, 344).withElementCount(32).repeatForPartitions(168), u16(VCNBusy, 408).withElementCount(4).repeatForPartitions(168),
		u32(PartitionGFXBusy, 312).withElementCount(8).repeatForPartitions(168),
	})},
	{1, 7}: {2208, slices.Concat(mi300SensorFields, newResidencyFields(40), newMI300LinkFields(68), newPCIeCounterFields(88), newXGMITrafficFields(136), newMI300ClockFields(296), []field{
		u64(Energy, 24), u16(JPEGBusy, 376).withElementCount(32).repeatForPartitions(232), u16(VCNBusy, 440).withElementCount(4).repeatForPartitions(232),
		u32(PartitionGFXBusy, 344).withElementCount(8).repeatForPartitions(232),
	})},
	{1, 8}: {3872, slices.Concat(mi300SensorFields, newResidencyFields(40), newMI300LinkFields(68), newPCIeCounterFields(88), newXGMITrafficFields(136), newMI300ClockFields(296), []field{
		u64(Energy, 24), u16(JPEGBusy, 376).withElementCount(40).repeatForPartitions(440), u16(VCNBusy, 456).withElementCount(4).repeatForPartitions(440),
		u32(PartitionGFXBusy, 344).withElementCount(8).repeatForPartitions(440),
	})},
	{2, 0}: {120, slices.Concat(newAPUClockFields(80), newAPUClockFields(68), []field{
		u16(EdgeTemperature, 16), u16(SOCTemperature, 18), u16(GFXPower, 50), u32(ThrottleStatus, 112),
	})},
	{2, 1}: {120, apuFields},
	{2, 2}: {128, slices.Concat(apuFields, newThrottleFields(120))},
	{2, 3}: {152, slices.Concat(apuFields, newThrottleFields(120))},
	{2, 4}: {168, slices.Concat(apuFields, newThrottleFields(120))},
	{3, 0}: {264, []field{
		u16(EdgeTemperature, 4), u16(SOCTemperature, 6), u16(GFXBusy, 42), u16(VCNBusy, 44),
		u32(Power, 112), u32(GFXPower, 124), u16(GFXClock, 174), u16(SOCClock, 176), u16(MemoryClock, 186),
		u32(ProchotResidency, 228), u32(PowerResidency, 232), u32(ThermalResidency, 248),
	}},
}

// Groups of fields that several revisions share. The functions below return groups whose offset depends on the
// revision.
var (
	cardFields = []field{
		u16(EdgeTemperature, 4), u16(JunctionTemperature, 6), u16(MemoryTemperature, 8),
		u16(GFXBusy, 16), u16(MemoryBusy, 18), u16(MultimediaBusy, 20), u16(Power, 22), u64(Energy, 24),
		u16(GFXClock, 54), u16(SOCClock, 56), u16(MemoryClock, 58),
		u32(ThrottleStatus, 68), u16(PCIeWidth, 74), u16(PCIeSpeed, 76),
	}
	mi300SensorFields = []field{
		u16(JunctionTemperature, 4), u16(MemoryTemperature, 6), u16(Power, 10), u16(GFXBusy, 12), u16(MemoryBusy, 14),
	}
	// Some APUs fill in only the average clocks, which come before the current ones.
	apuFields = slices.Concat(newAPUClockFields(76), newAPUClockFields(64), []field{
		u16(EdgeTemperature, 4), u16(SOCTemperature, 6), u16(GFXPower, 46), u32(ThrottleStatus, 108),
	})
)

func newAPUClockFields(offset int) []field {
	return []field{u16(GFXClock, offset), u16(SOCClock, offset+2), u16(MemoryClock, offset+4)}
}

func newMI300ClockFields(offset int) []field {
	return []field{u16(GFXClock, offset).withElementCount(8), u16(SOCClock, offset+16).withElementCount(4), u16(MemoryClock, offset+40)}
}

func newMI300LinkFields(offset int) []field {
	return []field{u16(PCIeWidth, offset), u16(PCIeSpeed, offset+2), u16(XGMIWidth, offset+4), u16(XGMISpeed, offset+6)}
}

func newPCIeCounterFields(offset int) []field {
	return []field{u64(PCIeTraffic, offset), u64(PCIeBandwidth, offset+8), u64(PCIeRecoveries, offset+16), u64(PCIeReplays, offset+24)}
}

func newXGMITrafficFields(offset int) []field {
	return []field{u64(XGMIRead, offset).withElementCount(8), u64(XGMIWritten, offset+64).withElementCount(8)}
}

func newResidencyFields(offset int) []field {
	return []field{
		u32(FirmwareTicks, offset), u32(ProchotResidency, offset+4), u32(PowerResidency, offset+8),
		u32(ThermalResidency, offset+12), u32(RegulatorResidency, offset+16), u32(MemoryResidency, offset+20),
	}
}

// newThrottleFields splits indep_throttle_status at offset, whose 64 bits a float64 cannot hold, into the kernel's four
// groups.
func newThrottleFields(offset int) []field {
	return []field{u16(PowerThrottle, offset), u16(CurrentThrottle, offset+2), u16(ThermalThrottle, offset+4), u16(OtherThrottle, offset+6)}
}

// selfDescribingRevision is the revision that has no fixed layout: each entry declares its attribute, type and length.
var selfDescribingRevision = revision{1, 9}

// metricsByAttribute maps an attribute id of the self-describing revision to its metric.
var metricsByAttribute = map[uint64]Metric{
	0: JunctionTemperature, 1: MemoryTemperature, 3: Power, 4: GFXBusy, 5: MemoryBusy, 7: Energy,
	9: FirmwareTicks, 10: ProchotResidency, 11: PowerResidency, 12: ThermalResidency, 13: RegulatorResidency, 14: MemoryResidency,
	16: PCIeWidth, 17: PCIeSpeed, 18: XGMIWidth, 19: XGMISpeed,
	22: PCIeTraffic, 23: PCIeBandwidth, 24: PCIeRecoveries, 25: PCIeReplays, 29: XGMIRead, 30: XGMIWritten,
	33: GFXClock, 34: SOCClock, 37: MemoryClock, 40: PartitionGFXBusy, 41: JPEGBusy, 42: VCNBusy,
}
