package report

import (
	"reflect"
	"slices"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
)

// The tests in this file fail when package event gains a role, a kind of loss or a batch field, until the report handles it.

func TestEveryRoleHasCallKind(t *testing.T) {
	expected := map[event.Role]CallKind{
		event.RoleCopy: KindUnknownSize, event.RoleFill: KindFill, event.RolePrefetch: KindPrefetch,
		event.RoleGraphLaunch: KindGraphLaunch, event.RoleWait: KindWait,
		event.RoleAllocate: KindAllocation, event.RoleFree: KindFree, event.RoleCollective: KindCollective, event.RoleLaunch: KindLaunch,
	}
	for _, role := range event.Roles() {
		kind, found := expected[role]
		if !found {
			t.Fatalf("role %q has no expected kind: handle it in classifyCall and Report.addCall, and add it here", role)
		}
		s := newStreamBuilder()
		switch call := s.addCall("hipFunction", role, ms); role {
		case event.RoleAllocate, event.RoleFree:
			call.Allocation = &event.Allocation{}
		case event.RoleCollective:
			call.Collective = &event.Collective{}
		default:
		}
		if r := computeResult(t, s); r.CountCalls(kind) != 1 || r.Time.Blocked() != ms {
			t.Errorf("role %q: the other calls are %+v with %v blocked, expected one call of kind %q and 1ms", role, r.OtherCalls, r.Time.Blocked(), kind)
		}
	}
}

func TestEveryLossKindAffectsCoverage(t *testing.T) {
	type effects struct{ isDropped, isLostCall, isLowerBound bool }
	expectedEffects := map[event.LossKind]effects{
		event.LostCopies:      {isDropped: true, isLostCall: true, isLowerBound: true},
		event.LostCalls:       {isDropped: true, isLostCall: true, isLowerBound: true},
		event.LostSamples:     {isDropped: true},
		event.LostReadings:    {isDropped: true},
		event.CutStacks:       {},
		event.MissedEnds:      {isDropped: true, isLowerBound: true},
		event.OpaqueLaunches:  {isLowerBound: true},
		event.LostDispatches:  {isDropped: true},
		event.LostWallSamples: {isDropped: true},
		event.LostAllocations: {isDropped: true},
		event.LostCollectives: {isDropped: true},
		event.LostRanges:      {isDropped: true},
		event.LostLaunches:    {isDropped: true},
	}
	for _, kind := range event.LossKinds() {
		expected, found := expectedEffects[kind]
		if !found {
			t.Fatalf("loss kind %q has no expected effects: handle it in coverage.go, and add it here", kind)
		}
		s := newStreamBuilder()
		s.Losses = []event.Loss{{Time: s.now, Kind: kind, Count: 1}}
		c := computeResult(t, s).Coverage
		if actual := (effects{c.Losses[0].IsDropped(), c.CountLostCalls() == 1, c.LowerBounds}); actual != expected {
			t.Errorf("loss kind %q has the effects %+v, expected %+v", kind, actual, expected)
		}
	}
}

func TestEveryBatchFieldAffectsResult(t *testing.T) {
	// A report cannot start without a recording, and uses wall-clock samples instead of CPU samples.
	exemptFields := []string{"Recording", "Samples"}
	computeJSONWithoutField := func(fieldIndex []int) string {
		r := New()
		testbed.RequireNoError(t, eventtest.GenerateStream(1, 100, event.ConsumerFunc(func(batch *event.Batch) error {
			partialBatch := *batch
			if fieldIndex != nil {
				reflect.ValueOf(&partialBatch).Elem().FieldByIndex(fieldIndex).SetZero()
			}
			return r.Consume(&partialBatch)
		})))
		return marshalJSON(t, r.Result())
	}
	completeJSON := computeJSONWithoutField(nil)
	for field := range reflect.TypeFor[event.Batch]().Fields() {
		if !slices.Contains(exemptFields, field.Name) && computeJSONWithoutField(field.Index) == completeJSON {
			t.Errorf("Batch.%s does not affect the result: handle it in Report.Consume, or exempt it here", field.Name)
		}
	}
}
