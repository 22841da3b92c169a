package machine

import (
	"cmp"
	"fmt"
	"sync/atomic"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/machine/cpuclock"
	"github.com/roctap/roctap/internal/textfmt"
)

// cpuSet holds the selected CPUs, of which only the included ones produce readings. Any goroutine may include a CPU.
type cpuSet struct {
	byNumber    []*cpu // nil for a CPU that is offline or not selected
	onlineCPUs  []cpuclock.CPU
	relatedCPUs map[int][]int // by CPU number, the CPUs that share its cpufreq policy
	hasNewCPUs  atomic.Bool   // a CPU has been included since the last flush
}

// cpu holds the frequency series of one logical CPU.
type cpu struct {
	isIncluded atomic.Bool
	isEmitting bool // its settings are being emitted as readings

	requested, min, max, rated frequencySetting
	measured                   series
	mhz                        history // the source of [event.MachineState.CPUMHz]
}

// frequencySetting is a frequency that is valid until the kernel reports a change.
type frequencySetting struct {
	series
	frequency cpuclock.KHz
	changedAt event.Time
}

// selectCPUs fills m.cpus with the online CPUs that config.CPUs selects.
func (m *Monitor) selectCPUs(config Config) error {
	selection := config.CPUs
	if selection.isNone {
		return nil
	}
	isExplicit := selection.isAll || len(selection.cpuNumbers) > 0
	onlineCPUs, err := cpuclock.ListOnlineCPUs(config.Sysroot)
	// A sysroot may contain only GPUs.
	if err != nil && isExplicit {
		return err
	}
	set := &m.cpus
	set.onlineCPUs, set.relatedCPUs = onlineCPUs, map[int][]int{}
	var cpuNumbers []int
	for _, policy := range onlineCPUs {
		cpuNumbers = append(cpuNumbers, policy.Number)
		set.relatedCPUs[policy.Number] = policy.Related
	}
	isListed := map[int]bool{}
	for _, number := range selection.cpuNumbers {
		if _, ok := set.relatedCPUs[number]; !ok {
			return fmt.Errorf("CPU %d is not online; the online CPUs are %s", number, textfmt.FormatRangeList(cpuNumbers))
		}
		isListed[number] = true
	}
	for _, policy := range onlineCPUs {
		if len(isListed) > 0 && !isListed[policy.Number] {
			continue
		}
		c := m.newCPU(policy)
		set.byNumber = append(set.byNumber, make([]*cpu, policy.Number-len(set.byNumber))...)
		set.byNumber = append(set.byNumber, c)
		if isExplicit {
			set.includeCPU(c)
		}
	}
	return nil
}

func (m *Monitor) newCPU(policy cpuclock.CPU) *cpu {
	newCounter := func(name, source string) event.Counter {
		return event.Counter{Name: name, Unit: "MHz", Agent: m.cpuAgent, CPU: event.Known(policy.Number), Source: source}
	}
	newSetting := func(name, source string, frequency cpuclock.KHz) frequencySetting {
		return frequencySetting{counter: newCounter(name, source), frequency: frequency, changedAt: m.watermark}
	}
	return &cpu{
		requested: newSetting(event.CPUFrequency, event.FrequencyRequested, policy.Requested),
		min:       newSetting(event.CPUFrequencyMin, "", policy.Min),
		max:       newSetting(event.CPUFrequencyMax, "", policy.Max),
		rated:     newSetting(event.CPUFrequencyRated, "", policy.Rated),
		measured:  series{counter: newCounter(event.CPUFrequency, event.FrequencyMeasured), ttl: ttlInPolls * m.interval},
	}
}

// addCPUPoller adds a poller of measured frequencies, if sysroot supports a meter, and selects the frequency that is
// attached to copies. The whole recording uses one source: a boosting CPU runs far above its requested frequency, so
// filling gaps in the measurements with requests would show frequency changes that did not happen.
func (m *Monitor) addCPUPoller(sysroot string) {
	meter := cpuclock.OpenMeter(sysroot, m.cpus.onlineCPUs, m.interval)
	for _, policy := range m.cpus.onlineCPUs {
		switch c := m.cpus.lookupCPU(policy.Number); {
		case c == nil:
		case meter != nil:
			c.measured.history = &c.mhz
		case !policy.Autonomous:
			c.requested.history = &c.mhz
			m.updateSetting(c, &c.requested, m.watermark, policy.Requested)
		}
	}
	if meter == nil {
		return
	}
	m.pollers = append(m.pollers, poller{close: meter.Close, poll: func(samples []sample) (_ []sample, firstErr error) {
		for number, c := range m.cpus.byNumber {
			if c == nil || !c.isIncluded.Load() {
				continue
			}
			measurement, ok, err := meter.Measure(number)
			firstErr = cmp.Or(firstErr, err)
			if ok {
				mhz := event.Maybe[float64]{Value: measurement.Frequency.MHz(), Known: measurement.Frequency != 0}
				samples = append(samples, sample{series: &c.measured, time: measurement.End, value: mhz})
			}
		}
		return samples, firstErr
	}})
}

// SetRequestedFrequency applies a cpu_frequency tracepoint event: at time t, the kernel requested kHz for cpu.
func (m *Monitor) SetRequestedFrequency(t event.Time, cpu int, kHz uint32) {
	if c := m.cpus.lookupCPU(cpu); c != nil {
		m.updateSetting(c, &c.requested, t, cpuclock.KHz(kHz))
	}
}

// SetFrequencyLimits applies a cpu_frequency_limits tracepoint event: at time t, the limits of every CPU that shares the
// cpufreq policy of cpu became minKHz and maxKHz.
func (m *Monitor) SetFrequencyLimits(t event.Time, cpu int, minKHz, maxKHz uint32) {
	relatedCPUs := m.cpus.relatedCPUs[cpu]
	if len(relatedCPUs) == 0 {
		relatedCPUs = []int{cpu}
	}
	for _, number := range relatedCPUs {
		if c := m.cpus.lookupCPU(number); c != nil {
			m.updateSetting(c, &c.min, t, cpuclock.KHz(minKHz))
			m.updateSetting(c, &c.max, t, cpuclock.KHz(maxKHz))
		}
	}
}

// updateSetting sets s, a setting of c, to frequency from time t. It ignores a frequency of zero, which is unknown.
func (m *Monitor) updateSetting(c *cpu, s *frequencySetting, t event.Time, frequency cpuclock.KHz) {
	if frequency == 0 {
		return
	}
	if c.isIncluded.Load() {
		m.startEmitting(c)
	}
	s.frequency, s.changedAt = frequency, max(t, s.changedAt)
	if s.history != nil {
		s.history.setValue(s.changedAt, maxTime, frequency.MHz())
	}
	if c.isEmitting {
		m.encoder.addStep(&s.series, s.changedAt, frequency.MHz())
	}
}

func (m *Monitor) emitIncludedCPUs() {
	if !m.cpus.hasNewCPUs.Swap(false) {
		return
	}
	for _, c := range m.cpus.byNumber {
		if c != nil && c.isIncluded.Load() {
			m.startEmitting(c)
		}
	}
}

// startEmitting emits the current settings of c, with the earliest timestamps that the watermark allows.
func (m *Monitor) startEmitting(c *cpu) {
	if c.isEmitting {
		return
	}
	c.isEmitting = true
	for _, s := range []*frequencySetting{&c.requested, &c.min, &c.max, &c.rated} {
		if s.frequency != 0 {
			m.encoder.addStep(&s.series, max(s.changedAt, m.watermark), s.frequency.MHz())
		}
	}
}

func (set *cpuSet) lookupCPU(number int) *cpu {
	if number < 0 || number >= len(set.byNumber) {
		return nil
	}
	return set.byNumber[number]
}

func (set *cpuSet) includeCPU(c *cpu) {
	if !c.isIncluded.Load() {
		c.isIncluded.Store(true)
		set.hasNewCPUs.Store(true)
	}
}

// includeAffinityList includes the CPUs in affinityList, a Cpus_allowed_list value. The kernel wrote it, so it is well formed.
func (set *cpuSet) includeAffinityList(affinityList string) {
	cpuNumbers, _ := textfmt.ParseRangeList(affinityList)
	for _, number := range cpuNumbers {
		if c := set.lookupCPU(number); c != nil {
			set.includeCPU(c)
		}
	}
}
