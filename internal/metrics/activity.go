package metrics

import (
	"cmp"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/roctap/roctap/event"
)

// activityMetrics maintains the metrics of GPU states, kernels, thread states, ranges and RCCL calls.
type activityMetrics struct {
	*groupTable
	gpuSeconds, gpuSampleCount, threadSeconds       *prometheus.CounterVec
	dispatchCount, collectiveCount, collectiveBytes *prometheus.CounterVec
	kernels, ranges                                 topVectors
}

// newActivityMetrics registers the metrics that name kernels and ranges in nameRegistry, and the others in that of groups.
func newActivityMetrics(groups *groupTable, nameRegistry *prometheus.Registry) *activityMetrics {
	newNameCounter := func(name, help, labelName string) *prometheus.CounterVec {
		return groups.newCounterWith(promauto.With(nameRegistry), name, help, labelName)
	}
	return &activityMetrics{
		groupTable:     groups,
		gpuSeconds:     groups.newCounter("roctap_gpu_state_seconds_total", "Sampled time of a GPU in each state, for these processes.", "gpu", "state"),
		gpuSampleCount: groups.newCounter("roctap_gpu_state_samples_total", "Reads of the queues from which GPU times are estimated.", "gpu"),
		dispatchCount:  groups.newCounter("roctap_dispatches_total", "Kernel dispatches.", "gpu"),
		threadSeconds: groups.newCounter("roctap_thread_state_seconds_total",
			"Sampled wall-clock time of threads, except sleeping threads that drive no GPU.", "state", "gpu_state"),
		collectiveCount: groups.newCounter("roctap_collectives_total", "RCCL calls that succeeded. A graph launch makes none.", "function"),
		collectiveBytes: groups.newCounter("roctap_collective_bytes_total", "Bytes given to the RCCL calls that succeeded.", "function"),
		kernels: topVectors{
			newNameCounter("roctap_kernel_dispatches_total", "Dispatches of the kernels with the most GPU time, and of all others.", "kernel"),
			newNameCounter("roctap_kernel_seconds_total", "Sampled GPU time of the kernels with the most, and of all others.", "kernel"),
		},
		ranges: topVectors{
			newNameCounter("roctap_ranges_total", "ROCTx ranges that ended and marks, for the texts with the most time, and for all others.", "range"),
			newNameCounter("roctap_range_seconds_total", "Duration of those ranges.", "range"),
		},
	}
}

// addBatch adds the events of batch, which is consumed at the time now.
func (m *activityMetrics) addBatch(batch *event.Batch, tables *idTables, now event.Time) {
	for i := range batch.GPUActivities {
		m.addGPUActivity(&batch.GPUActivities[i], m.findProcessGroup(tables.Process(batch.GPUActivities[i].Process)), now)
	}
	for i := range batch.WallSamples {
		if sample := &batch.WallSamples[i]; !sample.IsBackground && sample.Duration() > 0 {
			labelValues := m.findThreadGroup(tables.Thread(sample.Thread)).listLabelValues(string(sample.State), sample.GPUState.String())
			m.threadSeconds.WithLabelValues(labelValues...).Add(sample.Duration().Seconds())
		}
	}
	for _, r := range batch.Ranges {
		if group := m.findThreadGroup(tables.Thread(r.Thread)); r.End >= r.Start {
			group.ranges.addEvents(m.ranges, group, now, r.Text, 1, r.End.Sub(r.Start))
		}
	}
	for i := range batch.Calls {
		if call := &batch.Calls[i]; call.Role == event.RoleCollective && call.Outcome == event.Succeeded {
			labelValues := m.findThreadGroup(tables.Thread(call.Thread)).listLabelValues(sanitizeLabel(call.Function))
			m.collectiveCount.WithLabelValues(labelValues...).Inc()
			m.collectiveBytes.WithLabelValues(labelValues...).Add(float64(call.Bytes.Value))
		}
	}
}

func (m *activityMetrics) addGPUActivity(activity *event.GPUActivity, group *processGroup, now event.Time) {
	gpu := m.formatGPULabel(activity.GPU, false)
	m.gpuSampleCount.WithLabelValues(group.listLabelValues(gpu)...).Add(float64(activity.Samples))
	for _, state := range event.GPUStates() {
		m.gpuSeconds.WithLabelValues(group.listLabelValues(gpu, state.String())...).Add(activity.Times.Get(state).Seconds())
	}
	dispatchCount := m.dispatchCount.WithLabelValues(group.listLabelValues(gpu)...)
	for _, kernel := range activity.Kernels {
		dispatchCount.Add(float64(kernel.Dispatches))
		group.kernels.addEvents(m.kernels, group, now, cmp.Or(kernel.Kernel.Name, event.UnknownKernelName), kernel.Dispatches, kernel.Time)
	}
}
