package rocpd

import (
	"fmt"
	"strings"

	"github.com/roctap/roctap/event"
)

// The texts of the notices about what a file of AMD's tools lacks.
const (
	foreignNotice      = "another tool wrote this file: it has neither stacks nor statuses, so its calls count as successful"
	foreignGapNotice   = "HIP calls were not traced, so copies may be missing"
	foreignStateNotice = "this file lacks the times of kernels or of copies, so a GPU's state between the others is unknown"
)

// foreignRowCounts is the number of rows of each table that were read.
type foreignRowCounts struct {
	regions, dispatches, allocations, readings int64
}

// inspectTracedDomains determines what the file's writer traced, and emits notices of what it did not. It returns the string
// ids of the functions that have a role.
func (r *foreignReplay) inspectTracedDomains() (functionIDs []int64) {
	functionIDs = []int64{} // nil would be marshaled as null
	var hasHIPCalls, hasAsyncCopies bool
	for row := range r.db.query(`SELECT id, string FROM rocpd_string WHERE id IN (SELECT name_id FROM
		(SELECT r.name_id, c.string AS category FROM rocpd_region r JOIN rocpd_event e ON e.id = r.event_id JOIN rocpd_string c ON c.id = e.category_id)
		WHERE ` + isAPISQL + ")") {
		function := row.ColumnText(1)
		role := inferRole(function)
		if role != "" {
			functionIDs = append(functionIDs, row.ColumnInt64(0))
		}
		hasHIPCalls = hasHIPCalls || strings.HasPrefix(function, "hip")
		hasAsyncCopies = hasAsyncCopies || role == event.RoleCopy && strings.Contains(strings.ToLower(function), "async")
	}
	hasDispatches := r.db.queryInt("SELECT EXISTS (SELECT 1 FROM rocpd_kernel_dispatch)") != 0
	r.hasCopyRows = r.db.queryInt("SELECT EXISTS (SELECT 1 FROM rocpd_memory_copy)") != 0
	// A synchronous call bounds the time of a transfer that has no row.
	r.isGapIdle = hasDispatches && (r.hasCopyRows || hasHIPCalls && !hasAsyncCopies)

	r.addNotice(foreignNotice, "")
	if !hasHIPCalls {
		r.addNotice(foreignGapNotice, event.NoticeGap)
	}
	if !r.isGapIdle && (hasDispatches || r.hasCopyRows) {
		r.addNotice(foreignStateNotice, "")
	}
	return functionIDs
}

func (r *foreignReplay) addNotice(text string, kind event.NoticeKind) {
	r.batch.Notices = append(r.batch.Notices, event.Notice{Time: r.start, Text: text, Kind: kind})
}

// reportUnreadRows emits a loss for the copies and dispatches that could not be read, and a notice that counts the other rows
// that the stream omits or aggregates.
func (r *foreignReplay) reportUnreadRows() {
	countRows := func(table string) int64 { return r.db.queryInt("SELECT count(*) FROM " + table) }
	r.orphanedCopies.Kind = event.LostCopies
	orphanedDispatches := event.Loss{Kind: event.LostDispatches, Count: uint64(countRows("rocpd_kernel_dispatch") - r.readRowCounts.dispatches)}
	for _, loss := range []event.Loss{r.orphanedCopies, orphanedDispatches} {
		if loss.Time, loss.Start, loss.End = r.end, r.start, r.end; loss.Count > 0 {
			r.batch.Losses = append(r.batch.Losses, loss)
		}
	}

	var parts []string
	for _, omission := range []struct {
		description string
		rowCount    int64
	}{
		{"regions of other functions and CPU samples", countRows("rocpd_region") - r.readRowCounts.regions},
		{"hardware counter values", countRows("rocpd_pmc_event") - r.readRowCounts.readings},
		{"scratch and other allocations", countRows("rocpd_memory_allocate") - r.readRowCounts.allocations},
		{"argument rows, except sizes, kinds, addresses and streams", countRows("rocpd_arg")},
		{"kernel dispatches, except as totals for each interval", r.readRowCounts.dispatches},
	} {
		if omission.rowCount > 0 {
			parts = append(parts, fmt.Sprintf("%s (%d)", omission.description, omission.rowCount))
		}
	}
	if len(parts) > 0 {
		r.addNotice("these rows of the original file are omitted: "+strings.Join(parts, "; "), event.NoticeUnreadRows)
	}
}
