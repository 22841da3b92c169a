package rocpd

import (
	"strings"
	"time"

	"github.com/roctap/roctap/event"
)

// unsupportedValue is the power, temperature or activity that a GPU reports if it has no such sensor.
const unsupportedValue = 65535

// maxPlausibleValue is the largest plausible CPU time in seconds, and resident memory in MB. Older releases of
// rocprofiler-systems stored nanoseconds and bytes under those units.
const maxPlausibleValue = 1e7

type foreignCounter struct {
	definition      event.Counter // its ID is zero until it has been emitted
	divisor         float64       // see [restoreValue]
	isInNanoseconds bool
	// pageFaults is set for resident memory, if it shares its row in rocpd_info_pmc with the count of page faults.
	pageFaults *foreignCounter
	lastEvent  int64
}

func (r *foreignReplay) readCounters() {
	hasBytesUnderMB := false
	for row := range r.db.query(`SELECT c.id, c.agent_id, c.pid, c.name, c.units, max(v.value) FROM rocpd_pmc_event v JOIN rocpd_info_pmc c ON c.id = v.pmc_id
		WHERE v.event_id IN (SELECT event_id FROM rocpd_sample) GROUP BY c.id`) {
		agent, found := r.agents[row.ColumnInt64(1)]
		if !found {
			continue
		}
		counter, name, isImplausible := &foreignCounter{}, row.ColumnText(3), row.ColumnFloat(5) > maxPlausibleValue
		definition := &counter.definition
		*definition, counter.divisor = decodeCounterName(name, row.ColumnText(4))
		definition.Agent = agent.ID
		if process := r.processes[row.ColumnInt64(2)]; process != nil && (strings.HasPrefix(name, "process_") || strings.HasPrefix(name, "thread_")) {
			definition.Process = process.id
		}
		switch {
		case definition.Name == event.UserTime || definition.Name == event.KernelTime:
			counter.isInNanoseconds = isImplausible
		case counter.divisor == megabyte && definition.Name != event.VirtualMemory:
			hasBytesUnderMB = hasBytesUnderMB || isImplausible
		}
		if name == amdDescriptors[event.PageFaults].name && definition.Name == event.ResidentMemory {
			counter.pageFaults = &foreignCounter{definition: *definition}
			counter.pageFaults.definition.Name, counter.pageFaults.definition.Unit = event.PageFaults, amdDescriptors[event.PageFaults].units
		}
		r.counters[row.ColumnInt64(0)] = counter
	}
	if hasBytesUnderMB {
		for _, counter := range r.counters {
			counter.divisor = 0
		}
	}
}

func (r *foreignReplay) readReading(row *foreignRow) {
	counter := r.counters[row.ownerRow]
	if counter == nil {
		return
	}
	r.readRowCounts.readings++
	isSecondValue := counter.lastEvent == row.relatedRow
	if counter.lastEvent = row.relatedRow; isSecondValue && counter.pageFaults != nil {
		counter = counter.pageFaults
	}
	value, definition := restoreValue(row.value, counter.divisor), &counter.definition
	switch {
	case value == unsupportedValue && (definition.Unit == "%" || definition.Unit == "W" || definition.Unit == "°C"):
		return
	case counter.isInNanoseconds:
		value = time.Duration(value).Seconds()
	}
	if definition.ID == 0 {
		r.lastCounter++
		definition.ID = r.lastCounter
		r.batch.Counters = append(r.batch.Counters, *definition)
	}
	r.batch.Readings = append(r.batch.Readings, event.Reading{Counter: definition.ID, Time: row.sortTime, Value: value})
}
