package queues

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/transfer"
)

const testSlotCount = 64

// startQueues adds a queue on each of nodes, and takes the first sample, which represents no time.
func (p *pipeline) startQueues(nodes ...uint16) (queues []fakeQueue) {
	for id, node := range nodes {
		queues = append(queues, p.addQueue(uint64(id), testSlotCount, node, ""))
	}
	p.runTicks(1)
	return queues
}

// runKernel keeps kernelObject at the head of q for tickCount samples.
func (p *pipeline) runKernel(q fakeQueue, kernelObject uint64, tickCount int) {
	q.enqueuePacket(newDispatchSlot(kernelObject))
	p.runTicks(tickCount)
	q.retirePackets(1)
}

func (p *pipeline) assertTotals(expected activityTotals) {
	p.t.Helper()
	if diff := cmp.Diff(expected, p.finishStream()); diff != "" {
		p.t.Errorf("the totals of the stream differ (-expected +actual):\n%s", diff)
	}
}

func (p *pipeline) assertNotice(expectedText string) {
	p.t.Helper()
	if notices := p.output.Notices; len(notices) != 1 || !strings.Contains(notices[0].Text, expectedText) {
		p.t.Errorf("the notices are %+v, expected one with %q", notices, expectedText)
	}
}

type timesByGPU = map[agents.ID]event.GPUTimes

func TestTimelineCountsBusyQueuesOnce(t *testing.T) {
	p := newPipeline(t)
	kernels := p.loadKernels("gemm", "_Z23ncclDevKernel_Generic_4v", "__amd_rocclr_copyBuffer")
	queues := p.startQueues(firstNode, firstNode, secondNode)
	queues[1].enqueuePacket(newDispatchSlot(kernels[1]))
	p.runKernel(queues[0], kernels[0], 4)
	p.runTicks(3)
	queues[1].retirePackets(1)
	p.runKernel(queues[0], kernels[2], 2)
	queues[0].enqueuePacket(newBarrierSlot(0x40))
	p.runTicks(1)
	p.assertTotals(activityTotals{
		Times: timesByGPU{firstNode: {Kernel: 4 * samplePeriod, Collective: 3 * samplePeriod, Copy: 2 * samplePeriod, Idle: samplePeriod}},
		Kernels: map[string]kernelTotal{
			"gemm": {1, 2 * samplePeriod}, "_Z23ncclDevKernel_Generic_4v": {1, 5 * samplePeriod}, "__amd_rocclr_copyBuffer": {1, 2 * samplePeriod},
		},
	})
}

func TestTimelineAddsEngineUse(t *testing.T) {
	p := newPipeline(t)
	kernels, queues := p.loadKernels("gemm"), p.startQueues(firstNode)
	getTickTime := func(tickCount float64) event.Time { return p.now.Add(time.Duration(tickCount * float64(samplePeriod))) }
	use := transfer.EngineUse{
		Start: getTickTime(0.5), CertainStart: getTickTime(0.5), CertainEnd: getTickTime(5.5), End: getTickTime(6.5), Nodes: [2]uint16{0, firstNode},
	}
	expectedStates := map[event.Time]event.GPUState{
		getTickTime(2.4): event.GPUKernel, getTickTime(2.6): event.GPUCopy, getTickTime(6): event.GPUUnknown,
		getTickTime(9): event.GPUIdle, getTickTime(100): event.GPUUnknown,
	}
	p.runKernel(queues[0], kernels[0], 2)
	p.runTicks(8)
	p.timeline.AddEngineUse(testProcessID, use)
	for timestamp, expected := range expectedStates {
		if actual := p.timeline.FindState(testProcessID, timestamp); actual != expected {
			t.Errorf("FindState(%v after the start) = %v, expected %v", timestamp.Sub(use.Start), actual, expected)
		}
	}
	p.assertTotals(activityTotals{
		Times:   timesByGPU{firstNode: {Kernel: 2 * samplePeriod, Copy: 3 * samplePeriod, Unknown: samplePeriod, Idle: 4 * samplePeriod}},
		Kernels: map[string]kernelTotal{"gemm": {1, 2 * samplePeriod}},
	})
}

func TestTimelineReportsStalledSamplerAsUnknown(t *testing.T) {
	p := newPipeline(t)
	kernels, queues := p.loadKernels("gemm"), p.startQueues(firstNode)
	p.now = p.now.Add(time.Second)
	p.runKernel(queues[0], kernels[0], 1)
	p.assertTotals(activityTotals{
		Times: timesByGPU{firstNode: {Kernel: samplePeriod, Unknown: time.Second}}, Kernels: map[string]kernelTotal{"gemm": {1, samplePeriod}},
	})
}

func TestEventCountDoesNotGrowWithLaunchRate(t *testing.T) {
	const ticksPerSecond = int(time.Second / samplePeriod)
	for launchesPerTick, expectedCount := range map[int]int{0: 4, 1: 13, 50: 13} {
		p := newPipeline(t)
		kernels, queues := p.loadKernels("gemm"), p.startQueues(firstNode)
		p.runKernel(queues[0], kernels[0], 1)
		for range 3 * ticksPerSecond {
			for range launchesPerTick {
				queues[0].enqueuePacket(newDispatchSlot(kernels[0]))
			}
			queues[0].retirePackets(uint64(launchesPerTick))
			p.runTicks(1)
		}
		dispatchCount := p.finishStream().Kernels["gemm"].Dispatches
		if actualCount, expected := len(p.output.GPUActivities), uint64(1+3*ticksPerSecond*launchesPerTick); actualCount != expectedCount || dispatchCount != expected {
			t.Errorf("%d launches per tick gave %d intervals and %d dispatches, expected %d and %d",
				launchesPerTick, actualCount, dispatchCount, expectedCount, expected)
		}
	}
}

func TestSamplesInheritLaunchOfTheirPacket(t *testing.T) {
	p := newPipeline(t)
	p.timeline.AssignLaunch = func(dispatch *Dispatch) Launch { return Launch{Stack: event.StackID(dispatch.PacketIndex + 1)} }
	kernels, queues := p.loadKernels("gemm"), p.startQueues(firstNode)
	for range 2 {
		queues[0].enqueuePacket(newDispatchSlot(kernels[0]))
	}
	for _, tickCount := range []int{100, 3} { // the second runs long after it was counted
		p.runTicks(tickCount)
		queues[0].retirePackets(1)
	}
	p.finishStream()
	actual := map[event.StackID]uint32{}
	for _, activity := range p.output.GPUActivities {
		for _, share := range activity.Kernels {
			actual[share.Stack] += share.Samples
		}
	}
	if expected := map[event.StackID]uint32{1: 100, 2: 3}; !cmp.Equal(actual, expected) {
		t.Errorf("the samples by stack are %v, expected %v", actual, expected)
	}
}

func TestReloadAtSameAddressesGetsNoWrongName(t *testing.T) {
	p := newPipeline(t)
	address, q := p.loadKernels("first")[0], p.startQueues(firstNode)[0]
	launchKernel := func(launchCount uint64) {
		for range launchCount {
			q.enqueuePacket(newDispatchSlot(address))
		}
		q.retirePackets(launchCount)
	}
	reloadKernel := func(symbol string) {
		p.unloadLast()
		p.loadKernels(symbol)
	}
	launchKernel(1)
	p.runTicks(2)
	reloadKernel("second")
	launchKernel(2) // either code object may have had the address
	p.runTicks(2)
	launchKernel(4)
	p.runTicks(2)
	p.unloadLast()
	p.runTicks(2)
	p.loadKernels("unseen")
	launchKernel(8)
	reloadKernel("third") // the only code object that is seen around these launches
	p.runTicks(2)
	launchKernel(16)
	p.runTicks(2)
	expected := map[string]kernelTotal{"first": {Dispatches: 1}, "second": {Dispatches: 4}, "third": {Dispatches: 16}, "": {Dispatches: 10}}
	if actual := p.finishStream().Kernels; !cmp.Equal(actual, expected) {
		t.Errorf("the kernels are %v, expected %v", actual, expected)
	}
}

func TestCorruptCodeObjectHasUnknownKernels(t *testing.T) {
	p := newPipeline(t)
	corruptKernel, intactKernel := p.loadKernels("corrupt")[0], p.loadKernels("gemm")[0]
	p.writeWords(corruptKernel-getDescriptorOffset(0), 0)
	q := p.startQueues(firstNode)[0]
	p.runKernel(q, corruptKernel, 2)
	p.runKernel(q, intactKernel, 1)
	p.assertTotals(activityTotals{
		Times: timesByGPU{firstNode: {Kernel: 3 * samplePeriod}}, Kernels: map[string]kernelTotal{"": {1, 2 * samplePeriod}, "gemm": {1, samplePeriod}},
	})
	p.assertNotice("not an AMD GPU code object")
}

func TestCorruptQueueCostsOnlyThatQueue(t *testing.T) {
	p := newPipeline(t)
	kernels, queues := p.loadKernels("gemm"), p.startQueues(firstNode, secondNode)
	queues[1].enqueuePacket(newDispatchSlot(kernels[0]))
	p.runKernel(queues[0], kernels[0], 1)
	p.writeWords(queues[0].address+writeIndexOffset, 1<<40)
	p.runTicks(maxSilentFailures)
	const corruptTime = maxSilentFailures * samplePeriod
	p.assertTotals(activityTotals{
		Times:   timesByGPU{firstNode: {Kernel: samplePeriod, Unknown: corruptTime}, secondNode: {Kernel: samplePeriod + corruptTime}},
		Kernels: map[string]kernelTotal{"gemm": {2, 2*samplePeriod + corruptTime}},
	})
	p.assertNotice("corrupt queue")
}

func TestRingInVRAMIsNeverRead(t *testing.T) {
	p := newPipeline(t)
	kernels, q := p.loadKernels("gemm"), p.addQueue(0, 1024, firstNode, vramPath)
	p.poller.read = func(address uint64, buffer []byte) bool {
		if mapping := p.mappings.findMapping(address); mapping != nil && mapping.Pathname == vramPath {
			t.Errorf("the poller read %#x, expected no read of VRAM", address)
		}
		return p.read(address, buffer)
	}
	p.runTicks(1)
	p.runKernel(q, kernels[0], 2)
	p.runTicks(1)
	p.assertTotals(activityTotals{Times: timesByGPU{firstNode: {Unknown: 2 * samplePeriod, Idle: samplePeriod}}, Kernels: map[string]kernelTotal{}, Lost: 1})
	p.assertNotice("VRAM")
}

func TestDestroyedQueueReportsPossibleLoss(t *testing.T) {
	p := newPipeline(t)
	kernels, queues := p.loadKernels("gemm"), p.startQueues(firstNode, firstNode)
	queues[0].enqueuePacket(newDispatchSlot(kernels[0]))
	queues[0].reserveSlot()
	p.runTicks(1)
	p.removeMapping(queues[0].address)
	p.runTicks(2)
	p.assertTotals(activityTotals{
		Times:   timesByGPU{firstNode: {Kernel: samplePeriod, Unknown: samplePeriod, Idle: samplePeriod}},
		Kernels: map[string]kernelTotal{"gemm": {1, samplePeriod}, "": {Dispatches: 1}},
	})
	p.assertNotice("destroyed a queue")
}

func TestQueueThatIsFoundLateIsCountedFromItsStart(t *testing.T) {
	p := newPipeline(t)
	kernels := p.loadKernels("gemm")
	p.runKernel(p.startQueues(firstNode)[0], kernels[0], 1)
	p.scanMappings()
	p.runKernel(p.addQueue(2, testSlotCount, firstNode, ""), kernels[0], 3) // queue 1 is never seen
	p.scanMappings()
	p.scanMappings()
	p.runTicks(1)
	totals := p.finishStream()
	if times := totals.Times[firstNode]; totals.Kernels["gemm"].Dispatches != 2 || times.Idle > samplePeriod {
		t.Errorf("the totals are %+v, expected 2 dispatches, and no idle time before the queue was found", totals)
	}
	p.assertNotice("never found")
}

func TestInheritedCopyOfQueueIsIgnored(t *testing.T) {
	memory := &fakeMemory{}
	inheritedQueue, childQueue := memory.addQueue(0, testSlotCount, firstNode, ""), memory.addQueue(1, testSlotCount, secondNode, "")
	memory.removeMapping(memory.readWord(inheritedQueue.doorbellSignal + 8))
	snapshots := snapshotQueues(memory.read, memory.mappings, func() nodeTable { return nodeTable{{}, {}, getTestGPU(secondNode)} })
	if expected := []QueueSnapshot{{ID: childQueue.id, GPU: getTestGPU(secondNode), Head: HeadEmpty}}; !slices.Equal(snapshots, expected) {
		t.Errorf("snapshotQueues returned %+v, expected %+v", snapshots, expected)
	}
}

func TestTransientModuleAtReusedAddressIsUnknown(t *testing.T) {
	p := newPipeline(t)
	address, q := p.loadKernels("first")[0], p.startQueues(firstNode)[0]
	p.runKernel(q, address, 2)
	p.unloadLast()
	p.runKernel(q, p.loadKernels("transient")[0], 0)
	p.unloadLast()
	p.runTicks(2)
	expected := map[string]kernelTotal{"first": {1, 2 * samplePeriod}, "": {Dispatches: 1}}
	if actual := p.finishStream().Kernels; !cmp.Equal(actual, expected) {
		t.Errorf("the kernels are %v, expected %v", actual, expected)
	}
}

func TestExitOfIdleProcessReportsPossibleLoss(t *testing.T) {
	p := newPipeline(t)
	kernels, queues := p.loadKernels("gemm"), p.startQueues(firstNode)
	p.runTicks(3)
	p.runKernel(queues[0], kernels[0], 0)
	p.timeline.RemoveProcess(testProcessID, p.now.Add(time.Millisecond))
	p.assertNotice("are not counted")
}
