package export

import (
	"fmt"
	"strings"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/export/perfetto"
	"github.com/roctap/roctap/internal/textfmt"
)

func formatFrame(frame event.Frame) string {
	if frame.File == "" {
		return frame.Function
	}
	return fmt.Sprintf("%s (%s:%d)", frame.Function, frame.File, frame.Line)
}

func newTextArg(name, value string) perfetto.Arg {
	return perfetto.Text(name, textfmt.EscapeNonPrintable(value))
}

func (s *perfettoStream) drawCall(call *event.Call, thread *perfettoThread) {
	s.drawMemoryInUse(call, thread.process)
	e := perfetto.Event{Name: call.Function, Args: s.buildArgs(call)}
	if isTimed(call) {
		if call.Transfer.Start >= call.Start { // a flow cannot go back in time
			s.exporter.lastFlowID++
			e.FlowOut = s.exporter.lastFlowID
		}
		device := s.selectTransferDevice(call)
		s.exporter.transfers.addTransfer(transfer{
			lanes: s.exporter.transfers.ensureLaneSet(link{device, call.Direction()}, s.exporter.ensureGroupTrack(device)),
			start: s.ToAxisTime(call.Transfer.Start), end: s.ToAxisTime(call.Transfer.End),
			timing: call.Transfer.Timing, bytes: call.Bytes.Value, flowID: e.FlowOut,
		})
	}
	switch {
	case call.End == 0:
		e.Args = append(e.Args, perfetto.Text("end", "not seen"))
		s.trace.AddInstant(s.ensureCallTrack(thread), s.ToAxisTime(call.Start), e)
	case call.IsBatchElement(): // the parent call has the slice
		s.trace.AddInstant(s.ensureCallTrack(thread), s.ToAxisTime(call.Start), e)
	default:
		s.trace.AddSlice(s.ensureCallTrack(thread), s.ToAxisTime(call.Start), s.ToAxisTime(call.End), e)
	}
}

// selectTransferDevice returns the name of the device under which the transfer of call is drawn. Between two GPUs, it is the
// source.
func (s *perfettoStream) selectTransferDevice(call *event.Call) string {
	switch {
	case call.Direction() == event.HostToHost:
		return s.hostPrefix + "host"
	case call.Src.GPU.Known:
		return s.hostPrefix + s.formatGPUName(call.Src.GPU)
	}
	return s.hostPrefix + s.formatGPUName(call.Dst.GPU)
}

func (s *perfettoStream) buildArgs(call *event.Call) []perfetto.Arg {
	args := s.args[:0]
	if call.Bytes.Known {
		// Only a call with IsCopy has the "bytes" annotation, so that a sum of it counts each copy once.
		name := "size"
		if call.IsCopy {
			name = "bytes"
		}
		args = append(args, perfetto.Int(name, int64(call.Bytes.Value)))
	}
	if call.IsCopy {
		args = append(args, newTextArg("direction", call.Direction().String()), newTextArg("src", s.formatEndpoint(call.Src)), newTextArg("dst", s.formatEndpoint(call.Dst)),
			newTextArg("path", call.Path.String()), newTextArg("timing", call.Transfer.Timing.String()))
	}
	if call.BatchSize != 0 {
		args = append(args, perfetto.Int("batch_size", int64(call.BatchSize)))
	}
	args = appendEstimateArgs(args, call.Weight, call.ComputeTotals())
	args = appendCollectiveArgs(s.appendAllocationArgs(args, call.Allocation), call.Collective)
	if call.Ranges != nil {
		args = append(args, newTextArg("range", formatRanges(call.Ranges)))
	}
	if call.Stream.Known {
		args = append(args, perfetto.Pointer("stream", call.Stream.Value))
	}
	if call.Outcome != event.Succeeded {
		args = append(args, newTextArg("outcome", call.Outcome.String()))
	}
	if call.Outcome == event.Failed {
		args = append(args, perfetto.Int("status", int64(call.Status)))
	}
	if call.Stack != 0 {
		args = append(args, s.newStackArg(call.Stack))
	}
	s.args = args
	return args
}

// appendEstimateArgs appends weight and totals, those of one event, to args if they are estimates.
func appendEstimateArgs(args []perfetto.Arg, weight event.Weight, totals event.Totals) []perfetto.Arg {
	if !weight.IsEstimate() {
		return args
	}
	return append(args, perfetto.Int("estimated_calls", int64(totals.Calls)), perfetto.Int("estimated_bytes", int64(totals.Bytes)))
}

func (s *perfettoStream) formatEndpoint(endpoint event.End) string {
	if endpoint.Memory == event.Device {
		return s.formatGPUName(endpoint.GPU)
	}
	return endpoint.Memory.String()
}

func (s *perfettoStream) newStackArg(id event.StackID) perfetto.Arg {
	if _, ok := s.stackTexts[id]; !ok {
		if len(s.stackTexts) == maxStackTexts {
			clear(s.stackTexts)
		}
		var lines []string
		for _, frame := range s.tables.Stack(id) {
			lines = append(lines, textfmt.EscapeNonPrintable(formatFrame(frame)))
		}
		s.stackTexts[id] = strings.Join(lines, "\n")
	}
	return perfetto.Text("stack", s.stackTexts[id])
}

// appendAllocationArgs appends the annotations of allocation, which may be nil, to args.
func (s *perfettoStream) appendAllocationArgs(args []perfetto.Arg, allocation *event.Allocation) []perfetto.Arg {
	if allocation == nil {
		return args
	}
	args = append(args, newTextArg("kind", allocation.Kind.String()))
	if allocation.Address != 0 {
		args = append(args, perfetto.Pointer("address", allocation.Address))
	}
	return appendIfKnown(appendIfKnown(args, "gpu", s.findGPUIndex(allocation.GPU)), "in_use_bytes", allocation.InUseBytes)
}

// appendCollectiveArgs appends the annotations of collective, which may be nil, to args.
func appendCollectiveArgs(args []perfetto.Arg, collective *event.Collective) []perfetto.Arg {
	if collective == nil {
		return args
	}
	if collective.DataType != "" {
		args = append(args, newTextArg("data_type", collective.DataType))
	}
	if collective.Communicator.Known {
		args = append(args, perfetto.Pointer("communicator", collective.Communicator.Value))
	}
	args = appendIfKnown(appendIfKnown(args, "rank", collective.Rank), "rank_count", collective.RankCount)
	return appendIfKnown(appendIfKnown(args, "peer", collective.Peer), "sequence", collective.Sequence)
}

func appendIfKnown[T int | uint64](args []perfetto.Arg, name string, number event.Maybe[T]) []perfetto.Arg {
	if !number.Known {
		return args
	}
	return append(args, perfetto.Int(name, int64(number.Value)))
}
