// Package eventtest collects, checks and generates event streams for tests.
package eventtest

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream"
)

// Collector is a consumer that stores the whole stream as one batch, in order of arrival. Its zero value is ready to use.
type Collector struct {
	event.Batch
}

// Consume appends the events of batch.
func (c *Collector) Consume(batch *event.Batch) error {
	stream.AppendBatch(&c.Batch, batch)
	return nil
}

// Canonical returns the stream sorted, with each completion applied to its call. Streams that differ only in order and
// batching have equal canonical forms.
func (c *Collector) Canonical() event.Batch {
	b := event.Batch{
		Recording: c.Recording,
		Watermark: c.Watermark,
		Processes: sortEvents(c.Processes, func(a, b event.Process) int { return cmp.Compare(a.ID, b.ID) }),
		Threads:   sortEvents(c.Threads, func(a, b event.Thread) int { return cmp.Compare(a.ID, b.ID) }),
		Stacks:    sortEvents(c.Stacks, func(a, b event.Stack) int { return cmp.Compare(a.ID, b.ID) }),
		Counters:  sortEvents(c.Counters, func(a, b event.Counter) int { return cmp.Compare(a.ID, b.ID) }),
		Calls:     sortEvents(c.Calls, func(a, b event.Call) int { return cmp.Compare(a.ID, b.ID) }),
		Exits:     sortEvents(c.Exits, func(a, b event.Exit) int { return cmp.Compare(a.Process, b.Process) }),
		ShortWaits: sortEvents(c.ShortWaits, func(a, b event.ShortWaits) int {
			return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.Thread, b.Thread), cmp.Compare(a.Function, b.Function))
		}),
		Samples: sortEvents(c.Samples, func(a, b event.Sample) int {
			return cmp.Or(cmp.Compare(a.Time, b.Time), cmp.Compare(a.Thread, b.Thread), cmp.Compare(a.Stack, b.Stack))
		}),
		WallSamples: sortEvents(c.WallSamples, func(a, b event.WallSample) int {
			return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.Thread, b.Thread))
		}),
		GPUActivities: sortEvents(c.GPUActivities, func(a, b event.GPUActivity) int {
			return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.Process, b.Process), cmp.Compare(a.GPU.Value, b.GPU.Value))
		}),
		Ranges: sortEvents(c.Ranges, func(a, b event.Range) int {
			return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.Thread, b.Thread), cmp.Compare(b.End, a.End), cmp.Compare(a.Text, b.Text))
		}),
		Readings: sortEvents(c.Readings, func(a, b event.Reading) int { return cmp.Compare(a.Counter, b.Counter) }),
		Losses: sortEvents(c.Losses, func(a, b event.Loss) int {
			return cmp.Or(cmp.Compare(a.Time, b.Time), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Start, b.Start), cmp.Compare(a.Count, b.Count))
		}),
		Notices: sortEvents(c.Notices, func(a, b event.Notice) int {
			return cmp.Or(cmp.Compare(a.Time, b.Time), cmp.Compare(a.Process, b.Process), cmp.Compare(a.Text, b.Text))
		}),
	}
	for _, completion := range c.Completions {
		i, found := slices.BinarySearchFunc(b.Calls, completion.Call, func(c event.Call, id event.CallID) int {
			return cmp.Compare(c.ID, id)
		})
		if found {
			b.Calls[i].Transfer = completion.Transfer
		} else {
			b.Completions = append(b.Completions, completion)
		}
	}
	return b
}

// Copies returns the calls that have IsCopy set, in order of id and with their final transfers.
func (c *Collector) Copies() []event.Call {
	return slices.DeleteFunc(c.Canonical().Calls, func(call event.Call) bool { return !call.IsCopy })
}

// ListEmptyFields returns the names of the fields of batch that have no event. A test of code that copies batches passes
// it the output for a stream from [GenerateStream], so that the test fails for a new field that the code does not copy.
func ListEmptyFields(batch event.Batch) (names []string) {
	for field, value := range reflect.ValueOf(batch).Fields() {
		if value.IsZero() || value.Kind() == reflect.Slice && value.Len() == 0 {
			names = append(names, field.Name)
		}
	}
	return names
}

func sortEvents[T any](events []T, compare func(a, b T) int) []T {
	return slices.SortedStableFunc(slices.Values(events), compare)
}
