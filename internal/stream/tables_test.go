package stream

import (
	"slices"
	"testing"

	"github.com/roctap/roctap/event"
)

// A tablesFixture stores each id as its own state, and records the calls of the finalizing hooks.
type tablesFixture struct {
	*Tables[event.ProcessID, event.ThreadID, event.StackID, event.CounterID]
	evictedThreads, threadsAtExit []event.ThreadID
}

// newTablesFixture defines processes 1 and 2, each with the thread and the counter of its id, and machine counter 3.
func newTablesFixture() *tablesFixture {
	fixture := &tablesFixture{}
	fixture.Tables = NewTables(Hooks[event.ProcessID, event.ThreadID, event.StackID, event.CounterID]{
		NewProcess:      func(process *event.Process) event.ProcessID { return process.ID },
		NewThread:       func(thread *event.Thread, _ event.ProcessID) event.ThreadID { return thread.ID },
		NewStack:        func(stack *event.Stack) event.StackID { return stack.ID },
		NewCounter:      func(counter *event.Counter, _ event.ProcessID) event.CounterID { return counter.ID },
		OnThreadEvicted: func(id event.ThreadID) { fixture.evictedThreads = append(fixture.evictedThreads, id) },
		OnExit:          func(_ *event.Exit, id event.ProcessID) { fixture.threadsAtExit = slices.Collect(fixture.Threads(id)) },
	})
	fixture.consumeBatch(&event.Batch{
		Processes: []event.Process{{ID: 1}, {ID: 2}},
		Threads:   []event.Thread{{ID: 1, Process: 1}, {ID: 2, Process: 2}},
		Counters:  []event.Counter{{ID: 1, Process: 1}, {ID: 2, Process: 2}, {ID: 3}},
	})
	return fixture
}

func (f *tablesFixture) consumeBatch(batch *event.Batch) {
	f.Define(batch)
	f.Release(batch)
}

func assertYields[T comparable](t *testing.T, name string, actual []T, expected ...T) {
	t.Helper()
	if !slices.Equal(actual, expected) {
		t.Errorf("the %s are %v, expected %v", name, actual, expected)
	}
}

func TestExitRemovesProcessWithThreadsAndCounters(t *testing.T) {
	fixture := newTablesFixture()
	fixture.consumeBatch(&event.Batch{Exits: []event.Exit{{Process: 1}, {Process: 9}}})
	assertYields(t, "threads during OnExit", fixture.threadsAtExit, 1)
	assertYields(t, "processes", slices.Collect(fixture.Processes()), 2)
	assertYields(t, "counters", slices.Collect(fixture.Counters()), 2, 3)
	assertYields(t, "threads 1 and 2", []event.ThreadID{fixture.Thread(1), fixture.Thread(2)}, 0, 2)
	assertYields(t, "evicted threads", fixture.evictedThreads)
}

func TestDefineIgnoresChildrenOfUndefinedProcess(t *testing.T) {
	fixture := newTablesFixture()
	fixture.consumeBatch(&event.Batch{Threads: []event.Thread{{ID: 9, Process: 9}}, Counters: []event.Counter{{ID: 9, Process: 9}}})
	if fixture.Thread(9) != 0 || fixture.Counter(9) != 0 {
		t.Errorf("the lookups returned thread %d and counter %d, expected 0 and 0", fixture.Thread(9), fixture.Counter(9))
	}
}

func TestThreadWindowIsPerProcess(t *testing.T) {
	fixture := newTablesFixture()
	var batch event.Batch
	for i := range event.ThreadID(event.ThreadWindow) {
		batch.Threads = append(batch.Threads, event.Thread{ID: 3 + i, Process: 2})
	}
	fixture.Define(&batch)
	assertYields(t, "evicted threads before Release", fixture.evictedThreads)
	fixture.Release(&batch)
	assertYields(t, "evicted threads", fixture.evictedThreads, 2)
	assertYields(t, "threads 1 to 3", []event.ThreadID{fixture.Thread(1), fixture.Thread(2), fixture.Thread(3)}, 1, 0, 3)
}

func TestStackEvictionKeepsStacksThatCallsUse(t *testing.T) {
	fixture := newTablesFixture()
	fixture.consumeBatch(&event.Batch{Stacks: []event.Stack{{ID: 1}, {ID: 2}, {ID: 3}}, Calls: []event.Call{{Stack: 1}, {Stack: 2}}})
	nextID := event.StackID(4)
	for range StackCapacity {
		fixture.consumeBatch(&event.Batch{Stacks: []event.Stack{{ID: nextID}}})
		nextID++
	}
	assertYields(t, "stacks 1 to 4", []event.StackID{fixture.Stack(1), fixture.Stack(2), fixture.Stack(3), fixture.Stack(4)}, 1, 2, 0, 4)

	for range StackCapacity {
		fixture.consumeBatch(&event.Batch{Stacks: []event.Stack{{ID: nextID}}, Calls: []event.Call{{Stack: nextID}, {Stack: 1}}})
		nextID++
	}
	assertYields(t, "stacks 0 to 2", []event.StackID{fixture.Stack(0), fixture.Stack(1), fixture.Stack(2)}, 0, 1, 0)
}

func TestCallsDoNotAllocate(t *testing.T) {
	fixture := newTablesFixture()
	fixture.consumeBatch(&event.Batch{Stacks: []event.Stack{{ID: 1}, {ID: 65}}})
	batch := &event.Batch{Calls: []event.Call{{Thread: 1, Stack: 1}, {Thread: 2, Stack: 65}}}
	allocationCount := testing.AllocsPerRun(10, func() {
		fixture.consumeBatch(batch)
		for _, call := range batch.Calls {
			if fixture.Thread(call.Thread) != call.Thread || fixture.Stack(call.Stack) != call.Stack {
				t.Fatalf("thread %d or stack %d is undefined, expected both to be defined", call.Thread, call.Stack)
			}
		}
	})
	if allocationCount != 0 {
		t.Errorf("Define and Release made %g allocations for each batch, expected 0", allocationCount)
	}
}

func TestPendingCallsEvictsOnCollision(t *testing.T) {
	var pending PendingCalls[string]
	pending.Put(1, "evicted")
	pending.Put(1+pendingSlotCount, "stored")
	for _, test := range []struct {
		id       event.CallID
		expected string
	}{{0, ""}, {1, ""}, {1 + pendingSlotCount, "stored"}, {1 + pendingSlotCount, ""}} {
		if actual, found := pending.Take(test.id); actual != test.expected || found != (test.expected != "") {
			t.Errorf("Take(%d) = %q, %t, expected %q", test.id, actual, found, test.expected)
		}
	}
}

func TestStackEvictionKeepsStacksThatSamplesAndKernelsUse(t *testing.T) {
	fixture := newTablesFixture()
	fixture.consumeBatch(&event.Batch{Stacks: []event.Stack{{ID: 1}, {ID: 2}, {ID: 3}}})
	batch := event.Batch{
		Stacks: make([]event.Stack, 1), WallSamples: []event.WallSample{{Stack: 1}},
		GPUActivities: []event.GPUActivity{{Kernels: []event.KernelActivity{{Stack: 2}}}},
	}
	for index := range event.StackID(StackCapacity) {
		batch.Stacks[0].ID = 4 + index
		fixture.consumeBatch(&batch)
	}
	assertYields(t, "stacks 1 to 3", []event.StackID{fixture.Stack(1), fixture.Stack(2), fixture.Stack(3)}, 1, 2, 0)
}
