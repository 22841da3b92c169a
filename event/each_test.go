package event_test

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/roctap/roctap/event"
)

// The batch is filled by reflection, so that the test fails for a new field that All does not yield.
func TestEachYieldsEveryFieldInOrder(t *testing.T) {
	batch := event.Batch{Recording: &event.Recording{}, Watermark: 1}
	expected := []any{batch.Recording}
	for declaration, field := range reflect.ValueOf(&batch).Elem().Fields() {
		if field.Kind() == reflect.Slice {
			field.Set(reflect.MakeSlice(field.Type(), 2, 2))
			expected = append(expected, field.Index(0).Addr().Interface(), field.Index(1).Addr().Interface())
		} else if field.IsZero() {
			t.Fatalf("Batch.%s is new: yield it in Batch.All, and set it in this test", declaration.Name)
		}
	}
	expected = append(expected, &batch.Watermark)
	if got := slices.Collect(batch.All()); !slices.Equal(got, expected) {
		t.Fatalf("got %#v\nexpected %#v", got, expected)
	}

	errStop := errors.New("stop")
	for lastIndex := range expected {
		eventCount := 0
		err := event.Each(func(e any) error {
			if eventCount++; e == expected[lastIndex] {
				return errStop
			}
			return nil
		}).Consume(&batch)
		if !errors.Is(err, errStop) || eventCount != lastIndex+1 {
			t.Errorf("handler failed at event %d: got %d events and error %v", lastIndex+1, eventCount, err)
		}
	}
}

func ExampleEach() {
	consumer := event.Each(func(e any) error {
		switch e := e.(type) {
		case *event.Call:
			fmt.Println(e.Function, e.Bytes.Value)
		case *event.Loss:
			fmt.Println("lost", e.Count, e.Kind)
		}
		return nil
	})
	_ = consumer.Consume(&event.Batch{
		Calls:  []event.Call{{Function: "hipMemcpy", Bytes: event.Known[uint64](4096)}},
		Losses: []event.Loss{{Kind: event.LostCopies, Count: 2}},
	})
	// Output:
	// hipMemcpy 4096
	// lost 2 copies
}
