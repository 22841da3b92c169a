package transfer_test

import (
	"testing"
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/calls/callstest"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/transfer"
)

func sendRemap(f *callstest.Fixture, function string, endpoint probe.Endpoint) {
	record := f.BeginCall(0)
	*record.Memory() = probe.MemoryPayload{Start: endpoint, Size: 1 << transfer.GranuleBits}
	f.EndCall(function, &record)
}

func TestRegionCacheClassifiesEarlierCopyUntilRemap(t *testing.T) {
	f := callstest.NewFixture()
	endpoint := callstest.NewRuntimeEndpoint()
	keyBeforeMap := f.SendCopy("hipMemcpy", 0, endpoint, callstest.NewGPUEndpoint(callstest.MinorB))
	f.SendUpload(1, 0)
	sendRemap(f, "hipMemMap", endpoint)
	keyWhileMapped := f.SendCopy("hipMemcpy", 0, endpoint, callstest.NewGPUEndpoint(callstest.MinorB))
	sendRemap(f, "hipMemUnmap", endpoint)
	keyAfterUnmap := f.SendCopy("hipMemcpy", 0, endpoint, callstest.NewGPUEndpoint(callstest.MinorB))
	f.AdvanceTime(time.Second)
	for key, expected := range map[callstest.CallKey]event.End{
		keyBeforeMap:   {Memory: event.Host, MemoryEvidence: event.Inferred},
		keyWhileMapped: {Memory: event.Device, MemoryEvidence: event.Inferred},
		keyAfterUnmap:  {},
	} {
		if got := f.RequireCall(t, key); got.Src != expected || got.Machine.GPUMHz.Value != uint16(callstest.GPUB) {
			t.Errorf("copy %d is from %+v with %+v, expected %+v with its GPU's state", key, got.Src, got.Machine, expected)
		}
	}
}

func TestRegionCacheIsClearedAfterLoss(t *testing.T) {
	f := callstest.NewFixture()
	f.SendUpload(1, 0)
	f.LossCount++ // the lost record may be a hipMemMap
	key := f.SendCopy("hipMemcpy", 0, callstest.NewRuntimeEndpoint(), callstest.NewGPUEndpoint(callstest.MinorA))
	f.AdvanceTime(time.Second)
	if got := f.RequireCall(t, key); got.Src != (event.End{}) || got.Path != event.PathUnknown {
		t.Errorf("the copy after the loss is %+v, expected an unknown source and path", got)
	}
}

func TestDeclaredKindsAreUsedUntilOneIsFalse(t *testing.T) {
	f := callstest.NewFixture()
	sendDeclaredUpload := func(src probe.Endpoint) event.End {
		record := f.BeginCopy(0, src, callstest.NewGPUEndpoint(callstest.MinorA))
		record.Copy.DeclaredKind = 1
		key := f.EndCall("hipMemcpy", &record)
		f.AdvanceTime(time.Second)
		return f.RequireCall(t, key).Src
	}
	if got := sendDeclaredUpload(callstest.NewRuntimeEndpoint()); got != (event.End{Memory: event.Host,
		MemoryEvidence: event.ByClaim}) {
		t.Errorf("the source is %+v, expected host memory by declaration", got)
	}
	if got := sendDeclaredUpload(callstest.NewGPUEndpoint(callstest.MinorB)); got.GPU != event.Known(callstest.GPUB) {
		t.Errorf("a false declaration gives the source %+v, expected GPU B", got)
	}
	if got := sendDeclaredUpload(callstest.NewRuntimeEndpoint()); got != (event.End{}) {
		t.Errorf("after a false declaration, got the source %+v, expected an unknown one", got)
	}
}

func TestNodeNumberingSkipsUnopenedGPUs(t *testing.T) {
	f := callstest.NewFixture()
	f.OpenMinors, f.MappedMinors = []int{callstest.MinorB}, []int{callstest.MinorB}
	record := f.BeginCopy(0, callstest.NewHostEndpoint(), callstest.NewRuntimeEndpoint())
	f.SubmitHSACopy(&record, 1, 1, 0)
	key := f.EndCall("hipMemcpyAsync", &record)
	f.AdvanceTime(time.Second)
	if got := f.RequireCall(t, key).Dst; got.GPU != event.Known(callstest.GPUB) || got.GPUEvidence != event.ByAgent {
		t.Errorf("the destination is %+v, expected GPU B by agent", got)
	}
}

func TestMappingCacheRequiresEarlierAndLaterLookup(t *testing.T) {
	f := callstest.NewFixture()
	unresolvedEndpoint := probe.Endpoint{Address: callstest.NewGPUEndpoint(callstest.MinorB).Address}
	f.SendCopy("hipMemcpy", 0, callstest.NewHostEndpoint(), callstest.NewGPUEndpoint(callstest.MinorB))
	keyBetweenLookups := f.SendCopy("hipMemcpy", 0, callstest.NewHostEndpoint(), unresolvedEndpoint)
	f.SendCopy("hipMemcpy", 0, callstest.NewHostEndpoint(), callstest.NewGPUEndpoint(callstest.MinorB))
	keyAfterLookups := f.SendCopy("hipMemcpy", 0, callstest.NewHostEndpoint(), unresolvedEndpoint)
	f.AdvanceTime(time.Second)
	if got := f.RequireCall(t, keyBetweenLookups).Dst; got.GPU != event.Known(callstest.GPUB) || got.GPUEvidence != event.Inferred {
		t.Errorf("the destination is %+v, expected GPU B by inference", got)
	}
	if got := f.RequireCall(t, keyAfterLookups).Dst; got != (event.End{}) {
		t.Errorf("the destination is %+v, expected an unknown endpoint", got)
	}
}

func TestInferredRuntimeMappingHasMemoryOfSuccessfulLookup(t *testing.T) {
	for hipMajor, expected := range map[uint8]event.Memory{6: event.MemoryUnknown, 7: event.Host} {
		f := callstest.NewFixture()
		var keys []callstest.CallKey
		for _, src := range []probe.Endpoint{callstest.NewRuntimeEndpoint(), {Address: callstest.NewRuntimeEndpoint().Address}, callstest.NewRuntimeEndpoint()} {
			record := f.BeginCopy(0, src, callstest.NewGPUEndpoint(callstest.MinorA))
			record.HipMajor = hipMajor
			keys = append(keys, f.EndCall("hipMemcpy", &record))
		}
		f.AdvanceTime(time.Second)
		for i, key := range keys {
			if actual := f.RequireCall(t, key).Src.Memory; actual != expected {
				t.Errorf("the source of copy %d in HIP %d is %v, expected %v", i, hipMajor, actual, expected)
			}
		}
	}
}

// resolveGPU sends a copy to endpoint that has no evidence of its own, and returns the GPU that is inferred.
func resolveGPU(t *testing.T, f *callstest.Fixture, endpoint probe.Endpoint) event.Maybe[agents.ID] {
	t.Helper()
	key := f.SendCopy("hipMemcpy", 0, callstest.NewGPUEndpoint(callstest.MinorA), endpoint)
	f.AdvanceTime(time.Second)
	return f.RequireCall(t, key).Dst.GPU
}

// newGranuleEndpoint returns an endpoint in the granule with index, within one runtime mapping.
func newGranuleEndpoint(index uint64) probe.Endpoint {
	endpoint := callstest.NewRuntimeEndpoint()
	endpoint.Address += index << transfer.GranuleBits
	return endpoint
}

func TestVirtualMemoryGPUIsInferredFromCreation(t *testing.T) {
	const handle, secondDevice = 0x7000, 1<<32 | 1
	f := callstest.NewFixture()
	mapHandle := func() {
		record := f.BeginCall(0)
		*record.Memory() = probe.MemoryPayload{Start: newGranuleEndpoint(1), Size: 1 << transfer.GranuleBits, Handle: handle}
		f.EndCall("hipMemMap", &record)
	}
	record := f.BeginCall(0)
	*record.Memory() = probe.MemoryPayload{Handle: handle, Location: secondDevice}
	f.EndCall("hipMemCreate", &record)
	mapHandle()
	record.Memory().Start = newGranuleEndpoint(1)
	f.EndCall("hipMemSetAccess", &record)
	for _, node := range []uint16{2, 1} { // the second is for a later descriptor
		record.Memory().Agent.Kind, record.Memory().Agent.Node = probe.AgentGPU, node
		f.EndCall("hsa_amd_vmem_set_access", &record)
	}
	if got := resolveGPU(t, f, newGranuleEndpoint(1)); got != event.Known(callstest.GPUB) {
		t.Errorf("the inferred GPU is %+v, expected GPU B", got)
	}
	sendRemap(f, "hipMemUnmap", newGranuleEndpoint(1))
	*record.Memory() = probe.MemoryPayload{Handle: handle}
	f.EndCall("hipMemRelease", &record)
	mapHandle() // an imported handle at the same address
	if got := resolveGPU(t, f, newGranuleEndpoint(1)); got.Known {
		t.Errorf("after hipMemRelease, the inferred GPU is %+v, expected an unknown GPU", got)
	}
}

func TestRangeGPUIsInferredUntilRangeHasTwoGPUs(t *testing.T) {
	f := callstest.NewFixture()
	uploadPageable := func(dst probe.Endpoint, node uint16) {
		record := f.BeginCopy(0, callstest.NewHostEndpoint(), dst)
		stagedRecord := record
		stagedRecord.Copy.Src = callstest.MoveEndpoint(callstest.NewRuntimeEndpoint(), 0x40_2000_0000)
		f.SubmitHSACopy(&stagedRecord, node, uint64(node), 0)
		f.EndCall("hipMemcpy", &record)
	}
	uploadPageable(newGranuleEndpoint(0), 2)
	if got := resolveGPU(t, f, newGranuleEndpoint(5)); got != event.Known(callstest.GPUB) {
		t.Errorf("the inferred GPU is %+v, expected GPU B", got)
	}
	uploadPageable(newGranuleEndpoint(1), 1)
	if firstGranuleGPU, otherGranuleGPU := resolveGPU(t, f, newGranuleEndpoint(0)),
		resolveGPU(t, f, newGranuleEndpoint(5)); firstGranuleGPU != event.Known(callstest.GPUB) || otherGranuleGPU.Known {
		t.Errorf("got the GPUs %+v and %+v, expected GPU B and an unknown one", firstGranuleGPU, otherGranuleGPU)
	}
}

func TestReservedRangeIsNotAssignedToImportersGPU(t *testing.T) {
	for _, openMinors := range [][]int{{callstest.MinorB}, {callstest.MinorA, callstest.MinorB}} {
		f := callstest.NewFixture()
		f.OpenMinors, f.MappedMinors = openMinors, []int{callstest.MinorB}
		record := f.BeginCopy(0, callstest.NewHostEndpoint(), callstest.NewReservedEndpoint())
		stagedRecord := record
		stagedRecord.Copy.Src = callstest.NewRuntimeEndpoint()
		f.SubmitHSACopy(&stagedRecord, uint16(len(openMinors)), 1, 0)
		keys := []callstest.CallKey{f.EndCall("hipMemcpy", &record),
			f.SendCopy("hipMemcpy", 0, callstest.NewGPUEndpoint(callstest.MinorB), callstest.NewReservedEndpoint())}
		f.AdvanceTime(time.Second)
		for _, key := range keys {
			if got := f.RequireCall(t, key).Dst; got.Memory != event.Device || got.GPU.Known {
				t.Errorf("with the render nodes %v open, copy %d is to %+v, expected an unknown GPU", openMinors, key, got)
			}
		}
	}
}

func TestReservedRangeCreatedByProcessIsOnItsOnlyGPU(t *testing.T) {
	const handle, firstDevice = 0x7000, transfer.LocationTypeDevice
	f := callstest.NewFixture()
	f.HIPMajor, f.OpenMinors, f.MappedMinors = 7, []int{callstest.MinorB}, []int{callstest.MinorB}
	record := f.BeginCall(0)
	*record.Memory() = probe.MemoryPayload{Handle: handle, Location: firstDevice}
	f.EndCall("hipMemCreate", &record)
	*record.Memory() = probe.MemoryPayload{Start: callstest.NewReservedEndpoint(), Size: 1 << transfer.GranuleBits, Handle: handle}
	f.EndCall("hipMemMap", &record)
	key := f.SendCopy("hipMemcpy", 0, callstest.NewHostEndpoint(), callstest.NewReservedEndpoint())
	f.AdvanceTime(time.Second)
	if got := f.RequireCall(t, key).Dst; got.GPU != event.Known(callstest.GPUB) {
		t.Errorf("the destination is %+v, expected GPU %d", got, callstest.GPUB)
	}
}

func TestSDMARingsDoNotMakeFirstGPUUsed(t *testing.T) {
	for _, c := range []struct {
		name        string
		hipMajor    uint8
		mappedMinor int
		isCopiedTo  bool
		expected    event.Maybe[agents.ID]
	}{
		{"mappings that may be rings", 7, callstest.MinorA, false, event.Maybe[agents.ID]{}},
		{"a copy to the first GPU", 7, callstest.MinorA, true, event.Known(callstest.GPUA)},
		{"mappings of another GPU", 7, callstest.MinorB, false, event.Known(callstest.GPUB)},
		{"a release without such rings", 6, callstest.MinorA, false, event.Known(callstest.GPUA)},
	} {
		f := callstest.NewFixture()
		f.HIPMajor, f.MappedMinors = c.hipMajor, []int{c.mappedMinor}
		if c.isCopiedTo {
			f.SendCopy("hipMemcpy", 0, callstest.NewHostEndpoint(), callstest.NewGPUEndpoint(callstest.MinorA))
		}
		key := f.SendCopy("hipMemcpyToSymbol", 0, callstest.NewHostEndpoint(),
			probe.Endpoint{Address: 0x1000, Declared: probe.DeclaredHandle})
		f.AdvanceTime(time.Second)
		if got := f.RequireCall(t, key).Dst.GPU; got != c.expected {
			t.Errorf("with %s, a symbol is on the GPU %+v, expected %+v", c.name, got, c.expected)
		}
	}
}
