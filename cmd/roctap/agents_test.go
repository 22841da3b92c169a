package main

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"

	"github.com/roctap/roctap/internal/testbed"
)

func newServerSysroot(t *testing.T) string {
	t.Helper()
	archive, err := txtar.ParseFile("../../agents/testdata/server.txtar")
	if err != nil {
		t.Fatal(err)
	}
	root := t.TempDir()
	if err := txtar.Write(archive, root); err != nil {
		t.Fatal(err)
	}
	return root
}

func runAgents(t *testing.T, args ...string) (stdout, stderr string) {
	t.Helper()
	var stdoutBuffer, stderrBuffer strings.Builder
	if err := run(append([]string{"agents"}, args...), &stdoutBuffer, &stderrBuffer); err != nil {
		t.Fatal(err)
	}
	return stdoutBuffer.String(), stderrBuffer.String()
}

func TestAgentsTableListsCPUsAndGPUs(t *testing.T) {
	const expected = `CPU  NODE  NAME        LOGICAL CPUS
0    0     First CPU   0,2
1    1     Second CPU  1,3

GPU  NODE  PCI           ISA     BUSY  MHz   W    °C  GiB   NAME
0    3     0000:c1:00.0  gfx90a  97%   1700  281  -   32.0  Instinct MI210
1    9     0001:05:00.0  gfx942  -     -     -    -   -     Instinct MI300X OAM
2    10    0001:05:00.0  gfx942  -     -     -    -   -     Instinct MI300X OAM
`
	stdout, stderr := runAgents(t, "--sysroot", newServerSysroot(t))
	if diff := cmp.Diff(expected, stdout); diff != "" {
		t.Error(diff)
	}
	if expected := "roctap: no readings from 0001:05:00.0: GPU is suspended\n"; stderr != expected {
		t.Errorf("stderr is %q, expected %q", stderr, expected)
	}
}

func TestAgentsTableEscapesNames(t *testing.T) {
	root := newServerSysroot(t)
	name := "\x1b[2J\n" + strings.Repeat("x", 100)
	if err := os.WriteFile(filepath.Join(root, "sys/class/drm/card1/device/product_name"), []byte(name), 0o644); err != nil {
		t.Fatal(err)
	}
	stdout, _ := runAgents(t, "--sysroot", root, "--gpus", "1")
	expected := `1    9     0001:05:00.0  gfx942  -     -    -  -   -    \x1b[2J\nxxxxxxxxxxxxxx…`
	if !strings.HasSuffix(stdout, "\n"+expected+"\n") {
		t.Errorf("the table is\n%sexpected the last line\n%s", stdout, expected)
	}
}

func TestAgentsJSONListsSelectedGPUs(t *testing.T) {
	type agentJSON struct {
		Type       string
		GPUIndex   int    `json:"gpu_index"`
		PCIAddress string `json:"pci_address"`
		Suspended  bool
		Metrics    map[string]float64
	}
	stdout, _ := runAgents(t, "--json", "--sysroot", newServerSysroot(t), "--gpus", "C1:00.0,2")
	var got []agentJSON
	if err := json.Unmarshal([]byte(stdout), &got); err != nil {
		t.Fatal(err)
	}
	noMetrics := map[string]float64{}
	expected := []agentJSON{
		{"CPU", -1, "", false, noMetrics},
		{"CPU", -1, "", false, noMetrics},
		{"GPU", 0, "0000:c1:00.0", false, map[string]float64{
			"gfx_busy_percent": 97, "gfx_clock_mhz": 1700, "power_watts": 281, "vram_used_bytes": 32 << 30,
		}},
		{"GPU", 2, "0001:05:00.0", true, noMetrics},
	}
	if diff := cmp.Diff(expected, got); diff != "" {
		t.Error(diff)
	}
}

func TestAgentsTableShowsPartitionReadings(t *testing.T) {
	sysroot := testbed.NewSysroot(t, testbed.Machine{GPUs: 1, MI300: true})
	sysroot.SplitGPU(t, testbed.Die{BusyPercent: 90, MHz: 2100}, testbed.Die{BusyPercent: 10, MHz: 500})
	for selection, expected := range map[string]string{"0": "gfx942  90%   2100  210", "1": "gfx942  10%   500  210"} {
		if stdout, _ := runAgents(t, "--sysroot", sysroot.Dir, "--gpus", selection); !strings.Contains(stdout, expected) {
			t.Errorf("--gpus %s does not print %q:\n%s", selection, expected, stdout)
		}
	}
}

// The expected values are those of the capture's text files, and of its table as Python's struct module unpacks it.
// It has no amdgpu.ids and no product_name, so the name is unknown.
func TestAgentsTableOfMI350XCapture(t *testing.T) {
	const expected = `
GPU  NODE  PCI           ISA     BUSY  MHz  W    °C  GiB  NAME
0    1     0000:83:00.0  gfx950  0%    54   253  53  0.3  unknown
`
	stdout, stderr := runAgents(t, "--sysroot", testbed.RequireSharedPath(t, "data/machines/mi350x-vf"))
	if !strings.HasSuffix(stdout, expected) || stderr != "" {
		t.Errorf("the output is\n%s%sexpected the suffix%s", stdout, stderr, expected)
	}
}

func TestAgentsRejectsInvalidArguments(t *testing.T) {
	for arg, expected := range map[string]string{
		"--gpus=7":         "--gpus: no GPU 7",
		"--sysroot=absent": "sysroot absent: no such file",
		"stray":            `unexpected argument "stray"`,
	} {
		err := run([]string{"agents", "--sysroot", t.TempDir(), arg}, io.Discard, io.Discard)
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s fails with %v, expected %q", arg, err, expected)
		}
	}
}
