package rocpd

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/roctap/roctap/event"
)

type foreignThread struct {
	id         event.ThreadID
	process    *foreignProcess
	openRanges []openRange
	// calls is the current outermost call and the calls in it so far, in order of start. They are emitted when the outermost ends,
	// since the rows of their copies and allocations follow them.
	calls     []*foreignCall
	openCalls []*foreignCall // those of calls that enclose the time of the current row, outermost first
}

// A foreignCall is a call with the rows that belong to it.
type foreignCall struct {
	event.Call
	arguments    map[string]string
	isNestedCopy bool         // an enclosing call represents its copy
	copyRows     []foreignRow // of an outermost copy call
	// lastAllocation is the last nested call that allocated or freed memory.
	lastAllocation *foreignCall
	isMerged       bool // its Allocation was moved to an enclosing call, so it is not emitted
}

// inferRole returns the role that the name of function implies, or "" if roctap would not trace it.
func inferRole(function string) event.Role {
	containsAny := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(function, part) })
	}
	switch {
	case strings.HasPrefix(function, "nccl"):
		if containsAny("Reduce", "Gather", "Scatter", "Broadcast", "Bcast", "AllToAll", "AlltoAll", "Send", "Recv") {
			return event.RoleCollective
		}
	case strings.HasPrefix(function, "hipGraphLaunch"):
		return event.RoleGraphLaunch
	case containsAny("Graph", "_status", "profiling"): // these only describe operations
	case containsAny("Memcpy", "memory_copy", "memory_async_copy"):
		return event.RoleCopy
	case containsAny("Memset", "memory_fill"):
		return event.RoleFill
	case containsAny("Prefetch", "prefetch"):
		return event.RolePrefetch
	case containsAny("Synchronize"):
		return event.RoleWait
	case containsAny("Launch") && containsAny("Kernel"):
		return event.RoleLaunch
	case containsAny("Malloc", "HostAlloc", "MemAlloc", "hipMemCreate", "memory_allocate", "pool_allocate", "vmem_handle_create"):
		return event.RoleAllocate
	case containsAny("hipFree", "hipHostFree", "hipMemRelease", "memory_free", "pool_free", "vmem_handle_release"):
		return event.RoleFree
	}
	return ""
}

// findOpenCalls returns the calls that enclose now, outermost first.
func (t *foreignThread) findOpenCalls(now event.Time) []*foreignCall {
	for len(t.openCalls) > 1 && t.openCalls[len(t.openCalls)-1].End < now {
		t.openCalls = t.openCalls[:len(t.openCalls)-1]
	}
	return t.openCalls
}

func findOutermostCall(calls []*foreignCall, role event.Role) *foreignCall {
	if index := slices.IndexFunc(calls, func(call *foreignCall) bool { return call.Role == role }); index >= 0 {
		return calls[index]
	}
	return nil
}

// maxCallDepth bounds the length of [foreignThread.openCalls]. A deeper call is not the parent of any.
const maxCallDepth = 16

// openCall adds a call of thread with the interval of row. It derives the parent from the intervals, because the stored parent
// may be a region that is not read.
func (r *foreignReplay) openCall(thread *foreignThread, row *foreignRow, function string, role event.Role) *foreignCall {
	if len(thread.calls) > 0 && thread.calls[0].End <= row.start { // the calls are adjacent
		r.threadsInCall = slices.DeleteFunc(r.threadsInCall, func(otherThread *foreignThread) bool { return otherThread == thread })
		r.emitCalls(thread)
	}
	r.lastCall++
	call := &foreignCall{Call: event.Call{
		ID: r.lastCall, Thread: thread.id, Function: function, Role: role, Outcome: event.Succeeded,
		Start: row.start, End: row.end, Ranges: thread.findRanges(row.start),
	}}
	if enclosingCalls := thread.findOpenCalls(row.start); len(enclosingCalls) > 0 {
		call.Parent, call.isNestedCopy = enclosingCalls[len(enclosingCalls)-1].ID, findOutermostCall(enclosingCalls, event.RoleCopy) != nil
	} else {
		index, _ := slices.BinarySearchFunc(r.threadsInCall, call.End, func(otherThread *foreignThread, end event.Time) int {
			return cmp.Compare(otherThread.calls[0].End, end)
		})
		r.threadsInCall = slices.Insert(r.threadsInCall, index, thread)
	}
	if thread.calls = append(thread.calls, call); len(thread.openCalls) < maxCallDepth {
		thread.openCalls = append(thread.openCalls, call)
	}
	thread.process.lastCallEnd = max(thread.process.lastCallEnd, call.End)
	return call
}

func (r *foreignReplay) readCall(thread *foreignThread, row *foreignRow) {
	call := r.openCall(thread, row, row.name, inferRole(row.name))
	r.readRowCounts.regions++
	if row.detail != "" {
		_ = json.Unmarshal([]byte(row.detail), &call.arguments) // SQLite produced it; without it the arguments are unknown
	}
	if streamArgument, found := call.findArgument("stream", "hStream"); found {
		handle, _ := strconv.ParseUint(streamArgument, 0, 64) // the null stream has several spellings, none of which is another number
		call.Stream = event.Known(handle)
	}
	switch call.Role {
	case event.RoleAllocate, event.RoleFree:
		// Without an allocation row the address is unknown, so the memory would never appear to be freed.
		call.Outcome, call.Allocation = event.OutcomeUnknown, &event.Allocation{}
		call.Bytes = call.parseArgument("size")
	case event.RoleCollective:
		call.Collective = &event.Collective{IsPointToPoint: row.name == "ncclSend" || row.name == "ncclRecv"}
	case event.RoleFill:
		call.Bytes = call.parseArgument("sizeBytes")
	case event.RoleCopy:
		r.markUntracedTransfer(thread.process, row)
	}
}

// findArgument returns the value of the first of names that is an argument of c.
func (c *foreignCall) findArgument(names ...string) (argument string, found bool) {
	for _, name := range names {
		if argument, found = c.arguments[name]; found {
			break
		}
	}
	return argument, found
}

// parseArgument is like findArgument, for a decimal or hexadecimal integer.
func (c *foreignCall) parseArgument(names ...string) (value event.Maybe[uint64]) {
	argument, _ := c.findArgument(names...)
	if number, err := strconv.ParseUint(argument, 0, 64); err == nil {
		return event.Known(number)
	}
	return value
}

// closeCalls emits the calls of each thread whose outermost call ended before now.
func (r *foreignReplay) closeCalls(now event.Time) {
	for len(r.threadsInCall) > 0 && (r.threadsInCall[0].calls[0].End < now || now == endOfRows) {
		r.emitCalls(r.threadsInCall[0])
		r.threadsInCall = slices.Delete(r.threadsInCall, 0, 1)
	}
}

func (r *foreignReplay) emitCalls(thread *foreignThread) {
	for _, call := range thread.calls {
		if nestedCall := call.lastAllocation; nestedCall != nil {
			call.Outcome, call.Bytes, call.Allocation, nestedCall.isMerged = nestedCall.Outcome, nestedCall.Bytes, nestedCall.Allocation, true
		}
	}
	for _, call := range thread.calls {
		switch {
		case call.isMerged:
		case call.Role == event.RoleCopy && !call.isNestedCopy:
			r.emitCopyCall(call)
		default:
			thread.process.matchAllocation(&call.Call)
			r.batch.Calls = append(r.batch.Calls, call.Call)
		}
	}
	thread.calls, thread.openCalls = thread.calls[:0], thread.openCalls[:0]
}
