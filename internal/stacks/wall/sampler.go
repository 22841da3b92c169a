// Package wall takes wall-clock samples of the threads of a process, whether they are running or not.
//
// A [Sampler] reads all threads at each tick, on its own goroutine. A [Timeline] converts the ticks into the stream's runs
// of samples, and selects the primary thread of each.
package wall

import (
	"math/rand/v2"
	"sync"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/stacks"
)

const (
	// minPeriod bounds the rate, since a tick costs more than a CPU sample.
	minPeriod = 5 * time.Millisecond
	// These bound the CPU usage for a process with many threads. A tick lists every thread, and unwinds each that is on a CPU.
	periodPerSleepingThread, periodPerOnCPUThread = 100 * time.Microsecond, time.Millisecond
	// maxPendingSamples bounds memory use while the stream's consumer lags.
	maxPendingSamples = 1 << 18
)

// Tick is a sample of every thread of a process.
type Tick struct {
	Time    event.Time
	Period  time.Duration // the mean time between ticks
	Threads []*stacks.ThreadSample
}

// Sampler produces the ticks of one process. It is safe for concurrent use.
type Sampler struct {
	stop chan struct{}

	mutex              sync.Mutex
	ticks              []Tick
	pendingSampleCount int
	err                error
}

// StartSampler starts a sampler that reads the result of newReader about once per period. A process that blocks a read delays
// only its own sampler.
func StartSampler(newReader func() (*stacks.ThreadReader, error), period time.Duration) *Sampler {
	s := &Sampler{stop: make(chan struct{})}
	go func() {
		err := s.sampleUntilStopped(newReader, max(period, minPeriod))
		s.mutex.Lock()
		defer s.mutex.Unlock()
		s.err = err
	}()
	return s
}

func (s *Sampler) sampleUntilStopped(newReader func() (*stacks.ThreadReader, error), period time.Duration) error {
	reader, err := newReader()
	if err != nil {
		return err
	}
	defer reader.Close()
	for timer := time.NewTimer(0); ; {
		select {
		case <-s.stop:
			return nil
		case <-timer.C:
		}
		tick := Tick{Time: ktime.Now()}
		if tick.Threads, err = reader.ReadThreads(); err != nil {
			return err
		}
		tick.Period = max(period, computeMinPeriod(tick.Threads))
		s.addTick(tick)
		timer.Reset(tick.Period/2 + rand.N(tick.Period)) // jitter prevents aliasing with periodic work
	}
}

// computeMinPeriod returns the shortest period at which threads may be sampled.
func computeMinPeriod(threads []*stacks.ThreadSample) (period time.Duration) {
	for _, thread := range threads {
		if thread.IsOnCPU() {
			period += periodPerOnCPUThread
		} else {
			period += periodPerSleepingThread
		}
	}
	return period
}

// addTick queues tick unless the queue is full. A [Timeline] counts the resulting gap as lost.
func (s *Sampler) addTick(tick Tick) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if len(tick.Threads) > 0 && s.pendingSampleCount < maxPendingSamples {
		s.ticks, s.pendingSampleCount = append(s.ticks, tick), s.pendingSampleCount+len(tick.Threads)
	}
}

// DrainTicks removes and returns the pending ticks, in order. If the sampler has failed, one call returns the error.
func (s *Sampler) DrainTicks() (ticks []Tick, err error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	ticks, err, s.ticks, s.pendingSampleCount, s.err = s.ticks, s.err, nil, 0, nil
	return ticks, err
}

// Stop makes the sampler's goroutine exit. It does not wait, because a read may be blocked.
func (s *Sampler) Stop() { close(s.stop) }
