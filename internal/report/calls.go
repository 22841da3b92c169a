package report

import (
	"time"

	"github.com/roctap/roctap/event"
)

func (r *Report) addCall(call *event.Call) {
	t := r.tables.Thread(call.Thread)
	if t == nil {
		return
	}
	p := t.process
	if call.Allocation != nil {
		r.addAllocation(call, p)
	}
	if call.Parent != 0 && !call.IsCopy {
		return
	}
	totals := call.ComputeTotals()
	if p.addCallCount(totals.Calls, call.Start); call.Weight.IsEstimate() {
		r.markEstimated(p)
		p.blockedUnion.length += totals.Blocked - call.Blocked()
	}
	p.progress.markProgress(max(call.Start, call.End))
	if call.Start >= t.lastCallStart && call.Parent == 0 {
		t.lastCallStart, t.unreturnedCall = call.Start, nil
	}
	if call.End != 0 && (call.Parent == 0 || call.IsBatchElement()) {
		p.blockedUnion.addInterval(call.Start, call.End)
	}
	if call.BatchSize != 0 && !call.IsCopy && call.Outcome == event.Succeeded && call.Bytes.Known {
		return // its elements account for its bytes and its time
	}
	usage := p.resolveUsage(r.resolveCallPath(call), getThreadState(call.Role))
	blocked, probeTime := totals.Blocked, r.estimateProbeTime(call)
	t.addProbeTime(probeTime)
	usage.callCount, usage.blocked, usage.probeTime = usage.callCount+totals.Calls, usage.blocked+blocked, usage.probeTime+probeTime
	p.startup.addCall(call, usage)
	r.ranges.addCall(call)
	if call.IsCopy {
		r.addCopy(call, computeCopyTotals(call, probeTime), t, usage)
	} else {
		r.addOtherCall(call, min(probeTime, blocked), t, usage)
	}
}

func (r *Report) resolveCallPath(call *event.Call) *sitePath {
	return r.sites.resolveCall(r.tables.Stack(call.Stack), call.Function)
}

// getThreadState returns the state of a thread that is in a call with role.
func getThreadState(role event.Role) event.ThreadState {
	switch role {
	case event.RoleCopy:
		return event.ThreadInCopy
	case event.RoleWait:
		return event.ThreadInWait
	default:
		return event.ThreadInRuntime
	}
}

// addOtherCall adds call, an outermost call of thread t that is not a copy. probeTime is the probes' part of its duration.
func (r *Report) addOtherCall(call *event.Call, probeTime time.Duration, t *thread, usage *siteUsage) {
	totals := call.ComputeTotals()
	kind, programTime := classifyCall(call), totals.Blocked-probeTime
	r.otherCalls[kind].add(totals, call.Weight)
	if call.Role == event.RoleCopy {
		r.uncountedCopyCalls += totals.Calls
	}
	if call.End == 0 && call.Start == t.lastCallStart {
		t.unreturnedCall = usage.path
	}
	t.process.markGPUUsed(r.node.findGPU(call.Dst.GPU))
	usage.nonCopyTime.Probes += probeTime
	switch {
	case call.Role == event.RoleWait:
		usage.waitCount += totals.Calls
		usage.nonCopyTime.Waiting += programTime
		t.process.sequence.addCall(sequencedCall{start: call.Start, weight: call.Weight, thread: t, usage: usage})
	case call.Role == event.RoleCopy && (kind == KindNoStatus || kind == KindUnknownSize || kind == KindRuntimeCopy):
		usage.nonCopyTime.Unattributed += programTime
	default:
		usage.nonCopyTime.OtherCalls += programTime
	}
}

// addCopy adds call, a copy of thread t whose totals are totals, to its process, link, call path and direction.
func (r *Report) addCopy(call *event.Call, totals CopyTotals, t *thread, usage *siteUsage) {
	p, l := t.process, r.node.resolveLink(call)
	l.add(totals)
	usage.addCopy(l, totals)
	p.copies[l.direction].add(totals)
	p.markGPUUsed(l.src)
	p.markGPUUsed(l.dst)
	p.cpu.add(call, totals)
	detectAntipatterns(call, totals, l, p, usage)
	if isAsync(call) {
		p.sequence.addCall(sequencedCall{call.Start, call.Bytes.Value, call.Weight, t, usage})
	}

	histograms := &r.directions[l.direction]
	histograms.sizes.add(call.Bytes.Value, call.Weight)
	if (call.Parent == 0 || call.IsBatchElement()) && call.End != 0 {
		histograms.calls.add(uint64(call.Blocked()), call.Weight)
	}
	pending := pendingCopy{call.Bytes.Value, call.Weight, l, p}
	if call.Transfer.Timing != event.TimingUnknown {
		r.addTransfer(pending, call.Transfer)
		return
	}
	r.untimedCopyCount += totals.Copies
	if call.Path != event.NoHSACopy {
		r.pendingCopies.Put(call.ID, pending)
	}
}

// addTransfer adds transfer, the interval in which the bytes of pending moved, to the bandwidths and transfer times.
func (r *Report) addTransfer(pending pendingCopy, transfer event.Transfer) {
	pending.link.addTransfer(pending.bytes, transfer)
	histograms := &r.directions[pending.link.direction]
	histograms.transfers.add(uint64(transfer.Duration()), pending.weight)
	if histograms.timing != event.UpperBound && (histograms.timing == event.TimingUnknown || transfer.Timing != event.Measured) {
		histograms.timing = transfer.Timing
	}
	if excludesQueueTime(transfer) && pending.link.direction != onHost {
		increase := pending.process.transferUnion.addInterval(transfer.Start, transfer.End)
		pending.process.transferUnion.length += pending.weight.Scale(increase) - increase
	}
}

// pendingCopy is the values of a copy that are needed when its transfer becomes known.
type pendingCopy struct {
	bytes   uint64
	weight  event.Weight
	link    *link
	process *process
}

func (r *Report) addCompletion(completion event.Completion) {
	if completion.Transfer.Timing == event.TimingUnknown {
		return
	}
	if pending, found := r.pendingCopies.Take(completion.Call); found {
		r.untimedCopyCount -= pending.weight.Scale(uint64(1))
		r.addTransfer(pending, completion.Transfer)
	}
}

func (r *Report) addShortWaits(waits *event.ShortWaits) {
	t := r.tables.Thread(waits.Thread)
	if t == nil {
		return
	}
	p, probeTime := t.process, min(time.Duration(waits.Calls)*event.ProbeTimePerCall, waits.Blocked)
	totals := waits.ComputeTotals()
	t.addProbeTime(time.Duration(waits.Calls) * event.ProbeTimePerCall)
	p.shortWaitTime.add(TimeBreakdown{Waiting: totals.Blocked - probeTime, Probes: probeTime})
	if p.addCallCount(totals.Calls, waits.Start); waits.Weight.IsEstimate() {
		r.markEstimated(p)
	}
	p.progress.markProgress(waits.End)
	r.otherCalls[KindWait].add(totals, waits.Weight)
	r.ranges.addTotals(waits.Ranges, Range{Blocked: totals.Blocked})
}
