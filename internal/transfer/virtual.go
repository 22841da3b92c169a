package transfer

import (
	"math"

	"github.com/roctap/roctap/internal/probe"
)

// memoryLocation is a hipMemLocation. It has HIP's device index, which depends on the process's environment.
type memoryLocation uint64

const (
	locationTypeDevice          = 1
	locationTypeHostNUMACurrent = 4 // the last of the host's types, which follow the device's

	// currentDevice is the location of a handle whose GPU no argument names.
	currentDevice memoryLocation = math.MaxUint32<<32 | locationTypeDevice
)

func (l memoryLocation) isHost() bool {
	return locationTypeDevice < uint32(l) && uint32(l) <= locationTypeHostNUMACurrent
}

// virtualMemory tracks the calls that back reserved addresses with memory. They identify its GPU, which the mapping
// does not. The zero value is empty.
type virtualMemory struct {
	handles map[uint64]memoryLocation
	ranges  intervalMap[memoryLocation]
	nodes   map[memoryLocation]uint16
}

// accessGrant is a call of hipMemSetAccess. HIP forwards it to HSA immediately, with an agent in place of the location.
type accessGrant struct {
	address  uint64
	location memoryLocation
}

// addHandle records that hipMemCreate created handle at location. From HIP 7.1.0, which hipMajor does not distinguish
// from 7.0, the location's id is ignored.
func (v *virtualMemory) addHandle(handle uint64, location memoryLocation, hipMajor uint8) {
	if hipMajor >= 7 && !location.isHost() {
		location = currentDevice
	}
	if v.handles == nil || len(v.handles) == maxRegions {
		v.handles = map[uint64]memoryLocation{}
	}
	v.handles[handle] = location
}

// remapRange maps the range of size bytes at start to the location of handle, or removes the range if handle is
// unknown.
func (v *virtualMemory) remapRange(start, bytes, handle uint64) {
	if location, isFound := v.handles[handle]; isFound {
		v.ranges.replaceRange(start, start+bytes, location)
	} else {
		v.ranges.removeRange(start, start+bytes)
	}
}

// resolveGrant maps the location of grant to the agent in access, the hsa_amd_vmem_set_access call that followed it.
func (v *virtualMemory) resolveGrant(grant accessGrant, access *probe.MemoryPayload) {
	agent := access.Agent
	if grant.address == 0 || grant.address != access.Start.Address || agent.Kind != probe.AgentGPU {
		return
	}
	if v.nodes == nil || len(v.nodes) == maxRegions {
		v.nodes = map[memoryLocation]uint16{}
	}
	v.nodes[grant.location] = agent.Node
}

// lookupNode returns the node of the GPU that owns the memory at address, or zero.
func (v *virtualMemory) lookupNode(address uint64) uint16 {
	if mappedRange := v.ranges.findInterval(address); mappedRange != nil {
		return v.nodes[mappedRange.value]
	}
	return 0
}

// isCreatedAt reports whether address has memory that the process is known to have created, and not imported.
func (v *virtualMemory) isCreatedAt(address uint64) bool {
	return v.ranges.findInterval(address) != nil
}

// isHostLocatedAt reports whether address has memory that was created with a host location. That is VRAM in
// ROCm 7.1 and 7.2, and host memory in later releases, with the same mapping in both.
func (v *virtualMemory) isHostLocatedAt(address uint64) bool {
	mappedRange := v.ranges.findInterval(address)
	return mappedRange != nil && mappedRange.value.isHost()
}
