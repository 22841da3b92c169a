// Package collectives totals RCCL calls by communicator, and compares the ranks of each communicator to find one that has
// not entered an operation or has entered a different one.
//
// It names a rank only on evidence, and otherwise reports why it could not compare the ranks. Memory use is bounded by the
// limits in this file, and does not grow with the call count.
package collectives

import (
	"math"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream"
	"github.com/roctap/roctap/internal/stream/timebase"
)

const (
	maxMemberCount  = 1 << 16 // ranks, summed over all communicators
	maxChannelCount = 1 << 17
	// maxFunctionCount limits the distinct function names of one communicator. RCCL has fewer.
	maxFunctionCount = 32
	// maxRetainedCount limits the sum of all channels' windows. Beyond it, a new channel retains only its latest call.
	maxRetainedCount     = 1 << 20
	collectiveWindowSize = 1024
	peerWindowSize       = 32
)

// Analyzer is an [event.Consumer] that aggregates one or more streams, in sequence. A batch with a Recording starts the
// next stream.
type Analyzer struct {
	file      timebase.File // zero for a live stream
	recording *recording
	tables    *stream.Tables[*process, *process, stream.Unused, stream.Unused]

	communicators    map[event.Maybe[uint64]]*communicator
	memberCount      int
	channelCount     int
	retainedCount    int
	omittedCallCount uint64
}

// recording is the state of one stream. All times in this package's state are on the files' common axis.
type recording struct {
	host             string
	isUnsynchronized bool
	watermark        event.Time
	gapEnd           event.Time // the latest end of a gap that is not specific to a process
	hasLoss          bool       // a lost call may have been an RCCL call
	isFiltered       bool
}

type process struct {
	recording      *recording
	pid            int
	exitTime       event.Time
	gapEnd         event.Time
	hasGraphLaunch bool
	stalls         map[event.Maybe[agents.ID]]gpuStall // by GPU
}

// New returns an empty analyzer.
func New() *Analyzer {
	a := &Analyzer{communicators: map[event.Maybe[uint64]]*communicator{}}
	a.startRecording(&event.Recording{})
	return a
}

// StartStream returns the consumer for the stream of file, whose times it aligns with those of the other files.
func (a *Analyzer) StartStream(file *timebase.File) event.Consumer {
	a.file = *file
	return a
}

func (a *Analyzer) startRecording(definition *event.Recording) {
	a.recording = &recording{host: definition.Node.Hostname, isUnsynchronized: a.file.Unsynchronized, gapEnd: math.MinInt64}
	a.tables = stream.NewTables(stream.Hooks[*process, *process, stream.Unused, stream.Unused]{
		NewProcess: func(definition *event.Process) *process {
			return &process{recording: a.recording, pid: definition.PID, gapEnd: math.MinInt64}
		},
		NewThread: func(_ *event.Thread, ownerProcess *process) *process { return ownerProcess },
		OnExit:    func(exit *event.Exit, ownerProcess *process) { ownerProcess.exitTime = a.convertTime(exit.Time) },
	})
}

// Consume adds batch to the analysis.
func (a *Analyzer) Consume(batch *event.Batch) error {
	if batch.Recording != nil {
		a.startRecording(batch.Recording)
	}
	a.tables.Define(batch)
	for i := range batch.Calls {
		a.addCall(&batch.Calls[i])
	}
	for i := range batch.GPUActivities {
		a.addGPUActivity(&batch.GPUActivities[i])
	}
	for _, loss := range batch.Losses {
		// A call is counted under LostCalls if it was lost before its function was identified.
		if loss.Kind == event.LostCollectives || loss.Kind == event.LostCalls {
			a.recording.hasLoss = true
		}
	}
	for _, notice := range batch.Notices {
		a.addNotice(notice)
	}
	a.tables.Release(batch)
	if batch.Watermark != 0 {
		a.recording.watermark = a.convertTime(batch.Watermark)
	}
	return nil
}

func (a *Analyzer) convertTime(streamTime event.Time) event.Time {
	return event.Time(a.file.ToAxisTime(streamTime))
}

func (a *Analyzer) addNotice(notice event.Notice) {
	a.recording.isFiltered = a.recording.isFiltered || notice.Kind == event.NoticeGPUFilter
	if !notice.IsGap() {
		return
	}
	_, endTime := notice.Interval()
	if endTime != math.MaxInt64 {
		endTime = a.convertTime(endTime)
	}
	gapEnd := &a.recording.gapEnd
	if ownerProcess := a.tables.Process(notice.Process); ownerProcess != nil {
		gapEnd = &ownerProcess.gapEnd
	}
	*gapEnd = max(*gapEnd, endTime)
}

func (a *Analyzer) addCall(call *event.Call) {
	if call.Role != event.RoleGraphLaunch && call.Collective == nil {
		return
	}
	ownerProcess := a.tables.Thread(call.Thread)
	switch {
	case ownerProcess == nil:
		a.recording.hasLoss = true
	case call.Collective == nil:
		ownerProcess.hasGraphLaunch = true
	default:
		a.addCollective(call, ownerProcess)
	}
}

func (a *Analyzer) addCollective(call *event.Call, ownerProcess *process) {
	communicatorState, rank := a.resolveMember(call.Collective, ownerProcess)
	if rank == nil {
		a.omittedCallCount++
		return
	}
	startTime := a.convertTime(call.Start)
	rank.firstCallTime = min(rank.firstCallTime, startTime)
	if call.Function != destroyFunction {
		rank.totals.addCall(call)
		communicatorState.addFunctionCall(call)
		rank.hasUncountedBytes = rank.hasUncountedBytes || call.Outcome == event.OutcomeUnknown || !call.Bytes.Known
	}
	switch sequence := call.Collective.Sequence; {
	case isEmptyCollective(call):
	case !sequence.Known || rank.process != ownerProcess || call.Collective.IsPointToPoint && !call.Collective.Peer.Known:
		rank.isUnaligned = true
	case call.Function == destroyFunction:
		rank.collectiveCountAtDestroy = sequence
	default:
		if calls := a.resolveChannel(communicatorState, rank, getChannelKey(call)); calls != nil {
			calls.addEntry(entry{sequence: sequence.Value, start: startTime, Operation: newOperation(call)})
		}
	}
}

// resolveMember returns the communicator and the rank of collective, and creates them on first use. The rank is nil if
// that would exceed maxMemberCount.
func (a *Analyzer) resolveMember(collective *event.Collective, ownerProcess *process) (*communicator, *member) {
	id, key := collective.Communicator, memberKey{rank: collective.Rank}
	if !id.Known || !key.rank.Known {
		key.process = ownerProcess
	}
	communicatorState := a.communicators[id]
	if communicatorState == nil || communicatorState.members[key] == nil {
		if a.memberCount == maxMemberCount {
			return nil, nil
		}
		if communicatorState == nil {
			communicatorState = &communicator{id: id, rankCount: collective.RankCount, members: map[memberKey]*member{}, functions: map[string]*Totals{}}
			a.communicators[id] = communicatorState
		}
		a.memberCount++
		communicatorState.members[key] = &member{rank: key.rank, process: ownerProcess, firstCallTime: math.MaxInt64, channels: map[channelKey]*channel{}}
	}
	if communicatorState.rankCount != collective.RankCount {
		communicatorState.rankCount = event.Maybe[int]{}
	}
	return communicatorState, communicatorState.members[key]
}

// resolveChannel returns the channel of rank with key, and creates it on first use. It returns nil if that would exceed
// maxChannelCount.
func (a *Analyzer) resolveChannel(communicatorState *communicator, rank *member, key channelKey) *channel {
	if calls := rank.channels[key]; calls != nil {
		return calls
	}
	if a.channelCount == maxChannelCount {
		communicatorState.exceedsLimit = true
		return nil
	}
	windowSize := peerWindowSize
	if key.direction == directionCollective {
		windowSize = collectiveWindowSize
	}
	windowSize = max(1, min(windowSize, maxRetainedCount-a.retainedCount))
	a.channelCount, a.retainedCount = a.channelCount+1, a.retainedCount+windowSize
	rank.channels[key] = &channel{windowSize: uint64(windowSize)}
	return rank.channels[key]
}
