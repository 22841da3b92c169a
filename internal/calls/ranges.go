package calls

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

// This file has the handlers of ROCTx calls.

const (
	// maxRangeDepth is the number of ranges that can be open on a thread. A program that never pops reaches it.
	maxRangeDepth    = 128
	maxProcessRanges = 1 << 16

	unreadableRangeText = "[unreadable]"
)

// openRange is a range whose end has not been recorded.
type openRange struct {
	event.Range
	thread      *Thread
	libraryPage uint32
	stack       *event.RangeStack // the thread's ranges up to this one
}

// processRangeKey identifies a range of roctxRangeStartA.
type processRangeKey struct{ libraryPage, id uint32 }

// processRanges is the ROCTx state of a process.
type processRanges struct {
	startedRanges map[processRangeKey]*openRange
	threads       map[*Thread]bool // those that have a range history

	lossCount uint32
	// confirmedTime is the time of the latest record, up to which lossCount is known to be unchanged.
	confirmedTime event.Time
}

// newRange returns a range of kind that begins with inv.
func newRange(inv *invocation, kind event.RangeKind) *openRange {
	payload, start := inv.record.Range(), event.Time(inv.record.Start)
	rawText := probe.Bytes(&payload.Text)
	if payload.UnreadTextAddress != 0 {
		if rawText = inv.thread.process.ReadConstant(payload.UnreadTextAddress, len(rawText), start); rawText == nil {
			rawText = []byte(unreadableRangeText)
		}
	}
	return &openRange{
		Range:  event.Range{Kind: kind, Text: decodeRangeText(rawText), Start: start, Ranges: inv.thread.ranges.getStack()},
		thread: inv.thread, libraryPage: payload.LibraryPage,
	}
}

// decodeRangeText converts the C string in rawText to valid UTF-8 of at most [event.MaxRangeTextLength] bytes.
func decodeRangeText(rawText []byte) string {
	rawText, _, _ = bytes.Cut(rawText, []byte{0})
	validText := strings.ToValidUTF8(string(rawText), string(utf8.RuneError))
	length := min(len(validText), event.MaxRangeTextLength)
	for length < len(validText) && !utf8.RuneStart(validText[length]) {
		length--
	}
	return validText[:length]
}

// emitRange emits endedRange. end is zero if its end was not observed.
func (d *Dispatcher) emitRange(endedRange *openRange, end event.Time) {
	endedRange.Thread, endedRange.End = endedRange.thread.ID, end
	d.output.Ranges = append(d.output.Ranges, endedRange.Range)
}

func (d *Dispatcher) addMark(inv *invocation) {
	mark := newRange(inv, event.Mark)
	d.emitRange(mark, mark.Start)
}

func (d *Dispatcher) pushRange(inv *invocation) { d.beginRange(newRange(inv, event.ThreadRange)) }

// popRange ends the innermost range that was pushed through the same library. If there is none, the pop is unbalanced,
// or ends a range that began before tracing.
func (d *Dispatcher) popRange(inv *invocation) {
	for _, candidate := range slices.Backward(inv.thread.ranges.openRanges) {
		if candidate.Kind == event.ThreadRange && candidate.libraryPage == inv.record.Range().LibraryPage {
			d.endRange(candidate, event.Time(inv.record.Start))
			return
		}
	}
}

func (d *Dispatcher) startRange(inv *invocation) {
	process, startedRange := inv.thread.process, newRange(inv, event.ProcessRange)
	if inv.record.End == 0 { // its id is unknown, so its stop cannot be recognized
		d.emitRange(startedRange, 0)
		return
	}
	key := processRangeKey{startedRange.libraryPage, uint32(inv.record.Status)}
	if previousRange := process.ranges.startedRanges[key]; previousRange != nil {
		d.endRange(previousRange, 0)
	} else if len(process.ranges.startedRanges) == maxProcessRanges {
		d.abandonMatchingRanges(process, func(candidate *openRange) bool { return candidate.Kind == event.ProcessRange })
	}
	process.ranges.startedRanges[key] = startedRange
	d.beginRange(startedRange)
}

func (d *Dispatcher) stopRange(inv *invocation) {
	payload, startedRanges := inv.record.Range(), inv.thread.process.ranges.startedRanges
	key := processRangeKey{payload.LibraryPage, payload.Id}
	if startedRange := startedRanges[key]; startedRange != nil {
		delete(startedRanges, key)
		d.endRange(startedRange, max(event.Time(inv.record.Start), startedRange.Start))
	}
}

// beginRange makes innerRange the innermost range of its thread.
func (d *Dispatcher) beginRange(innerRange *openRange) {
	thread := innerRange.thread
	ranges, firstChangedIndex := &thread.ranges, len(thread.ranges.openRanges)
	if len(ranges.openRanges) == maxRangeDepth {
		// A process range can still be stopped. An outer thread range becomes like one that began before tracing.
		ranges.openRanges = slices.DeleteFunc(ranges.openRanges, func(candidate *openRange) bool { return candidate.Kind == event.ProcessRange })
		excessCount := max(len(ranges.openRanges)-maxRangeDepth/2, 0)
		for _, outerRange := range ranges.openRanges[:excessCount] {
			d.emitRange(outerRange, 0)
		}
		ranges.openRanges, firstChangedIndex = slices.Delete(ranges.openRanges, 0, excessCount), 0
	}
	ranges.openRanges = append(ranges.openRanges, innerRange)
	ranges.recordChange(firstChangedIndex, innerRange.Start)
	thread.process.ranges.threads[thread] = true
}

// endRange emits endedRange, and removes it from its thread. end is zero if it was not observed.
func (d *Dispatcher) endRange(endedRange *openRange, end event.Time) {
	d.emitRange(endedRange, end)
	thread := endedRange.thread
	if index := slices.Index(thread.ranges.openRanges, endedRange); index >= 0 {
		thread.ranges.openRanges = slices.Delete(thread.ranges.openRanges, index, index+1)
		thread.ranges.recordChange(index, cmp.Or(end, thread.process.ranges.confirmedTime+1))
	}
}

// AbandonRanges emits, with no end, the open ranges of process that began on a thread that satisfies isSelected. The
// caller must use it for the threads whose ids are about to leave [event.ThreadWindow].
func (d *Dispatcher) AbandonRanges(process *Process, isSelected func(*Thread) bool) {
	d.abandonMatchingRanges(process, func(candidate *openRange) bool { return isSelected(candidate.thread) })
}

func (d *Dispatcher) abandonAllRanges(process *Process) {
	d.abandonMatchingRanges(process, func(*openRange) bool { return true })
}

// abandonMatchingRanges emits, with no end, the open ranges of process that satisfy isMatch.
func (d *Dispatcher) abandonMatchingRanges(process *Process, isMatch func(*openRange) bool) {
	var abandonedRanges []*openRange
	for key, startedRange := range process.ranges.startedRanges {
		if isMatch(startedRange) {
			abandonedRanges = append(abandonedRanges, startedRange)
			delete(process.ranges.startedRanges, key)
		}
	}
	for thread := range process.ranges.threads {
		for _, candidate := range thread.ranges.openRanges {
			if candidate.Kind == event.ThreadRange && isMatch(candidate) {
				abandonedRanges = append(abandonedRanges, candidate)
			}
		}
	}
	slices.SortFunc(abandonedRanges, func(a, b *openRange) int { return cmp.Compare(b.Start, a.Start) }) // innermost first
	for _, abandonedRange := range abandonedRanges {
		d.endRange(abandonedRange, 0)
	}
}

// confirmRanges takes every record of process. After the loss of a ROCTx call, no range is known to be open.
func (d *Dispatcher) confirmRanges(process *Process, record *probe.Call) {
	ranges := &process.ranges
	if ranges.confirmedTime == 0 || isLaterCount(record.RangeLossCount, ranges.lossCount) {
		d.abandonAllRanges(process)
		ranges.lossCount = record.RangeLossCount
	}
	ranges.confirmedTime = max(ranges.confirmedTime, event.Time(max(record.Start, record.End)))
}
