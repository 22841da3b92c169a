package smi

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/roctap/roctap/internal/testbed"
)

// kernelNames maps a metric to the structure members that may hold it, in order of preference.
var kernelNames = map[Metric][]string{
	GFXBusy:             {"average_gfx_activity"},
	MemoryBusy:          {"average_umc_activity"},
	MultimediaBusy:      {"average_mm_activity"},
	VCNBusy:             {"vcn_activity", "xcp_stats.vcn_busy", "average_vcn_activity"},
	JPEGBusy:            {"jpeg_activity", "xcp_stats.jpeg_busy"},
	Power:               {"curr_socket_power", "current_socket_power", "average_socket_power"},
	GFXPower:            {"average_gfx_power"},
	Energy:              {"energy_accumulator"},
	JunctionTemperature: {"temperature_hotspot"},
	EdgeTemperature:     {"temperature_edge", "temperature_gfx"},
	MemoryTemperature:   {"temperature_mem"},
	SOCTemperature:      {"temperature_soc"},
	GFXClock:            {"current_gfxclk", "average_gfxclk_frequency"},
	MemoryClock:         {"current_uclk", "average_uclk_frequency"},
	SOCClock:            {"current_socclk", "average_socclk_frequency"},
	ThrottleStatus:      {"throttle_status"},
	PowerThrottle:       {"indep_throttle_status"},
	CurrentThrottle:     {"indep_throttle_status"},
	ThermalThrottle:     {"indep_throttle_status"},
	OtherThrottle:       {"indep_throttle_status"},
	FirmwareTicks:       {"accumulation_counter"},
	ProchotResidency:    {"prochot_residency_acc", "throttle_residency_prochot"},
	PowerResidency:      {"ppt_residency_acc", "throttle_residency_spl"},
	ThermalResidency:    {"socket_thm_residency_acc", "throttle_residency_thm_gfx"},
	RegulatorResidency:  {"vr_thm_residency_acc"},
	MemoryResidency:     {"hbm_thm_residency_acc"},
	PCIeWidth:           {"pcie_link_width"},
	PCIeSpeed:           {"pcie_link_speed"},
	PCIeBandwidth:       {"pcie_bandwidth_inst"},
	PCIeTraffic:         {"pcie_bandwidth_acc"},
	PCIeReplays:         {"pcie_replay_count_acc"},
	PCIeRecoveries:      {"pcie_l0_to_recov_count_acc"},
	XGMIWidth:           {"xgmi_link_width"},
	XGMISpeed:           {"xgmi_link_speed"},
	XGMIRead:            {"xgmi_read_data_acc"},
	XGMIWritten:         {"xgmi_write_data_acc"},
	PartitionGFXBusy:    {"xcp_stats.gfx_busy_inst"},
}

// isOmitted reports whether the layout of rev deliberately omits member.
func isOmitted(rev revision, member string) bool {
	switch member {
	case "average_gfx_activity", "average_mm_activity", "average_socket_power":
		return rev.format == 2
	case "average_gfxclk_frequency", "average_uclk_frequency", "average_socclk_frequency":
		return rev.format == 1
	case "throttle_status":
		return rev.format == 1 && rev.content >= 4
	}
	return false
}

// readKernelStructures returns the sizes and members of the kernel's structures, as a compiler lays them out.
func readKernelStructures(t *testing.T) (sizes map[revision]int, members map[revision]map[string]field) {
	t.Helper()
	content, err := os.ReadFile(testbed.RequireSharedPath(t, "reference/gpu_metrics_layouts.tsv"))
	if err != nil {
		t.Fatal(err)
	}
	sizes, members = map[revision]int{}, map[revision]map[string]field{}
	for line := range strings.Lines(string(content)) {
		if strings.HasPrefix(line, "#") || strings.HasPrefix(line, "revision") {
			continue
		}
		var (
			rev  revision
			size int
			name string
			f    field
		)
		line = strings.TrimSpace(line) + " 1x0" // for a member that does not repeat
		_, err := fmt.Sscanf(line, "%d.%d %d %s %d %d %d %dx%d",
			&rev.format, &rev.content, &size, &name, &f.offset, &f.width, &f.elementCount, &f.arrayCount, &f.stride)
		if err != nil {
			t.Fatalf("parse the layout row %q: %v", line, err)
		}
		if members[rev] == nil {
			sizes[rev], members[rev] = size, map[string]field{}
		}
		members[rev][name] = f
	}
	return sizes, members
}

func TestLayoutsMatchKernelStructures(t *testing.T) {
	sizes, members := readKernelStructures(t)
	if len(sizes) != len(layouts) {
		t.Errorf("there are %d layouts, expected one for each of %d revisions", len(layouts), len(sizes))
	}
	for rev, size := range sizes {
		var expected []field
		for metric := range NumMetrics {
			for _, name := range kernelNames[metric] {
				f, exists := members[rev][name]
				if !exists || isOmitted(rev, name) {
					continue
				}
				if f.metric = metric; name == "indep_throttle_status" {
					f.offset, f.width = f.offset+2*int(metric-PowerThrottle), 2
				}
				expected = append(expected, f)
			}
		}
		got := slices.SortedStableFunc(slices.Values(layouts[rev].fields), func(a, b field) int { return cmp.Compare(a.metric, b.metric) })
		if layouts[rev].size != size || !slices.Equal(got, expected) {
			t.Errorf("revision %v:\n     got %d %v\nexpected %d %v", rev, layouts[rev].size, got, size, expected)
		}
	}
}
