package probesite

import (
	"errors"
	"maps"
	"os/exec"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/features"
	"github.com/cilium/ebpf/link"

	"github.com/roctap/roctap/internal/testbed"
)

// The kernel validates an instruction when it installs a uprobe in a process, and rejects the whole link if one is
// unsupported.
func TestKernelAcceptsSites(t *testing.T) {
	testbed.RequireRoot(t)
	if err := features.HaveBPFLinkUprobeMulti(); err != nil {
		testbed.SkipMissingDependency(t, "uprobe_multi: %v", err)
	}
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.Kprobe, AttachType: ebpf.AttachTraceUprobeMulti, License: "MIT",
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()},
	})
	testbed.RequireNoError(t, err)
	defer program.Close()
	attachUprobes := func(path string, p *tracee, offsets ...uint64) error {
		executable, err := link.OpenExecutable(path)
		testbed.RequireNoError(t, err)
		probes, err := executable.UprobeMulti(nil, program, &link.UprobeMultiOptions{Addresses: offsets, PID: uint32(p.pid)})
		if err != nil {
			return err
		}
		return probes.Close()
	}

	driver, edgeCases := compileTestdata(t, "gcc", "driver.c"), compileTestdata(t, "gcc", "edge_cases.s", "-shared")
	paths := []string{edgeCases, buildReturnPatterns(t, "g++", "-O2", "-fcf-protection=full"), buildReturnPatterns(t, "clang++-19", "-O0")}
	drivers := map[string]*exec.Cmd{}
	for _, path := range paths {
		drivers[path] = exec.Command(driver)
	}
	for _, release := range testbed.RequireReleases(t) {
		privateRelease := release.WithPrivateLibraries(t)
		for _, path := range []string{privateRelease.HIP, privateRelease.HSA} {
			drivers[path] = privateRelease.NewProgram(t, driver).Command()
		}
	}
	for path, command := range drivers {
		p := startTracee(t, command, path)
		sites := map[uint64]bool{}
		for _, export := range listExportedFunctions(t, path) {
			if entry, ok := p.library.FindEntry(export); ok {
				sites[entry.Offset] = true
			}
			body, err := p.library.FindBody(export, p)
			if !errors.Is(err, ErrNotReady) {
				testbed.RequireNoError(t, err)
			}
			if body.InnerEntry != nil {
				sites[body.InnerEntry.Offset] = true
			}
			for _, exit := range body.Exits {
				sites[exit.Offset] = true
			}
		}
		if err := attachUprobes(path, p, slices.Collect(maps.Keys(sites))...); err != nil {
			t.Errorf("attach to %d sites in %s: %v", len(sites), path, err)
		}
		if lockPrefixedFunction, ok := p.library.file.LookupExport("starts_with_lock_prefix"); ok {
			if offset, _ := p.library.file.AddressToOffset(lockPrefixedFunction.Address); attachUprobes(path, p, offset) == nil {
				t.Error("the kernel accepted a uprobe on a lock-prefixed instruction, so this test cannot detect rejected sites")
			}
		}
	}
}
