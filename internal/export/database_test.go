package export

import (
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
	"github.com/roctap/roctap/rocpd"
)

func exportAndReplay(t *testing.T, paths ...string) *eventtest.Collector {
	t.Helper()
	path, files := filepath.Join(t.TempDir(), "out.db"), openFiles(t, paths...)
	e, err := NewDatabase(path, files)
	testbed.RequireNoError(t, err)
	replayInto(t, e, files)
	var replayed eventtest.Collector
	testbed.RequireNoError(t, rocpd.Replay(path, event.Tee(&eventtest.Checker{}, &replayed)))
	return &replayed
}

func TestDatabasePreservesStream(t *testing.T) {
	path, live := recordGeneratedStream(t, 4)
	replayed := exportAndReplay(t, path)
	if diff := cmp.Diff(live.Canonical(), replayed.Canonical()); diff != "" {
		t.Error(diff)
	}
	if emptyFields := eventtest.ListEmptyFields(replayed.Batch); len(emptyFields) > 0 {
		t.Errorf("the exported database lacks %v", emptyFields)
	}
}

// The id fields are found by reflection, so that a new one fails until it is renumbered.
func TestDatabaseRenumbersEveryID(t *testing.T) {
	for batchField := range reflect.TypeFor[event.Batch]().Fields() {
		if batchField.Type.Kind() != reflect.Slice {
			continue
		}
		for field := range batchField.Type.Elem().Fields() {
			if field.Type.PkgPath() != reflect.TypeFor[event.Batch]().PkgPath() || !strings.HasSuffix(field.Type.Name(), "ID") {
				continue
			}
			item := reflect.New(batchField.Type.Elem())
			id := item.Elem().FieldByIndex(field.Index)
			id.SetUint(1)
			new(databaseExporter).renumberIDs(item.Interface(), idSet{10, 10, 10, 10, 10})
			if id.Uint() != 11 {
				t.Errorf("%s[0].%s = %d, expected 11", batchField.Name, field.Name, id.Uint())
			}
		}
	}
}

// formatEvents returns a line for each call, sample and reading of c, with ids replaced by their definitions.
func formatEvents(c *eventtest.Collector) (lines []string) {
	b := c.Canonical()
	tables := stream.NewTables(stream.Hooks[event.Time, string, []event.Frame, string]{
		NewProcess: func(process *event.Process) event.Time { return process.Start },
		NewThread: func(thread *event.Thread, processStart event.Time) string {
			return fmt.Sprint(thread.TID, processStart)
		},
		NewStack:   func(stack *event.Stack) []event.Frame { return stack.Frames },
		NewCounter: func(counter *event.Counter, _ event.Time) string { return counter.Name },
	})
	tables.Define(&b)
	for _, call := range b.Calls {
		lines = append(lines, fmt.Sprint(tables.Thread(call.Thread), call.Start, call.Transfer, call.Blocked(), tables.Stack(call.Stack)))
	}
	for _, s := range b.Samples {
		lines = append(lines, fmt.Sprint(tables.Thread(s.Thread), s.Time, tables.Stack(s.Stack)))
	}
	for _, r := range b.Readings {
		lines = append(lines, fmt.Sprint(tables.Counter(r.Counter), r.Time, r.Value))
	}
	return lines
}

func TestDatabaseMergesFilesOfOneNode(t *testing.T) {
	firstPath, firstLive := recordGeneratedStream(t, 5)
	secondPath, secondLive := recordGeneratedStream(t, 6)
	expected := slices.Concat(formatEvents(firstLive), formatEvents(secondLive))
	got := formatEvents(exportAndReplay(t, firstPath, secondPath))
	if diff := cmp.Diff(slices.Sorted(slices.Values(expected)), slices.Sorted(slices.Values(got))); diff != "" {
		t.Error(diff)
	}
}

func TestDatabaseRejectsTwoNodes(t *testing.T) {
	_, err := NewDatabase(filepath.Join(t.TempDir(), "out.db"), openFiles(t, recordTwoNodes(t)...))
	if err == nil || !strings.Contains(err.Error(), "one node") {
		t.Errorf("NewDatabase returned %v, expected an error that contains %q", err, "one node")
	}
}
