package tracer

import (
	"fmt"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/budget"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/transfer"
)

func validateMaxOverhead(percent float64) error {
	if percent >= 0 && percent <= 100 {
		return nil
	}
	return fmt.Errorf("MaxOverheadPercent is %v: it must be from 0 to 100", percent)
}

// newBudgetController returns the controller of a budget of maxPercent, or nil if that is zero.
func (r *reader) newBudgetController(maxPercent float64) *budget.Controller {
	if maxPercent == 0 {
		return nil
	}
	controller := budget.NewController(budget.Config{
		MaxShare: maxPercent / 100, Now: ktime.Now, HasSerialLinks: !r.probes.HasUprobeMulti(),
		FindTarget: func(id uint32) budget.Target {
			if process := r.signals.findProcess(id); process != nil {
				return process
			}
			return nil
		},
		ListOpenCalls: func() []probe.Call {
			openCalls, _ := r.probes.AppendOpenCalls(nil) // the next watermark reports the error
			return openCalls
		},
	})
	r.poller.HasGapSince = controller.HasGapSince
	return controller
}

// advanceBudget switches the probes that are due, given that the records up to readTime have been read.
func (r *reader) advanceBudget(readTime event.Time) {
	r.budget.Advance(readTime)
	r.sendHeldChunks()
}

// isExcluded reports whether the budget discards call.
func (r *reader) isExcluded(call *probe.Call) bool {
	return r.budget != nil && r.budget.IsExcluded(call)
}

// bufferUnobservedUses reports that a process that is traced in windows may use a copy engine at any time up to now. That includes
// its windows, in which the copies of a gap may still be in flight.
func (r *reader) bufferUnobservedUses(now event.Time) {
	for id, period := range r.budget.IterateCyclingPeriods(now) {
		if period[1] > r.previousTickTime {
			r.bufferRecord(probe.Bytes(&transfer.PendingUse{
				Header: probe.Header{Kind: transfer.RecordEngineUse, Process: id}, Start: period[0], End: period[1],
			}))
		}
	}
	r.previousTickTime = now
}

// sendHeldChunks passes r.heldChunks to the merger, unless the weight of some of their records is not known yet.
func (r *reader) sendHeldChunks() {
	if len(r.heldChunks) == 0 || r.budget != nil && r.budget.HasOpenWindow() {
		return
	}
	if r.budget != nil {
		r.heldChunks[0].windows = r.budget.TakeWindows()
	}
	for _, heldChunk := range r.heldChunks {
		r.backlog <- heldChunk
	}
	clear(r.heldChunks)
	r.heldChunks = r.heldChunks[:0]
}

// addWindow applies the weight of window to the calls of its process, and records the coverage that follows it.
func (m *merger) addWindow(window budget.Window) {
	p := m.getProcess(window.Process)
	if p == nil {
		return
	}
	p.calls.AddWindow(window.Start, window.End, window.Weight)
	counter := event.Counter{Name: event.CallCoverage, Process: p.id, Agent: agents.List(m.recording.Agents).OfType(agents.CPU)[0].ID}
	m.machine.RecordStep(counter, max(window.End, m.watermark+1), window.Coverage)
	if !p.hasExceededBudget {
		p.hasExceededBudget = true
		m.batch.Notices = append(m.batch.Notices, event.Notice{
			Time: window.Start, Kind: event.NoticeEstimates, PID: p.PID,
			Text: fmt.Sprintf("process %d exceeded the overhead budget of %g%%; while it does, its copies, fills and waits are traced in windows, "+
				"and their totals are estimates (--max-overhead none keeps them exact)", p.PID, m.maxOverheadPercent),
		})
	}
	if window.IsLowerBound && !p.hasLowEstimates {
		p.hasLowEstimates = true
		m.batch.Notices = append(m.batch.Notices, event.Notice{
			Time: window.Start, Kind: event.NoticeLowEstimates, PID: p.PID,
			Text: fmt.Sprintf("process %d makes calls that are shorter than their probes; its estimates are lower bounds, and may be many times too low", p.PID),
		})
	}
}
