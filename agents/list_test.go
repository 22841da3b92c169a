package agents

import (
	"slices"
	"strings"
	"testing"
)

func TestListFindsAgentsByIDAndIndex(t *testing.T) {
	agentList := mustDiscover(t, newServerSysroot(t, ""))
	const none = -1
	getNodeID := func(agent Agent, found bool) int {
		if !found {
			return none
		}
		return agent.NodeID
	}
	for name, test := range map[string]struct{ got, expected int }{
		"id":             {getNodeID(agentList.ByID(9)), 9},
		"hidden id":      {getNodeID(agentList.ByID(4)), none},
		"CPU index":      {getNodeID(agentList.ByIndex(CPU, 1)), 1},
		"GPU index":      {getNodeID(agentList.ByIndex(GPU, 1)), 9},
		"index too high": {getNodeID(agentList.ByIndex(CPU, 2)), none},
	} {
		if test.got != test.expected {
			t.Errorf("%s: the lookup returned node %d, expected %d", name, test.got, test.expected)
		}
	}
}

func TestSelectGPUs(t *testing.T) {
	agentList := mustDiscover(t, newServerSysroot(t, ""))
	for selection, expected := range map[string][]int{
		"":                 {0, 1, 2},
		" All\n":           {0, 1, 2},
		"none":             nil,
		"2, 0,0":           {0, 2},
		"1 - 2":            {1, 2},
		"0000:c1:00.0":     {0},
		"00000000:C1:00.0": {0},
		"c1:0":             {0},
		"1:5:0.0":          {1, 2},
		"0001:05:00.1":     {2},
		"c1:00.0 2":        {0, 2},
	} {
		gpus, err := agentList.SelectGPUs(selection)
		var got []int
		for _, gpu := range gpus {
			got = append(got, gpu.GPUIndex)
		}
		if err != nil || !slices.Equal(got, expected) {
			t.Errorf("SelectGPUs(%q) = %v, %v; expected %v", selection, got, err, expected)
		}
	}
}

func TestSelectGPUsErrorMessages(t *testing.T) {
	agentList := mustDiscover(t, newServerSysroot(t, ""))
	for selection, expected := range map[string]string{
		"1-3":     "no GPU 3: the machine has 3",
		",":       `"," names no GPU`,
		"2-1":     "is descending",
		"gpu0":    `expected all, none, or GPU indices and PCI addresses: "gpu0"`,
		"05:00.0": "no GPU at 0000:05:00.0",
		"0:0.0":   "no GPU at 0000:00:00.0",
		"c1:20.0": `"c1:20.0" is not a PCI address`,
		"c1:00.8": `"c1:00.8" is not a PCI address`,
	} {
		if _, err := agentList.SelectGPUs(selection); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("SelectGPUs(%q) fails with %v, expected %q", selection, err, expected)
		}
	}
}

func FuzzPCIAddress(f *testing.F) {
	f.Add("0001:C1:1f.7")
	f.Fuzz(func(t *testing.T, text string) {
		address, err := parsePCIAddress(text)
		if err != nil {
			return
		}
		if reparsedAddress, err := parsePCIAddress(address.String()); err != nil || reparsedAddress != address {
			t.Errorf("%q is %v, but after formatting and parsing is %v, %v; expected the same address", text, address, reparsedAddress, err)
		}
	})
}
