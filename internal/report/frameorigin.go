package report

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/roctap/roctap/event"
)

// frameOrigin classifies a frame's code. A lower value is more useful as a call site.
type frameOrigin int

const (
	originUser      frameOrigin = iota
	originPackage               // a Python package, such as vLLM
	originFramework             // Python code of PyTorch and of the standard library, and code that PyTorch generated
	originLibrary               // native code of frameworks and of math and communication libraries
	originSystem                // ROCm's runtimes, the C library, the interpreter and preloaded tools
)

func getModuleName(frame event.Frame) string {
	return strings.ToLower(filepath.Base(frame.Module.Path))
}

func classifyFrame(frame event.Frame) frameOrigin {
	if frame.Kind == event.PythonFrame {
		return classifyPythonFrame(frame)
	}
	module := getModuleName(frame)
	switch {
	case frame.Kind == event.MarkerFrame, frame.Module.Path == "", frame.Function == "_start", isInterpreter(frame),
		hasAnyPrefix(module, "libamdhip", "libhsa", "libc.", "libc-", "libm.", "libm-", "libc++", "libstdc++", "libgcc_s", "libpthread", "libgomp", "libomp",
			"ld-", "libffi", "_ctypes", "_cffi", "[vdso", "linux-vdso"),
		hasAnyPrefix(module, "librocprof", "libroctracer", "libomnitrace", "libtau", "libscorep", "libhpcrun", "libkineto", "libdarshan",
			"libasan", "libtsan", "libprofiler.", "libtcmalloc", "libjemalloc"):
		return originSystem
	case isInstalled(frame.Module.Path), hasAnyPrefix(frame.Module.Path, "/opt/rocm"), strings.Contains(frame.Module.Path, "/lib-dynload/"),
		isGenerated(frame.Module.Path), isCommunicationFrame(frame), isCompilerFrame(frame),
		hasAnyPrefix(module, "libtorch", "libc10", "libroc", "libhip", "librccl", "libmiopen", "libuc", "libfabric", "libkokkos", "libevent"),
		hasAnyPrefix(frame.File, "/usr/include/", "/opt/rocm"), hasAnyPrefix(frame.Function, "std::", "thrust::", "Kokkos::"):
		return originLibrary
	}
	return originUser
}

func classifyPythonFrame(frame event.Frame) frameOrigin {
	switch file := frame.File; {
	case containsAny(file, "-packages/torch/", "-packages/triton/"), isGenerated(file),
		containsAny(file, "/pytorch/torch/", "/torch/_", "/torch/nn/", "/torch/autograd/", "/torch/cuda/", "/torch/distributed/", "/torch/optim/",
			"/torch/utils/", "/torch/fx/", "/python/triton/"): // source builds
		return originFramework
	case isInstalled(file), containsAny(file, "/vllm/vllm/", "/vllm/v1/", "/vllm/model_executor/", "/sglang/srt/", "/src/transformers/", "/megatron/core/"):
		return originPackage
	case containsAny(file, "/lib/python3", "/lib64/python3"), strings.HasPrefix(file, "<frozen "):
		return originFramework
	case frame.Function == "<module>" && filepath.Base(filepath.Dir(file)) == "bin" && filepath.Ext(file) == "":
		return originFramework // an entry-point script that pip generated
	}
	return originUser
}

// isInterpreter reports whether frame is native code of a Python executable or of libpython.
func isInterpreter(frame event.Frame) bool {
	return hasAnyPrefix(getModuleName(frame), "libpython", "python")
}

// isRuntimeFrame reports whether frame is in HIP, HSA or RCCL.
func isRuntimeFrame(frame event.Frame) bool {
	return hasAnyPrefix(getModuleName(frame), "libamdhip", "libhsa", "librccl")
}

// isCommunicationFrame reports whether frame is in MPI or Gloo, in which a rank waits for other ranks on the host.
func isCommunicationFrame(frame event.Frame) bool {
	return hasAnyPrefix(getModuleName(frame), "libmpi", "libopen-pal", "mca_") ||
		hasAnyPrefix(frame.Function, "MPI_", "PMPI_", "gloo::", "c10d::ProcessGroupGloo")
}

// isCompilerFrame reports whether frame is in the compiler with which the runtime builds its own kernels at their first use.
func isCompilerFrame(frame event.Frame) bool {
	return hasAnyPrefix(getModuleName(frame), "libamd_comgr", "libllvm", "libclang", "libhiprtc")
}

// isStripped reports whether frame has no symbol, so that its name is an offset in its module.
func isStripped(frame event.Frame) bool {
	return frame.Kind == event.NativeFrame && strings.Contains(frame.Function, "+0x")
}

func isInstalled(path string) bool { return containsAny(path, "/site-packages/", "/dist-packages/") }

// isGenerated reports whether path is an output of torch.compile, torch.fx or Triton.
func isGenerated(path string) bool {
	return containsAny(path, "/torchinductor_", "/inductor_cache/", "/torch_compile_cache/", "/.triton/", "<eval_with_key>")
}

func hasAnyPrefix(name string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

func containsAny(name string, substrings ...string) bool {
	return slices.ContainsFunc(substrings, func(substring string) bool { return strings.Contains(name, substring) })
}
