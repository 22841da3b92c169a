package text

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/report"
	"github.com/roctap/roctap/internal/report/collectives"
	"github.com/roctap/roctap/internal/report/units"
)

func writeRanges(p *page, r *report.Result) {
	hasLostRanges := r.Coverage.HasLoss(event.LostRanges)
	countPrefix, callPrefix := formatBoundPrefix(hasLostRanges || r.Coverage.HasGaps), formatTotalPrefix(hasLostRanges || r.Coverage.LowerBounds, r.Coverage.HasEstimates)
	p.writeTable(r.Ranges, "<RANGE|COUNT|DURATION|MEAN|COPIES|BYTES|BLOCKED", func(totals report.Range) row {
		name, duration, mean := totals.Name, unknownCell, unknownCell
		switch {
		case totals.Count > 0:
			duration, mean = countPrefix+units.FormatDuration(totals.Duration), units.FormatDuration(totals.Duration/time.Duration(totals.Count))
		case totals.Marks > 0 && totals.Unended == 0:
			return newRow(name+" (mark)", countPrefix+units.FormatCount(totals.Marks), "", "", "", "", "")
		}
		if totals.Unended > 0 {
			name += fmt.Sprintf(" (+%d open)", totals.Unended)
		}
		return newRow(name, countPrefix+units.FormatCount(totals.Count), duration, mean, callPrefix+units.FormatCount(totals.Copies),
			callPrefix+units.FormatBytes(totals.Bytes), callPrefix+units.FormatDuration(totals.Blocked))
	})
}

func writeMemory(p *page, r *report.Result) {
	processes := slices.DeleteFunc(slices.Clone(r.Processes), func(process report.Process) bool { return process.Memory == nil })
	if len(processes)+len(r.Memory.FailedAllocations) == 0 {
		return
	}
	heldPrefix, allocatedPrefix := "", formatBoundPrefix(r.Coverage.HasLoss(event.LostAllocations) || r.Coverage.HasGaps)
	if allocatedPrefix != "" || r.Coverage.MayLackFrees() {
		heldPrefix = "~" // an allocation or a free may be missing
	}
	p.writeTable(processes, "<GPU MEMORY OF PROCESS|HELD AT ATTACH|ALLOCATED SINCE, NOT FREED|PEAK", func(process report.Process) row {
		m, bytesAtAttach := process.Memory, ""
		switch {
		case m.BytesAtAttach != nil:
			bytesAtAttach = units.FormatBytes(*m.BytesAtAttach)
		case m.WasAttached:
			bytesAtAttach = "unknown"
		}
		prefix := cmp.Or(heldPrefix, formatBoundPrefix(m.UntrackedAllocations > 0))
		return newRow(formatProcessName(r, process), bytesAtAttach, prefix+units.FormatBytes(m.HeldBytes), prefix+units.FormatBytes(m.PeakBytes))
	})
	p.writeTable(r.Memory.Holders, "NOT FREED|ALLOCATED|CALLS|<KIND|<ALLOCATION SITE", func(h report.MemoryHolder) row {
		holderRow := newRow(heldPrefix+units.FormatBytes(h.HeldBytes), allocatedPrefix+units.FormatBytes(h.AllocatedBytes),
			allocatedPrefix+units.FormatCount(h.Allocations), h.Kind.String(), h.Location.String())
		if h.Via.Function != "" {
			holderRow.details = []string{"via " + h.Via.String()}
		}
		return holderRow
	})
	caveat := "A caching allocator, such as PyTorch's, shows only the growth of its cache."
	if slices.ContainsFunc(processes, func(process report.Process) bool { return process.Memory.WasAttached }) {
		caveat += " Memory held at the attach is the driver's figure, and has no site."
	}
	if len(processes) > 0 {
		p.writeParagraph("", caveat)
	}
	p.writeTable(r.Memory.FailedAllocations, "FAILED|REQUESTED|IN USE|<ALLOCATION SITE", func(f report.FailedAllocation) row {
		inUse := unknownCell
		if f.InUseBytes != nil {
			inUse = units.FormatBytes(*f.InUseBytes)
		}
		return newRow(units.FormatCount(f.Count), units.FormatBytes(f.Bytes), inUse, f.String())
	})
}

func writeCollectives(p *page, result collectives.Result) {
	var rows []row
	var reasons []collectives.Reason
	hasLowerBounds := false
	for _, communicator := range result.Communicators {
		boundPrefix, rankCount := formatBoundPrefix(communicator.IsLowerBound), unknownCell
		if communicator.RankCount > 0 {
			rankCount = fmt.Sprint(communicator.RankCount)
		}
		for _, function := range communicator.Functions {
			rows = append(rows, newRow(function.Name, cmp.Or(communicator.ID, unknownCell), rankCount, boundPrefix+units.FormatCount(function.CallCount),
				boundPrefix+units.FormatBytes(function.Bytes), boundPrefix+units.FormatDuration(function.EnqueueTime)))
		}
		if reason := communicator.NotComparedReason; reason != "" && !slices.Contains(reasons, reason) {
			reasons = append(reasons, reason)
		}
		hasLowerBounds = hasLowerBounds || communicator.IsLowerBound
	}
	p.writeTable(rows, "<COLLECTIVE|<COMMUNICATOR|RANKS|CALLS|BYTES|ENQUEUE TIME", func(r row) row { return r })
	if hasLowerBounds {
		p.writeParagraph("", "Totals with ≥ may lack calls that were missed, and graph replays, which make no RCCL call.")
	}
	for _, reason := range reasons {
		p.writeParagraph("", "The ranks of a communicator were not compared, because "+string(reason)+".")
	}
	if result.OmittedCallCount > 0 {
		p.writeParagraph("", "The totals exclude "+units.FormatPlural(result.OmittedCallCount, "RCCL call")+" beyond the limit on ranks.")
	}
}
