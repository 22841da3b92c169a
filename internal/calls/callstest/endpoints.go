package callstest

import "github.com/roctap/roctap/internal/probe"

// MoveEndpoint returns endpoint at the start of another mapping of the same kind, which begins at address.
func MoveEndpoint(endpoint probe.Endpoint, address uint64) probe.Endpoint {
	const pageBits = 12
	endpoint.Address, endpoint.Mapping.FirstPage = address, uint32(address>>pageBits)
	return endpoint
}

// NewGPUEndpoint returns an endpoint in a mapping of the render node minor.
func NewGPUEndpoint(minor uint16) (endpoint probe.Endpoint) {
	endpoint.Mapping.Kind, endpoint.Mapping.RenderMinor = probe.MappingRenderNode, minor
	return MoveEndpoint(endpoint, uint64(minor)<<32|uint64(minor)<<24)
}

// NewHostEndpoint returns an endpoint in an ordinary host mapping.
func NewHostEndpoint() (endpoint probe.Endpoint) {
	endpoint.Mapping.Kind = probe.MappingHost
	return MoveEndpoint(endpoint, 0x10_0000_0000)
}

// NewRuntimeEndpoint returns an endpoint whose mapping may be of pinned memory or of hipMemMap memory.
func NewRuntimeEndpoint() (endpoint probe.Endpoint) {
	endpoint.Mapping.Kind = probe.MappingRuntime
	return MoveEndpoint(endpoint, 0x20_1000_0000)
}

// NewReservedEndpoint returns an endpoint whose mapping may be of IPC memory or of hipMemMap memory.
func NewReservedEndpoint() (endpoint probe.Endpoint) {
	endpoint.Mapping.Kind = probe.MappingReserved
	return MoveEndpoint(endpoint, 0x30_0000_0000)
}
