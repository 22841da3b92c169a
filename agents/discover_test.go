package agents

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"

	"github.com/roctap/roctap/internal/testbed"
)

const nodesDir = "sys/class/kfd/kfd/topology/nodes/"

// newServerSysroot extracts testdata/server.txtar and then the txtar archive overlay, and returns the directory.
func newServerSysroot(t *testing.T, overlay string) string {
	t.Helper()
	archive, err := txtar.ParseFile("testdata/server.txtar")
	if err != nil {
		t.Fatal(err)
	}
	root := t.TempDir()
	for _, file := range append(archive.Files, txtar.Parse([]byte(overlay)).Files...) {
		testbed.WriteFiles(t, root, map[string]string{file.Name: string(file.Data)})
	}
	return root
}

func mustDiscover(t *testing.T, sysroot string) List {
	t.Helper()
	agentList, err := Discover(sysroot)
	if err != nil {
		t.Fatal(err)
	}
	return agentList
}

// formatSummary formats the id, logical id, index within the type, GPU index, names, address, card and CPUs of a.
func formatSummary(a Agent) string {
	return fmt.Sprintf("%s %d %d %d %d %s|%s|%s|%s %v",
		a.Type, a.ID, a.LogicalNodeID, a.LogicalNodeTypeID, a.GPUIndex, a.Name, a.ProductName, a.PCIAddress, a.Card, a.CPUs)
}

func assertSummaries(t *testing.T, agentList List, expected ...string) {
	t.Helper()
	var got []string
	for _, agent := range agentList {
		got = append(got, formatSummary(agent))
	}
	if diff := cmp.Diff(expected, got); diff != "" {
		t.Errorf("the agents differ (-expected +got):\n%s", diff)
	}
}

func TestDiscoverNumbersAgents(t *testing.T) {
	assertSummaries(t, mustDiscover(t, newServerSysroot(t, "")),
		"CPU 0 0 0 -1 First CPU|First CPU|| [0 2]",
		"CPU 1 1 1 -1 Second CPU|Second CPU|| [1 3]",
		"GPU 3 3 0 0 gfx90a|AMD Instinct MI210|0000:c1:00.0|card2 []",
		"GPU 9 4 1 1 gfx942|AMD Instinct MI300X OAM|0001:05:00.0|card1 []",
		"GPU 10 5 2 2 gfx942|AMD Instinct MI300X OAM|0001:05:00.0|card1 []")
}

func TestDiscoverReadsAllGPUFields(t *testing.T) {
	expected := Agent{
		Type: GPU, ID: 3, NodeID: 3, LogicalNodeID: 3, DeviceID: 0x740f, GPUID: 4660,
		Name: "gfx90a", ModelName: "aldebaran", VendorName: "AMD", ProductName: "AMD Instinct MI210",
		PCIAddress: "0000:c1:00.0", Card: "card2",
		Properties: map[string]uint64{
			"simd_count": 416, "gfx_target_version": 90010, "device_id": 29711, "domain": 0, "location_id": 49408,
			"drm_render_minor": 128, "hive_id": 1<<64 - 2,
		},
		MemoryBanks: []MemoryBank{{"size_in_bytes": 64 << 30}},
		Links:       []Link{{"type": 2, "node_to": 1}},
		PeerLinks:   []Link{{"type": 2, "node_to": 0}},
	}
	if diff := cmp.Diff(expected, mustDiscover(t, newServerSysroot(t, ""))[2]); diff != "" {
		t.Errorf("the agents differ (-expected +got):\n%s", diff)
	}
}

func TestDiscoverDistinguishesVirtualFunctionFromPartition(t *testing.T) {
	root := newServerSysroot(t, "-- sys/class/drm/card0/device/uevent --\nDRIVER=amdgpu\nPCI_SLOT_NAME=0001:05:00.1\n")
	assertSummaries(t, mustDiscover(t, root)[4:], "GPU 10 5 2 2 gfx942|unknown|0001:05:00.1|card0 []")
}

func TestIsHiddenMatchesDeviceCgroupError(t *testing.T) {
	if !isHidden(&os.PathError{Op: "read", Err: syscall.EPERM}) || isHidden(&os.PathError{Op: "read", Err: syscall.EIO}) {
		t.Error("EPERM must hide a node, and EIO must not")
	}
}

func TestDiscoverWithoutKFD(t *testing.T) {
	root := newServerSysroot(t, "")
	if err := os.RemoveAll(filepath.Join(root, "sys/class/kfd")); err != nil {
		t.Fatal(err)
	}
	assertSummaries(t, mustDiscover(t, root), "CPU 0 0 0 -1 First CPU|First CPU|| [0 1 2 3]")
	assertSummaries(t, mustDiscover(t, t.TempDir()), "CPU 0 0 0 -1 unknown|unknown|| []")
}

func TestDiscoverWithoutCPUNode(t *testing.T) {
	root := newServerSysroot(t, "-- "+nodesDir+"0/properties --\n-- "+nodesDir+"1/properties --\n")
	assertSummaries(t, mustDiscover(t, root).OfType(CPU), "CPU 11 4 0 -1 First CPU|First CPU|| [0 1 2 3]")
}

func TestDiscoverFindsHostCPU(t *testing.T) {
	if cpu, ok := mustDiscover(t, "").ByIndex(CPU, 0); !ok || cpu.Name == unknownName || len(cpu.CPUs) == 0 {
		t.Errorf("the first CPU agent is %+v, expected the values of the capture", cpu)
	}
}

func TestDiscoverIgnoresPropertyPadding(t *testing.T) {
	paddedSysroot := newServerSysroot(t, "-- "+nodesDir+"1/properties --\ncpu_cores_count 2\r\n\r\ncpu_core_id_base 16\r\n\x00\x00")
	if diff := cmp.Diff(mustDiscover(t, newServerSysroot(t, "")), mustDiscover(t, paddedSysroot)); diff != "" {
		t.Errorf("the agents differ (-expected +got):\n%s", diff)
	}
}

func TestDiscoverRejectsInvalidSysroot(t *testing.T) {
	for sysroot, expected := range map[string]string{
		"testdata/absent":       "sysroot testdata/absent: no such file",
		"testdata/server.txtar": "not a directory",
		newServerSysroot(t, "-- "+nodesDir+"3/properties --\nsimd_count many\n"): `3/properties: "simd_count many" is not a name and a number`,
	} {
		if _, err := Discover(sysroot); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("Discover returned %v, expected %q", err, expected)
		}
	}
}

func TestListJSONRoundTrip(t *testing.T) {
	for _, expected := range []List{mustDiscover(t, newServerSysroot(t, "")), mustDiscover(t, t.TempDir())} {
		encoded, err := json.Marshal(expected)
		if err != nil {
			t.Fatal(err)
		}
		var got List
		if err := json.Unmarshal(encoded, &got); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(expected, got); diff != "" {
			t.Errorf("the agents differ (-expected +got):\n%s", diff)
		}
	}
}

func TestDiscoverMatchesCaptures(t *testing.T) {
	type agentCounts struct {
		CPUs, GPUs, Devices int
		Last                string
	}
	for machine, expected := range map[string]agentCounts{
		"mi210-x8":         {2, 8, 8, "GPU 9 9 7 7 gfx90a|unknown|0000:a3:00.0| []"},
		"mi300x-x8-cpx":    {2, 63, 8, "GPU 64 64 62 62 gfx942|unknown|0000:e5:00.0| []"},
		"vega10-2018":      {1, 1, 1, "GPU 1 1 0 0 unknown|unknown|0000:19:00.0| []"},
		"phoenix":          {1, 1, 1, "GPU 1 1 0 0 gfx1103|unknown|0000:64:00.0|card1 []"},
		"strixpoint":       {1, 1, 1, "GPU 1 1 0 0 gfx1150|unknown|0000:c1:00.0|card1 []"},
		"hd7870":           {1, 0, 0, "CPU 0 0 0 -1 unknown|unknown|| []"},
		"cpu-xeon-e5-2680": {1, 0, 0, "CPU 0 0 0 -1 Intel(R) Xeon(R) CPU E5-2680 0 @ 2.70GHz|Intel(R) Xeon(R) CPU E5-2680 0 @ 2.70GHz|| [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15]"},
	} {
		t.Run(machine, func(t *testing.T) {
			agentList := mustDiscover(t, testbed.RequireSharedPath(t, "data/machines/"+machine))
			addresses := make(map[string]bool)
			for _, gpu := range agentList.OfType(GPU) {
				addresses[gpu.PCIAddress] = true
			}
			got := agentCounts{len(agentList.OfType(CPU)), len(agentList.OfType(GPU)), len(addresses), formatSummary(agentList[len(agentList)-1])}
			if diff := cmp.Diff(expected, got); diff != "" {
				t.Errorf("the agents differ (-expected +got):\n%s", diff)
			}
		})
	}
}

// The expected values are in the capture's properties, gpu_id and uevent files. It has no CPU node.
func TestDiscoverMatchesMI350XCapture(t *testing.T) {
	agentList := mustDiscover(t, testbed.RequireSharedPath(t, "data/machines/mi350x-vf"))
	assertSummaries(t, agentList, "GPU 1 0 0 0 gfx950|unknown|0000:83:00.0|card1 []", "CPU 2 1 0 -1 unknown|unknown|| []")
	gpu := agentList[0]
	if gpu.DeviceID != 0x75b0 || gpu.GPUID != 29921 || gpu.Properties["num_xcc"] != 8 ||
		len(gpu.MemoryBanks) != 1 || gpu.MemoryBanks[0]["size_in_bytes"] != 308902100992 {
		t.Errorf("the GPU is %+v, expected the properties of an MI350X virtual function", gpu)
	}
}
