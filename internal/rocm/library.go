package rocm

import (
	"cmp"
	"errors"
	"io"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/roctap/roctap/internal/objfile/ehframe"
	"github.com/roctap/roctap/internal/objfile/elffile"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/probesite"
)

// Library is a file that exports traced functions. It is safe for concurrent use.
type Library struct {
	// IsHIP is set if it has HIP's functions and none of another library's.
	IsHIP bool

	file     *elffile.File
	sites    *probesite.Library
	hipMajor int

	getCommunicatorLayout func() probe.CommunicatorLayout

	mutex   sync.Mutex
	exports []Export
	uprobes []probe.Uprobe // derived from exports, or nil if those have changed
}

// Export is a traced function of one library, with the probe sites that have been found so far.
type Export struct {
	Function *Function
	Entry    *probesite.Entry // nil if the kernel cannot probe it
	Body     probesite.Body
	index    uint16
}

// IsRuntimeLibrary reports whether file is one of the traced libraries. It tests exports, since frameworks rename the files.
func IsRuntimeLibrary(file *elffile.File) bool {
	return slices.ContainsFunc([]string{
		"hipMemcpy", "hipMemcpyAsync", "hipMemcpyBatchAsync", "hsa_memory_copy", "hsa_amd_memory_async_copy", "roctxRangePushA",
		"ncclAllToAllv", "ncclAlltoAllv", // NVIDIA's NCCL has neither
	}, func(name string) bool { return hasExport(file, name) })
}

func hasExport(file *elffile.File, name string) bool {
	_, found := file.LookupExport(name)
	return found
}

// NewLibrary finds the entry sites of the functions in file, whose .eh_frame is frames.
// Exit sites are slower to find: see [Library.Resolve].
func NewLibrary(file *elffile.File, frames *ehframe.Table) *Library {
	l := &Library{IsHIP: true, file: file, sites: probesite.NewLibrary(file, frames), hipMajor: detectHIPMajor(file)}
	l.getCommunicatorLayout = sync.OnceValue(l.deriveCommunicatorLayout)
	functions := Functions()
	for i := range functions {
		export := Export{Function: &functions[i], index: uint16(i)}
		if !hasExport(file, export.Function.Name) {
			continue
		}
		if entry, ok := l.sites.FindEntry(export.Function.Name); ok {
			export.Entry = &entry
		}
		l.exports = append(l.exports, export)
		l.IsHIP = l.IsHIP && export.Function.library() == probe.LibraryHIP
	}
	return l
}

func detectHIPMajor(file *elffile.File) int {
	_, version, _ := strings.Cut(file.Soname(), ".so.")
	if major, err := strconv.Atoi(version); err == nil {
		return major
	}
	// The SONAME of PyTorch's copy has no version, so test for an export that each major version introduced.
	switch {
	case hasExport(file, "hipDrvLaunchKernelEx"):
		return 7
	case hasExport(file, "hipGetDevicePropertiesR0600"):
		return 6
	}
	return 5
}

// Resolve finds the exits and the inner entries of the functions that lack them. image is the memory of a process
// that has loaded the library, at the file's addresses. Resolve reports whether it may find more once that process
// has initialized its dispatch tables.
func (l *Library) Resolve(image io.ReaderAt) (shouldRetry bool) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for i := range l.exports {
		export := &l.exports[i]
		if export.Entry == nil || export.Body.IsComplete || !export.Function.needsBody() {
			continue
		}
		body, err := l.sites.FindBody(export.Function.Name, image)
		if !export.Function.HasExit() {
			body.Exits = nil
		}
		if err == nil && !reflect.DeepEqual(body, export.Body) {
			export.Body, l.uprobes = body, nil
		}
		shouldRetry = shouldRetry || errors.Is(err, probesite.ErrNotReady)
	}
	return shouldRetry
}

// Name returns the name of the API to which the library's functions belong, such as "HIP".
func (l *Library) Name() string {
	apiNames := map[probe.Library]string{probe.LibraryRCCL: "RCCL", probe.LibraryHIP: "HIP", probe.LibraryHSA: "HSA", probe.LibraryROCTx: "ROCTx"}
	exports := l.Exports()
	return apiNames[exports[len(exports)-1].Function.library()]
}

// IsROCTx reports whether the library has only ROCTx's functions.
func (l *Library) IsROCTx() bool { return l.Exports()[0].Function.library() == probe.LibraryROCTx }

// Exports returns the library's traced functions.
func (l *Library) Exports() []Export {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return slices.Clone(l.exports)
}

// Uprobes returns the probes that are known so far. The exits come first, so that attaching them in order
// never leaves a call with an entry probe and no exit probe. The caller must not modify the result.
func (l *Library) Uprobes() []probe.Uprobe {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.uprobes == nil {
		l.uprobes = l.buildUprobes()
	}
	return l.uprobes
}

func (l *Library) buildUprobes() []probe.Uprobe {
	var exits, entries []probe.Uprobe
	exitIndexes := map[uint64]int{} // by offset, since functions can share an exit
	for _, export := range l.exports {
		for _, exit := range export.Body.Exits {
			index, found := exitIndexes[exit.Offset]
			if !found {
				index, exitIndexes[exit.Offset] = len(exits), len(exits)
				exits = append(exits, l.newExitUprobe(export.Function, exit))
			}
			exits[index].Group = mergeExitGroups(exits[index].Group, export.Function.exitGroup())
			(*probe.FunctionSet)(&exits[index].Site.Functions).Add(export.index)
		}
		if export.Entry != nil {
			entries = append(entries, l.newEntryUprobe(&export))
		}
	}
	return append(exits, entries...)
}

// WrappedFunctions returns the names of the traced functions whose dispatch table slots hold a wrapper in the
// process whose memory is image.
func (l *Library) WrappedFunctions(image io.ReaderAt) (names []string) {
	for _, export := range l.Exports() {
		if l.sites.IsWrapped(export.Function.Name, image) {
			names = append(names, export.Function.Name)
		}
	}
	return names
}

// newSite returns a site with flags for function, at the file offset offset, and the address of that offset.
func (l *Library) newSite(function *Function, flags probe.SiteFlags, offset uint64) (site probe.Site, address uint64) {
	address, _ = l.file.OffsetToAddress(offset)
	segments := l.file.Segments()
	firstSegment, lastSegment := segments[0], segments[len(segments)-1]
	return probe.Site{
		Flags:         flags,
		Library:       function.library(),
		LibraryOffset: uint32(address - firstSegment.Address),
		LibrarySize:   uint32(lastSegment.Address + lastSegment.MemorySize - firstSegment.Address),
	}, address
}

func (l *Library) newExitUprobe(function *Function, exit probesite.Exit) probe.Uprobe {
	site, _ := l.newSite(function, probe.SiteExit, exit.Offset)
	site.Frame, site.Status, site.StubFrameSize = convertOperand(exit.Frame), narrowOperand(convertOperand(exit.Status)), exit.CallerFrameSize
	site.SkipIf = uint32(exit.SkipIf)
	return probe.Uprobe{Offset: exit.Offset, Site: site, Group: function.exitGroup()}
}

func (l *Library) newEntryUprobe(export *Export) probe.Uprobe {
	entry := cmp.Or(export.Body.InnerEntry, export.Entry)
	site, address := l.newSite(export.Function, export.Function.siteFlags(), entry.Offset)
	site.Function, site.CallKind = export.index, export.Function.CallKind()
	if entry.MayTailCall {
		site.Flags |= probe.SiteForwards
	}
	if entry != export.Entry {
		site.Flags |= probe.SiteBehindStub
		site.SlotOffset = int32(entry.SlotAddress - address)
	}
	export.Function.setArgumentLayout(&site, int32(entry.StackDepth), l.hipMajor)
	if site.PayloadKind == probe.PayloadCollective {
		site.Collective.Fields = l.getCommunicatorLayout()
	}
	site.Batch.IsLoop = export.Function.isLoopIn(l.file)
	return probe.Uprobe{
		Offset: entry.Offset, Site: site, Group: export.Function.EntryGroup(), IsProvisional: !entry.IsFast && !export.Body.IsComplete,
	}
}

func convertOperand(o probesite.Operand) probe.Operand {
	convertedOperand := probe.Operand{Kind: probe.Constant, Base: uint8(o.Register), Offset: o.Offset}
	switch o.Kind {
	case probesite.Direct:
		convertedOperand.Kind = probe.Direct
	case probesite.Indirect:
		convertedOperand.Kind = probe.Indirect
	}
	return convertedOperand
}
