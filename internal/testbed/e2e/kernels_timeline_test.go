package e2e

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/queues"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// measureBusyTime returns the time in which at least one of dispatches ran.
func measureBusyTime(dispatches []testbed.Dispatch) (busyTime time.Duration) {
	var latestEnd int64
	for _, dispatch := range slices.SortedFunc(slices.Values(dispatches), func(a, b testbed.Dispatch) int { return cmp.Compare(a.Start, b.Start) }) {
		busyTime += time.Duration(max(dispatch.End-max(dispatch.Start, latestEnd), 0))
		latestEnd = max(latestEnd, dispatch.End)
	}
	return busyTime
}

func TestGPUTimelineHasCopiesAndIdleTime(t *testing.T) {
	t.Parallel()
	const phaseTime, copyCount = 600 * time.Millisecond, 4
	var s testbed.Script
	s.SetDevice(1)
	host, device := s.Alloc(testbed.Pinned, 1, 4<<20), s.Alloc(testbed.Device, 1, 4<<20)
	streams := []testbed.Stream{s.NewStream(1), s.NewStream(1)}
	s.MarkReady()
	for _, stream := range streams { // the two kernels overlap
		s.LaunchKernel(testbed.Launch{Kernel: testbed.KernelGEMM, Stream: stream, Duration: phaseTime})
	}
	s.WaitDevice()
	s.Repeat(copyCount, func() { s.Copy(testbed.Copy{Function: "hipMemcpyAsync", Dst: device, Src: host, Stream: streams[0]}) })
	s.WaitDevice()
	s.Sleep(phaseTime)
	s.Pause(pointCompleted)
	run := recordKernels(t, testbed.NewestRelease(t), &s, false, testbed.WithBandwidth(int(copyCount*(4<<20)/phaseTime.Microseconds())))

	times := run.SumGPUTimes()
	assertSampledTime(t, run.Recording, "kernels", times.Kernel, measureBusyTime(run.expectedDispatches))
	var transferTime time.Duration
	for _, transfer := range run.workload.ReadTransfers(t) {
		if transfer.Bytes >= 1<<20 {
			transferTime += time.Duration(transfer.End - transfer.Start)
		}
	}
	assertSampledTime(t, run.Recording, "copies", times.Copy, transferTime)
	if times.Idle+times.Unknown < phaseTime/2 {
		t.Errorf("the times are %+v, expected at least %v of idle time", times, phaseTime/2)
	}
	for _, activity := range run.GPUActivities {
		if expected := event.Known(run.gpus[1]); activity.GPU != expected {
			t.Fatalf("an interval is of GPU %v, expected only the used GPU %v", activity.GPU, expected)
		}
	}
}

func TestDispatchesMissedAtExitAreReported(t *testing.T) {
	t.Parallel()
	var s testbed.Script
	stream := s.NewStream(0)
	s.LaunchKernel(testbed.Launch{Kernel: testbed.KernelGEMM, Stream: stream})
	s.WaitStream(stream)
	s.MarkReady()
	s.LaunchKernel(testbed.Launch{Kernel: testbed.KernelAttention, Stream: stream, Duration: 300 * time.Millisecond})
	s.WaitStream(stream)
	w := testbed.NewestRelease(t).NewScriptWorkload(t, &s, testbed.PauseAt(testbed.PointReady))
	process := startUntilReady(t, w)
	run := tracetest.AttachToWorkload(t, w, process.PID)
	run.WaitForRecording(t, "the GPU has an interval", func(r *tracetest.Recording) bool { return len(r.GPUActivities) > 0 })
	run.Suspend(t)
	process.Wait(t)
	run.Resume(t)
	recording := run.FinishRecording(t)
	if len(recording.MissedDispatches) == 0 {
		t.Errorf("the notices are %+v, expected one of kind %q", recording.Notices, event.NoticeMissedDispatches)
	}
}

func TestQueueSnapshotNamesStuckKernel(t *testing.T) {
	t.Parallel()
	var s testbed.Script
	s.SetDevice(1)
	stream := s.NewStream(1)
	s.LaunchKernel(testbed.Launch{Kernel: testbed.KernelGEMM, Stream: stream, WaitsForRelease: true})
	s.LaunchKernel(testbed.Launch{Kernel: testbed.KernelAttention, Stream: stream})
	s.MarkReady()
	s.ReleaseKernels()
	s.WaitStream(stream)
	s.Pause(pointCompleted)
	forEachKernelRelease(t, func(t *testing.T, release testbed.Release) {
		w := release.NewScriptWorkload(t, &s, testbed.PauseAt(testbed.PointReady, pointCompleted))
		process, allAgents := startUntilReady(t, w), testbed.Must(agents.Discover(w.Sysroot.Dir))
		findQueue := func(isSelected func(queues.QueueSnapshot) bool) (snapshot queues.QueueSnapshot) {
			tracetest.WaitUntil(t, "a snapshot has the expected queue", func() bool {
				snapshots := testbed.Must(queues.TakeSnapshot(process.PID, allAgents))
				index := slices.IndexFunc(snapshots, isSelected)
				if index >= 0 {
					snapshot = snapshots[index]
				}
				return index >= 0
			})
			return snapshot
		}
		stuckSnapshot := findQueue(func(snapshot queues.QueueSnapshot) bool { return snapshot.Kernel.Name == testbed.DemangledGEMM })
		if expectedGPU := event.Known(agents.ID(w.Sysroot.GPUs[1].Node)); stuckSnapshot.GPU != expectedGPU || stuckSnapshot.Depth < 2 {
			t.Errorf("TakeSnapshot returned %+v, expected GPU %v and a depth of at least 2", stuckSnapshot, expectedGPU)
		}
		isSameQueue := func(snapshot queues.QueueSnapshot) bool { return snapshot.ID == stuckSnapshot.ID }
		if secondSnapshot := findQueue(isSameQueue); secondSnapshot.HasAdvancedSince(&stuckSnapshot) {
			t.Errorf("the second snapshot is %+v, expected no advance since %+v", secondSnapshot, stuckSnapshot)
		}
		process.Resume(t)
		process.WaitForPause(t, pointCompleted)
		if finalSnapshot := findQueue(isSameQueue); !finalSnapshot.HasAdvancedSince(&stuckSnapshot) || finalSnapshot.Head != queues.HeadEmpty {
			t.Errorf("the final snapshot is %+v, expected an empty queue that has advanced since %+v", finalSnapshot, stuckSnapshot)
		}
		process.Wait(t)
	})
}
