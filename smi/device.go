package smi

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/agents"
)

// ErrSuspended is returned by [Device.Read] for a GPU in runtime suspend, which a read would resume.
var ErrSuspended = errors.New("GPU is suspended")

// Device is one PCI device. [Device.Read] returns the readings of the whole package, and [Device.PartitionSample]
// those of one partition.
type Device struct {
	PCIAddress string
	Agents     agents.List // the GPU, or its partitions

	statusFile, tableFile *os.File // nil if the device has no such file
	textFiles             []openTextFile
	partitions            []partition // one for each of Agents
	revision              revision
	buffer                [4096]byte // a sysfs file is at most one page
}

type openTextFile struct {
	textFile
	file *os.File
}

// Devices opens the PCI devices of the GPUs in agentList, in the order of their first agents. A sysroot of "" means "/".
// The caller must close them. A device without a card in sysfs yields empty samples.
func Devices(sysroot string, agentList agents.List) ([]*Device, error) {
	var devices []*Device
	for _, gpu := range agentList.OfType(agents.GPU) {
		if i := slices.IndexFunc(devices, func(d *Device) bool { return d.PCIAddress == gpu.PCIAddress }); i >= 0 {
			devices[i].Agents = append(devices[i].Agents, gpu)
			devices[i].partitions = append(devices[i].partitions, newPartition(gpu))
			continue
		}
		device := &Device{PCIAddress: gpu.PCIAddress, Agents: agents.List{gpu}, partitions: []partition{newPartition(gpu)}}
		devices = append(devices, device)
		if gpu.Card == "" {
			continue
		}
		if err := device.openFiles(filepath.Join(cmp.Or(sysroot, "/"), "sys/class/drm", gpu.Card, "device")); err != nil {
			for _, opened := range devices {
				opened.Close()
			}
			return nil, fmt.Errorf("GPU %s: %w", gpu.PCIAddress, err)
		}
	}
	return devices, nil
}

func (d *Device) openFiles(dir string) (err error) {
	if d.statusFile, err = openOptionalFile(filepath.Join(dir, "power/runtime_status")); err != nil {
		return err
	}
	if d.tableFile, err = openOptionalFile(filepath.Join(dir, "gpu_metrics")); err != nil {
		return err
	}
	for _, sensorFile := range listTextFiles(dir) {
		file, err := openOptionalFile(sensorFile.path)
		if err != nil {
			return err
		}
		if file != nil {
			d.textFiles = append(d.textFiles, openTextFile{sensorFile, file})
		}
	}
	return nil
}

// openOptionalFile opens path, or returns nil if it does not exist. Unlike os.Open, it does not register the file with
// the runtime's poller, so that Close does not wait for a read that is blocked in the driver.
func openOptionalFile(path string) (*os.File, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// Close releases the device's files. It may be called while a [Device.Read] is in progress, and does not wait for it.
func (d *Device) Close() {
	// Nothing was written, so an error loses nothing. Closing a nil file is harmless.
	_ = d.statusFile.Close()
	_ = d.tableFile.Close()
	for _, sensorFile := range d.textFiles {
		_ = sensorFile.file.Close()
	}
}

// Read replaces sample with the device's current readings. After an error, sample is empty. The error may be
// transient: a GPU rejects reads while it resets.
//
// Read may block on the GPU's firmware, so call it from one dedicated goroutine per device.
func (d *Device) Read(sample *Sample) error {
	*sample = Sample{}
	clearSamples(d.partitions)
	err := d.readSample(sample)
	if err != nil {
		*sample = Sample{}
		clearSamples(d.partitions)
	}
	return err
}

// Revision returns the revision of the gpu_metrics table at the last [Device.Read], such as "1.5", and reports
// whether this package can decode it. name is empty if there was no table.
func (d *Device) Revision() (name string, isKnown bool) {
	if d.revision == (revision{}) {
		return "", false
	}
	_, isKnown = layouts[d.revision]
	return fmt.Sprintf("%d.%d", d.revision.format, d.revision.content), isKnown || d.revision == selfDescribingRevision
}

func (d *Device) readSample(sample *Sample) error {
	status, err := d.readContent(d.statusFile)
	if err != nil {
		return err
	}
	if state := extractFirstLine(status); string(state) == "suspended" || string(state) == "suspending" {
		return ErrSuspended
	}
	table, err := d.readContent(d.tableFile)
	if err != nil {
		return err
	}
	if d.revision = decodeTable(table, sample, d.partitions...); !hasKnownEnergyUnit(d.revision, d.Agents[0]) {
		sample.removeReading(Energy)
	}
	for _, sensorFile := range d.textFiles {
		if sample.isPresent[sensorFile.metric] {
			continue
		}
		content, err := d.readContent(sensorFile.file)
		if isDeviceUnavailable(err) {
			return err
		}
		sensorFile.decodeReading(content, sample) // an error from one sensor must not suppress the other readings
	}
	for _, sensor := range []Metric{JunctionTemperature, EdgeTemperature} {
		if celsius, ok := sample.Get(sensor); ok {
			sample.setIfValid(Temperature, celsius)
		}
	}
	return nil
}

// readContent reads file from offset zero into the device's buffer. The content is empty if file is nil or the GPU does
// not support it.
func (d *Device) readContent(file *os.File) ([]byte, error) {
	if file == nil {
		return nil, nil
	}
	n, err := file.ReadAt(d.buffer[:], 0)
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, errors.ErrUnsupported) {
		return nil, err
	}
	return d.buffer[:n], nil
}

// isDeviceUnavailable reports whether err applies to the whole device: it is resetting, suspending, unplugged or
// closed.
func isDeviceUnavailable(err error) bool {
	return errors.Is(err, unix.EPERM) || errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENODEV) || errors.Is(err, fs.ErrClosed)
}

// hasKnownEnergyUnit reports whether gpu, whose table has revision rev, counts energy in units of 2^-16 J. Before
// revision 1.4 only Instinct cards do. Radeons use another unit: with this one, an RX 6900 XT that idles at 36 W would
// have averaged 0.5 W since boot.
func hasKnownEnergyUnit(rev revision, gpu agents.Agent) bool {
	const mi100, mi200 = 90008, 90010
	version := gpu.Properties["gfx_target_version"]
	return rev.content >= 4 || version == mi100 || version == mi200
}
