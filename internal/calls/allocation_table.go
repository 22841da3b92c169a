package calls

import (
	"os"
	"slices"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
)

const (
	maxLiveAllocations     = 1 << 20
	maxReplacedAllocations = 1 << 12
)

// liveAllocation is a recorded allocation that has not been freed.
type liveAllocation struct {
	allocator  event.CallID
	kind       event.AllocationKind
	address    uint64
	size       event.Maybe[uint64]
	gpu        event.Maybe[agents.ID]
	returnTime event.Time
	// replaceTime is when a later allocation returned the same address, or zero.
	replaceTime event.Time
	// The references to the memory. Only virtual memory has more than one.
	handleCount, mappingCount int
}

func isOnDevice(kind event.AllocationKind) bool {
	return kind == event.DeviceAllocation || kind == event.PoolAllocation || kind == event.VirtualAllocation
}

// virtualMapping is a range that hipMemMap has mapped.
type virtualMapping struct {
	size       uint64
	allocation *liveAllocation
}

// allocationTable holds the live allocations of one process. The zero value is empty.
type allocationTable struct {
	byAddress map[uint64]*liveAllocation
	// replacedAllocations has the allocations whose address has been reused, oldest first. A free releases the address before it
	// returns, so its record can follow that of another thread's allocation.
	replacedAllocations []*liveAllocation
	mappings            map[uint64]virtualMapping // by start address

	deviceBytes      uint64 // the total size of the device memory in byAddress
	unknownSizeCount int    // the number of device allocations that deviceBytes omits
	mayHaveLostFree  bool
	lossCount        uint32 // in the latest record
}

// addAllocation adds allocation, and reports whether the table had room for it.
func (t *allocationTable) addAllocation(allocation *liveAllocation) bool {
	if previousAllocation := t.byAddress[allocation.address]; previousAllocation != nil {
		previousAllocation.replaceTime = allocation.returnTime
		t.replacedAllocations = append(t.replacedAllocations, previousAllocation)
		t.updateTotals(previousAllocation, -1)
	} else if len(t.byAddress) == maxLiveAllocations {
		return false
	} else if t.byAddress == nil {
		t.byAddress, t.mappings = map[uint64]*liveAllocation{}, map[uint64]virtualMapping{}
	}
	t.byAddress[allocation.address] = allocation
	t.updateTotals(allocation, 1)
	return true
}

// updateTotals includes allocation in the totals if sign is 1, and excludes it if sign is -1.
func (t *allocationTable) updateTotals(allocation *liveAllocation, sign int) {
	switch {
	case !isOnDevice(allocation.kind):
	case allocation.size.Known:
		t.deviceBytes += uint64(sign) * allocation.size.Value
	default:
		t.unknownSizeCount += sign
	}
}

// findAllocation returns the allocation that was at address when a call began at start, or nil.
func (t *allocationTable) findAllocation(address uint64, start event.Time) *liveAllocation {
	if allocation := t.byAddress[address]; allocation != nil && allocation.returnTime <= start {
		return allocation
	}
	for _, allocation := range slices.Backward(t.replacedAllocations) {
		if allocation.address == address && allocation.returnTime <= start && start <= allocation.replaceTime {
			return allocation
		}
	}
	return nil
}

// removeIfUnreferenced removes allocation if it has no handle and no mapping, and reports whether it did.
func (t *allocationTable) removeIfUnreferenced(allocation *liveAllocation) bool {
	if allocation.handleCount > 0 || allocation.mappingCount > 0 {
		return false
	}
	if allocation.replaceTime == 0 {
		delete(t.byAddress, allocation.address)
		t.updateTotals(allocation, -1)
	} else if index := slices.Index(t.replacedAllocations, allocation); index >= 0 {
		t.replacedAllocations = slices.Delete(t.replacedAllocations, index, index+1)
	}
	return true
}

// expireReplaced removes the allocations that were replaced before startWatermark, and the oldest ones above the limit.
// Their frees were not recorded. It reports whether it removed any.
func (t *allocationTable) expireReplaced(startWatermark event.Time) (hasExpired bool) {
	for len(t.replacedAllocations) > 0 && (t.replacedAllocations[0].replaceTime < startWatermark || len(t.replacedAllocations) > maxReplacedAllocations) {
		t.replacedAllocations, hasExpired = t.replacedAllocations[1:], true
	}
	return hasExpired
}

// addMapping adds a reference to allocation, for its mapping of size bytes at start.
func (t *allocationTable) addMapping(start, size uint64, allocation *liveAllocation) {
	if len(t.mappings) < maxLiveAllocations {
		t.mappings[start] = virtualMapping{size, allocation}
		allocation.mappingCount++
	}
}

// removeMappings removes the mappings within size bytes from start. It returns the allocations that this frees, and
// whether the range had any mapping.
func (t *allocationTable) removeMappings(start, size uint64) (freedAllocations []*liveAllocation, hadMapping bool) {
	for offset := uint64(0); offset < size && len(t.mappings) > 0; {
		mapping, isFound := t.mappings[start+offset]
		if isFound {
			delete(t.mappings, start+offset)
			if mapping.allocation.mappingCount--; t.removeIfUnreferenced(mapping.allocation) {
				freedAllocations = append(freedAllocations, mapping.allocation)
			}
		}
		offset, hadMapping = offset+max(mapping.size, uint64(os.Getpagesize())), hadMapping || isFound
	}
	return freedAllocations, hadMapping
}

// updateLossCount takes lossCount from each record, in order to detect the loss of a free.
func (t *allocationTable) updateLossCount(lossCount uint32) {
	if isLaterCount(lossCount, t.lossCount) || len(t.byAddress) == 0 {
		t.mayHaveLostFree, t.lossCount = len(t.byAddress) > 0, lossCount
	}
}

// getDeviceBytes returns the total size of the live allocations of device memory.
func (t *allocationTable) getDeviceBytes() event.Maybe[uint64] {
	if t.mayHaveLostFree || t.unknownSizeCount > 0 {
		return event.Maybe[uint64]{}
	}
	return event.Known(t.deviceBytes)
}

// isLaterCount reports whether the wrapping counter value currentCount is later than previousCount.
func isLaterCount(currentCount, previousCount uint32) bool {
	return int32(currentCount-previousCount) > 0
}
