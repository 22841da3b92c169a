package rocm

import (
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

// listAllocationFunctions returns the rows of the functions that allocate and free memory. An allocation with no size
// parameter, whose pitch or layout HIP chooses, has the size that HIP requests from HSA.
func listAllocationFunctions() []Function {
	const device, pinned, pool, virtual = event.DeviceAllocation, event.PinnedAllocation, event.PoolAllocation, event.VirtualAllocation
	return []Function{
		newAllocation("hipMalloc", device, outputAddress, memorySize),
		newAllocation("hipExtMallocWithFlags", device, outputAddress, memorySize),
		newAllocation("hipMallocPitch", device, outputAddress),
		newAllocation("hipMemAllocPitch", device, outputAddress),
		newAllocation("hipMalloc3D", device, outputAddress), // the first field of a hipPitchedPtr
		newAllocation("hipMallocManaged", event.ManagedAllocation, outputAddress, memorySize),
		newFree("hipFree", memoryAddress),

		newAllocation("hipMallocArray", device, outputHandle),
		newAllocation("hipMalloc3DArray", device, outputHandle),
		newAllocation("hipArrayCreate", device, outputHandle),
		newAllocation("hipArray3DCreate", device, outputHandle),
		newAllocation("hipMallocMipmappedArray", device, outputHandle),
		newAllocation("hipMipmappedArrayCreate", device, outputHandle),
		newFree("hipFreeArray", memoryHandle),
		newFree("hipArrayDestroy", memoryHandle),
		newFree("hipFreeMipmappedArray", memoryHandle),
		newFree("hipMipmappedArrayDestroy", memoryHandle),

		newAllocation("hipHostMalloc", pinned, outputAddress, memorySize).withEffect(AllocatesPinned),
		newAllocation("hipHostAlloc", pinned, outputAddress, memorySize).withEffect(AllocatesPinned),
		newAllocation("hipMallocHost", pinned, outputAddress, memorySize).withEffect(AllocatesPinned),
		newAllocation("hipMemAllocHost", pinned, outputAddress, memorySize).withEffect(AllocatesPinned),
		newFree("hipHostFree", memoryAddress),
		newFree("hipFreeHost", memoryAddress),

		newAllocation("hipMallocAsync", pool, outputAddress, memorySize, stream),
		newAllocation("hipMallocFromPoolAsync", pool, outputAddress, memorySize, skip, stream),
		{Name: "hipFreeAsync", Role: event.RoleFree, AllocationKind: pool, parameters: []parameter{memoryAddress, stream}},

		// HIP 5.2 has the location at offset 4, but its HSA lacks the call that would map a location to a GPU.
		newAllocation("hipMemCreate", virtual, outputHandle, memorySize, locationAt(8)).withEffect(CreatesHandle),
		newStateCall("hipMemRetainAllocationHandle", RetainsHandle, outputHandle),
		newStateCall("hipMemMap", MapsMemory, memoryAddress, memorySize, skip, memoryHandle),
		newFree("hipMemUnmap", memoryAddress, memorySize).withEffect(UnmapsMemory),
		newFree("hipMemRelease", memoryHandle).withEffect(ReleasesHandle),

		newStateCall("hipDeviceReset", ResetsDevice),

		// The owner of the pool determines whether the memory is pinned. HSA's frees have no exit probe: see [Function.HasExit].
		newAllocation("hsa_amd_memory_pool_allocate", "", memoryPool, memorySize, skip, outputAddress).withEffect(AllocatesPinned),
		newAllocation("hsa_memory_allocate", "", memoryPool, memorySize, outputAddress),
		newAllocation("hsa_amd_vmem_handle_create", virtual, memoryPool, memorySize, skip, skip, outputHandle),
		newFree("hsa_amd_memory_pool_free", memoryAddress).withEffect(FreesMemory),
		newFree("hsa_memory_free", memoryAddress),
		newFree("hsa_amd_vmem_handle_release", memoryHandle),
	}
}

func newAllocation(name string, kind event.AllocationKind, parameters ...parameter) Function {
	return Function{Name: name, Role: event.RoleAllocate, AllocationKind: kind, parameters: parameters}
}

func newFree(name string, parameters ...parameter) Function {
	return Function{Name: name, Role: event.RoleFree, parameters: parameters}
}

func (f Function) withEffect(effect Effect) Function {
	f.Effect = effect
	return f
}

// memoryPool is an hsa_amd_memory_pool_t or an hsa_region_t. The runtime's object has its owner's hsa_agent_t after a
// vtable pointer, a check word and flags. BPF verifies the agent's own check word.
func memoryPool(p *prototype) {
	p.setMemoryOperand(&p.site.Memory.Agent, offsetOperand(p.takePointee(), 24))
}

// HasSizeArgument reports whether the memory payloads of the function's calls have a size.
func (f *Function) HasSizeArgument() bool {
	return f.newPrototypeSite().Memory.Size.Kind != probe.Absent
}
