// Package pprofout aggregates the event stream into a pprof profile.
package pprofout

import (
	"compress/gzip"
	"io"

	"github.com/google/pprof/profile"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream"
)

// Builder is a consumer that aggregates a stream into a profile.
type Builder struct {
	recording event.Recording
	endTime   event.Time
	// tables has nil state for the stacks that exceed a limit.
	tables      *stream.Tables[*process, *owner, []frameID, *attachCounter]
	frames      frameTable
	samples     [sampleSourceCount]sampleTable
	diagnostics diagnostics
}

// An owner is the thread or the process to which a sample belongs.
type owner struct {
	process    *process
	threadID   event.ThreadID // zero if the owner is the process
	threadName string
	tid        int
}

type process struct {
	event.Process
	owner       owner
	allocations stream.LiveAllocations[liveAllocation]
}

// New returns an empty builder.
func New() *Builder {
	b := &Builder{frames: newFrameTable(), diagnostics: newDiagnostics()}
	for source := range b.samples {
		b.samples[source] = newSampleTable()
	}
	b.tables = stream.NewTables(stream.Hooks[*process, *owner, []frameID, *attachCounter]{
		NewProcess: func(definition *event.Process) *process {
			p := &process{Process: *definition}
			p.owner.process = p
			return p
		},
		NewThread: func(thread *event.Thread, p *process) *owner {
			return &owner{process: p, threadID: thread.ID, threadName: thread.Name, tid: thread.TID}
		},
		NewStack:   b.frames.internStack,
		NewCounter: b.newAttachCounter,
		// Samples refer to the process after its exit.
		OnExit: func(_ *event.Exit, p *process) { p.allocations = stream.LiveAllocations[liveAllocation]{} },
	})
	return b
}

// Consume adds batch to the profile. It always returns nil.
func (b *Builder) Consume(batch *event.Batch) error {
	if batch.Recording != nil {
		b.recording = *batch.Recording
	}
	b.tables.Define(batch)
	for i := range batch.Calls {
		b.addCall(&batch.Calls[i])
	}
	for _, waits := range batch.ShortWaits {
		sample := b.findOrAddSample(fromShortWaits, b.tables.Thread(waits.Thread), waits.Ranges, sampleKey{api: waits.Function, isEstimate: waits.Weight.IsEstimate()})
		sample.values[blockedIndex] += int64(waits.ComputeTotals().Blocked)
		b.diagnostics.hasEstimates = b.diagnostics.hasEstimates || waits.Weight.IsEstimate()
	}
	for _, cpuSample := range batch.Samples {
		sample := b.findOrAddSample(fromCPU, b.tables.Thread(cpuSample.Thread), cpuSample.Ranges, sampleKey{stack: cpuSample.Stack})
		sample.values[cpuIndex] += int64(b.recording.SamplePeriod)
	}
	for i := range batch.WallSamples {
		b.addWallSample(&batch.WallSamples[i])
	}
	for i := range batch.GPUActivities {
		b.addGPUActivity(&batch.GPUActivities[i])
	}
	for _, reading := range batch.Readings {
		b.addAttachReading(reading)
	}
	for _, loss := range batch.Losses {
		b.diagnostics.addLoss(loss)
	}
	for _, notice := range batch.Notices {
		b.diagnostics.addNotice(notice, b.tables.Process(notice.Process))
	}
	b.tables.Release(batch)
	b.endTime = max(b.endTime, batch.Watermark)
	return nil
}

func (b *Builder) addCall(call *event.Call) {
	switch call.Role {
	case event.RoleAllocate:
		b.addAllocation(call)
	case event.RoleFree:
		b.addFree(call)
	case event.RoleLaunch: // its stack is in the kernel's activity
	case event.RoleCollective:
		b.addCollective(call)
		b.addBlockingCall(call) // its time includes that of the copies and waits that are nested in it
	default:
		b.addBlockingCall(call)
	}
}

func (b *Builder) addBlockingCall(call *event.Call) {
	totals := call.ComputeTotals()
	if !call.IsCopy && totals.Blocked == 0 {
		return
	}
	key := sampleKey{stack: call.Stack, api: call.Function, isEstimate: call.Weight.IsEstimate()}
	b.diagnostics.hasEstimates = b.diagnostics.hasEstimates || key.isEstimate
	if call.IsCopy {
		key.copy = newCopyLabels(call)
	}
	sample := b.findOrAddSample(fromCalls, b.tables.Thread(call.Thread), call.Ranges, key)
	sample.values[blockedIndex] += int64(totals.Blocked - totals.Queued)
	sample.queuedTime += totals.Queued
	if call.IsCopy {
		sample.values[bytesIndex] += int64(totals.Bytes)
		sample.values[callsIndex] += int64(totals.Calls)
	}
}

func (b *Builder) addCollective(call *event.Call) {
	if call.Outcome != event.Succeeded || call.Collective == nil {
		return
	}
	if !call.Bytes.Known {
		b.diagnostics.unsizedCollectiveCount++
		return
	}
	key := sampleKey{stack: call.Stack, api: call.Function, detail: detailLabels{dataType: call.Collective.DataType}}
	b.findOrAddSample(fromCollectives, b.tables.Thread(call.Thread), call.Ranges, key).values[collectiveIndex] += int64(call.Bytes.Value)
}

// addWallSample adds wallSample unless it is of a background thread. No label could hide those, since pprof applies no filter
// by default.
func (b *Builder) addWallSample(wallSample *event.WallSample) {
	if wallSample.IsBackground {
		b.diagnostics.backgroundTime += wallSample.Duration()
		return
	}
	key := sampleKey{
		stack: wallSample.Stack, api: wallSample.Function,
		detail: detailLabels{gpuState: wallSample.GPUState, threadState: wallSample.State},
	}
	b.findOrAddSample(fromWall, b.tables.Thread(wallSample.Thread), wallSample.Ranges, key).values[wallIndex] += int64(wallSample.Duration())
}

func (b *Builder) addGPUActivity(activity *event.GPUActivity) {
	b.diagnostics.addGPUActivity(activity)
	var processOwner *owner
	if p := b.tables.Process(activity.Process); p != nil {
		processOwner = &p.owner
	}
	for i := range activity.Kernels {
		kernel := &activity.Kernels[i]
		sample := b.findOrAddSample(fromKernels, processOwner, nil, sampleKey{
			stack: kernel.Stack, kernelName: kernel.Kernel.Name, isAmbiguous: kernel.IsAmbiguous,
			detail: detailLabels{gpu: encodeAgent(activity.GPU), gpuState: kernel.Kernel.State},
		})
		sample.values[gpuIndex] += int64(kernel.Time)
		sample.values[dispatchesIndex] += int64(kernel.Dispatches)
	}
}

// Write writes the current profile to w as a gzipped protocol buffer.
func (b *Builder) Write(w io.Writer) error { return Write(w, b.Profile()) }

// Write writes p to w as a gzipped protocol buffer.
func Write(w io.Writer, p *profile.Profile) error {
	// Profile.Write ignores the error of the final write, which is the only write for a small profile.
	compressed := gzip.NewWriter(w)
	if err := p.WriteUncompressed(compressed); err != nil {
		return err
	}
	return compressed.Close()
}
