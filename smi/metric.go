// Package smi reads the GPU metrics that AMD SMI reports, directly from sysfs.
package smi

// Metric is a quantity that a GPU reports. Its name is stable; its number is not.
type Metric uint8

// The metrics of a device. A value is the mean over dies or engines, and traffic is the sum over links.
const (
	GFXBusy Metric = iota
	MemoryBusy
	MultimediaBusy
	VCNBusy
	JPEGBusy

	Power
	PowerCap
	GFXPower // the GPU's share of an APU's power
	Energy

	Temperature // JunctionTemperature if present, otherwise EdgeTemperature
	JunctionTemperature
	EdgeTemperature
	MemoryTemperature
	SOCTemperature

	VRAMUsed
	VRAMTotal
	GTTUsed

	GFXClock
	MemoryClock
	SOCClock

	ThrottleStatus // the meaning of these bits is chip-specific; that of the next four metrics is not
	PowerThrottle
	CurrentThrottle
	ThermalThrottle
	OtherThrottle

	FirmwareTicks // the delta of a residency divided by the delta of this is the fraction of time spent throttled
	ProchotResidency
	PowerResidency
	ThermalResidency
	RegulatorResidency
	MemoryResidency

	PCIeWidth
	PCIeSpeed
	PCIeBandwidth // unscaled, since the kernel documents GB/s and AMD's library Mb/s
	PCIeTraffic   // the running total of PCIeBandwidth
	PCIeReplays
	PCIeRecoveries

	XGMIWidth
	XGMISpeed
	XGMIRead
	XGMIWritten

	// The metrics of one process on one agent.

	ProcessVRAM
	ProcessSDMATime
	ProcessEvictedTime

	// The metrics of one partition of a device: the mean over its own dies. See [Device.PartitionSample].

	PartitionGFXBusy
	PartitionGFXClock

	// NumMetrics is the length of an array that is indexed by Metric.
	NumMetrics
)

var metrics = [NumMetrics]struct{ name, unit string }{
	GFXBusy:             {"gfx_busy_percent", "%"},
	MemoryBusy:          {"memory_busy_percent", "%"},
	MultimediaBusy:      {"multimedia_busy_percent", "%"},
	VCNBusy:             {"vcn_busy_percent", "%"},
	JPEGBusy:            {"jpeg_busy_percent", "%"},
	Power:               {"power_watts", "W"},
	PowerCap:            {"power_cap_watts", "W"},
	GFXPower:            {"gfx_power_watts", "W"},
	Energy:              {"energy_joules", "J"},
	Temperature:         {"temperature_celsius", "°C"},
	JunctionTemperature: {"junction_temperature_celsius", "°C"},
	EdgeTemperature:     {"edge_temperature_celsius", "°C"},
	MemoryTemperature:   {"memory_temperature_celsius", "°C"},
	SOCTemperature:      {"soc_temperature_celsius", "°C"},
	VRAMUsed:            {"vram_used_bytes", "bytes"},
	VRAMTotal:           {"vram_total_bytes", "bytes"},
	GTTUsed:             {"gtt_used_bytes", "bytes"},
	GFXClock:            {"gfx_clock_mhz", "MHz"},
	MemoryClock:         {"memory_clock_mhz", "MHz"},
	SOCClock:            {"soc_clock_mhz", "MHz"},
	ThrottleStatus:      {"throttle_status_bits", ""},
	PowerThrottle:       {"throttle_power_bits", ""},
	CurrentThrottle:     {"throttle_current_bits", ""},
	ThermalThrottle:     {"throttle_thermal_bits", ""},
	OtherThrottle:       {"throttle_other_bits", ""},
	FirmwareTicks:       {"firmware_ticks", ""},
	ProchotResidency:    {"throttle_prochot_ticks", ""},
	PowerResidency:      {"throttle_power_ticks", ""},
	ThermalResidency:    {"throttle_thermal_ticks", ""},
	RegulatorResidency:  {"throttle_regulator_ticks", ""},
	MemoryResidency:     {"throttle_memory_ticks", ""},
	PCIeWidth:           {"pcie_width_lanes", "lanes"},
	PCIeSpeed:           {"pcie_speed_mtps", "MT/s"},
	PCIeBandwidth:       {"pcie_bandwidth_raw", ""},
	PCIeTraffic:         {"pcie_traffic_raw", ""},
	PCIeReplays:         {"pcie_replays", ""},
	PCIeRecoveries:      {"pcie_recoveries", ""},
	XGMIWidth:           {"xgmi_width_lanes", "lanes"},
	XGMISpeed:           {"xgmi_speed_gbps", "Gb/s"},
	XGMIRead:            {"xgmi_read_bytes", "bytes"},
	XGMIWritten:         {"xgmi_written_bytes", "bytes"},
	ProcessVRAM:         {"process_vram_bytes", "bytes"},
	ProcessSDMATime:     {"process_sdma_seconds", "s"},
	ProcessEvictedTime:  {"process_evicted_seconds", "s"},
	PartitionGFXBusy:    {"partition_gfx_busy_percent", "%"},
	PartitionGFXClock:   {"partition_gfx_clock_mhz", "MHz"},
}

// String returns the metric's name, which ends in its unit: "power_watts".
func (m Metric) String() string { return metrics[m].name }

// Unit returns the unit for display, such as "W". A count has none.
func (m Metric) Unit() string { return metrics[m].unit }

// IsPossible reports whether a working sensor can report value for m. Firmware reports a missing or failed sensor as zero, as
// a saturated value such as 511 °C, or as all ones at another width than the field's.
func (m Metric) IsPossible(value float64) bool {
	const minCelsius, maxCelsius, maxWatts, maxMHz, maxLanes = -60, 150, 5000, 10_000, 64
	switch m {
	case GFXBusy, PartitionGFXBusy, MemoryBusy, MultimediaBusy, VCNBusy, JPEGBusy:
		return value >= 0 && value <= 100
	case Temperature, JunctionTemperature, EdgeTemperature, MemoryTemperature, SOCTemperature:
		return value != 0 && value >= minCelsius && value <= maxCelsius
	case Power, PowerCap: // the second die of an MI250 reports 0 W
		return value > 0 && value <= maxWatts
	case GFXClock, PartitionGFXClock, MemoryClock, SOCClock:
		return value >= 0 && value <= maxMHz
	case PCIeWidth, XGMIWidth:
		return value > 0 && value <= maxLanes
	case Energy, VRAMTotal, PCIeSpeed, XGMISpeed:
		return value > 0
	}
	return true
}
