// Package cpuclock reports the frequency that the kernel requests of each CPU, and measures the actual frequency.
package cpuclock

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/roctap/roctap/internal/textfmt"
)

const cpuDir = "/sys/devices/system/cpu"

// KHz is a frequency in kilohertz, the kernel's unit. Zero is unknown.
type KHz uint32

// MHz rounds f to whole megahertz.
func (f KHz) MHz() float64 { return float64((uint64(f) + 500) / 1000) }

// CPU is an online CPU and a snapshot of its cpufreq policy. Without a cpufreq driver, only Number is set.
type CPU struct {
	Number    int
	Related   []int // the CPUs that share the policy, this one included
	Min, Max  KHz
	Rated     KHz // the hardware maximum, cpuinfo_max_freq
	Requested KHz
	// Autonomous is set if the hardware or the driver selects the frequency without a cpufreq governor.
	// Such a driver rarely reports a request, and a request does not predict the later frequency.
	Autonomous bool

	dir string
	// policyValues are the values that scaling_cur_freq may report instead of a measurement. It is nil if any value may
	// be one.
	policyValues []KHz
}

// ListOnlineCPUs returns the online CPUs of the machine under sysroot, in ascending order.
func ListOnlineCPUs(sysroot string) ([]CPU, error) {
	path := filepath.Join(sysroot, cpuDir, "online")
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("list CPUs: %w", err)
	}
	cpuNumbers, err := textfmt.ParseRangeList(string(text))
	if err != nil {
		return nil, fmt.Errorf("list CPUs: %s: %w", path, err)
	}
	cpus := make([]CPU, len(cpuNumbers))
	for i, number := range cpuNumbers {
		cpus[i] = readPolicy(number, filepath.Join(filepath.Dir(path), "cpu"+strconv.Itoa(number), "cpufreq"))
	}
	return cpus, nil
}

func readPolicy(cpuNumber int, dir string) CPU {
	readFrequency := func(name string) KHz { return parseKHz(readText(dir, name)) }
	driver := readText(dir, "scaling_driver")
	cpu := CPU{
		Number:     cpuNumber,
		Related:    parseList[int](readText(dir, "related_cpus")),
		Min:        readFrequency("scaling_min_freq"),
		Max:        readFrequency("scaling_max_freq"),
		Rated:      readFrequency("cpuinfo_max_freq"),
		Autonomous: driver == "intel_pstate" || driver == "amd-pstate-epp",
		dir:        dir,
	}
	availableFrequencies := parseList[KHz](readText(dir, "scaling_available_frequencies"))

	// No file is dedicated to the requested frequency: scaling_cur_freq reports it only in the absence of a
	// measurement.
	switch governor, currentFrequency := readText(dir, "scaling_governor"), readFrequency("scaling_cur_freq"); {
	case cpu.Autonomous:
	case slices.Contains(availableFrequencies, currentFrequency):
		cpu.Requested = currentFrequency
	case governor == "performance":
		cpu.Requested = cpu.Max
	case governor == "powersave":
		cpu.Requested = cpu.Min
	case governor == "userspace":
		cpu.Requested = readFrequency("scaling_setspeed")
	case availableFrequencies == nil:
		return cpu // the governor may request any frequency
	}
	cpu.policyValues = slices.Concat(availableFrequencies, []KHz{cpu.Min, cpu.Max, cpu.Requested, cpu.Rated, readFrequency("cpuinfo_min_freq")})
	return cpu
}

// readText returns the trimmed content of the file name in dir. Which files exist depends on the driver, so it
// returns "" on any error.
func readText(dir, name string) string {
	text, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.TrimSpace(string(text))
}

func parseKHz(text string) KHz {
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return 0
	}
	return KHz(n)
}

// parseList parses the space-separated numbers in text. It returns nil if one is malformed.
func parseList[T ~int | ~uint32](text string) []T {
	var values []T
	for field := range strings.FieldsSeq(text) {
		n, err := strconv.ParseUint(field, 10, 31)
		if err != nil {
			return nil
		}
		values = append(values, T(n))
	}
	return values
}
