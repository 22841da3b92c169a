package rocpd

import (
	"github.com/ncruces/go-sqlite3"

	"github.com/roctap/roctap/event"
)

// A rowKind is the kind of a row of foreignRowsSQL. Rows of one time are read in this order.
type rowKind int

const (
	rangeRow rowKind = iota
	markRow
	callRow
	copyRow // sorted at the start of its call
	allocationRow
	transferRow // the same memory copy again, sorted at the start of its transfer
	dispatchRow
	readingRow
)

// The conditions on the category of a region, for both rocprofv3 and rocprofiler-systems.
const (
	isAPISQL    = `(category LIKE '%hip%api%' OR category LIKE '%hsa%api%' OR category LIKE '%rccl%api%')`
	isMarkerSQL = `(category LIKE 'marker_core%' OR category LIKE 'rocm_marker_api')`
)

// foreignRowsSQL selects the rows of all tables in order of time, with the columns of [scanForeignRow]. Its parameter is a
// JSON array of the string ids of the functions to read.
const foreignRowsSQL = `
	WITH event AS NOT MATERIALIZED (
		SELECT e.id, e.stack_id, c.string AS category, iif(json_valid(e.extdata), e.extdata ->> 'message', NULL) AS message
		FROM rocpd_event e LEFT JOIN rocpd_string c ON c.id = e.category_id),
	region AS NOT MATERIALIZED (
		SELECT r.start, r."end", r.tid, r.name_id, r.event_id, s.string AS name, e.stack_id, e.category, e.message
		FROM rocpd_region r JOIN event e ON e.id = r.event_id JOIN rocpd_string s ON s.id = r.name_id WHERE r.start > 0),
	caller AS MATERIALIZED (
		SELECT stack_id, start, tid FROM region WHERE stack_id > 0 AND ` + isAPISQL + `
		AND stack_id IN (SELECT e.stack_id FROM rocpd_memory_copy c JOIN rocpd_event e ON e.id = c.event_id) GROUP BY stack_id),
	arguments AS MATERIALIZED (
		SELECT event_id, json_group_object(name, value || '') AS json FROM rocpd_arg
		WHERE name IN ('sizeBytes', 'size', 'ByteCount', 'width', 'height', 'kind', 'src', 'dst', 'stream', 'hStream') GROUP BY event_id)
	SELECT start, 0, start, "end", tid, name, coalesce(message, name), 0, 0, 0, 0, 0, 0 FROM region WHERE ` + isMarkerSQL + `
	UNION ALL
	SELECT s.timestamp, 1, s.timestamp, s.timestamp, t.tid, '', e.message, 0, 0, 0, 0, 0, 0
	FROM rocpd_sample s JOIN event e ON e.id = s.event_id JOIN rocpd_track t ON t.id = s.track_id
	WHERE s.timestamp > 0 AND ` + isMarkerSQL + ` AND s.event_id NOT IN (SELECT event_id FROM rocpd_region WHERE event_id IS NOT NULL)
	UNION ALL
	SELECT start, 2, start, "end", tid, name, arguments.json, 0, 0, 0, 0, 0, 0 FROM region LEFT JOIN arguments USING (event_id)
	WHERE name_id IN (SELECT value FROM json_each(?)) AND ` + isAPISQL + `
	UNION ALL
	SELECT coalesce(caller.start, c.start), 3, c.start, c."end", coalesce(caller.tid, c.tid), '', '', c.size,
		coalesce(c.src_agent_id, -1), c.src_address, coalesce(c.dst_agent_id, -1), c.dst_address, coalesce(c.stream_id, -1)
	FROM rocpd_memory_copy c LEFT JOIN rocpd_event e ON e.id = c.event_id LEFT JOIN caller USING (stack_id)
	UNION ALL
	SELECT start, 4, start, "end", tid, type, level, size, coalesce(agent_id, -1), address, 0, 0, 0 FROM rocpd_memory_allocate
	WHERE start > 0 AND type IN ('ALLOC', 'FREE') AND level IN ('REAL', 'VIRTUAL')
	UNION ALL
	SELECT start, 5, start, "end", pid, '', '', 0, coalesce(src_agent_id, -1), 0, coalesce(dst_agent_id, -1), 0, 0 FROM rocpd_memory_copy WHERE start > 0
	UNION ALL
	SELECT start, 6, start, "end", pid, '', '', 0, agent_id, 0, 0, 0, kernel_id FROM rocpd_kernel_dispatch WHERE start > 0
	UNION ALL
	SELECT min(s.timestamp), 7, v.id, 0, v.pmc_id, '', '', v.value, 0, 0, 0, 0, v.event_id
	FROM rocpd_pmc_event v JOIN rocpd_sample s USING (event_id) WHERE s.timestamp > 0 GROUP BY v.id
	ORDER BY 1, 2, 3, 4 DESC`

// A foreignRow is a row of foreignRowsSQL.
type foreignRow struct {
	sortTime   event.Time
	kind       rowKind
	start, end event.Time // for a reading, start is its row id
	ownerRow   int64      // the process of a transfer or a dispatch, the counter of a reading, or else the thread
	name       string     // the function, or the type of an allocation
	detail     string     // the text of a range, the arguments of a call as JSON, or the level of an allocation
	size       uint64
	value      float64         // of a reading
	src, dst   foreignLocation // an allocation and a dispatch have only src
	relatedRow int64           // the stream of a copy, the symbol of a dispatch, or the event of a reading
}

type foreignLocation struct {
	agentRow int64
	address  uint64
}

func scanForeignRow(statement *sqlite3.Stmt) foreignRow {
	row := foreignRow{
		sortTime: event.Time(statement.ColumnInt64(0)), kind: rowKind(statement.ColumnInt(1)),
		start: event.Time(statement.ColumnInt64(2)), end: event.Time(statement.ColumnInt64(3)),
		ownerRow: statement.ColumnInt64(4), name: statement.ColumnText(5), detail: statement.ColumnText(6),
		size: uint64(statement.ColumnInt64(7)), value: statement.ColumnFloat(7),
		src:        foreignLocation{statement.ColumnInt64(8), uint64(statement.ColumnInt64(9))},
		dst:        foreignLocation{statement.ColumnInt64(10), uint64(statement.ColumnInt64(11))},
		relatedRow: statement.ColumnInt64(12),
	}
	row.end = max(row.start, row.end)
	return row
}

func (r *foreignReplay) readRow(row *foreignRow) {
	switch thread := r.threads[row.ownerRow]; {
	case row.kind == readingRow:
		r.readReading(row)
	case row.kind == transferRow:
		r.readTransfer(row)
	case row.kind == dispatchRow:
		r.readDispatch(row)
	case row.kind == copyRow && (thread == nil || row.sortTime <= 0):
		r.orphanedCopies.Count++
		r.orphanedCopies.Bytes += row.size
	case thread == nil:
	case row.kind == copyRow:
		r.readCopy(thread, row)
	case row.kind == allocationRow:
		r.readAllocation(thread, row)
	case row.kind == callRow:
		r.readCall(thread, row)
	default:
		r.readRange(thread, row)
	}
}
