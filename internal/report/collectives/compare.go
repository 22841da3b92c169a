package collectives

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/roctap/roctap/event"
)

// minDelay is the shortest delay for which a rank is named. A rank is also given twice the largest delay that it has had
// at a retained operation.
const minDelay = 2 * time.Second

// A participant is a rank with its calls in one series of operations: a communicator's collectives, or the messages from
// one rank to another.
type participant struct {
	*member
	calls *channel
}

// findMismatches compares members, which are all ranks of a communicator, indexed by rank. For firstExitTime, see
// [Analyzer.findFirstExitTimes].
func findMismatches(members []*member, firstExitTime event.Time) []Mismatch {
	type route struct{ sender, receiver int }
	routes := map[route]bool{}
	participants := make([]participant, len(members))
	for rank, m := range members {
		participants[rank] = participant{m, m.channels[channelKey{}]}
		for key := range m.channels {
			switch {
			case key.peer < 0 || key.peer >= len(members):
			case key.direction == directionSend:
				routes[route{rank, key.peer}] = true
			case key.direction == directionReceive:
				routes[route{key.peer, rank}] = true
			}
		}
	}
	mismatches := compareSeries(participants, false, firstExitTime)
	for _, r := range slices.SortedFunc(maps.Keys(routes), func(x, y route) int { return cmp.Or(x.sender-y.sender, x.receiver-y.receiver) }) {
		sender, receiver := members[r.sender], members[r.receiver]
		mismatches = append(mismatches, compareSeries([]participant{
			{sender, sender.channels[channelKey{directionSend, r.receiver}]},
			{receiver, receiver.channels[channelKey{directionReceive, r.sender}]},
		}, true, firstExitTime)...)
	}
	return mismatches
}

// compareSeries returns the first retained operation that differs between participants, and the first that some have not
// entered.
func compareSeries(participants []participant, isPointToPoint bool, firstExitTime event.Time) (mismatches []Mismatch) {
	var oldestSequence, minCount, maxCount uint64 = 0, math.MaxUint64, 0
	for _, p := range participants {
		oldestSequence = max(oldestSequence, p.calls.getOldestSequence())
		minCount, maxCount = min(minCount, p.calls.getCallCount()), max(maxCount, p.calls.getCallCount())
	}
	for sequence := oldestSequence; sequence < maxCount; sequence++ {
		if hasDifference(participants, sequence) {
			mismatch := Mismatch{Kind: Different, IsPointToPoint: isPointToPoint, Sequence: sequence, Groups: groupByOperation(participants, sequence)}
			if 2*len(mismatch.Groups[0].Ranks) > len(participants) {
				for _, group := range mismatch.Groups[1:] {
					if group.differsFrom(mismatch.Groups[0].Operation) {
						mismatch.NamedRanks = append(mismatch.NamedRanks, group.Ranks...)
					}
				}
			}
			mismatches = append(mismatches, mismatch)
			break
		}
	}
	if minCount < maxCount {
		if mismatch, found := findAbsentRanks(participants, minCount, firstExitTime); found {
			mismatch.IsPointToPoint = isPointToPoint
			mismatches = append(mismatches, mismatch)
		}
	}
	return mismatches
}

// hasDifference reports whether two participants entered different operations at sequence.
func hasDifference(participants []participant, sequence uint64) bool {
	var reference Operation
	for _, p := range participants {
		call := p.calls.findEntry(sequence)
		if call == nil {
			continue
		}
		if reference.Function != "" && call.differsFrom(reference) {
			return true
		}
		if reference.Function == "" || reference.Bytes < 0 {
			reference = call.Operation
		}
	}
	return false
}

// groupByOperation groups the participants that have entered the operation at sequence, largest group first.
func groupByOperation(participants []participant, sequence uint64) (groups []Group) {
	groupIndexes := map[Operation]int{}
	for _, p := range participants {
		if p.calls.getCallCount() <= sequence {
			continue
		}
		operation := Operation{Bytes: -1, Root: -1}
		if call := p.calls.findEntry(sequence); call != nil {
			operation = call.Operation
		}
		index, found := groupIndexes[operation.getComparisonKey()]
		if !found {
			index, groupIndexes[operation.getComparisonKey()] = len(groups), len(groups)
			groups = append(groups, Group{Operation: operation})
		}
		groups[index].Ranks = append(groups[index].Ranks, p.getLocation())
	}
	slices.SortStableFunc(groups, func(x, y Group) int { return len(y.Ranks) - len(x.Ranks) })
	return groups
}

// findAbsentRanks returns the participants that provably have not entered the operation at sequence, which is the lowest
// call count. A rank with a higher count is never named, since it may be waiting for these.
func findAbsentRanks(participants []participant, sequence uint64, firstExitTime event.Time) (mismatch Mismatch, isFound bool) {
	var leader participant
	var entryTime event.Time = math.MaxInt64
	for _, p := range participants {
		// If the call has been evicted from the window, the oldest retained one is an upper bound of its time.
		if call := p.calls.findEntry(max(sequence, p.calls.getOldestSequence())); call != nil && call.start < entryTime {
			leader, entryTime = p, call.start
		}
	}
	if leader.member == nil {
		return Mismatch{}, false
	}
	// The host runs ahead of the GPU, so a rank with a hung kernel can have the highest count while it blocks the others.
	hasHungLeader := slices.ContainsFunc(participants, func(p participant) bool {
		return p.calls.getCallCount() > sequence && p.process.isStalledIn(event.GPUKernel)
	})
	mismatch = Mismatch{Kind: NotEntered, Sequence: sequence, HasExited: true, Groups: groupByOperation(participants, sequence), isBlocked: map[Location]bool{}}
	for _, p := range participants {
		if p.calls.getCallCount() > sequence {
			continue
		}
		delay, isAbsent := checkAbsence(p, leader, entryTime, firstExitTime)
		hasDestroyed := p.collectiveCountAtDestroy.Known
		if !isAbsent || hasHungLeader && !hasDestroyed {
			continue
		}
		mismatch.isBlocked[p.getLocation()] = !hasDestroyed && p.process.isStalledIn(event.GPUCollective)
		mismatch.HasExited = mismatch.HasExited && p.hasExitedWithoutDestroy()
		if len(mismatch.NamedRanks) == 0 || delay < mismatch.Delay {
			mismatch.Delay = delay
		}
		mismatch.NamedRanks = append(mismatch.NamedRanks, p.getLocation())
	}
	return mismatch, len(mismatch.NamedRanks) > 0
}

// checkAbsence reports whether follower is absent from an operation that leader entered at entryTime, as opposed to late or
// unobserved. delay is zero if follower can no longer enter it.
func checkAbsence(follower, leader participant, entryTime, firstExitTime event.Time) (delay time.Duration, isAbsent bool) {
	if follower.collectiveCountAtDestroy.Known {
		return 0, true
	}
	if followerRecording, leaderRecording := follower.process.recording, leader.process.recording; followerRecording != leaderRecording && (followerRecording.isUnsynchronized || leaderRecording.isUnsynchronized) {
		return 0, false
	}
	// The largest earlier delay includes any offset between the two nodes' clocks.
	threshold := minDelay
	for sequence := follower.calls.getOldestSequence(); sequence < follower.calls.getCallCount(); sequence++ {
		if followerCall, leaderCall := follower.calls.findEntry(sequence), leader.calls.findEntry(sequence); followerCall != nil && leaderCall != nil {
			threshold = max(threshold, 2*followerCall.start.Sub(leaderCall.start))
		}
	}
	// Once a rank has exited, the others can block on operations that it had only enqueued, or be killed by the launcher.
	isAbsent = min(follower.process.getObservationEnd(), firstExitTime).Sub(entryTime) >= threshold
	switch exitTime := follower.process.exitTime; exitTime {
	case 0:
		return follower.process.getObservationEnd().Sub(entryTime), isAbsent
	case firstExitTime:
		// The ranks of a job that is killed exit together, at arbitrary sequence numbers.
		return 0, isAbsent || leader.process.getObservationEnd().Sub(max(exitTime, entryTime)) >= threshold
	}
	return 0, isAbsent
}

// removeSecondaryMismatches removes from each [NotEntered] mismatch the ranks whose process is itself waiting for another
// process: it has entered an operation that the other has not, or its GPU is stalled in a collective. In a deadlock that would
// remove every rank, so it then keeps those that have entered such an operation.
func removeSecondaryMismatches(communicators []Communicator) {
	getProcess := func(location Location) Location { return Location{Host: location.Host, PID: location.PID} }
	// enteredProcesses also has the processes that wait only for one of their own ranks.
	waitingProcesses, enteredProcesses := map[Location]bool{}, map[Location]bool{}
	var mismatches []*Mismatch
	for _, c := range communicators {
		for i := range c.Mismatches {
			if c.Mismatches[i].Kind == NotEntered {
				mismatches = append(mismatches, &c.Mismatches[i])
			}
		}
	}
	for _, mismatch := range mismatches {
		absentProcesses := map[Location]bool{}
		for _, location := range mismatch.NamedRanks {
			absentProcesses[getProcess(location)] = true
		}
		for _, group := range mismatch.Groups {
			for _, location := range group.Ranks {
				if enteredProcesses[getProcess(location)] = true; !absentProcesses[getProcess(location)] {
					waitingProcesses[getProcess(location)] = true
				}
			}
		}
	}
	isWaiting := func(location Location) bool { return waitingProcesses[getProcess(location)] }
	isDeadlock := !slices.ContainsFunc(mismatches, func(mismatch *Mismatch) bool {
		return slices.ContainsFunc(mismatch.NamedRanks, func(location Location) bool { return !isWaiting(location) })
	})
	for _, mismatch := range mismatches {
		mismatch.NamedRanks = slices.DeleteFunc(mismatch.NamedRanks, func(location Location) bool {
			return isWaiting(location) && !isDeadlock || mismatch.isBlocked[location] && !enteredProcesses[getProcess(location)]
		})
	}
	for i := range communicators {
		communicators[i].Mismatches = slices.DeleteFunc(communicators[i].Mismatches, func(m Mismatch) bool { return m.Kind == NotEntered && len(m.NamedRanks) == 0 })
	}
}
