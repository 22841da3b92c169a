package rocm

import (
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

// The values of hipMemcpyKind, with which hsa_amd_copy_direction_t agrees.
const (
	noKind                 = -1 // for a function that takes none
	kindHostToHost         = 0
	kindHostToDevice       = 1
	kindDeviceToHost       = 2
	kindDeviceToDevice     = 3
	kindDefault            = 4
	kindDeviceToDeviceNoCU = 1024 // without compute units

	// These are declared by the name of a function.
	kindFileToDevice = 1 << 30
	kindDeviceToFile = 1<<30 + 1
)

// DeclaredMemoryKinds returns the kinds of memory that the arguments of call, or its function's name, declare
// its endpoints to be. call must have a copy payload.
func DeclaredMemoryKinds(call *probe.Call) (src, dst event.Memory) {
	switch call.Copy.DeclaredKind {
	case kindHostToHost:
		src, dst = event.Host, event.Host
	case kindHostToDevice:
		src, dst = event.Host, event.Device
	case kindDeviceToHost:
		src, dst = event.Device, event.Host
	case kindDeviceToDevice, kindDeviceToDeviceNoCU:
		src, dst = event.Device, event.Device
	case kindFileToDevice:
		src, dst = event.File, event.Device
	case kindDeviceToFile:
		src, dst = event.Device, event.File
	}
	return getDeclaredMemory(&call.Copy.Src, src), getDeclaredMemory(&call.Copy.Dst, dst)
}

func getDeclaredMemory(endpoint *probe.Endpoint, defaultMemory event.Memory) event.Memory {
	switch endpoint.Declared {
	case probe.DeclaredHost:
		return event.Host
	case probe.DeclaredDevice, probe.DeclaredHandle:
		return event.Device
	}
	return defaultMemory
}
