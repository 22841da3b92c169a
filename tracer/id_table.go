package tracer

import (
	"errors"
	"maps"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/calls"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/target"
	"github.com/roctap/roctap/internal/transfer"
)

// idTable has the processes and threads that are defined in the stream.
type idTable struct {
	processes           map[uint32]*process // by BPF's id
	processesByStreamID map[event.ProcessID]*process
	lastProcessID       event.ProcessID
	lastThreadID        event.ThreadID
}

type process struct {
	*target.Process
	id               event.ProcessID
	threads          map[uint32]*thread // by TID
	threadCount      int                // the number of thread definitions so far
	calls            *calls.Process
	hasUntracedCalls bool        // it used a GPU before it became a target
	wall             *wallSource // nil unless wall-clock samples are being taken

	hasExceededBudget, hasLowEstimates bool

	// See [merger.updateTitle].
	mainThread     probe.Thread
	title          string
	titleReadCount int
}

type thread struct {
	*calls.Thread
	startTime        uint32
	sequenceNumber   int // the process's threadCount at its latest definition
	hasCalledRuntime bool
}

// getProcess returns the process with the BPF id, and defines it in the stream on first use. It returns nil if the
// record of its creation was lost.
func (m *merger) getProcess(id uint32) *process {
	if definedProcess := m.processes[id]; definedProcess != nil {
		return definedProcess
	}
	targetProcess := m.targets.LookupProcess(id)
	if targetProcess == nil {
		return nil
	}
	m.lastProcessID++
	p := &process{Process: targetProcess, id: m.lastProcessID, threads: map[uint32]*thread{}}
	p.calls = m.calls.NewProcess(p.id, targetProcess, func(now event.Time) ([]int, []int) {
		var openMinors, mappedMinors []int
		if !targetProcess.RunWithDeadline(now, func() { openMinors, mappedMinors = transfer.ListRenderNodes(targetProcess.PID) }) ||
			m.probes.LookupProcessID(targetProcess.PID) != id {
			return nil, nil // the read timed out, or the PID has been reused
		}
		return openMinors, mappedMinors
	})
	p.calls.ReadConstant = targetProcess.ReadConstant
	m.processes[id], m.processesByStreamID[p.id] = p, p

	description := targetProcess.WaitForDescription()
	description.ID, description.Start = p.id, max(description.Start, m.recording.Start)
	m.batch.Processes = append(m.batch.Processes, description)
	if m.probes.LookupProcessID(targetProcess.PID) == id {
		m.machine.AddProcess(p.id, targetProcess.PID)
	}
	if state := m.takeAttachState(targetProcess); state.hasUsedGPU {
		p.hasUntracedCalls = true
		m.machine.RecordAttachMemory(p.id, state.gpuMemory, max(description.Start, m.watermark))
	}
	return p
}

// threadRedefinitionPeriod is a fraction of [event.ThreadWindow], so that the thread ids of buffered events stay within
// the window.
const threadRedefinitionPeriod = event.ThreadWindow / 8

// getThread returns the thread of p with identity. It defines the thread in the stream on first use, and again after
// threadRedefinitionPeriod other definitions or a change of the process's title.
func (m *merger) getThread(p *process, identity *probe.Thread) *thread {
	t, hasNewTitle := p.threads[identity.Tid], m.updateTitle(p, identity)
	if t == nil || t.startTime != identity.StartTime {
		t = &thread{Thread: p.calls.NewThread(), startTime: identity.StartTime}
		p.threads[identity.Tid] = t
	} else if p.threadCount-t.sequenceNumber < threadRedefinitionPeriod && !hasNewTitle {
		return t
	}
	m.lastThreadID++
	p.threadCount++
	t.ID, t.sequenceNumber = m.lastThreadID, p.threadCount
	name := m.targets.RedactThreadName(p.Process, probe.TaskName(identity.Name))
	if int(identity.Tid) == p.PID && p.title != "" {
		name = p.title
	}
	m.batch.Threads = append(m.batch.Threads,
		event.Thread{ID: t.ID, Process: p.id, TID: int(identity.Tid), Name: name})

	if p.threadCount%threadRedefinitionPeriod == 0 {
		m.calls.AbandonRanges(p.calls, func(candidate *calls.Thread) bool { return m.lastThreadID-candidate.ID >= event.ThreadWindow/2 })
		maps.DeleteFunc(p.threads, func(tid uint32, candidate *thread) bool {
			return p.threadCount-candidate.sequenceNumber >= threadRedefinitionPeriod &&
				errors.Is(unix.Tgkill(p.PID, int(tid), 0), unix.ESRCH)
		})
	}
	return t
}

// removeProcess emits the exit of endedProcess, if it is defined in the stream, and frees its state.
func (m *merger) removeProcess(endedProcess *target.Process) {
	if p := m.processes[endedProcess.ID]; p != nil {
		m.finishWallSamples(p, endedProcess.EndTime)
	}
	m.gpus.RemoveProcess(endedProcess.ID, endedProcess.EndTime) // can define the process
	if p := m.processes[endedProcess.ID]; p != nil {
		m.calls.RemoveProcess(p.calls, endedProcess.EndTime)
		m.machine.RemoveProcess(p.id)
		m.batch.Exits = append(m.batch.Exits, event.Exit{Process: p.id, Time: endedProcess.EndTime})
		delete(m.processes, endedProcess.ID)
		delete(m.processesByStreamID, p.id)
	}
	m.stacks.RemoveProcess(endedProcess.ID)
	m.targets.ReleaseProcess(endedProcess)
}
