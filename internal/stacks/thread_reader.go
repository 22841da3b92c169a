package stacks

import (
	"maps"
	"slices"

	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/stacks/cpython"
	"github.com/roctap/roctap/internal/target"
)

// captureGroupSize is the number of threads that are captured before any of them is unwound. Capturing is the faster step,
// so the stacks of a group are nearly simultaneous.
const captureGroupSize = 16

// ThreadSample is the state of a thread at one time. It is immutable.
type ThreadSample struct {
	Identity probe.Thread
	// SchedulerState is the kernel's task state, such as TASK_INTERRUPTIBLE. It is zero if the thread is running or runnable.
	SchedulerState uint32
	Stack          *ThreadStack // nil if the thread ran during every attempt to read it
}

// IsOnCPU reports whether the thread was running or runnable.
func (s *ThreadSample) IsOnCPU() bool { return s.SchedulerState == 0 }

// ThreadStack is the native and Python stack of a [ThreadSample]. It is immutable.
type ThreadStack struct {
	Hash uint64 // equal for stacks that have the same frames
	Call RuntimeCall

	native     *nativeStack
	pythonHash uint64
	python     cpython.Stack // a thread can sleep for longer than a decoder retains its stack
}

// ThreadReader samples all threads of one process, without waking or stopping any. It is not safe for concurrent use.
type ThreadReader struct {
	collector *Collector
	programs  *probe.ThreadPrograms
	process   *target.Process
	iterator  *probe.ThreadIterator
	bursts    *BurstWaiter

	builder   stackBuilder
	pageCache pageCache
	captures  [captureGroupSize]threadCapture
	statuses  []probe.ThreadStatus
	threads   map[uint32]*threadEntry // by TID
	readCount uint64
}

// threadEntry is what a [ThreadReader] retains of a thread.
type threadEntry struct {
	status probe.ThreadStatus // at the time of sample
	sample *ThreadSample
	// isReusable is set if the stack of sample is valid until the thread runs again.
	isReusable  bool
	pythonPages []uint64 // the addresses that the latest Python walk needed
	readCount   uint64   // that of the reader when it last listed the thread
}

// NewThreadReader returns a reader of the threads of process. It waits for programs to be verified. The caller must close
// the reader.
func (c *Collector) NewThreadReader(programs *probe.ThreadPrograms, process *target.Process) (*ThreadReader, error) {
	if err := programs.LoadPrograms(false); err != nil {
		return nil, err
	}
	iterator, err := programs.NewThreadIterator(process.PID)
	if err != nil {
		return nil, err
	}
	return &ThreadReader{
		collector: c, programs: programs, process: process, iterator: iterator, bursts: c.NewBurstWaiter(),
		builder: stackBuilder{seed: c.builder.seed, unwinder: c.builder.unwinder}, threads: map[uint32]*threadEntry{},
	}, nil
}

// Close releases the reader's resources.
func (r *ThreadReader) Close() { r.iterator.Close() }

// ReadThreads returns a sample of each thread, or none once the process has exited or called exec. A thread that has not
// changed since the previous call has the same pointer. It may block on the memory or the files of the process.
func (r *ThreadReader) ReadThreads() (samples []*ThreadSample, err error) {
	if r.statuses, err = r.iterator.AppendThreads(r.statuses[:0]); err != nil {
		return nil, err
	}
	r.readCount++
	samples = make([]*ThreadSample, 0, len(r.statuses))
	var changedEntries []*threadEntry
	for i := range r.statuses {
		status := &r.statuses[i]
		entry := r.threads[status.Identity.Tid]
		if entry == nil {
			entry = &threadEntry{}
			r.threads[status.Identity.Tid] = entry
		}
		if entry.readCount == r.readCount {
			continue // an iterator can repeat threads while others exit
		}
		entry.readCount = r.readCount
		if !entry.isReusable || hasRun(&entry.status, status) {
			entry.status, changedEntries = *status, append(changedEntries, entry)
			continue
		}
		if entry.sample.SchedulerState != status.State {
			entry.sample = &ThreadSample{entry.sample.Identity, status.State, entry.sample.Stack}
		}
		samples = append(samples, entry.sample)
	}
	if len(r.threads) > len(samples)+len(changedEntries) {
		maps.DeleteFunc(r.threads, func(_ uint32, entry *threadEntry) bool { return entry.readCount != r.readCount })
	}
	for group := range slices.Chunk(changedEntries, captureGroupSize) {
		if samples, err = r.appendNewSamples(samples, group); err != nil {
			return nil, err
		}
	}
	return samples, nil
}

// hasRun reports whether a thread may have executed an instruction between earlierStatus and laterStatus.
func hasRun(earlierStatus, laterStatus *probe.ThreadStatus) bool {
	return earlierStatus.IsRunning || laterStatus.IsRunning || laterStatus.HasExited || earlierStatus.SwitchCount != laterStatus.SwitchCount || earlierStatus.Task != laterStatus.Task
}

// appendNewSamples samples the thread of each of entries, and appends those that have not exited to samples.
func (r *ThreadReader) appendNewSamples(samples []*ThreadSample, entries []*threadEntry) ([]*ThreadSample, error) {
	timestamp := ktime.Now()
	for i, entry := range entries {
		if err := r.captureThread(entry, &r.captures[i]); err != nil {
			return nil, err
		}
	}
	r.bursts.Wait(timestamp) // the first stack inside a library takes about 100 ms
	for i, entry := range entries {
		capture := &r.captures[i]
		entry.status, entry.isReusable = capture.context.Status, false
		if entry.status.HasExited {
			continue
		}
		entry.sample = &ThreadSample{Identity: probe.Thread(entry.status.Identity)}
		if !entry.status.IsRunning {
			entry.sample.SchedulerState = entry.status.State
		}
		entry.sample.Stack, entry.isReusable = r.buildStack(capture, timestamp)
		samples = append(samples, entry.sample)
	}
	return samples, nil
}
