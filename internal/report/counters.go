package report

import (
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/smi"
)

// readingHandler adds a reading of one counter to the report.
type readingHandler func(event.Reading)

// newReadingHandler returns the handler for counter, or nil if the report does not use its readings.
// p is the counter's process, or nil for a machine-wide counter.
func (r *Report) newReadingHandler(counter *event.Counter, p *process) readingHandler {
	n, g := r.node, r.node.findGPU(event.Known(counter.Agent))
	switch counter.Name {
	case event.TracerTime:
		return func(reading event.Reading) { r.getCurrentRecording().addTracerTime(reading, r.start) }
	case event.TracerMemory:
		return func(reading event.Reading) { r.getCurrentRecording().TracerBytes = uint64(reading.Value) }
	case event.CPUFrequency, event.CPUFrequencyRated:
		return func(reading event.Reading) { n.maxCPUMHz = max(n.maxCPUMHz, reading.Value) }
	case event.CPUFrequencyMax:
		limit := getOrCreate(n.cpuFrequencyLimits, counter.CPU.Value)
		return func(reading event.Reading) {
			n.maxCPUMHz = max(n.maxCPUMHz, reading.Value)
			limit.setValue(reading.Value)
		}
	case event.UserTime, event.KernelTime:
		if p != nil {
			return newSecondsHandler(&p.cpu.cpuTime)
		}
	case smi.ProcessVRAM.String():
		if p != nil {
			p.markGPUUsed(g)
		}
		return nil
	case smi.ProcessEvictedTime.String():
		if p != nil {
			p.evictedTimes = append(p.evictedTimes, new(time.Duration))
			return newSecondsHandler(p.evictedTimes[len(p.evictedTimes)-1])
		}
	case event.CallCoverage:
		if p != nil {
			return r.newCoverageHandler(p)
		}
	case event.GPUMemoryAtAttach:
		if p != nil {
			return p.memory.newAttachHandler()
		}
	}
	for metric := range smi.NumMetrics {
		if g != nil && p == nil && counter.Name == metric.String() {
			return func(reading event.Reading) { g.addReading(metric, reading) }
		}
	}
	return nil
}

// newSecondsHandler returns a handler that adds the increases of a cumulative counter of seconds to total.
func newSecondsHandler(total *time.Duration) readingHandler {
	var lastReading event.Reading
	return func(reading event.Reading) {
		if lastReading.Time != 0 {
			*total += scaleDuration(time.Second, max(reading.Value-lastReading.Value, 0))
		}
		lastReading = reading
	}
}
