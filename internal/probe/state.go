package probe

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/cilium/ebpf"
)

// EnableTracing enables the reporting of calls and samples. It waits for the verifier, and fails if any program was rejected.
func (p *Probes) EnableTracing() error {
	for _, getProgram := range p.objects.programLoaders {
		if _, err := getProgram(); err != nil {
			return err
		}
	}
	return p.objects.Phase.Set(cPhasePHASE_TRACING)
}

// BeginShutdown makes the programs ignore new calls. Open calls are still reported when they return.
func (p *Probes) BeginShutdown() error { return p.objects.Phase.Set(cPhasePHASE_FINISHING) }

// DisableTracing disables all reporting immediately, whereas detaching the programs can take seconds.
func (p *Probes) DisableTracing() error { return p.objects.Phase.Set(cPhasePHASE_STOPPED) }

// ReadLosses returns the cumulative counts of what the programs dropped.
func (p *Probes) ReadLosses() (losses Losses, err error) {
	err = p.objects.Lost.Get(&losses)
	return losses, err
}

// addedTargetBit is set in the process ids that user space assigns, and in none that BPF does.
const addedTargetBit = 1 << 31

// IsAddedTarget reports whether [Probes.AddTarget] assigned the process id.
func IsAddedTarget(id uint32) bool { return id&addedTargetBit != 0 }

// AddTarget makes the running process pid a target, and returns its process id. isNew is false if it already was one.
func (p *Probes) AddTarget(pid int) (id uint32, isNew bool, err error) {
	id = addedTargetBit | p.addedTargetCount.Add(1)
	err = p.objects.Processes.Update(uint32(pid), cProcess{Id: id, Generation: id}, ebpf.UpdateNoExist)
	if errors.Is(err, ebpf.ErrKeyExist) {
		return p.LookupProcessID(pid), false, nil
	} else if err != nil {
		return 0, false, fmt.Errorf("add process %d to the targets (limit %d): %w",
			pid, p.objects.Processes.MaxEntries(), err)
	}
	return id, true, nil
}

// RemoveTarget stops tracing process pid, if its process id is still id.
func (p *Probes) RemoveTarget(pid int, id uint32) {
	if p.LookupProcessID(pid) == id {
		_ = p.objects.Processes.Delete(uint32(pid)) // fails if the process has just exited
		p.invalidateProcessCaches()
	}
}

// LookupProcessID returns the process id of the target that currently has pid, or zero if there is none.
func (p *Probes) LookupProcessID(pid int) uint32 {
	var process cProcess
	_ = p.objects.Processes.Lookup(uint32(pid), &process) // a missing key leaves Id zero
	return process.Id
}

// ListTargets returns the process id of every target, keyed by PID.
func (p *Probes) ListTargets() map[int]uint32 {
	var (
		pid     uint32
		process cProcess
	)
	targets := map[int]uint32{}
	for entries := p.objects.Processes.Iterate(); entries.Next(&pid, &process); {
		targets[int(pid)] = process.Id
	}
	return targets
}

// SetLauncher makes a target of each child that this process's thread tid forks. A tid of zero disables that.
func (p *Probes) SetLauncher(tid int) error { return p.objects.LauncherTid.Set(uint32(tid)) }

// SetCgroup makes a target of each process that calls exec within the cgroup v2 directory.
func (p *Probes) SetCgroup(directory *os.File) error {
	return p.objects.Cgroup.Put(uint32(0), uint32(directory.Fd()))
}

// SetRuntimes stores the runtimes that the process with id has loaded, for the programs to read.
func (p *Probes) SetRuntimes(id uint32, runtimes *Runtimes) error {
	p.idle.setROCmLoaded(id, runtimes.Rocm)
	defer p.invalidateProcessCaches()
	return p.objects.Runtimes.Put(id, runtimes)
}

// DeleteRuntimes deletes the entry that [Probes.SetRuntimes] stored for id, if any.
func (p *Probes) DeleteRuntimes(id uint32) {
	p.idle.setROCmLoaded(id, false)
	_ = p.objects.Runtimes.Delete(id)
}

// RearmActivity lets the process with id send another [RecordActivity].
func (p *Probes) RearmActivity(id uint32) {
	_ = p.objects.ReportedActivity.Delete(id) // fails if it has sent none since the last call
}

// invalidateProcessCaches makes every target thread reread its process's map entries. It must be called after any
// update of those entries that makes a cached copy incorrect.
func (p *Probes) invalidateProcessCaches() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.updateSequence++
	_ = p.objects.UserUpdateSeq.Set(p.updateSequence) // fails only for a value of the wrong size
}

// LookupStackNode returns the node at key in the BPF stack trie.
func (p *Probes) LookupStackNode(key *StackKey) (node StackNode, found bool) {
	found = p.objects.StackNodes.Lookup(key, &node) == nil
	return node, found
}

// AddStackNode inserts node at key in the BPF stack trie, and reports whether it did. It does not replace a node.
func (p *Probes) AddStackNode(key *StackKey, node *StackNode) bool {
	return p.objects.StackNodes.Update(key, node, ebpf.UpdateNoExist) == nil
}

// RemoveStackNode deletes the node at key, and so invalidates every stack whose path includes it.
func (p *Probes) RemoveStackNode(key *StackKey) { _ = p.objects.StackNodes.Delete(key) }

// AppendOpenCalls appends to calls those that have been entered and have not returned, each before the call that encloses it.
// The start time is zero for a call whose entry probe is still running.
func (p *Probes) AppendOpenCalls(calls []Call) ([]Call, error) {
	var (
		cursor  ebpf.MapBatchCursor
		keys    [64]uint32
		threads [64]cThread
	)
	for {
		threadCount, err := p.objects.Threads.BatchLookup(&cursor, keys[:], threads[:], nil)
		for i := range threads[:threadCount] {
			for _, call := range slices.Backward(threads[i].Calls[:]) {
				if call.Entry.Sp != 0 {
					calls = append(calls, call.Record)
				}
			}
		}
		if errors.Is(err, ebpf.ErrKeyNotExist) {
			return calls, nil
		} else if err != nil {
			return calls, fmt.Errorf("list open calls: %w", err)
		}
	}
}
