package collectives

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream/timebase"
)

func newAllReduce(communicator uint64) testCall {
	return testCall{function: "ncclAllReduce", communicator: communicator, bytes: 4096}
}

func TestHealthyJobHasExactTotalsAndNoMismatch(t *testing.T) {
	forEachSeed(func(seed uint64, random *rand.Rand, job testJob, _ int) {
		var expected Totals
		for _, call := range slices.Concat(job...) {
			expected.addTotals(Totals{CallCount: 1, Bytes: call.bytes, EnqueueTime: time.Microsecond})
		}
		batches := job.recordRanks(job.getEnd().Add(time.Hour))
		for _, batch := range batches {
			random.Shuffle(len(batch.Calls), func(i, j int) { batch.Calls[i], batch.Calls[j] = batch.Calls[j], batch.Calls[i] })
		}
		actual := consumeRecordings(t, batches).Analyze(false).Communicators[0]
		if actual.Totals != expected || actual.NotComparedReason != "" || actual.IsLowerBound || len(actual.Mismatches) > 0 {
			t.Errorf("seed %d: Analyze returned %+v, expected the exact totals %+v and a comparison without a mismatch", seed, actual, expected)
		}
	})
}

func TestIncompleteRecordingsOfHealthyJobNameNoRank(t *testing.T) {
	defects := map[string]func(batches []*event.Batch, rank int, truncationTime event.Time){
		"one recording ends early": func(batches []*event.Batch, rank int, truncationTime event.Time) {
			truncateRecording(batches[rank], truncationTime)
		},
		"job is killed": func(batches []*event.Batch, _ int, truncationTime event.Time) {
			for rank, batch := range batches {
				exitTime := truncationTime.Add(time.Duration(rank) * 100 * time.Millisecond)
				truncateRecording(batch, exitTime)
				batch.Exits, batch.Watermark = []event.Exit{{Process: 1, Time: exitTime}}, truncationTime.Add(time.Hour)
			}
		},
		"last calls are lost": func(batches []*event.Batch, rank int, truncationTime event.Time) {
			truncateRecording(batches[rank], truncationTime)
			batches[rank].Losses, batches[rank].Watermark = []event.Loss{{Kind: event.LostCollectives, Count: 1}}, truncationTime.Add(time.Hour)
		},
		"probes are detached": func(batches []*event.Batch, rank int, truncationTime event.Time) {
			truncateRecording(batches[rank], truncationTime)
			batches[rank].Notices, batches[rank].Watermark = []event.Notice{{Kind: event.NoticeGap, Process: 1, Start: truncationTime}}, truncationTime.Add(time.Hour)
		},
		"first calls are missing": func(batches []*event.Batch, rank int, truncationTime event.Time) {
			batches[rank].Calls = batches[rank].Calls[1:]
			batches[rank].Calls = slices.DeleteFunc(batches[rank].Calls, func(call event.Call) bool { return call.Start < truncationTime && call.Bytes.Value < 16 })
		},
		"late attach": func(batches []*event.Batch, rank int, truncationTime event.Time) {
			batches[rank].Calls = slices.DeleteFunc(batches[rank].Calls, func(call event.Call) bool {
				call.Collective.Sequence = event.Maybe[uint64]{}
				return call.Start < truncationTime
			})
		},
		"rank is not recorded": func(batches []*event.Batch, rank int, _ event.Time) { batches[rank].Calls = nil },
		"two communicators share an id": func(batches []*event.Batch, rank int, _ event.Time) {
			batches[rank].Calls = append(batches[rank].Calls, batches[rank].Calls[0])
		},
	}
	for name, applyDefect := range defects {
		forEachSeed(func(seed uint64, random *rand.Rand, job testJob, rank int) {
			batches := job.recordRanks(job.getEnd().Add(time.Hour))
			applyDefect(batches, rank, jobStart+event.Time(random.Int64N(int64(job.getEnd()-jobStart)+1)))
			if mismatches := listMismatches(t, batches); len(mismatches) > 0 {
				t.Errorf("%s, seed %d: Analyze returned %v, expected no mismatch", name, seed, mismatches)
			}
		})
	}
}

func TestFaultyRankIsNamed(t *testing.T) {
	// Each function adds a fault of rank to job, and returns for how long the recordings continue.
	faults := map[string]func(job testJob, rank int) time.Duration{
		"hangs before a collective": func(job testJob, rank int) time.Duration {
			job.appendCall(newAllReduce(1), listRanksExcept(len(job), rank)...)
			job.appendCall(newAllReduce(1), (rank+1)%len(job)) // the other ranks wait, and are not named
			return 3 * time.Second
		},
		"skips a collective and destroys the communicator": func(job testJob, rank int) time.Duration {
			job.appendCall(newAllReduce(1), listRanksExcept(len(job), rank)...)
			job.appendCall(testCall{function: destroyFunction, communicator: 1}, listRanksExcept(len(job), -1)...)
			return time.Millisecond
		},
		"does not receive": func(job testJob, rank int) time.Duration {
			job.appendCall(testCall{function: "ncclSend", communicator: 1, peer: rank}, (rank+1)%len(job))
			return 3 * time.Second
		},
		"does not send": func(job testJob, rank int) time.Duration {
			job.appendCall(testCall{function: "ncclRecv", communicator: 1, peer: rank}, (rank+1)%len(job))
			return 3 * time.Second
		},
		"blocks a rank that another waits for": func(job testJob, rank int) time.Duration {
			blockedRank := (rank + 1) % len(job)
			job.appendCall(testCall{function: "ncclRecv", communicator: 1, peer: rank}, blockedRank)
			if len(job) > 2 {
				job.appendCall(testCall{function: "ncclRecv", communicator: 1, peer: blockedRank}, (rank+2)%len(job))
			}
			return 3 * time.Second
		},
	}
	for name, addFault := range faults {
		forEachSeed(func(seed uint64, _ *rand.Rand, job testJob, rank int) {
			duration := addFault(job, rank)
			batches := job.recordRanks(job.getEnd().Add(duration))
			if actual := listNamedRanks(t, batches); !slices.Equal(actual, []int{rank}) {
				t.Errorf("%s, seed %d: Analyze named the ranks %v, expected only %d", name, seed, actual, rank)
			}
			if filteredCommunicator := consumeRecordings(t, batches).Analyze(true).Communicators[0]; filteredCommunicator.NotComparedReason != ReasonFilter || filteredCommunicator.Mismatches != nil {
				t.Errorf("%s, seed %d: Analyze(true) returned %q and %v, expected %q and no mismatch", name, seed, filteredCommunicator.NotComparedReason, filteredCommunicator.Mismatches, ReasonFilter)
			}
		})
	}
}

func TestDifferentCollectiveNamesOnlyAMinority(t *testing.T) {
	forEachSeed(func(seed uint64, random *rand.Rand, job testJob, rank int) {
		job.appendCall(newAllReduce(1), listRanksExcept(len(job), -1)...)
		if call := &job[rank][len(job[rank])-1]; random.IntN(2) == 0 {
			call.function = "ncclAllGather"
		} else {
			call.bytes++
		}
		var expectedRanks []int
		if len(job) > 2 {
			expectedRanks = []int{rank}
		}
		batches := job.recordRanks(job.getEnd() + 1)
		if mismatches := listMismatches(t, batches); len(mismatches) != 1 || mismatches[0].Kind != Different || !slices.Equal(listNamedRanks(t, batches), expectedRanks) {
			t.Errorf("seed %d: Analyze returned %v, expected one difference that names the ranks %v", seed, mismatches, expectedRanks)
		}
	})
}

func TestDelayThreshold(t *testing.T) {
	cases := []struct {
		name                        string
		earlierDelay, delay         time.Duration
		hasExited, isUnsynchronized bool
		expectedDescription         string
	}{
		{name: "short delay", delay: time.Second},
		{name: "delay like an earlier one", earlierDelay: 30 * time.Second, delay: 40 * time.Second},
		{name: "unrelated clocks", delay: time.Minute, isUnsynchronized: true},
		{
			name: "long delay", earlierDelay: time.Second, delay: 40 * time.Second,
			expectedDescription: "rank 1 (pid 101 on node1) did not enter collective 1: rank 0 (pid 100 on node0) entered ncclAllReduce of 4096 bytes 40s earlier",
		},
		{
			name: "crash", delay: 40 * time.Second, hasExited: true,
			expectedDescription: "rank 1 (pid 101 on node1) exited before collective 1, as can also happen when a healthy job is killed: " +
				"rank 0 (pid 100 on node0) entered ncclAllReduce of 4096 bytes",
		},
	}
	for _, c := range cases {
		job := make(testJob, 2)
		job.appendCall(newAllReduce(1), 0, 1)
		job[1][0].start = job[1][0].start.Add(c.earlierDelay)
		job.appendCall(newAllReduce(1), 0)
		batches := job.recordRanks(job.getEnd().Add(c.delay))
		if c.hasExited {
			batches[1].Exits = []event.Exit{{Process: 1, Time: job[1][0].start + 1}}
		}
		analyzer := consumeRecordings(t, batches[:1])
		if err := analyzer.StartStream(&timebase.File{Unsynchronized: c.isUnsynchronized}).Consume(batches[1]); err != nil {
			t.Fatalf("%s: Consume returned %v, expected no error", c.name, err)
		}
		actualDescription := ""
		for _, mismatch := range analyzer.Analyze(false).Communicators[0].Mismatches {
			actualDescription += mismatch.String()
		}
		if actualDescription != c.expectedDescription {
			t.Errorf("%s: Analyze returned %q, expected %q", c.name, actualDescription, c.expectedDescription)
		}
	}
}

func TestDeadlockNamesBothRanks(t *testing.T) {
	job := make(testJob, 2)
	for rank := range job {
		job.appendCall(newAllReduce(uint64(rank)), 0, 1)
	}
	for rank := range job {
		job.appendCall(newAllReduce(uint64(rank)), rank)
	}
	if actual := listNamedRanks(t, job.recordRanks(job.getEnd().Add(time.Minute))); !slices.Equal(actual, []int{0, 1}) {
		t.Errorf("Analyze named the ranks %v, expected 0 and 1", actual)
	}
}

// The host runs ahead of the GPU, so a rank can crash after it has enqueued more collectives than the others. They then block
// in a synchronization, until the recording ends or the launcher kills them.
func TestRankThatOutlivesACrashedPeerIsNotNamed(t *testing.T) {
	for name, test := range map[string]struct {
		enteredRanks  []int
		exitDelays    map[int]time.Duration // by rank, from the last call
		expectedRanks []int
	}{
		"crashed rank is ahead":         {[]int{0}, map[int]time.Duration{0: time.Millisecond}, nil},
		"launcher kills the other rank": {[]int{0, 2}, map[int]time.Duration{2: time.Millisecond, 1: time.Second}, nil},
		"crashed rank is behind":        {[]int{2}, map[int]time.Duration{0: time.Millisecond}, []int{0}},
		"waiting rank times out":        {[]int{0, 2}, map[int]time.Duration{0: 30 * time.Second, 1: 31 * time.Second}, []int{1}},
	} {
		job := make(testJob, 3)
		job.appendCall(newAllReduce(1), 0, 1, 2)
		job.appendCall(newAllReduce(1), test.enteredRanks...)
		batches := job.recordRanks(job.getEnd().Add(time.Minute))
		for rank, delay := range test.exitDelays {
			batches[rank].Exits = []event.Exit{{Process: 1, Time: job.getEnd().Add(delay)}}
		}
		if actual := listNamedRanks(t, batches); !slices.Equal(actual, test.expectedRanks) {
			t.Errorf("%s: Analyze named the ranks %v, expected %v", name, actual, test.expectedRanks)
		}
	}
}

func TestRankWithUnknownSizeIsNotNamed(t *testing.T) {
	job := make(testJob, 5)
	job.appendCall(newAllReduce(1), 0, 1, 2, 3, 4)
	batches := job.recordRanks(job.getEnd() + 1)
	batches[3].Calls[0].Bytes, batches[4].Calls[0].Function = event.Maybe[uint64]{}, "ncclAllGather"
	if actual := listNamedRanks(t, batches); !slices.Equal(actual, []int{4}) {
		t.Errorf("Analyze named the ranks %v, expected only 4", actual)
	}
}

func TestGraphLaunchMakesTotalsLowerBounds(t *testing.T) {
	job := make(testJob, 1)
	job.appendCall(newAllReduce(1), 0)
	batches := job.recordRanks(job.getEnd() + 1)
	batches[0].Calls[0].Outcome = event.Captured
	batches[0].Calls = append(batches[0].Calls, event.Call{Thread: 1, Role: event.RoleGraphLaunch})
	if actual := consumeRecordings(t, batches).Analyze(false).Communicators[0]; !actual.IsLowerBound || actual.Bytes != 0 || actual.CapturedCount != 1 {
		t.Errorf("Analyze returned %+v, expected a lower bound with one captured call and no bytes", actual)
	}
}

func TestOpenCallIsEnteredAndMakesTotalsLowerBounds(t *testing.T) {
	job := make(testJob, 2)
	job.appendCall(newAllReduce(1), 0, 1)
	batches := job.recordRanks(job.getEnd().Add(time.Hour))
	batches[1].Calls[0].Outcome, batches[1].Calls[0].End = event.OutcomeUnknown, 0
	if actual := consumeRecordings(t, batches).Analyze(false).Communicators[0]; !actual.IsLowerBound || actual.NotComparedReason != "" || actual.Mismatches != nil {
		t.Errorf("Analyze returned %+v, expected a lower bound and a comparison without a mismatch", actual)
	}
}

func TestStateIsBounded(t *testing.T) {
	const excessCount = 10
	job := make(testJob, 1)
	for id := range uint64(maxMemberCount + excessCount) {
		job.appendCall(newAllReduce(id), 0)
	}
	for range 3 * collectiveWindowSize {
		job.appendCall(newAllReduce(0), 0)
	}
	analyzer := consumeRecordings(t, job.recordRanks(job.getEnd()+1))
	if actual := analyzer.Analyze(false); actual.OmittedCallCount != excessCount || len(actual.Communicators) != maxMemberCount {
		t.Errorf("Analyze returned %d communicators and %d omitted calls, expected %d and %d", len(actual.Communicators), actual.OmittedCallCount, maxMemberCount, excessCount)
	}
	window := analyzer.communicators[event.Known[uint64](0)].members[memberKey{rank: event.Known(0)}].channels[channelKey{}].window
	if len(window) != collectiveWindowSize {
		t.Errorf("Consume retained %d calls, expected %d", len(window), collectiveWindowSize)
	}
}
