package calls_test

import (
	"slices"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/calls/callstest"
	"github.com/roctap/roctap/internal/probe"
)

const hipErrorOutOfMemory = 2

func newAddressPayload(address, size uint64) probe.MemoryPayload {
	return probe.MemoryPayload{Start: probe.Endpoint{Address: address}, Size: size}
}

// endMemoryCall sends record as a call of function with payload, and returns the last call that has been emitted.
func endMemoryCall(f *callstest.Fixture, function string, record probe.Call, payload probe.MemoryPayload) event.Call {
	*record.Memory() = payload
	f.EndCall(function, &record)
	return f.Output.Calls[len(f.Output.Calls)-1]
}

func sendMemoryCall(f *callstest.Fixture, function string, payload probe.MemoryPayload) event.Call {
	return endMemoryCall(f, function, f.BeginCall(callstest.StreamA), payload)
}

// getInUseBytes returns the InUseBytes of a failed allocation that follows allocationLossCount losses.
func getInUseBytes(f *callstest.Fixture, allocationLossCount uint32) event.Maybe[uint64] {
	record := f.BeginCall(0)
	record.Status = hipErrorOutOfMemory
	return endMemoryCall(f, "hipMalloc", record, probe.MemoryPayload{Size: 1 << 40, AllocationLossCount: allocationLossCount}).Allocation.InUseBytes
}

func hasUnrecordedFreeNotice(f *callstest.Fixture) bool {
	return slices.ContainsFunc(f.Output.Notices, func(notice event.Notice) bool { return notice.Kind == event.NoticeUnrecordedFrees })
}

func TestFreeNamesItsAllocatorWhenAddressIsReusedBeforeItReturns(t *testing.T) {
	const address = 0x7000
	for _, isFirstAllocationRecorded := range []bool{true, false} {
		f := callstest.NewFixture()
		var firstAllocation event.Call
		if isFirstAllocationRecorded {
			firstAllocation = sendMemoryCall(f, "hipMalloc", newAddressPayload(address, 100))
		}
		slowFree, slowThread := f.BeginCall(0), f.Thread
		f.Thread = f.Process.NewThread()
		secondAllocation := sendMemoryCall(f, "hipMalloc", newAddressPayload(address, 20))
		secondFree := sendMemoryCall(f, "hipFree", newAddressPayload(address, 0))
		sendMemoryCall(f, "hipMalloc", newAddressPayload(address, 3))
		f.Thread = slowThread
		firstFree := endMemoryCall(f, "hipFree", slowFree, newAddressPayload(address, 0))

		actual, expected := [2]event.CallID{firstFree.Allocation.Allocator, secondFree.Allocation.Allocator}, [2]event.CallID{firstAllocation.ID, secondAllocation.ID}
		if actual != expected || firstFree.Bytes != firstAllocation.Bytes {
			t.Errorf("the frees have the allocators %v and the first has %v bytes, expected %v and %v", actual, firstFree.Bytes, expected, firstAllocation.Bytes)
		}
		if inUseBytes := getInUseBytes(f, 0); inUseBytes != event.Known[uint64](3) {
			t.Errorf("InUseBytes is %v, expected 3", inUseBytes)
		}
		if f.Dispatcher.Close(f.Now); hasUnrecordedFreeNotice(f) {
			t.Errorf("the notices are %+v, expected none", f.Output.Notices)
		}
	}
}

func TestAddressReuseWithoutFreeIsReported(t *testing.T) {
	f := callstest.NewFixture()
	sendMemoryCall(f, "hipMalloc", newAddressPayload(0x7000, 100))
	sendMemoryCall(f, "hipMalloc", newAddressPayload(0x7000, 20))
	if f.AdvanceTime(200 * time.Millisecond); !hasUnrecordedFreeNotice(f) {
		t.Errorf("the notices are %+v, expected one about an unrecorded free", f.Output.Notices)
	}
}

func TestInUseBytesIsUnknownAfterLostAllocationRecord(t *testing.T) {
	f := callstest.NewFixture()
	sendMemoryCall(f, "hipMalloc", newAddressPayload(0x7000, 100))
	f.LossCount++ // of a copy
	if inUseBytes := getInUseBytes(f, 0); inUseBytes != event.Known[uint64](100) {
		t.Errorf("after a lost copy, InUseBytes is %v, expected 100", inUseBytes)
	}
	if inUseBytes := getInUseBytes(f, 1); inUseBytes.Known {
		t.Errorf("after a lost allocation or free, InUseBytes is %v, expected unknown", inUseBytes)
	}
}

func TestCapturedCallsNeitherAllocateNorFree(t *testing.T) {
	f := callstest.NewFixture()
	sendMemoryCall(f, "hipMallocAsync", newAddressPayload(0x7000, 100))
	f.SendCall("hipStreamBeginCapture", callstest.StreamA, 0)
	sendMemoryCall(f, "hipMallocAsync", newAddressPayload(0x8000, 20))
	sendMemoryCall(f, "hipFreeAsync", newAddressPayload(0x7000, 0))
	sendMemoryCall(f, "hipMalloc", newAddressPayload(0x9000, 3)) // it has no stream
	if inUseBytes := getInUseBytes(f, 0); inUseBytes != event.Known[uint64](103) {
		t.Errorf("InUseBytes is %v, expected 103", inUseBytes)
	}
}

func TestUnmapFreesEveryReleasedHandleInItsRange(t *testing.T) {
	const start, chunkSize = 1 << 30, 2 << 20
	f := callstest.NewFixture()
	var expectedAllocators, actualAllocators []event.CallID
	for handle := uint64(1); handle <= 2; handle++ { // chunk 0 was mapped before the attach
		expectedAllocators = append(expectedAllocators, sendMemoryCall(f, "hipMemCreate", probe.MemoryPayload{Handle: handle, Size: chunkSize}).ID)
		mapping := newAddressPayload(start+handle*chunkSize, chunkSize)
		mapping.Handle = handle
		sendMemoryCall(f, "hipMemMap", mapping)
		sendMemoryCall(f, "hipMemRelease", probe.MemoryPayload{Handle: handle})
	}
	sendMemoryCall(f, "hipMemUnmap", newAddressPayload(start, 3*chunkSize))
	for _, call := range f.Output.Calls {
		if call.Function == "hipMemUnmap" {
			actualAllocators = append(actualAllocators, call.Allocation.Allocator)
		}
	}
	if !slices.Equal(actualAllocators, expectedAllocators) {
		t.Errorf("hipMemUnmap frees the allocations %v, expected %v", actualAllocators, expectedAllocators)
	}
}

func TestTruncatedStackIsCountedOnlyIfCallIsEmitted(t *testing.T) {
	for hasHIPFrame, expectedCount := range map[bool]int{false: 1, true: 0} {
		f := callstest.NewFixture()
		f.HasHIPFrame, f.IsStackTruncated = hasHIPFrame, true
		record := f.BeginCall(0)
		*record.Memory() = newAddressPayload(0x7000, 100)
		f.EndCall("hsa_amd_memory_pool_allocate", &record)
		if truncatedCount := f.Dispatcher.TruncatedStackCount(); len(f.Output.Calls) != expectedCount || truncatedCount != uint64(expectedCount) {
			t.Errorf("an HSA allocation with hasHIPFrame %t gave %d calls and %d truncated stacks, expected %d of each",
				hasHIPFrame, len(f.Output.Calls), truncatedCount, expectedCount)
		}
	}
}
