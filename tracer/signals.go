package tracer

import (
	"maps"

	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/procmem"
	"github.com/roctap/roctap/internal/target"
)

// signalReader reads the HSA signals of running targets, and emits a notice about those that it must not read. Only the
// reader's goroutine may use it.
type signalReader struct {
	targets        *target.Tracker
	memory         *procmem.Reader
	processes      map[uint32]*target.Process // the running ones, by BPF's id
	emittedNotices map[signalNotice]bool
}

type signalNotice struct {
	process uint32
	memory  probe.SignalMemory
}

// newSignalReader returns a signalReader that calls onAbandon when a read has blocked the reader's goroutine.
func newSignalReader(targets *target.Tracker, onAbandon func()) *signalReader {
	onDisable := func(space procmem.AddressSpace, cause error) {
		targets.AddNotice(space.(*target.Process),
			"has signals that are no longer polled, so its transfer times are upper bounds or unknown: %v", cause)
	}
	return &signalReader{
		targets: targets, memory: procmem.NewReader(onAbandon, onDisable),
		processes: map[uint32]*target.Process{}, emittedNotices: map[signalNotice]bool{},
	}
}

// readMemory fills buffer from address in the process with BPF's id, and reports whether it could.
func (s *signalReader) readMemory(id uint32, address uint64, buffer []byte) bool {
	process := s.findProcess(id)
	return process != nil && s.memory.Read(process, address, buffer)
}

func (s *signalReader) findProcess(id uint32) *target.Process {
	if s.hasEnded(id) {
		s.refreshProcesses()
	}
	return s.processes[id]
}

func (s *signalReader) hasEnded(id uint32) bool { return s.processes[id] == nil }

// refreshProcesses updates the running processes, and releases the state of those that have ended.
func (s *signalReader) refreshProcesses() {
	clear(s.processes)
	for _, p := range s.targets.ListRunningProcesses() {
		s.processes[p.ID] = p
	}
	s.memory.ReleaseSpaces(func(space procmem.AddressSpace) bool { return s.hasEnded(space.(*target.Process).ID) })
	maps.DeleteFunc(s.emittedNotices, func(key signalNotice, _ bool) bool { return s.hasEnded(key.process) })
}

// reportUnpolled emits a notice if call has a signal that is not read, once for each process and kind of memory.
func (s *signalReader) reportUnpolled(call *probe.Call) {
	if call.PayloadKind != probe.PayloadCopy {
		return
	}
	for _, memory := range [...]probe.SignalMemory{call.Copy.Submission.State.Memory, call.Copy.Submission.DependencyMemory} {
		var location string
		switch memory {
		case probe.SignalMemoryVRAM:
			location = "VRAM"
		case probe.SignalMemoryUnrecognized:
			location = "a driver's mapping that may be VRAM"
		default:
			continue
		}
		key := signalNotice{call.Header.Process, memory}
		if s.emittedNotices[key] {
			continue
		}
		if process := s.targets.LookupProcess(key.process); process != nil {
			s.targets.AddNotice(process, "has signals in %s, which are not polled, so the transfer times "+
				"that depend on them are upper bounds or unknown", location)
		}
		s.emittedNotices[key] = true
	}
}

func (s *signalReader) close() {
	s.memory.ReleaseSpaces(func(procmem.AddressSpace) bool { return true })
}
