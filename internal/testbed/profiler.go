package testbed

import (
	"os"
	"testing"
)

// Profiler configures profiler/profiler.cc, the stub of rocprofiler-sdk, in a workload.
type Profiler struct {
	// Tables lists the dispatch tables to wrap: "hip", "hsa" or "hip,hsa". HIP's is wrapped only on ROCm 7.
	Tables string
	// After is the pause point after which the tables are wrapped. If it is empty, they are wrapped in hsa_init.
	After PausePoint
}

// WithProfiler returns the release with profiler loaded into each of its workloads.
func (r Release) WithProfiler(profiler Profiler) Release {
	r.profiler = profiler
	return r
}

// getDefaultProfiler returns the profiler of ROCm 7's workloads: none, unless TESTBED_WRAP names tables.
func getDefaultProfiler() Profiler { return Profiler{Tables: os.Getenv("TESTBED_WRAP")} }

// ForEachRuntime is [ForEachRelease] with one more subtest: ROCm 7 with both dispatch tables wrapped, as in PyTorch.
func ForEachRuntime(t *testing.T, test func(*testing.T, Release)) {
	t.Helper()
	ForEachRelease(t, test)
	t.Run("rocm7-wrapped", func(t *testing.T) { test(t, NewestRelease(t).WithProfiler(Profiler{Tables: "hip,hsa"})) })
}

// getEnv builds the profiler, and returns the environment variables that load it.
func (p Profiler) getEnv(t testing.TB) []string {
	t.Helper()
	if p.Tables == "" {
		return nil
	}
	library := Compile(t, "libprofiler.so", "g++", globSources("profiler/profiler.cc")[0],
		"-shared", "-fPIC", "-fvisibility=hidden", "-O1", "-mgeneral-regs-only", "-Wall", "-Wextra")
	return []string{"HSA_TOOLS_LIB=" + library, "PROFILER_TABLES=" + p.Tables, "PROFILER_POINT=" + string(p.After)}
}
