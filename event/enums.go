package event

// The values of these types appear in every output format, so they never change. The empty string means unknown, and the
// String methods return "unknown" for it.

// Role is the category of a traced function.
type Role string

// The roles.
const (
	RoleCopy        Role = "copy"
	RoleFill        Role = "fill"
	RolePrefetch    Role = "prefetch"
	RoleGraphLaunch Role = "graph launch"
	RoleWait        Role = "wait"
	RoleAllocate    Role = "allocate"
	RoleFree        Role = "free"
	RoleCollective  Role = "collective"
	RoleLaunch      Role = "kernel launch" // traced only on request
)

// Roles returns every [Role] that this package declares.
func Roles() []Role {
	return []Role{RoleCopy, RoleFill, RolePrefetch, RoleGraphLaunch, RoleWait, RoleAllocate, RoleFree, RoleCollective, RoleLaunch}
}

// Outcome is the result of a call.
type Outcome string

// The outcomes.
const (
	OutcomeUnknown Outcome = "" // the call exited through an exception, or outlived its thread or the recording; or its return is not probed
	Succeeded      Outcome = "succeeded"
	Failed         Outcome = "failed"
	Captured       Outcome = "captured" // added to a graph; nothing was copied
)

func (o Outcome) String() string { return formatOrUnknown(o) }

// Direction is the direction of a copy.
type Direction string

// The directions.
const (
	DirectionUnknown Direction = "" // also the declared direction of hipMemcpyDefault
	HostToHost       Direction = "HtoH"
	HostToDevice     Direction = "HtoD"
	DeviceToHost     Direction = "DtoH"
	DeviceToDevice   Direction = "DtoD"
	FileToDevice     Direction = "FtoD"
	DeviceToFile     Direction = "DtoF"
)

func (d Direction) String() string { return formatOrUnknown(d) }

// DirectionOf returns the direction of a copy from memory of kind src to memory of kind dst.
func DirectionOf(src, dst Memory) Direction {
	switch {
	case src.OnHost() && dst.OnHost():
		return HostToHost
	case src.OnHost() && dst == Device:
		return HostToDevice
	case src == Device && dst.OnHost():
		return DeviceToHost
	case src == Device && dst == Device:
		return DeviceToDevice
	case src == File && dst == Device:
		return FileToDevice
	case src == Device && dst == File:
		return DeviceToFile
	}
	return DirectionUnknown
}

// Memory is the kind of memory at one endpoint of a copy.
type Memory string

// The kinds of memory.
const (
	MemoryUnknown Memory = ""
	Host          Memory = "host" // not known to be pinned or pageable
	Pinned        Memory = "pinned"
	Pageable      Memory = "pageable"
	Device        Memory = "device"
	File          Memory = "file" // accessed by the GPU driver, as for hipFile; neither host nor device memory
)

// OnHost reports whether m is known to be host memory.
func (m Memory) OnHost() bool { return m == Host || m == Pinned || m == Pageable }

func (m Memory) String() string { return formatOrUnknown(m) }

// Evidence is the source from which a property of an endpoint is derived.
type Evidence string

// The kinds of evidence, strongest first.
const (
	NoEvidence Evidence = ""
	ByMapping  Evidence = "mapping"  // the process's mapping of the address, during the call
	ByAgent    Evidence = "agent"    // the agent that was passed to HSA
	Inferred   Evidence = "inferred" // from the process's other copies and memory
	ByClaim    Evidence = "declared" // the function's name or its kind argument
)

func (e Evidence) String() string { return formatOrUnknown(e) }

// Path is the mechanism by which the runtime executed a copy.
type Path string

// The paths.
const (
	PathUnknown Path = ""
	Engine      Path = "engine"      // an asynchronous HSA copy directly between the two endpoints
	Staged      Path = "staged"      // asynchronous HSA copies through a staging buffer of the runtime
	NoHSACopy   Path = "no HSA copy" // by the CPU or a blit kernel
	Storage     Path = "storage"     // by the GPU driver, between a file and device memory
)

func (p Path) String() string { return formatOrUnknown(p) }

// Timing is the method by which the interval of a transfer was determined.
type Timing string

// The kinds of timing.
const (
	TimingUnknown Timing = ""
	Measured      Timing = "measured"    // by the hardware's timestamps
	Estimate      Timing = "estimate"    // starts at the observed end of its predecessor, so it may be too long or too short
	UpperBound    Timing = "upper bound" // the transfer lies within the interval
)

func (t Timing) String() string { return formatOrUnknown(t) }

func formatOrUnknown[T ~string](name T) string {
	if name == "" {
		return "unknown"
	}
	return string(name)
}
