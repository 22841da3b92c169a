package testbed

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// Dispatch is one kernel dispatch that the simulator has completed.
type Dispatch struct {
	PID         int    `json:"pid"`
	GPU         int    `json:"gpu"`   // an index into [Sysroot.GPUs]
	Queue       int    `json:"queue"` // the driver's queue ID, which is reused after a queue is destroyed
	PacketIndex uint64 `json:"packet_index"`
	Kernel      Kernel `json:"symbol"` // empty for ROCr's blit kernels, which have no symbol
	// Start and End are CLOCK_BOOTTIME nanoseconds. The completion signal is decremented after End.
	Start int64 `json:"start_ns"`
	End   int64 `json:"end_ns"`
}

// Duration returns how long the kernel ran.
func (d Dispatch) Duration() time.Duration { return time.Duration(d.End - d.Start) }

// IsBlit reports whether d is one of the runtimes' own kernels.
func (d Dispatch) IsBlit() bool {
	return d.Kernel == "" || strings.HasPrefix(string(d.Kernel), "__amd_rocclr_")
}

// ReadDispatches returns the dispatches that the simulator has logged so far, in order of completion.
func (w *Workload) ReadDispatches(t testing.TB) []Dispatch {
	t.Helper()
	dispatches, err := readJSONLines[Dispatch](w.dispatchLogPath)
	RequireNoError(t, err)
	for i := range dispatches {
		dispatches[i].Kernel = Kernel(strings.TrimSuffix(string(dispatches[i].Kernel), ".kd"))
	}
	return dispatches
}

// WithWorkItemDuration makes each kernel that the simulator skips, such as llama.cpp's, take duration per work-item.
// It also disables the warning about such kernels.
func WithWorkItemDuration(duration time.Duration) Option {
	return WithEnv(fmt.Sprint("SIMGPU_WORK_ITEM_NS=", duration.Nanoseconds()))
}

// WithRingSize sets the number of slots in HIP's rings to packetCount, a power of two of at least 64.
func WithRingSize(packetCount int) Option {
	return WithEnv(fmt.Sprint("ROC_AQL_QUEUE_SIZE=", packetCount))
}

// WithLaggingReadIndex updates a queue's read index only lag after a packet has ended, for all packets ended by then.
func WithLaggingReadIndex(lag time.Duration) Option {
	return WithEnv(fmt.Sprint("SIMGPU_READ_INDEX_LAG_US=", lag.Microseconds()))
}

// WithEarlyReadIndex advances a queue's read index when a packet starts, so its slot can be reused while it runs.
func WithEarlyReadIndex() Option { return WithEnv("SIMGPU_EARLY_READ_INDEX=1") }

// HeaderInvalidation selects when the simulator sets the type of a consumed packet to invalid.
type HeaderInvalidation int

// The invalidation modes.
const (
	InvalidateAtEnd   HeaderInvalidation = iota // the default; at the start under [WithEarlyReadIndex]
	InvalidateAtStart                           // a running kernel's slot reads as invalid
	InvalidateNever                             // only for a workload in which one thread at a time writes to a queue
)

// WithHeaderInvalidation sets the invalidation mode.
func WithHeaderInvalidation(mode HeaderInvalidation) Option {
	return WithEnv(fmt.Sprint("SIMGPU_HEADER_INVALIDATION=", int(mode)))
}

// WithWriterPause suspends HIP for pause between advancing the write index and writing the packet, at each packet index
// that is a multiple of period.
func WithWriterPause(pause time.Duration, period int) Option {
	return WithEnv(fmt.Sprint("SIMGPU_WRITER_PAUSE_US=", pause.Microseconds()), fmt.Sprint("SIMGPU_WRITER_PAUSE_PERIOD=", period))
}

// Placement selects the memory of a part of each AQL queue.
type Placement int

// The placements.
const (
	PlaceDefault    Placement = iota // where the runtime allocates it
	PlaceRenderNode                  // system memory behind the GPU's render node
	PlaceVRAM                        // a driver's mapping with no evidence of system memory; needs user namespaces
)

// WithQueuePlacement sets the memory of each queue's ring, and of its descriptor, amd_queue_t.
func WithQueuePlacement(ring, descriptor Placement) Option {
	return WithEnv(fmt.Sprint("SIMGPU_RING_PLACEMENT=", int(ring)), fmt.Sprint("SIMGPU_DESCRIPTOR_PLACEMENT=", int(descriptor)))
}
