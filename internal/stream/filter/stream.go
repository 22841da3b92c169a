package filter

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream"
	"github.com/roctap/roctap/internal/stream/timebase"
)

// A streamFilter applies a [Filter] to one stream. It defers each definition until its first use.
type streamFilter struct {
	filter     *Filter
	file       *timebase.File
	downstream event.Consumer
	output     event.Batch

	start                 event.Time
	rangeStart, rangeEnd  event.Time
	isRangeStarted        bool               // the watermark has passed the lower bound
	selectedGPUs          map[agents.ID]bool // nil selects all GPUs
	excludedDevices       map[agents.ID]bool
	hasReportedUnknownGPU bool
	isPIDExcluded         map[int]bool    // by the rank of its latest process
	watermark             event.Time      // of the input, including the current batch
	earlierGaps           stream.OpenGaps // those of single processes, which may exit before the range

	// tables has nil state for the ids that the filter excludes.
	tables          *stream.Tables[*process, *thread, *stack, *counter]
	forwardedCopies map[event.CallID]uint64 // a bitmap of the ids of the forwarded copies, keyed by id / 64
}

type process struct {
	deferred[event.Process]
	allocations     stream.LiveAllocations[allocation]
	earlierBytes    uint64 // the size of the allocations that are in use at the start of the time range
	usesExcludedGPU bool   // an excluded GPU has had a state other than idle
}

type stack = deferred[event.Stack]

type thread struct {
	deferred[event.Thread]
	process *process
}

// A deferred is a definition that is forwarded when an event first uses it.
type deferred[T any] struct {
	definition  T
	isForwarded bool
}

func (d *deferred[T]) forwardOnce(definitions *[]T) {
	if !d.isForwarded {
		d.isForwarded, *definitions = true, append(*definitions, d.definition)
	}
}

func newStreamFilter(filter *Filter, file *timebase.File, downstream event.Consumer) *streamFilter {
	s := &streamFilter{
		filter: filter, file: file, downstream: downstream, rangeEnd: math.MaxInt64,
		forwardedCopies: map[event.CallID]uint64{}, isPIDExcluded: map[int]bool{},
	}
	s.tables = stream.NewTables(stream.Hooks[*process, *thread, *stack, *counter]{
		NewProcess: s.newProcess,
		NewThread:  newThread,
		NewStack:   func(definition *event.Stack) *stack { return &stack{definition: *definition} },
		NewCounter: s.newCounter,
		OnExit:     s.forwardExit,
	})
	return s
}

func (s *streamFilter) Consume(input *event.Batch) error {
	s.output.Reset()
	if input.Recording != nil {
		if err := cmp.Or(s.setRange(*input.Recording), s.setGPUs(input.Recording.Agents)); err != nil {
			return err
		}
	}
	s.watermark = max(s.watermark, input.Watermark)
	s.tables.Define(input)
	s.forwardCalls(input)
	for _, sample := range input.Samples {
		if s.isInRange(sample.Time) && s.useThreadAndStack(sample.Thread, sample.Stack) {
			s.output.Samples = append(s.output.Samples, sample)
		}
	}
	s.forwardGPUActivities(input.GPUActivities)
	s.forwardWallSamples(input.WallSamples)
	s.forwardRanges(input.Ranges)
	s.forwardReadings(input)
	s.forwardLosses(input.Losses)
	s.forwardNotices(input.Notices)
	s.tables.Release(input)
	s.forwardEarlierGaps(input.Watermark)
	if input.Watermark != 0 {
		s.output.Watermark = s.clampTime(input.Watermark)
		s.filter.maxDuration = max(s.filter.maxDuration, input.Watermark.Sub(s.file.Origin))
		s.filter.isRangeMatched = s.filter.isRangeMatched || s.output.Watermark > s.start
	}
	return s.downstream.Consume(&s.output)
}

func (s *streamFilter) setRange(recording event.Recording) error {
	selection := s.filter
	rangeStart, fromErr := selection.From.resolve(s.file)
	rangeEnd, toErr := selection.To.resolve(s.file)
	if err := cmp.Or(fromErr, toErr); err != nil {
		return err
	}
	if selection.From.isSet() && selection.To.isSet() && rangeEnd <= rangeStart {
		return fmt.Errorf("--to %s is not after --from %s", &selection.To, &selection.From)
	}
	if selection.To.isSet() {
		s.rangeEnd = max(rangeEnd, recording.Start)
	}
	if selection.From.isSet() && rangeStart > recording.Start {
		if !recording.WallStart.IsZero() {
			recording.WallStart = recording.WallStart.Add(rangeStart.Sub(recording.Start))
		}
		s.rangeStart, recording.Start = rangeStart, rangeStart
	}
	s.start, s.output.Recording = recording.Start, &recording
	return nil
}

func (s *streamFilter) setGPUs(machineAgents agents.List) error {
	if s.filter.GPUs == "" {
		return nil
	}
	selectedGPUs, err := machineAgents.SelectGPUs(s.filter.GPUs)
	if err != nil {
		return fmt.Errorf("--gpu: %w", err)
	}
	s.output.Notices = append(s.output.Notices, event.Notice{Time: s.start, Text: gpuFilterNoticeText, Kind: event.NoticeGPUFilter})
	s.selectedGPUs, s.excludedDevices = map[agents.ID]bool{}, map[agents.ID]bool{}
	for _, gpu := range selectedGPUs {
		s.selectedGPUs[gpu.ID] = true
	}
	for _, gpu := range machineAgents.OfType(agents.GPU) {
		// A device's counters are on its first partition.
		s.excludedDevices[gpu.ID] = !s.selectedGPUs[gpu.ID] &&
			!slices.ContainsFunc(selectedGPUs, func(selectedGPU agents.Agent) bool {
				return selectedGPU.PCIAddress != "" && selectedGPU.PCIAddress == gpu.PCIAddress
			})
	}
	return nil
}

func (s *streamFilter) isInRange(timestamp event.Time) bool {
	return s.rangeStart <= timestamp && timestamp < s.rangeEnd
}
func (s *streamFilter) clampTime(timestamp event.Time) event.Time {
	return min(max(timestamp, s.rangeStart), s.rangeEnd)
}

func (s *streamFilter) newProcess(definition *event.Process) *process {
	isSelected := s.filter.matchProcess(definition)
	// A launcher sets the rank when it calls exec, so a process that has none may yet get one.
	s.isPIDExcluded[definition.PID] = !isSelected && definition.Rank != ""
	if !isSelected {
		return nil
	}
	selectedProcess := &process{definition: *definition}
	selectedProcess.definition.Start = s.clampTime(definition.Start)
	return selectedProcess
}

func newThread(definition *event.Thread, ownerProcess *process) *thread {
	if ownerProcess == nil {
		return nil
	}
	return &thread{definition: *definition, process: ownerProcess}
}

func (s *streamFilter) forwardExit(exit *event.Exit, exitedProcess *process) {
	if exitedProcess != nil && exit.Time < s.rangeStart {
		s.earlierGaps.CloseProcess(exitedProcess.definition.PID, exit.Time)
	}
	if exitedProcess != nil && exitedProcess.isForwarded && exit.Time <= s.rangeEnd {
		s.output.Exits = append(s.output.Exits, event.Exit{Process: exit.Process, Time: s.clampTime(exit.Time)})
	}
}

// useProcess forwards the definition of ownerProcess, if it has not been forwarded. It returns false if ownerProcess is nil.
func (s *streamFilter) useProcess(ownerProcess *process) bool {
	if ownerProcess != nil {
		ownerProcess.forwardOnce(&s.output.Processes)
	}
	return ownerProcess != nil
}

// useThreadAndStack forwards the definitions that an event with threadID and stackID needs. It returns false if the thread
// is excluded.
func (s *streamFilter) useThreadAndStack(threadID event.ThreadID, stackID event.StackID) bool {
	selectedThread := s.tables.Thread(threadID)
	if selectedThread == nil {
		return false
	}
	selectedThread.process.forwardOnce(&s.output.Processes)
	selectedThread.forwardOnce(&s.output.Threads)
	s.useStack(stackID)
	return true
}

func (s *streamFilter) useStack(id event.StackID) {
	if stack := s.tables.Stack(id); stack != nil {
		stack.forwardOnce(&s.output.Stacks)
	}
}
