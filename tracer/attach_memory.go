package tracer

import (
	"github.com/roctap/roctap/internal/machine"
	"github.com/roctap/roctap/internal/target"
)

// attachState is the state of a process at the time when it became a target.
type attachState struct {
	hasUsedGPU bool // it has made calls that are not in the recording
	gpuMemory  machine.GPUMemory
}

// readAttachStates reads the state of each target. It must run immediately before tracing is enabled.
func (t *Tracer) readAttachStates() {
	t.attachStates = map[uint32]attachState{}
	for _, runningProcess := range t.targets.ListRunningProcesses() {
		var state attachState
		if runningProcess.UsesROCm() && !runningProcess.IsDeferred() {
			state.gpuMemory = t.machine.ReadGPUMemory(runningProcess.PID)
			state.hasUsedGPU = len(state.gpuMemory) > 0 || runningProcess.HasOpenedDriver()
		}
		t.attachStates[runningProcess.ID] = state
	}
}

// takeAttachState returns the state of targetProcess, and deletes it. A running process that became a target later, as by
// a move into the cgroup, holds an unknown amount of memory.
func (t *Tracer) takeAttachState(targetProcess *target.Process) attachState {
	state, isFound := t.attachStates[targetProcess.ID]
	if !isFound {
		return attachState{hasUsedGPU: targetProcess.PredatesSelection() && targetProcess.HasOpenedDriver()}
	}
	delete(t.attachStates, targetProcess.ID)
	return state
}
