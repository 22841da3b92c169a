package tracer

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// MinGOMAXPROCS is the lowest [runtime.GOMAXPROCS] at which a [Tracer] keeps one P while it sleeps between polls, which saves
// about 2% of a core while calls arrive. It need not have that many CPUs.
const MinGOMAXPROCS = 3

// yieldInterval plus one sleep is less than the time after which the runtime preempts a goroutine that has not been rescheduled.
const yieldInterval = 7 * time.Millisecond

// sleeper sleeps in nanosleep, for a goroutine that wakes hundreds of times per second. A Go timer is rounded up to a
// millisecond, and wakes several threads.
//
// A goroutine that only alternates between system calls and short work looks to the runtime as if it never yields. So sysmon
// takes its P every 10 ms, and then polls every 20 µs, which triples the process's context switches. A sleeper yields first, and
// so keeps its P.
type sleeper struct{ lastYieldTime time.Time }

// sleep blocks for duration, if that is positive.
func (s *sleeper) sleep(duration time.Duration) {
	if duration <= 0 {
		return
	}
	if time.Since(s.lastYieldTime) > yieldInterval && runtime.GOMAXPROCS(0) >= MinGOMAXPROCS {
		s.lastYieldTime = time.Now()
		runtime.Gosched()
	}
	timespec := unix.NsecToTimespec(int64(duration))
	_ = unix.Nanosleep(&timespec, nil) // a signal only makes it shorter
}
