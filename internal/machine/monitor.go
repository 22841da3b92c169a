// Package machine polls the GPUs, the CPU frequencies and the counters of traced processes. It converts the values to
// the stream's readings, and retains them long enough to attach the machine's state to each copy.
//
// Each poller runs on its own goroutine and writes samples to a queue. All other state belongs to the merger, the
// one goroutine that calls the methods of [Monitor].
package machine

import (
	"cmp"
	"fmt"
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
)

const (
	// DefaultInterval is the default time between polls.
	DefaultInterval = 100 * time.Millisecond

	minInterval = time.Millisecond
	maxInterval = time.Hour

	// ttlInPolls is the number of intervals for which a polled value is valid. It covers one failed read.
	ttlInPolls = 3
)

// Config selects what a [Monitor] polls.
type Config struct {
	Sysroot  string        // the directory that contains sys; processes are always read from /proc
	Interval time.Duration // zero means DefaultInterval
	Agents   agents.List
	GPUs     []agents.ID // nil means all; an empty list that is not nil means none
	CPUs     CPUSelection
}

// Monitor polls the machine. Its methods are for one goroutine, which may lag the clock by up to a minute.
type Monitor struct {
	interval time.Duration
	sysroot  string
	cpuAgent agents.ID
	allGPUs  agents.List // including those that are not polled
	pollers  []poller
	stop     chan struct{}

	queue        sampleQueue
	spareSamples []sample
	encoder      seriesEncoder
	watermark    event.Time

	cpus           cpuSet
	gpus           []*gpu // by agent id
	processes      processSet
	recordedSeries map[event.ProcessID]map[event.Counter]*series
}

// Start returns a Monitor that polls what config selects. The caller must call [Monitor.Stop].
func Start(config Config) (*Monitor, error) {
	m, err := newMonitor(config, ktime.Now)
	if err != nil {
		return nil, err
	}
	m.startPolling()
	return m, nil
}

func newMonitor(config Config, now func() event.Time) (*Monitor, error) {
	m := &Monitor{
		interval:       cmp.Or(config.Interval, DefaultInterval),
		sysroot:        config.Sysroot,
		allGPUs:        config.Agents.OfType(agents.GPU),
		stop:           make(chan struct{}),
		queue:          sampleQueue{now: now},
		encoder:        seriesEncoder{seriesByProcess: map[event.ProcessID][]*series{}},
		watermark:      now(),
		recordedSeries: map[event.ProcessID]map[event.Counter]*series{},
	}
	if m.interval < minInterval || m.interval > maxInterval {
		return nil, fmt.Errorf("polling interval %v is not between 1ms and 1h", m.interval)
	}
	if firstCPUAgent, ok := config.Agents.ByIndex(agents.CPU, 0); ok {
		m.cpuAgent = firstCPUAgent.ID
	}
	if err := m.selectCPUs(config); err != nil {
		return nil, err
	}
	gpus, err := m.selectGPUs(config)
	if err != nil {
		return nil, err
	}
	m.addCPUPoller(config.Sysroot)
	m.addProcessPollers(gpus)
	return m, nil
}

// State returns the state of cpu and gpu at time t. A negative cpu means that the CPU is unknown.
func (m *Monitor) State(t event.Time, cpu int, gpu event.Maybe[agents.ID]) event.MachineState {
	if m.queue.hasSamples.Load() {
		m.drainQueue()
	}
	var state event.MachineState
	if cpu >= 0 {
		state.CPU = event.Known(uint16(cpu))
		if c := m.cpus.lookupCPU(cpu); c != nil {
			m.cpus.includeCPU(c)
			state.CPUMHz = c.mhz.lookupValue(t)
		}
	}
	if gpu.Known && int(gpu.Value) < len(m.gpus) && m.gpus[gpu.Value] != nil {
		state.GPUBusyPercent, state.GPUMHz = m.gpus[gpu.Value].getState(t)
	}
	return state
}

// RecordStep records that the caller's counter c changed to value at time t. The monitor assigns the counter's ID.
func (m *Monitor) RecordStep(c event.Counter, t event.Time, value float64) {
	s := m.recordedSeries[c.Process][c]
	if s == nil {
		if m.recordedSeries[c.Process] == nil {
			m.recordedSeries[c.Process] = map[event.Counter]*series{}
		}
		s = &series{counter: c}
		m.recordedSeries[c.Process][c] = s
	}
	m.encoder.addStep(s, t, value)
}

// Flush appends the new counters, readings and losses to b, and returns a watermark. No later reading precedes the
// watermark, except those of steps that the caller has not yet recorded: a step at t produces readings at t and t-1 ns.
func (m *Monitor) Flush(b *event.Batch) event.Time {
	now := m.drainQueue()
	m.emitIncludedCPUs()
	// A measurement from the cycle counters is up to an interval old when it is polled.
	m.watermark = max(m.watermark, m.encoder.expireRuns(now, now.Add(-m.interval)))
	m.appendToBatch(b, now)
	return m.watermark
}

// Stop stops polling, without waiting for a read in progress, and appends the last reading of every series to b.
// The monitor must not be used afterwards.
func (m *Monitor) Stop(b *event.Batch) {
	close(m.stop)
	now := m.drainQueue()
	m.processes.removeAll()
	m.emitIncludedCPUs()
	m.encoder.endAllRuns(now)
	m.appendToBatch(b, now)
}

// drainQueue applies the queued samples, and returns the time at which it emptied the queue.
func (m *Monitor) drainQueue() event.Time {
	samples, now := m.queue.drain(m.spareSamples)
	for _, sample := range samples {
		m.applySample(sample)
	}
	clear(samples)
	m.spareSamples = samples
	return now
}

// applySample adds sample to its series and to that series' history. It ignores samples of removed processes.
func (m *Monitor) applySample(sample sample) {
	s := sample.series
	if id := s.counter.Process; id != 0 && !m.processes.hasProcess(id) {
		return
	}
	t := max(sample.time, m.watermark, s.lastSampleTime)
	if sample.value.Known {
		m.encoder.addPoint(s, t, sample.value.Value)
	} else {
		m.encoder.endRun(s)
	}
	switch {
	case s.history == nil:
	case sample.value.Known:
		s.history.setValue(t, t.Add(s.ttl), sample.value.Value)
	default:
		s.history.invalidateFrom(t)
	}
}

// appendToBatch moves the pending counters and readings to b, with a loss at time now if samples were dropped.
func (m *Monitor) appendToBatch(b *event.Batch, now event.Time) {
	m.encoder.moveToBatch(b)
	if lostCount := m.queue.lostCount.Swap(0); lostCount > 0 {
		b.Losses = append(b.Losses, event.Loss{Time: now, Kind: event.LostReadings, Count: lostCount})
	}
}
