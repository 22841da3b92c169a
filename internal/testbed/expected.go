package testbed

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// ExpectedCall is a record in a workload's call log. The log omits the calls that the runtime nests in it.
// Its strings have the values of package event's enums. The test bed does not import that, so any package can use it.
type ExpectedCall struct {
	Function string `json:"function"`
	Role     string `json:"role"`  // "copy", "fill", "prefetch", "graph launch" or "wait"
	Label    string `json:"label"` // the workload's name for the call or its call path
	PID      int    `json:"pid"`
	TID      int    `json:"tid"`

	// A workload logs a batch call with the role "batch", and then each element that it enqueued with the role
	// "batch element". [Workload.ReadCalls] changes both roles to "copy", and sets one of these fields.
	IsBatch        bool `json:"-"`
	IsBatchElement bool `json:"-"`

	// Bytes is the requested size, even if the call failed. For a graph launch, it is the sum of the graph's copies.
	Bytes uint64 `json:"bytes"`
	// BytesHidden is set if Bytes cannot be derived from the arguments, as for HSA images.
	BytesHidden bool     `json:"bytes_hidden"`
	Src         Endpoint `json:"src"`
	Dst         Endpoint `json:"dst"`
	Kind        CopyKind `json:"kind"`
	HasStream   bool     `json:"has_stream"` // the function has a stream parameter
	Stream      uint64   `json:"stream"`

	Status    int32 `json:"status"`
	Captured  bool  `json:"captured"`  // the call was captured into a graph
	Abandoned bool  `json:"abandoned"` // the call never returned, so Status is meaningless
	// Start and End are CLOCK_BOOTTIME nanoseconds, read immediately before and after the call.
	Start int64 `json:"start_ns"`
	End   int64 `json:"end_ns"`
}

// IsCopy reports whether c is a successful copy whose byte count, possibly zero, a tracer can determine.
func (c ExpectedCall) IsCopy() bool {
	return c.Role == "copy" && c.Status == 0 && !c.Captured && !c.Abandoned && !c.BytesHidden && !c.IsBatch
}

// Direction returns the actual direction of the copy, which may differ from the declared Kind.
func (c ExpectedCall) Direction() CopyKind { return getDirection(c.Src.Memory, c.Dst.Memory) }

// CallPath parses the label of a call by "paths" or "cxxpaths" into function names, outermost first.
// It has only the workload's own functions, including inlined ones.
func (c ExpectedCall) CallPath() []string {
	var path []string
	for frames := range strings.SplitSeq(c.Label, ";") {
		function, countText, _ := strings.Cut(frames, "*")
		repeatCount, _ := strconv.Atoi(countText)
		path = append(path, slices.Repeat([]string{function}, max(repeatCount, 1))...)
	}
	return path
}

// Endpoint is the source or the destination of a call. A fill or a prefetch has only a destination.
type Endpoint struct {
	Address uint64     `json:"address"` // for an array or a symbol, its handle
	Memory  MemoryKind `json:"memory"`  // empty if the call lacks this endpoint
	PCI     string     `json:"pci"`
	// GPU is an index into [Sysroot.GPUs], regardless of the HIP device number. It is [HostIndex] for host memory.
	GPU int `json:"-"`
}

// HostIndex is the GPU index of host memory.
const HostIndex = -1

// MemoryKind is a kind of memory.
type MemoryKind string

// The memory kinds.
const (
	Device     MemoryKind = "device"  // hipMalloc
	Virtual    MemoryKind = "virtual" // hipMemMap, whose mapping on ROCm 6.3 is anonymous and writable
	Array      MemoryKind = "array"
	Symbol     MemoryKind = "symbol"
	Pinned     MemoryKind = "pinned"     // hipHostMalloc
	Registered MemoryKind = "registered" // hipHostRegister
	Pageable   MemoryKind = "pageable"
	Managed    MemoryKind = "managed" // hipMallocManaged, which on the simulator never leaves the host
	File       MemoryKind = "file"
)

// IsDevice reports whether m is GPU memory.
func (m MemoryKind) IsDevice() bool { return m == Device || m == Virtual || m == Array || m == Symbol }

// CopyKind is the direction that a call declares in its arguments or its name. It is empty if the call declares none.
type CopyKind string

// The copy kinds.
const (
	HtoH        CopyKind = "HtoH"
	HtoD        CopyKind = "HtoD"
	DtoH        CopyKind = "DtoH"
	DtoD        CopyKind = "DtoD"
	FtoD        CopyKind = "FtoD"
	DtoF        CopyKind = "DtoF"
	KindDefault CopyKind = "default"
)

func getDirection(src, dst MemoryKind) CopyKind {
	switch {
	case src == "" || dst == "":
		return ""
	case src == File:
		return FtoD
	case dst == File:
		return DtoF
	case src.IsDevice() && dst.IsDevice():
		return DtoD
	case src.IsDevice():
		return DtoH
	case dst.IsDevice():
		return HtoD
	}
	return HtoH
}

// Transfer is one packet that the simulator executed. A call produces none if the CPU copies, and may produce
// several. The runtime also submits its own, for example to upload its kernels.
type Transfer struct {
	PID int `json:"pid"`
	// Op is "sdma_copy", "sdma_rect", "sdma_fill", "skipped_kernel", or "hip_kernel_" or "rocr_kernel_"
	// followed by "copy", "rect", "image" or "fill".
	Op     string `json:"op"`
	GPU    int    `json:"gpu"` // the GPU that executed the packet
	Queue  int    `json:"queue"`
	Src    uint64 `json:"src"`
	Dst    uint64 `json:"dst"`
	SrcGPU int    `json:"src_gpu"` // as [Endpoint.GPU]
	DstGPU int    `json:"dst_gpu"`
	Bytes  uint64 `json:"bytes"`
	// Start and End are CLOCK_BOOTTIME nanoseconds. The completion signal is decremented after End.
	Start int64 `json:"start_ns"`
	End   int64 `json:"end_ns"`
}

// Duration returns how long the transfer took.
func (t Transfer) Duration() time.Duration { return time.Duration(t.End - t.Start) }

// ReadCalls returns the calls that the workload and its children have logged so far, in order of completion.
func (w *Workload) ReadCalls(t testing.TB) []ExpectedCall {
	t.Helper()
	calls, err := readJSONLines[ExpectedCall](w.callLogPath)
	RequireNoError(t, err)
	for i := range calls {
		call := &calls[i]
		if call.IsBatch, call.IsBatchElement = call.Role == "batch", call.Role == "batch element"; call.IsBatch || call.IsBatchElement {
			call.Role = "copy"
		}
		for _, endpoint := range []*Endpoint{&call.Src, &call.Dst} {
			endpoint.GPU = slices.IndexFunc(w.Sysroot.GPUs, func(gpu GPU) bool { return gpu.PCIAddress == endpoint.PCI })
		}
	}
	return calls
}

// ReadCopies returns the [Workload.ReadCalls] for which [ExpectedCall.IsCopy] is true.
func (w *Workload) ReadCopies(t testing.TB) []ExpectedCall {
	t.Helper()
	return slices.DeleteFunc(w.ReadCalls(t), func(call ExpectedCall) bool { return !call.IsCopy() })
}

// ReadTransfers returns the transfers that the simulator has logged so far.
func (w *Workload) ReadTransfers(t testing.TB) []Transfer {
	t.Helper()
	transfers, err := readJSONLines[Transfer](w.transferLogPath)
	RequireNoError(t, err)
	return transfers
}

// readJSONLines decodes the JSON Lines file at path. It ignores an incomplete last line.
func readJSONLines[T any](path string) ([]T, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var values []T
	for line := range bytes.Lines(content[:bytes.LastIndexByte(content, '\n')+1]) {
		var value T
		if err := json.Unmarshal(line, &value); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, len(values)+1, err)
		}
		values = append(values, value)
	}
	return values, nil
}
