package export

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/export/perfetto"
	"github.com/roctap/roctap/internal/stream"
	"github.com/roctap/roctap/internal/stream/timebase"
)

type perfettoExporter struct {
	files             timebase.Files
	trace             *perfetto.Trace
	transfers         transferTracks
	groupTracks       map[string]perfetto.Track
	counterNameCounts map[string]int // the number of machine counters with each name
	pids, tids        idAllocator
	lastFlowID        uint64
	diagnostics       diagnosticTracks // of the current file
}

// NewPerfetto returns an exporter that writes a Perfetto trace of files to w.
func NewPerfetto(w io.Writer, files timebase.Files) Exporter {
	trace := perfetto.New(w)
	if firstFile := files[0]; !firstFile.WallOrigin.IsZero() {
		trace.SetWallClock(int64(firstFile.Origin), firstFile.WallOrigin)
	}
	return &perfettoExporter{
		files: files, trace: trace, transfers: transferTracks{trace: trace, links: map[link]*laneSet{}},
		groupTracks: map[string]perfetto.Track{}, counterNameCounts: map[string]int{}, pids: idAllocator{}, tids: idAllocator{},
	}
}

func (e *perfettoExporter) Close() error {
	e.transfers.endFile()
	e.endDiagnostics()
	return e.trace.Flush()
}

// ensureGroupTrack returns the top-level track with name, adding it if necessary.
func (e *perfettoExporter) ensureGroupTrack(name string) perfetto.Track {
	if e.groupTracks[name] == 0 {
		e.groupTracks[name] = e.trace.AddTrack(0, name)
	}
	return e.groupTracks[name]
}

// An idAllocator assigns unique ids to processes or threads that have the same PID or TID, on different nodes or at
// different times. Perfetto would otherwise merge them.
type idAllocator map[int]bool

func (a idAllocator) allocateID(id int) int {
	const pidLimit = 1 << 22 // the kernel's PID_MAX_LIMIT
	if a[id] {
		id = pidLimit + len(a)
	}
	a[id] = true
	return id
}

// A perfettoStream converts the stream of one file. It adds each track at its first use.
type perfettoStream struct {
	source
	exporter   *perfettoExporter
	trace      *perfetto.Trace
	hostPrefix string
	args       []perfetto.Arg
	tables     *stream.Tables[*perfettoProcess, *perfettoThread, []event.Frame, *perfettoCounter]
	stackTexts map[event.StackID]string // a cache of at most maxStackTexts entries
}

const maxStackTexts = 1 << 12

// In the following types, a track is zero until its first use.
type (
	perfettoProcess struct {
		event.Process
		track          perfetto.Track
		tracePID       int                       // from an idAllocator
		childTracks    map[string]perfetto.Track // by name
		ranges         overlappingTrack
		allocations    stream.LiveAllocations[liveAllocation]
		memoryCounters map[string]*memoryCounter // by name
	}
	perfettoThread struct {
		event.Thread
		process                     *perfettoProcess
		callTrack, sampleTrack      perfetto.Track
		stateTrack, backgroundTrack perfetto.Track
		ranges                      overlappingTrack
	}
	perfettoCounter struct {
		event.Counter
		process *perfettoProcess // nil for a counter of the machine
		track   perfetto.Track
	}
)

func (e *perfettoExporter) StartStream(file *timebase.File) event.Consumer {
	e.transfers.endFile()
	e.endDiagnostics()
	return applyCompletions(&perfettoStream{
		source: source{file}, exporter: e, trace: e.trace, hostPrefix: formatHostPrefix(e.files, file), stackTexts: map[event.StackID]string{},
		tables: stream.NewTables(stream.Hooks[*perfettoProcess, *perfettoThread, []event.Frame, *perfettoCounter]{
			NewProcess: func(process *event.Process) *perfettoProcess {
				return &perfettoProcess{Process: *process, childTracks: map[string]perfetto.Track{}, memoryCounters: map[string]*memoryCounter{}}
			},
			NewThread: func(thread *event.Thread, process *perfettoProcess) *perfettoThread {
				return &perfettoThread{Thread: *thread, process: process}
			},
			NewStack: func(stack *event.Stack) []event.Frame { return stack.Frames },
			NewCounter: func(counter *event.Counter, process *perfettoProcess) *perfettoCounter {
				return &perfettoCounter{Counter: *counter, process: process}
			},
		}),
	})
}

func (s *perfettoStream) Consume(batch *event.Batch) error {
	s.tables.Define(batch)
	defer s.tables.Release(batch)
	getThread := s.tables.Thread
	if err := cmp.Or(
		drawEach(s, batch.Calls, func(call *event.Call) event.ThreadID { return call.Thread }, getThread, s.drawCall),
		drawEach(s, batch.ShortWaits, func(waits *event.ShortWaits) event.ThreadID { return waits.Thread }, getThread, s.drawShortWaits),
		drawEach(s, batch.Samples, func(sample *event.Sample) event.ThreadID { return sample.Thread }, getThread, s.drawSample),
		drawEach(s, batch.WallSamples, func(sample *event.WallSample) event.ThreadID { return sample.Thread }, getThread, s.drawWallSample),
		drawEach(s, batch.Ranges, func(r *event.Range) event.ThreadID { return r.Thread }, getThread, s.drawRange),
		drawEach(s, batch.GPUActivities, func(a *event.GPUActivity) event.ProcessID { return a.Process }, s.tables.Process, s.drawGPUActivity),
		drawEach(s, batch.Readings, func(r *event.Reading) event.CounterID { return r.Counter }, s.tables.Counter, s.drawReading),
	); err != nil {
		return err
	}
	s.drawLossesAndNotices(batch)
	if batch.Watermark != 0 {
		s.exporter.transfers.advanceWatermark(s.ToAxisTime(batch.Watermark))
	}
	return s.trace.Flush()
}

// drawEach calls drawEvent for each of events, with the state of the thread, process or counter that it refers to.
func drawEach[E, ID, State any](s *perfettoStream, events []E, getID func(*E) ID, lookupState func(ID) *State, drawEvent func(*E, *State)) error {
	for i := range events {
		id := getID(&events[i])
		state := lookupState(id)
		if state == nil {
			return newUndefinedIDError(s.File, id)
		}
		drawEvent(&events[i], state)
	}
	return nil
}

func (s *perfettoStream) drawShortWaits(waits *event.ShortWaits, thread *perfettoThread) {
	s.trace.AddInstant(s.ensureCallTrack(thread), s.ToAxisTime(waits.Start), perfetto.Event{Name: "short waits", Args: appendEstimateArgs([]perfetto.Arg{
		newTextArg("function", waits.Function), perfetto.Int("calls", int64(waits.Calls)),
		perfetto.Int("blocked_ns", int64(waits.Blocked)), perfetto.Int("over_ns", int64(waits.End.Sub(waits.Start))),
	}, waits.Weight, waits.ComputeTotals())})
}

func (s *perfettoStream) drawReading(reading *event.Reading, counter *perfettoCounter) {
	s.trace.AddCounterValue(s.ensureCounterTrack(counter), s.ToAxisTime(reading.Time), reading.Value)
}

func (s *perfettoStream) drawSample(sample *event.Sample, thread *perfettoThread) {
	if thread.sampleTrack == 0 {
		thread.sampleTrack = s.trace.AddTrack(s.ensureProcessTrack(thread.process), fmt.Sprintf("CPU samples of %s %d", thread.Name, thread.TID))
	}
	e := perfetto.Event{Name: "[no stack]"}
	if frames := s.tables.Stack(sample.Stack); len(frames) > 0 {
		e = perfetto.Event{Name: frames[0].Function, Args: []perfetto.Arg{s.newStackArg(sample.Stack)}}
	}
	s.trace.AddInstant(thread.sampleTrack, s.ToAxisTime(sample.Time), e)
}

func (s *perfettoStream) ensureProcessTrack(process *perfettoProcess) perfetto.Track {
	if process.track == 0 {
		pid, name := s.exporter.pids.allocateID(process.PID), s.hostPrefix+process.Name
		if process.Rank != "" {
			name += " rank " + process.Rank
		}
		if pid != process.PID {
			name += fmt.Sprintf(" (PID %d)", process.PID)
		}
		process.track, process.tracePID = s.trace.AddProcessTrack(pid, name), pid
	}
	return process.track
}

func (s *perfettoStream) ensureCallTrack(thread *perfettoThread) perfetto.Track {
	if thread.callTrack == 0 {
		tid, name := s.exporter.tids.allocateID(thread.TID), cmp.Or(thread.Name, "thread")
		if tid != thread.TID {
			name += fmt.Sprintf(" (TID %d)", thread.TID)
		}
		s.ensureProcessTrack(thread.process)
		thread.callTrack = s.trace.AddThreadTrack(thread.process.tracePID, tid, name)
	}
	return thread.callTrack
}

func (s *perfettoStream) ensureCounterTrack(counter *perfettoCounter) perfetto.Track {
	if counter.track != 0 {
		return counter.track
	}
	device := s.formatCounterDevice(&counter.Counter)
	name := strings.TrimSpace(device + " " + counter.Name)
	if counter.Source != "" {
		name += " (" + counter.Source + ")"
	}
	if counter.process != nil {
		counter.track = s.trace.AddCounterTrack(s.ensureProcessTrack(counter.process), name)
		return counter.track
	}
	// Several recordings of one node each have their own counters of the machine, with the same names.
	name = s.hostPrefix + name
	if s.exporter.counterNameCounts[name]++; s.exporter.counterNameCounts[name] > 1 {
		name += fmt.Sprint(" #", s.exporter.counterNameCounts[name])
	}
	if counter.CPU.Known || device == "" {
		device = "host"
	}
	counter.track = s.trace.AddCounterTrack(s.exporter.ensureGroupTrack(s.hostPrefix+device), name)
	return counter.track
}
