package rocpd

import (
	"fmt"
	"strings"

	"github.com/ncruces/go-sqlite3"

	"github.com/roctap/roctap/event"
)

const (
	copyCategory   = "MEMORY_COPY"
	sampleCategory = "timer_sampling"
)

// regionColumns is the column values that are derived from a region's attributes.
type regionColumns struct {
	attributes, category, name, pid, tid int64
	copyName, srcAgent, dstAgent, stream int64
	sampleTrack                          int64
}

// addAppender returns the result of [newAppender], and registers it to be flushed at each commit.
func (w *Writer) addAppender(tableSpec, values string, lastType sqlite3.Datatype) *appender {
	table := newAppender(w.db, tableSpec, values, lastType)
	w.appenders = append(w.appenders, table)
	return table
}

func (w *Writer) createAppenders() {
	w.events = w.addAppender(
		"rocpd_event{uuid} (correlation_id, category_id, stack_id, parent_stack_id)", // SQLite's automatic ids equal those of addEvent
		"(0, ?, ?, ?)", sqlite3.INTEGER)
	w.regions = w.addAppender(
		`rocpd_region{uuid} (nid, id, event_id, pid, tid, start, "end", name_id, extdata)`,
		"(1, ?, ?, ?, ?, ?, ?, ?, ?)", sqlite3.TEXT)
	// With a NULL queue, AMD's viewer shows no copies.
	w.copies = w.addAppender(
		`rocpd_memory_copy{uuid} (nid, queue_id, id, event_id, pid, tid, start, "end", name_id,
			dst_agent_id, dst_address, src_agent_id, src_address, size, stream_id, extdata)`,
		"(1, 0, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", sqlite3.TEXT)
	w.samples = w.addAppender("rocpd_sample{uuid} (id, event_id, track_id, timestamp)", "(?, ?, ?, ?)", sqlite3.INTEGER)
	w.readings = w.addAppender("rocpd_pmc_event{uuid} (id, event_id, pmc_id, value)", "(?, ?, ?, ?)", sqlite3.FLOAT)
	w.markerEvents = w.addAppender("rocpd_event{uuid} (correlation_id, stack_id, parent_stack_id, category_id, extdata)", "(0, 0, 0, ?, ?)", sqlite3.TEXT)
	w.marks = w.addAppender("rocpd_sample{uuid} (id, event_id, track_id, timestamp, extdata)", "(?, ?, ?, ?, ?)", sqlite3.TEXT)
	// With a NULL queue and stream, AMD's viewer shows no allocations.
	const allocationTable = `rocpd_memory_allocate{uuid} (nid, queue_id, stream_id, level, id, event_id, pid, tid, agent_id, start, "end", address, size, type)`
	w.realAllocations = w.addAppender(allocationTable, "(1, 0, 0, 'REAL', ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", sqlite3.TEXT)
	w.virtualAllocations = w.addAppender(allocationTable, "(1, 0, 0, 'VIRTUAL', ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", sqlite3.TEXT)
	w.collectiveArguments = w.newCollectiveArguments()
}

// addEvent adds a row to rocpd_event and returns its id. In rocpd, stack_id identifies a call, not a stack trace.
func (w *Writer) addEvent(category int64, call, parent event.CallID) int64 {
	w.events.addRow(category, int64(call), int64(parent))
	w.marker.LastEvent++
	return w.marker.LastEvent
}

func (w *Writer) addRegion(id int64, columns *regionColumns, name int64, start, end event.Time, details *regionDetails) {
	w.scratch = details.appendTo(w.scratch[:0])
	w.regions.addRow(id, id, columns.pid, columns.tid, int64(start), int64(max(start, end)), name, w.regions.storeText(w.scratch))
}

func newRegionDetails(columns *regionColumns, stack event.StackID, rangesID int64) regionDetails {
	return regionDetails{
		attributesIndex: event.Known(uint64(columns.attributes)),
		stackIndex:      event.Known(uint64(encodeStackID(stack))),
		rangesIndex:     omitZero(uint64(rangesID)),
	}
}

func (w *Writer) addCall(call *event.Call) {
	attributes := extractAttributes(call)
	columns := w.resolveColumns(attributes)
	details := newRegionDetails(columns, call.Stack, w.internRanges(call.Ranges))
	if call.IsCopy {
		machine := &call.Machine
		details[cpuIndex], details[cpuMHzIndex] = convertWidth[uint64](machine.CPU), convertWidth[uint64](machine.CPUMHz)
		details[gpuBusyIndex], details[gpuMHzIndex] = convertWidth[uint64](machine.GPUBusyPercent), convertWidth[uint64](machine.GPUMHz)
	} else {
		details[bytesIndex] = call.Bytes
		details[srcIndex] = event.Maybe[uint64]{Value: call.Src.Address - attributes.Src.Base, Known: call.Src.Address != 0}
		details[dstIndex] = event.Maybe[uint64]{Value: call.Dst.Address - attributes.Dst.Base, Known: call.Dst.Address != 0}
	}
	if call.IsBatchElement() || call.IsCopy && call.Function == copyCategory {
		w.addCopyWithoutRegion(columns, call, &details)
		return
	}
	id := w.addEvent(columns.category, call.ID, call.Parent)
	switch {
	case call.IsCopy:
		w.addCopy(id, w.addEvent(w.copyCategory, call.ID, call.ID), columns, call, nil)
	case call.Allocation != nil:
		w.addAllocation(id, columns, call, &details)
	case call.Collective != nil:
		w.addCollective(id, call, &details)
	}
	w.addRegion(id, columns, columns.name, call.Start, call.End, &details)
}

// resolveColumns returns the column values for attributes.
func (w *Writer) resolveColumns(attributes regionAttributes) *regionColumns {
	// Hashing the whole key would add 2% to the time of a copy.
	if attributes.RangeKind == "" && !attributes.Allocation.Known && !attributes.Collective.Known {
		if cached := w.commonColumns[attributes.commonAttributes]; cached != nil {
			return cached
		}
		return w.commonColumns.put(attributes.commonAttributes, w.buildColumns(attributes))
	}
	if cached := w.operationColumns[attributes]; cached != nil {
		return cached
	}
	return w.operationColumns.put(attributes, w.buildColumns(attributes))
}

// buildColumns computes the result of resolveColumns, and adds the strings, track and stream that it refers to.
func (w *Writer) buildColumns(attributes regionAttributes) *regionColumns {
	thread := w.db.requireDefined(w.tables.Thread(attributes.Thread), attributes.Thread)
	if thread == nil {
		return &regionColumns{}
	}
	columns := &regionColumns{attributes: w.findOrAddString(w.db.marshal(attributes)), pid: thread.pid, tid: thread.id}
	switch {
	case attributes.RangeKind != "":
		if attributes.RangeKind == event.Mark && thread.markTrack == 0 {
			thread.markTrack = w.addTrack(thread.pid, thread.id, markerCategory)
		}
		columns.category, columns.sampleTrack = w.internString(markerCategory), thread.markTrack
	case attributes.IsSample:
		if thread.sampleTrack == 0 {
			thread.sampleTrack = w.addTrack(thread.pid, thread.id, fmt.Sprintf("Thread %d (S) %d", thread.index, thread.tid))
		}
		columns.category, columns.sampleTrack = w.internString(sampleCategory), thread.sampleTrack
	default:
		columns.category, columns.name = w.internString(formatCategory(attributes.Function)), w.internString(attributes.Function)
	}
	if attributes.IsCopy {
		call := attributes.toCall()
		columns.copyName = w.internString(formatCopyName(call.Direction()))
		columns.srcAgent, columns.dstAgent, columns.stream = w.findAgentRow(attributes.Src), w.findAgentRow(attributes.Dst), w.addStream(thread, attributes.Stream.Value)
	}
	return columns
}

// addStream adds the row of HIP stream handle if it is missing, and returns its id. The id is the string id of the
// stream's name, which is unique.
func (w *Writer) addStream(thread *threadRow, handle uint64) int64 {
	const perThreadStream = 2 // hipStreamPerThread
	name := fmt.Sprintf("Stream %#x of process %d", handle, thread.pid)
	switch handle {
	case 0:
		return 0
	case perThreadStream:
		name += fmt.Sprintf(", thread %d", thread.tid)
	}
	id := w.internString(name)
	w.db.exec("INSERT OR IGNORE INTO rocpd_info_stream{uuid} (id, nid, pid, name) VALUES (?, 1, ?, ?)", id, thread.pid, name)
	return id
}

func formatCategory(function string) string {
	switch {
	case strings.HasPrefix(function, "hsa_amd_"):
		return "HSA_AMD_EXT_API"
	case strings.HasPrefix(function, "hsa_ext_image_"):
		return "HSA_IMAGE_EXT_API"
	case strings.HasPrefix(function, "hsa_"):
		return "HSA_CORE_API"
	case strings.HasPrefix(function, "nccl"):
		return "RCCL_API"
	case function == allocationCategory: // an allocation of another tool's file, whose function is unknown
		return allocationCategory
	}
	return "HIP_RUNTIME_API_EXT"
}

func formatCopyName(direction event.Direction) string {
	switch direction {
	case event.HostToHost:
		return "MEMORY_COPY_HOST_TO_HOST"
	case event.HostToDevice:
		return "MEMORY_COPY_HOST_TO_DEVICE"
	case event.DeviceToHost:
		return "MEMORY_COPY_DEVICE_TO_HOST"
	case event.DeviceToDevice:
		return "MEMORY_COPY_DEVICE_TO_DEVICE"
	}
	return "MEMORY_COPY_NONE"
}
