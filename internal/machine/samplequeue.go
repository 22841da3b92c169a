package machine

import (
	"sync"
	"sync/atomic"

	"github.com/roctap/roctap/event"
)

// maxQueuedSamples is the capacity of a [sampleQueue]: over a minute of 8 GPUs and 384 CPUs at 10 Hz.
const maxQueuedSamples = 1 << 19

// sample is one polled value of a series.
type sample struct {
	series *series
	time   event.Time // if zero, enqueue sets it to the current time
	value  event.Maybe[float64]
}

// sampleQueue is a bounded queue of samples from the pollers to the merger. Both sides read the clock under the mutex,
// so enqueue never assigns a timestamp earlier than one that drain has returned.
type sampleQueue struct {
	now        func() event.Time
	hasSamples atomic.Bool
	lostCount  atomic.Uint64

	mutex   sync.Mutex
	samples []sample
}

// enqueue copies samples into the queue. If they do not all fit, it drops them and counts one loss.
func (queue *sampleQueue) enqueue(samples []sample) {
	if len(samples) == 0 {
		return
	}
	queue.mutex.Lock()
	defer queue.mutex.Unlock()
	if len(queue.samples)+len(samples) > maxQueuedSamples {
		queue.lostCount.Add(1)
		return
	}
	now := queue.now()
	for _, s := range samples {
		if s.time == 0 {
			s.time = now
		}
		queue.samples = append(queue.samples, s)
	}
	queue.hasSamples.Store(true)
}

// drain returns the queued samples and the current time. The queue reuses the backing array of spareSamples.
func (queue *sampleQueue) drain(spareSamples []sample) ([]sample, event.Time) {
	queue.mutex.Lock()
	defer queue.mutex.Unlock()
	samples := queue.samples
	queue.samples = spareSamples[:0]
	queue.hasSamples.Store(false)
	return samples, queue.now()
}
