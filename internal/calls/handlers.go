package calls

import (
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/rocm"
)

type handler func(*Dispatcher, *invocation)

// payloadHandlers is the functions that read one kind of payload.
type payloadHandlers struct {
	// describePayload sets the fields of call that come from the payload of record. It is nil if there are none.
	describePayload func(record *probe.Call, call *event.Call)
	effects         map[rocm.Effect]handler
}

// newRoleHandlers returns the handler of each role. It emits the events for a call.
func newRoleHandlers() map[event.Role]handler {
	return map[event.Role]handler{
		event.RoleCopy:        (*Dispatcher).handleCopy,
		event.RoleFill:        (*Dispatcher).handleStreamOperation,
		event.RolePrefetch:    (*Dispatcher).handleStreamOperation,
		event.RoleGraphLaunch: (*Dispatcher).handleGraphLaunch,
		event.RoleWait:        (*Dispatcher).handleWait,
		event.RoleCollective:  (*Dispatcher).handleCollective,
		event.RoleAllocate:    (*Dispatcher).handleAllocation,
		event.RoleFree:        (*Dispatcher).handleFree,
		event.RoleLaunch:      (*Dispatcher).handleDoorbellStore,
	}
}

// newPayloadHandlers returns the handlers of each kind of payload. An effect is listed under the kind that it reads,
// so that no handler gets a record with another kind.
func newPayloadHandlers() map[probe.PayloadKind]payloadHandlers {
	return map[probe.PayloadKind]payloadHandlers{
		probe.PayloadNone: {effects: map[rocm.Effect]handler{
			rocm.WaitsForStream: (*Dispatcher).applyStreamWait,
			rocm.WaitsForDevice: (*Dispatcher).applyDeviceWait,
			rocm.BeginsCapture:  (*Dispatcher).beginCapture,
			rocm.EndsCapture:    (*Dispatcher).endCapture,
			rocm.DestroysStream: (*Dispatcher).destroyStream,
			rocm.ResetsDevice:   (*Dispatcher).resetDevice,
		}},
		probe.PayloadCopy: {describePayload: describeCopy},
		probe.PayloadCollective: {describePayload: describeCollective, effects: map[rocm.Effect]handler{
			rocm.CreatesCommunicators: (*Dispatcher).createCommunicator,
		}},
		probe.PayloadEvent: {effects: map[rocm.Effect]handler{
			rocm.WaitsForEvent:     (*Dispatcher).applyEventWait,
			rocm.RecordsEvent:      (*Dispatcher).recordEvent,
			rocm.InvalidatesEvents: (*Dispatcher).invalidateEvents,
			rocm.MakesStreamWait:   (*Dispatcher).propagateCapture,
		}},
		probe.PayloadMemory: {effects: map[rocm.Effect]handler{
			rocm.CreatesHandle:   (*Dispatcher).createHandle,
			rocm.ReleasesHandle:  (*Dispatcher).releaseHandle,
			rocm.GrantsLocation:  (*Dispatcher).grantLocation,
			rocm.GrantsAgent:     (*Dispatcher).grantAgent,
			rocm.RetainsHandle:   (*Dispatcher).addReference,
			rocm.MapsMemory:      (*Dispatcher).mapMemory,
			rocm.UnmapsMemory:    (*Dispatcher).unmapMemory,
			rocm.AllocatesPinned: (*Dispatcher).allocatePinned,
			rocm.FreesMemory:     (*Dispatcher).freeMemory,
			rocm.UnpinsMemory:    (*Dispatcher).unpinMemory,
		}},
		probe.PayloadDoorbell: {}, // only the handler of its role reads it
		probe.PayloadRange: {effects: map[rocm.Effect]handler{
			rocm.PushesRange: (*Dispatcher).pushRange,
			rocm.PopsRange:   (*Dispatcher).popRange,
			rocm.StartsRange: (*Dispatcher).startRange,
			rocm.StopsRange:  (*Dispatcher).stopRange,
			rocm.AddsMark:    (*Dispatcher).addMark,
		}},
	}
}

// tracedFunction is a function with its handlers, which are looked up once.
type tracedFunction struct {
	rocm.Function
	applyEffect     handler                        // nil if the function has no effect
	countCall       func(*groupState, *probe.Call) // nil if all of its probes are permanent
	handleRole      handler                        // nil if it has no role
	describePayload func(*probe.Call, *event.Call)
	hasSizeArgument bool
}

func bindHandlers(functions []rocm.Function) []tracedFunction {
	handlersByRole, handlersByPayload := newRoleHandlers(), newPayloadHandlers()
	tracedFunctions := make([]tracedFunction, len(functions))
	for i, function := range functions {
		payload := handlersByPayload[function.PayloadKind()]
		tracedFunctions[i] = tracedFunction{
			Function: function, applyEffect: payload.effects[function.Effect], handleRole: handlersByRole[function.Role],
			describePayload: payload.describePayload, hasSizeArgument: function.HasSizeArgument(),
		}
		if function.IsSubmission() {
			tracedFunctions[i].countCall = (*groupState).countSubmission
		} else if function.EntryGroup() == probe.GroupEvents {
			tracedFunctions[i].countCall = (*groupState).countEventCall
		}
	}
	return tracedFunctions
}
