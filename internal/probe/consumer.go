package probe

import (
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"
)

// RingConsumer reads a ring buffer on its own goroutine, and passes each record to a handler.
// The handler must not retain or modify the record.
type RingConsumer struct {
	ring         *ringReader
	syncRequests chan chan struct{}
	isClosing    atomic.Bool
	done         chan struct{}
}

// StartLifecycleConsumer starts a consumer that calls handleRecord for each fork, exec, library and exit record.
func (p *Probes) StartLifecycleConsumer(handleRecord func(record []byte)) (*RingConsumer, error) {
	return p.startConsumer(p.objects.Lifecycle, time.Second, handleRecord)
}

// StartSnapshotConsumer starts a consumer that calls handleRecord for each stack snapshot, sample and Python record.
// Its poll interval exceeds that of the calls of [RingConsumer.Sync], so that its timer expires only if those are late.
func (p *Probes) StartSnapshotConsumer(handleRecord func(record []byte)) (*RingConsumer, error) {
	return p.startConsumer(p.objects.Snapshots, 150*time.Millisecond, handleRecord)
}

// startConsumer starts a consumer of m. It also reads m once per pollInterval, for records submitted without a wakeup.
func (p *Probes) startConsumer(m *ebpf.Map, pollInterval time.Duration, handleRecord func([]byte)) (*RingConsumer, error) {
	ring, err := newRingReader(m)
	if err != nil {
		return nil, err
	}
	p.idle.addListener(ring.interruptWait)
	c := &RingConsumer{ring: ring, syncRequests: make(chan chan struct{}, 16), done: make(chan struct{})}
	go c.consumeRecords(&p.idle, pollInterval, func(record []byte) {
		if !c.isClosing.Load() {
			handleRecord(record)
		}
	})
	return c, nil
}

func (c *RingConsumer) consumeRecords(idle *idleState, pollInterval time.Duration, handleRecord func([]byte)) {
	defer close(c.done)
	defer c.ring.Close()
	shouldWake := func() bool { return len(c.syncRequests) > 0 || c.isClosing.Load() }
	for !c.isClosing.Load() && idle.waitForRecords(c.ring, pollInterval, shouldWake) == nil {
		requestCount := len(c.syncRequests)
		if c.ring.drainRecords(handleRecord) != nil { // only a corrupt ring buffer fails
			return
		}
		for range requestCount {
			close(<-c.syncRequests)
		}
	}
}

// Sync blocks until every record submitted before the call has been handled. It does not wait for later records.
func (c *RingConsumer) Sync() {
	handled := make(chan struct{})
	select {
	case c.syncRequests <- handled:
		c.ring.interruptWait()
	case <-c.done:
	}
	select {
	case <-handled:
	case <-c.done:
	}
}

// Close stops the consumer and waits for its goroutine to exit.
func (c *RingConsumer) Close() {
	c.isClosing.Store(true)
	c.ring.interruptWait()
	<-c.done
}
