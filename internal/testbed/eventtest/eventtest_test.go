package eventtest

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/roctap/roctap/event"
)

func collectGeneratedStream(t *testing.T, seed uint64) *Collector {
	t.Helper()
	var checker Checker
	var stream Collector
	if err := errors.Join(GenerateStream(seed, 40, event.Tee(&checker, &stream)), checker.CheckEnd()); err != nil {
		t.Fatal(err)
	}
	return &stream
}

func TestCanonicalDependsOnSeedButNotOrder(t *testing.T) {
	reorderedStream := collectGeneratedStream(t, 1)
	slices.Reverse(reorderedStream.Calls)
	slices.Reverse(reorderedStream.Samples)
	slices.Reverse(reorderedStream.Losses)
	if !reflect.DeepEqual(reorderedStream.Canonical(), collectGeneratedStream(t, 1).Canonical()) {
		t.Error("the canonical forms of seed 1 differ after reordering")
	}
	if reflect.DeepEqual(reorderedStream.Canonical(), collectGeneratedStream(t, 2).Canonical()) {
		t.Error("the canonical forms of seeds 1 and 2 are equal")
	}
}

func TestCopiesApplyCompletions(t *testing.T) {
	transfer := event.Transfer{Start: 1, End: 2, Timing: event.Measured}
	stream := Collector{event.Batch{
		Calls:       []event.Call{{ID: 2, IsCopy: true}, {ID: 1}},
		Completions: []event.Completion{{Call: 2, Transfer: transfer}},
	}}
	if actual := stream.Copies(); len(actual) != 1 || actual[0].Transfer != transfer {
		t.Errorf("Copies returned %+v, expected one copy with transfer %+v", actual, transfer)
	}
}

// This test fails for a new field in package event until the generator sets it, so that every round-trip test covers the
// field.
func TestGeneratorSetsEveryField(t *testing.T) {
	isSetByPath := map[string]bool{}
	var visitValue func(path string, v reflect.Value)
	visitValue = func(path string, v reflect.Value) {
		isSetByPath[path] = isSetByPath[path] || !v.IsZero()
		switch v = reflect.Indirect(v); {
		case v.Kind() == reflect.Slice:
			for i := range v.Len() {
				visitValue(path, v.Index(i))
			}
		case v.Kind() == reflect.Struct && strings.HasSuffix(v.Type().PkgPath(), "/event"):
			if v.Type() == reflect.TypeFor[event.RangeStack]() { // the type is recursive
				path = "RangeStack"
			}
			for field, value := range v.Fields() {
				visitValue(path+"."+field.Name, value)
			}
		}
	}
	visitValue("Batch", reflect.ValueOf(collectGeneratedStream(t, 1).Batch))
	for path, isSet := range isSetByPath {
		if !isSet {
			t.Errorf("the generator never sets the field %s", path)
		}
	}
}

func TestCanonicalKeepsEveryField(t *testing.T) {
	expected := []string{"Completions"} // applied to their calls
	if actual := ListEmptyFields(collectGeneratedStream(t, 1).Canonical()); !slices.Equal(actual, expected) {
		t.Errorf("the canonical form omits %v, expected %v", actual, expected)
	}
}

func TestGeneratorEmitsEveryRoleAndLossKind(t *testing.T) {
	var collector Collector
	if err := GenerateStream(1, 200, &collector); err != nil {
		t.Fatal(err)
	}
	for _, role := range event.Roles() {
		if !slices.ContainsFunc(collector.Calls, func(call event.Call) bool { return call.Role == role }) {
			t.Errorf("no call has role %q", role)
		}
	}
	for _, kind := range event.LossKinds() {
		if !slices.ContainsFunc(collector.Losses, func(loss event.Loss) bool { return loss.Kind == kind }) {
			t.Errorf("no loss has kind %q", kind)
		}
	}
}

func TestCheckerDetectsViolations(t *testing.T) {
	newCallBatch := func(modifyCall func(*event.Call)) event.Batch {
		c := event.Call{ID: 1, Thread: 1, Function: "hipMemcpy", Role: event.RoleCopy, Start: 100}
		modifyCall(&c)
		return event.Batch{Calls: []event.Call{c}}
	}
	for rule, batch := range map[string]event.Batch{
		"the first batch":      {Recording: NewRecording()},
		"emitted once":         {Processes: []event.Process{{ID: 1, PID: 1}}},
		"never decreases":      {Watermark: 99},
		"follows its copy":     {Completions: []event.Completion{{Call: 7}}},
		"arrive in order":      {Readings: []event.Reading{{Counter: 1, Time: 102}, {Counter: 1, Time: 101}}},
		"precedes their exit":  newCallBatch(func(c *event.Call) { c.Thread = 2 }),
		"follows its stack":    newCallBatch(func(c *event.Call) { c.Stack = 1 }),
		"before the watermark": newCallBatch(func(c *event.Call) { c.Start = 99 }),
		"end before it starts": newCallBatch(func(c *event.Call) { c.End = 99 }),
		"a copy succeeded":     newCallBatch(func(c *event.Call) { c.IsCopy = true }),
		"only a copy":          newCallBatch(func(c *event.Call) { c.Path = event.Engine }),
		"has an Allocation":    newCallBatch(func(c *event.Call) { c.Role = event.RoleAllocate }),
		"has a Collective":     newCallBatch(func(c *event.Call) { c.Role = event.RoleCollective }),
		"follows its allocator": newCallBatch(func(c *event.Call) {
			c.Role, c.Outcome, c.Allocation = event.RoleFree, event.Succeeded, &event.Allocation{Allocator: 7}
		}),
		"sum to its length":       {GPUActivities: []event.GPUActivity{{Process: 1, Start: 1, End: 3, Times: event.GPUTimes{Idle: 1}}}},
		"do not overlap":          {GPUActivities: slices.Repeat([]event.GPUActivity{{Process: 1, Start: 1, End: 3, Times: event.GPUTimes{Idle: 2}}}, 2)},
		"a wall-clock sample has": {WallSamples: []event.WallSample{{Thread: 1, Start: 1, End: 2, Samples: 1}}},
		"a mark has no length":    {Ranges: []event.Range{{Thread: 1, Kind: event.Mark, Start: 1, End: 2}}},
		"only device memory":      newCallBatch(func(c *event.Call) { c.Src.GPU.Known = true }),
	} {
		var checker Checker
		if err := checker.Consume(&event.Batch{
			Recording: NewRecording(),
			Processes: []event.Process{{ID: 1, PID: 1}, {ID: 2, PID: 2}},
			Threads:   []event.Thread{{ID: 1, Process: 1, TID: 1}, {ID: 2, Process: 2, TID: 2}},
			Counters:  []event.Counter{{ID: 1, Name: event.CPUFrequency}},
			Exits:     []event.Exit{{Process: 2}},
			Watermark: 100,
		}); err != nil {
			t.Fatal(err)
		}
		if err := checker.Consume(&batch); err == nil || !strings.Contains(err.Error(), rule) {
			t.Errorf("Consume returned %v, expected a violation of %q", err, rule)
		}
	}
}
