package transfer

import (
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/procmem"
)

const (
	refreshInterval = 500 * time.Millisecond
	// minMappedBytes is less than any use of a GPU maps, and more than ROCm 6 maps from the first GPU for internal use.
	minMappedBytes = 1 << 20
)

// ListRenderNodes returns the minors of the render nodes that process pid has open, and of those from which it has
// mapped at least [minMappedBytes]. Both are empty if the process has exited.
func ListRenderNodes(pid int) (openMinors, mappedMinors []int) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return nil, nil
	}
	files, _ := process.FileDescriptorTargets()
	mappings, _ := procmem.ReadMappings(pid)
	for _, file := range files {
		if minor, ok := parseRenderMinor(file); ok {
			openMinors = append(openMinors, minor)
		}
	}
	mappedBytesByMinor := map[int]uintptr{}
	for _, mapping := range mappings {
		if minor, ok := parseRenderMinor(mapping.Pathname); ok {
			mappedBytesByMinor[minor] += mapping.EndAddr - mapping.StartAddr
		}
	}
	for minor, size := range mappedBytesByMinor {
		if size >= minMappedBytes {
			mappedMinors = append(mappedMinors, minor)
		}
	}
	return openMinors, mappedMinors
}

func parseRenderMinor(file string) (_ int, ok bool) {
	digits, hasPrefix := strings.CutPrefix(path.Base(strings.TrimSuffix(file, " (deleted)")), "renderD")
	if !hasPrefix {
		return 0, false
	}
	minor, err := strconv.Atoi(digits)
	return minor, err == nil
}

type optionalGPU = event.Maybe[agents.ID]

// processGPUs is the GPUs that one process can use, with its runtime's node numbers for them.
type processGPUs struct {
	agents          agents.List
	byMinor         map[uint16]optionalGPU
	listRenderNodes func(event.Time) (openMinors, mappedMinors []int)
	lastRefreshTime event.Time

	// nodes is indexed by the runtime's node number. It has the CPUs, and the GPUs that the process could open. It is
	// empty until the first successful refresh.
	nodes         []optionalGPU
	inferredNodes map[uint16]optionalGPU // like nodes, but from copies, for a process that exits before a refresh
	openGPUs      []agents.ID            // all of the machine's until the first successful refresh
	usedGPUs      []agents.ID            // those on which it has had memory

	isUseConfirmed bool // a copy has had an endpoint on a GPU in usedGPUs
}

// refreshRenderNodes rereads the render nodes of the process, unless it did so within refreshInterval before now, or
// the result cannot change.
func (g *processGPUs) refreshRenderNodes(now event.Time) {
	if now.Sub(g.lastRefreshTime) < refreshInterval || len(g.nodes) > 0 && (len(g.openGPUs) == 1 || len(g.usedGPUs) > 1) {
		return
	}
	g.lastRefreshTime = now
	openMinors, mappedMinors := g.listRenderNodes(now)
	if len(mappedMinors) == 0 {
		return
	}
	for _, minor := range mappedMinors {
		g.markUsed(g.byMinor[uint16(minor)])
	}
	// The runtime opens all of its render nodes before the first copy, and closes them when the process exits.
	if len(g.nodes) > 0 || slices.ContainsFunc(mappedMinors, func(minor int) bool { return !slices.Contains(openMinors, minor) }) {
		return
	}
	g.nodes, g.openGPUs = NumberNodes(g.agents, openMinors), nil
	for _, gpu := range g.nodes {
		if gpu.Known {
			g.openGPUs = append(g.openGPUs, gpu.Value)
		}
	}
}

// NumberNodes returns allAgents as the runtime of a process numbers them, if it has the render nodes with openMinors open. A
// CPU's element is unknown.
func NumberNodes(allAgents agents.List, openMinors []int) (nodes []event.Maybe[agents.ID]) {
	for _, agent := range allAgents {
		if agent.Type == agents.CPU {
			nodes = append(nodes, optionalGPU{})
		} else if slices.Contains(openMinors, int(agent.Properties["drm_render_minor"])) {
			nodes = append(nodes, event.Known(agent.ID))
		}
	}
	return nodes
}

func (g *processGPUs) markUsed(gpu optionalGPU) {
	if gpu.Known && !slices.Contains(g.usedGPUs, gpu.Value) {
		g.usedGPUs = append(g.usedGPUs, gpu.Value)
	}
}

// confirmUse records that a copy had an endpoint on gpu, if that is known.
func (g *processGPUs) confirmUse(gpu optionalGPU) {
	g.markUsed(gpu)
	g.isUseConfirmed = g.isUseConfirmed || gpu.Known
}

// isOnlyFirstMapped reports whether mappings of the first of several render nodes are all the evidence of use.
func (g *processGPUs) isOnlyFirstMapped() bool {
	return !g.isUseConfirmed && len(g.openGPUs) > 1 && slices.Equal(g.usedGPUs, g.openGPUs[:1])
}

// lookupNode returns the GPU with the runtime's number node.
func (g *processGPUs) lookupNode(node uint16) optionalGPU {
	if int(node) < len(g.nodes) {
		return g.nodes[node]
	}
	return g.inferredNodes[node]
}

// getOnlyOpenGPU returns the GPU of a process that cannot use any other.
func (g *processGPUs) getOnlyOpenGPU() optionalGPU {
	if len(g.openGPUs) != 1 {
		return optionalGPU{}
	}
	return event.Known(g.openGPUs[0])
}

// getOnlyUsedGPU returns the one GPU on which the process has had memory.
func (g *processGPUs) getOnlyUsedGPU() optionalGPU {
	if len(g.nodes) == 0 || len(g.usedGPUs) != 1 {
		return optionalGPU{}
	}
	return event.Known(g.usedGPUs[0])
}
