package budget

import (
	"math"
	"slices"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/rocm"
)

const (
	testMaxShare = 0.02
	// The simulated probes are cheaper than the controller's estimate, as on recent CPUs.
	simulatedTrapTime = 1600 * time.Nanosecond
	switchLatency     = 3 * time.Millisecond
	readInterval      = 2 * time.Millisecond
)

// simulation runs a [Controller] and single-threaded processes on a simulated clock.
type simulation struct {
	*Controller
	now         event.Time
	processes   []*simulatedProcess
	openCalls   []probe.Call
	windows     []Window
	attachTimes []event.Time // of the requests of all processes
}

// simulatedProcess implements [Target]. Without probes it makes one call in each period, or none if that is zero.
type simulatedProcess struct {
	simulation     *simulation
	id             uint32
	period         time.Duration
	hasSharedLinks bool
	isPaced        bool // the probes take its idle time, and do not delay its calls

	windowedFunctions probe.FunctionSet
	isDetached        bool
	switchTime        event.Time // at which the latest request takes effect
	nextCallTime      event.Time
	callCount         int
	probeTime         time.Duration
	recordedStarts    []event.Time
}

func newSimulation(periods ...time.Duration) *simulation {
	return newSimulationWithLinks(false, periods...)
}

// newSimulationWithLinks returns a simulation with a process for each of periods. See [Config.HasSerialLinks].
func newSimulationWithLinks(hasSerialLinks bool, periods ...time.Duration) *simulation {
	s := &simulation{now: event.Time(time.Hour)}
	for i, period := range periods {
		s.processes = append(s.processes, &simulatedProcess{simulation: s, id: uint32(i), period: period})
	}
	s.Controller = NewController(Config{
		MaxShare: testMaxShare, HasSerialLinks: hasSerialLinks, Now: func() event.Time { return s.now },
		FindTarget: func(id uint32) Target { return s.processes[id] }, ListOpenCalls: func() []probe.Call { return s.openCalls },
	})
	return s
}

func findFunctionIndex(name string) uint16 {
	return uint16(slices.IndexFunc(rocm.Functions(), func(function rocm.Function) bool { return function.Name == name }))
}

func newRecord(function string, start, end event.Time) probe.Call {
	return probe.Call{Function: findFunctionIndex(function), Start: uint64(start), End: uint64(end)}
}

func (s *simulation) runFor(duration time.Duration) {
	record := newRecord("hipMemcpy", 0, 0)
	for end := s.now.Add(duration); s.now < end; {
		s.now = s.now.Add(readInterval)
		for _, p := range s.processes {
			p.makeCalls(&record)
		}
		s.Advance(s.now)
		s.windows = append(s.windows, s.TakeWindows()...)
	}
}

// runUntilPhase runs until the first process is in expectedPhase.
func (s *simulation) runUntilPhase(expectedPhase phase) {
	for s.runFor(readInterval); s.Controller.processes[0].phase != expectedPhase; {
		s.runFor(readInterval)
	}
}

// makeCalls makes the calls of p up to the current time, and uses record for them.
func (p *simulatedProcess) makeCalls(record *probe.Call) {
	s := p.simulation
	for p.nextCallTime = max(p.nextCallTime, s.now.Add(-readInterval)); p.period > 0 && p.nextCallTime < s.now; p.callCount++ {
		start := p.nextCallTime
		if p.nextCallTime = start.Add(p.period); p.isDetached == (start >= p.switchTime) {
			continue
		}
		callTime := p.period / 2
		if p.probeTime += 2 * simulatedTrapTime; p.isPaced {
			callTime -= simulatedTrapTime
		} else {
			p.nextCallTime = p.nextCallTime.Add(2 * simulatedTrapTime)
		}
		record.Header.Process, record.Start, record.End = p.id, uint64(start), uint64(start.Add(simulatedTrapTime+callTime))
		if s.AddRecord(record); !s.IsExcluded(record) {
			p.recordedStarts = append(p.recordedStarts, start)
		}
	}
}

// estimateCallCount returns the sum of the weights of the recorded calls of p.
func (p *simulatedProcess) estimateCallCount() (estimate uint64) {
	estimate = uint64(len(p.recordedStarts))
	for _, window := range p.simulation.windows {
		if window.Process == p.id {
			firstIndex, _ := slices.BinarySearch(p.recordedStarts, window.Start)
			endIndex, _ := slices.BinarySearch(p.recordedStarts, window.End)
			estimate += window.Weight.Scale(uint64(endIndex-firstIndex)) - uint64(endIndex-firstIndex)
		}
	}
	return estimate
}

func (p *simulatedProcess) SetGroupEnabled(_ probe.Group, isEnabled bool) {
	if p.isDetached, p.switchTime = !isEnabled, p.simulation.now.Add(switchLatency); isEnabled {
		p.simulation.attachTimes = append(p.simulation.attachTimes, p.simulation.now)
	}
}

func (p *simulatedProcess) GetGroupAttachTime(probe.Group) event.Time {
	if p.isDetached || p.switchTime > p.simulation.now {
		return math.MaxInt64
	}
	return p.switchTime
}

func (p *simulatedProcess) LimitWindowedGroup(functions probe.FunctionSet) {
	p.windowedFunctions = functions
}

func (p *simulatedProcess) HasSharedLinks() bool { return p.hasSharedLinks }
