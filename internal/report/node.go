package report

import (
	"fmt"
	"slices"
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
)

// direction is a dense array index for an [event.Direction].
type direction uint8

const (
	toDevice direction = iota
	toHost
	onDevice
	onHost
	fromFile
	toFile
	unknownDirection
	numDirections
)

func listDirections() [numDirections]event.Direction {
	return [...]event.Direction{
		event.HostToDevice, event.DeviceToHost, event.DeviceToDevice, event.HostToHost,
		event.FileToDevice, event.DeviceToFile, event.DirectionUnknown,
	}
}

func classifyDirection(call *event.Call) direction {
	directions := listDirections()
	return direction(slices.Index(directions[:], call.Direction()))
}

func (d direction) String() string { return listDirections()[d].String() }

// node is the state of one machine, across all streams that were recorded on it.
type node struct {
	host, machineID    string
	agents             agents.List
	gpus               []*gpu
	links              []*link
	linksByKey         map[linkKey]*link
	maxDuration        time.Duration // the duration of its longest stream
	maxCPUMHz          float64       // the highest clock or limit of any CPU
	cpuFrequencyLimits map[int]*gauge
}

// linkKey identifies a link in one word, for fast lookup: the direction, and each GPU's id plus one.
type linkKey uint64

// link accumulates the copies between two endpoints. src or dst is nil if that endpoint is not a known GPU.
type link struct {
	direction direction
	src, dst  *gpu
	capacity  float64 // in bytes per second; zero if unknown
	CopyTotals
	transfers      transferTotals
	transferUnions map[*transferSum]*intervalUnion // of the current stream, for each sum in transfers
}

func (n *node) addAgents(newAgents agents.List) {
	for _, agent := range newAgents {
		if _, found := n.agents.ByID(agent.ID); found {
			continue
		}
		if n.agents = append(n.agents, agent); agent.Type != agents.GPU {
			continue
		}
		g := &gpu{node: n, agent: agent}
		n.gpus, g.device = append(n.gpus, g), g
		if agent.PCIAddress != "" {
			g.device = n.gpus[slices.IndexFunc(n.gpus, func(candidate *gpu) bool { return candidate.agent.PCIAddress == agent.PCIAddress })]
		}
	}
}

func (n *node) findGPU(id event.Maybe[agents.ID]) *gpu {
	for _, g := range n.gpus {
		if id == event.Known(g.agent.ID) {
			return g
		}
	}
	return nil
}

// resolveLink returns the link of call, and creates it on first use.
func (n *node) resolveLink(call *event.Call) *link {
	encodeEndpoint := func(gpu event.Maybe[agents.ID]) linkKey {
		if !gpu.Known {
			return 0
		}
		return linkKey(gpu.Value) + 1
	}
	d := classifyDirection(call)
	key := linkKey(d) | encodeEndpoint(call.Src.GPU)<<8 | encodeEndpoint(call.Dst.GPU)<<36
	l := n.linksByKey[key]
	if l == nil {
		l = &link{direction: d, src: n.findGPU(call.Src.GPU), dst: n.findGPU(call.Dst.GPU), transferUnions: map[*transferSum]*intervalUnion{}}
		l.capacity = n.lookupCapacity(l)
		n.linksByKey[key], n.links = l, append(n.links, l)
	}
	return l
}

// lookupCapacity returns the one-way bandwidth of l from the KFD topology in bytes per second, or zero if unknown.
func (n *node) lookupCapacity(l *link) float64 {
	srcGPU, dstGPU := l.src, l.dst
	switch {
	case l.direction == toDevice:
		srcGPU, dstGPU = dstGPU, nil
	case l.direction == toHost, l.direction == onDevice && dstGPU != nil:
	default:
		return 0
	}
	if srcGPU == nil {
		return 0
	}
	for _, properties := range slices.Concat(srcGPU.agent.Links, srcGPU.agent.PeerLinks) {
		remoteAgent, _ := n.agents.ByID(agents.ID(properties["node_to"]))
		if dstGPU == nil && remoteAgent.Type == agents.CPU || dstGPU != nil && remoteAgent.Type == agents.GPU && remoteAgent.ID == dstGPU.agent.ID {
			return float64(properties["max_bandwidth"]) * 1e6
		}
	}
	return 0
}

// hasUnknownGPU reports whether an endpoint of l is device memory of an unknown GPU.
func (l *link) hasUnknownGPU() bool {
	return l.src == nil && (l.direction == toHost || l.direction == onDevice || l.direction == toFile) ||
		l.dst == nil && (l.direction == toDevice || l.direction == onDevice || l.direction == fromFile)
}

// Link is the summary of the copies from one endpoint to another.
type Link struct {
	Host string `json:"host"`
	From string `json:"from"` // "host", "GPU 0", "some GPU", "file" or "unknown"
	To   string `json:"to"`
	CopyTotals
	Bandwidth *Bandwidth `json:"bandwidth,omitempty"`
	Capacity  float64    `json:"capacity_bytes_per_second,omitzero"`

	IsWithinGPU bool `json:"-"` // From and To are the same known GPU
}

// summarize returns the summary of l, whose copies with their resolved cost are totals.
func (l *link) summarize(host string, totals CopyTotals) Link {
	formatEndpoint := func(g *gpu, hostDirection, fileDirection direction) string {
		switch {
		case g != nil:
			return g.formatName()
		case l.direction == unknownDirection:
			return "unknown"
		case l.direction == hostDirection || l.direction == onHost:
			return "host"
		case l.direction == fileDirection:
			return "file"
		}
		return "some GPU"
	}
	return Link{
		Host: host, From: formatEndpoint(l.src, toDevice, fromFile), To: formatEndpoint(l.dst, toHost, toFile), CopyTotals: totals,
		Bandwidth: l.transfers.computeBandwidth(), Capacity: l.capacity, IsWithinGPU: l.src != nil && l.src == l.dst,
	}
}

func (g *gpu) formatName() string { return fmt.Sprint("GPU ", g.agent.GPUIndex) }
