package machine

import (
	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/smi"
)

// GPUMemory is the number of bytes that a process holds on each GPU. It omits the GPUs that the process cannot use, and
// is empty if the amounts are unknown.
type GPUMemory map[agents.ID]float64

// ReadGPUMemory returns the driver's figures for the process pid, on all GPUs of the machine.
func (m *Monitor) ReadGPUMemory(pid int) GPUMemory {
	if !isInitialPIDNamespace() {
		return nil
	}
	memory := GPUMemory{}
	var usage smi.Sample
	for _, gpu := range m.allGPUs {
		if smi.ReadProcess(m.sysroot, pid, gpu, &usage) != nil {
			return nil
		}
		if byteCount, isKnown := usage.Get(smi.ProcessVRAM); isKnown {
			memory[gpu.ID] = byteCount
		}
	}
	return memory
}

// RecordAttachMemory defines the [event.GPUMemoryAtAttach] counters of process, which held memory at attachTime. If the
// amounts are unknown, every GPU has a counter with no reading.
func (m *Monitor) RecordAttachMemory(process event.ProcessID, memory GPUMemory, attachTime event.Time) {
	for _, gpu := range m.allGPUs {
		s := &series{counter: event.Counter{Name: event.GPUMemoryAtAttach, Unit: "bytes", Agent: gpu.ID, Process: process}}
		if len(memory) == 0 {
			m.encoder.defineCounter(s)
		} else if memory[gpu.ID] > 0 {
			m.encoder.addPoint(s, attachTime, memory[gpu.ID])
			m.encoder.endRun(s)
		}
	}
}
