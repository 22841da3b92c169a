package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream"
	"github.com/roctap/roctap/smi"
)

// memoryMetrics maintains the metrics of allocations, and the driver's memory counters for each process group.
type memoryMetrics struct {
	*groupTable
	allocationCount, allocatedBytes, failureCount *prometheus.CounterVec
	inUseBytes                                    *prometheus.GaugeVec
	gaugesByCounterName                           map[string]*prometheus.GaugeVec
}

// A liveAllocation is an allocation that has not been freed, and the gauge that includes it.
type liveAllocation struct {
	gauge     prometheus.Gauge
	byteCount float64
}

// A memoryCounter is a counter of the memory that a process holds on one GPU.
type memoryCounter struct {
	event.Counter
	process *process
	gauge   prometheus.Gauge // nil until the first reading
	value   float64
}

func newMemoryMetrics(groups *groupTable) *memoryMetrics {
	return &memoryMetrics{
		groupTable:      groups,
		allocationCount: groups.newCounter("roctap_allocations_total", "Allocations that succeeded.", "kind", "gpu"),
		allocatedBytes:  groups.newCounter("roctap_allocated_bytes_total", "Bytes of the allocations that succeeded.", "kind", "gpu"),
		failureCount:    groups.newCounter("roctap_allocation_failures_total", "Allocations that failed.", "kind", "gpu"),
		inUseBytes:      groups.newGauge("roctap_memory_in_use_bytes", "Bytes of the traced allocations that have not been freed.", "kind", "gpu"),
		gaugesByCounterName: map[string]*prometheus.GaugeVec{
			event.GPUMemoryAtAttach:  groups.newGauge("roctap_memory_at_attach_bytes", "GPU memory that processes held when tracing began.", "gpu"),
			smi.ProcessVRAM.String(): groups.newGauge("roctap_process_vram_bytes", "GPU memory that processes hold, according to the driver.", "gpu"),
		},
	}
}

// addCounter returns the state of counter, which belongs to p, or nil if counter is not exported.
func (m *memoryMetrics) addCounter(counter *event.Counter, p *process) *memoryCounter {
	if p == nil || m.gaugesByCounterName[counter.Name] == nil {
		return nil
	}
	state := &memoryCounter{Counter: *counter, process: p}
	p.memoryCounters = append(p.memoryCounters, state)
	return state
}

func (m *memoryMetrics) addBatch(batch *event.Batch, tables *idTables) {
	for i := range batch.Calls {
		if call := &batch.Calls[i]; call.Allocation != nil {
			m.addCall(call, tables.Thread(call.Thread))
		}
	}
	for _, reading := range batch.Readings {
		counter := tables.Counter(reading.Counter).memory
		if counter == nil {
			continue
		}
		if counter.gauge == nil {
			labelValues := m.findProcessGroup(counter.process).listLabelValues(m.formatGPULabel(event.Known(counter.Agent), false))
			counter.gauge = m.gaugesByCounterName[counter.Name].WithLabelValues(labelValues...)
		}
		counter.gauge.Add(reading.Value - counter.value) // the processes of a group share the gauge
		counter.value = reading.Value
	}
}

// addCall adds call, an allocation or a free by caller, which is nil if it is undefined.
func (m *memoryMetrics) addCall(call *event.Call, caller *thread) {
	if call.Role == event.RoleFree {
		if caller == nil {
			return
		}
		if allocation, found := caller.process.allocations.Remove(call); found {
			allocation.gauge.Sub(allocation.byteCount)
		}
		return
	}
	kind := call.Allocation.Kind
	labelValues := m.findThreadGroup(caller).listLabelValues(kind.String(), m.formatGPULabel(call.Allocation.GPU, kind == event.PinnedAllocation))
	if call.Outcome == event.Failed {
		m.failureCount.WithLabelValues(labelValues...).Inc()
	}
	if !stream.IsSuccessfulAllocation(call) {
		return
	}
	allocation := liveAllocation{m.inUseBytes.WithLabelValues(labelValues...), float64(call.Bytes.Value)}
	m.allocationCount.WithLabelValues(labelValues...).Inc()
	m.allocatedBytes.WithLabelValues(labelValues...).Add(allocation.byteCount)
	if caller != nil && caller.process.allocations.Add(call, allocation) {
		allocation.gauge.Add(allocation.byteCount)
	}
}

// releaseMemory subtracts the memory of p, which has exited, from the gauges of its group.
func (p *process) releaseMemory() {
	for allocation := range p.allocations.Values() {
		allocation.gauge.Sub(allocation.byteCount)
	}
	for _, counter := range p.memoryCounters {
		if counter.gauge != nil {
			counter.gauge.Sub(counter.value)
		}
	}
}
