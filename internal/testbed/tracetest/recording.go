package tracetest

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
	"github.com/roctap/roctap/rocpd"
)

// Recording is a validated event stream in canonical form: each completion is merged into its call.
type Recording struct {
	event.Batch
	Result // set by [Run.FinishRecording]
	Prefix string
	// MissedDispatches are the notices of kind [event.NoticeMissedDispatches]. They are not in Notices, since they depend on
	// the timing of a process's exit.
	MissedDispatches []event.Notice

	processes map[event.ProcessID]event.Process
	threads   map[event.ThreadID]event.Thread
	stacks    map[event.StackID][]event.Frame
}

// LoadRecording replays the database prefix+".db".
func LoadRecording(t testing.TB, prefix string) *Recording {
	t.Helper()
	r := CollectRecording(t, func(consumer event.Consumer) error { return rocpd.Replay(prefix+".db", consumer) })
	r.Prefix = prefix
	return r
}

// WaitForRecording replays the database of a running recording until isSatisfied returns true for its committed events.
// description names the condition in the timeout message.
func (r *Run) WaitForRecording(t testing.TB, description string, isSatisfied func(*Recording) bool) {
	t.Helper()
	WaitUntil(t, description, func() bool {
		var collector eventtest.Collector
		return rocpd.Replay(r.Prefix+".db", &collector) == nil && isSatisfied(newRecording(collector.Canonical()))
	})
}

// CollectRecording validates and returns the stream that produce sends to its consumer.
func CollectRecording(t testing.TB, produce func(event.Consumer) error) *Recording {
	t.Helper()
	var (
		checker   eventtest.Checker
		collector eventtest.Collector
	)
	testbed.RequireNoError(t, produce(event.Tee(&checker, &collector)))
	testbed.RequireNoError(t, checker.CheckEnd())
	return newRecording(collector.Canonical())
}

// newRecording indexes the processes, threads and stacks of batch.
func newRecording(batch event.Batch) *Recording {
	r := &Recording{
		Batch:     batch,
		processes: map[event.ProcessID]event.Process{},
		threads:   map[event.ThreadID]event.Thread{},
		stacks:    map[event.StackID][]event.Frame{},
	}
	r.Notices = nil
	for _, notice := range batch.Notices {
		if notice.Kind == event.NoticeMissedDispatches {
			r.MissedDispatches = append(r.MissedDispatches, notice)
		} else {
			r.Notices = append(r.Notices, notice)
		}
	}
	for _, process := range r.Processes {
		r.processes[process.ID] = process
	}
	for _, thread := range r.Threads {
		r.threads[thread.ID] = thread
	}
	for _, stack := range r.Stacks {
		r.stacks[stack.ID] = stack.Frames
	}
	return r
}

// ReadProfile parses and validates the file r.Prefix+".pb.gz".
func (r *Recording) ReadProfile(t testing.TB) *profile.Profile {
	t.Helper()
	data, err := os.ReadFile(r.Prefix + ".pb.gz")
	testbed.RequireNoError(t, err)
	p, err := profile.ParseData(data)
	testbed.RequireNoError(t, err)
	return p
}

// Copies returns the calls that are counted as copies.
func (r *Recording) Copies() []event.Call {
	return slices.DeleteFunc(slices.Clone(r.Calls), func(call event.Call) bool { return !call.IsCopy })
}

// Thread returns the thread with the given id.
func (r *Recording) Thread(id event.ThreadID) event.Thread { return r.threads[id] }

// Process returns the process of the thread with the given id.
func (r *Recording) Process(id event.ThreadID) event.Process {
	return r.processes[r.threads[id].Process]
}

// Frames returns the frames of the stack with the given id, innermost first.
func (r *Recording) Frames(id event.StackID) []event.Frame { return r.stacks[id] }

// FunctionNames returns the function names of the stack with the given id, innermost first.
func (r *Recording) FunctionNames(id event.StackID) []string {
	names := make([]string, len(r.stacks[id]))
	for i, frame := range r.stacks[id] {
		names[i] = frame.Function
	}
	return names
}

// CounterReadings returns the readings of the counter with the given id.
func (r *Recording) CounterReadings(id event.CounterID) []event.Reading {
	return slices.DeleteFunc(slices.Clone(r.Readings), func(reading event.Reading) bool { return reading.Counter != id })
}

// CountLosses returns the total count of the losses of the given kind.
func (r *Recording) CountLosses(kind event.LossKind) (lostCount uint64) {
	for _, loss := range r.Losses {
		if loss.Kind == kind {
			lostCount += loss.Count
		}
	}
	return lostCount
}

// FindNotices returns the notices that contain text.
func (r *Recording) FindNotices(text string) []event.Notice {
	return slices.DeleteFunc(slices.Clone(r.Notices), func(notice event.Notice) bool { return !strings.Contains(notice.Text, text) })
}

// CallsWithRole returns the calls that have role.
func (r *Recording) CallsWithRole(role event.Role) []event.Call {
	return slices.DeleteFunc(slices.Clone(r.Calls), func(call event.Call) bool { return call.Role != role })
}

// KernelTotals returns the sums of the dispatches, samples and time of each kernel, by name.
func (r *Recording) KernelTotals() map[string]event.KernelActivity {
	totals := map[string]event.KernelActivity{}
	for _, activity := range r.GPUActivities {
		for _, kernel := range activity.Kernels {
			total := totals[kernel.Kernel.Name]
			totals[kernel.Kernel.Name] = event.KernelActivity{
				Kernel: kernel.Kernel, Dispatches: total.Dispatches + kernel.Dispatches, Samples: total.Samples + kernel.Samples, Time: total.Time + kernel.Time,
			}
		}
	}
	return totals
}

// SumGPUTimes returns the total of the times of all processes and GPUs.
func (r *Recording) SumGPUTimes() (times event.GPUTimes) {
	for _, activity := range r.GPUActivities {
		for _, state := range event.GPUStates() {
			times.Add(state, activity.Times.Get(state))
		}
	}
	return times
}
