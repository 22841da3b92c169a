package budget

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

const (
	trapTime = event.ProbeTimePerCall / 2
	// A thread is in a flood once it has exceeded the budget for minFloodCalls outermost calls and for minFloodDuration.
	minFloodCalls    = 1000
	minFloodDuration = 100 * time.Millisecond
	// floodRetention is the time after a last window within which minFloodDuration does not apply, since a window can fall between
	// the bursts of one flood.
	floodRetention = time.Second
)

// process is the budget's state for one process.
type process struct {
	id       uint32
	target   Target // nil until the first flood
	threads  map[uint32]*threadAccount
	gaps     []gap // in order of time
	hasEnded bool
	// calledFunctions is the windowed functions of which there has been a record, under [Config.HasSerialLinks].
	calledFunctions probe.FunctionSet

	phase                    phase
	deadline                 event.Time // of the phase
	cyclingSince, exactSince event.Time
	windowStart              event.Time // of the latest window
	representedUntil         event.Time // the end of the time for which the weights so far account
	windowLength, gapLength  time.Duration
	probeShare               float64 // of the latest window
}

// gap is an interval in which no call that starts is recorded. Its times are [math.MaxInt64] until they are known.
type gap struct {
	start, end event.Time
	detachTime event.Time // a later return of an earlier call may have been missed, or be that of another call
}

// threadAccount is the time that one thread has spent in probes.
type threadAccount struct {
	lastEnd    event.Time    // of its latest outermost call
	nestedCost time.Duration // of the calls within its open call

	// excessCost is the cost that exceeds the budget. It has been positive since excessStart, for excessCallCount calls.
	excessCost      time.Duration
	excessStart     event.Time
	excessCallCount int

	windowCost, cycleCost time.Duration // since [process.takeCosts]
}

func (p *process) getLatestGap() *gap { return &p.gaps[len(p.gaps)-1] }

func (p *process) startGap(start event.Time, length time.Duration) {
	p.gaps = append(p.gaps[max(len(p.gaps)+1-maxRetainedGaps, 0):], gap{start, math.MaxInt64, math.MaxInt64})
	p.phase, p.deadline, p.gapLength = phaseDraining, start, length
}

// overlapsGap reports whether the call of record, or the call in which it is nested, started in a gap or outlasted a detachment.
func (p *process) overlapsGap(record *probe.Call) bool {
	start, end := event.Time(cmp.Or(record.ParentStart, record.Start)), event.Time(cmp.Or(record.End, math.MaxInt64))
	for _, g := range slices.Backward(p.gaps) {
		if start >= g.end {
			break
		}
		if start >= g.start || end > g.detachTime {
			return true
		}
	}
	return false
}

// addRecord charges record to its thread, and reports whether that thread is in a flood under the budget maxShare.
func (p *process) addRecord(record *probe.Call, maxShare float64) (isFlood bool) {
	account := p.threads[record.Thread.Tid]
	if account == nil {
		account = &threadAccount{}
		p.threads[record.Thread.Tid] = account
	}
	start, end := event.Time(record.Start), event.Time(record.End)
	switch {
	case end == 0 || record.PayloadKind == probe.PayloadCopy && record.Copy.BatchRole == probe.BatchElement:
		return false
	case record.ParentStart != 0 && !record.IsCountedCopy:
		if account.nestedCost += trapTime; record.PayloadKind != probe.PayloadCopy || !record.Copy.IsEndUnprobed {
			account.nestedCost += trapTime
		}
		return false
	}
	// A call's duration includes one trap, and the time since the previous call another, so each bounds the time of a trap.
	duration, elapsedTime := end.Sub(start), max(end.Sub(account.lastEnd), 0)
	trapCost := max(min(trapTime, duration, elapsedTime-duration), 0)
	cost := 2*trapCost + min(account.nestedCost, duration-trapCost)
	account.lastEnd, account.nestedCost, account.cycleCost = end, 0, account.cycleCost+cost
	if p.phase == phaseWindow && start >= p.windowStart {
		account.windowCost += cost
	}

	if account.excessCost -= time.Duration(maxShare * float64(elapsedTime)); account.excessCost <= 0 {
		account.excessCost, account.excessStart, account.excessCallCount = 0, start, 0
	}
	account.excessCost, account.excessCallCount = account.excessCost+cost, account.excessCallCount+1
	return account.excessCallCount >= minFloodCalls &&
		(end.Sub(account.excessStart) >= minFloodDuration || p.exactSince != 0 && end.Sub(p.exactSince) < floodRetention)
}

// takeCosts returns the highest costs among the threads of p since its previous call: in a window, and in total.
func (p *process) takeCosts() (windowCost, cycleCost time.Duration) {
	for _, account := range p.threads {
		windowCost, cycleCost = max(windowCost, account.windowCost), max(cycleCost, account.cycleCost)
		account.windowCost, account.cycleCost = 0, 0
	}
	return windowCost, cycleCost
}
