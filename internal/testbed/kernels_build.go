package testbed

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"
)

// DefaultGPUProcessor is the processor of a sysroot's GPUs, unless it has [Machine.MI300].
const DefaultGPUProcessor = "gfx90a"

// WithGPUProcessor compiles a script's kernels for processor, such as "gfx942", instead of gfx90a.
func WithGPUProcessor(processor string) Option {
	return func(w *Workload) { w.gpuProcessor = processor }
}

// WithoutSymbols strips the executable of a script that has kernels.
func WithoutSymbols() Option { return func(w *Workload) { w.isStripped = true } }

// newKernelWorkload returns the workload "script", linked with the kernels of workloads/support/kernels.hip.
func (r Release) newKernelWorkload(t testing.TB, options ...Option) *Workload {
	t.Helper()
	return r.NewKernelProgram(t, globSources("workloads/script.c")[0], options...)
}

// NewKernelProgram builds the C file source with the kernels of workloads/support/kernels.hip, and configures it to run on the simulator.
func (r Release) NewKernelProgram(t testing.TB, source string, options ...Option) *Workload {
	t.Helper()
	var settings Workload
	for _, option := range options {
		option(&settings)
	}
	processor := cmp.Or(settings.gpuProcessor, DefaultGPUProcessor)
	hostObject, err := buildKernelHostObject(processor)
	if errors.Is(err, exec.ErrNotFound) {
		SkipMissingDependency(t, "%v", err)
	}
	RequireNoError(t, err)
	flags := []string{hostObject}
	if settings.isStripped {
		flags = append(flags, "-s")
	}
	for _, image := range []ModuleImage{ImageA, ImageB} {
		options = append(slices.Clip(options), WithEnv(fmt.Sprintf("WORKLOAD_MODULE_%s=%s", image, BuildModule(t, image, processor))))
	}
	return r.NewProgram(t, r.Build(t, source, flags...), options...)
}

// BuildModule returns the path of the code object image for processor.
func BuildModule(t testing.TB, image ModuleImage, processor string) string {
	t.Helper()
	path, err := buildCodeObject(processor, fmt.Sprint("-DIMAGE=", image))
	RequireNoError(t, err)
	return path
}

func compileKernels(outputName, processor string, flags ...string) (string, error) {
	sources := globSources("workloads/support/kernels.hip")
	return compileCached("kernels", outputName, sources, slices.Concat([]string{
		"clang-19", "-O2", "-nogpuinc", "-nogpulib", "-mcode-object-version=4", "--offload-arch=" + processor,
	}, flags, sources)...)
}

func buildCodeObject(processor string, flags ...string) (string, error) {
	return compileKernels("kernels.hsaco", processor, append(flags, "--cuda-device-only", "--no-gpu-bundle-output")...)
}

// buildKernelHostObject builds the object file that hipcc would: the kernels' handles and stubs, the fat binary, and
// the constructor that registers them.
func buildKernelHostObject(processor string) (string, error) {
	codeObject, err := buildCodeObject(processor)
	if err != nil {
		return "", err
	}
	bundle, err := buildRule{group: "kernels", name: "kernels.hipfb", inputs: []string{codeObject}, build: func(outputPath string) error {
		return writeOffloadBundle(outputPath, codeObject, processor)
	}}.getOrBuild()
	if err != nil {
		return "", err
	}
	return compileKernels("kernels.o", processor, "-c", "-fPIE", "--cuda-host-only", "-Xclang", "-fcuda-include-gpubinary", "-Xclang", bundle)
}

// writeOffloadBundle replaces clang-offload-bundler, which is in a much larger package than the compiler.
func writeOffloadBundle(outputPath, codeObjectPath, processor string) error {
	const codeOffset = 4096
	code, err := os.ReadFile(codeObjectPath)
	if err != nil {
		return err
	}
	target := "hipv4-amdgcn-amd-amdhsa--" + processor
	// The entry count, and then the entry's offset, size and target length.
	header, err := binary.Append([]byte("__CLANG_OFFLOAD_BUNDLE__"), binary.LittleEndian, []uint64{1, codeOffset, uint64(len(code)), uint64(len(target))})
	if err != nil {
		return err
	}
	header = append(header, target...)
	return os.WriteFile(outputPath, slices.Concat(header, make([]byte, codeOffset-len(header)), code), 0o644)
}
