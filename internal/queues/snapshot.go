package queues

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/deadline"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/procmem"
	"github.com/roctap/roctap/internal/target"
)

// QueueSnapshot is the state of one queue at one time.
type QueueSnapshot struct {
	ID  uint64 // unique within the process, and the same in each snapshot
	GPU event.Maybe[agents.ID]
	// ReadIndex is the number of packets that have been consumed, and Depth the number that have been reserved after those.
	ReadIndex, Depth uint64
	Head             HeadKind
	Kernel           event.Kernel // of a [HeadKernel], or zero if its name is unknown
}

// HeadKind is the kind of the oldest packet of a queue that has not been retired.
type HeadKind string

// The kinds of head.
const (
	HeadEmpty   HeadKind = "empty"
	HeadKernel  HeadKind = "kernel"
	HeadBarrier HeadKind = "barrier" // waits for a signal of another queue, of a copy or of the host
	HeadUnknown HeadKind = "unknown"
)

// HasAdvancedSince reports whether the queue has consumed a packet since earlier, a snapshot with the same ID.
func (s *QueueSnapshot) HasAdvancedSince(earlier *QueueSnapshot) bool {
	return s.ReadIndex > earlier.ReadIndex
}

// TakeSnapshot returns the queues of the process pid, in order of ID. It needs no BPF, only the permission to read the process's
// memory. allAgents lists the machine's CPUs and GPUs. It reads each queue once, even in VRAM. A read of memory that blocks is
// abandoned, but that of the process's mappings is not.
func TakeSnapshot(pid int, allAgents agents.List) (snapshots []QueueSnapshot, err error) {
	targetProcess := &target.Process{PID: pid}
	mappings, err := targetProcess.ReadMappings()
	if err != nil {
		return nil, fmt.Errorf("read the mappings of process %d: %w", pid, err)
	}
	var disableCause error
	memory := newGuardedMemory(func(_ procmem.AddressSpace, cause error) { disableCause = cause })
	memory.runLoop(func() {
		if memory.IsBlocked(targetProcess) {
			err = deadline.ErrTimeout
			return
		}
		snapshots = snapshotQueues(memory.bindProcess(targetProcess), mappings, func() nodeTable { return readNodeTable(pid, allAgents) })
	})
	if err = cmp.Or(disableCause, err); err != nil {
		return snapshots, fmt.Errorf("read the queues of process %d: %w", pid, err)
	}
	return snapshots, nil
}

func snapshotQueues(read readFunc, mappings mappingList, readNodes func() nodeTable) (snapshots []QueueSnapshot) {
	foundQueues := findQueues(read, mappings, nil, func(*procfs.ProcMap) bool { return true })
	if len(foundQueues) == 0 {
		return nil
	}
	slices.SortFunc(foundQueues, func(a, b foundQueue) int { return cmp.Compare(a.id, b.id) })
	nodes, c := readNodes(), &pollContext{read: read, now: ktime.Now}
	namer := snapshotNamer{read: read, mappings: mappings}
	for _, found := range foundQueues {
		found.isRingPolled = true
		reader := newRingReader(found.queue, found.indexes, 0)
		queueHead, result := reader.poll(c, &ringOutput{})
		snapshot := QueueSnapshot{ID: found.id, GPU: nodes.lookupGPU(found.node), ReadIndex: reader.read, Depth: reader.write - reader.read}
		switch {
		case result != pollSucceeded || queueHead.kind == headUnknown || queueHead.kind == headUnproven:
			snapshot.Head = HeadUnknown
		case queueHead.kind == headDispatch:
			snapshot.Head, snapshot.Kernel = HeadKernel, namer.findKernel(queueHead.kernelObject)
		case snapshot.Depth > 0:
			snapshot.Head = HeadBarrier
		default:
			snapshot.Head = HeadEmpty
		}
		snapshots = append(snapshots, snapshot)
	}
	return snapshots
}

// snapshotNamer names the heads of one snapshot. It reads the list of code objects on first use.
type snapshotNamer struct {
	read     readFunc
	mappings mappingList
	history  loadHistory
}

// findKernel returns the kernel whose descriptor is at address, or zero.
func (n *snapshotNamer) findKernel(address uint64) event.Kernel {
	if n.history.loaded == nil {
		objects, isComplete := listCodeObjects(n.read, findLoaderState(n.read, n.mappings), nil)
		if !isComplete {
			return event.Kernel{}
		}
		n.history.update(objects, timeRange{1, 1})
	}
	object := n.history.findLoaded(address)
	if object != nil && object.symbols == nil {
		symbols, _ := readKernelSymbols(n.read, n.mappings, object) // the kernel is then unknown
		n.history.setSymbols(object, symbols)
	}
	switch {
	case object != nil && object.symbols[address] != "":
		return *object.getKernel(address)
	case isRuntimeBlit(n.read, address):
		return *newKernel(runtimeBlitSymbol, "")
	}
	return event.Kernel{}
}
