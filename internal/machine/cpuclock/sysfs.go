package cpuclock

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// sysfsMeter reads scaling_cur_freq, by CPU number. That file reports the kernel's measurement over the last scheduler
// tick. For a CPU without cycle counters or a recent tick, it reports a value from the policy instead, with no
// indication.
type sysfsMeter map[int]*frequencyFile

// frequencyFile is the scaling_cur_freq file of one CPU.
type frequencyFile struct {
	path         string
	fd           int // negative until first used
	policyValues []KHz
}

// openSysfsMeter returns a meter for cpus, or nil if none of their files reports a measurement. If the kernel can
// measure at all, at least one file does, because the calling CPU is not idle.
func openSysfsMeter(cpus []CPU) Meter {
	meter := sysfsMeter{}
	for _, cpu := range cpus {
		// The file of a shared policy measures only the policy's first CPU.
		if cpu.policyValues != nil && (len(cpu.Related) == 0 || cpu.Related[0] == cpu.Number) {
			meter[cpu.Number] = &frequencyFile{filepath.Join(cpu.dir, "scaling_cur_freq"), -1, cpu.policyValues}
		}
	}
	for _, file := range meter {
		if file.filterPolicyValue(parseKHz(readText(file.path, ""))) != 0 {
			return meter
		}
	}
	return nil
}

func (m sysfsMeter) Measure(cpu int) (Measurement, bool, error) {
	file := m[cpu]
	if file == nil {
		return Measurement{}, false, nil
	}
	reportedFrequency, err := file.readFrequency()
	if err != nil && !errors.Is(err, unix.EBUSY) { // EBUSY: the CPU has gone offline
		return Measurement{}, false, fmt.Errorf("read %s: %w", file.path, err)
	}
	return Measurement{Frequency: file.filterPolicyValue(reportedFrequency)}, true, nil
}

func (m sysfsMeter) Close() {
	for _, file := range m {
		if file.fd >= 0 {
			unix.Close(file.fd)
		}
	}
}

func (f *frequencyFile) readFrequency() (_ KHz, err error) {
	if f.fd < 0 {
		if f.fd, err = unix.Open(f.path, unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
			return 0, err
		}
	}
	var text [16]byte
	n, err := unix.Pread(f.fd, text[:], 0)
	if err != nil {
		return 0, err
	}
	return parseKHz(string(bytes.TrimSpace(text[:n]))), nil
}

// filterPolicyValue returns reportedFrequency, or zero if it may be a policy value and not a measurement. Frequency table
// entries and user-set limits are multiples of 1 MHz, which a ratio of cycle counts is with a probability of 0.1%.
func (f *frequencyFile) filterPolicyValue(reportedFrequency KHz) KHz {
	if reportedFrequency%1000 == 0 || slices.Contains(f.policyValues, reportedFrequency) {
		return 0
	}
	return reportedFrequency
}
