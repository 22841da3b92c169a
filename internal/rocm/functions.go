// Package rocm lists the traced functions of ROCm's libraries, and computes the uprobes for a library that exports them.
package rocm

import (
	"slices"
	"strings"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
)

// Function is a traced function.
type Function struct {
	Name   string
	Role   event.Role // empty if the function is not reported, and is traced only for its Effect
	Effect Effect
	// Blocks is set if the function returns only after its copy has completed, unless that is from device to device.
	Blocks bool
	// PerThread is set if the default stream means the calling thread's own stream.
	PerThread bool
	// IsBatch is set if the function's copies are the elements of a batch. HIP never captures such a call.
	IsBatch bool
	// UsesFile is set if one endpoint of the function's copy is a file.
	UsesFile bool
	// Series is set for a function of RCCL.
	Series Series
	// AllocationKind is the kind of memory that the function allocates or frees, if that does not depend on its arguments.
	AllocationKind event.AllocationKind

	parameters []parameter
	// loopSuccessor is the export of a HIP library in which the batch function is no longer a loop of ordinary copies.
	loopSuccessor string
	isLinearLoop  bool // see [Function.ForElement]
}

// Effect is what a function does to streams, events, memory and ROCTx ranges. The record of a function with an effect on
// events has a [probe.EventPayload], and that of one with an effect on memory a [probe.MemoryPayload].
type Effect uint8

// The effects.
const (
	NoEffect Effect = iota
	WaitsForStream
	WaitsForEvent
	WaitsForDevice
	RecordsEvent
	InvalidatesEvents // it destroys them, or records them at a position that is not tracked
	MakesStreamWait
	BeginsCapture
	EndsCapture
	DestroysStream
	CreatesHandle
	ReleasesHandle
	MapsMemory
	UnmapsMemory
	GrantsLocation
	GrantsAgent
	AllocatesPinned
	UnpinsMemory
	FreesMemory
	CreatesCommunicators
	RetainsHandle
	ResetsDevice
	PushesRange
	PopsRange
	StartsRange
	StopsRange
	AddsMark
)

// IsHSA reports whether f is an HSA function.
func (f *Function) IsHSA() bool { return f.library() == probe.LibraryHSA }

// IsLinear reports whether f copies one contiguous range, and not a 2D region, a 3D region or a batch.
func (f *Function) IsLinear() bool {
	return f.isLinearLoop || !f.IsBatch && !slices.ContainsFunc([]string{"2D", "3D", "Batch", "_rect", "_batch", "_image"}, func(shape string) bool {
		return strings.Contains(f.Name, shape)
	})
}

// HasStream reports whether the records of the function's calls name their stream. A HIP function that takes none
// uses the default stream, but of a function whose parameters are not read, the stream is unknown.
func (f *Function) HasStream() bool {
	if f.Role == event.RoleAllocate || f.Role == event.RoleFree {
		return f.AllocationKind == event.PoolAllocation
	}
	return !f.IsHSA() && f.Effect != WaitsForEvent && f.Series != EndsSeries && len(f.parameters) > 0
}

// Functions returns the traced functions. BPF identifies each by its index.
func Functions() []Function {
	functions := slices.Concat(newFunctionTable(), listAllocationFunctions(), listRangeFunctions(), []Function{newDoorbellFunction()})
	for _, variant := range functions {
		if variant.library() == probe.LibraryHIP {
			variant.Name, variant.PerThread = variant.Name+"_spt", true
			functions = append(functions, variant)
		}
	}
	return append(functions, newRCCLTable()...)
}

// library returns the library that exports the function.
func (f *Function) library() probe.Library {
	switch {
	case strings.HasPrefix(f.Name, "hsa_"):
		return probe.LibraryHSA
	case strings.HasPrefix(f.Name, "nccl"):
		return probe.LibraryRCCL
	case strings.HasPrefix(f.Name, "roctx"):
		return probe.LibraryROCTx
	}
	return probe.LibraryHIP
}

// CallKind returns the kind under which a lost call of the function is counted, unless HIP made that call.
func (f *Function) CallKind() probe.CallKind {
	switch {
	case f.Role == event.RoleAllocate || f.Role == event.RoleFree:
		return probe.CallAllocation
	case f.Role == event.RoleCollective:
		return probe.CallCollective
	case f.Role == event.RoleLaunch:
		return probe.CallLaunch
	case f.library() == probe.LibraryROCTx:
		return probe.CallRange
	}
	return probe.CallOther
}

// HasExit reports whether the function's returns are probed. Those of HSA's frees must not be, because that would widen
// a race in HIP: see the test bed's README.
func (f *Function) HasExit() bool { return f.siteFlags()&probe.SiteEntryOnly == 0 }

// needsBody reports whether the function needs its exits, or is frequent enough to need its faster inner entry. hsa_memory_free
// must keep the entry of its export, because hsa_amd_memory_pool_free tail-calls its implementation.
func (f *Function) needsBody() bool {
	return f.HasExit() || f.Role == event.RoleLaunch || f.Effect == FreesMemory
}

// siteFlags returns the flags of the function's entry site that follow from its role and its effect.
func (f *Function) siteFlags() probe.SiteFlags {
	switch {
	case f.IsBatch:
		return probe.SiteCopy | probe.SiteBatchCopy
	case f.UsesFile:
		return probe.SiteCopy | probe.SiteFileCopy
	case f.IsSubmission():
		return probe.SiteCopy | probe.SiteSubmission
	case f.Role == event.RoleCopy:
		return probe.SiteCopy
	case f.Role == event.RoleGraphLaunch:
		return probe.SiteCountsChildren
	case f.Role == event.RoleFree && f.IsHSA(), f.Role == event.RoleLaunch:
		return probe.SiteEntryOnly
	case f.Role != "":
		return 0
	}
	switch f.Effect {
	case BeginsCapture, EndsCapture, RecordsEvent, MapsMemory, RetainsHandle, StartsRange, CreatesCommunicators: // the effect depends on the result
		return probe.SiteNoStack
	case InvalidatesEvents:
		return probe.SiteNoStack | probe.SiteEntryOnly | probe.SiteRequiresEvent
	default: // frameworks call these at a high rate, so they get one probe and not two
		return probe.SiteNoStack | probe.SiteEntryOnly
	}
}
