package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// The pause points of workloads/rccl/collectives.c.
const (
	pointInitialized testbed.PausePoint = "initialized"
	pointBurst       testbed.PausePoint = "burst"
	pointDrain       testbed.PausePoint = "drain"
)

// expectedCollective is a logged RCCL call, with the fields of its label and its sequence number.
type expectedCollective struct {
	testbed.ExpectedCall
	event.Collective
	communicatorName, caller string
}

func readExpectedCollectives(t *testing.T, workload *testbed.Workload) (expectedCalls []expectedCollective) {
	t.Helper()
	nextSequences := map[string]uint64{}
	for _, call := range workload.ReadCalls(t) {
		expected := expectedCollective{ExpectedCall: call}
		var rank, rankCount, peer int
		_, err := fmt.Sscan(call.Label, &expected.communicatorName, &rank, &rankCount, &peer, &expected.DataType, &expected.caller)
		testbed.RequireNoError(t, err)
		expected.Rank, expected.RankCount = event.Known(rank), event.Known(rankCount)
		if peer >= 0 {
			expected.Peer = event.Known(peer)
		}
		series := fmt.Sprint(expected.communicatorName, rank)
		if expected.IsPointToPoint = call.Function == "ncclSend" || call.Function == "ncclRecv"; expected.IsPointToPoint {
			series += fmt.Sprint(call.Function, peer)
		}
		if call.Bytes > 0 && call.Status == 0 {
			expected.Sequence = event.Known(nextSequences[series])
			nextSequences[series]++
		}
		expectedCalls = append(expectedCalls, expected)
	}
	return expectedCalls
}

// listRCCLOperations returns the RCCL calls of recording other than ncclCommDestroy, which the workload does not log.
func listRCCLOperations(recording *tracetest.Recording) []event.Call {
	return slices.DeleteFunc(recording.CallsWithRole(event.RoleCollective), func(call event.Call) bool { return call.Function == "ncclCommDestroy" })
}

// assertCollectives checks that recording has exactly expectedCalls. It adds each communicator's id to idsByName, and checks
// it against the id that is already there.
func assertCollectives(t *testing.T, recording *tracetest.Recording, expectedCalls []expectedCollective, idsByName map[string]uint64) {
	t.Helper()
	actualCalls := listRCCLOperations(recording)
	if len(actualCalls) != len(expectedCalls) || len(recording.FindNotices("cannot be")) > 0 {
		t.Fatalf("record wrote %d RCCL calls and the notices %v, expected %d calls", len(actualCalls), recording.Notices, len(expectedCalls))
	}
	for _, expected := range expectedCalls {
		index := slices.IndexFunc(actualCalls, func(call event.Call) bool {
			return recording.Thread(call.Thread).TID == expected.TID && int64(call.Start) >= expected.Start && int64(call.End) <= expected.End
		})
		if index < 0 {
			t.Fatalf("record wrote no call during %+v, expected one", expected)
		}
		actual, expectedOutcome := actualCalls[index], event.Succeeded
		if expected.Captured {
			expectedOutcome = event.Captured
		} else if expected.Status != 0 {
			expectedOutcome = event.Failed
		}
		if _, found := idsByName[expected.communicatorName]; !found {
			idsByName[expected.communicatorName] = actual.Collective.Communicator.Value
		}
		expected.Communicator = event.Known(idsByName[expected.communicatorName])
		if actual.Function != expected.Function || actual.Bytes != event.Known(expected.Bytes) || actual.Stream != event.Known(expected.Stream) ||
			actual.Outcome != expectedOutcome || actual.Status != expected.Status || *actual.Collective != expected.Collective {
			t.Errorf("record wrote %+v with %+v, expected %+v", actual, *actual.Collective, expected)
		}
		if stack := recording.FunctionNames(actual.Stack); len(stack) < 3 || stack[0] != expected.Function || stack[1] != expected.caller || !slices.Contains(stack, "main") {
			t.Errorf("record wrote the stack %v, expected %s, %s and later main", stack, expected.Function, expected.caller)
		}
	}
}

// assertCopyIsChildOfCollective checks the copy that RCCL makes for a collective on a communicator of one rank.
func assertCopyIsChildOfCollective(t *testing.T, recording *tracetest.Recording) {
	t.Helper()
	operations := listRCCLOperations(recording)
	parent := operations[slices.IndexFunc(operations, func(call event.Call) bool { return call.Collective.RankCount.Value == 1 })]
	copies := slices.DeleteFunc(recording.Copies(), func(call event.Call) bool {
		return call.Thread != parent.Thread || call.Start < parent.Start || call.Start > parent.End
	})
	if len(copies) != 1 || copies[0].Parent != parent.ID || copies[0].Bytes != parent.Bytes || copies[0].Blocked() != 0 {
		t.Errorf("record wrote the copies %+v during %+v, expected one child with the same bytes and no blocked time", copies, parent)
	}
}

// assertProfileBytes checks the sum of the profile's collective_bytes.
func assertProfileBytes(t *testing.T, recording *tracetest.Recording, expectedCalls []expectedCollective) {
	t.Helper()
	var actualBytes, expectedBytes int64
	for _, call := range expectedCalls {
		if call.Status == 0 && !call.Captured {
			expectedBytes += int64(call.Bytes)
		}
	}
	profile := recording.ReadProfile(t)
	typeIndex, err := profile.SampleIndexByName("collective_bytes")
	testbed.RequireNoError(t, err)
	for _, sample := range profile.Sample {
		actualBytes += sample.Value[typeIndex]
	}
	if actualBytes != expectedBytes {
		t.Errorf("record wrote a profile with %d collective_bytes, expected %d", actualBytes, expectedBytes)
	}
}

// One run of RCCL serves three recordings, because its initialization is slow.
func TestCollectivesOfTwoGPUsInOneProcess(t *testing.T) {
	const burstCount = 150_000 // more than the ring buffer holds
	workload := testbed.NewRCCLWorkload(t, testbed.WithArgs("gpus", strconv.Itoa(burstCount)), testbed.WithEnv("NCCL_DEBUG=INFO", "NCCL_DEBUG_SUBSYS=INIT"),
		testbed.PauseAt(testbed.PointStart, testbed.PointReady, pointBurst, pointDrain))
	process := workload.Start(t)
	process.WaitForPause(t, testbed.PointStart)
	fullRun, lossyRun := tracetest.AttachToWorkload(t, workload, process.PID), tracetest.AttachToWorkload(t, workload, process.PID)
	process.Resume(t)
	process.WaitForPause(t, testbed.PointReady)
	earlyCallCount := len(workload.ReadCalls(t))
	lateRun := tracetest.AttachToWorkload(t, workload, process.PID)
	process.Resume(t)
	process.WaitForPause(t, pointBurst)
	fullRecording, lateRecording, expectedCalls := fullRun.StopRecording(t), lateRun.StopRecording(t), readExpectedCollectives(t, workload)

	lossyRun.Suspend(t)
	process.Resume(t)
	process.WaitForPause(t, pointDrain)
	lossyRun.Resume(t)
	lossyRun.WaitForRecording(t, "the loss is committed", func(r *tracetest.Recording) bool { return r.CountLosses(event.LostCollectives) > 0 })
	output := process.Wait(t)
	lossyRecording := lossyRun.FinishRecording(t)

	idsByName := map[string]uint64{}
	t.Run("from the start", func(t *testing.T) {
		assertCollectives(t, fullRecording, expectedCalls, idsByName)
		assertCopyIsChildOfCollective(t, fullRecording)
		assertProfileBytes(t, fullRecording, expectedCalls)
		for name, id := range idsByName {
			if message := fmt.Sprintf("commId %#x - Init START", id); !strings.Contains(output, message) {
				t.Errorf("record wrote the id %#x for the communicator %s, expected one that RCCL logs as %q", id, name, message)
			}
		}
		if notices := fullRecording.FindNotices("RCCL totals are lower bounds"); len(notices) != 1 {
			t.Errorf("record wrote %d notices about the captured call, expected 1", len(notices))
		}
	})
	t.Run("late attach", func(t *testing.T) {
		lateCalls := slices.Clone(expectedCalls[earlyCallCount:])
		for i := range lateCalls {
			if lateCalls[i].communicatorName == "world" { // the other communicator is created after the attach
				lateCalls[i].Sequence = event.Maybe[uint64]{}
			}
		}
		assertCollectives(t, lateRecording, lateCalls, idsByName)
	})
	t.Run("loss", func(t *testing.T) {
		recordedCalls, lostCount := listRCCLOperations(lossyRecording), int(lossyRecording.CountLosses(event.LostCollectives))
		if issuedCount := len(workload.ReadCalls(t)) + burstCount; len(recordedCalls)+lostCount != issuedCount {
			t.Errorf("record wrote %d RCCL calls and lost %d, expected a sum of %d", len(recordedCalls), lostCount, issuedCount)
		}
		if lastCall := recordedCalls[len(recordedCalls)-1]; lastCall.Bytes.Value == 0 || lastCall.Collective.Sequence.Known {
			t.Errorf("record wrote %+v with %+v last, expected the call after the burst, with no sequence number", lastCall, *lastCall.Collective)
		}
	})
}

func TestCollectivesOfTwoProcesses(t *testing.T) {
	// The simulator has no IPC handles.
	workload := testbed.NewRCCLWorkload(t, testbed.WithArgs("processes"), testbed.WithEnv("NCCL_P2P_DISABLE=1"), testbed.PauseAt(pointInitialized))
	process := workload.Start(t)
	process.WaitForPause(t, pointInitialized)
	runsByPID := map[int]*tracetest.Run{} // one recording for each rank, as on two nodes
	for _, pid := range listChildPIDs(process.PID) {
		runsByPID[pid] = tracetest.AttachToWorkload(t, workload, pid)
	}
	process.Wait(t)

	expectedCalls, idsByName := readExpectedCollectives(t, workload), map[string]uint64{}
	reportArguments := []string{"report"}
	for pid, run := range runsByPID {
		rankCalls := slices.DeleteFunc(slices.Clone(expectedCalls), func(call expectedCollective) bool { return call.PID != pid })
		assertCollectives(t, run.FinishRecording(t), rankCalls, idsByName)
		reportArguments = append(reportArguments, run.Prefix+".db")
	}
	if len(runsByPID) != 2 || idsByName["world"] == idsByName["split"] {
		t.Fatalf("record wrote the communicator ids %v for %d ranks, expected two different ids and 2 ranks", idsByName, len(runsByPID))
	}

	skippingCall := expectedCalls[slices.IndexFunc(expectedCalls, func(call expectedCollective) bool { return call.communicatorName == "split" && call.Rank.Value == 1 })]
	report := strings.Join(strings.Fields(tracetest.Start(t, reportArguments...).Wait(t).Stdout), " ")
	if !strings.Contains(report, fmt.Sprintf("Rank 1 (pid %d", skippingCall.PID)) || !strings.Contains(report, "did not enter collective 2") || strings.Contains(report, "Rank 0") {
		t.Errorf("report printed %q, expected that only rank 1 of pid %d did not enter a collective", report, skippingCall.PID)
	}
}
