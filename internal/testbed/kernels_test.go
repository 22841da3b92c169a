package testbed

import (
	"maps"
	"testing"
	"time"
)

const testKernelDuration = 100 * time.Microsecond

// newLaunchScript returns a script that uses every launch function and module source, and its dispatch counts.
func newLaunchScript() (*Script, map[Kernel]int) {
	const roundCount = 20
	var script Script
	script.SetDevice(1)
	stream := script.NewStream(1)
	launches := []Launch{
		{Kernel: KernelAttention},
		{Kernel: KernelGEMM, Caller: "launch_backward"},
		{Kernel: KernelMatmulA, Module: script.LoadModule(ImageA, FromFile)},
		{Kernel: KernelSoftmaxA, Module: script.LoadModule(ImageA, FromReplacedMemory), Function: "hipExtModuleLaunchKernel"},
		{Kernel: KernelMatmulB, Module: script.LoadModule(ImageB, FromZeroedMemory)},
	}
	expectedCounts := map[Kernel]int{}
	launchKernels := func() {
		for _, launch := range launches {
			launch.Stream, launch.Duration = stream, testKernelDuration
			script.LaunchKernel(launch)
			expectedCounts[launch.Kernel] += roundCount
		}
	}
	graph := script.CaptureGraph(stream, launchKernels)
	script.Repeat(roundCount, func() {
		launchKernels()
		script.LaunchGraph(graph, stream)
	})
	script.WaitStream(stream)
	return &script, expectedCounts
}

func TestSimulatorLogsEveryDispatch(t *testing.T) {
	t.Parallel()
	modes := map[string][]Option{
		"stripped":    {WithoutSymbols(), WithQueuePlacement(PlaceVRAM, PlaceDefault)},
		"lagging":     {WithLaggingReadIndex(time.Millisecond), WithHeaderInvalidation(InvalidateAtStart)},
		"early":       {WithEarlyReadIndex(), WithQueuePlacement(PlaceRenderNode, PlaceRenderNode)},
		"stale slots": {WithHeaderInvalidation(InvalidateNever), WithWriterPause(time.Millisecond, 7)},
	}
	script, expectedCounts := newLaunchScript()
	for _, release := range RequireReleases(t)[1:] {
		for name, options := range modes {
			t.Run(release.Name+"/"+name, func(t *testing.T) {
				t.Parallel()
				workload := release.NewScriptWorkload(t, script, append([]Option{WithRingSize(64)}, options...)...)
				runWithoutOutput(t, workload)
				actualCounts := map[Kernel]int{}
				for _, dispatch := range workload.ReadDispatches(t) {
					if dispatch.IsBlit() {
						continue
					}
					actualCounts[dispatch.Kernel]++
					if dispatch.GPU != 1 || dispatch.Duration() < testKernelDuration {
						t.Errorf("ReadDispatches returned %+v, expected GPU 1 and a duration of at least %v", dispatch, testKernelDuration)
					}
				}
				if !maps.Equal(actualCounts, expectedCounts) {
					t.Errorf("ReadDispatches returned the counts %v, expected %v", actualCounts, expectedCounts)
				}
			})
		}
	}
}

func TestKernelRunsUntilReleased(t *testing.T) {
	t.Parallel()
	var script Script
	stream := script.NewStream(0)
	script.LaunchKernel(Launch{Kernel: KernelAttention, WaitsForRelease: true})
	script.LaunchKernel(Launch{Kernel: KernelLayerNorm, Stream: stream, Duration: 5 * time.Millisecond})
	script.WaitStream(stream)
	script.ReleaseKernels()
	script.WaitDevice()
	workload := NewestRelease(t).NewScriptWorkload(t, &script)
	runWithoutOutput(t, workload)
	endTimes := map[Kernel]int64{}
	for _, dispatch := range workload.ReadDispatches(t) {
		endTimes[dispatch.Kernel] = dispatch.End
	}
	if releasedEnd, timedEnd := endTimes[KernelAttention], endTimes[KernelLayerNorm]; timedEnd == 0 || releasedEnd < timedEnd {
		t.Errorf("the released kernel ended at %d, expected after the other stream's kernel at %d", releasedEnd, timedEnd)
	}
}
