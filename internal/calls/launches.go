package calls

import (
	"cmp"
	"slices"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

// This file maps kernel dispatches to stacks. A launch ends in a store of its packet's index to the queue's doorbell. A graph
// launch stores only the last index of each batch of packets.

// doorbellRetention is how long a doorbell store is kept for a dispatch that has not been looked up.
const doorbellRetention = 5 * time.Second

// LaunchStackInterner is [StackInterner] for the record of a doorbell store. stacks.Symbolizer.InternLaunchStack implements it.
type LaunchStackInterner func(record *probe.Call, storeFunction, parentFunction string, output *event.Batch,
) (id event.StackID, launchFunction string, isRuntimeThread bool)

// doorbellStore is a submission of the packets up to packetIndex.
type doorbellStore struct {
	packetIndex uint64
	time        event.Time
	stack       event.StackID // zero if it is not that of the launch
	lossCount   uint32
	isGraph     bool
}

// queueStores is the doorbell stores of one queue.
type queueStores struct {
	pendingStores []doorbellStore // in order of index
	// The packets below nextIndex belong to stores that have been dropped, of which the last had droppedLossCount.
	nextIndex        uint64
	droppedLossCount uint32
}

func (d *Dispatcher) handleDoorbellStore(inv *invocation) {
	record, process := inv.record, inv.thread.process
	doorbell := record.Doorbell()
	queue := process.doorbellStores[doorbell.QueueId]
	if queue == nil {
		queue = &queueStores{}
		process.doorbellStores[doorbell.QueueId] = queue
	}
	position, isDuplicate := queue.searchStore(doorbell.PacketIndex)
	if isDuplicate { // both a stub and its implementation briefly have a probe
		return
	}

	store := doorbellStore{packetIndex: doorbell.PacketIndex, time: event.Time(record.Start), lossCount: record.LossCount}
	var parentName string
	if record.ParentStart != 0 {
		parent := &d.functions[doorbell.ParentFunction]
		parentName, store.isGraph = parent.Name, parent.Role == event.RoleGraphLaunch
	}
	stack, launchFunction, isRuntimeThread := d.InternLaunchStack(record, inv.function.Name, parentName, d.output)
	if !isRuntimeThread {
		store.stack = stack
	}
	queue.pendingStores = slices.Insert(queue.pendingStores, position, store)
	if record.ParentStart == 0 {
		inv.stack = stack
		call := d.buildCall(inv, event.Succeeded)
		call.Function = launchFunction
		d.emitCall(call)
	}
}

// searchStore returns the position of the first pending store at or above packetIndex, and whether it is at packetIndex.
func (q *queueStores) searchStore(packetIndex uint64) (position int, isFound bool) {
	return slices.BinarySearchFunc(q.pendingStores, packetIndex, func(store doorbellStore, index uint64) int { return cmp.Compare(store.packetIndex, index) })
}

// dropStores removes the first storeCount pending stores.
func (q *queueStores) dropStores(storeCount int) {
	if storeCount > 0 {
		lastStore := q.pendingStores[storeCount-1]
		q.nextIndex, q.droppedLossCount = max(q.nextIndex, lastStore.packetIndex+1), lastStore.lossCount
		q.pendingStores = q.pendingStores[storeCount:]
	}
}

// expireDoorbellStores drops the stores of p that precede cutoffTime.
func (p *Process) expireDoorbellStores(cutoffTime event.Time) {
	for _, queue := range p.doorbellStores {
		expiredCount := 0
		for expiredCount < len(queue.pendingStores) && queue.pendingStores[expiredCount].time < cutoffTime {
			expiredCount++
		}
		queue.dropStores(expiredCount)
	}
}

// FindLaunchStack returns the stack that launched the packet at packetIndex of the queue with queueID, or zero if that is not
// certain. The indexes of one queue must be looked up in order. wasTraced must be false if the packet may predate the probes.
func (p *Process) FindLaunchStack(queueID, packetIndex uint64, wasTraced bool) event.StackID {
	queue := p.doorbellStores[queueID]
	if queue == nil {
		return 0
	}
	position, isFound := queue.searchStore(packetIndex)
	queue.dropStores(position)
	// A packet with no store of its own is in the batch of the next store, unless its store is missing.
	isInGraphBatch := len(queue.pendingStores) > 0 && queue.pendingStores[0].isGraph &&
		wasTraced && packetIndex >= queue.nextIndex && queue.droppedLossCount == p.lossCount
	if isFound || isInGraphBatch {
		return queue.pendingStores[0].stack
	}
	return 0
}
