package probe

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"runtime"
	"sync"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"
)

// The structures of bpf/threads.bpf.c.
type (
	// ThreadContext is the input and output of [ThreadPrograms.ReadThread] and [ThreadPrograms.WalkPythonStack].
	ThreadContext = threadsThreadContext
	// ThreadStatus is the scheduler's state of a thread.
	ThreadStatus = threadsThreadStatus
)

// MaxCachedPages is the largest number of pages that [ThreadPrograms.WalkPythonStack] accepts.
const MaxCachedPages = len(threadsPageCache{}.Addresses)

// PageUnreadable is PAGE_UNREADABLE in bpf/page_cache.h.
const PageUnreadable = 1

// ThreadPrograms runs the programs that read the threads of targets on demand. Each is verified on first use, so none
// delays the startup. It is safe for concurrent use, and no method blocks on a target.
type ThreadPrograms struct {
	// Each function loads its program once.
	getListProgram, getReadProgram, getWalkProgram, getSampleProgram func() (*ebpf.Program, error)

	closeMutex sync.RWMutex // held for reading while a program loads or runs
	isClosed   bool

	mutex      sync.Mutex // guards the fields below, and the values of the variables
	programs   []*ebpf.Program
	collection *ebpf.Collection // the variables of bpf/threads.bpf.c and their maps, once they are created
	pageCache  threadsPageCache
}

// NewThreadPrograms returns the thread programs, without loading them. The caller must close the result before p.
func (p *Probes) NewThreadPrograms() *ThreadPrograms {
	t := &ThreadPrograms{}
	getSpec := sync.OnceValues(t.createVariables)
	newLoader := func(name string, getKernelTypes func() (*btf.Spec, error)) func() (*ebpf.Program, error) {
		return sync.OnceValues(func() (*ebpf.Program, error) {
			programSpecs, err := getSpec()
			if err != nil {
				return nil, err
			}
			mapsByName := maps.Clone(p.objects.maps)
			maps.Copy(mapsByName, t.collection.Maps)
			return t.retainProgram(loadProgram(programSpecs[name], mapsByName, getKernelTypes))
		})
	}
	getKernelTypes := sync.OnceValues(readKernelTypes)
	t.getListProgram = newLoader(threadsProgListThreads, getKernelTypes)
	t.getReadProgram = newLoader(threadsProgReadThread, getKernelTypes)
	// This program may never be loaded, and its loader would then retain the megabytes of getKernelTypes.
	t.getWalkProgram = newLoader(threadsProgWalkPythonStack, readKernelTypes)
	t.getSampleProgram = sync.OnceValues(func() (*ebpf.Program, error) {
		return t.retainProgram(loadProgram(p.objects.sampleThreadSpec, p.objects.maps, getKernelTypes))
	})
	return t
}

// createVariables sets t.collection, and returns the specs of its programs. Their other maps are the tracer's.
func (t *ThreadPrograms) createVariables() (map[string]*ebpf.ProgramSpec, error) {
	spec, err := loadThreads()
	if err != nil {
		return nil, err
	}
	if err := setPIDNamespace(spec); err != nil {
		return nil, err
	}
	programSpecs := spec.Programs
	spec.Programs = nil
	maps.DeleteFunc(spec.Maps, func(name string, _ *ebpf.MapSpec) bool { return name != ".bss" && name != ".rodata" })
	delete(spec.Variables, threadsVarPythonBytesSent)
	if t.collection, err = ebpf.NewCollection(spec); err != nil {
		return nil, wrapLoadError(err)
	}
	return programSpecs, nil
}

// retainProgram keeps program open until [ThreadPrograms.Close] unless err is set, and returns both.
func (t *ThreadPrograms) retainProgram(program *ebpf.Program, err error) (*ebpf.Program, error) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if err == nil {
		t.programs = append(t.programs, program)
	}
	return program, err
}

// useProgram calls operation with the result of getProgram. It returns [fs.ErrClosed] once t is closed.
func (t *ThreadPrograms) useProgram(getProgram func() (*ebpf.Program, error), operation func(*ebpf.Program) error) error {
	t.closeMutex.RLock()
	defer t.closeMutex.RUnlock()
	if t.isClosed {
		return fs.ErrClosed
	}
	program, err := getProgram()
	if err != nil {
		return err
	}
	return operation(program)
}

// LoadPrograms verifies the programs concurrently, so that their first uses do not wait. It omits the one for Python
// stacks unless hasPython is set.
func (t *ThreadPrograms) LoadPrograms(hasPython bool) error {
	loaders := []func() (*ebpf.Program, error){t.getSampleProgram, t.getListProgram, t.getReadProgram}
	if hasPython {
		loaders = append(loaders, t.getWalkProgram)
	}
	var loadGroup sync.WaitGroup
	loadErrors := make([]error, len(loaders))
	for i, getProgram := range loaders {
		loadGroup.Go(func() { loadErrors[i] = t.useProgram(getProgram, func(*ebpf.Program) error { return nil }) })
	}
	loadGroup.Wait()
	return errors.Join(loadErrors...)
}

// ReadThread updates context.Status, and reads the saved registers of that thread of process context.Pid.
func (t *ThreadPrograms) ReadThread(context *ThreadContext) error {
	return t.useProgram(t.getReadProgram, func(program *ebpf.Program) error {
		t.mutex.Lock()
		defer t.mutex.Unlock()
		return t.runWithContext(program, context)
	})
}

// WalkPythonStack updates context.Status. If the thread has not run since [ThreadPrograms.ReadThread], it sets
// context.Python and sends the stack's records. addresses are those of the target's pages whose copies are in contents,
// in ascending order. If the walk needs another page, it is aborted and missingPage is that page's address.
func (t *ThreadPrograms) WalkPythonStack(context *ThreadContext, addresses []uint64, contents []byte) (missingPage uint64, err error) {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	pinner.Pin(unsafe.SliceData(contents))
	err = t.useProgram(t.getWalkProgram, func(program *ebpf.Program) error {
		t.mutex.Lock()
		defer t.mutex.Unlock()
		cache, variable := &t.pageCache, t.collection.Variables[threadsVarPageCache]
		cache.Contents, cache.MissingPage = uint64(uintptr(unsafe.Pointer(unsafe.SliceData(contents)))), 0
		cache.PageCount = uint64(copy(cache.Addresses[:], addresses))
		err := errors.Join(variable.Set(cache), t.runWithContext(program, context), variable.Get(cache))
		missingPage = cache.MissingPage
		return err
	})
	return missingPage, err
}

func (t *ThreadPrograms) runWithContext(program *ebpf.Program, context *ThreadContext) error {
	variable := t.collection.Variables[threadsVarThreadRequest]
	if err := variable.Set(context); err != nil {
		return err
	}
	if _, err := program.Run(nil); err != nil {
		return fmt.Errorf("read thread %d: %w", context.Status.Identity.Tid, err)
	}
	return variable.Get(context)
}

// SampleRunningThread interrupts the CPU on which status found its thread, and sends a [RecordWallSample] from there.
// It returns the snapshot's id, or zero if the thread has left that CPU or the ring buffer is full.
func (t *ThreadPrograms) SampleRunningThread(status *ThreadStatus) (snapshotID uint32, err error) {
	err = t.useProgram(t.getSampleProgram, func(program *ebpf.Program) (err error) {
		snapshotID, err = program.Run(&ebpf.RunOptions{Context: status.Task, Flags: unix.BPF_F_TEST_RUN_ON_CPU, CPU: status.Cpu})
		return err
	})
	if errors.Is(err, unix.ENXIO) { // the CPU has gone offline
		return 0, nil
	}
	return snapshotID, err
}

// Close unloads the programs.
func (t *ThreadPrograms) Close() {
	t.closeMutex.Lock()
	defer t.closeMutex.Unlock()
	t.isClosed = true
	for _, program := range t.programs {
		program.Close()
	}
	if t.collection != nil {
		t.collection.Close()
	}
}
