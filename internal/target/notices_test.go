package target

import (
	"fmt"
	"strings"
	"testing"
)

func TestNoticeQueueCoalescesNoticesAboveLimit(t *testing.T) {
	const noticeCount = 10_000
	var queue noticeQueue
	for i := range noticeCount {
		queue.addNotice("process %d is not traced", i)
	}
	queue.addNotice("another format")

	notices := queue.drainNotices()
	if expectedCount := maxNoticesPerFormat + 2; len(notices) != expectedCount {
		t.Fatalf("got %d notices, expected %d", len(notices), expectedCount)
	}
	expectedSuffix := fmt.Sprintf("(and %d more like this)", noticeCount-maxNoticesPerFormat-1)
	if text := notices[maxNoticesPerFormat].Text; !strings.HasSuffix(text, expectedSuffix) {
		t.Errorf("the coalesced notice is %q, expected the suffix %q", text, expectedSuffix)
	}
	if remaining := queue.drainNotices(); len(remaining) != 0 {
		t.Errorf("a second drain returned %v, expected no notices", remaining)
	}
}
