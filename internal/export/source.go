package export

import (
	"fmt"
	"strconv"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream/timebase"
)

// A source is an input file, with methods that name its devices.
type source struct{ *timebase.File }

// findGPUIndex returns the user-visible index of agent id. It is unknown unless the agent is a GPU.
func (s source) findGPUIndex(id event.Maybe[agents.ID]) event.Maybe[int] {
	agent, found := agents.List(s.Agents).ByID(id.Value)
	if !id.Known || !found || agent.Type != agents.GPU {
		return event.Maybe[int]{}
	}
	return event.Known(agent.GPUIndex)
}

func (s source) formatGPUName(id event.Maybe[agents.ID]) string {
	if index := s.findGPUIndex(id); index.Known {
		return "GPU " + strconv.Itoa(index.Value)
	}
	return "unknown GPU"
}

// formatCounterDevice returns the name of the GPU or CPU that counter measures, or "" if it has neither.
func (s source) formatCounterDevice(counter *event.Counter) string {
	switch {
	case counter.CPU.Known:
		return fmt.Sprint("CPU ", counter.CPU.Value)
	case s.findGPUIndex(event.Known(counter.Agent)).Known:
		return s.formatGPUName(event.Known(counter.Agent))
	}
	return ""
}
