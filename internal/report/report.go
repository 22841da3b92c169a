// Package report aggregates an event stream and analyzes the totals: how each GPU's time divides, where the host was meanwhile,
// and what the copies cost. Package text renders the results.
//
// The stream may be live or replayed. Consuming a call does not allocate, and memory use does not grow with the call count.
package report

import (
	"slices"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/report/collectives"
	"github.com/roctap/roctap/internal/stream"
	"github.com/roctap/roctap/internal/stream/timebase"
)

// Report is an [event.Consumer] that aggregates one or more streams, in sequence. See [Report.StartStream].
type Report struct {
	onExit func(*process)

	// The state of the current stream.
	file          timebase.File // zero for a live stream
	node          *node
	start, now    event.Time
	isForeign     bool // another tool recorded it, so its calls include no time in probes
	tables        *stream.Tables[*process, *thread, *stack, readingHandler]
	pendingCopies stream.PendingCalls[pendingCopy] // an evicted copy remains untimed

	recordings         []Recording
	nodes              []*node
	exitedProcesses    []Process
	exitedTotals       siteTotalsTable // of the exited processes
	exitedHostRowCount int
	processCount       int

	sites             siteTable
	collectives       *collectives.Analyzer
	kernels           kernelTable
	ranges            rangeTable
	failedAllocations []FailedAllocation
	directions        [numDirections]struct {
		sizes, calls, transfers histogram
		timing                  event.Timing // the least precise among transfers
	}
	otherCalls         [numCallKinds]CallTotals
	uncountedCopyCalls uint64 // see [Result]
	untimedCopyCount   uint64
	losses             map[event.LossKind]*Loss
	notices            []Notice
	omittedNoticeCount int
	gapCount           uint64
	openGaps           stream.OpenGaps
	isFilteredByGPU    bool // see [event.NoticeGPUFilter]

	hasEstimates, hasLowEstimates bool
	maxExitedSlowdown             float64
}

// New returns an empty report.
func New() *Report {
	r := &Report{
		sites:        siteTable{map[sitePath]*sitePath{}, map[string]*sitePath{}},
		exitedTotals: newSiteTotalsTable(),
		collectives:  collectives.New(),
		kernels:      kernelTable{},
		ranges:       rangeTable{},
		losses:       map[event.LossKind]*Loss{},
	}
	r.resetTables()
	return r
}

// StartStream returns the consumer for the stream of file, whose times it aligns with the time axis that all files share.
func (r *Report) StartStream(file *timebase.File) event.Consumer {
	r.file = *file
	r.collectives.StartStream(file)
	return r
}

// Consume adds batch to the report. A batch with a Recording starts the next stream.
func (r *Report) Consume(batch *event.Batch) error {
	if batch.Recording != nil {
		r.startStream(batch.Recording)
	}
	r.tables.Define(batch)
	for i := range batch.Calls {
		r.addCall(&batch.Calls[i])
	}
	for _, completion := range batch.Completions {
		r.addCompletion(completion)
	}
	for i := range batch.ShortWaits {
		r.addShortWaits(&batch.ShortWaits[i])
	}
	for i := range batch.WallSamples {
		r.addWallSample(&batch.WallSamples[i])
	}
	for i := range batch.GPUActivities {
		r.addGPUActivity(&batch.GPUActivities[i])
	}
	for i := range batch.Ranges {
		r.ranges.addRange(&batch.Ranges[i])
	}
	for _, reading := range batch.Readings {
		if handleReading := r.tables.Counter(reading.Counter); handleReading != nil {
			handleReading(reading)
		}
	}
	for _, loss := range batch.Losses {
		r.addLoss(loss)
	}
	for _, notice := range batch.Notices {
		r.addNotice(notice)
	}
	r.tables.Release(batch)
	r.now = max(r.now, batch.Watermark)
	r.getCurrentRecording().Duration = r.now.Sub(r.start)
	r.node.maxDuration = max(r.node.maxDuration, r.now.Sub(r.start))
	return r.collectives.Consume(batch)
}

func (r *Report) getCurrentRecording() *Recording { return &r.recordings[len(r.recordings)-1] }

// startStream finishes the processes of the previous stream, and starts the stream of recording.
func (r *Report) startStream(recording *event.Recording) {
	for p := range r.tables.Processes() {
		r.finishProcess(p, r.now)
	}
	r.resetTables()
	r.node, r.start, r.now = r.resolveNode(recording.Node), recording.Start, recording.Start
	r.isForeign = recording.WallStart.IsZero()
	r.node.addAgents(recording.Agents)
	for _, l := range r.node.links {
		clear(l.transferUnions)
	}
	for _, g := range r.node.gpus {
		g.resetCurrentValues()
	}
	r.recordings = append(r.recordings, Recording{
		Host: r.node.host, Start: recording.WallStart, alignedStart: r.file.ToAxisTime(recording.Start), Unsynchronized: r.file.Unsynchronized,
	})
}

// resetTables discards all state that is keyed by the ids of a stream.
func (r *Report) resetTables() {
	r.pendingCopies = stream.PendingCalls[pendingCopy]{}
	r.tables = stream.NewTables(stream.Hooks[*process, *thread, *stack, readingHandler]{
		NewProcess: r.newProcess,
		NewThread: func(definition *event.Thread, p *process) *thread {
			if !r.isForeign { // AMD's tools give threads names of their own
				p.updateTitle(definition)
			}
			return &thread{process: p}
		},
		NewStack:        newStack,
		NewCounter:      r.newReadingHandler,
		OnThreadEvicted: func(t *thread) { t.process.progress.addUnreturnedCall(t) },
		OnExit: func(exit *event.Exit, p *process) {
			r.openGaps.CloseProcess(p.PID, exit.Time)
			p.hasExited = true
			r.finishProcess(p, exit.Time)
		},
	})
}

// resolveNode returns the node with identity, and creates it on first use.
func (r *Report) resolveNode(identity event.Node) *node {
	if i := slices.IndexFunc(r.nodes, func(n *node) bool { return n.host == identity.Hostname && n.machineID == identity.MachineID }); i >= 0 {
		return r.nodes[i]
	}
	n := &node{host: identity.Hostname, machineID: identity.MachineID, linksByKey: map[linkKey]*link{}, cpuFrequencyLimits: map[int]*gauge{}}
	r.nodes = append(r.nodes, n)
	return n
}
