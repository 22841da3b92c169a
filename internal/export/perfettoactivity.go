package export

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/export/perfetto"
	"github.com/roctap/roctap/internal/stream"
)

// ensureChildTrack returns the track with name under process, adding it if necessary.
func (s *perfettoStream) ensureChildTrack(process *perfettoProcess, name string) perfetto.Track {
	if process.childTracks[name] == 0 {
		process.childTracks[name] = s.trace.AddTrack(s.ensureProcessTrack(process), name)
	}
	return process.childTracks[name]
}

// drawGPUActivity draws the total time of each state and each kernel as consecutive slices within the interval of activity.
// Their durations therefore sum correctly, but their order is arbitrary.
func (s *perfettoStream) drawGPUActivity(activity *event.GPUActivity, process *perfettoProcess) {
	suffix := " (sampled)"
	if activity.IsMeasured {
		suffix = " (total)"
	}
	start, end := s.ToAxisTime(activity.Start), s.ToAxisTime(activity.End)
	// drawShare draws e from sliceStart, with sampleCount as an annotation, and returns the end of the slice.
	drawShare := func(track perfetto.Track, sliceStart int64, duration time.Duration, sampleCount uint32, e perfetto.Event) int64 {
		if e.Name += suffix; !activity.IsMeasured {
			e.Args = append(e.Args, perfetto.Int("samples", int64(sampleCount)))
		}
		sliceEnd := min(sliceStart+int64(duration), end)
		s.trace.AddSlice(track, sliceStart, sliceEnd, e)
		return sliceEnd
	}
	gpuName, sliceStart := s.formatGPUName(activity.GPU), start
	stateTrack := s.ensureChildTrack(process, gpuName+" state, totals per interval")
	for _, state := range event.GPUStates() {
		if duration := activity.Times.Get(state); duration > 0 {
			sliceStart = drawShare(stateTrack, sliceStart, duration, activity.Samples, perfetto.Event{Name: state.String()})
		}
	}
	sliceStart = start
	// The shortest come first, so that a kernel with no time is not at the boundary with the next interval.
	for _, kernel := range slices.SortedStableFunc(slices.Values(activity.Kernels), func(a, b event.KernelActivity) int { return cmp.Compare(a.Time, b.Time) }) {
		e := perfetto.Event{Name: cmp.Or(kernel.Kernel.Name, event.UnknownKernelName), Args: []perfetto.Arg{perfetto.Int("dispatches", int64(kernel.Dispatches))}}
		if kernel.IsAmbiguous {
			e.Args = append(e.Args, perfetto.Text("stack", event.AmbiguousLaunchName))
		} else if kernel.Stack != 0 {
			e.Args = append(e.Args, s.newStackArg(kernel.Stack))
		}
		sliceStart = drawShare(s.ensureChildTrack(process, gpuName+" kernels, totals per interval"), sliceStart, kernel.Time, kernel.Samples, e)
	}
}

func (s *perfettoStream) drawWallSample(sample *event.WallSample, thread *perfettoThread) {
	track, parent := &thread.stateTrack, s.ensureProcessTrack(thread.process)
	e := perfetto.Event{Name: string(sample.State) + " (sampled)", Args: []perfetto.Arg{perfetto.Int("samples", int64(sample.Samples))}}
	if sample.IsBackground {
		track, parent = &thread.backgroundTrack, s.ensureChildTrack(thread.process, "sleeping threads that drive no GPU")
	} else {
		e.Args = append(e.Args, newTextArg("gpu_state", sample.GPUState.String()))
	}
	if *track == 0 {
		*track = s.trace.AddTrack(parent, fmt.Sprintf("state of %s %d", thread.Name, thread.TID))
	}
	if sample.Function != "" {
		e.Args = append(e.Args, newTextArg("function", sample.Function))
	}
	if sample.Stack != 0 {
		e.Args = append(e.Args, s.newStackArg(sample.Stack))
	}
	s.trace.AddSlice(*track, s.ToAxisTime(sample.Start), s.ToAxisTime(sample.End), e)
}

func (s *perfettoStream) drawRange(r *event.Range, thread *perfettoThread) {
	track, depth := &thread.ranges, len(slices.Collect(r.Ranges.All()))
	if r.Kind == event.ProcessRange {
		track, depth = &thread.process.ranges, 0
	}
	if track.parent == 0 {
		track.parent, track.name = s.ensureProcessTrack(thread.process), fmt.Sprintf("ranges of %s %d", thread.Name, thread.TID)
		if r.Kind == event.ProcessRange {
			track.name = "ranges of the process"
		}
	}
	e := perfetto.Event{Name: r.Text, Args: []perfetto.Arg{newTextArg("kind", string(r.Kind))}}
	if r.End == 0 {
		e.Args = append(e.Args, perfetto.Text("end", "not seen"))
	}
	track.drawSlice(s.trace, depth, s.ToAxisTime(r.Start), s.ToAxisTime(max(r.Start, r.End)), e)
}

// A memoryCounter is the track of a process's live allocations on one GPU, or on none.
type memoryCounter struct {
	track     perfetto.Track
	byteCount int64
	lastTime  event.Time
}

// A liveAllocation is an allocation that has not been freed, and the counter that includes it.
type liveAllocation struct {
	counter   *memoryCounter
	byteCount int64
}

// drawMemoryInUse updates a counter of process if call allocated or freed memory.
func (s *perfettoStream) drawMemoryInUse(call *event.Call, process *perfettoProcess) {
	change, isChanged := process.allocations.Remove(call)
	change.byteCount = -change.byteCount
	if stream.IsSuccessfulAllocation(call) {
		name := call.Allocation.Kind.String() + " allocated_bytes"
		if call.Allocation.GPU.Known {
			name = s.formatGPUName(call.Allocation.GPU) + " " + name
		}
		if process.memoryCounters[name] == nil {
			process.memoryCounters[name] = &memoryCounter{track: s.trace.AddCounterTrack(s.ensureProcessTrack(process), name)}
		}
		change = liveAllocation{process.memoryCounters[name], int64(call.Bytes.Value)}
		isChanged = process.allocations.Add(call, change)
	}
	if counter := change.counter; isChanged {
		// The calls of different threads are not sorted, and Perfetto shows the value that has the latest time.
		counter.byteCount, counter.lastTime = counter.byteCount+change.byteCount, max(counter.lastTime, call.Start, call.End)
		s.trace.AddCounterValue(counter.track, s.ToAxisTime(counter.lastTime), float64(counter.byteCount))
	}
}
