package machine

import "time"

// poller reads one source on its own goroutine, so that a blocked read delays no other source. Nothing waits for a
// poll, so it needs no deadline: the ticks that it misses are counted as losses.
type poller struct {
	// poll appends the source's current values to samples. An error counts as one loss.
	poll  func(samples []sample) ([]sample, error)
	close func() // may be nil
	// isRateLimited is set if the poller limits its own rate, in which case a missed tick is not a loss.
	isRateLimited bool
}

// startPolling starts the pollers. One ticker drives them all, so that the process wakes once per interval.
func (m *Monitor) startPolling() {
	ticks := make([]chan struct{}, len(m.pollers))
	for i, p := range m.pollers {
		ticks[i] = make(chan struct{}, 1)
		go m.runPoller(p, ticks[i])
	}
	go func() {
		ticker := time.NewTicker(m.interval)
		defer ticker.Stop()
		for {
			for i, tick := range ticks {
				select {
				case tick <- struct{}{}:
				default:
					if !m.pollers[i].isRateLimited {
						m.queue.lostCount.Add(1)
					}
				}
			}
			select {
			case <-ticker.C:
			case <-m.stop:
				for _, tick := range ticks {
					close(tick)
				}
				return
			}
		}
	}()
}

// runPoller polls p once for each value from ticks, and closes p when ticks is closed.
func (m *Monitor) runPoller(p poller, ticks <-chan struct{}) {
	if p.close != nil {
		defer p.close()
	}
	var samples []sample
	for range ticks {
		var err error
		if samples, err = p.poll(samples[:0]); err != nil {
			m.queue.lostCount.Add(1)
		}
		m.queue.enqueue(samples)
	}
}
