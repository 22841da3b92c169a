package transfer_test

import (
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/calls/callstest"
	"github.com/roctap/roctap/internal/probe"
)

// newAnonymousEndpoint returns an endpoint at offset in an anonymous mapping that has no madvise flags.
func newAnonymousEndpoint(offset uint64) probe.Endpoint {
	endpoint := callstest.NewHostEndpoint()
	endpoint.Mapping.Backing = probe.BackingAnonymous
	endpoint.Address += offset
	return endpoint
}

// uploadThroughHSA calls function with src, for which HSA is given hsaSrc, and returns the resulting call.
func uploadThroughHSA(t *testing.T, f *callstest.Fixture, function string, src, hsaSrc probe.Endpoint) event.Call {
	t.Helper()
	record := f.BeginCopy(0, src, callstest.NewGPUEndpoint(callstest.MinorA))
	child := record
	child.Copy.Src = hsaSrc
	f.SubmitHSACopy(&child, 1, uint64(f.Now), 0)
	key := f.EndCall(function, &record)
	f.AdvanceTime(time.Second)
	return f.RequireCall(t, key)
}

// uploadWithoutHSA returns the kind of memory that src is given in a copy that makes no HSA call.
func uploadWithoutHSA(t *testing.T, f *callstest.Fixture, src probe.Endpoint) event.Memory {
	t.Helper()
	key := f.SendCopy("hipMemcpy", 0, src, callstest.NewGPUEndpoint(callstest.MinorA))
	f.AdvanceTime(time.Second)
	return f.RequireCall(t, key).Src.Memory
}

func TestPinningRequiresLinearCopyInPlace(t *testing.T) {
	anonymousEndpoint, advisedEndpoint := newAnonymousEndpoint(0), callstest.NewRuntimeEndpoint()
	advisedEndpoint.Mapping.Backing = probe.BackingAnonymous
	for _, c := range []struct {
		name        string
		hipMajor    uint8
		function    string
		src, hsaSrc probe.Endpoint
		memory      event.Memory
		path        event.Path
	}{
		{"in place", 7, "hipMemcpy", anonymousEndpoint, anonymousEndpoint, event.Pinned, event.Engine},
		{"a named file", 7, "hipMemcpy", callstest.NewHostEndpoint(), callstest.NewHostEndpoint(), event.Host, event.Engine},
		{"a rectangle, whose unlock may follow", 7, "hipMemcpy2DAsync", advisedEndpoint, advisedEndpoint, event.Host, event.Engine},
		{"huge pages, which XNACK passes in place", 5, "hipMemcpy", advisedEndpoint, advisedEndpoint, event.Host, event.Engine},
		{"a staging buffer in the same mapping", 7, "hipMemcpy", anonymousEndpoint, newAnonymousEndpoint(callstest.CopyBytes),
			event.Pageable, event.Staged},
		{"a rectangle at an offset", 7, "hipMemcpy3D", anonymousEndpoint, newAnonymousEndpoint(callstest.CopyBytes), event.Host,
			event.Engine},
	} {
		f := callstest.NewFixture()
		f.HIPMajor = c.hipMajor
		if got := uploadThroughHSA(t, f, c.function, c.src, c.hsaSrc); got.Src.Memory != c.memory || got.Path != c.path {
			t.Errorf("%s: the source memory and the path are %s and %q, expected %s and %q", c.name, got.Src.Memory, got.Path, c.memory, c.path)
		}
	}
}

func TestPinnedRangesAreClearedAfterLoss(t *testing.T) {
	f := callstest.NewFixture()
	f.HIPMajor = 7
	uploadThroughHSA(t, f, "hipMemcpy", newAnonymousEndpoint(0), newAnonymousEndpoint(0))
	if got := uploadWithoutHSA(t, f, newAnonymousEndpoint(0)); got != event.Pinned {
		t.Errorf("before the loss, the source memory is %s, expected pinned memory", got)
	}
	f.LossCount++ // the lost record may be a free
	if got := uploadWithoutHSA(t, f, newAnonymousEndpoint(0)); got != event.Host {
		t.Errorf("after the loss, the source memory is %s, expected host memory", got)
	}
}

// HIP 7.2 unlocks the pageable memory of a blit kernel during a later call.
func TestDeferredUnlockProvesNeitherPinningNorCompletion(t *testing.T) {
	src := newAnonymousEndpoint(0)
	for _, c := range []struct {
		name            string
		hsaStatus       int32
		unlockedAddress uint64
		expected        event.Memory
	}{
		{"HSA rejects the copy", 4097, src.Address, event.Pageable},
		{"the unlock is of the next page", 0, src.Address + callstest.CopyBytes, event.Host},
	} {
		f := callstest.NewFixture()
		f.HIPMajor = 7
		record := f.BeginCopy(callstest.StreamA, src, callstest.NewGPUEndpoint(callstest.MinorA))
		child := f.BeginCall(callstest.StreamA)
		child.ParentStart, child.Copy, child.Copy.Submission.Signal, child.Status = record.Start, record.Copy, 1, c.hsaStatus
		f.EndCall("hsa_amd_memory_async_copy", &child)
		unlock := f.BeginCall(callstest.StreamA)
		unlock.ParentStart, unlock.Memory().Start.Address = record.Start, c.unlockedAddress
		f.EndCall("hsa_amd_memory_unlock", &unlock)
		key := f.EndCall("hipMemcpyAsync", &record)
		f.AdvanceTime(time.Second)
		if got := f.RequireCall(t, key); got.Src.Memory != c.expected || got.Transfer.Timing != event.TimingUnknown {
			t.Errorf("if %s, the source memory and the transfer are %s and %+v, expected %s and no transfer", c.name, got.Src.Memory, got.Transfer, c.expected)
		}
	}
}
