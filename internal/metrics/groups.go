package metrics

import (
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/textfmt"
)

const (
	maxGroups = 256
	// groupRetention is how long a group's series outlive its last process, so that a scrape reads their final values.
	groupRetention = 10 * time.Minute
	// overflowLabel is the label of the processes that exceed maxGroups, and of the names that exceed maxTopNames.
	overflowLabel = "[other]"
)

// groupLabels are the values of the first labels that listLabelNames returns.
type groupLabels [5]string

// listLabelNames returns the names of a group's labels, followed by extraNames. It avoids "job", "pod" and "container",
// which Prometheus assigns to the scrape target.
func listLabelNames(extraNames ...string) []string {
	return append([]string{"process", "container_id", "pod_uid", "slurm_job", "rank"}, extraNames...)
}

// A processGroup is the set of processes that have the same labels. It caches their series.
type processGroup struct {
	labels       groupLabels
	processCount int
	lastExitTime event.Time

	blockedSeconds   map[event.Role]prometheus.Counter
	routes           map[route]*routeSeries
	kernels, ranges  topSeries
	partialCoverages map[*process]float64 // of the processes that are traced in windows
}

func newProcessGroup(labels groupLabels) *processGroup {
	return &processGroup{labels: labels, blockedSeconds: map[event.Role]prometheus.Counter{}, routes: map[route]*routeSeries{}, partialCoverages: map[*process]float64{}}
}

func (g *processGroup) listLabelValues(extraValues ...string) []string {
	return append(g.labels[:], extraValues...)
}

// A groupTable assigns processes to groups, and creates the vectors whose series expire with their group.
type groupTable struct {
	registry      *prometheus.Registry
	factory       promauto.Factory
	coverage      *prometheus.GaugeVec
	vectors       []*prometheus.MetricVec
	groups        map[groupLabels]*processGroup
	overflowGroup *processGroup
	allAgents     agents.List
}

func newGroupTable(registry *prometheus.Registry) *groupTable {
	g := &groupTable{
		registry: registry, factory: promauto.With(registry), groups: map[groupLabels]*processGroup{}, overflowGroup: newProcessGroup(groupLabels{overflowLabel}),
	}
	g.coverage = g.newGauge("roctap_call_coverage_ratio",
		"Fraction of the copies, fills and waits that is recorded. Below 1, a process exceeds --max-overhead and their metrics are estimates.")
	return g
}

func (g *groupTable) newCounter(name, help string, labelNames ...string) *prometheus.CounterVec {
	return g.newCounterWith(g.factory, name, help, labelNames...)
}

func (g *groupTable) newCounterWith(factory promauto.Factory, name, help string, labelNames ...string) *prometheus.CounterVec {
	vector := factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, listLabelNames(labelNames...))
	g.vectors = append(g.vectors, vector.MetricVec)
	return vector
}

func (g *groupTable) newGauge(name, help string, labelNames ...string) *prometheus.GaugeVec {
	vector := g.factory.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, listLabelNames(labelNames...))
	g.vectors = append(g.vectors, vector.MetricVec)
	return vector
}

func (g *groupTable) newHistogram(name, help string, buckets []float64, labelNames ...string) histogramVec {
	vector := newHistogramVec(prometheus.NewDesc(name, help, listLabelNames(labelNames...), nil), buckets)
	g.registry.MustRegister(vector)
	g.vectors = append(g.vectors, vector.MetricVec)
	return vector
}

// formatGPULabel returns the index of the GPU with id. If id is unknown, it returns "" if isOffGPU is set.
func (g *groupTable) formatGPULabel(id event.Maybe[agents.ID], isOffGPU bool) string {
	if gpu, found := g.allAgents.ByID(id.Value); found && id.Known {
		return strconv.Itoa(gpu.GPUIndex)
	} else if isOffGPU {
		return ""
	}
	return "unknown"
}

// sanitizeLabel escapes the control characters of value, and replaces invalid UTF-8, which Prometheus rejects.
func sanitizeLabel(value string) string { return textfmt.EscapeNonPrintable(string([]rune(value))) }

// findThreadGroup returns the group of the process of t, or the overflow group if t is nil.
func (g *groupTable) findThreadGroup(t *thread) *processGroup {
	if t == nil {
		return g.overflowGroup
	}
	return g.findProcessGroup(t.process)
}

// findProcessGroup returns the group of p, or the overflow group if p is nil.
func (g *groupTable) findProcessGroup(p *process) *processGroup {
	if p == nil {
		return g.overflowGroup
	}
	if p.group == nil {
		labels := groupLabels{p.Name, p.Container, p.Pod, p.Job, p.Rank}
		for i, value := range labels {
			labels[i] = sanitizeLabel(value)
		}
		p.group = g.findOrAddGroup(labels)
		p.group.processCount++
		g.setCoverage(p, 1)
	}
	return p.group
}

func (g *groupTable) findOrAddGroup(labels groupLabels) *processGroup {
	if g.groups[labels] == nil && len(g.groups) < maxGroups && labels != g.overflowGroup.labels {
		g.groups[labels] = newProcessGroup(labels)
	}
	if group := g.groups[labels]; group != nil {
		return group
	}
	return g.overflowGroup
}

func (p *process) leaveGroup(now event.Time) {
	if p.group != nil {
		p.group.processCount--
		p.group.lastExitTime = now
	}
}

func (g *groupTable) expireGroups(now event.Time) {
	for labels, group := range g.groups {
		if group.processCount > 0 || now.Sub(group.lastExitTime) < groupRetention {
			continue
		}
		labelFilter := prometheus.Labels{}
		for i, name := range listLabelNames() {
			labelFilter[name] = labels[i]
		}
		for _, vector := range g.vectors {
			vector.DeletePartialMatch(labelFilter)
		}
		delete(g.groups, labels)
	}
}
