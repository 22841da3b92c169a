package export

import (
	"encoding/csv"
	"io"
	"strconv"
	"strings"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/report"
	"github.com/roctap/roctap/internal/stream"
	"github.com/roctap/roctap/internal/stream/timebase"
	"github.com/roctap/roctap/internal/textfmt"
)

func formatDecimal[T ~int | ~int64 | ~uint16](n T) string { return strconv.FormatInt(int64(n), 10) }

func formatHex(n uint64) string { return "0x" + strconv.FormatUint(n, 16) }

func formatIfKnown[T int | uint16](n event.Maybe[T]) string {
	return keepCellIf(n.Known, formatDecimal(n.Value))
}

func keepCellIf(hasValue bool, cell string) string {
	if !hasValue {
		return ""
	}
	return cell
}

// escapeCell escapes text so that a spreadsheet does not evaluate it as a formula, and a terminal does not interpret it. In
// locales with a decimal comma, a spreadsheet also starts a new cell at a semicolon.
func escapeCell(text string) string {
	if text = textfmt.EscapeNonPrintable(text); !strings.Contains(text, ";") { // the usual case, which needs no allocation
		return quoteFormula(text)
	}
	cells := strings.Split(text, ";")
	for i, cell := range cells {
		cells[i] = quoteFormula(cell)
	}
	return strings.Join(cells, ";")
}

// quoteFormula prefixes cell with an apostrophe if a spreadsheet would evaluate it.
func quoteFormula(cell string) string {
	if trimmedCell := strings.TrimLeft(cell, ` "`); trimmedCell != "" && strings.IndexByte("=+-@", trimmedCell[0]) >= 0 {
		return "'" + cell
	}
	return cell
}

type csvExporter struct {
	table  CSVTable
	writer *csv.Writer
	cells  []string
}

// NewCSV returns an exporter that writes the rows of table to w.
func NewCSV(w io.Writer, table CSVTable) Exporter {
	e := &csvExporter{table: table, writer: csv.NewWriter(w)}
	for _, column := range table.columns {
		e.cells = append(e.cells, column.name)
	}
	_ = e.writer.Write(e.cells) // the next write returns any error
	return e
}

// A csvStream converts the stream of one file. After an error it writes nothing.
type csvStream struct {
	exporter *csvExporter
	file     source
	tables   *stream.Tables[*csvThread, *csvThread, string, stream.Unused]
	row      csvRow // reused, since it escapes to the heap
	err      error
}

func (e *csvExporter) StartStream(file *timebase.File) event.Consumer {
	return applyCompletions(&csvStream{
		exporter: e, file: source{file},
		tables: stream.NewTables(stream.Hooks[*csvThread, *csvThread, string, stream.Unused]{
			NewProcess: func(process *event.Process) *csvThread { return &csvThread{process: new(*process)} },
			NewThread:  func(thread *event.Thread, owner *csvThread) *csvThread { return &csvThread{owner.process, *thread} },
			NewStack:   func(stack *event.Stack) string { return escapeCell(report.FormatCallSite(stack.Frames)) },
		}),
	})
}

func (s *csvStream) Consume(batch *event.Batch) error {
	s.tables.Define(batch)
	defer s.tables.Release(batch)
	s.exporter.table.writeRows(s, batch)
	return s.err
}

// writeRow writes s.row, which belongs to owner, the thread or the process with ownerID.
func writeRow[ID any](s *csvStream, owner *csvThread, ownerID ID) {
	if s.err == nil && owner == nil {
		s.err = newUndefinedIDError(s.file.File, ownerID)
	}
	if s.err != nil {
		return
	}
	s.row.csvThread, s.row.file = *owner, s.file
	for i, column := range s.exporter.table.columns {
		s.exporter.cells[i] = column.formatCell(&s.row)
	}
	s.err = s.exporter.writer.Write(s.exporter.cells)
}

// selectCalls returns a function that writes a row for each call of a batch that satisfies hasRow.
func selectCalls(hasRow func(*event.Call) bool) func(*csvStream, *event.Batch) {
	return func(s *csvStream, batch *event.Batch) {
		for i := range batch.Calls {
			if call := &batch.Calls[i]; hasRow(call) {
				s.row = csvRow{Call: call, start: call.Start, ranges: call.Ranges, callSite: s.tables.Stack(call.Stack)}
				writeRow(s, s.tables.Thread(call.Thread), call.Thread)
			}
		}
	}
}

func (s *csvStream) writeKernels(batch *event.Batch) {
	for _, activity := range batch.GPUActivities {
		for _, kernel := range activity.Kernels {
			s.row = csvRow{activity: &activity, kernel: &kernel, start: activity.Start, callSite: s.tables.Stack(kernel.Stack)}
			if kernel.IsAmbiguous {
				s.row.callSite = event.AmbiguousLaunchName
			}
			writeRow(s, s.tables.Process(activity.Process), activity.Process)
		}
	}
}

func (s *csvStream) writeRanges(batch *event.Batch) {
	for _, r := range batch.Ranges {
		s.row = csvRow{roctxRange: &r, start: r.Start, ranges: r.Ranges}
		writeRow(s, s.tables.Thread(r.Thread), r.Thread)
	}
}

func (e *csvExporter) Close() error {
	e.writer.Flush()
	return e.writer.Error()
}
