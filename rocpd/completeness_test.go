package rocpd

import (
	"reflect"
	"slices"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
)

// The tests in this file fail when package event gains a role, a kind of loss or a batch field that rocpd does not handle.

func TestEveryBatchFieldIsReplayed(t *testing.T) {
	path, _ := writeRecording(t, 1, 100)
	isReplayed := map[string]bool{}
	testbed.RequireNoError(t, Replay(path, event.ConsumerFunc(func(batch *event.Batch) error {
		for field, value := range reflect.ValueOf(batch).Elem().Fields() {
			if !value.IsZero() && (value.Kind() != reflect.Slice || value.Len() > 0) {
				isReplayed[field.Name] = true
			}
		}
		return nil
	})))
	for field := range reflect.TypeFor[event.Batch]().Fields() {
		if !isReplayed[field.Name] {
			t.Errorf("Batch.%s was never replayed: generate it in package eventtest, store it and read it", field.Name)
		}
	}
}

func TestEveryRoleAndLossKindRoundTrips(t *testing.T) {
	writer, path := createWriter(t)
	now := startCopyGenerator(t, writer, false).now
	batch := event.Batch{Watermark: now}
	for i, role := range event.Roles() {
		batch.Calls = append(batch.Calls, event.Call{
			ID: event.CallID(i + 1), Thread: 1, Stack: 1, Function: "hipFunction", Role: role, Outcome: event.Succeeded, Start: now, End: now + 1,
		})
		switch role {
		case event.RoleAllocate, event.RoleFree:
			batch.Calls[i].Allocation = &event.Allocation{}
		case event.RoleCollective:
			batch.Calls[i].Collective = &event.Collective{}
		}
	}
	for _, kind := range event.LossKinds() {
		batch.Losses = append(batch.Losses, event.Loss{Time: now, Kind: kind, Count: 1})
	}
	testbed.RequireNoError(t, writer.Consume(&batch))
	testbed.RequireNoError(t, writer.Close())
	if actual := replayChecked(t, path); !reflect.DeepEqual(actual.Calls, batch.Calls) || !slices.Equal(actual.Losses, batch.Losses) {
		t.Errorf("Replay returned the calls %+v and the losses %+v, expected %+v and %+v", actual.Calls, actual.Losses, batch.Calls, batch.Losses)
	}
}

func TestEveryRoleIsInferredInForeignFiles(t *testing.T) {
	functions := map[event.Role]string{
		event.RoleCopy: "hipMemcpy", event.RoleFill: "hipMemset", event.RolePrefetch: "hipMemPrefetchAsync",
		event.RoleGraphLaunch: "hipGraphLaunch", event.RoleWait: "hipDeviceSynchronize", event.RoleAllocate: "hipMalloc",
		event.RoleFree: "hipFree", event.RoleCollective: "ncclAllReduce", event.RoleLaunch: "hipLaunchKernel",
	}
	for _, role := range event.Roles() {
		if actual := inferRole(functions[role]); actual != role {
			t.Errorf("inferRole(%q) = %q, expected %q: handle the role, and add one of its functions here", functions[role], actual, role)
		}
	}
}
