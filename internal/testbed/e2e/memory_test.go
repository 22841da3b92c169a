package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
	"github.com/roctap/roctap/smi"
)

// leakBytes is LEAK_BYTES in the workload "allocations".
const leakBytes = 3 << 20

func listCallsWithRole(r *tracetest.Recording, roles ...event.Role) []event.Call {
	return slices.DeleteFunc(slices.Clone(r.Calls), func(call event.Call) bool { return !slices.Contains(roles, call.Role) })
}

// getAgentID returns the id in r of the GPU with gpuIndex in the sysroot. It is unknown for [testbed.HostIndex].
func getAgentID(r *tracetest.Recording, gpuIndex int) event.Maybe[agents.ID] {
	gpu, isFound := agents.List(r.Recording.Agents).ByIndex(agents.GPU, gpuIndex)
	return event.Maybe[agents.ID]{Value: gpu.ID, Known: isFound}
}

func TestAllocationsMatchCallLog(t *testing.T) {
	testbed.ForEachRuntime(t, func(t *testing.T, release testbed.Release) {
		w := release.NewWorkload(t, "allocations", testbed.WithArgs("every"), testbed.PauseAt(testbed.PointReady, testbed.PointDone))
		process := startUntilReady(t, w)
		run := tracetest.AttachToWorkload(t, w, process.PID, "-F", "0")
		process.Resume(t)
		process.WaitForPause(t, testbed.PointDone)
		r := run.StopRecording(t)
		process.Wait(t)

		pairs := r.RequireCalls(t, w.ReadCalls(t))
		assertNoLosses(t, r)
		if recordedCalls := listCallsWithRole(r, event.RoleAllocate, event.RoleFree); len(recordedCalls) != len(pairs) {
			t.Errorf("the recording has %d allocations and frees, expected the %d of the call log", len(recordedCalls), len(pairs))
		}
		var lastAllocation event.Call
		for _, pair := range pairs {
			call := pair.Recorded
			if stack := r.FunctionNames(call.Stack); len(stack) == 0 || stack[0] != call.Function || !slices.Contains(stack, "main") {
				t.Errorf("%s has the stack %v, expected one from main to that function", call.Function, stack)
			}
			expected := event.Allocation{
				Kind: event.AllocationKind(pair.Expected.Dst.Memory), Address: pair.Expected.Dst.Address, GPU: getAgentID(r, pair.Expected.Dst.GPU),
			}
			switch {
			case pair.Expected.Label == "reference", call.Outcome == event.Captured:
				expected.Kind, expected.GPU = call.Allocation.Kind, call.Allocation.GPU
			case call.Role == event.RoleAllocate && call.Outcome == event.Failed:
				expected.InUseBytes = event.Known[uint64](leakBytes)
			case call.Role == event.RoleAllocate:
				if lastAllocation = call; call.Bytes.Value < 64*64*4 && pair.Expected.BytesHidden {
					t.Errorf("%s has the size %v, expected at least that of its elements", call.Function, call.Bytes)
				}
			case call.Outcome == event.Succeeded:
				if expected.Allocator = lastAllocation.ID; call.Bytes != lastAllocation.Bytes {
					t.Errorf("%s has the size %v, expected that of its allocation, %v", call.Function, call.Bytes, lastAllocation.Bytes)
				}
			}
			if *call.Allocation != expected {
				t.Errorf("%s of %d bytes has the allocation %+v, expected %+v", call.Function, pair.Expected.Bytes, *call.Allocation, expected)
			}
		}
		if slices.ContainsFunc(r.Notices, isUnrecordedFreeNotice) {
			t.Errorf("the recording has the notices %+v, expected none about unrecorded frees", r.Notices)
		}
		t.Run("rocpd", func(t *testing.T) { assertValidRocpd(t, r) })
	})
}

func isUnrecordedFreeNotice(notice event.Notice) bool {
	return notice.Kind == event.NoticeUnrecordedFrees
}

// sumProfileByFunction returns the total of sampleType in the profile of r, for each function that is on a stack.
func sumProfileByFunction(t *testing.T, r *tracetest.Recording, sampleType string) map[string]int64 {
	t.Helper()
	parsedProfile := r.ReadProfile(t)
	valueIndex, err := parsedProfile.SampleIndexByName(sampleType)
	testbed.RequireNoError(t, err)
	totals := map[string]int64{}
	for _, sample := range parsedProfile.Sample {
		for _, location := range sample.Location {
			for _, line := range location.Line {
				totals[line.Function.Name] += sample.Value[valueIndex]
			}
		}
	}
	return totals
}

// listValuesByAgent returns the values of each counter of r that has name, by agent.
func listValuesByAgent(r *tracetest.Recording, name string) map[agents.ID][]float64 {
	valuesByAgent := map[agents.ID][]float64{}
	for _, counter := range r.Counters {
		if counter.Name == name {
			valuesByAgent[counter.Agent] = nil
			for _, reading := range r.CounterReadings(counter.ID) {
				valuesByAgent[counter.Agent] = append(valuesByAgent[counter.Agent], reading.Value)
			}
		}
	}
	return valuesByAgent
}

func TestLeakIsUnderItsFunctionAfterLateAttach(t *testing.T) {
	const attachBytes = 40 << 20
	w := testbed.NewestRelease(t).NewWorkload(t, "allocations", testbed.WithArgs("leak"), testbed.PauseAt(testbed.PointReady))
	process := startUntilReady(t, w)
	firstGPU, secondGPU := w.Sysroot.GPUs[0].ID, w.Sysroot.GPUs[1].ID
	testbed.WriteFiles(t, fmt.Sprint(w.Sysroot.Dir, "/sys/class/kfd/kfd/proc/", process.PID), map[string]string{
		fmt.Sprint("vram_", firstGPU): strconv.Itoa(attachBytes), fmt.Sprint("vram_", secondGPU): "0",
		fmt.Sprint("stats_", firstGPU, "/evicted_ms"): "1500",
	})
	run := tracetest.AttachToWorkload(t, w, process.PID, "-F", "0")
	run.WaitForRecording(t, "the evicted time is 1.5 s", func(r *tracetest.Recording) bool {
		return r.Recording != nil && slices.Contains(listValuesByAgent(r, smi.ProcessEvictedTime.String())[getAgentID(r, 0).Value], 1.5)
	})
	process.Wait(t)
	r := run.FinishRecording(t)

	expectedCalls := w.ReadCalls(t)
	r.RequireCalls(t, expectedCalls)
	inUseBytes, allocatedBytes := sumProfileByFunction(t, r, "inuse_space"), sumProfileByFunction(t, r, "alloc_space")
	for function, expected := range map[string][2]int64{
		"leak_buffer":               {leakBytes, leakBytes},
		"use_scratch_buffer":        {0, int64(expectedCalls[0].Bytes + expectedCalls[3].Bytes)},
		"[allocated before attach]": {attachBytes, 0},
	} {
		if actual := [2]int64{inUseBytes[function], allocatedBytes[function]}; actual != expected {
			t.Errorf("%s has the inuse_space and alloc_space %v, expected %v", function, actual, expected)
		}
	}
	if diff := cmp.Diff(map[agents.ID][]float64{getAgentID(r, 0).Value: {attachBytes}}, listValuesByAgent(r, event.GPUMemoryAtAttach)); diff != "" {
		t.Errorf("memory at the attach (-expected +actual):\n%s", diff)
	}
}

func TestUnreadableAttachMemoryAndDeviceResetAreFlagged(t *testing.T) {
	r := recordFromReady(t, testbed.NewestRelease(t).NewWorkload(t, "allocations", testbed.WithArgs("reset")), "-F", "0")
	expected := map[agents.ID][]float64{getAgentID(r, 0).Value: nil, getAgentID(r, 1).Value: nil}
	if diff := cmp.Diff(expected, listValuesByAgent(r, event.GPUMemoryAtAttach)); diff != "" {
		t.Errorf("memory at the attach (-expected +actual):\n%s", diff)
	}
	if !slices.ContainsFunc(r.Notices, isUnrecordedFreeNotice) {
		t.Errorf("the recording has the notices %+v, expected one about hipDeviceReset", r.Notices)
	}
}

func TestAttachBeforeInitializationHasNoAttachMemory(t *testing.T) {
	w := testbed.NewestRelease(t).NewWorkload(t, "allocations", testbed.WithArgs("leak"), testbed.PauseAt(testbed.PointStart))
	process := w.Start(t)
	process.WaitForPause(t, testbed.PointStart)
	run := tracetest.AttachToWorkload(t, w, process.PID, "-F", "0")
	process.Wait(t)
	r := run.FinishRecording(t)
	if values := listValuesByAgent(r, event.GPUMemoryAtAttach); len(values) > 0 {
		t.Errorf("the memory at the attach is %v, expected no counter", values)
	}
	if inUseBytes := sumProfileByFunction(t, r, "inuse_space")["main"]; inUseBytes != leakBytes {
		t.Errorf("main has %d bytes in use, expected %d, without HIP's own allocations", inUseBytes, leakBytes)
	}
}

// recordFlood attaches roctap with flags to w, which must pause at PointReady, and suspends it until w pauses at endPoint.
func recordFlood(t *testing.T, w *testbed.Workload, endPoint testbed.PausePoint, flags ...string) (*testbed.Process, *tracetest.Run) {
	t.Helper()
	process := startUntilReady(t, w)
	run := tracetest.AttachToWorkload(t, w, process.PID, append(flags, "-F", "0")...)
	run.Suspend(t)
	process.Resume(t)
	process.WaitForPause(t, endPoint)
	run.Resume(t)
	return process, run
}

// assertRecordedPlusLost checks that r has lost some calls of lossKind, and that those and recordedCount sum to issuedCount.
func assertRecordedPlusLost(t *testing.T, r *tracetest.Recording, lossKind event.LossKind, recordedCount, issuedCount int) {
	t.Helper()
	if lostCount := int(r.CountLosses(lossKind)); lostCount == 0 || recordedCount+lostCount != issuedCount {
		t.Errorf("%s: %d were recorded and %d lost, expected some lost and a sum of %d", lossKind, recordedCount, lostCount, issuedCount)
	}
}

// floodCallCount is more calls than the ring buffer can hold.
const floodCallCount = 90_000

func TestAllocationFloodCountsLosses(t *testing.T) {
	const callsPerIteration, iterationCount = 2*2 + 100, floodCallCount / 100
	w := testbed.NewestRelease(t).NewWorkload(t, "allocations", testbed.WithArgs("repeat", strconv.Itoa(iterationCount)),
		testbed.PauseAt(testbed.PointReady, testbed.PointDone))
	process, run := recordFlood(t, w, testbed.PointDone)
	r := run.StopRecording(t)
	process.Wait(t)
	recordedCalls := listCallsWithRole(r, event.RoleAllocate, event.RoleFree)
	assertRecordedPlusLost(t, r, event.LostAllocations, len(recordedCalls), callsPerIteration*iterationCount)

	// The two threads reuse each other's addresses.
	lastAllocators := map[event.ThreadID]event.CallID{}
	for _, call := range recordedCalls[:2*2*iterationCount] {
		if call.Role == event.RoleAllocate {
			lastAllocators[call.Thread] = call.ID
		} else if call.Allocation.Allocator != lastAllocators[call.Thread] {
			t.Fatalf("free %d has the allocator %d, expected %d", call.ID, call.Allocation.Allocator, lastAllocators[call.Thread])
		}
	}
}

func TestAllocationsOfTwoProcessesMatchCallLog(t *testing.T) {
	w := testbed.NewestRelease(t).NewWorkload(t, "allocations", testbed.WithArgs("every"))
	r := launchRanks(t, w, 2).FinishRecording(t)
	processIDs := map[event.ProcessID]bool{}
	for _, pair := range r.RequireCalls(t, w.ReadCalls(t)) {
		processIDs[r.Process(pair.Recorded.Thread).ID] = true
		if stack := r.FunctionNames(pair.Recorded.Stack); !slices.Contains(stack, "main") {
			t.Errorf("%s has the stack %v, expected one with main", pair.Recorded.Function, stack)
		}
	}
	if len(processIDs) != 2 {
		t.Errorf("the allocations are from %d processes, expected 2", len(processIDs))
	}
}
