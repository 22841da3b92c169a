package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// countDispatchesByLaunch returns the dispatches of the workload's kernels in r, keyed by "symbol function caller".
func countDispatchesByLaunch(r *tracetest.Recording) map[string]uint64 {
	dispatchCounts := map[string]uint64{}
	for _, activity := range r.GPUActivities {
		for _, kernel := range activity.Kernels {
			if kernel.Dispatches == 0 || strings.HasPrefix(kernel.Kernel.Symbol, "__amd_rocclr") || kernel.Kernel.State == event.GPUCopy {
				continue
			}
			key, stack := kernel.Kernel.Symbol, r.FunctionNames(kernel.Stack)
			if kernel.IsAmbiguous {
				key += " ambiguous"
			} else if len(stack) > 0 {
				key += " " + stack[0]
			}
			if index := slices.IndexFunc(stack, func(function string) bool { return strings.HasSuffix(function, "ward") }); index >= 0 {
				key += " " + stack[index]
			}
			dispatchCounts[key] += kernel.Dispatches
		}
	}
	return dispatchCounts
}

func TestLaunchStacksAttributeEachDispatchToItsLaunch(t *testing.T) {
	testbed.ForEachRuntime(t, func(t *testing.T, release testbed.Release) {
		const forwardCount, backwardCount, graphCount = 300, 200, 20
		var s testbed.Script
		sharedStream, graphStream, secondGPUStream := s.NewStream(0), s.NewStream(0), s.NewStream(1)
		module := s.LoadModule(testbed.ImageA, testbed.FromFile)
		graph := s.CaptureGraph(graphStream, func() {
			s.Repeat(3, func() { s.LaunchKernel(testbed.Launch{Kernel: testbed.KernelLayerNorm, Stream: graphStream}) })
		})
		s.LaunchKernel(testbed.Launch{Kernel: testbed.KernelAttention, Stream: sharedStream}) // before the attach
		s.WaitDevice()
		s.MarkReady()
		for caller, launchCount := range map[string]int{"launch_forward": forwardCount, "launch_backward": backwardCount} {
			s.StartThread(func() {
				s.Repeat(launchCount, func() {
					s.LaunchKernel(testbed.Launch{Kernel: testbed.KernelAttention, Stream: sharedStream, Caller: caller})
				})
			})
		}
		s.Repeat(graphCount, func() { s.LaunchGraph(graph, graphStream) })
		s.JoinThreads()
		extendedFunction := map[bool]string{true: "hipExtModuleLaunchKernel"}[release.Major >= 6]
		s.LaunchKernel(testbed.Launch{Kernel: testbed.KernelMatmulA, Module: module, Stream: graphStream})
		s.LaunchKernel(testbed.Launch{Kernel: testbed.KernelSoftmaxA, Module: module, Stream: graphStream, Function: extendedFunction})
		s.WaitDevice()
		s.SetDevice(1)
		s.LaunchKernel(testbed.Launch{Kernel: testbed.KernelGEMM, Stream: secondGPUStream, Duration: 100 * time.Millisecond})
		s.WaitDevice()
		expected := map[string]uint64{
			"attention_forward hipLaunchKernel launch_forward":                                                   forwardCount,
			"attention_forward hipLaunchKernel launch_backward":                                                  backwardCount,
			"layer_norm hipGraphLaunch":                                                                          3 * graphCount,
			"module_a_matmul hipModuleLaunchKernel launch_forward":                                               1,
			fmt.Sprintf("module_a_softmax %s launch_forward", cmp.Or(extendedFunction, "hipModuleLaunchKernel")): 1,
			fmt.Sprintf("%s hipLaunchKernel launch_forward", testbed.KernelGEMM):                                 1,
		}

		w := release.NewScriptWorkload(t, &s, testbed.PauseAt(testbed.PointReady, testbed.PointDone))
		process := startUntilReady(t, w)
		earlierCallCount := len(w.ReadCalls(t))
		run := tracetest.AttachToWorkload(t, w, process.PID, "--launch-stacks", "-F", "0")
		process.Resume(t)
		process.WaitForPause(t, testbed.PointDone)
		run.WaitForRecording(t, "every dispatch is committed", func(r *tracetest.Recording) bool {
			return sumDispatches(countDispatchesByLaunch(r)) >= sumDispatches(expected)
		})
		r := run.StopRecording(t)
		process.Wait(t)

		if diff := gocmp.Diff(expected, countDispatchesByLaunch(r)); diff != "" {
			t.Errorf("dispatches by launch (-expected +actual):\n%s", diff)
		}
		r.RequireCalls(t, w.ReadCalls(t)[earlierCallCount:])
		assertNoLosses(t, r)
		if dispatchCount := sumProfileByFunction(t, r, "dispatches")["launch_backward"]; dispatchCount != backwardCount {
			t.Errorf("the profile has %d dispatches under launch_backward, expected %d", dispatchCount, backwardCount)
		}
		if gpuTime := sumProfileByFunction(t, r, "gpu")["launch_forward"]; gpuTime == 0 {
			t.Error("the profile has no GPU time under launch_forward, expected that of its long kernel")
		}
	})
}

// With AMD_DIRECT_DISPATCH=0, a thread of HIP submits every packet, so the stack of the submission is not that of the launch.
func TestLaunchesOfWorkerThreadAreAmbiguous(t *testing.T) {
	const launchCount = 10
	for flag, expectedKey := range map[string]string{"--launch-stacks=true": "layer_norm ambiguous", "--launch-stacks=false": "layer_norm"} {
		var s testbed.Script
		stream := s.NewStream(0)
		s.MarkReady()
		s.Repeat(launchCount, func() { s.LaunchKernel(testbed.Launch{Kernel: testbed.KernelLayerNorm, Stream: stream}) })
		s.WaitDevice()
		w := testbed.NewestRelease(t).NewScriptWorkload(t, &s, testbed.WithEnv("AMD_DIRECT_DISPATCH=0"), testbed.PauseAt(testbed.PointReady, testbed.PointDone))
		process := startUntilReady(t, w)
		run := tracetest.AttachToWorkload(t, w, process.PID, flag, "-F", "0")
		process.Resume(t)
		run.WaitForRecording(t, fmt.Sprintf("%s gives %d dispatches of %q", flag, launchCount, expectedKey), func(r *tracetest.Recording) bool {
			return countDispatchesByLaunch(r)[expectedKey] == launchCount
		})
		r := run.StopRecording(t)
		process.Wait(t)
		if launchCalls := listCallsWithRole(r, event.RoleLaunch); flag == "--launch-stacks=false" && len(launchCalls) > 0 {
			t.Errorf("%s recorded %d launches, expected none", flag, len(launchCalls))
		}
	}
}

func TestLaunchFloodCountsLosses(t *testing.T) {
	var s testbed.Script
	stream := s.NewStream(0)
	launch := testbed.Launch{Kernel: testbed.KernelLayerNorm, Stream: stream}
	s.LaunchKernel(launch)
	s.MarkReady()
	s.Repeat(floodCallCount, func() { s.LaunchKernel(launch) })
	w := testbed.NewestRelease(t).NewScriptWorkload(t, &s, testbed.WithoutLogs(), testbed.PauseAt(testbed.PointReady, testbed.PointDone))
	process, run := recordFlood(t, w, testbed.PointDone, "--launch-stacks")
	r := run.StopRecording(t)
	process.Wait(t)
	assertRecordedPlusLost(t, r, event.LostLaunches, len(listCallsWithRole(r, event.RoleLaunch)), floodCallCount)
}

func TestLaunchStacksIncludePythonFrames(t *testing.T) {
	release := testbed.NewestRelease(t)
	module := testbed.BuildModule(t, testbed.ImageA, testbed.DefaultGPUProcessor)
	w := release.NewProgram(t, "/usr/bin/python3", testbed.WithArgs("-I", "-S", "testdata/launch.py", release.HIP, module))
	process := startUntilReady(t, w)
	run := tracetest.AttachToWorkload(t, w, process.PID, "--launch-stacks", "-F", "0")
	process.Resume(t)
	run.WaitForRecording(t, "5 dispatches are committed", func(r *tracetest.Recording) bool {
		return sumDispatches(countDispatchesByLaunch(r)) == 5
	})
	r := run.StopRecording(t)
	process.Wait(t)
	expected := map[string]uint64{"module_a_matmul hipModuleLaunchKernel run_forward": 3, "module_a_matmul hipModuleLaunchKernel run_backward": 2}
	if diff := gocmp.Diff(expected, countDispatchesByLaunch(r)); diff != "" {
		t.Errorf("dispatches by launch (-expected +actual):\n%s", diff)
	}
	// The built-in function's native frames must be between the two Python frames.
	stack := r.FunctionNames(listCallsWithRole(r, event.RoleLaunch)[0].Stack)
	if calleeIndex := slices.Index(stack, "launch_kernel"); calleeIndex < 0 || slices.Index(stack, "run_forward") <= calleeIndex+1 {
		t.Errorf("a launch has the stack %q, expected native frames between launch_kernel and run_forward", stack)
	}
}

func sumDispatches(dispatchCounts map[string]uint64) (totalCount uint64) {
	for _, dispatchCount := range dispatchCounts {
		totalCount += dispatchCount
	}
	return totalCount
}
