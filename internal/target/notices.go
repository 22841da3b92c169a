package target

import (
	"fmt"
	"sync"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
)

// maxNoticesPerFormat is the number of notices with one format string that are queued individually. Later ones are
// coalesced, which bounds the output when many short-lived processes cause the same notice.
const maxNoticesPerFormat = 100

// noticeQueue holds the notices that have not been drained yet. It is safe for concurrent use.
type noticeQueue struct {
	mutex             sync.Mutex
	pending           []event.Notice
	countByFormat     map[string]int
	coalescedByFormat map[string]*coalescedNotice
}

// coalescedNotice is a pending notice that also represents later ones with the same format string.
type coalescedNotice struct {
	index           int // in noticeQueue.pending
	suppressedCount int
}

// addNotice queues a notice whose text is format applied to arguments.
func (q *noticeQueue) addNotice(format string, arguments ...any) {
	q.enqueue(event.Notice{}, format, arguments...)
}

// addGap is addNotice for calls that may be missing from any process. kind is one for which [event.Notice.IsGap] is true.
func (q *noticeQueue) addGap(kind event.NoticeKind, format string, arguments ...any) {
	q.enqueue(event.Notice{Kind: kind}, format, arguments...)
}

// enqueue sets the time and the text of notice, and queues it.
func (q *noticeQueue) enqueue(notice event.Notice, format string, arguments ...any) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if q.countByFormat == nil {
		q.countByFormat, q.coalescedByFormat = map[string]int{}, map[string]*coalescedNotice{}
	}
	q.countByFormat[format]++
	if coalesced := q.coalescedByFormat[format]; coalesced != nil {
		coalesced.suppressedCount++
		mergedNotice := &q.pending[coalesced.index]
		mergedNotice.Time, mergedNotice.PID, mergedNotice.Start = ktime.Now(), 0, min(mergedNotice.Start, notice.Start)
		return
	}
	if q.countByFormat[format] > maxNoticesPerFormat {
		q.coalescedByFormat[format] = &coalescedNotice{index: len(q.pending)}
	}
	notice.Time, notice.Text = ktime.Now(), fmt.Sprintf(format, arguments...)
	q.pending = append(q.pending, notice)
}

// drainNotices removes and returns the pending notices. A coalesced notice ends with its count of suppressed ones.
func (q *noticeQueue) drainNotices() (notices []event.Notice) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	for _, coalesced := range q.coalescedByFormat {
		if coalesced.suppressedCount > 0 {
			q.pending[coalesced.index].Text += fmt.Sprintf(" (and %d more like this)", coalesced.suppressedCount)
		}
	}
	clear(q.coalescedByFormat)
	notices, q.pending = q.pending, nil
	return notices
}

// AddNotice queues a notice about p. Its text is "process PID (NAME) " followed by format applied to arguments.
func (t *Tracker) AddNotice(p *Process, format string, arguments ...any) {
	t.addGap(p, "", format, arguments...)
}

// addGap is [Tracker.AddNotice] for calls of p that may be missing. kind determines their interval.
func (t *Tracker) addGap(p *Process, kind event.NoticeKind, format string, arguments ...any) {
	t.notices.enqueue(event.Notice{Kind: kind, PID: p.PID, Start: p.startTime},
		"process %d (%s) "+format, append([]any{p.PID, p.name()}, arguments...)...)
}
