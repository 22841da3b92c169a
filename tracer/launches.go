package tracer

import (
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/queues"
)

// assignLaunch returns the launch of dispatch. It is used only if launches are probed.
func (m *merger) assignLaunch(dispatch *queues.Dispatch) queues.Launch {
	var stack event.StackID
	if p := m.processesByStreamID[dispatch.Process]; p != nil {
		wasTraced := !p.hasUntracedCalls || dispatch.EnqueueStart >= m.enableTime
		stack = p.calls.FindLaunchStack(dispatch.Queue, dispatch.PacketIndex, wasTraced)
	}
	isBlitKernel := dispatch.Kernel != nil && dispatch.Kernel.State == event.GPUCopy // HSA submits its own without a probed call
	return queues.Launch{Stack: stack, IsAmbiguous: stack == 0 && !isBlitKernel}
}
