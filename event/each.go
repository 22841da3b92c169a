package event

import "iter"

// All yields the batch's events in the order in which they take effect. Each is a pointer to the [Recording] or to an
// element of one of the batch's slices, and is valid as long as the batch is. A nonzero watermark is yielded last, as a
// *[Time].
func (b *Batch) All() iter.Seq[any] {
	return func(yield func(any) bool) {
		_ = (b.Recording == nil || yield(b.Recording)) &&
			yieldEach(b.Processes, yield) && yieldEach(b.Threads, yield) && yieldEach(b.Stacks, yield) &&
			yieldEach(b.Counters, yield) && yieldEach(b.Calls, yield) && yieldEach(b.Completions, yield) &&
			yieldEach(b.ShortWaits, yield) && yieldEach(b.Samples, yield) && yieldEach(b.WallSamples, yield) &&
			yieldEach(b.GPUActivities, yield) && yieldEach(b.Ranges, yield) && yieldEach(b.Readings, yield) &&
			yieldEach(b.Losses, yield) && yieldEach(b.Notices, yield) && yieldEach(b.Exits, yield) &&
			(b.Watermark == 0 || yield(&b.Watermark))
	}
}

func yieldEach[T any](events []T, yield func(any) bool) bool {
	for i := range events {
		if !yield(&events[i]) {
			return false
		}
	}
	return true
}

// Each returns a consumer that calls handle with every event that [Batch.All] yields. To retain an event, handle must copy
// the value that it points to.
func Each(handle func(event any) error) Consumer {
	return ConsumerFunc(func(batch *Batch) error {
		for event := range batch.All() {
			if err := handle(event); err != nil {
				return err
			}
		}
		return nil
	})
}
