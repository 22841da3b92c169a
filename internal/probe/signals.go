package probe

// SignalMemory is the kind of memory that holds an HSA signal. bpf/signal_memory.h documents the values.
type SignalMemory = cSignalMemory

// The values of [SignalMemory]. Only a signal in host memory may be read.
const (
	SignalMemoryHost         = cSignalMemorySIGNAL_MEMORY_HOST
	SignalMemoryVRAM         = cSignalMemorySIGNAL_MEMORY_VRAM
	SignalMemoryUnrecognized = cSignalMemorySIGNAL_MEMORY_UNRECOGNIZED
	SignalMemoryLookupFailed = cSignalMemorySIGNAL_MEMORY_LOOKUP_FAILED
)
