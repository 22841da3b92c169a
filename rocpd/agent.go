package rocpd

import (
	"strings"

	"github.com/roctap/roctap/agents"
)

// plainAgentKeys lists the integer keys of an agent's extdata that have the names of KFD properties. KFD does not
// report all of them.
const plainAgentKeys = `size cpu_cores_count simd_count mem_banks_count caches_count io_links_count cpu_core_id_base
	simd_id_base max_waves_per_simd lds_size_in_kb gds_size_in_kb num_gws wave_front_size num_xcc array_count
	simd_arrays_per_engine cu_per_simd_array simd_per_cu max_slots_scratch_cu gfx_target_version vendor_id location_id
	domain drm_render_minor num_sdma_engines num_sdma_xgmi_engines num_sdma_queues_per_engine num_cp_queues
	max_engine_clk_ccompute max_engine_clk_fcompute family_id workgroup_max_size grid_max_size local_mem_size hive_id`

// buildAgentExtdata returns the extdata of agent in rocprofiler's layout. AMD's converters fail on a missing key, so
// an unknown value is stored as zero here, and nowhere else in the file.
func buildAgentExtdata(agent agents.Agent) map[string]any {
	type numbers = map[string]uint64
	properties := agent.Properties
	divide := func(dividend, divisor uint64) uint64 {
		if divisor == 0 {
			return 0
		}
		return dividend / divisor
	}
	computeUnits := divide(properties["simd_count"], properties["simd_per_cu"])
	engineCount := divide(properties["array_count"], properties["simd_arrays_per_engine"])
	gfxVersion := properties["gfx_target_version"]
	const microcodeMask = 1<<10 - 1

	extdata := map[string]any{
		"id":   numbers{"handle": uint64(agent.ID) + 1},
		"type": map[agents.Type]int{agents.CPU: 1, agents.GPU: 2}[agent.Type],
		"name": agent.Name, "vendor_name": agent.VendorName, "product_name": agent.ProductName, "model_name": agent.ModelName,
		"node_id": agent.NodeID, "logical_node_id": agent.LogicalNodeID, "logical_node_type_id": agent.LogicalNodeTypeID,
		"gpu_index": agent.GPUIndex, "device_id": agent.DeviceID, "gpu_id": agent.GPUID,
		"mem_banks": []int{}, "caches": []int{}, "io_links": []int{},

		"cu_count": computeUnits, "num_shader_banks": engineCount, "cu_per_engine": divide(computeUnits, engineCount),
		"max_waves_per_cu":  properties["max_waves_per_simd"] * properties["simd_per_cu"],
		"workgroup_max_dim": numbers{"x": 0, "y": 0, "z": 0},
		"grid_max_dim":      numbers{"x": 0, "y": 0, "z": 0},
		"sdma_fw_version":   numbers{"uCodeSDMA": properties["sdma_fw_version"] & microcodeMask, "uCodeRes": 0},
		"fw_version": numbers{
			"uCode": properties["fw_version"] & microcodeMask,
			"Major": gfxVersion / 10000, "Minor": gfxVersion / 100 % 100, "Stepping": gfxVersion % 100,
		},
		"capability": decodeCapabilities(properties["capability"]),
	}
	for key := range strings.FieldsSeq(plainAgentKeys) {
		extdata[key] = properties[key]
	}
	return extdata
}

// decodeCapabilities splits bitmask, KFD's capability property, into its bit fields (HSA_CAP_* in linux/kfd_sysfs.h).
func decodeCapabilities(bitmask uint64) map[string]uint64 {
	capabilities := map[string]uint64{}
	for _, field := range []struct {
		name string
		bits int
	}{
		{"HotPluggable", 1}, {"HSAMMUPresent", 1}, {"SharedWithGraphics", 1}, {"QueueSizePowerOfTwo", 1},
		{"QueueSize32bit", 1}, {"QueueIdleEvent", 1}, {"VALimit", 1}, {"WatchPointsSupported", 1},
		{"WatchPointsTotalBits", 4}, {"DoorbellType", 2}, {"AQLQueueDoubleMap", 1}, {"DebugTrapSupported", 1},
		{"WaveLaunchTrapOverrideSupported", 1}, {"WaveLaunchModeSupported", 1}, {"PreciseMemoryOperationsSupported", 1},
		{"DEPRECATED_SRAM_EDCSupport", 1}, {"Mem_EDCSupport", 1}, {"RASEventNotify", 1}, {"ASICRevision", 4},
		{"SRAM_EDCSupport", 1}, {"SVMAPISupported", 1}, {"CoherentHostAccess", 1}, {"DebugSupportedFirmware", 1},
	} {
		capabilities[field.name] = bitmask & (1<<field.bits - 1)
		bitmask >>= field.bits
	}
	return capabilities
}
