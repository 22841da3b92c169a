package testbed

import (
	"cmp"
	"time"
)

// Kernel is the symbol of a kernel, without the suffix ".kd".
type Kernel string

// The kernels that are linked into the workload, for hipLaunchKernel.
const (
	KernelAttention Kernel = "attention_forward"
	KernelLayerNorm Kernel = "layer_norm"
	KernelGEMM      Kernel = "_ZN5model4gemmIfLi128EEEvmmPVj"
)

// DemangledGEMM is the demangled name of [KernelGEMM], with its return type and parameters.
const DemangledGEMM = "void model::gemm<float, 128>(unsigned long, unsigned long, unsigned int volatile*)"

// ModuleImage names a code object. The two images have the same layout, and differ only in the names of their kernels.
type ModuleImage string

// The module images.
const (
	ImageA ModuleImage = "a"
	ImageB ModuleImage = "b"
)

// The kernels of [ImageA] and [ImageB].
const (
	KernelMatmulA  Kernel = "module_a_matmul"
	KernelSoftmaxA Kernel = "module_a_softmax"
	KernelMatmulB  Kernel = "module_b_matmul"
	KernelSoftmaxB Kernel = "module_b_softmax"
)

// ModuleSource selects how a module is loaded.
type ModuleSource string

// The module sources.
const (
	FromFile           ModuleSource = "file"     // hipModuleLoad
	FromMemory         ModuleSource = "memory"   // hipModuleLoadData
	FromZeroedMemory   ModuleSource = "zeroed"   // the same; the buffer is then filled with zeros
	FromReplacedMemory ModuleSource = "replaced" // the same; the buffer is then overwritten with the other image
)

// Module is the slot index of a module in a script.
type Module int

// Launch is one call of a launch function. Its record in the call log has the kernel's symbol as its label.
type Launch struct {
	Kernel Kernel
	Module Module // the module that contains Kernel, or 0 if Kernel is linked into the workload
	// Function is hipLaunchKernel by default, or hipModuleLaunchKernel if Module is set. From ROCm 6, it can also be
	// hipExtModuleLaunchKernel.
	Function string
	Stream   Stream // on the thread's current device
	// Duration is the kernel's minimum duration. The simulator adds up to one poll interval.
	Duration time.Duration
	// WaitsForRelease keeps the kernel running until [Script.ReleaseKernels].
	WaitsForRelease bool
	// Caller is a function on the call's stack: launch_forward by default, or launch_backward.
	Caller string
}

// LoadModule loads image for the thread's current device.
func (s *Script) LoadModule(image ModuleImage, source ModuleSource) Module {
	s.hasKernels = true
	module := Module(s.newSlot())
	s.writeLine("load", image, source, module)
	return module
}

// UnloadModule unloads module, whose addresses may then be reused. The script must first wait for its kernels.
func (s *Script) UnloadModule(module Module) { s.writeLine("unload", module) }

// LaunchKernel calls the launch function that launch describes. If the call fails, the workload exits.
func (s *Script) LaunchKernel(launch Launch) {
	s.hasKernels = true
	defaultFunction := "hipLaunchKernel"
	if launch.Module != 0 {
		defaultFunction = "hipModuleLaunchKernel"
	}
	s.writeLine("kernel", cmp.Or(launch.Function, defaultFunction), launch.Kernel, cmp.Or(launch.Caller, "launch_forward"),
		launch.Module, launch.Stream, launch.Duration.Nanoseconds(), formatFlag(launch.WaitsForRelease))
}

// ReleaseKernels ends the wait of every past and future launch with [Launch.WaitsForRelease].
func (s *Script) ReleaseKernels() { s.writeLine("release") }

func formatFlag(isSet bool) string {
	if isSet {
		return "1"
	}
	return "0"
}
