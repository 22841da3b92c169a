// Package event defines the stream that the tracer emits and a recording replays.
//
// The stream's contract:
//
//   - An event is final when emitted. Only a [Completion] amends an earlier [Call].
//   - Events are not sorted. A watermark guarantees that no later call, CPU sample or reading starts before it.
//   - A process, thread, stack or counter is emitted once, no later than its first use.
//   - A copy includes its endpoints and the machine's state, so a consumer needs no join.
//   - Dropped events are reported by a [Loss], and calls that could not be observed by a [Notice] that is a gap. Both
//     have an interval, which may precede the watermark.
//
// The zero value of every type here means unknown, never a measured zero.
package event

import "time"

// Time is a reading of CLOCK_BOOTTIME in nanoseconds. Zero is unknown.
type Time int64

// Add returns the time d after t.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub returns the time from u to t.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// Maybe is an optional value, for types whose zero is a valid value.
type Maybe[T any] struct {
	Value T
	Known bool
}

// Known returns a [Maybe] that contains value.
func Known[T any](value T) Maybe[T] { return Maybe[T]{Value: value, Known: true} }

// A Consumer receives the stream one batch at a time, from one goroutine. An error ends the stream.
//
// The batch and its slices are reused after Consume returns. The data that the elements point to, such as a stack's frames,
// is immutable and may be retained.
type Consumer interface {
	Consume(*Batch) error
}

// ConsumerFunc adapts a function to the [Consumer] interface.
type ConsumerFunc func(*Batch) error

// Consume calls f.
func (f ConsumerFunc) Consume(batch *Batch) error { return f(batch) }

// Tee returns a consumer that passes every batch to each of consumers in order, and stops at the first error.
func Tee(consumers ...Consumer) Consumer {
	return ConsumerFunc(func(batch *Batch) error {
		for _, consumer := range consumers {
			if err := consumer.Consume(batch); err != nil {
				return err
			}
		}
		return nil
	})
}

// Batch is a sequence of events. Its fields take effect in the order in which they are declared. The boundaries between
// batches have no meaning.
type Batch struct {
	Recording *Recording // set in the first batch only

	Processes []Process
	Threads   []Thread
	Stacks    []Stack
	Counters  []Counter

	Calls         []Call
	Completions   []Completion
	ShortWaits    []ShortWaits
	Samples       []Sample
	WallSamples   []WallSample
	GPUActivities []GPUActivity
	Ranges        []Range
	Readings      []Reading
	Losses        []Loss
	Notices       []Notice

	Exits []Exit

	// Watermark guarantees that no call, CPU sample or reading in a later batch starts before it. The last watermark is the end
	// of the recording. Zero means no watermark.
	Watermark Time
}

// Reset empties the batch and retains the capacity of its slices.
func (b *Batch) Reset() {
	*b = Batch{
		Processes:     b.Processes[:0],
		Threads:       b.Threads[:0],
		Stacks:        b.Stacks[:0],
		Counters:      b.Counters[:0],
		Calls:         b.Calls[:0],
		Completions:   b.Completions[:0],
		ShortWaits:    b.ShortWaits[:0],
		Samples:       b.Samples[:0],
		WallSamples:   b.WallSamples[:0],
		GPUActivities: b.GPUActivities[:0],
		Ranges:        b.Ranges[:0],
		Readings:      b.Readings[:0],
		Losses:        b.Losses[:0],
		Notices:       b.Notices[:0],
		Exits:         b.Exits[:0],
	}
}
