package testbed

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// RequireHardware returns the host's ROCm installation and GPUs. A workload given that sysroot with [WithSysroot] runs without
// the simulator. It fails the test if there is no GPU.
func RequireHardware(t testing.TB) (Release, *Sysroot) {
	t.Helper()
	devices, _ := filepath.Glob("/sys/bus/pci/drivers/amdgpu/????:??:??.?") // the pattern is a constant
	if !pathExists("/dev/kfd") || devices == nil {
		t.Fatal("this machine has no AMD GPU: there is no /dev/kfd, or no device is bound to amdgpu. Nothing was tested.")
	}
	machine := &Sysroot{Dir: "/", isHardware: true}
	for _, device := range devices {
		machine.GPUs = append(machine.GPUs, GPU{PCIAddress: filepath.Base(device)})
	}

	version, _ := os.ReadFile("/opt/rocm/.info/version")
	major, err := strconv.Atoi(strings.Split(string(version), ".")[0])
	if err != nil {
		return newDebianRelease().requireInstalled(t), machine
	}
	return newRelease("amd", major, "/opt/rocm", "/opt/rocm/lib", "install HIP's development files").requireInstalled(t), machine
}
