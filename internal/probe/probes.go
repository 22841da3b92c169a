// Package probe loads the BPF programs in bpf/, and is the only package that accesses their links, maps and variables.
package probe

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"github.com/cilium/ebpf/link"
)

// Probes holds the loaded BPF programs and their maps. It is safe for concurrent use.
type Probes struct {
	objects        objects
	hasUprobeMulti bool // attach uprobes with uprobe_multi links instead of perf events

	addedTargetCount atomic.Uint32 // the number of process ids assigned in user space
	linkCount        atomic.Uint32 // the number of uprobe link serials assigned

	mutex          sync.Mutex
	siteIndex      map[Site]uint32
	attachments    []io.Closer
	updateSequence uint32 // see [Probes.invalidateProcessCaches]

	idle          idleState
	pendingCloses sync.WaitGroup
}

// Load loads the programs and attaches them to the process and cpufreq tracepoints. If systemWide is set, every new
// process in this PID namespace is a target. The larger programs are still being verified when Load returns, so that
// the targets can be inspected concurrently. Calls are ignored until [Probes.EnableTracing].
func Load(systemWide bool) (*Probes, error) {
	if err := checkPrivileges(); err != nil {
		return nil, err
	}
	p := &Probes{hasUprobeMulti: HasUprobeMulti(), siteIndex: map[Site]uint32{}}
	p.idle.isEnabled, p.idle.rocmProcesses = systemWide, map[uint32]bool{}
	if err := p.objects.loadMaps(systemWide, p.hasUprobeMulti); err != nil {
		return nil, err
	}
	if err := p.attachTracepoints(); err != nil {
		p.Close()
		return nil, err
	}
	precomputeAsync(p.objects.programLoaders[cProgHandleSample])
	return p, nil
}

// LoadDetached creates the maps, but neither loads nor attaches a program. The result serves [ThreadPrograms] and a passive
// tracker of targets.
func LoadDetached() (*Probes, error) {
	if err := checkPrivileges(); err != nil {
		return nil, err
	}
	p := &Probes{}
	p.idle.rocmProcesses = map[uint32]bool{}
	if _, err := p.objects.createMaps(false, false); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Probes) attachTracepoints() error {
	for _, tracepoint := range []struct {
		name, program string
		isOptional    bool // a kernel without it has no such events; frequencies are also polled
	}{
		{"sched_process_exit", cProgHandleProcessExit, false},
		{"sched_process_exec", cProgHandleExec, false},
		{"sched_process_fork", cProgHandleFork, false},
		{"vm_unmapped_area", cProgHandleMmap, false},
		{"cpu_frequency", cProgHandleFrequency, true},
		{"cpu_frequency_limits", cProgHandleFrequencyLimits, true},
	} {
		program, err := p.objects.programLoaders[tracepoint.program]()
		if err != nil {
			return err
		}
		attachment, err := link.AttachRawTracepoint(link.RawTracepointOptions{Name: tracepoint.name, Program: program})
		if tracepoint.isOptional && errors.Is(err, os.ErrNotExist) {
			continue
		} else if err != nil {
			return fmt.Errorf("attach to the tracepoint %s: %w", tracepoint.name, err)
		}
		p.retainAttachment(attachment)
	}
	return nil
}

// retainAttachment keeps attachment open until [Probes.Close].
func (p *Probes) retainAttachment(attachment io.Closer) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.attachments = append(p.attachments, attachment)
}

// closeLinks closes links asynchronously and concurrently, because the kernel waits for an RCU grace period for each.
func (p *Probes) closeLinks(links []io.Closer) {
	for _, l := range links {
		p.pendingCloses.Go(func() { runAtHighPriority(func() { l.Close() }) })
	}
}

// Close detaches and unloads all programs. It also waits for the detachments that [LinkSet.Close] has started.
func (p *Probes) Close() {
	p.closeLinks(p.attachments)
	p.pendingCloses.Wait()
	p.objects.closeAll()
}
