package eventtest

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
)

// Checker is a consumer that fails at the first violation of the stream's contract. Its zero value is ready to use. It does not use
// package stream, so that it can check that package's users independently.
type Checker struct {
	err                 error
	recording           *event.Recording
	watermark           event.Time
	isRunning           map[event.ProcessID]bool
	threadProcesses     map[event.ThreadID]event.ProcessID
	isStackDefined      map[event.StackID]bool
	counterProcesses    map[event.CounterID]event.ProcessID
	lastReadingTimes    map[event.CounterID]event.Time
	isCopy              map[event.CallID]bool
	allocationProcesses map[event.CallID]event.ProcessID // of the allocations that are not freed
	lastActivityEnds    map[processGPU]event.Time
}

// Consume checks batch against all earlier batches, and returns the first violation.
func (c *Checker) Consume(batch *event.Batch) error {
	if (c.recording == nil) == (batch.Recording == nil) {
		return errors.New("stream contract violated: the first batch, and no other, must have Recording")
	}
	if batch.Recording != nil {
		*c = Checker{
			recording: batch.Recording,
			isRunning: map[event.ProcessID]bool{}, threadProcesses: map[event.ThreadID]event.ProcessID{},
			isStackDefined: map[event.StackID]bool{}, counterProcesses: map[event.CounterID]event.ProcessID{},
			lastReadingTimes: map[event.CounterID]event.Time{}, isCopy: map[event.CallID]bool{},
			allocationProcesses: map[event.CallID]event.ProcessID{}, lastActivityEnds: map[processGPU]event.Time{},
		}
		hasCPU := slices.ContainsFunc(batch.Recording.Agents, func(a agents.Agent) bool { return a.Type == agents.CPU })
		c.requireRule(hasCPU && batch.Recording.Start > 0, "a recording has a start and a CPU", batch.Recording)
	}
	c.checkDefinitions(batch)
	for i := range batch.Calls {
		c.checkCall(&batch.Calls[i])
	}
	c.checkIntervals(batch)
	c.checkOtherEvents(batch)
	if batch.Watermark != 0 {
		c.requireRule(batch.Watermark >= c.watermark, "a watermark never decreases", batch.Watermark)
		c.watermark = batch.Watermark
	}
	return c.err
}

// CheckEnd returns the first violation in a stream that has ended.
func (c *Checker) CheckEnd() error {
	c.requireRule(c.watermark != 0, "a stream ends with a watermark", c.recording)
	return c.err
}

func (c *Checker) requireRule(condition bool, rule string, subject any) {
	if !condition && c.err == nil {
		c.err = fmt.Errorf("stream contract violated: %s: %+v (watermark %d)", rule, subject, c.watermark)
	}
}

func (c *Checker) defineID[K comparable, V any](definitions map[K]V, id K, value V, subject any) {
	var zero K
	_, isDuplicate := definitions[id]
	c.requireRule(id != zero && !isDuplicate, "an id is not zero, and is emitted once", subject)
	definitions[id] = value
}

func (c *Checker) requireProcess(id event.ProcessID, subject any) {
	c.requireRule(c.isRunning[id], "an event follows its process and thread, and precedes their exit", subject)
}

func (c *Checker) requireAfterWatermark(start event.Time, subject any) {
	c.requireRule(start > 0 && start >= c.watermark, "an event has a start, not before the watermark", subject)
}

func (c *Checker) requireStack(id event.StackID, subject any) {
	c.requireRule(id == 0 || c.isStackDefined[id], "an event follows its stack", subject)
}

func (c *Checker) lookupAgentType(id agents.ID) agents.Type {
	if i := slices.IndexFunc(c.recording.Agents, func(a agents.Agent) bool { return a.ID == id }); i >= 0 {
		return c.recording.Agents[i].Type
	}
	return ""
}

func (c *Checker) checkDefinitions(batch *event.Batch) {
	for _, process := range batch.Processes {
		c.defineID(c.isRunning, process.ID, true, process)
		c.requireRule(process.PID > 0, "a process has a PID", process)
	}
	for _, thread := range batch.Threads {
		c.defineID(c.threadProcesses, thread.ID, thread.Process, thread)
		c.requireProcess(thread.Process, thread)
		c.requireRule(thread.TID > 0, "a thread has a TID", thread)
	}
	for _, stack := range batch.Stacks {
		c.defineID(c.isStackDefined, stack.ID, true, stack)
		c.requireRule(len(stack.Frames) > 0, "a stack has frames", stack)
		for i, frame := range stack.Frames {
			c.requireRule(frame.Function != "", "a frame has a name", stack)
			c.requireRule(!frame.Inlined || i+1 < len(stack.Frames) && stack.Frames[i+1].Offset == frame.Offset,
				"an inlined frame is followed by one at its offset", stack)
		}
	}
	for _, counter := range batch.Counters {
		c.defineID(c.counterProcesses, counter.ID, counter.Process, counter)
		c.requireRule(counter.Name != "" && c.lookupAgentType(counter.Agent) != "", "a counter has a name and an agent", counter)
		if counter.Process != 0 {
			c.requireProcess(counter.Process, counter)
		}
	}
}

func (c *Checker) checkCall(call *event.Call) {
	c.defineID(c.isCopy, call.ID, call.IsCopy, call)
	c.requireProcess(c.threadProcesses[call.Thread], call)
	c.requireStack(call.Stack, call)
	c.requireAfterWatermark(call.Start, call)
	c.requireRule(call.Function != "" && call.Role != "", "a call has a function and a role", call)
	c.requireRule(call.Parent != call.ID, "a call is not its own parent", call)
	c.requireRule(call.End == 0 || call.End >= call.Start, "a call does not end before it starts", call)
	c.requireRule((call.Bytes.Known || call.Bytes.Value == 0) && (call.Stream.Known || call.Stream.Value == 0),
		"an unknown value is zero", call)
	for _, endpoint := range []event.End{call.Src, call.Dst} {
		c.requireRule(!endpoint.GPU.Known || endpoint.Memory == event.Device && c.lookupAgentType(endpoint.GPU.Value) == agents.GPU,
			"only device memory has a GPU, which is an agent of the recording", call)
	}
	c.requireRule(call.BatchSize == 0 || call.IsCopy == (call.Parent != 0), "a batch size is on an outermost call and on its copies", call)
	c.checkAllocation(call)
	c.checkCollective(call)
	if call.IsCopy {
		c.requireRule(call.Outcome == event.Succeeded && call.Bytes.Known, "a copy succeeded and its bytes are known", call)
		c.checkTransfer(call.Transfer, call)
	} else {
		c.requireRule(call.Path == event.PathUnknown && call.Transfer == event.Transfer{} && call.Machine == event.MachineState{},
			"only a copy has a path, a transfer and a machine state", call)
	}
}

func (c *Checker) checkTransfer(transfer event.Transfer, subject any) {
	c.requireRule(transfer == event.Transfer{} || transfer.Timing != event.TimingUnknown && 0 < transfer.Start && transfer.Start <= transfer.End,
		"a transfer has ordered times if and only if it has a timing", subject)
}

func (c *Checker) checkOtherEvents(batch *event.Batch) {
	for _, completion := range batch.Completions {
		c.requireRule(c.isCopy[completion.Call], "a completion follows its copy", completion)
		c.checkTransfer(completion.Transfer, completion)
	}
	for _, waits := range batch.ShortWaits {
		c.requireProcess(c.threadProcesses[waits.Thread], waits)
		c.requireRule(waits.Function != "" && waits.Calls > 0 && waits.Blocked >= 0 && waits.Start <= waits.End,
			"short waits have a function, a count and times in order", waits)
	}
	for _, sample := range batch.Samples {
		c.requireProcess(c.threadProcesses[sample.Thread], sample)
		c.requireStack(sample.Stack, sample)
		c.requireAfterWatermark(sample.Time, sample)
		c.requireRule(c.recording.SamplePeriod > 0, "there are no samples if SamplePeriod is zero", sample)
	}
	for _, reading := range batch.Readings {
		process, isDefined := c.counterProcesses[reading.Counter]
		c.requireRule(isDefined && (process == 0 || c.isRunning[process]), "a reading follows its counter, and precedes its exit", reading)
		c.requireAfterWatermark(reading.Time, reading)
		c.requireRule(reading.Time >= c.lastReadingTimes[reading.Counter], "a counter's readings arrive in order", reading)
		c.requireRule(!math.IsNaN(reading.Value) && !math.IsInf(reading.Value, 0), "a reading is finite", reading)
		c.lastReadingTimes[reading.Counter] = reading.Time
	}
	for _, loss := range batch.Losses {
		c.requireRule(loss.Kind != "" && loss.Count+loss.Bytes > 0, "a loss has a kind and a size", loss)
		start, end := loss.Interval()
		c.requireRule(start <= end, "a loss's interval is in order", loss)
	}
	for _, notice := range batch.Notices {
		c.requireRule(notice.Text != "", "a notice has a text", notice)
		if notice.Process != 0 {
			c.requireProcess(notice.Process, notice)
		}
	}
	for _, exit := range batch.Exits {
		c.requireProcess(exit.Process, exit)
		c.isRunning[exit.Process] = false
	}
}
