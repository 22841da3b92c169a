package probe

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/features"
	"golang.org/x/sys/unix"
)

// objects holds the maps, variables and programs of bpf/tracer.bpf.c.
type objects struct {
	cMaps
	cVariables
	maps map[string]*ebpf.Map // every map by name, including those that back the variables
	// programLoaders maps each program's name to a function that loads it once. Concurrent callers wait for that load.
	programLoaders map[string]func() (*ebpf.Program, error)
	// sampleThreadSpec is the program that [ThreadPrograms] loads on demand.
	sampleThreadSpec *ebpf.ProgramSpec
}

// loadMaps creates the maps, and starts to load the largest programs asynchronously. Parsing the kernel's BTF,
// allocating the maps and verifying the programs dominate the startup time, so they run concurrently.
func (o *objects) loadMaps(systemWide, hasUprobeMulti bool) error {
	getKernelTypes := sync.OnceValues(readKernelTypes)
	precomputeAsync(getKernelTypes)
	programSpecs, err := o.createMaps(systemWide, hasUprobeMulti)
	if err != nil {
		return err
	}
	o.programLoaders = map[string]func() (*ebpf.Program, error){}
	for name, program := range programSpecs {
		o.programLoaders[name] = sync.OnceValues(func() (*ebpf.Program, error) { return loadProgram(program, o.maps, getKernelTypes) })
	}
	precomputeAsync(o.programLoaders[cProgHandleUprobe]) // the other programs verify quickly
	return nil
}

// createMaps creates the maps, and returns the specs of the programs that are attached to hooks.
func (o *objects) createMaps(systemWide, hasUprobeMulti bool) (map[string]*ebpf.ProgramSpec, error) {
	spec, err := configureSpec(systemWide, hasUprobeMulti)
	if err != nil {
		return nil, err
	}
	programSpecs := spec.Programs
	spec.Programs = nil
	collection, err := ebpf.NewCollection(spec)
	if err != nil {
		return nil, wrapLoadError(err)
	}
	o.maps = maps.Clone(collection.Maps) // Assign removes them from collection
	if err := errors.Join(collection.Assign(&o.cMaps), collection.Assign(&o.cVariables)); err != nil {
		o.closeAll()
		return nil, err
	}

	o.sampleThreadSpec = programSpecs[cProgSampleRunningThread]
	delete(programSpecs, cProgSampleRunningThread)
	return programSpecs, nil
}

// setPIDNamespace stores the tracer's PID namespace in spec.
func setPIDNamespace(spec *ebpf.CollectionSpec) error {
	var namespace unix.Stat_t
	if err := unix.Stat("/proc/self/ns/pid", &namespace); err != nil {
		return fmt.Errorf("identify the PID namespace (is /proc mounted?): %w", err)
	}
	return spec.Variables[cVarTracerPidNamespace].Set(uint32(namespace.Ino))
}

func configureSpec(systemWide, hasUprobeMulti bool) (*ebpf.CollectionSpec, error) {
	spec, err := loadC()
	if err != nil {
		return nil, err
	}
	if hasUprobeMulti {
		spec.Programs[cProgHandleUprobe].AttachType = ebpf.AttachTraceUprobeMulti
	}
	return spec, errors.Join(
		setPIDNamespace(spec),
		spec.Variables[cVarIsSystemWide].Set(systemWide),
		spec.Variables[cVarSampleRocmOnly].Set(systemWide),
	)
}

// readKernelTypes parses the BTF of vmlinux. It skips the kernel modules: a GPU server has about a hundred, and the
// programs use none of their types.
func readKernelTypes() (*btf.Spec, error) {
	types, err := btf.LoadKernelSpec()
	if err != nil {
		return nil, fmt.Errorf("the kernel's BTF is missing (%w): boot a kernel built with CONFIG_DEBUG_INFO_BTF=y, "+
			"or in a container mount the host's /sys/kernel/btf", err)
	}
	// Types are decoded lazily. task_struct references most others, so decode it while the maps are being allocated.
	if _, err := types.AnyTypesByName("task_struct"); err != nil {
		return nil, fmt.Errorf("read the kernel's BTF: %w", err)
	}
	return types, nil
}

func loadProgram(spec *ebpf.ProgramSpec, mapsByName map[string]*ebpf.Map, getKernelTypes func() (*btf.Spec, error)) (*ebpf.Program, error) {
	kernelTypes, err := getKernelTypes()
	if err != nil {
		return nil, err
	}
	for name, m := range mapsByName {
		if err := spec.Instructions.AssociateMap(name, m); err != nil && !errors.Is(err, asm.ErrUnreferencedSymbol) {
			return nil, err
		}
	}
	program, err := ebpf.NewProgramWithOptions(spec, ebpf.ProgramOptions{KernelTypes: kernelTypes})
	if err != nil {
		return nil, wrapLoadError(fmt.Errorf("%s: %w", spec.Name, err))
	}
	return program, nil
}

// wrapLoadError adds the likely cause and the remedy to err, a load error. Features are probed only after a failure,
// which keeps startup fast.
func wrapLoadError(err error) error {
	if featureErr := features.HaveProgramHelper(ebpf.Kprobe, asm.FnFindVma); errors.Is(featureErr, ebpf.ErrNotSupported) {
		return fmt.Errorf("the kernel is too old (%w): use Linux 5.17 or later, or RHEL 9", featureErr)
	}
	if verifierErr := new(ebpf.VerifierError); !errors.As(err, &verifierErr) && errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("the kernel refuses BPF (%w): run as root of the host, outside any seccomp profile "+
			"or lockdown that forbids it", unix.EPERM)
	}
	return fmt.Errorf("load the BPF programs: %w", err)
}

// precomputeAsync calls onceFunction on a new goroutine. It must memoize its results for later callers.
func precomputeAsync[T any](onceFunction func() (T, error)) {
	go func() { _, _ = onceFunction() }()
}

// closeAll closes the programs and maps. It first waits for every program, so that none loads after its maps are closed.
func (o *objects) closeAll() {
	for _, getProgram := range o.programLoaders {
		if program, err := getProgram(); err == nil {
			program.Close()
		}
	}
	for _, m := range o.maps {
		m.Close()
	}
}
