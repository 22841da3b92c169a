package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
)

// newMixedKernelScript returns a script that launches kernels of every source, eagerly and in a graph, on two GPUs. It creates
// streams and loads modules both before and after PointReady.
func newMixedKernelScript() *testbed.Script {
	var s testbed.Script
	for gpu := range 2 {
		s.SetDevice(gpu)
		stream := s.NewStream(gpu)
		launches := []testbed.Launch{
			{Kernel: testbed.KernelGEMM},
			{Kernel: testbed.KernelMatmulA, Module: s.LoadModule(testbed.ImageA, testbed.FromFile)},
			{Kernel: testbed.KernelSoftmaxA, Module: s.LoadModule(testbed.ImageA, testbed.FromReplacedMemory)},
			{Kernel: testbed.KernelMatmulB, Module: s.LoadModule(testbed.ImageB, testbed.FromZeroedMemory)},
		}
		launchKernels := func() {
			for _, launch := range launches {
				launch.Stream = stream
				s.LaunchKernel(launch)
			}
		}
		graph, buffer := s.CaptureGraph(stream, launchKernels), s.Alloc(testbed.Device, gpu, 4096)
		if launchKernels(); gpu == 0 {
			s.WaitStream(stream)
			s.MarkReady()
		}
		s.Repeat(40+gpu, func() {
			launchKernels()
			s.LaunchGraph(graph, stream)
			s.Fill(buffer, 4096, stream)
			s.WaitStream(stream)
		})
	}
	s.Pause(pointCompleted)
	return &s
}

func TestDispatchCountsEqualSimulatorLog(t *testing.T) {
	t.Parallel()
	forEachKernelRelease(t, func(t *testing.T, release testbed.Release) {
		for name, isLaunched := range map[string]bool{"launched": true, "attached": false} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				run := recordKernels(t, release, newMixedKernelScript(), isLaunched, testbed.WithoutSymbols())
				run.assertExactCounts(t)
				totals := run.KernelTotals()
				for name, expected := range map[string]event.GPUState{
					testbed.DemangledGEMM: event.GPUKernel, "__amd_rocclr_fillBufferAligned": event.GPUCopy,
				} {
					if actual := totals[name].Kernel.State; actual != expected {
						t.Errorf("the state of kernel %q is %v, expected %v; kernels %+v", name, actual, expected, totals)
					}
				}
			})
		}
	})
}

// newTimedKernelScript returns a script whose kernels take time in the ratio 6:1:1, half of them in a graph, and their
// dispatches with their nominal durations. A fourth kernel is launched only at the start, so that stale slots have its name.
func newTimedKernelScript() (*testbed.Script, []testbed.Dispatch) {
	const unitDuration, initialLaunchCount, waitCount, roundsPerWait = 500 * time.Microsecond, 64, 25, 4
	var s testbed.Script
	stream, module := s.NewStream(0), s.LoadModule(testbed.ImageA, testbed.FromMemory)
	launches := []testbed.Launch{
		{Kernel: testbed.KernelGEMM, Stream: stream, Duration: 6 * unitDuration},
		{Kernel: testbed.KernelAttention, Stream: stream, Duration: unitDuration},
		{Kernel: testbed.KernelMatmulA, Module: module, Stream: stream, Duration: unitDuration},
	}
	launchKernels := func() {
		for _, launch := range launches {
			s.LaunchKernel(launch)
		}
	}
	graph := s.CaptureGraph(stream, launchKernels)
	s.WaitStream(stream)
	s.MarkReady()
	s.Repeat(initialLaunchCount, func() { s.LaunchKernel(testbed.Launch{Kernel: testbed.KernelLayerNorm, Stream: stream}) })
	s.Repeat(waitCount, func() {
		s.Repeat(roundsPerWait, func() {
			launchKernels()
			s.LaunchGraph(graph, stream)
		})
		s.WaitStream(stream)
	})
	s.Pause(pointCompleted)

	dispatches := slices.Repeat([]testbed.Dispatch{{Kernel: testbed.KernelLayerNorm}}, initialLaunchCount)
	for _, launch := range slices.Repeat(launches, 2*waitCount*roundsPerWait) {
		dispatches = append(dispatches, testbed.Dispatch{Kernel: launch.Kernel, End: int64(launch.Duration)})
	}
	return &s, dispatches
}

// checkKernelsOnHardware is the part of [TestOnHardware] that checks dispatch counts and sampled times. On the simulator,
// whose kernels overrun on a loaded machine, it takes the durations from the log.
func checkKernelsOnHardware(t *testing.T, release testbed.Release, sysroot *testbed.Sysroot) {
	t.Helper()
	script, expected := newTimedKernelScript()
	firstGPU := testbed.Must(agents.Discover(sysroot.Dir)).OfType(agents.GPU)[0]
	w := release.NewScriptWorkload(t, script,
		testbed.WithSysroot(sysroot), testbed.WithGPUProcessor(firstGPU.Name), testbed.PauseAt(testbed.PointReady, pointCompleted))
	run := attachToKernels(t, w, len(expected))
	if *usesHardware {
		run.expectedDispatches = expected
	}
	actualCounts := run.countRecordedDispatches()
	for key, expectedCount := range run.countExpectedDispatches() { // the runtime may add blit kernels
		if actualCounts[key] != expectedCount {
			t.Errorf("kernel %v has %d dispatches, expected %d; all counts %v; notices %+v", key, actualCounts[key], expectedCount, actualCounts, run.Notices)
		}
	}
	run.assertKernelTimes(t)
}

func TestKernelsInQueueModes(t *testing.T) {
	t.Parallel()
	script, _ := newTimedKernelScript()
	writerPauseOption, smallRingOption := testbed.WithWriterPause(8*time.Millisecond, 23), testbed.WithRingSize(64)
	modes := []struct {
		name     string
		options  []testbed.Option
		canWrap  bool // the sampler can lose packets
		hasTimes bool // the head is the running kernel
	}{
		{"default", nil, false, true},
		{"render node", []testbed.Option{testbed.WithQueuePlacement(testbed.PlaceRenderNode, testbed.PlaceRenderNode)}, false, true},
		{"invalidated at start", []testbed.Option{testbed.WithHeaderInvalidation(testbed.InvalidateAtStart)}, false, true},
		{"lagging", []testbed.Option{testbed.WithLaggingReadIndex(3 * time.Millisecond)}, false, true},
		{"early", []testbed.Option{testbed.WithEarlyReadIndex(), writerPauseOption, smallRingOption}, true, false},
		{"paused writer", []testbed.Option{writerPauseOption, smallRingOption}, true, true},
		{"stale headers", []testbed.Option{testbed.WithHeaderInvalidation(testbed.InvalidateNever), writerPauseOption, smallRingOption}, true, true},
	}
	forEachKernelRelease(t, func(t *testing.T, release testbed.Release) {
		for i, mode := range modes {
			t.Run(mode.name, func(t *testing.T) {
				t.Parallel()
				isLaunched := (i+release.Major)%2 == 0 // each mode is launched on one release, and attached on the other
				run := recordKernels(t, release, script, isLaunched, mode.options...)
				if run.assertNoWrongCount(t); !mode.canWrap {
					run.assertExactCounts(t)
				}
				if mode.hasTimes {
					run.assertKernelTimes(t)
				}
			})
		}
	})
}

func TestRingInVRAMIsNotPolled(t *testing.T) {
	t.Parallel()
	script, _ := newTimedKernelScript()
	run := recordKernels(t, testbed.NewestRelease(t), script, false, testbed.WithQueuePlacement(testbed.PlaceVRAM, testbed.PlaceDefault))
	times := run.SumGPUTimes()
	if dispatchCounts := run.countRecordedDispatches(); len(dispatchCounts) > 0 || times.Kernel > 0 || times.Unknown == 0 {
		t.Errorf("the recording has dispatches %v and times %+v, expected no dispatch and unknown time instead of kernels", dispatchCounts, times)
	}
	if notices := run.FindNotices("queues in VRAM"); len(notices) != 1 {
		t.Errorf("the notices are %+v, expected one about VRAM", run.Notices)
	}
}

func TestReusedModuleAddressGetsNoWrongName(t *testing.T) {
	t.Parallel()
	var s testbed.Script
	stream := s.NewStream(0)
	s.MarkReady()
	for round := range 24 {
		image, kernel, launchCount := testbed.ImageA, testbed.KernelMatmulA, 1
		if round%2 == 1 {
			image, kernel, launchCount = testbed.ImageB, testbed.KernelMatmulB, 50
		}
		module := s.LoadModule(image, testbed.FromZeroedMemory)
		delay := time.Duration(round%3) * 10 * time.Millisecond // without one, the module is loaded and unloaded between two samples
		s.Sleep(delay)
		s.Repeat(launchCount, func() { s.LaunchKernel(testbed.Launch{Kernel: kernel, Module: module, Stream: stream}) })
		s.WaitStream(stream)
		s.Sleep(delay)
		s.UnloadModule(module)
	}
	s.Pause(pointCompleted)
	forEachKernelRelease(t, func(t *testing.T, release testbed.Release) {
		run := recordKernels(t, release, &s, false)
		run.assertNoWrongCount(t)
		t.Logf("recorded %v, expected %v", run.countRecordedDispatches(), run.countExpectedDispatches())
	})
}
