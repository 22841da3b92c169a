package metrics

import (
	"unique"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream"
)

type idTables = stream.Tables[*process, *thread, *stack, counterState]

type process struct {
	event.Process
	group          *processGroup // nil until the process's first event
	definedIn      windowSerial
	allocations    stream.LiveAllocations[liveAllocation]
	memoryCounters []*memoryCounter
}

// A counterState has at most one field set, and none for a counter that is not exported.
type counterState struct {
	device         *series
	memory         *memoryCounter
	coveredProcess *process // of an [event.CallCoverage]
}

type thread struct {
	event.Thread
	process   *process
	definedIn windowSerial
}

// A stack has interned frames, which take 8 bytes each.
type stack struct {
	frames    []unique.Handle[event.Frame]
	definedIn windowSerial
}

func (e *Exporter) newIDTables() *idTables {
	return stream.NewTables(stream.Hooks[*process, *thread, *stack, counterState]{
		NewProcess: newProcess,
		NewThread:  func(t *event.Thread, p *process) *thread { return &thread{Thread: *t, process: p} },
		NewStack:   newStack,
		NewCounter: func(counter *event.Counter, p *process) counterState {
			if counter.Name == event.CallCoverage {
				return counterState{coveredProcess: p}
			}
			return counterState{device: e.readings.addSeries(counter, e.recording.Agents), memory: e.memory.addCounter(counter, p)}
		},
		OnExit: func(_ *event.Exit, p *process) {
			p.releaseMemory()
			if p.group != nil {
				e.groups.setCoverage(p, 1)
			}
			p.leaveGroup(e.now())
		},
	})
}

func newProcess(definition *event.Process) *process {
	p := &process{Process: *definition}
	p.Command = "" // it can be long, and no metric or profile includes it
	return p
}

func newStack(definition *event.Stack) *stack {
	s := &stack{frames: make([]unique.Handle[event.Frame], len(definition.Frames))}
	for i, frame := range definition.Frames {
		s.frames[i] = unique.Make(frame)
	}
	return s
}

func (s *stack) copyFrames() []event.Frame {
	frames := make([]event.Frame, len(s.frames))
	for i, frame := range s.frames {
		frames[i] = frame.Value()
	}
	return frames
}
