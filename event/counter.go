package event

import (
	"time"

	"github.com/roctap/roctap/agents"
)

// CounterID identifies a counter within one stream.
type CounterID uint32

// Counter defines a time series.
type Counter struct {
	ID CounterID
	// Name is one of the constants below, or the name of a metric of package smi. Its suffix is the unit.
	Name    string
	Unit    string    // for display: "MHz", "W", "bytes", or empty for a count
	Agent   agents.ID // the first CPU agent for a process's own counters
	CPU     Maybe[int]
	Process ProcessID // zero for a counter of the machine
	// Source distinguishes counters that have the same Name: the source of a frequency, or the direction of copies in
	// flight.
	Source string
}

// The names of the counters that do not come from package smi.
const (
	CPUFrequency      = "cpu_frequency_mhz"
	CPUFrequencyMin   = "cpu_frequency_min_mhz"
	CPUFrequencyMax   = "cpu_frequency_max_mhz"
	CPUFrequencyRated = "cpu_frequency_rated_mhz" // the hardware's maximum, regardless of the policy

	ResidentMemory  = "process_resident_bytes"
	VirtualMemory   = "process_virtual_bytes"
	PeakMemory      = "process_peak_resident_bytes"
	PageFaults      = "process_page_faults"
	ContextSwitches = "process_context_switches"
	UserTime        = "process_user_seconds"
	KernelTime      = "process_kernel_seconds"

	CopiesInFlight = "copies_in_flight"

	// CallCoverage is the fraction of a process's copies, fills and waits that is recorded. It is defined once the process exceeds
	// the overhead budget, and returns to 1 with exact tracing. See [Weight].
	CallCoverage = "process_call_coverage_ratio"

	// GPUMemoryAtAttach is the memory that a process held on one GPU when tracing began, which no recorded allocation accounts
	// for. It has one reading, or none if the amount is unknown. It is not defined for a process whose allocations were all
	// traced. The driver's current figures are the metrics ProcessVRAM and ProcessEvictedTime of package smi.
	GPUMemoryAtAttach = "process_gpu_memory_at_attach_bytes"

	// The cumulative resource usage of the tracer process. It excludes the probes, which run in the traced processes.
	TracerTime   = "tracer_cpu_seconds"
	TracerMemory = "tracer_peak_resident_bytes"
)

// The sources of a CPU's frequency.
const (
	FrequencyRequested = "requested" // the frequency that the kernel requested
	FrequencyMeasured  = "measured"  // the frequency at which the CPU ran
)

// LongestRun is the interval after which an unchanged polled value is emitted again, so that a consumer can distinguish a
// constant counter from one that is no longer read.
const LongestRun = 10 * time.Second

// Reading is a counter's value at one time. A counter's readings arrive in order of Time. Of consecutive equal values, only
// the first and the last are emitted.
type Reading struct {
	Counter CounterID
	Time    Time
	Value   float64
}
