package doctor

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/internal/machine"
	"github.com/roctap/roctap/internal/machine/cpuclock"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/smi"
)

const sudoRemediation = "run roctap doctor with sudo"

func (r *Report) checkKernel() {
	var utsname unix.Utsname
	_ = unix.Uname(&utsname) // fails only on a bad pointer
	r.addCheck("kernel", OK, unix.ByteSliceToString(utsname.Release[:])+" "+unix.ByteSliceToString(utsname.Version[:]), "")
	if _, err := os.Stat("/sys/kernel/btf/vmlinux"); err != nil {
		r.addCheck("BTF", Limited, err.Error(), "boot a kernel with CONFIG_DEBUG_INFO_BTF=y, or mount /sys into the container")
	} else {
		r.addCheck("BTF", OK, "/sys/kernel/btf/vmlinux", "")
	}

	switch missingCapabilities, requiredForOtherUsers := probe.ListMissingCapabilities(); {
	case missingCapabilities != nil:
		r.addCheck("privileges", Failed, "missing "+joinNames(missingCapabilities), "run roctap with sudo, or grant it these capabilities")
		r.addCheck("BPF programs", Unknown, "loading requires privileges", sudoRemediation)
		return
	case requiredForOtherUsers != nil:
		r.addCheck("privileges", Limited, "sufficient for your own processes", "for other users' processes, add "+joinNames(requiredForOtherUsers))
	default:
		r.addCheck("privileges", OK, "sufficient for every user's processes", "")
	}

	if probe.HasUprobeMulti() {
		r.addCheck("uprobes", OK, "uprobe_multi links", "")
	} else {
		r.addCheck("uprobes", Limited, "one perf event per uprobe, so detaching takes seconds per process", "use Linux 6.10 or later")
	}
	probes, err := probe.Load(false)
	if err == nil {
		defer probes.Close()
		err = probes.EnableTracing() // no target is registered, so nothing is traced
	}
	if err != nil {
		r.addError("BPF programs", Failed, err)
		return
	}
	r.addCheck("BPF programs", OK, "loaded", "")
	if err := probes.StartSampling(time.Second); err != nil {
		r.addError("CPU sampling", Limited, err)
	} else {
		r.addCheck("CPU sampling", OK, "the CPU clocks can be opened", "")
	}
}

// addError adds a check for err, whose message includes its remediation.
func (r *Report) addError(name string, status Status, err error) {
	r.addCheck(name, status, err.Error(), "")
}

func (r *Report) checkCPUFrequency(sysroot string) {
	const name = "CPU frequency"
	cpus, err := cpuclock.ListOnlineCPUs(sysroot)
	if err != nil {
		r.addCheck(name, Limited, err.Error(), "mount /sys, or specify --sysroot")
		return
	}
	if meter := cpuclock.OpenMeter(sysroot, cpus, machine.DefaultInterval); meter != nil {
		meter.Close()
		r.addCheck(name, OK, "measured", "")
		return
	}
	remediation := "measurement requires a CPU with cycle counters, which most virtual machines hide"
	if missingCapabilities, _ := probe.ListMissingCapabilities(); missingCapabilities != nil {
		remediation = "it may be measurable with privileges: " + sudoRemediation
	}
	if slices.ContainsFunc(cpus, func(cpu cpuclock.CPU) bool { return cpu.Requested != 0 && !cpu.Autonomous }) {
		r.addCheck(name, Limited, "only as requested by the kernel", remediation)
	} else {
		r.addCheck(name, Limited, "no source, so copies have no CPU frequency", remediation)
	}
}

func (r *Report) checkGPUs(sysroot string) {
	allAgents, err := agents.Discover(sysroot)
	var devices []*smi.Device
	if err == nil {
		devices, err = smi.Devices(sysroot, allAgents)
	}
	if err != nil {
		r.addCheck("GPUs", Failed, err.Error(), "check that /sys, or --sysroot, can be read")
	} else if len(devices) == 0 {
		r.addCheck("GPUs", Limited, "KFD lists none", "load the amdgpu driver; in a container, pass in /dev/kfd and /dev/dri")
	}
	for _, device := range devices {
		r.checkGPU(device)
		device.Close()
	}
}

func (r *Report) checkGPU(device *smi.Device) {
	var sample smi.Sample
	err := device.Read(&sample)
	readingCount := 0
	for range sample.All() {
		readingCount++
	}
	gpu := device.Agents[0]
	name := fmt.Sprint("GPU ", gpu.GPUIndex)
	detail := strings.Join([]string{device.PCIAddress, gpu.Name, gpu.ProductName}, " ")
	switch revision, isKnown := device.Revision(); {
	case errors.Is(err, smi.ErrSuspended):
		r.addCheck(name, Unknown, detail+" is suspended", "check again while a program uses it")
	case err != nil:
		r.addCheck(name, Limited, detail+": "+err.Error(), "look for a GPU reset in dmesg")
	case revision == "":
		r.addCheck(name, Limited, fmt.Sprintf("%s, no gpu_metrics, %d readings", detail, readingCount), "a newer amdgpu may have the table")
	case !isKnown:
		r.addCheck(name, Limited, fmt.Sprintf("%s, unknown gpu_metrics %s, %d readings", detail, revision, readingCount),
			"please report this, with a copy of the file gpu_metrics")
	default:
		r.addCheck(name, OK, fmt.Sprintf("%s, gpu_metrics %s, %d readings", detail, revision, readingCount), "")
	}
}
