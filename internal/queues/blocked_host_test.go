package queues

import (
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/transfer"
)

func TestBoundedCopyIsCopyTimeWhileHostIsBlocked(t *testing.T) {
	for hasCompleted, expectedCopyTime := range map[bool]time.Duration{true: 2 * samplePeriod, false: 0} {
		p := newPipeline(t)
		kernels, queues := p.loadKernels("gemm"), p.startQueues(firstNode)
		start := p.now
		getTickTime := func(tickCount float64) event.Time { return start.Add(time.Duration(tickCount * float64(samplePeriod))) }
		p.runKernel(queues[0], kernels[0], 1)
		p.runTicks(7)
		p.timeline.AddBlockingCall(testProcessID, getTickTime(0.5), getTickTime(3.5))
		p.timeline.AddBlockingCall(testProcessID, getTickTime(6.5), getTickTime(8.5))
		p.timeline.AddEngineUse(testProcessID, transfer.EngineUse{
			Start: getTickTime(0.5), End: getTickTime(5.5), Nodes: [2]uint16{0, firstNode}, HasCompleted: hasCompleted,
		})
		p.assertTotals(activityTotals{
			Times:   timesByGPU{firstNode: {Kernel: samplePeriod, Copy: expectedCopyTime, Unknown: 4*samplePeriod - expectedCopyTime, Idle: 3 * samplePeriod}},
			Kernels: map[string]kernelTotal{"gemm": {1, samplePeriod}},
		})
	}
}

func TestWaitWithEmptyQueuesIsUnknownAfterAttach(t *testing.T) {
	for wasRunningAtAttach, expectedUnknownTime := range map[bool]time.Duration{true: 3 * samplePeriod, false: 0} {
		p := newPipeline(t)
		p.poller.wasRunningAtAttach = wasRunningAtAttach
		kernels, queues := p.loadKernels("gemm"), p.startQueues(firstNode)
		start := p.now
		getTickTime := func(tickCount float64) event.Time { return start.Add(time.Duration(tickCount * float64(samplePeriod))) }
		p.runKernel(queues[0], kernels[0], 2)
		p.runTicks(6)
		p.timeline.AddSampledWait(testProcessID, start, getTickTime(2.5)) // for the kernel
		p.timeline.AddSampledWait(testProcessID, getTickTime(2.5), getTickTime(5.5))
		p.assertTotals(activityTotals{
			Times:   timesByGPU{firstNode: {Kernel: 2 * samplePeriod, Unknown: expectedUnknownTime, Idle: 6*samplePeriod - expectedUnknownTime}},
			Kernels: map[string]kernelTotal{"gemm": {1, 2 * samplePeriod}},
		})
	}
}
