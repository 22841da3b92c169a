package event_test

import (
	"reflect"
	"testing"

	"github.com/roctap/roctap/event"
)

func TestResetEmptiesEveryFieldAndKeepsCapacity(t *testing.T) {
	batch := event.Batch{Recording: &event.Recording{}, Watermark: 1}
	batchFields := reflect.ValueOf(&batch).Elem().Fields()
	for _, value := range batchFields {
		if value.Kind() == reflect.Slice {
			value.Set(reflect.MakeSlice(value.Type(), 2, 2))
		}
	}
	batch.Reset()
	for field, value := range batchFields {
		if value.Kind() != reflect.Slice {
			if !value.IsZero() {
				t.Errorf("Batch.%s = %v, expected the zero value", field.Name, value)
			}
		} else if value.Len() != 0 || value.Cap() != 2 {
			t.Errorf("Batch.%s has length %d and capacity %d, expected 0 and 2", field.Name, value.Len(), value.Cap())
		}
	}
}
