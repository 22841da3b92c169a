package dump

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/deadline"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/stacks"
	"github.com/roctap/roctap/internal/target"
)

// Config specifies what to dump.
type Config struct {
	Selection target.Selection
	Sysroot   string // the directory that contains sys/
	// Timeout is the longest wait for the mappings of a process, and again for its stacks. Its memory or files may block.
	Timeout time.Duration
}

// The marker frames of a thread that has no stack.
const (
	markerTimedOut = "[process memory blocked]"
	markerUnstable = "[thread ran during every read]"
)

// Dumper holds the selected processes and the programs that read their threads.
type Dumper struct {
	config    Config
	agents    agents.List
	probes    *probe.Probes
	programs  *probe.ThreadPrograms
	targets   *target.Tracker
	collector *stacks.Collector
}

// Open finds the running processes that config selects, and reads their mappings.
// It needs root. The caller must close the result.
func Open(ctx context.Context, config Config) (_ *Dumper, err error) {
	if err := config.Selection.Validate(); err != nil {
		return nil, err
	}
	d := &Dumper{config: config}
	if d.agents, err = agents.Discover(config.Sysroot); err != nil {
		return nil, err
	}
	if d.probes, err = probe.LoadDetached(); err != nil {
		return nil, err
	}
	d.programs = d.probes.NewThreadPrograms()
	loadResult := make(chan error, 1)
	go func() { loadResult <- d.programs.LoadPrograms(true) }()
	if d.targets, err = target.StartTracker(ctx, d.probes, config.Selection, target.Options{IsPassive: true, StartTimeout: config.Timeout}); err == nil {
		d.collector, err = stacks.StartCollector(d.probes, d.targets)
	}
	if err = errors.Join(err, <-loadResult); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// Close releases the resources of d. It takes seconds if a process is blocked, so print the snapshot first.
func (d *Dumper) Close() {
	if d.collector != nil {
		d.collector.Close()
	}
	if d.targets != nil {
		d.targets.Close()
	}
	d.programs.Close()
	d.probes.Close()
}

// TakeSnapshot reads all processes concurrently. If the selection is the whole machine, it omits those without ROCm.
func (d *Dumper) TakeSnapshot() (*Snapshot, error) {
	targets := slices.DeleteFunc(d.targets.ListRunningProcesses(), func(p *target.Process) bool { return d.config.Selection.All && !p.UsesROCm() })
	processes, readErrors := make([]Process, len(targets)), make([]error, len(targets))
	timestamp := time.Now()
	var reads sync.WaitGroup
	for i, targetProcess := range targets {
		reads.Go(func() { processes[i], readErrors[i] = d.readProcess(targetProcess) })
	}
	reads.Wait()
	if err := errors.Join(readErrors...); err != nil {
		return nil, err
	}

	noticeTexts := []string{}
	_, notices := d.targets.DrainUpdates()
	for _, notice := range notices {
		if notice.Kind != "" || strings.Contains(notice.Text, "stacks") { // the others concern traced calls
			noticeTexts = append(noticeTexts, notice.Text)
		}
	}
	processes = slices.DeleteFunc(processes, func(process Process) bool { return len(process.Threads) == 0 }) // they have exited
	for _, process := range processes {
		if process.QueueError != "" {
			noticeTexts = append(noticeTexts, fmt.Sprintf("queues of process %d may be missing: %s", process.PID, process.QueueError))
		}
	}
	return newSnapshot(timestamp, processes, noticeTexts), nil
}

func (d *Dumper) readProcess(targetProcess *target.Process) (Process, error) {
	description := targetProcess.WaitForDescription()
	process := Process{
		PID: description.PID, Name: description.Name, Command: description.Command, Job: description.Job, Rank: description.Rank,
		UsesROCm: targetProcess.UsesROCm(), Queues: []Queue{},
	}
	var queueRead sync.WaitGroup
	if process.UsesROCm {
		queueRead.Go(func() {
			foundQueues, err := runWithTimeout(d.config.Timeout+progressInterval, func() ([]Queue, error) { return readQueues(process.PID, d.agents) })
			if process.Queues = append(process.Queues, foundQueues...); err != nil {
				process.QueueError = err.Error()
			}
		})
	}
	samples, err := runWithTimeout(d.config.Timeout, func() ([]*stacks.ThreadSample, error) { return d.readThreads(targetProcess) })
	if process.IsBlocked = errors.Is(err, deadline.ErrTimeout); process.IsBlocked {
		process.Threads, err = d.listThreads(targetProcess)
	} else {
		process.Threads = d.symbolizeSamples(targetProcess, samples)
	}
	if queueRead.Wait(); err != nil {
		return process, fmt.Errorf("read the threads of process %d: %w", process.PID, err)
	}
	return process, nil
}

// runWithTimeout returns the results of read, or abandons it after timeout and returns [deadline.ErrTimeout].
func runWithTimeout[T any](timeout time.Duration, read func() (T, error)) (T, error) {
	return new(deadline.Guard).Run(new(deadline.Budget(timeout)), read)
}

// readThreads returns a sample of each thread of process. It may block.
func (d *Dumper) readThreads(process *target.Process) ([]*stacks.ThreadSample, error) {
	reader, err := d.collector.NewThreadReader(d.programs, process)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	return reader.ReadThreads()
}

// symbolizeSamples returns the threads of process that samples describe. Each file's symbols have their own timeout.
func (d *Dumper) symbolizeSamples(process *target.Process, samples []*stacks.ThreadSample) []Thread {
	threads, symbolizer := make([]Thread, len(samples)), stacks.NewSymbolizer(d.collector)
	for i, sample := range samples {
		threads[i] = d.newThread(process, &sample.Identity, sample.SchedulerState, markerUnstable)
		if thread, stack := &threads[i], sample.Stack; stack != nil {
			thread.frames, thread.Function, thread.IsRuntimeThread = symbolizer.SymbolizeThreadStack(stack), stack.Call.Name, stack.Call.IsRuntimeThread
		}
	}
	return threads
}

// listThreads returns the threads of process without their stacks. It never blocks.
func (d *Dumper) listThreads(process *target.Process) ([]Thread, error) {
	iterator, err := d.programs.NewThreadIterator(process.PID)
	if err != nil {
		return nil, err
	}
	defer iterator.Close()
	statuses, err := iterator.AppendThreads(nil)
	threads := make([]Thread, len(statuses))
	for i, status := range statuses {
		threads[i] = d.newThread(process, new(probe.Thread(status.Identity)), status.State, markerTimedOut)
	}
	return threads, err
}

// newThread returns a thread of process whose stack is only marker.
func (d *Dumper) newThread(process *target.Process, identity *probe.Thread, schedulerState uint32, marker string) Thread {
	return Thread{
		TID: int(identity.Tid), Name: d.targets.RedactThreadName(process, probe.TaskName(identity.Name)),
		State: formatSchedulerState(schedulerState), frames: []event.Frame{{Kind: event.MarkerFrame, Function: marker}},
	}
}
