package probe

import (
	"time"

	"github.com/cilium/ebpf"
)

// EventReader reads the events ring buffer, which carries call and CPU frequency records. Its owner polls it while calls
// arrive, so that a busy target does not incur the cost of wakeups.
type EventReader struct {
	ring         *ringReader
	readerAsleep *ebpf.Variable // if nonzero, the next call record requests a wakeup
	idle         *idleState
}

// OpenEventReader returns a reader of the events ring buffer.
func (p *Probes) OpenEventReader() (*EventReader, error) {
	ring, err := newRingReader(p.objects.Events)
	if err != nil {
		return nil, err
	}
	p.idle.addListener(ring.interruptWait)
	return &EventReader{ring: ring, readerAsleep: p.objects.ReaderAsleep, idle: &p.idle}, nil
}

// DrainRecords calls handleRecord for each record in the ring buffer. If it is empty, it first waits for a call record, for at
// most timeout, or [idleTimeout] on an idle host. A timeout of zero never waits. handleRecord must not retain or modify
// the record.
func (e *EventReader) DrainRecords(timeout time.Duration, handleRecord func(record []byte)) error {
	if timeout > 0 && e.ring.isEmpty() {
		if err := e.readerAsleep.Set(uint64(1)); err != nil {
			return err
		}
		if err := e.idle.waitForRecords(e.ring, timeout, func() bool { return false }); err != nil {
			return err
		}
	}
	return e.ring.drainRecords(handleRecord)
}

// Close releases the reader.
func (e *EventReader) Close() error { return e.ring.Close() }
