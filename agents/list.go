package agents

import (
	"fmt"
	"slices"
	"strings"

	"github.com/roctap/roctap/internal/textfmt"
)

// List is a set of agents in the order of their ids.
type List []Agent

// OfType returns the agents of type t.
func (l List) OfType(t Type) List {
	return l.filterAgents(func(a Agent) bool { return a.Type == t })
}

// ByID returns the agent with the given id, and whether there is one.
func (l List) ByID(id ID) (Agent, bool) {
	return l.findAgent(func(a Agent) bool { return a.ID == id })
}

// ByIndex returns the agent at index among those of type t, and whether there is one.
func (l List) ByIndex(t Type, index int) (Agent, bool) {
	return l.findAgent(func(a Agent) bool { return a.Type == t && a.LogicalNodeTypeID == index })
}

// findByPCIAddress returns the GPU at the PCI address text, or all its partitions. The address is case-insensitive and
// may omit its domain, its function and leading zeros. ROCm's tools show a partition's index as its function, and such
// an address matches only that partition.
func (l List) findByPCIAddress(text string) (List, error) {
	address, err := parsePCIAddress(text)
	if err != nil {
		return nil, err
	}
	canonicalAddress := address.String()
	matchingGPUs := l.filterAgents(func(a Agent) bool {
		return a.Type == GPU && (a.PCIAddress == canonicalAddress || getNodeAddress(a.Properties) == address)
	})
	if len(matchingGPUs) == 0 {
		return nil, fmt.Errorf("no GPU at %s", canonicalAddress)
	}
	return matchingGPUs, nil
}

// SelectGPUs returns the GPUs that selection specifies: "all", "none", or a list of indices, ranges and
// PCI addresses such as "0,2-3,c1:00.0". An empty selection means all.
func (l List) SelectGPUs(selection string) (List, error) {
	gpus := l.OfType(GPU)
	switch strings.ToLower(strings.TrimSpace(selection)) {
	case "", "all":
		return gpus, nil
	case "none":
		return nil, nil
	}
	items := textfmt.SplitRangeList(selection)
	if len(items) == 0 {
		return nil, fmt.Errorf("%.40q names no GPU; expected all, none, or GPU indices and PCI addresses", selection)
	}
	isSelected := make(map[ID]bool)
	var indexItems []string
	for _, item := range items {
		if !strings.Contains(item, ":") {
			indexItems = append(indexItems, item)
			continue
		}
		partitions, err := gpus.findByPCIAddress(item)
		if err != nil {
			return nil, err
		}
		for _, gpu := range partitions {
			isSelected[gpu.ID] = true
		}
	}
	indices, err := textfmt.ParseRangeList(strings.Join(indexItems, ","))
	if err != nil {
		return nil, fmt.Errorf("expected all, none, or GPU indices and PCI addresses: %w", err)
	}
	for _, index := range indices {
		gpu, ok := gpus.ByIndex(GPU, index)
		if !ok {
			return nil, fmt.Errorf("no GPU %d: the machine has %d, numbered from 0", index, len(gpus))
		}
		isSelected[gpu.ID] = true
	}
	return gpus.filterAgents(func(a Agent) bool { return isSelected[a.ID] }), nil
}

func (l List) findAgent(match func(Agent) bool) (Agent, bool) {
	if i := slices.IndexFunc(l, match); i >= 0 {
		return l[i], true
	}
	return Agent{}, false
}

func (l List) filterAgents(match func(Agent) bool) List {
	return slices.DeleteFunc(slices.Clone(l), func(a Agent) bool { return !match(a) })
}
