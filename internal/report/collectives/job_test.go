package collectives

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream/timebase"
)

const (
	jobStart     = event.Time(1000 * time.Second)
	stepInterval = 10 * time.Millisecond
	firstPID     = 100
)

// testCall is one RCCL call of a rank, before it is numbered.
type testCall struct {
	function     string
	communicator uint64
	bytes        uint64
	peer         int
	start        event.Time
}

// testJob holds the calls of each rank. Each rank is a process, and a member of every communicator.
type testJob [][]testCall

// newHealthyJob returns a job whose ranks agree on stepCount random operations. Each call has up to 5 ms of jitter.
func newHealthyJob(random *rand.Rand, rankCount, stepCount int) testJob {
	job := make(testJob, rankCount)
	for step := range stepCount {
		function := []string{"ncclAllReduce", "ncclAllGather", "ncclBroadcast", "ncclAllToAllv", "ncclSend"}[random.IntN(5)]
		if step == 0 {
			function = "ncclAllReduce"
		}
		byteCount, sender := 4<<random.IntN(8), random.IntN(rankCount)
		receiver := (sender + 1) % rankCount
		for rank := range job {
			call := testCall{function, 1, uint64(byteCount), sender, jobStart.Add(time.Duration(step)*stepInterval + time.Duration(random.IntN(5e6)))}
			switch {
			case function == "ncclAllToAllv":
				call.bytes += uint64(rank)
			case function == "ncclBroadcast" && rank%2 == 1:
				call.function = "ncclBcast"
			case function != "ncclSend":
			case rank == sender:
				call.peer = receiver
			case rank == receiver:
				call.function = "ncclRecv"
			default:
				continue
			}
			job[rank] = append(job[rank], call)
		}
	}
	return job
}

// appendCall appends call to each of ranks, one step after the job's latest call.
func (job testJob) appendCall(call testCall, ranks ...int) {
	call.start = job.getEnd().Add(stepInterval)
	for _, rank := range ranks {
		job[rank] = append(job[rank], call)
	}
}

func (job testJob) getEnd() event.Time {
	end := jobStart
	for _, calls := range job {
		if len(calls) > 0 {
			end = max(end, calls[len(calls)-1].start)
		}
	}
	return end
}

// recordRanks returns one recording for each rank, which ends at end.
func (job testJob) recordRanks(end event.Time) []*event.Batch {
	var batches []*event.Batch
	for rank, calls := range job {
		batch := &event.Batch{
			Recording: &event.Recording{Start: jobStart, Node: event.Node{Hostname: fmt.Sprint("node", rank)}},
			Processes: []event.Process{{ID: 1, PID: firstPID + rank}}, Threads: []event.Thread{{ID: 1, Process: 1}}, Watermark: end,
		}
		nextSequences := map[testCall]uint64{}
		for _, call := range calls {
			collective := &event.Collective{
				Communicator: event.Known(call.communicator), Rank: event.Known(rank), RankCount: event.Known(len(job)),
				IsPointToPoint: call.function == "ncclSend" || call.function == "ncclRecv",
			}
			series := testCall{communicator: call.communicator}
			if collective.IsPointToPoint {
				series.function, series.peer = call.function, call.peer
			}
			if collective.IsPointToPoint || call.function == "ncclBroadcast" || call.function == "ncclBcast" {
				collective.Peer = event.Known(call.peer)
			}
			collective.Sequence = event.Known(nextSequences[series])
			nextSequences[series]++
			batch.Calls = append(batch.Calls, event.Call{
				Thread: 1, Function: call.function, Role: event.RoleCollective, Outcome: event.Succeeded,
				Start: call.start, End: call.start + 1000, Bytes: event.Known(call.bytes), Collective: collective,
			})
		}
		batches = append(batches, batch)
	}
	return batches
}

// truncateRecording ends the recording batch at end.
func truncateRecording(batch *event.Batch, end event.Time) {
	batch.Calls, batch.Watermark = slices.DeleteFunc(batch.Calls, func(call event.Call) bool { return call.Start >= end }), end
}

func consumeRecordings(t *testing.T, batches []*event.Batch) *Analyzer {
	t.Helper()
	analyzer := New()
	for _, batch := range batches {
		if err := analyzer.StartStream(&timebase.File{}).Consume(batch); err != nil {
			t.Fatalf("Consume returned %v, expected no error", err)
		}
	}
	return analyzer
}

// listMismatches returns the mismatches of all communicators in batches.
func listMismatches(t *testing.T, batches []*event.Batch) (mismatches []Mismatch) {
	t.Helper()
	for _, communicator := range consumeRecordings(t, batches).Analyze(false).Communicators {
		mismatches = append(mismatches, communicator.Mismatches...)
	}
	return mismatches
}

// listNamedRanks returns the distinct ranks that any mismatch in batches names.
func listNamedRanks(t *testing.T, batches []*event.Batch) (ranks []int) {
	t.Helper()
	for _, mismatch := range listMismatches(t, batches) {
		for _, location := range mismatch.NamedRanks {
			ranks = append(ranks, location.Rank)
		}
	}
	slices.Sort(ranks)
	return slices.Compact(ranks)
}

func listRanksExcept(rankCount, excludedRank int) (ranks []int) {
	for rank := range rankCount {
		if rank != excludedRank {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// forEachSeed calls test with a new healthy job and one of its ranks, for each of a fixed set of seeds.
func forEachSeed(test func(seed uint64, random *rand.Rand, job testJob, rank int)) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		job := newHealthyJob(random, 2+random.IntN(5), 1+random.IntN(1500))
		test(seed, random, job, random.IntN(len(job)))
	}
}
