package metrics

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/smi"
)

// readingCollector is a Prometheus collector of the latest value of each counter of a GPU or a CPU.
type readingCollector struct {
	now func() event.Time
	// maxAge is the age after which a polled value is stale. Its source has then stopped responding, and the series is
	// omitted.
	maxAge time.Duration

	mutex  sync.Mutex // guards series and their latest readings
	series []*series
}

type series struct {
	desc          *prometheus.Desc
	valueType     prometheus.ValueType
	scale         float64
	labelValues   []string
	isPolled      bool
	latestReading event.Reading
}

func newReadingCollector(now func() event.Time, interval time.Duration) *readingCollector {
	return &readingCollector{now: now, maxAge: event.LongestRun + 3*max(interval, time.Second)}
}

// addSeries starts exporting counter and returns its series, or returns nil if counter is not exported.
func (r *readingCollector) addSeries(counter *event.Counter, allAgents agents.List) *series {
	s := newSeries(counter, allAgents)
	if s != nil {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		r.series = append(r.series, s)
	}
	return s
}

func (r *readingCollector) addReadings(readings []event.Reading, tables *idTables) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, reading := range readings {
		if s := tables.Counter(reading.Counter).device; s != nil {
			s.latestReading = reading
		}
	}
}

// newSeries returns the series of c, or nil unless c is a machine-wide counter of a CPU or a GPU.
func newSeries(c *event.Counter, allAgents agents.List) *series {
	if c.Process != 0 {
		return nil
	}
	name, scale := convertToBaseUnits(c.Name)
	s := &series{valueType: prometheus.GaugeValue, scale: scale}
	if c.CPU.Known {
		s.labelValues, s.isPolled = []string{strconv.Itoa(c.CPU.Value), c.Source}, c.Source == event.FrequencyMeasured
		s.desc = prometheus.NewDesc("roctap_"+name, "A CPU's clock, or its limit.", []string{"cpu", "source"}, nil)
		return s
	}
	gpu, _ := allAgents.ByID(c.Agent)
	for metric := range smi.NumMetrics {
		if gpu.Type != agents.GPU || metric.String() != c.Name {
			continue
		}
		if isCumulative(metric) {
			name, s.valueType = name+"_total", prometheus.CounterValue
		}
		s.labelValues, s.isPolled = []string{strconv.Itoa(gpu.GPUIndex), gpu.PCIAddress}, true
		s.desc = prometheus.NewDesc("roctap_gpu_"+name, "A GPU's "+c.Name+", in base units.", []string{"gpu", "pci_address"}, nil)
		return s
	}
	return nil
}

// convertToBaseUnits returns name with the base unit that Prometheus's conventions require, and the factor that converts its
// values.
func convertToBaseUnits(name string) (string, float64) {
	for _, unit := range []struct {
		from, to string
		scale    float64
	}{
		{"_percent", "_ratio", 0.01},
		{"_mhz", "_hertz", 1e6},
		{"_mtps", "_transfers_per_second", 1e6},
		{"_gbps", "_bytes_per_second", 1e9 / 8},
		{"_bits", "_flags", 1},
	} {
		if stem, found := strings.CutSuffix(name, unit.from); found {
			return stem + unit.to, unit.scale
		}
	}
	return name, 1
}

func isCumulative(metric smi.Metric) bool {
	return slices.Contains([]smi.Metric{
		smi.Energy, smi.FirmwareTicks, smi.ProchotResidency, smi.PowerResidency, smi.ThermalResidency, smi.RegulatorResidency,
		smi.MemoryResidency, smi.PCIeTraffic, smi.PCIeReplays, smi.PCIeRecoveries, smi.XGMIRead, smi.XGMIWritten,
	}, metric)
}

// Describe sends no descriptors, because the set of series depends on the hardware.
func (*readingCollector) Describe(chan<- *prometheus.Desc) {}

func (r *readingCollector) Collect(metrics chan<- prometheus.Metric) {
	r.mutex.Lock()
	snapshot := make([]series, len(r.series))
	for i, s := range r.series {
		snapshot[i] = *s
	}
	r.mutex.Unlock()

	now := r.now()
	for _, s := range snapshot {
		if s.latestReading.Time != 0 && (!s.isPolled || now.Sub(s.latestReading.Time) <= r.maxAge) {
			metrics <- prometheus.MustNewConstMetric(s.desc, s.valueType, s.latestReading.Value*s.scale, s.labelValues...)
		}
	}
}
