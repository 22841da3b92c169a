package rocpd

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
)

// descriptorSuffix ends the symbol of a kernel descriptor, which rocpd stores as a kernel's name.
const descriptorSuffix = ".kd"

// firstChartID is the lowest rocpd_info_pmc id of the counters that are derived from GPU activity for AMD's viewers. They are
// not counters of the stream, so a replay skips them.
const firstChartID = 1 << 30

// unknownChartValue is the value of a derived counter while it is unknown. A viewer extends each value to the next, and has no gaps.
const unknownChartValue = -1

// A codeObjectKey identifies a row of rocpd_info_code_object.
type codeObjectKey struct {
	pid, agentRow int64
	uri           string
}

// A kernelKey identifies a row of rocpd_info_kernel_symbol.
type kernelKey struct {
	pid, agentRow int64
	kernel        event.Kernel
}

// A chartKey identifies a derived counter of one process.
type chartKey struct {
	agentRow int64
	name     string
}

type chart struct {
	*counterRow
	lastValue float64
}

// addGPUActivity stores activity in the journal. It adds no row to rocpd_kernel_dispatch, whose rows every reader counts as
// single dispatches with measured times.
func (w *Writer) addGPUActivity(activity *event.GPUActivity) {
	process := w.db.requireDefined(w.tables.Process(activity.Process), activity.Process)
	if process == nil {
		return
	}
	agentRow := w.findAgentRow(endpointAttributes{GPU: maybe[agents.ID](activity.GPU)})
	record := gpuActivityRecord{
		Process: activity.Process, GPU: maybe[agents.ID](activity.GPU), Start: activity.Start, End: activity.End,
		Samples: activity.Samples, IsMeasured: activity.IsMeasured, Times: gpuTimesRecord(activity.Times),
	}
	var dispatchCount uint64
	for _, kernel := range activity.Kernels {
		stackID := encodeStackID(kernel.Stack)
		if kernel.IsAmbiguous {
			stackID = ambiguousStackID
		}
		record.Kernels = append(record.Kernels, kernelActivityRecord{
			w.internKernel(kernelKey{process.pid, agentRow, kernel.Kernel}), stackID, int64(kernel.Dispatches), int64(kernel.Samples), int64(kernel.Time),
		})
		dispatchCount += kernel.Dispatches
	}
	w.appendJournal(tagGPUActivity, record)

	times, duration := activity.Times, activity.End.Sub(activity.Start)
	if duration <= 0 {
		return
	}
	busyName := "sampled_gpu_busy"
	if activity.IsMeasured {
		busyName = "measured_gpu_busy"
	}
	addPoint := func(name, units string, value float64) {
		w.addChartPoint(process, chartKey{agentRow, name}, units, activity.Start, math.Round(value))
	}
	busyPercent := 100 * float64(times.Kernel+times.Collective+times.Copy) / float64(duration)
	dispatchRate := float64(dispatchCount) / duration.Seconds()
	if times.Unknown >= duration {
		if busyPercent = unknownChartValue; dispatchCount == 0 {
			dispatchRate = unknownChartValue
		}
	}
	addPoint(busyName, "%", busyPercent)
	addPoint("gpu_state_unknown", "%", 100*float64(times.Unknown)/float64(duration))
	addPoint("kernel_dispatch_rate", "1/s", dispatchRate)
}

// addChartPoint adds a reading to the derived counter key of process, unless value equals its last reading.
func (w *Writer) addChartPoint(process *processRow, key chartKey, units string, timestamp event.Time, value float64) {
	series := process.charts[key]
	if series == nil {
		descriptor := pmcDescriptor{name: key.name, symbol: fmt.Sprintf("%s of process %d", key.name, process.pid), units: units}
		series = &chart{counterRow: w.addPMC(firstChartID+w.chartCount, process.pid, key.agentRow, agents.GPU, descriptor, key.name, "{}")}
		process.charts[key] = series
		w.chartCount++
	} else if series.lastValue == value {
		return
	}
	series.lastValue = value
	w.addPMCEvent(series.counterRow, timestamp, value)
}

// internKernel returns the id of the kernel symbol of key, and adds its rows if they are not cached. It returns zero for an
// unknown kernel.
func (w *Writer) internKernel(key kernelKey) int64 {
	if id, found := w.kernels[key]; found || key.kernel == (event.Kernel{}) {
		return id
	}
	objectKey := codeObjectKey{key.pid, key.agentRow, key.kernel.CodeObject}
	objectID, found := w.codeObjects[objectKey]
	if !found {
		objectID = w.codeObjects.put(objectKey, w.db.queryInt(
			"INSERT INTO rocpd_info_code_object{uuid} (nid, pid, agent_id, uri) VALUES (1, ?, ?, ?) RETURNING id", key.pid, key.agentRow, objectKey.uri))
	}
	return w.kernels.put(key, w.db.queryInt(`INSERT INTO rocpd_info_kernel_symbol{uuid} (nid, pid, code_object_id, kernel_name, display_name, extdata)
		VALUES (1, ?, ?, nullif(?, '') || ?, ?, json_object('state', ?)) RETURNING id`,
		key.pid, objectID, key.kernel.Symbol, descriptorSuffix, key.kernel.Name, string(key.kernel.State)))
}

func (r *replay) decodeGPUActivity(record gpuActivityRecord) event.GPUActivity {
	r.requireDefined(r.tables.Process(record.Process))
	activity := event.GPUActivity{
		Process: record.Process, GPU: event.Maybe[agents.ID](record.GPU), Start: record.Start, End: record.End,
		Samples: record.Samples, IsMeasured: record.IsMeasured, Times: event.GPUTimes(record.Times),
	}
	for _, fields := range record.Kernels {
		kernelID, stackID, dispatchCount, sampleCount, duration := fields[0], fields[1], fields[2], fields[3], fields[4]
		activity.Kernels = append(activity.Kernels, event.KernelActivity{
			Kernel: r.readKernel(kernelID), Stack: decodeStackID(uint64(max(stackID, 0))), IsAmbiguous: stackID == ambiguousStackID,
			Dispatches: uint64(dispatchCount), Samples: uint32(sampleCount), Time: time.Duration(duration),
		})
	}
	return activity
}

func (r *replay) readKernel(id int64) event.Kernel {
	if kernel, found := r.kernels[id]; found || id == 0 {
		return kernel
	}
	kernel, found := r.db.queryKernel(id)
	r.requireDefined(found)
	return r.kernels.put(id, kernel)
}

// queryKernel returns the kernel whose row in rocpd_info_kernel_symbol has id. Its State is set only in roctap's files.
func (db *database) queryKernel(id int64) (kernel event.Kernel, found bool) {
	for row := range db.query(`SELECT symbol.display_name, symbol.kernel_name, object.uri, iif(json_valid(symbol.extdata), symbol.extdata ->> 'state', '')
		FROM rocpd_info_kernel_symbol symbol LEFT JOIN rocpd_info_code_object object ON object.id = symbol.code_object_id WHERE symbol.id = ?`, id) {
		return event.Kernel{
			Name: row.ColumnText(0), Symbol: strings.TrimSuffix(row.ColumnText(1), descriptorSuffix),
			CodeObject: row.ColumnText(2), State: event.GPUState(row.ColumnText(3)),
		}, true
	}
	return kernel, false
}
