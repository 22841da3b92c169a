package rocpd

import (
	"cmp"
	"fmt"
	"math"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/smi"
)

type counterRow struct {
	id, category, track int64
	divisor             float64
}

// pmcDescriptor describes a counter in rocpd_info_pmc.
type pmcDescriptor struct {
	name, symbol, units string
	divisor             float64
}

// megabyte is the divisor of AMD's unit "MB". Rounding restores every byte count below 2 PB exactly.
const megabyte = 1e6

// amdDescriptors maps roctap's counter names to those of rocprofiler-systems, for the counters that both record.
var amdDescriptors = map[string]pmcDescriptor{
	event.ResidentMemory:        {"process_physical_memory", "Page RSS", "MB", megabyte},
	event.VirtualMemory:         {"process_virtual_memory", "Virt Mem", "MB", megabyte},
	event.PeakMemory:            {"process_memory_hwm", "Peak RSS", "MB", megabyte},
	event.ContextSwitches:       {"process_context_switch", "Ctx Switches", "count", 0},
	event.PageFaults:            {"process_page_fault", "Page Faults", "count", 0},
	event.UserTime:              {"process_user_cpu_time", "User Time", "sec", 0},
	event.KernelTime:            {"process_kernel_cpu_time", "Kernel Time", "sec", 0},
	smi.GFXBusy.String():        {"device_busy_gfx", "GFX Busy", "%", 0},
	smi.MemoryBusy.String():     {"device_busy_umc", "UMC Avg. Busy", "%", 0},
	smi.MultimediaBusy.String(): {"device_busy_mm", "MM Busy", "%", 0},
	smi.Temperature.String():    {"device_temp", "Temp", "°C", 0},
	smi.Power.String():          {"device_power", "Pow", "W", 0},
	smi.VRAMUsed.String():       {"device_memory_usage", "MemUsg", "MB", megabyte},
	smi.PCIeWidth.String():      {"device_pcie_link_width", "PCIe Width", "lanes", 0},
	smi.PCIeSpeed.String():      {"device_pcie_link_speed", "PCIe Speed", "MT/s", 0},
	smi.GFXClock.String():       {smi.GFXClock.String(), "GFX Clock", "MHz", 0},
	smi.MemoryClock.String():    {smi.MemoryClock.String(), "Mem Clock", "MHz", 0},
}

// frequencyNameFormat formats a CPU frequency counter's name from the CPU agent's index and the CPU number.
const frequencyNameFormat = "cpu_frequency [%d] Core [%d]"

// encodeCounterName returns the descriptor of counter. agentIndex is the index of counter's agent among those of its type.
func encodeCounterName(counter *event.Counter, agentIndex int) pmcDescriptor {
	if descriptor, found := amdDescriptors[counter.Name]; found {
		return descriptor
	}
	name := counter.Name
	switch {
	case counter.CPU.Known && counter.Name == event.CPUFrequency:
		name = fmt.Sprintf(frequencyNameFormat, agentIndex, counter.CPU.Value)
	case counter.CPU.Known:
		name += fmt.Sprintf(" [%d]", counter.CPU.Value)
	}
	return pmcDescriptor{name, name, counter.Unit, 0}
}

// decodeCounterName is the inverse of encodeCounterName, and also accepts the names of older AMD releases. divisor is
// the argument for [restoreValue].
func decodeCounterName(name, units string) (counter event.Counter, divisor float64) {
	// The older format has only one number. In both formats the last number is the CPU number.
	var indexes [2]int
	if parsedCount, _ := fmt.Sscanf(name, frequencyNameFormat, &indexes[0], &indexes[1]); parsedCount > 0 {
		return event.Counter{Name: event.CPUFrequency, Unit: "MHz", CPU: event.Known(indexes[parsedCount-1])}, 0
	}
	if name == amdDescriptors[event.PageFaults].name && units == "MB" { // misnamed by rocprofiler-systems in 2025
		name = amdDescriptors[event.ResidentMemory].name
	}
	for roctapName, amdDescriptor := range amdDescriptors {
		switch {
		case amdDescriptor.name != name:
		case amdDescriptor.divisor == megabyte:
			return event.Counter{Name: roctapName, Unit: "bytes"}, megabyte
		default:
			return event.Counter{Name: roctapName, Unit: amdDescriptor.units}, 0
		}
	}
	return event.Counter{Name: name, Unit: units}, 0
}

// restoreValue converts a stored value back to the counter's unit. A divisor of zero means no conversion.
func restoreValue(storedValue, divisor float64) float64 {
	if divisor == 0 {
		return storedValue
	}
	return math.Round(storedValue * divisor)
}

// addCounter stores counter. process is nil for a machine-wide counter.
func (w *Writer) addCounter(counter *event.Counter, process *processRow) *counterRow {
	agent := w.agents[counter.Agent]
	descriptor := encodeCounterName(counter, agent.LogicalNodeTypeID)
	record := counterRecord{counter.ID, counter.Name, counter.Unit, counter.Agent, maybe[int](counter.CPU), counter.Process, counter.Source, descriptor.divisor}
	w.appendJournal(tagCounter, record)

	// AMD's viewer uses only the symbol as a chart's title, so the symbol must identify the series.
	if counter.Source != "" {
		descriptor.symbol += " (" + counter.Source + ")"
	}
	pid := int64(machinePID)
	if process != nil {
		pid = process.pid
		descriptor.symbol += fmt.Sprintf(" of process %d", pid)
	}
	agentRow := int64(agent.ID)
	if agent.Type == "" {
		agentRow = w.unknownAgent
	}
	return w.addPMC(int64(counter.ID), pid, agentRow, cmp.Or(agent.Type, agents.CPU), descriptor, counter.Name, w.db.marshal(record))
}

// addPMC adds the row id to rocpd_info_pmc, and a track for its readings.
func (w *Writer) addPMC(id, pid, agentRow int64, agentType agents.Type, descriptor pmcDescriptor, description, extdata string) *counterRow {
	w.db.exec(`INSERT INTO rocpd_info_pmc{uuid} (id, nid, pid, agent_id, target_arch, event_code, instance_id, name, symbol,
		description, component, units, value_type, block, expression, is_constant, is_derived, extdata)
		VALUES (?, 1, ?, ?, ?, 0, 0, ?, ?, ?, '', ?, 'ABS', '', '', 0, 0, ?)`,
		id, pid, agentRow, string(agentType), descriptor.name, descriptor.symbol, description, descriptor.units, extdata)

	category := "cpu_frequency"
	if agentType == agents.GPU {
		category = "amd_smi"
	}
	return &counterRow{id, w.internString(category), w.addTrack(pid, nil, descriptor.name), cmp.Or(descriptor.divisor, 1)}
}

func (w *Writer) addReading(reading *event.Reading) {
	if counter := w.db.requireDefined(w.tables.Counter(reading.Counter), reading.Counter); counter != nil {
		w.addPMCEvent(counter, reading.Time, reading.Value)
	}
}

func (w *Writer) addPMCEvent(counter *counterRow, timestamp event.Time, value float64) {
	id := w.addEvent(counter.category, 0, 0)
	w.samples.addRow(id, id, counter.track, int64(timestamp))
	w.readings.addRow(id, id, counter.id, int64(math.Float64bits(value/counter.divisor)))
}
