package agents

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/internal/textfmt"
)

// describeCPUs sets the names and the logical CPUs of the CPU agents in agentList, from the files under sysroot.
func describeCPUs(sysroot string, agentList List) {
	processors := readProcessors(sysroot)
	isOnlyCPUAgent := len(agentList.OfType(CPU)) == 1
	for i := range agentList {
		agent := &agentList[i]
		if agent.Type != CPU {
			continue
		}
		// KFD creates one node per NUMA node, and reports only the APIC id of its first CPU.
		apicID := strconv.FormatUint(agent.Properties["cpu_core_id_base"], 10)
		firstIndex := slices.IndexFunc(processors, func(p procfs.CPUInfo) bool { return isOnlyCPUAgent || p.APICID == apicID })
		if firstIndex >= 0 {
			agent.Name = processors[firstIndex].ModelName
		}
		agent.Name = cmp.Or(agent.Name, unknownName)
		agent.ProductName, agent.VendorName = agent.Name, string(CPU)
		if isOnlyCPUAgent {
			for _, processor := range processors {
				agent.CPUs = append(agent.CPUs, int(processor.Processor))
			}
		} else if firstIndex >= 0 {
			agent.CPUs = findNUMASiblings(sysroot, int(processors[firstIndex].Processor))
		}
	}
}

// readProcessors parses proc/cpuinfo under sysroot. It returns nil on error; the agents then lack only their names and
// CPUs.
func readProcessors(sysroot string) []procfs.CPUInfo {
	proc, err := procfs.NewFS(filepath.Join(sysroot, "proc"))
	if err != nil {
		return nil
	}
	processors, _ := proc.CPUInfo()
	return processors
}

// findNUMASiblings returns the logical CPUs of the NUMA node that contains cpu, or nil if sysroot has no such node.
func findNUMASiblings(sysroot string, cpu int) []int {
	dir := filepath.Join(sysroot, "sys/devices/system/node")
	nodes, _ := os.ReadDir(dir)
	for _, node := range nodes {
		if cpus, _ := textfmt.ParseRangeList(readText(dir, node.Name(), "cpulist")); slices.Contains(cpus, cpu) {
			return cpus
		}
	}
	return nil
}
