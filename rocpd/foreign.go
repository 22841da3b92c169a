package rocpd

import (
	"strings"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
)

// foreignReplay replays a file that rocprofv3 or rocprofiler-systems wrote. It reads the rows of all tables in order of time.
// Its maps are keyed by row id.
type foreignReplay struct {
	*batcher
	start, end event.Time
	agents     map[int64]agents.Agent
	processes  map[int64]*foreignProcess
	threads    map[int64]*foreignThread
	counters   map[int64]*foreignCounter
	kernels    cache[int64, event.Kernel]

	isGapIdle      bool // every kernel and every transfer has a row, so a GPU is idle between them
	hasCopyRows    bool
	timelines      []*gpuTimeline
	threadsInCall  []*foreignThread // those with open calls, in order of the end of the outermost
	lastCall       event.CallID
	lastCounter    event.CounterID
	readRowCounts  foreignRowCounts
	orphanedCopies event.Loss // copies without a known thread
}

type foreignProcess struct {
	id          event.ProcessID
	allocations map[uint64]*event.Call // those that are not freed, by address
	timelines   map[event.Maybe[agents.ID]]*gpuTimeline
	lastCallEnd event.Time
}

func newForeignReplay(output *batcher) *foreignReplay {
	return &foreignReplay{
		batcher: output, agents: map[int64]agents.Agent{}, processes: map[int64]*foreignProcess{},
		threads: map[int64]*foreignThread{}, counters: map[int64]*foreignCounter{}, kernels: cache[int64, event.Kernel]{},
	}
}

func (r *foreignReplay) run() {
	r.batch.Recording, r.end = r.readRecording()
	r.start = r.batch.Recording.Start
	r.readProcesses()
	r.readCounters()
	functionIDs := r.inspectTracedDomains()
	rowCount := 0
	for statement := range r.db.query(foreignRowsSQL, r.db.marshal(functionIDs)) {
		row := scanForeignRow(statement)
		r.closeCalls(row.sortTime)
		r.readRow(&row)
		if rowCount++; rowCount%maxBatchEvents == 0 {
			r.advanceTimelines(row.sortTime)
			r.batch.Watermark = r.computeWatermark(row.sortTime)
			r.flush()
		}
	}
	r.closeCalls(endOfRows)
	r.advanceTimelines(endOfRows)
	r.reportUnreadRows()
	r.batch.Watermark = r.end
	r.flush()
}

// computeWatermark returns the earliest start of the calls that are open, or now if that is earlier.
func (r *foreignReplay) computeWatermark(now event.Time) event.Time {
	for _, thread := range r.threadsInCall {
		now = min(now, thread.calls[0].Start)
	}
	return now
}

// readRecording returns the file's node, agents and start time, and the end time of its last event.
func (r *foreignReplay) readRecording() (recording *event.Recording, end event.Time) {
	recording = &event.Recording{}
	for row := range r.db.query(`SELECT min(start), max(max(start, "end")) FROM (SELECT start, "end" FROM rocpd_region
		UNION ALL SELECT start, "end" FROM rocpd_memory_copy UNION ALL SELECT timestamp, timestamp FROM rocpd_sample
		UNION ALL SELECT start, "end" FROM rocpd_kernel_dispatch UNION ALL SELECT start, "end" FROM rocpd_memory_allocate) WHERE start > 0`) {
		recording.Start, end = event.Time(row.ColumnInt64(0)), event.Time(row.ColumnInt64(1))
	}
	for row := range r.db.query(`SELECT hostname, machine_id, "release", version FROM rocpd_info_node LIMIT 1`) {
		recording.Node = event.Node{
			Hostname: row.ColumnText(0), MachineID: row.ColumnText(1),
			KernelRelease: row.ColumnText(2), KernelVersion: row.ColumnText(3),
		}
	}
	for row := range r.db.query(`SELECT id, type, absolute_index, logical_index, type_index, iif(type = 'GPU', type_index, -1),
		name, model_name, vendor_name, product_name FROM rocpd_info_agent WHERE type IN ('CPU', 'GPU') ORDER BY absolute_index`) {
		agent := agents.Agent{
			Type: agents.Type(row.ColumnText(1)), ID: agents.ID(row.ColumnInt(2)), NodeID: row.ColumnInt(2),
			LogicalNodeID: row.ColumnInt(3), LogicalNodeTypeID: row.ColumnInt(4), GPUIndex: row.ColumnInt(5),
			Name: row.ColumnText(6), ModelName: row.ColumnText(7), VendorName: row.ColumnText(8), ProductName: row.ColumnText(9),
		}
		r.agents[row.ColumnInt64(0)], recording.Agents = agent, append(recording.Agents, agent)
	}
	return recording, end
}

func (r *foreignReplay) readProcesses() {
	for row := range r.db.query("SELECT id, pid, ppid, command FROM rocpd_info_process WHERE pid > 0 ORDER BY id") {
		// AMD's tools do not mask secrets in the arguments, so only the program path is emitted.
		program, _, _ := strings.Cut(row.ColumnText(3), " ")
		process := event.Process{
			ID: event.ProcessID(len(r.processes) + 1), PID: row.ColumnInt(1), ParentPID: row.ColumnInt(2),
			Name: program[strings.LastIndexByte(program, '/')+1:], Command: program, Start: r.start,
		}
		r.batch.Processes = append(r.batch.Processes, process)
		r.processes[row.ColumnInt64(0)] = &foreignProcess{
			id: process.ID, allocations: map[uint64]*event.Call{}, timelines: map[event.Maybe[agents.ID]]*gpuTimeline{},
		}
	}
	for row := range r.db.query("SELECT id, pid, tid, name FROM rocpd_info_thread ORDER BY id") {
		if process := r.processes[row.ColumnInt64(1)]; process != nil {
			thread := event.Thread{ID: event.ThreadID(len(r.threads) + 1), Process: process.id, TID: row.ColumnInt(2), Name: row.ColumnText(3)}
			r.threads[row.ColumnInt64(0)], r.batch.Threads = &foreignThread{id: thread.ID, process: process}, append(r.batch.Threads, thread)
		}
	}
}

// findGPU returns the agent whose row id is agentRow, if it is a GPU.
func (r *foreignReplay) findGPU(agentRow int64) (gpu event.Maybe[agents.ID]) {
	if agent := r.agents[agentRow]; agent.Type == agents.GPU {
		return event.Known(agent.ID)
	}
	return gpu
}
