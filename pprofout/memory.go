package pprofout

import (
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream"
)

// A liveAllocation is an allocation that has not been freed, and the sample that includes it.
type liveAllocation struct {
	sample    *sampleTotals
	byteCount int64
}

func (b *Builder) addAllocation(call *event.Call) {
	if !stream.IsSuccessfulAllocation(call) {
		return
	}
	thread := b.tables.Thread(call.Thread)
	key := sampleKey{stack: call.Stack, api: call.Function, detail: detailLabels{gpu: noGPU, allocationKind: call.Allocation.Kind}}
	if call.Allocation.GPU.Known || call.Allocation.Kind != event.PinnedAllocation {
		key.detail.gpu = encodeAgent(call.Allocation.GPU)
	}
	allocation := liveAllocation{b.findOrAddSample(fromAllocations, thread, call.Ranges, key), int64(call.Bytes.Value)}
	allocation.sample.values[allocSpaceIndex] += allocation.byteCount
	if thread != nil && thread.process.allocations.Add(call, allocation) {
		allocation.sample.values[inuseSpaceIndex] += allocation.byteCount
	} else {
		b.diagnostics.untrackedAllocationCount++
	}
}

func (b *Builder) addFree(call *event.Call) {
	thread := b.tables.Thread(call.Thread)
	if thread == nil || call.Outcome != event.Succeeded {
		return
	}
	if allocation, found := thread.process.allocations.Remove(call); found {
		allocation.sample.values[inuseSpaceIndex] -= allocation.byteCount
	} else if call.Bytes != event.Known[uint64](0) {
		b.diagnostics.unmatchedFreeCount++
	}
}

// An attachCounter is an [event.GPUMemoryAtAttach] counter.
type attachCounter struct {
	process    *process
	gpu        labelCode
	hasReading bool
}

// newAttachCounter returns the state of counter, or nil unless it is an [event.GPUMemoryAtAttach] counter of p.
func (b *Builder) newAttachCounter(counter *event.Counter, p *process) *attachCounter {
	if counter.Name != event.GPUMemoryAtAttach || p == nil {
		return nil
	}
	b.diagnostics.unreadAttachCounterCount++
	return &attachCounter{process: p, gpu: encodeAgent(event.Known(counter.Agent))}
}

// addAttachReading adds reading to inuse_space if it is the first of an attachCounter.
func (b *Builder) addAttachReading(reading event.Reading) {
	counter := b.tables.Counter(reading.Counter)
	if counter == nil || counter.hasReading {
		return
	}
	counter.hasReading = true
	b.diagnostics.unreadAttachCounterCount--
	if reading.Value > 0 {
		sample := b.findOrAddSample(fromAttachMemory, &counter.process.owner, nil, sampleKey{detail: detailLabels{gpu: counter.gpu}})
		sample.values[inuseSpaceIndex] += int64(reading.Value)
	}
}
