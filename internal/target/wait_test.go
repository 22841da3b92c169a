package target

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/probe"
)

func TestProcessSkipsWaitsAfterTimeoutUntilNextScan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newProcess(1, event.Process{PID: 1, Name: "blocked", Start: ktime.Now()})
		startTime := time.Now()
		for range 100 {
			if name, space := p.WaitForDescription().Name, p.waitForScan(2, ktime.Now()); name != "blocked" || space == nil {
				t.Fatalf("after a timeout, got name %q and address space %v, expected the initial values", name, space)
			}
		}
		if elapsed := time.Since(startTime); elapsed == 0 || elapsed > inspectTimeout {
			t.Errorf("all waits took %v, expected more than 0 and at most %v", elapsed, inspectTimeout)
		}

		p.publishAddressSpace(&AddressSpace{scanTime: 1}, 1)
		expected := &AddressSpace{scanTime: 2}
		time.AfterFunc(time.Millisecond, func() { p.publishAddressSpace(expected, 2) })
		if p.waitForScan(2, ktime.Now()) != expected {
			t.Error("waitForScan did not wait for generation 2, although a scan had completed since the timeout")
		}
	})
}

func TestStackWaitsOnlyForActiveLoads(t *testing.T) {
	for name, c := range map[string]struct {
		age                          time.Duration
		isHoldRequested, expectsScan bool
	}{
		"a recent reservation": {time.Millisecond, false, true},
		"an idle reservation":  {time.Second, false, false},
		"a held load":          {time.Second, true, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			p, scanTime := newProcess(1, event.Process{}), ktime.Now()
			p.pendingLoads = []pendingLoad{{libraryLoad{startTime: scanTime.Add(-c.age)}, &probe.Lifecycle{IsHoldRequested: c.isHoldRequested}}}
			p.publishAddressSpace(&AddressSpace{scanTime: scanTime}, 2)
			isCovered := p.waitForScan(2, scanTime+1).CoversEvent(2, scanTime+1)
			if hasScanRequest := len(p.scanRequests) > 0; hasScanRequest != c.expectsScan || isCovered {
				t.Errorf("%s: waitForScan requested a scan: %v, and covers the event: %v; expected %v and false", name, hasScanRequest, isCovered, c.expectsScan)
			}
		})
	}
}

func TestProcessRejectsReadsAfterTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, unblock := newProcess(1, event.Process{}), make(chan struct{})
		if p.RunWithDeadline(0, func() { <-unblock }) || len(p.scanRequests) == 0 {
			t.Fatal("RunWithDeadline of a blocked read succeeded or requested no scan, expected a failure and a scan request")
		}
		if p.RunWithDeadline(0, func() {}) {
			t.Error("RunWithDeadline = true before the next scan, expected false")
		}
		if p.publishAddressSpace(&AddressSpace{}, 1); p.RunWithDeadline(0, func() {}) {
			t.Error("RunWithDeadline = true while the first read was blocked, expected false")
		}
		close(unblock)
		if synctest.Wait(); !p.RunWithDeadline(0, func() {}) {
			t.Error("RunWithDeadline = false after the first read had returned and a scan had completed, expected true")
		}
	})
}
