package calls_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/calls"
	"github.com/roctap/roctap/internal/calls/callstest"
	"github.com/roctap/roctap/internal/probe"
)

// sendRangeCall sends a call of the ROCTx function with rangeText. rangeID is its argument or its result.
func sendRangeCall(f *callstest.Fixture, function, rangeText string, rangeID uint32) {
	record := f.BeginCall(0)
	*record.Range() = probe.RangePayload{Id: rangeID}
	record.Status = int32(rangeID)
	textBuffer := probe.Bytes(&record.Range().Text)
	copy(textBuffer[:len(textBuffer)-1], rangeText)
	f.EndCall(function, &record)
}

func lookupRanges(f *callstest.Fixture, timestamp event.Time) []string {
	return slices.Collect(f.Dispatcher.LookupRanges(f.Thread, timestamp).All())
}

func TestDeepNestingKeepsInnermostRanges(t *testing.T) {
	const depth = 10 * calls.MaxRangeDepth
	f := callstest.NewFixture()
	for level := range depth {
		sendRangeCall(f, "roctxRangePushA", strconv.Itoa(level), 0)
	}
	for level := depth - 1; level >= 0; level-- {
		labels := lookupRanges(f, f.Now)
		if len(labels) > calls.MaxRangeDepth || len(labels) == 0 && level >= depth-calls.MaxRangeDepth/2 {
			t.Fatalf("level %d has %d ranges, expected 1 to %d", level, len(labels), calls.MaxRangeDepth)
		}
		for distance, label := range labels {
			if label != strconv.Itoa(level-distance) {
				t.Fatalf("level %d has the ranges %q, expected the levels in descending order", level, labels)
			}
		}
		sendRangeCall(f, "roctxRangePop", "", 0)
	}
	if len(f.Output.Ranges) != depth {
		t.Errorf("%d ranges were emitted, expected %d", len(f.Output.Ranges), depth)
	}
}

func TestManyProcessRangesAllEndAndKeepThreadRange(t *testing.T) {
	const rangeCount = 1000
	f := callstest.NewFixture()
	sendRangeCall(f, "roctxRangePushA", "serve", 0)
	for _, function := range []string{"roctxRangeStartA", "roctxRangeStop"} {
		for rangeID := range uint32(rangeCount) {
			sendRangeCall(f, function, "request", rangeID)
		}
	}
	if labels := lookupRanges(f, f.Now); !slices.Equal(labels, []string{"serve"}) {
		t.Errorf("the thread has the ranges %q, expected only serve", labels)
	}
	if endedCount := len(slices.DeleteFunc(f.Output.Ranges, func(r event.Range) bool { return r.End == 0 })); endedCount != rangeCount {
		t.Errorf("%d ranges have an end, expected %d", endedCount, rangeCount)
	}
}

func TestLostRangeCallInvalidatesRangesAfterLastRecord(t *testing.T) {
	f := callstest.NewFixture()
	sendRangeCall(f, "roctxRangePushA", "step", 0)
	recordTime := f.Now
	f.AdvanceTime(time.Millisecond)
	sampleTime := f.Now
	assertLabelCounts := func(stage string, expected [2]int) {
		if actual := [2]int{len(lookupRanges(f, recordTime)), len(lookupRanges(f, sampleTime))}; actual != expected {
			t.Errorf("%s: the last record and a later sample have %v ranges, expected %v", stage, actual, expected)
		}
	}
	assertLabelCounts("with no loss", [2]int{1, 1})
	f.Dispatcher.SetRangeLossCount(1)
	assertLabelCounts("after the loss", [2]int{1, 0})
	record := f.BeginCall(callstest.StreamA)
	record.RangeLossCount = 1
	f.EndCall("hipStreamSynchronize", &record)
	assertLabelCounts("after the next record", [2]int{1, 0})
}

func TestRangeHistoryIsBoundedAndExpires(t *testing.T) {
	f := callstest.NewFixture()
	for step := range calls.MaxRangeChanges {
		sendRangeCall(f, "roctxRangePushA", strconv.Itoa(step), 0)
		sendRangeCall(f, "roctxRangePop", "", 0)
		f.Output.Reset()
	}
	if changeCount := f.Thread.RangeChangeCount(); changeCount != calls.MaxRangeChanges {
		t.Errorf("the history has %d changes, expected the limit, %d", changeCount, calls.MaxRangeChanges)
	}
	if f.Dispatcher.Advance(f.Now.Add(time.Minute), f.Now); f.Thread.RangeChangeCount() != 0 {
		t.Errorf("after a minute, the history has %d changes, expected none", f.Thread.RangeChangeCount())
	}
}

func FuzzRangeTextIsBoundedValidUTF8(f *testing.F) {
	for _, seed := range []string{"", "step\x00x", "\xff", strings.Repeat("\xffa", 100), "a" + strings.Repeat("\U0001F600", 40)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, rawText string) {
		fixture := callstest.NewFixture()
		sendRangeCall(fixture, "roctxMarkA", rawText, 0)
		decodedText := fixture.Output.Ranges[0].Text
		if len(decodedText) > event.MaxRangeTextLength || !utf8.ValidString(decodedText) || utf8.ValidString(rawText) && !strings.HasPrefix(rawText, decodedText) {
			t.Errorf("the text %q is recorded as %q, expected a valid prefix of at most %d bytes", rawText, decodedText, event.MaxRangeTextLength)
		}
	})
}
