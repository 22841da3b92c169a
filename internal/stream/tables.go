// Package stream stores a consumer's state for the ids of one event stream, for as long as events can refer to them.
//
// It implements the lifetime rules of package event: exits, [event.ThreadWindow] and [event.StackWindow].
// A lookup does not allocate.
package stream

import (
	"iter"
	"maps"
	"slices"

	"github.com/roctap/roctap/event"
)

// Unused is the type argument for a kind of id for which a consumer has no state.
type Unused = struct{}

// Hooks creates and finalizes a consumer's state: a P for each process, a T for each thread, an S for each stack and a C
// for each counter. Every hook is optional, and a kind without a constructor is not stored.
// The event that is passed to a hook is valid only as long as its batch.
type Hooks[P, T, S, C any] struct {
	NewProcess func(process *event.Process) P
	// NewThread is not called for a thread whose process is undefined.
	NewThread func(thread *event.Thread, process P) T
	NewStack  func(stack *event.Stack) S
	// NewCounter receives the zero P for a counter of the machine. It is not called for a counter whose process is undefined.
	NewCounter func(counter *event.Counter, process P) C

	// OnThreadEvicted is called when thread leaves its process's [event.ThreadWindow]. It is not called at an exit.
	OnThreadEvicted func(thread T)
	// OnExit is called before process, its threads and its counters are removed.
	OnExit func(exit *event.Exit, process P)
}

// Tables maps the ids of one stream to a consumer's state. For each batch, the consumer calls [Tables.Define], handles the
// batch's other events, and calls [Tables.Release].
//
// A lookup returns the zero value for an id that is undefined or has expired, so state is usually a pointer.
// Tables is not safe for concurrent use.
type Tables[P, T, S, C any] struct {
	hooks     Hooks[P, T, S, C]
	processes map[event.ProcessID]*processEntry[P]
	threads   map[event.ThreadID]T
	stacks    *stackTable[S]
	counters  map[event.CounterID]C
}

// A processEntry is the state of a process, with the ids that expire at its exit.
type processEntry[P any] struct {
	state      P
	threadIDs  []event.ThreadID // oldest first
	counterIDs []event.CounterID
}

// NewTables returns empty tables whose state is created by hooks.
func NewTables[P, T, S, C any](hooks Hooks[P, T, S, C]) *Tables[P, T, S, C] {
	return &Tables[P, T, S, C]{
		hooks:     hooks,
		processes: map[event.ProcessID]*processEntry[P]{},
		threads:   map[event.ThreadID]T{},
		stacks:    newStackTable[S](),
		counters:  map[event.CounterID]C{},
	}
}

// Define creates the state of the processes, threads, stacks and counters of batch, in that order.
// It also extends the lifetime of the stacks that the calls, wall-clock samples and kernels of batch use.
func (t *Tables[P, T, S, C]) Define(batch *event.Batch) {
	for i := range batch.Processes {
		t.defineProcess(&batch.Processes[i])
	}
	if t.hooks.NewThread != nil {
		for i := range batch.Threads {
			t.defineThread(&batch.Threads[i])
		}
	}
	if t.hooks.NewStack != nil {
		for i := range batch.Stacks {
			t.stacks.addStack(batch.Stacks[i].ID, t.hooks.NewStack(&batch.Stacks[i]))
		}
		t.stacks.retainCallStacks(batch.Calls)
		t.stacks.refreshSampledStacks(batch)
	}
	if t.hooks.NewCounter != nil {
		for i := range batch.Counters {
			t.defineCounter(&batch.Counters[i])
		}
	}
}

func (t *Tables[P, T, S, C]) defineProcess(process *event.Process) {
	entry := &processEntry[P]{}
	if t.hooks.NewProcess != nil {
		entry.state = t.hooks.NewProcess(process)
	}
	t.processes[process.ID] = entry
}

func (t *Tables[P, T, S, C]) defineThread(thread *event.Thread) {
	if process := t.processes[thread.Process]; process != nil {
		t.threads[thread.ID] = t.hooks.NewThread(thread, process.state)
		process.threadIDs = append(process.threadIDs, thread.ID)
	}
}

func (t *Tables[P, T, S, C]) defineCounter(counter *event.Counter) {
	if counter.Process == 0 {
		var noProcess P
		t.counters[counter.ID] = t.hooks.NewCounter(counter, noProcess)
	} else if process := t.processes[counter.Process]; process != nil {
		t.counters[counter.ID] = t.hooks.NewCounter(counter, process.state)
		process.counterIDs = append(process.counterIDs, counter.ID)
	}
}

// Release removes the state that no event after batch can refer to: the threads that the threads of batch have moved out
// of [event.ThreadWindow], and the processes that exit in batch, with their threads and counters.
func (t *Tables[P, T, S, C]) Release(batch *event.Batch) {
	for i := range batch.Threads {
		if process := t.processes[batch.Threads[i].Process]; process != nil {
			t.evictThreads(process)
		}
	}
	for i := range batch.Exits {
		t.removeProcess(&batch.Exits[i])
	}
}

func (t *Tables[P, T, S, C]) evictThreads(process *processEntry[P]) {
	for ; len(process.threadIDs) > event.ThreadWindow; process.threadIDs = process.threadIDs[1:] {
		oldestID := process.threadIDs[0]
		if t.hooks.OnThreadEvicted != nil {
			t.hooks.OnThreadEvicted(t.threads[oldestID])
		}
		delete(t.threads, oldestID)
	}
}

func (t *Tables[P, T, S, C]) removeProcess(exit *event.Exit) {
	process := t.processes[exit.Process]
	if process == nil {
		return
	}
	if t.hooks.OnExit != nil {
		t.hooks.OnExit(exit, process.state)
	}
	for _, id := range process.threadIDs {
		delete(t.threads, id)
	}
	for _, id := range process.counterIDs {
		delete(t.counters, id)
	}
	delete(t.processes, exit.Process)
}

// Process returns the state of process id.
func (t *Tables[P, T, S, C]) Process(id event.ProcessID) (state P) {
	if process := t.processes[id]; process != nil {
		return process.state
	}
	return state
}

// Thread returns the state of thread id.
func (t *Tables[P, T, S, C]) Thread(id event.ThreadID) T { return t.threads[id] }

// Stack returns the state of stack id.
func (t *Tables[P, T, S, C]) Stack(id event.StackID) S { return t.stacks.lookup(id) }

// Counter returns the state of counter id.
func (t *Tables[P, T, S, C]) Counter(id event.CounterID) C { return t.counters[id] }

// ProcessCount returns the number of processes that have not exited.
func (t *Tables[P, T, S, C]) ProcessCount() int { return len(t.processes) }

// Processes yields the state of each process that has not exited, in order of id.
func (t *Tables[P, T, S, C]) Processes() iter.Seq[P] {
	return yieldStates(slices.Sorted(maps.Keys(t.processes)), t.Process)
}

// Threads yields the state of each thread of process id that has not been evicted, oldest first.
func (t *Tables[P, T, S, C]) Threads(id event.ProcessID) iter.Seq[T] {
	var threadIDs []event.ThreadID
	if process := t.processes[id]; process != nil {
		threadIDs = process.threadIDs
	}
	return yieldStates(threadIDs, t.Thread)
}

// Counters yields the state of each counter that has not expired, in order of id.
func (t *Tables[P, T, S, C]) Counters() iter.Seq[C] {
	return yieldStates(slices.Sorted(maps.Keys(t.counters)), t.Counter)
}

func yieldStates[ID, State any](ids []ID, lookup func(ID) State) iter.Seq[State] {
	return func(yield func(State) bool) {
		for _, id := range ids {
			if !yield(lookup(id)) {
				return
			}
		}
	}
}
