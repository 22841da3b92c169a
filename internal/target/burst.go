package target

import (
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/objfile"
)

// The kernel visits every process that maps a file for each uprobe of each link, so attaching to 48 ranks one by one takes
// seconds, which exceeds their holds. Ranks that load a library together therefore start with one set of links for all
// processes. Those affect bystanders too, so each rank then gets its own links, and the last one closes the shared set.
const (
	// minBurstSize is the number of loads that must be held at once before processes share links.
	minBurstSize = 3
	// minBurstDuration is the time for which a process uses shared links, so that its own do not delay the other ranks.
	minBurstDuration = time.Second
	// maxJoinDelay is the age after which a burst takes no more members, so that a steady stream of processes cannot prolong it.
	maxJoinDelay = 3 * time.Second
)

// burst is a set of launched processes that have loaded one library, and do not have all their own links yet.
type burst struct {
	sharedLinks
	startTime event.Time
	refCount  int // guarded by Tracker.mutex
}

// startBurst attaches shared links to file, unless it has a burst already. They stay attached for [minBurstDuration], and
// then for as long as the burst has members.
func (t *Tracker) startBurst(file *objfile.Object) {
	b := &burst{LinkSet: t.probes.NewLinkSet(file.File, 0), startTime: ktime.Now(), refCount: 1}
	b.Lock() // members wait for the attachment
	defer b.Unlock()
	t.mutex.Lock()
	isNew := t.bursts[file] == nil && t.objects.Retain(file)
	if isNew {
		t.bursts[file] = b
	}
	t.mutex.Unlock()
	if !isNew {
		return
	}
	_ = b.updateUprobes(t.selectUprobes(file, nil)) // each member gets the error again, and reports it
	t.workers.Go(func() {
		select {
		case <-time.After(minBurstDuration):
		case <-t.closing:
		}
		t.releaseBurst(file)
		t.objects.Release(file)
	})
}

// releaseBurst drops a reference to the burst of file, and closes its links if that was the last one.
func (t *Tracker) releaseBurst(file *objfile.Object) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	b := t.bursts[file]
	if b.refCount--; b.refCount == 0 {
		b.Close()
		delete(t.bursts, file)
	}
}

// joinBurst adds the process, which has just loaded l, to the burst of l if there is a recent one.
func (w *processWorker) joinBurst(l *library) {
	w.tracker.mutex.Lock()
	defer w.tracker.mutex.Unlock()
	now := ktime.Now()
	if b := w.tracker.bursts[l.file]; b != nil && l.burst == nil && now.Sub(b.startTime) < maxJoinDelay {
		b.refCount++
		l.burst, l.burstJoinTime = b, now
	}
}

// leaveBurst removes the process from the burst of l, if it is a member.
func (w *processWorker) leaveBurst(l *library) {
	if l.burst != nil {
		w.tracker.releaseBurst(l.file)
		l.burst = nil
	}
}

// replaceBurstLinks attaches the process's own links to each library that has used those of a burst for [minBurstDuration].
// It has no effect while another worker does that.
func (w *processWorker) replaceBurstLinks() {
	for _, l := range w.libraries {
		if l.burst == nil || ktime.Now().Sub(l.burstJoinTime) < minBurstDuration || !w.tracker.burstReplacement.TryLock() {
			continue
		}
		if task, err := w.findLiveTask(); err == nil {
			w.attachUprobes(task, l, w.selectPermanentLinks(l))
			w.leaveBurst(l)
		}
		w.tracker.burstReplacement.Unlock()
	}
}
