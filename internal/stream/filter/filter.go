// Package filter restricts event streams to a time range, to processes, to ranks and to GPUs.
package filter

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream/timebase"
	"github.com/roctap/roctap/internal/textfmt"
)

// gpuFilterNoticeText is the text of the notice of kind [event.NoticeGPUFilter].
const gpuFilterNoticeText = "--gpu excludes the calls and readings of other GPUs"

// Filter selects events from one or more streams. Its zero value selects everything.
type Filter struct {
	// From and To select the calls and CPU samples that start in the range, and become the start and the end of the stream.
	// ROCTx ranges, wall-clock samples and GPU activity are clipped to it.
	// Their offsets are relative to the origin of the files' common time axis.
	From, To TimeBound
	PIDs     []int
	Ranks    []int // compared with [event.Process.Rank]
	// GPUs, in the syntax of [agents.List.SelectGPUs], selects the copies, fills, allocations and activity of those GPUs.
	// Waits, launches, collectives, ranges and samples have no GPU, and are always selected.
	GPUs string

	wallOrigin     time.Time
	seenPIDs       map[int]bool
	seenRanks      map[int]bool
	maxDuration    time.Duration
	isRangeMatched bool
}

// IsActive reports whether f may exclude any event.
func (f *Filter) IsActive() bool { return f.hasRange() || f.selectsProcesses() || f.GPUs != "" }

func (f *Filter) hasRange() bool { return f.From.isSet() || f.To.isSet() }

func (f *Filter) selectsProcesses() bool { return len(f.PIDs) > 0 || len(f.Ranks) > 0 }

func (f *Filter) matchesPID(pid int) bool { return len(f.PIDs) == 0 || slices.Contains(f.PIDs, pid) }

// matchProcess reports whether process is selected, and records its PID and rank for [Filter.CheckMatches].
func (f *Filter) matchProcess(process *event.Process) bool {
	f.seenPIDs[process.PID] = true
	rank, err := strconv.Atoi(process.Rank)
	if err == nil {
		f.seenRanks[rank] = true
	}
	return f.matchesPID(process.PID) && (len(f.Ranks) == 0 || err == nil && slices.Contains(f.Ranks, rank))
}

// WrapConsumer returns a consumer for the stream of file, which forwards the selected events to downstream. The forwarded stream satisfies
// the stream's contract, and defines no process, thread, stack or counter that it does not use.
func (f *Filter) WrapConsumer(file *timebase.File, downstream event.Consumer) event.Consumer {
	if !f.IsActive() {
		return downstream
	}
	if f.seenPIDs == nil {
		f.seenPIDs, f.seenRanks = map[int]bool{}, map[int]bool{}
	}
	f.wallOrigin = cmp.Or(f.wallOrigin, file.WallOrigin)
	return newStreamFilter(f, file, downstream)
}

// CheckMatches returns an error if the time range, a PID or a rank matched none of the streams. Call it after the last stream has
// ended.
func (f *Filter) CheckMatches() error {
	if f.hasRange() && !f.isRangeMatched {
		return fmt.Errorf("the range of --from and --to is outside the recording, which %s", f.formatExtent())
	}
	for _, pid := range f.PIDs {
		switch {
		case len(f.seenPIDs) == 0:
			return errors.New("--pid matches nothing: the recording has no process")
		case !f.seenPIDs[pid]:
			return fmt.Errorf("the recording has no process %d; it has %.200s", pid, textfmt.FormatRangeList(slices.Sorted(maps.Keys(f.seenPIDs))))
		}
	}
	for _, rank := range f.Ranks {
		switch {
		case len(f.seenRanks) == 0:
			return errors.New("--rank matches nothing: no process of the recording has a rank; use --pid")
		case !f.seenRanks[rank]:
			return fmt.Errorf("the recording has no rank %d; it has %.200s", rank, textfmt.FormatRangeList(slices.Sorted(maps.Keys(f.seenRanks))))
		}
	}
	return nil
}

func (f *Filter) formatExtent() string {
	durationText := fmt.Sprint("lasts ", f.maxDuration.Round(time.Millisecond))
	if f.wallOrigin.IsZero() {
		return durationText
	}
	return "starts at " + f.wallOrigin.Local().Format("2006-01-02 15:04:05 MST") + " and " + durationText
}
