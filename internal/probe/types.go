package probe

import (
	"bytes"
	"unsafe"
)

// The structures that are shared with BPF. They are documented where bpf/ declares them.
//
//nolint:revive // it requires a comment on each alias
type (
	Header       = cRecordHeader
	Thread       = cThreadIdentity
	AddressRange = cAddressRange
	Losses       = cLosses
	Runtimes     = cRuntimes

	Site               = cSite
	SiteFlags          = cSiteFlags
	Operand            = cOperand
	EndpointLayout     = cEndpointLayout
	CommunicatorLayout = cCommunicatorLayout

	Call              = cCallRecord
	Endpoint          = cEndpoint
	EventPayload      = cEventPayload
	MemoryPayload     = cMemoryPayload
	RangePayload      = cRangePayload
	DoorbellPayload   = cDoorbellPayload
	CollectivePayload = cCollectivePayload
	PayloadKind       = cPayloadKind
	CallKind          = cCallKind
	Library           = cLibrary
	Frequency         = cFrequencyRecord
	Lifecycle         = cLifecycleRecord

	Snapshot   = cSnapshot
	StackBytes = cStackBytes
	StackKey   = cStackKey
	StackNode  = cStackNode
)

// The kinds of record.
const (
	RecordCall            = cRecordKindRECORD_CALL
	RecordFrequency       = cRecordKindRECORD_FREQUENCY
	RecordFrequencyLimits = cRecordKindRECORD_FREQUENCY_LIMITS
	RecordStackBytes      = cRecordKindRECORD_STACK_BYTES
	RecordSnapshot        = cRecordKindRECORD_SNAPSHOT
	RecordSample          = cRecordKindRECORD_SAMPLE
	RecordWallSample      = cRecordKindRECORD_WALL_SAMPLE
	RecordPythonStack     = cRecordKindRECORD_PYTHON_STACK
	RecordPythonCode      = cRecordKindRECORD_PYTHON_CODE
	RecordFork            = cRecordKindRECORD_FORK
	RecordExec            = cRecordKindRECORD_EXEC
	RecordLibrary         = cRecordKindRECORD_LIBRARY
	RecordLeaderExit      = cRecordKindRECORD_LEADER_EXIT
	RecordExit            = cRecordKindRECORD_EXIT
	RecordUntracedCall    = cRecordKindRECORD_UNTRACED_CALL
	RecordActivity        = cRecordKindRECORD_ACTIVITY
)

// The flags of a site.
const (
	SiteExit           = cSiteFlagsSITE_EXIT
	SitePythonFree     = cSiteFlagsSITE_PYTHON_FREE
	SiteForwards       = cSiteFlagsSITE_FORWARDS
	SiteBehindStub     = cSiteFlagsSITE_BEHIND_STUB
	SiteNoStack        = cSiteFlagsSITE_NO_STACK
	SiteEntryOnly      = cSiteFlagsSITE_ENTRY_ONLY
	SiteRequiresEvent  = cSiteFlagsSITE_REQUIRES_EVENT
	SiteCopy           = cSiteFlagsSITE_COPY
	SiteCountsChildren = cSiteFlagsSITE_COUNTS_CHILDREN
	SiteBatchCopy      = cSiteFlagsSITE_BATCH_COPY
	SiteFileCopy       = cSiteFlagsSITE_FILE_COPY
	SiteOutputAddress  = cSiteFlagsSITE_OUTPUT_ADDRESS
	SiteSubmission     = cSiteFlagsSITE_SUBMISSION
	SiteOutputHandle   = cSiteFlagsSITE_OUTPUT_HANDLE
)

// The traced libraries.
const (
	LibraryRCCL  = cLibraryLIBRARY_RCCL
	LibraryHIP   = cLibraryLIBRARY_HIP
	LibraryHSA   = cLibraryLIBRARY_HSA
	LibraryROCTx = cLibraryLIBRARY_ROCTX
)

// The kinds of [Call] whose losses are counted separately.
const (
	CallOther      = cCallKindCALL_OTHER
	CallAllocation = cCallKindCALL_ALLOCATION
	CallCollective = cCallKindCALL_COLLECTIVE
	CallRange      = cCallKindCALL_RANGE
	CallLaunch     = cCallKindCALL_LAUNCH
	CallKindCount  = cCallKindCALL_KIND_COUNT
)

// The kinds of payload of a [Call]. Its field Copy is a C union, which methods such as [Call.Event] reinterpret.
const (
	PayloadNone       = cPayloadKindPAYLOAD_NONE
	PayloadCopy       = cPayloadKindPAYLOAD_COPY
	PayloadEvent      = cPayloadKindPAYLOAD_EVENT
	PayloadMemory     = cPayloadKindPAYLOAD_MEMORY
	PayloadRange      = cPayloadKindPAYLOAD_RANGE
	PayloadDoorbell   = cPayloadKindPAYLOAD_DOORBELL
	PayloadCollective = cPayloadKindPAYLOAD_COLLECTIVE
)

// The formats of a batch's arguments.
const (
	BatchLists      = cBatchFormatBATCH_FORMAT_LISTS
	BatchOperations = cBatchFormatBATCH_FORMAT_OPERATIONS
)

// The roles of a record in a batch.
const (
	BatchCall    = cBatchRoleBATCH_ROLE_CALL
	BatchElement = cBatchRoleBATCH_ROLE_ELEMENT
)

// MaxBatchElements is MAX_BATCH_ELEMENTS in bpf/batch_reader.h.
const MaxBatchElements = 16384

// The kinds of operand.
const (
	Absent   = cOperandKindOPERAND_ABSENT
	Constant = cOperandKindOPERAND_CONSTANT
	Direct   = cOperandKindOPERAND_DIRECT
	Indirect = cOperandKindOPERAND_INDIRECT
)

// The kinds of mapping that can contain an endpoint.
const (
	MappingUnknown    = cMappingKindMAPPING_UNKNOWN
	MappingHost       = cMappingKindMAPPING_HOST
	MappingRuntime    = cMappingKindMAPPING_RUNTIME
	MappingReserved   = cMappingKindMAPPING_RESERVED
	MappingRenderNode = cMappingKindMAPPING_RENDER_NODE
)

// The backings of a mapping in which the runtime may have allocated pinned memory.
const (
	BackingAnonymous = cMappingBackingBACKING_ANONYMOUS
	BackingDontFork  = cMappingBackingBACKING_DONT_FORK
)

// The kinds of HSA agent.
const (
	AgentGPU = cAgentKindAGENT_GPU
	AgentCPU = cAgentKindAGENT_CPU
)

// The kinds of memory that a call's arguments declare an endpoint to be.
const (
	DeclaredNone   = cDeclaredMemoryDECLARED_NONE
	DeclaredHost   = cDeclaredMemoryDECLARED_HOST
	DeclaredDevice = cDeclaredMemoryDECLARED_DEVICE
	DeclaredHandle = cDeclaredMemoryDECLARED_HANDLE
)

// Unreadable is the sentinel for a value that BPF could not read, or a size that the arguments do not give.
const Unreadable = ^uint64(0)

// HasSucceeded reports whether the call was seen to return, with the status 0.
func (c *Call) HasSucceeded() bool { return c.End != 0 && c.Status == 0 }

// IsCopy reports whether the record represents a copy in the totals.
func (c *Call) IsCopy() bool {
	return c.IsCountedCopy && c.HasSucceeded() && c.Copy.BatchRole != BatchCall
}

// Event returns the payload of a record whose PayloadKind is [PayloadEvent].
func (c *Call) Event() *EventPayload { return (*EventPayload)(unsafe.Pointer(&c.Copy)) }

// Memory returns the payload of a record whose PayloadKind is [PayloadMemory].
func (c *Call) Memory() *MemoryPayload { return (*MemoryPayload)(unsafe.Pointer(&c.Copy)) }

// Range returns the payload of a record whose PayloadKind is [PayloadRange].
func (c *Call) Range() *RangePayload { return (*RangePayload)(unsafe.Pointer(&c.Copy)) }

// Doorbell returns the payload of a record whose PayloadKind is [PayloadDoorbell].
func (c *Call) Doorbell() *DoorbellPayload { return (*DoorbellPayload)(unsafe.Pointer(&c.Copy)) }

// Collective returns the payload of a record whose PayloadKind is [PayloadCollective].
func (c *Call) Collective() *CollectivePayload { return (*CollectivePayload)(unsafe.Pointer(&c.Copy)) }

// Bytes returns the memory of record, without copying it.
func Bytes[T any](record *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(record)), unsafe.Sizeof(*record))
}

// Decode copies the record in rawRecord. Trailing fields that BPF did not send are zero.
func Decode[T any](rawRecord []byte) (record T) {
	copy(Bytes(&record), rawRecord)
	return record
}

// TaskName converts name, the kernel's NUL-terminated comm of a task, to a string.
func TaskName(name [16]int8) string {
	comm, _, _ := bytes.Cut(Bytes(&name), []byte{0})
	return string(comm)
}
