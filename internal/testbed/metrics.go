package testbed

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// Metrics is the sensor state of a simulated GPU. It does not affect the simulator's transfers.
type Metrics struct {
	BusyPercent, MemoryBusyPercent uint16
	Watts                          uint16
	Celsius, MemoryCelsius         uint16 // Celsius is the junction temperature
	MHz, MemoryMHz                 uint16
	VRAMUsedBytes                  uint64
}

// InitialMetrics returns the initial state of the GPU with index gpu. Every value differs between GPUs.
func InitialMetrics(gpu int) Metrics {
	n := uint16(gpu)
	return Metrics{
		BusyPercent: 71 + n, MemoryBusyPercent: 23 + n, Watts: 210 + n, Celsius: 55 + n, MemoryCelsius: 39 + n,
		MHz: 1650 + n, MemoryMHz: 1200 + n, VRAMUsedBytes: uint64(gpu+1) << 30,
	}
}

// SetMetrics writes metrics to the gpu_metrics table and text files of gpu. Open file descriptors see the change.
func (s *Sysroot) SetMetrics(t testing.TB, gpu int, metrics Metrics) {
	t.Helper()
	RequireNoError(t, s.writeMetrics(gpu, metrics))
}

// Die is the state of one compute die of a simulated GPU.
type Die struct{ BusyPercent, MHz uint16 }

// SplitGPU puts the last GPU of the sysroot in CPX mode: each of dies becomes a KFD node,
// and gpu_metrics gets revision 1.8. The simulator cannot run on the resulting sysroot.
func (s *Sysroot) SplitGPU(t testing.TB, dies ...Die) {
	t.Helper()
	gpu := len(s.GPUs) - 1
	const size, busyOffset, clocksOffset, partitionsOffset, partitionSize = 3872, 12, 296, 344, 440
	table := newMetricsTable(size, 8)
	files, firstNode, busySum := treeWriter{root: s.Dir}, s.GPUs[gpu].Node, 0
	for i, die := range dies {
		files.writeProperties(formatNodeFilePath(firstNode+i, "properties"),
			"simd_count 152 gfx_target_version 90402 location_id %d num_xcc 1", firstNode<<12|i)
		binary.LittleEndian.PutUint16(table[clocksOffset+2*i:], die.MHz)
		binary.LittleEndian.PutUint32(table[partitionsOffset+i*partitionSize:], uint32(die.BusyPercent))
		busySum += int(die.BusyPercent)
	}
	binary.LittleEndian.PutUint16(table[busyOffset:], uint16(busySum/len(dies)))
	RequireNoError(t, errors.Join(files.err, overwriteFile(filepath.Join(s.DeviceDir(gpu), "gpu_metrics"), table, 0)))
}

// newMetricsTable returns a gpu_metrics table of size bytes and revision 1.contentRevision. Every field is all ones:
// absent.
func newMetricsTable(size int, contentRevision byte) []byte {
	table := bytes.Repeat([]byte{0xff}, size)
	copy(table, []byte{byte(size), byte(size >> 8), 1, contentRevision})
	return table
}

// DeviceDir returns the PCI device directory of gpu, for a test that removes or corrupts its files.
func (s *Sysroot) DeviceDir(gpu int) string { return filepath.Join(s.Dir, s.GPUs[gpu].deviceDir()) }

func (s *Sysroot) writeMetrics(gpu int, m Metrics) error {
	dir, hwmon := s.DeviceDir(gpu), formatHwmonDirectory(gpu)
	err := overwriteFile(filepath.Join(dir, "gpu_metrics"), m.encodeTable(), 0)
	for name, value := range map[string]uint64{
		"gpu_busy_percent":        uint64(m.BusyPercent),
		"mem_busy_percent":        uint64(m.MemoryBusyPercent),
		"mem_info_vram_used":      m.VRAMUsedBytes,
		hwmon + "/power1_average": uint64(m.Watts) * 1e6,
		hwmon + "/temp2_input":    uint64(m.Celsius) * 1e3,
		hwmon + "/temp3_input":    uint64(m.MemoryCelsius) * 1e3,
		hwmon + "/freq1_input":    uint64(m.MHz) * 1e6,
		hwmon + "/freq2_input":    uint64(m.MemoryMHz) * 1e6,
	} {
		err = errors.Join(err, overwriteFile(filepath.Join(dir, name), fmt.Appendln(nil, value), 20))
	}
	return err
}

// encodeTable returns m as a gpu_metrics table of revision 1.3.
func (m Metrics) encodeTable() []byte {
	table := newMetricsTable(120, 3)
	for offset, value := range map[int]uint16{
		6: m.Celsius, 8: m.MemoryCelsius, 16: m.BusyPercent, 18: m.MemoryBusyPercent, 22: m.Watts,
		40: m.MHz, 44: m.MemoryMHz, 54: m.MHz, 58: m.MemoryMHz,
	} {
		binary.LittleEndian.PutUint16(table[offset:], value)
	}
	return table
}

// overwriteFile writes content to path in place. Until the truncation, paddingLineCount newlines mask a longer old value.
func overwriteFile(path string, content []byte, paddingLineCount int) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(append(content, bytes.Repeat([]byte{'\n'}, paddingLineCount)...))
	return errors.Join(err, file.Truncate(int64(len(content))), file.Chmod(0o644), file.Close())
}
