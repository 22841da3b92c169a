package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream"
)

// maxRoutes bounds the number of routes for which one process group has series. A machine with 64 partitions has 4,096 GPU
// pairs.
const maxRoutes = 96

// callMetrics maintains the metrics that are derived from calls.
type callMetrics struct {
	*groupTable
	copyCount, copyBytes, blockedSeconds     *prometheus.CounterVec
	copySize, callDuration, transferDuration histogramVec

	untimedCopies stream.PendingCalls[untimedCopy] // the copies whose transfer a completion may still provide
}

type untimedCopy struct {
	series *routeSeries
	weight event.Weight
}

type route struct {
	direction event.Direction
	src, dst  event.Maybe[agents.ID]
}

// A routeSeries holds the series of one process group's copies between two endpoints. A histogram has many series, so the
// histograms are labeled by direction only.
type routeSeries struct {
	copyCount, copyBytes   prometheus.Counter
	copySize, callDuration *histogram
	labelValues            []string // the label values of the histograms
	transferDuration       map[event.Timing]*histogram
}

func newCallMetrics(groups *groupTable) *callMetrics {
	const estimateHelp = " It increases by estimates while roctap_call_coverage_ratio is below 1."
	durationBuckets := []float64{3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 10}
	return &callMetrics{
		groupTable:     groups,
		copyCount:      groups.newCounter("roctap_copies_total", "Copies that succeeded."+estimateHelp, "direction", "src_gpu", "dst_gpu"),
		copyBytes:      groups.newCounter("roctap_copy_bytes_total", "Bytes of the copies that succeeded."+estimateHelp, "direction", "src_gpu", "dst_gpu"),
		blockedSeconds: groups.newCounter("roctap_blocked_seconds_total", "Time that threads spent inside traced calls."+estimateHelp, "role"),
		copySize:       groups.newHistogram("roctap_copy_size_bytes", "Sizes of copies.", prometheus.ExponentialBuckets(64, 4, 13), "direction"),
		callDuration: groups.newHistogram("roctap_copy_call_duration_seconds",
			"Time inside copy calls. For an asynchronous copy it is the time to enqueue, not to transfer.", durationBuckets, "direction"),
		transferDuration: groups.newHistogram("roctap_copy_transfer_duration_seconds",
			"Duration of the transfer, for copies whose timing is known. The timing label is the method of measurement.",
			durationBuckets, "direction", "timing"),
	}
}

func (c *callMetrics) addBatch(batch *event.Batch, tables *idTables) {
	for i := range batch.Calls {
		call := &batch.Calls[i]
		if blocked := call.ComputeTotals().Blocked; blocked > 0 || call.IsCopy {
			group := c.findThreadGroup(tables.Thread(call.Thread))
			c.addBlocked(group, call.Role, blocked)
			if call.IsCopy {
				c.addCopy(c.findOrAddRoute(group, route{call.Direction(), call.Src.GPU, call.Dst.GPU}), call)
			}
		}
	}
	for _, completion := range batch.Completions {
		if pending, found := c.untimedCopies.Take(completion.Call); found {
			c.addTransfer(pending.series, completion.Transfer, pending.weight)
		}
	}
	for _, waits := range batch.ShortWaits {
		c.addBlocked(c.findThreadGroup(tables.Thread(waits.Thread)), event.RoleWait, waits.ComputeTotals().Blocked)
	}
}

func (c *callMetrics) addBlocked(group *processGroup, role event.Role, blocked time.Duration) {
	if blocked <= 0 {
		return
	}
	counter := group.blockedSeconds[role]
	if counter == nil {
		counter = c.blockedSeconds.WithLabelValues(group.listLabelValues(string(role))...)
		group.blockedSeconds[role] = counter
	}
	counter.Add(blocked.Seconds())
}

func (c *callMetrics) addCopy(series *routeSeries, call *event.Call) {
	totals := call.ComputeTotals()
	series.copyCount.Add(float64(totals.Calls))
	series.copyBytes.Add(float64(totals.Bytes))
	series.copySize.addValue(float64(call.Bytes.Value), call.Weight)
	if call.End != 0 {
		series.callDuration.addValue(call.TimeInCall().Seconds(), call.Weight)
	}
	if call.Transfer.Timing == event.TimingUnknown {
		c.untimedCopies.Put(call.ID, untimedCopy{series, call.Weight})
	}
	c.addTransfer(series, call.Transfer, call.Weight)
}

func (c *callMetrics) addTransfer(series *routeSeries, transfer event.Transfer, weight event.Weight) {
	if transfer.Timing == event.TimingUnknown {
		return
	}
	histogram := series.transferDuration[transfer.Timing]
	if histogram == nil {
		histogram = c.transferDuration.getHistogram(append(series.labelValues, string(transfer.Timing))...)
		series.transferDuration[transfer.Timing] = histogram
	}
	histogram.addValue(transfer.Duration().Seconds(), weight)
}

func (c *callMetrics) findOrAddRoute(group *processGroup, key route) *routeSeries {
	if series := group.routes[key]; series != nil {
		return series
	}
	if anyGPU := (route{direction: key.direction}); len(group.routes) >= maxRoutes && key != anyGPU {
		return c.findOrAddRoute(group, anyGPU)
	}
	direction := key.direction
	routeLabels := group.listLabelValues(direction.String(),
		c.formatGPULabel(key.src, direction == event.HostToDevice || direction == event.HostToHost || direction == event.FileToDevice),
		c.formatGPULabel(key.dst, direction == event.DeviceToHost || direction == event.HostToHost || direction == event.DeviceToFile))
	labels := group.listLabelValues(direction.String())
	series := &routeSeries{
		copyCount: c.copyCount.WithLabelValues(routeLabels...), copyBytes: c.copyBytes.WithLabelValues(routeLabels...),
		copySize: c.copySize.getHistogram(labels...), callDuration: c.callDuration.getHistogram(labels...),
		labelValues: labels, transferDuration: map[event.Timing]*histogram{},
	}
	group.routes[key] = series
	return series
}
