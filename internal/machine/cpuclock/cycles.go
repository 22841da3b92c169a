package cpuclock

import (
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe/perfevent"
)

const msrDir = "/sys/bus/event_source/devices/msr"

// minActiveFraction is the fraction of an interval for which a CPU must have run to have a frequency.
// An idle CPU also runs briefly, to handle the CPU-clock event.
const minActiveFraction = 0.01

// cycleMeter derives frequencies from the ratio of APERF to MPERF. While a CPU is not idle, APERF counts its actual
// cycles and MPERF counts at the TSC's rate.
type cycleMeter struct {
	objects      cyclesObjects
	counters     []msrCounter
	interval     time.Duration
	mapping      []byte
	sharedCounts []cyclesCycles // by CPU; written by the BPF program
	samplers     map[int]*cpuSampler
}

// msrCounter is an event of the msr PMU, and the map through which BPF reads it.
type msrCounter struct {
	attr  unix.PerfEventAttr
	byCPU *ebpf.Map
}

// cpuSampler holds the perf event that runs the BPF program on one CPU, and the counts at the last measurement.
type cpuSampler struct {
	perfEvent      io.Closer
	previousCounts cyclesCycles
}

// openCycleMeter returns a meter that samples once per interval. It reads the events' configurations from sysroot, and
// checks that APERF can be opened on testCPU.
func openCycleMeter(sysroot string, testCPU int, interval time.Duration) (_ *cycleMeter, err error) {
	m := &cycleMeter{interval: interval, samplers: map[int]*cpuSampler{}, counters: make([]msrCounter, 3)}
	for i, name := range []string{"tsc", "aperf", "mperf"} {
		if m.counters[i].attr, err = readMSREvent(filepath.Join(sysroot, msrDir), name); err != nil {
			return nil, err
		}
	}
	testFD, err := unix.PerfEventOpen(&m.counters[1].attr, -1, testCPU, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("open the APERF perf event on CPU %d: %w", testCPU, err)
	}
	unix.Close(testFD)

	cpuCount, err := ebpf.PossibleCPU()
	if err != nil {
		return nil, err
	}
	spec, err := loadCycles()
	if err != nil {
		return nil, err
	}
	spec.Maps["cpu_cycles"].MaxEntries = uint32(cpuCount)
	if err := spec.LoadAndAssign(&m.objects, nil); err != nil {
		return nil, err
	}
	m.counters[0].byCPU, m.counters[1].byCPU, m.counters[2].byCPU = m.objects.Tsc, m.objects.Aperf, m.objects.Mperf

	size := cpuCount * int(unsafe.Sizeof(cyclesCycles{}))
	if m.mapping, err = unix.Mmap(m.objects.CpuCycles.FD(), 0, size, unix.PROT_READ, unix.MAP_SHARED); err != nil {
		m.objects.Close()
		return nil, fmt.Errorf("mmap BPF map cpu_cycles: %w", err)
	}
	m.sharedCounts = unsafe.Slice((*cyclesCycles)(unsafe.Pointer(&m.mapping[0])), cpuCount)
	return m, nil
}

func readMSREvent(dir, name string) (unix.PerfEventAttr, error) {
	pmu, typeErr := strconv.ParseUint(readText(dir, "type"), 10, 32)
	config, configErr := strconv.ParseUint(strings.TrimPrefix(readText(dir, "events/"+name), "event="), 0, 64)
	if typeErr != nil || configErr != nil {
		return unix.PerfEventAttr{}, fmt.Errorf("the msr PMU in %s has no event %q", dir, name)
	}
	return unix.PerfEventAttr{Type: uint32(pmu), Config: config}, nil
}

func (m *cycleMeter) Measure(cpu int) (Measurement, bool, error) {
	sampler := m.samplers[cpu]
	if sampler == nil {
		if err := m.startSampler(cpu); err != nil && !errors.Is(err, unix.ENODEV) { // ENODEV: the CPU has gone offline
			return Measurement{}, false, fmt.Errorf("open the cycle counters of CPU %d: %w", cpu, err)
		}
		return Measurement{}, false, nil
	}
	startCounts := sampler.previousCounts
	endCounts, ok := loadCounts(&m.sharedCounts[cpu])
	if !ok || endCounts.Time == startCounts.Time {
		return Measurement{}, false, nil
	}
	sampler.previousCounts = endCounts
	if startCounts.Time == 0 {
		return Measurement{}, false, nil
	}
	return Measurement{Frequency: computeMeanFrequency(startCounts, endCounts), End: event.Time(endCounts.Time)}, true, nil
}

// startSampler opens the counters of cpu, and attaches the BPF program that publishes them.
func (m *cycleMeter) startSampler(cpu int) error {
	for _, counter := range m.counters {
		fd, err := unix.PerfEventOpen(&counter.attr, -1, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
		if err != nil {
			return err
		}
		err = counter.byCPU.Put(uint32(cpu), uint32(fd))
		unix.Close(fd) // the map keeps the event open
		if err != nil {
			return err
		}
	}
	perfEvent, err := perfevent.AttachToCPUClock(cpu, m.interval, m.objects.PublishCycles)
	if err != nil {
		return err
	}
	m.samplers[cpu] = &cpuSampler{perfEvent: perfEvent}
	return nil
}

func (m *cycleMeter) Close() {
	for _, sampler := range m.samplers {
		sampler.perfEvent.Close()
	}
	_ = unix.Munmap(m.mapping) // fails only for a range that is not mapped
	m.objects.Close()
}

// loadCounts copies sharedCounts, which the BPF program may be writing, and reports whether the copy is consistent.
func loadCounts(sharedCounts *cyclesCycles) (counts cyclesCycles, isConsistent bool) {
	counts.Time = atomic.LoadUint64(&sharedCounts.Time)
	counts.Tsc = atomic.LoadUint64(&sharedCounts.Tsc)
	counts.Aperf = atomic.LoadUint64(&sharedCounts.Aperf)
	counts.Mperf = atomic.LoadUint64(&sharedCounts.Mperf)
	return counts, counts.Time != 0 && counts.Time == atomic.LoadUint64(&sharedCounts.Time)
}

// computeMeanFrequency returns the mean frequency between the snapshots startCounts and endCounts. It returns zero if the CPU was
// idle or a counter was reset.
func computeMeanFrequency(startCounts, endCounts cyclesCycles) KHz {
	if endCounts.Tsc <= startCounts.Tsc || endCounts.Aperf <= startCounts.Aperf || endCounts.Mperf <= startCounts.Mperf {
		return 0
	}
	tsc, aperf, mperf := float64(endCounts.Tsc-startCounts.Tsc), float64(endCounts.Aperf-startCounts.Aperf), float64(endCounts.Mperf-startCounts.Mperf)
	kHz := tsc / float64(endCounts.Time-startCounts.Time) * 1e6 * aperf / mperf
	if mperf < minActiveFraction*tsc || kHz > math.MaxUint32 {
		return 0
	}
	return KHz(math.Round(kHz))
}
