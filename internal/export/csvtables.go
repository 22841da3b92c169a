package export

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/roctap/roctap/event"
)

// A csvRow is the input of the cells of one row. Its table determines which of the events are set.
type csvRow struct {
	*event.Call
	activity   *event.GPUActivity
	kernel     *event.KernelActivity
	roctxRange *event.Range

	csvThread
	file     source
	start    event.Time
	ranges   *event.RangeStack
	callSite string
}

// A csvThread is a thread and its process.
type csvThread struct {
	process *event.Process
	thread  event.Thread
}

// A csvColumn has an empty cell where the value is unknown or not applicable.
type csvColumn struct {
	name       string
	formatCell func(*csvRow) string
}

// A CSVTable is one kind of row that [NewCSV] can write.
type CSVTable struct {
	Name    string
	columns []csvColumn
	// writeRows calls writeRow for each event of batch that has a row.
	writeRows func(stream *csvStream, batch *event.Batch)
}

// ListCSVTables returns the tables. The first is the default.
func ListCSVTables() []CSVTable {
	const (
		processNames = "start_ns start_utc host pid process container pod job rank"
		threadNames  = processNames + " tid thread range"
		callNames    = threadNames + " function call_site call_ns bytes stream"
	)
	outcomeColumn := csvColumn{"outcome", func(r *csvRow) string { return escapeCell(string(r.Outcome)) }}
	return []CSVTable{
		{"copies", listCopyColumns(), selectCalls(func(call *event.Call) bool { return call.IsCopy })},
		{"kernels", append(selectCopyColumns(processNames+" call_site"), listKernelColumns()...), (*csvStream).writeKernels},
		{
			"allocations", slices.Concat(selectCopyColumns(callNames), []csvColumn{outcomeColumn}, listAllocationColumns()),
			selectCalls(func(call *event.Call) bool { return call.Allocation != nil }),
		},
		{
			"collectives", slices.Concat(selectCopyColumns(callNames), []csvColumn{outcomeColumn}, listCollectiveColumns()),
			selectCalls(func(call *event.Call) bool { return call.Collective != nil }),
		},
		{"ranges", append(selectCopyColumns(threadNames), listRangeColumns()...), (*csvStream).writeRanges},
	}
}

// selectCopyColumns returns the columns of the table of copies that have one of the space-separated names.
func selectCopyColumns(names string) []csvColumn {
	return slices.DeleteFunc(listCopyColumns(), func(column csvColumn) bool { return !slices.Contains(strings.Fields(names), column.name) })
}

func listCopyColumns() []csvColumn {
	return []csvColumn{
		{"start_ns", func(r *csvRow) string { return formatDecimal(r.file.ToAxisTime(r.start)) }},
		{"start_utc", func(r *csvRow) string {
			wallTime := r.file.ToWallClock(r.start)
			return keepCellIf(!wallTime.IsZero(), wallTime.UTC().Format("2006-01-02T15:04:05.000000000Z"))
		}},
		{"host", func(r *csvRow) string { return escapeCell(r.file.Node.Hostname) }},
		{"pid", func(r *csvRow) string { return formatDecimal(r.process.PID) }},
		{"process", func(r *csvRow) string { return escapeCell(r.process.Name) }},
		{"tid", func(r *csvRow) string { return formatDecimal(r.thread.TID) }},
		{"thread", func(r *csvRow) string { return escapeCell(r.thread.Name) }},
		{"function", func(r *csvRow) string { return escapeCell(r.Function) }},
		{"direction", func(r *csvRow) string { return string(r.Direction()) }},
		{"bytes", func(r *csvRow) string { return keepCellIf(r.Bytes.Known, strconv.FormatUint(r.Bytes.Value, 10)) }},
		{"call_ns", func(r *csvRow) string { return keepCellIf(r.End != 0, formatDecimal(r.TimeInCall())) }},
		{"timing", func(r *csvRow) string { return escapeCell(string(r.Transfer.Timing)) }},
		{"transfer_start_ns", func(r *csvRow) string {
			return keepCellIf(isTimed(r.Call), formatDecimal(r.file.ToAxisTime(r.Transfer.Start)))
		}},
		{"transfer_ns", func(r *csvRow) string { return keepCellIf(isTimed(r.Call), formatDecimal(r.Transfer.Duration())) }},
		{"src_memory", func(r *csvRow) string { return escapeCell(string(r.Src.Memory)) }},
		{"src_gpu", func(r *csvRow) string { return formatIfKnown(r.file.findGPUIndex(r.Src.GPU)) }},
		{"src_address", func(r *csvRow) string { return keepCellIf(r.Src.Address != 0, formatHex(r.Src.Address)) }},
		{"dst_memory", func(r *csvRow) string { return escapeCell(string(r.Dst.Memory)) }},
		{"dst_gpu", func(r *csvRow) string { return formatIfKnown(r.file.findGPUIndex(r.Dst.GPU)) }},
		{"dst_address", func(r *csvRow) string { return keepCellIf(r.Dst.Address != 0, formatHex(r.Dst.Address)) }},
		{"stream", func(r *csvRow) string { return keepCellIf(r.Stream.Known, formatHex(r.Stream.Value)) }},
		{"path", func(r *csvRow) string { return escapeCell(string(r.Path)) }},
		{"cpu", func(r *csvRow) string { return formatIfKnown(r.Machine.CPU) }},
		{"cpu_mhz", func(r *csvRow) string { return formatIfKnown(r.Machine.CPUMHz) }},
		{"gpu_busy_percent", func(r *csvRow) string { return formatIfKnown(r.Machine.GPUBusyPercent) }},
		{"gpu_mhz", func(r *csvRow) string { return formatIfKnown(r.Machine.GPUMHz) }},
		{"container", func(r *csvRow) string { return escapeCell(r.process.Container) }},
		{"pod", func(r *csvRow) string { return escapeCell(r.process.Pod) }},
		{"job", func(r *csvRow) string { return escapeCell(r.process.Job) }},
		{"rank", func(r *csvRow) string { return escapeCell(r.process.Rank) }},
		{"call_site", func(r *csvRow) string { return r.callSite }},
		{"batch_size", func(r *csvRow) string { return keepCellIf(r.BatchSize != 0, formatDecimal(int(r.BatchSize))) }},
		{"range", func(r *csvRow) string { return escapeCell(formatRanges(r.ranges)) }},
		{"estimated_copies", func(r *csvRow) string {
			return keepCellIf(r.Weight.IsEstimate(), strconv.FormatUint(r.ComputeTotals().Calls, 10))
		}},
		{"estimated_bytes", func(r *csvRow) string {
			return keepCellIf(r.Weight.IsEstimate(), strconv.FormatUint(r.ComputeTotals().Bytes, 10))
		}},
	}
}

func listKernelColumns() []csvColumn {
	formatTimeIf := func(isApplicable bool, duration time.Duration) string {
		return keepCellIf(isApplicable, formatDecimal(duration))
	}
	return []csvColumn{
		{"interval_ns", func(r *csvRow) string { return formatDecimal(r.activity.End.Sub(r.activity.Start)) }},
		{"gpu", func(r *csvRow) string { return formatIfKnown(r.file.findGPUIndex(r.activity.GPU)) }},
		{"kernel", func(r *csvRow) string { return escapeCell(cmp.Or(r.kernel.Kernel.Name, event.UnknownKernelName)) }},
		{"gpu_state", func(r *csvRow) string { return escapeCell(string(r.kernel.Kernel.State)) }},
		{"dispatches", func(r *csvRow) string { return strconv.FormatUint(r.kernel.Dispatches, 10) }},
		{"samples", func(r *csvRow) string {
			return keepCellIf(!r.activity.IsMeasured, formatDecimal(int(r.kernel.Samples)))
		}},
		{"sampled_ns", func(r *csvRow) string { return formatTimeIf(!r.activity.IsMeasured, r.kernel.Time) }},
		{"measured_ns", func(r *csvRow) string { return formatTimeIf(r.activity.IsMeasured, r.kernel.Time) }},
	}
}

func listAllocationColumns() []csvColumn {
	return []csvColumn{
		{"role", func(r *csvRow) string { return escapeCell(string(r.Role)) }},
		{"kind", func(r *csvRow) string { return escapeCell(string(r.Allocation.Kind)) }},
		{"gpu", func(r *csvRow) string { return formatIfKnown(r.file.findGPUIndex(r.Allocation.GPU)) }},
		{"address", func(r *csvRow) string { return keepCellIf(r.Allocation.Address != 0, formatHex(r.Allocation.Address)) }},
	}
}

func listCollectiveColumns() []csvColumn {
	return []csvColumn{
		{"data_type", func(r *csvRow) string { return escapeCell(r.Collective.DataType) }},
		{"communicator", func(r *csvRow) string {
			return keepCellIf(r.Collective.Communicator.Known, formatHex(r.Collective.Communicator.Value))
		}},
		{"communicator_rank", func(r *csvRow) string { return formatIfKnown(r.Collective.Rank) }},
		{"rank_count", func(r *csvRow) string { return formatIfKnown(r.Collective.RankCount) }},
		{"peer", func(r *csvRow) string { return formatIfKnown(r.Collective.Peer) }},
		{"sequence", func(r *csvRow) string {
			return keepCellIf(r.Collective.Sequence.Known, strconv.FormatUint(r.Collective.Sequence.Value, 10))
		}},
	}
}

func listRangeColumns() []csvColumn {
	return []csvColumn{
		{"kind", func(r *csvRow) string { return escapeCell(string(r.roctxRange.Kind)) }},
		{"text", func(r *csvRow) string { return escapeCell(r.roctxRange.Text) }},
		{"duration_ns", func(r *csvRow) string {
			return keepCellIf(r.roctxRange.End != 0, formatDecimal(r.roctxRange.End.Sub(r.start)))
		}},
	}
}
