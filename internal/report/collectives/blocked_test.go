package collectives

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
)

// addStall adds intervals from start until the watermark of batch, in which its GPU is in state without a dispatch.
func addStall(batch *event.Batch, start event.Time, state event.GPUState) {
	const intervalLength = 250 * time.Millisecond
	for ; start < batch.Watermark; start = start.Add(intervalLength) {
		activity := event.GPUActivity{Process: 1, Start: start, End: start.Add(intervalLength)}
		activity.Times.Add(state, intervalLength)
		batch.GPUActivities = append(batch.GPUActivities, activity)
	}
}

func TestRankBlockedByHungGPUIsNotNamed(t *testing.T) {
	for name, test := range map[string]struct {
		leaderState, followerState event.GPUState
		isDeadlock                 bool
		expectedRanks              []int
	}{
		"leader hangs in a kernel":            {event.GPUKernel, event.GPUCollective, false, nil},
		"leader hangs, follower is unknown":   {event.GPUKernel, event.GPUUnknown, false, nil},
		"leader hangs in a collective":        {event.GPUCollective, event.GPUCollective, false, nil},
		"follower hangs on the host":          {event.GPUCollective, event.GPUIdle, false, []int{1}},
		"follower hangs in a kernel":          {event.GPUCollective, event.GPUKernel, false, []int{1}},
		"ranks wait in different collectives": {event.GPUCollective, event.GPUCollective, true, []int{0, 1}},
	} {
		job := make(testJob, 2)
		job.appendCall(newAllReduce(1), 0, 1)
		job.appendCall(newAllReduce(2), 0, 1)
		job.appendCall(newAllReduce(1), 0)
		if test.isDeadlock {
			job.appendCall(newAllReduce(2), 1)
		}
		batches := job.recordRanks(job.getEnd().Add(10 * time.Second))
		addStall(batches[0], job.getEnd(), test.leaderState)
		addStall(batches[1], job.getEnd(), test.followerState)
		if actual := listNamedRanks(t, batches); !slices.Equal(actual, test.expectedRanks) {
			t.Errorf("%s: Analyze named the ranks %v, expected %v", name, actual, test.expectedRanks)
		}
	}
}

func TestCrashInAnotherCommunicatorOfTheJobNamesNoRank(t *testing.T) {
	for isSameJob, expectedRanks := range map[bool][]int{true: nil, false: {1}} {
		job := make(testJob, 3)
		job.appendCall(newAllReduce(1), 0, 1)
		job.appendCall(newAllReduce(2), 2)
		if isSameJob {
			job.appendCall(newAllReduce(2), 1)
		}
		job.appendCall(newAllReduce(1), 0)
		batches := job.recordRanks(job.getEnd().Add(time.Minute))
		for _, call := range slices.Concat(batches[0].Calls, batches[1].Calls, batches[2].Calls) {
			call.Collective.RankCount, call.Collective.Rank.Value = event.Known(2), call.Collective.Rank.Value%2
		}
		batches[2].Exits = []event.Exit{{Process: 1, Time: job.getEnd()}}
		if actual := listNamedRanks(t, batches); !slices.Equal(actual, expectedRanks) {
			t.Errorf("isSameJob %t: Analyze named the ranks %v, expected %v", isSameJob, actual, expectedRanks)
		}
	}
}

func TestSlowShutdownOfKilledJobIsReportedAsExit(t *testing.T) {
	for _, exitDelays := range [][]time.Duration{{5 * time.Second, time.Millisecond}, {4 * time.Second, 9 * time.Second}} {
		job := make(testJob, 2)
		job.appendCall(newAllReduce(1), 0, 1)
		job.appendCall(newAllReduce(1), 0)
		batches := job.recordRanks(job.getEnd().Add(time.Minute))
		for rank, delay := range exitDelays {
			batches[rank].Exits = []event.Exit{{Process: 1, Time: job.getEnd().Add(delay)}}
		}
		if actual := listMismatches(t, batches); len(actual) != 1 || !actual[0].HasExited || !strings.Contains(actual[0].String(), "exited before collective 1") {
			t.Errorf("exit delays %v: Analyze returned %v, expected one exit before collective 1", exitDelays, actual)
		}
	}
}
