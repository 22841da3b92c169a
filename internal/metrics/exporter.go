// Package metrics serves the live event stream to Prometheus and to profile scrapers, in bounded memory.
package metrics

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream"
)

// Exporter is a consumer that maintains metrics and builds profiles on request. No lock that Consume needs is held while
// waiting for a client.
type Exporter struct {
	// HasPublicNames lets every client read the metrics that name kernels and ranges. Set it before calling Handler.
	HasPublicNames bool

	registry     *prometheus.Registry
	nameRegistry *prometheus.Registry // the metrics that name kernels and ranges
	now          func() event.Time

	recording event.Recording
	tables    *idTables
	groups    *groupTable
	calls     *callMetrics
	activity  *activityMetrics
	memory    *memoryMetrics
	readings  *readingCollector

	lostEvents             *prometheus.CounterVec
	lostBytes, noticeCount prometheus.Counter
	processCount           prometheus.Gauge

	mutex             sync.Mutex // guards the following fields
	openGaps          stream.OpenGaps
	windows           []*window
	lastWatermarkTime event.Time // when the last batch with a watermark was consumed
	lastSerial        windowSerial
}

// New returns an exporter that registers its metrics in registry. now reads the stream's clock, and interval is the polling
// interval of the stream's counters.
func New(registry *prometheus.Registry, now func() event.Time, interval time.Duration) *Exporter {
	factory := promauto.With(registry)
	groups, nameRegistry := newGroupTable(registry), prometheus.NewRegistry()
	e := &Exporter{
		registry: registry, nameRegistry: nameRegistry, now: now, readings: newReadingCollector(now, interval),
		groups: groups, calls: newCallMetrics(groups), activity: newActivityMetrics(groups, nameRegistry), memory: newMemoryMetrics(groups),
		lostEvents: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "roctap_lost_total", Help: "Events that roctap dropped or truncated. The other metrics do not include them.",
		}, []string{"kind"}),
		lostBytes: factory.NewCounter(prometheus.CounterOpts{
			Name: "roctap_lost_copy_bytes_total", Help: "Bytes of the copies that roctap dropped.",
		}),
		noticeCount: factory.NewCounter(prometheus.CounterOpts{
			Name: "roctap_notices_total", Help: "Notices of gaps in tracing. The log of roctap has the details.",
		}),
		processCount: factory.NewGauge(prometheus.GaugeOpts{Name: "roctap_processes", Help: "Processes being traced."}),
	}
	e.tables = e.newIDTables()
	registry.MustRegister(e.readings)
	for _, kind := range event.LossKinds() {
		e.lostEvents.WithLabelValues(string(kind)) // an alert on a rate needs a zero sample before the first loss
	}
	return e
}

// Consume updates the metrics and the open profile windows from batch. It always returns nil.
func (e *Exporter) Consume(batch *event.Batch) error {
	if batch.Recording != nil {
		e.recording = *batch.Recording
		e.groups.allAgents = batch.Recording.Agents
	}
	e.tables.Define(batch)
	e.calls.addBatch(batch, e.tables)
	e.activity.addBatch(batch, e.tables, e.now())
	e.readings.addReadings(batch.Readings, e.tables)
	e.groups.addCoverageReadings(batch.Readings, e.tables)
	for _, loss := range batch.Losses {
		e.lostEvents.WithLabelValues(string(loss.Kind)).Add(float64(loss.Count))
		e.lostBytes.Add(float64(loss.Bytes))
	}
	e.noticeCount.Add(float64(len(batch.Notices)))
	e.updateWindows(batch)
	e.memory.addBatch(batch, e.tables) // after updateWindows, since a new window starts with the memory before batch
	e.tables.Release(batch)
	e.groups.expireGroups(e.now())
	e.processCount.Set(float64(e.tables.ProcessCount()))
	return nil
}
