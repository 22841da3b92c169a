package agents

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Discover lists the agents of the machine whose /sys and /proc are under sysroot; "" means "/".
// It omits nodes that a device cgroup hides. The list always has a CPU, even without KFD.
// None of its reads resumes a suspended GPU.
func Discover(sysroot string) (List, error) {
	sysroot = cmp.Or(sysroot, "/")
	if _, err := os.Stat(sysroot + "/."); err != nil {
		return nil, fmt.Errorf("sysroot %s: %w", sysroot, errors.Unwrap(err))
	}
	agentList, err := readTopology(filepath.Join(sysroot, "sys/class/kfd/kfd/topology/nodes"))
	if err != nil {
		return nil, fmt.Errorf("read KFD topology: %w", err)
	}
	if len(agentList.OfType(CPU)) == 0 {
		agentList = append(agentList, newFallbackCPU(agentList))
	}
	describeCPUs(sysroot, agentList)
	describeGPUs(sysroot, agentList)
	return agentList, nil
}

// newFallbackCPU returns an agent, numbered after gpus, for all the CPUs of a machine for which KFD lists no CPU node.
func newFallbackCPU(gpus List) Agent {
	cpu := Agent{Type: CPU, GPUIndex: -1, Properties: map[string]uint64{}}
	for _, gpu := range gpus {
		cpu.ID, cpu.NodeID, cpu.LogicalNodeID = gpu.ID+1, gpu.NodeID+1, gpu.LogicalNodeID+1
	}
	return cpu
}

func readTopology(dir string) (List, error) {
	nodes, err := readTopologyEntries(dir)
	if err != nil {
		return nil, err
	}
	var agentList List
	countByType := make(map[Type]int)
	for logicalID, node := range nodes {
		agent := Agent{
			ID: ID(node.number), NodeID: node.number, LogicalNodeID: logicalID, GPUIndex: -1,
			DeviceID: uint16(node.properties["device_id"]), Properties: node.properties,
		}
		switch {
		case node.properties["cpu_cores_count"] > 0:
			agent.Type = CPU
		case node.properties["simd_count"] > 0:
			agent.Type, agent.GPUIndex = GPU, countByType[GPU]
		default:
			continue // a memory-only node, which still consumes a logical id
		}
		agent.LogicalNodeTypeID = countByType[agent.Type]
		countByType[agent.Type]++
		if err := agent.readDetails(node.dir); err != nil {
			return nil, err
		}
		agentList = append(agentList, agent)
	}
	return agentList, nil
}

func (a *Agent) readDetails(dir string) error {
	a.ModelName = readText(dir, "name")
	if gpuID, err := strconv.ParseUint(readText(dir, "gpu_id"), 10, 32); err == nil {
		a.GPUID = uint32(gpuID)
	}
	var banksErr, linksErr, peersErr error
	a.MemoryBanks, banksErr = readSubentries[MemoryBank](dir, "mem_banks")
	a.Links, linksErr = readSubentries[Link](dir, "io_links")
	a.PeerLinks, peersErr = readSubentries[Link](dir, "p2p_links")
	return errors.Join(banksErr, linksErr, peersErr)
}

// readSubentries returns the properties of each entry in the subdirectory of nodeDir.
func readSubentries[P ~map[string]uint64](nodeDir, subdirectory string) ([]P, error) {
	entries, err := readTopologyEntries(filepath.Join(nodeDir, subdirectory))
	var subentries []P
	for _, entry := range entries {
		subentries = append(subentries, entry.properties)
	}
	return subentries, err
}

// topologyEntry is a numbered directory with a properties file: a node, a link or a memory bank.
type topologyEntry struct {
	number     int
	dir        string
	properties map[string]uint64
}

// readTopologyEntries returns the entries of dir that are visible to the caller, in numeric order.
func readTopologyEntries(dir string) ([]topologyEntry, error) {
	children, err := os.ReadDir(dir)
	if err != nil && !isHidden(err) {
		return nil, err
	}
	var entries []topologyEntry
	for _, child := range children {
		number, err := strconv.ParseUint(child.Name(), 10, 31)
		if err != nil {
			continue
		}
		childDir := filepath.Join(dir, child.Name())
		properties, err := readProperties(filepath.Join(childDir, "properties"))
		if err != nil && !isHidden(err) {
			return nil, err
		}
		if len(properties) > 0 {
			entries = append(entries, topologyEntry{int(number), childDir, properties})
		}
	}
	slices.SortFunc(entries, func(a, b topologyEntry) int { return cmp.Compare(a.number, b.number) })
	return entries, nil
}

// isHidden reports whether err means that a file is absent or inaccessible. KFD returns EPERM for a GPU outside the
// reader's device cgroup.
func isHidden(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)
}

func readProperties(path string) (map[string]uint64, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	properties := make(map[string]uint64)
	for line := range strings.Lines(trimPadding(string(content))) {
		lineFields := strings.Fields(line)
		if len(lineFields) == 0 {
			continue
		}
		value, err := strconv.ParseUint(lineFields[len(lineFields)-1], 10, 64)
		if err != nil || len(lineFields) != 2 {
			return nil, fmt.Errorf("%s: %.60q is not a name and a number", path, trimPadding(line))
		}
		properties[lineFields[0]] = value
	}
	return properties, nil
}

// readText returns the trimmed content of the optional file with the elements path, or "" if it cannot be read.
func readText(path ...string) string {
	content, _ := os.ReadFile(filepath.Join(path...))
	return trimPadding(string(content))
}

// trimPadding trims white space from text, and the NULs that often pad a copy of a sysfs file to the size that stat
// reports.
func trimPadding(text string) string { return strings.Trim(text, " \t\r\n\x00") }
