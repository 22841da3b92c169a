// Package stacks converts BPF's stack records into the stream's stacks.
//
// A [Collector] unwinds each snapshot as it arrives, and inserts the stack into the BPF trie, so that BPF sends only
// an id for it afterwards. A [Symbolizer] symbolizes stacks later, as the stream is produced.
package stacks

import (
	"cmp"
	"hash/maphash"
	"maps"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/stacks/cpython"
	"github.com/roctap/roctap/internal/stacks/unwind"
	"github.com/roctap/roctap/internal/target"
)

// These limits bound memory use while the stream's consumer lags.
const (
	maxPendingSamples   = 1 << 14
	maxPendingSnapshots = 1 << 17
	maxPartialPages     = 1 << 12
)

// Sample is a CPU sample that has been unwound.
type Sample struct {
	Time    event.Time
	Process uint32
	Thread  probe.Thread

	native     *nativeStack
	pythonHash uint64
}

// Collector consumes the snapshots ring buffer. It is safe for concurrent use.
type Collector struct {
	targets  *target.Tracker
	consumer *probe.RingConsumer

	callSnapshotCount atomic.Uint64

	// Only the consumer's goroutine accesses these fields.
	builder          stackBuilder
	partialSnapshots map[uint32]*unwind.Snapshot // stack pages whose snapshot record has not arrived, by snapshot id
	partialPageCount int                         // the total over partialSnapshots
	spareSnapshot    *unwind.Snapshot            // the previous snapshot, whose buffers are reused

	mutex           sync.Mutex
	trie            trie
	snapshots       map[uint32]pendingSnapshot // by snapshot id, until the call or wall-clock sample takes it
	pythonDecoders  map[uint32]*cpython.Decoder
	samples         []Sample
	lostSampleCount uint64
}

type pendingSnapshot struct {
	native     *nativeStack
	time       event.Time
	pythonHash uint64 // of a wall-clock sample
}

// StartCollector returns a collector that unwinds the snapshots of targets until it is closed.
func StartCollector(probes *probe.Probes, targets *target.Tracker) (c *Collector, err error) {
	c = &Collector{
		targets: targets, builder: stackBuilder{seed: maphash.MakeSeed(), unwinder: &unwind.Unwinder{}},
		partialSnapshots: map[uint32]*unwind.Snapshot{},
		snapshots:        map[uint32]pendingSnapshot{}, pythonDecoders: map[uint32]*cpython.Decoder{},
	}
	c.trie.nodes = probes
	if c.consumer, err = probes.StartSnapshotConsumer(c.handleRecord); err != nil {
		return nil, err
	}
	return c, nil
}

// Close stops the collector.
func (c *Collector) Close() { c.consumer.Close() }

func (c *Collector) handleRecord(rawRecord []byte) {
	header := probe.Decode[probe.Header](rawRecord)
	// A parser panic on a target's data loses only this stack. A call that has no stack is counted as truncated.
	defer func() {
		if recover() != nil && header.Kind == probe.RecordSample {
			c.mutex.Lock()
			defer c.mutex.Unlock()
			c.lostSampleCount++
		}
	}()
	switch header.Kind {
	case probe.RecordStackBytes:
		c.addStackPage(rawRecord)
	case probe.RecordSnapshot, probe.RecordSample, probe.RecordWallSample:
		record := probe.Decode[probe.Snapshot](rawRecord)
		c.addSnapshot(&record)
	case probe.RecordPythonStack, probe.RecordPythonCode:
		c.addPythonRecord(header.Process, rawRecord)
	}
}

// addStackPage appends the page in rawRecord to its partial snapshot. A gap between the offsets of two records represents
// pages that BPF could not read.
func (c *Collector) addStackPage(rawRecord []byte) {
	const dataOffset = unsafe.Offsetof(probe.StackBytes{}.Words)
	record := probe.Decode[probe.StackBytes](rawRecord[:dataOffset])
	snapshot := c.partialSnapshots[record.Snapshot]
	if snapshot == nil {
		if c.partialPageCount >= maxPartialPages { // their snapshot records were dropped from a full ring buffer
			clear(c.partialSnapshots)
			c.partialPageCount = 0
		}
		snapshot, c.spareSnapshot = cmp.Or(c.spareSnapshot, &unwind.Snapshot{}), nil
		snapshot.Stack, snapshot.MissingPages = snapshot.Stack[:0], snapshot.MissingPages[:0]
		c.partialSnapshots[record.Snapshot] = snapshot
	}
	previousPageCount := len(snapshot.MissingPages)
	for len(snapshot.Stack) < int(record.Offset) {
		gapSize := (int(record.Offset)-len(snapshot.Stack)-1)%unwind.PageSize + 1
		snapshot.Stack, snapshot.MissingPages = append(snapshot.Stack, make([]byte, gapSize)...), append(snapshot.MissingPages, true)
	}
	snapshot.Stack, snapshot.MissingPages = append(snapshot.Stack, rawRecord[dataOffset:]...), append(snapshot.MissingPages, false)
	c.partialPageCount += len(snapshot.MissingPages) - previousPageCount
}

func (c *Collector) addSnapshot(record *probe.Snapshot) {
	snapshot := cmp.Or(c.partialSnapshots[record.Id], &unwind.Snapshot{})
	delete(c.partialSnapshots, record.Id)
	c.partialPageCount, c.spareSnapshot = c.partialPageCount-len(snapshot.MissingPages), snapshot
	snapshot.IP, snapshot.Registers = record.Ip, record.Registers.Value

	timestamp, addressSpace := event.Time(record.Time), target.AddressSpace{}
	if process := c.targets.LookupProcess(record.Header.Process); process != nil {
		addressSpace = process.WaitForAddressSpace(record.Generation, timestamp)
	}
	stack := c.builder.unwindSnapshot(snapshot, &addressSpace, timestamp, record.AfterBreakpoint)

	c.mutex.Lock()
	defer c.mutex.Unlock()
	if record.Header.Kind != probe.RecordSample && len(c.snapshots) < maxPendingSnapshots {
		c.snapshots[record.Id] = pendingSnapshot{stack, timestamp, record.Python}
	}
	switch {
	case record.Header.Kind == probe.RecordWallSample:
	case record.Header.Kind == probe.RecordSnapshot:
		c.callSnapshotCount.Add(1)
		// A trie entry is valid until the next library load, so it must not be derived from temporarily missing data.
		if stack.stopReason == unwind.StopRoot || !record.Truncated && addressSpace.CoversEvent(record.Generation, timestamp) {
			c.trie.insertStack(*record, c.builder.unwoundStack.Inputs, snapshot.SP(), stack)
		}
	case len(c.samples) < maxPendingSamples:
		c.samples = append(c.samples, Sample{timestamp, record.Header.Process, record.Thread, stack, record.Python})
	default:
		c.lostSampleCount++
	}
}

func (c *Collector) addPythonRecord(processID uint32, rawRecord []byte) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.pythonDecoders[processID] == nil {
		c.pythonDecoders[processID] = &cpython.Decoder{}
	}
	_ = c.pythonDecoders[processID].AddRecord(rawRecord) // a stack that depends on a malformed record is marked as truncated
}

// DrainSamples removes and returns the samples taken before the call, and the number dropped since the previous call.
func (c *Collector) DrainSamples() (samples []Sample, lostCount uint64) {
	c.consumer.Sync()
	c.mutex.Lock()
	defer c.mutex.Unlock()
	samples, lostCount, c.samples, c.lostSampleCount = c.samples, c.lostSampleCount, nil, 0
	return samples, lostCount
}

// ExpireSnapshots discards the pending snapshots of calls that started before cutoffTime and whose records never arrived.
func (c *Collector) ExpireSnapshots(cutoffTime event.Time) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	maps.DeleteFunc(c.snapshots, func(_ uint32, s pendingSnapshot) bool { return s.time < cutoffTime.Add(-time.Second) })
}

// RemoveProcess discards the state of processID, which has exited.
func (c *Collector) RemoveProcess(processID uint32) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	delete(c.pythonDecoders, processID)
}

// lookupWithSync calls lookup with the mutex held. If that returns false, it drains the snapshots ring buffer and calls
// lookup again: BPF sends a stack before the call that references it, but through a different ring buffer.
func (c *Collector) lookupWithSync(lookup func() bool) {
	lookupLocked := func() bool {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		return lookup()
	}
	if !lookupLocked() {
		c.consumer.Sync()
		lookupLocked()
	}
}

// takeNativeStack returns the native stack of call, or nil if it was lost. It removes the call's pending snapshot.
func (c *Collector) takeNativeStack(call *probe.Call) *nativeStack {
	if id := call.Stack.Snapshot; id != 0 {
		return c.takeSnapshot(id).native
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.trie.resolveStack(call.Stack.Stack)
}

// takeSnapshot removes and returns the pending snapshot with id. The result is zero if the snapshot was lost.
func (c *Collector) takeSnapshot(id uint32) (snapshot pendingSnapshot) {
	c.lookupWithSync(func() bool {
		snapshot = c.snapshots[id]
		delete(c.snapshots, id)
		return snapshot.native != nil
	})
	return snapshot
}

func (c *Collector) findPythonStack(processID uint32, hash uint64) (stack cpython.Stack, found bool) {
	c.lookupWithSync(func() bool {
		stack, found = cmp.Or(c.pythonDecoders[processID], &cpython.Decoder{}).LookupStack(hash)
		return found
	})
	return stack, found
}
