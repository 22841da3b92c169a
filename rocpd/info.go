package rocpd

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
)

// machinePID identifies the process row that owns the agents and the machine-wide counters, since rocpd requires a
// process for them. The only node has id 1, which is a literal in the SQL.
const machinePID = 0

// processRow is a row of rocpd_info_process. Its row id is the PID, because AMD's viewer displays row ids, and AMD's
// converters select by PID and would count a duplicate twice. Successive programs of one PID therefore share a row.
type processRow struct {
	pid, parentPID int64
	threadCount    int
	charts         map[chartKey]*chart
}

type threadRow struct {
	id, pid, tid int64
	index        int   // within its process
	sampleTrack  int64 // zero until its first sample
	markTrack    int64 // zero until its first mark
	lastSample   event.Time
}

func (w *Writer) addRecording(recording *event.Recording) {
	w.appendJournal(tagRecording, recordingRecord{recording.Start, recording.WallStart, nodeRecord(recording.Node), recording.Agents, recording.SamplePeriod})
	w.samplePeriod = recording.SamplePeriod

	hash := fnv.New64a()
	hash.Write([]byte(recording.Node.MachineID))
	w.db.exec(`INSERT INTO rocpd_info_node{uuid} (id, hash, machine_id, system_name, hostname, "release", version,
		hardware_name, domain_name) VALUES (1, ?, ?, 'Linux', ?, ?, ?, 'x86_64', '')`,
		int64(hash.Sum64()>>1), recording.Node.MachineID, recording.Node.Hostname, recording.Node.KernelRelease, recording.Node.KernelVersion)
	w.upsertProcess(machinePID, 0, recording.Start, "[machine]")
	w.db.exec("INSERT INTO rocpd_info_queue{uuid} (id, nid, pid, name) VALUES (0, 1, ?, 'Default Queue')", machinePID)
	w.db.exec("INSERT INTO rocpd_info_stream{uuid} (id, nid, pid, name) VALUES (0, 1, ?, 'Default Stream')", machinePID)

	w.agents = map[agents.ID]agents.Agent{}
	for _, agent := range recording.Agents {
		w.addAgent(agent)
		w.agents[agent.ID] = agent
		w.unknownAgent = max(w.unknownAgent, int64(agent.ID)+1)
	}
	id := int(w.unknownAgent)
	w.addAgent(agents.Agent{ID: agents.ID(id), NodeID: id, LogicalNodeID: id, GPUIndex: -1, Name: "unknown"})
	w.hostAgent = w.unknownAgent
	if i := slices.IndexFunc(recording.Agents, func(a agents.Agent) bool { return a.Type == agents.CPU }); i >= 0 {
		w.hostAgent = int64(recording.Agents[i].ID)
	}
}

func (w *Writer) addAgent(agent agents.Agent) {
	w.db.exec(`INSERT INTO rocpd_info_agent{uuid} (id, nid, pid, type, absolute_index, logical_index, type_index, uuid,
		name, model_name, vendor_name, product_name, user_name, extdata)
		VALUES (?1, 1, ?2, nullif(?3, ''), ?1, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?10, ?11)`,
		int64(agent.ID), machinePID, string(agent.Type), agent.LogicalNodeID, agent.LogicalNodeTypeID, int64(agent.DeviceID),
		agent.Name, agent.ModelName, agent.VendorName, agent.ProductName, w.db.marshal(buildAgentExtdata(agent)))
}

// findAgentRow returns the row id of the agent at endpoint, or that of the placeholder for an unknown agent.
func (w *Writer) findAgentRow(endpoint endpointAttributes) int64 {
	switch {
	case endpoint.Memory.OnHost():
		return w.hostAgent
	case endpoint.GPU.Known && w.agents[endpoint.GPU.Value].Type == agents.GPU:
		return int64(endpoint.GPU.Value)
	}
	return w.unknownAgent
}

func (w *Writer) addProcess(process *event.Process) *processRow {
	w.appendJournal(tagProcess, processRecord(*process))
	w.upsertProcess(process.PID, process.ParentPID, process.Start, cmp.Or(process.Command, process.Name, "[unknown]")) // an empty command crashes AMD's converter
	return &processRow{pid: int64(process.PID), parentPID: int64(process.ParentPID), charts: map[chartKey]*chart{}}
}

func (w *Writer) upsertProcess(pid, parentPID int, start event.Time, command string) {
	w.db.exec(`INSERT INTO rocpd_info_process{uuid} (id, nid, pid, ppid, init, start, fini, "end", command)
		VALUES (?1, 1, ?1, ?2, ?3, ?3, ?3, ?3, ?4) ON CONFLICT DO UPDATE SET ppid = ?2, command = ?4`,
		pid, parentPID, int64(start), command)
}

func (w *Writer) updateProcessEnd(process *processRow, end event.Time) {
	w.db.exec(`UPDATE rocpd_info_process{uuid} SET fini = max(fini, ?2), "end" = max("end", ?2) WHERE id = ?1`, process.pid, int64(end))
}

func (w *Writer) addExit(exit *event.Exit, process *processRow) {
	w.appendJournal(tagExit, exitRecord(*exit))
	w.updateProcessEnd(process, exit.Time)
}

func (w *Writer) addThread(thread *event.Thread, process *processRow) *threadRow {
	w.appendJournal(tagThread, threadRecord(*thread))
	row := &threadRow{id: int64(thread.TID), pid: process.pid, tid: int64(thread.TID), index: process.threadCount}
	if w.db.queryInt("SELECT pid <> ? FROM rocpd_info_thread{uuid} WHERE id = ?", row.pid, row.id) != 0 {
		row.id |= row.pid << 32 // another process already uses this TID as a row id
	}
	w.db.exec(`INSERT INTO rocpd_info_thread{uuid} (id, nid, ppid, pid, tid, name) VALUES (?1, 1, ?2, ?3, ?4, ?5)
		ON CONFLICT DO UPDATE SET name = ?5`, row.id, process.parentPID, row.pid, row.tid, thread.Name)
	process.threadCount++
	return row
}

// addTrack adds a track of samples and returns its id. thread is a thread's row id, or nil for a counter's track.
func (w *Writer) addTrack(pid int64, thread any, name string) int64 {
	w.lastTrackID++
	w.db.exec("INSERT INTO rocpd_track{uuid} (id, nid, pid, tid, name_id) VALUES (?, 1, ?, ?, ?)",
		w.lastTrackID, pid, thread, w.internString(name))
	return w.lastTrackID
}

// requireDefined returns row, the result of looking up id, and sets db.err if row is nil.
func (db *database) requireDefined[Row, ID any](row *Row, id ID) *Row {
	if row == nil {
		db.setError(fmt.Errorf("the stream refers to %T %v, which is not defined", id, id))
	}
	return row
}

// checkProcessesDefined fails the recording if a thread, counter or exit of batch refers to an undefined process.
// The id tables would ignore such an event.
func (w *Writer) checkProcessesDefined(batch *event.Batch) {
	requireProcess := func(id event.ProcessID) { w.db.requireDefined(w.tables.Process(id), id) }
	for _, thread := range batch.Threads {
		requireProcess(thread.Process)
	}
	for _, counter := range batch.Counters {
		if counter.Process != 0 {
			requireProcess(counter.Process)
		}
	}
	for _, exit := range batch.Exits {
		requireProcess(exit.Process)
	}
}
