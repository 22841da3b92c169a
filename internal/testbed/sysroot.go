package testbed

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
)

// Machine describes a simulated machine. Its values are plausible for the architecture, but not captured from hardware.
type Machine struct {
	GPUs     int  // at most 15
	MI300    bool // gfx942, which ROCm 5.2 does not support and which has no arrays; otherwise gfx90a
	PCIeOnly bool // no XGMI links between the GPUs
	SmallBAR bool // the CPU cannot access VRAM
}

// GPU holds the identifiers of a simulated GPU. They all differ, to catch code that confuses one with another.
type GPU struct {
	Node        int // in the KFD topology
	ID          int // KFD's gpu_id
	RenderMinor int
	Card        string // in /sys/class/drm
	PCIAddress  string
}

// VRAMBytes is the size of each GPU's memory.
const VRAMBytes = 16 << 30

// Sysroot is the /sys of a simulated machine. It is the simulator's topology, and roctap's --sysroot.
// Its CPUs are the host's: proc and the CPU directories of sys are symlinks to the host's.
type Sysroot struct {
	Dir  string
	GPUs []GPU

	isHardware bool // Dir is the host's root directory
}

const topologyDir = "sys/devices/virtual/kfd/kfd/topology"

// NewSysroot writes the sysroot of machine to a temporary directory. Each GPU starts with its [InitialMetrics].
func NewSysroot(t testing.TB, machine Machine) *Sysroot {
	t.Helper()
	root, err := writeSysroot(TempDir(t), machine)
	RequireNoError(t, err)
	return root
}

func writeSysroot(dir string, machine Machine) (*Sysroot, error) {
	if machine.GPUs > 15 {
		return nil, fmt.Errorf("write sysroot: Machine.GPUs is %d, but the simulated PCI buses allow at most 15", machine.GPUs)
	}
	root := &Sysroot{Dir: dir}
	for i := range machine.GPUs {
		root.GPUs = append(root.GPUs, GPU{
			Node: i + 1, ID: 1001 + i, RenderMinor: 128 + i,
			Card:       fmt.Sprint("card", machine.GPUs-i),
			PCIAddress: fmt.Sprintf("0000:%02x:00.0", (i+1)<<4),
		})
	}

	files := treeWriter{root: dir}
	files.createSymlink("proc", "/proc")
	files.createSymlink("sys/devices/system", "/sys/devices/system")
	files.createSymlink("sys/bus/event_source", "/sys/bus/event_source")
	files.createSymlink("sys/class/kfd/kfd", "../../devices/virtual/kfd/kfd")
	files.recordError(makeReadableDir(filepath.Join(dir, topologyDir, "../proc")))
	files.writeProperties(topologyDir+"/system_properties", "platform_oem 0 platform_id 0 platform_rev 0")
	files.writeText(topologyDir+"/generation_id", "1")
	machine.writeCPUNode(&files, root.GPUs)
	for i, gpu := range root.GPUs {
		machine.writeGPUNode(&files, gpu, root.GPUs)
		machine.writeDevice(&files, i, gpu)
		files.recordError(root.writeMetrics(i, InitialMetrics(i)))
	}
	return root, files.err
}

func formatNodeFilePath(node int, name string) string {
	return fmt.Sprintf("%s/nodes/%d/%s", topologyDir, node, name)
}

type ioLink struct{ kind, targetNode, weight, megabytesPerSecond int }

const (
	pcieLink = 2
	xgmiLink = 11
)

func writeLinks(files *treeWriter, sourceNode int, links []ioLink) {
	for i, link := range links {
		files.writeProperties(formatNodeFilePath(sourceNode, fmt.Sprintf("io_links/%d/properties", i)), `
			type %d version_major 0 version_minor 0 node_from %d node_to %d weight %d min_latency 0 max_latency 0
			min_bandwidth %[5]d max_bandwidth %[5]d recommended_transfer_size 0 flags 1`,
			link.kind, sourceNode, link.targetNode, link.weight, link.megabytesPerSecond)
	}
}

func (m Machine) writeCPUNode(files *treeWriter, gpus []GPU) {
	var links []ioLink
	if !m.SmallBAR { // if a link exists, HIP 5.2 writes VRAM from the CPU regardless of the heap type
		for _, gpu := range gpus {
			links = append(links, ioLink{pcieLink, gpu.Node, 20, 32000})
		}
	}
	writeLinks(files, 0, links)
	files.writeText(formatNodeFilePath(0, "gpu_id"), "0")
	files.writeText(formatNodeFilePath(0, "name"), "")
	files.writeProperties(formatNodeFilePath(0, "properties"), `
		cpu_cores_count %d simd_count 0 mem_banks_count 1 caches_count 0 io_links_count %d cpu_core_id_base %d
		max_engine_clk_ccompute 2000`, runtime.NumCPU(), len(links), readFirstAPICID(files))
	files.writeProperties(formatNodeFilePath(0, "mem_banks/0/properties"),
		"heap_type 0 size_in_bytes %d flags 0 width 64 mem_clk_max 3200", 64<<30)
}

// readFirstAPICID returns the APIC ID of the first CPU, by which the runtime finds a node's CPUs in /proc/cpuinfo.
func readFirstAPICID(files *treeWriter) uint64 {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		files.recordError(err)
		return 0
	}
	cpus, err := proc.CPUInfo()
	if err != nil {
		files.recordError(err)
		return 0
	}
	id, err := strconv.ParseUint(cpus[0].APICID, 10, 32)
	files.recordError(err)
	return id
}

type chipSpec struct {
	name                                                                                string
	gfxVersion, deviceID, simdCount, arrayCount, cusPerArray, dieCount, xgmiEngineCount int
}

func (m Machine) chipSpec() chipSpec {
	if m.MI300 {
		return chipSpec{"ip discovery", 90402, 0x74a1, 1216, 32, 10, 8, 14}
	}
	return chipSpec{"aldebaran", 90010, 0x740f, 416, 8, 13, 1, 3}
}

func (m Machine) writeGPUNode(files *treeWriter, gpu GPU, gpus []GPU) {
	chip, hiveID, heapType := m.chipSpec(), 0x1234, 1
	peerLink := ioLink{kind: xgmiLink, weight: 15, megabytesPerSecond: 50000}
	if m.PCIeOnly {
		hiveID, chip.xgmiEngineCount, peerLink = 0, 0, ioLink{kind: pcieLink, weight: 40, megabytesPerSecond: 32000}
	}
	if m.SmallBAR {
		heapType = 2
	}
	links := []ioLink{{pcieLink, 0, 20, 32000}}
	for _, peer := range gpus {
		if peerLink.targetNode = peer.Node; peer != gpu {
			links = append(links, peerLink)
		}
	}
	writeLinks(files, gpu.Node, links)

	const doorbells64, sramECC, svmAPI = 2 << 12, 1 << 26, 1 << 27
	locationID := gpu.Node << 12
	files.writeText(formatNodeFilePath(gpu.Node, "gpu_id"), "%d", gpu.ID)
	files.writeText(formatNodeFilePath(gpu.Node, "name"), "%s", chip.name)
	files.writeProperties(formatNodeFilePath(gpu.Node, "properties"), `
		cpu_cores_count 0 simd_count %d mem_banks_count 1 caches_count 2 io_links_count %d cpu_core_id_base 0
		simd_id_base %d max_waves_per_simd 8 lds_size_in_kb 64 gds_size_in_kb 0 num_gws 0 wave_front_size 64
		array_count %d simd_arrays_per_engine 1 cu_per_simd_array %d simd_per_cu 4 max_slots_scratch_cu 32
		gfx_target_version %d vendor_id 4098 device_id %d location_id %d domain 0 drm_render_minor %d hive_id %d
		num_sdma_engines 2 num_sdma_xgmi_engines %d num_sdma_queues_per_engine 8 num_cp_queues 24
		max_engine_clk_fcompute 1700 local_mem_size 0 fw_version 78 capability %d sdma_fw_version 8
		unique_id %d num_xcc %d`,
		chip.simdCount, len(links), locationID, chip.arrayCount, chip.cusPerArray,
		chip.gfxVersion, chip.deviceID, locationID, gpu.RenderMinor, hiveID,
		chip.xgmiEngineCount, doorbells64|sramECC|svmAPI, 0x5000+gpu.Node, chip.dieCount)
	files.writeProperties(formatNodeFilePath(gpu.Node, "mem_banks/0/properties"),
		"heap_type %d size_in_bytes %d flags 0 width 4096 mem_clk_max 1600", heapType, VRAMBytes)
	for i, kibibytes := range []int{16, 8192} {
		files.writeProperties(formatNodeFilePath(gpu.Node, fmt.Sprintf("caches/%d/properties", i)),
			"processor_id_low %d level %d size %d cache_line_size 64 type 9", locationID, i+1, kibibytes)
	}
}

func (g GPU) deviceDir() string { return "sys/devices/pci0000:00/" + g.PCIAddress }

func formatHwmonDirectory(index int) string { return fmt.Sprint("hwmon/hwmon", index+2) }

// writeDevice writes the constant files in the PCI device directory of gpu.
func (m Machine) writeDevice(files *treeWriter, index int, gpu GPU) {
	dir, id := gpu.deviceDir(), m.chipSpec().deviceID
	files.writeText(dir+"/uevent", "DRIVER=amdgpu\nPCI_CLASS=38000\nPCI_ID=1002:%X\nPCI_SLOT_NAME=%s", id, gpu.PCIAddress)
	files.writeText(dir+"/vendor", "0x1002")
	files.writeText(dir+"/device", "%#x", id)
	files.writeText(dir+"/product_name", "Simulated GPU")
	files.writeText(dir+"/numa_node", "0")
	files.writeText(dir+"/power/runtime_status", "active")
	files.writeText(dir+"/mem_info_vram_total", "%d", VRAMBytes)
	hwmon := dir + "/" + formatHwmonDirectory(index)
	files.writeText(hwmon+"/name", "amdgpu")
	files.writeText(hwmon+"/power1_cap", "300000000")
	files.writeText(hwmon+"/temp2_label", "junction")
	files.writeText(hwmon+"/temp3_label", "mem")
	files.writeText(hwmon+"/freq1_label", "sclk")
	files.writeText(hwmon+"/freq2_label", "mclk")
	for _, node := range []string{gpu.Card, fmt.Sprint("renderD", gpu.RenderMinor)} {
		files.createSymlink(dir+"/drm/"+node+"/device", "../../../"+gpu.PCIAddress)
		files.createSymlink("sys/class/drm/"+node, "../../../"+dir+"/drm/"+node)
	}
	files.createSymlink("sys/bus/pci/devices/"+gpu.PCIAddress, "../../../../"+dir)
}

// A treeWriter writes files under root, and records the first error in err.
type treeWriter struct {
	root string
	err  error
}

func (t *treeWriter) recordError(err error) { t.err = cmp.Or(t.err, err) }

func (t *treeWriter) writeText(path, format string, args ...any) {
	t.recordError(writeFile(filepath.Join(t.root, path), fmt.Appendf(nil, format+"\n", args...), 0o644))
}

// writeProperties writes the formatted names and values to path in KFD's format, one pair per line.
func (t *treeWriter) writeProperties(path, format string, args ...any) {
	var lines []string
	for pair := range slices.Chunk(strings.Fields(fmt.Sprintf(format, args...)), 2) {
		lines = append(lines, strings.Join(pair, " "))
	}
	t.writeText(path, "%s", strings.Join(lines, "\n"))
}

func (t *treeWriter) createSymlink(path, target string) {
	path = filepath.Join(t.root, path)
	t.recordError(makeReadableDir(filepath.Dir(path)))
	t.recordError(os.Symlink(target, path))
}
