package deadline

import (
	"context"
	"time"
)

// MinTimeout is the time that every wait is allowed, even with an exhausted [Budget]. A wait that ends sooner is not
// charged. It is also the longest interval that a wait counts at once.
const MinTimeout = 100 * time.Millisecond

// Budget is the time that remains for one wait, or for a series of waits. It is not safe for concurrent use.
type Budget time.Duration

// Wait blocks until done is closed, and subtracts each interval that expires from b. It returns [ErrTimeout] if b is
// exhausted first, and [context.Canceled] if canceled, which may be nil, is closed first.
func (b *Budget) Wait(done, canceled <-chan struct{}) error {
	for interval := MinTimeout; ; interval = min(time.Duration(*b), MinTimeout) {
		select {
		case <-done:
			return nil
		case <-canceled:
			return context.Canceled
		case <-time.After(interval):
		}
		if *b -= Budget(interval); *b <= 0 {
			return ErrTimeout
		}
	}
}
