package testbed

import (
	"slices"
	"time"
)

// BuildDemoCommand builds roctap and the workload "demo", and returns the command line that records it with the
// output prefix. If the machine has no GPU, simulated is true, and the simulator's sysroot is written to dir.
func BuildDemoCommand(dir, prefix string) (argv []string, simulated bool, err error) {
	simulated = !pathExists("/dev/kfd")
	release := newDebianRelease()
	if amdRelease := newRelease("amd", 6, "/opt/rocm", "/opt/rocm/lib", ""); !simulated && amdRelease.checkInstalled() == nil {
		release = amdRelease // the distribution's ROCm may not support the GPU
	}
	if err := release.checkInstalled(); err != nil {
		return nil, false, err
	}
	roctxSources := globSources("demo/roctx/roctx.c")
	roctx, err := compileCached("demo", "libroctx64.so", roctxSources, slices.Concat([]string{"gcc", "-shared", "-fPIC"}, getCommonFlags(), roctxSources)...)
	if err != nil {
		return nil, false, err
	}
	w := &Workload{}
	if w.Path, err = release.buildProgram(globSources("workloads/demo.c")[0], "-Wl,--no-as-needed", roctx); err != nil {
		return nil, false, err
	}
	roctap, err := buildRoctapCached()
	if err != nil {
		return nil, false, err
	}
	recordArgv := []string{roctap, "record", "-o", prefix}
	if !simulated {
		return append(recordArgv, "--", w.Path), false, nil
	}

	if w.Sysroot, err = writeSysroot(dir, Machine{GPUs: 1}); err != nil {
		return nil, false, err
	}
	metrics := InitialMetrics(0)
	metrics.BusyPercent = 15 // the share of the demo's kernels
	if err := w.Sysroot.writeMetrics(0, metrics); err != nil {
		return nil, false, err
	}
	for _, option := range []Option{WithBandwidth(3000), WithDelay(10 * time.Microsecond), WithPollInterval(100 * time.Microsecond)} {
		option(w)
	}
	if err := w.enableSimulator(); err != nil {
		return nil, false, err
	}
	return slices.Concat(recordArgv, []string{"--sysroot", dir, "--"}, w.Argv()), true, nil
}
