package probe

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// ListMissingCapabilities returns the names of the capabilities that this process lacks: those required for any tracing,
// and those additionally required to trace other users' processes.
func ListMissingCapabilities() (missingForTracing, missingForOtherUsers []string) {
	var capabilitySets [2]unix.CapUserData
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilitySets[0]) // fails only on a bad header
	hasCapability := func(capability int) bool { return capabilitySets[capability/32].Effective>>(capability%32)&1 != 0 }
	requireCapability := func(missingCapabilities *[]string, name string, isSatisfied bool) {
		if !isSatisfied {
			*missingCapabilities = append(*missingCapabilities, name)
		}
	}
	isAdmin := hasCapability(unix.CAP_SYS_ADMIN)
	requireCapability(&missingForTracing, "CAP_BPF", isAdmin || hasCapability(unix.CAP_BPF))
	requireCapability(&missingForTracing, "CAP_PERFMON", isAdmin || hasCapability(unix.CAP_PERFMON))
	requireCapability(&missingForTracing, "CAP_CHECKPOINT_RESTORE", isAdmin || hasCapability(unix.CAP_CHECKPOINT_RESTORE)) // for /proc/PID/map_files
	if missingForTracing == nil {
		requireCapability(&missingForTracing, "CAP_SYS_ADMIN", isAdmin || HasUprobeMulti() || canOpenPerfUprobes())
	}
	requireCapability(&missingForOtherUsers, "CAP_SYS_PTRACE", hasCapability(unix.CAP_SYS_PTRACE))
	requireCapability(&missingForOtherUsers, "CAP_DAC_READ_SEARCH", hasCapability(unix.CAP_DAC_READ_SEARCH) || hasCapability(unix.CAP_DAC_OVERRIDE))
	return missingForTracing, missingForOtherUsers
}

// canOpenPerfUprobes reports whether perf_event_open permits uprobes. It requests one without a path, which the kernel
// rejects as invalid only after the permission check. CAP_PERFMON is insufficient on some kernels, and always with
// Debian's perf_event_paranoid of 3.
func canOpenPerfUprobes() bool {
	pmuTypeText, _ := os.ReadFile("/sys/bus/event_source/devices/uprobe/type")
	pmuType, err := strconv.ParseUint(strings.TrimSpace(string(pmuTypeText)), 10, 32)
	if err == nil {
		_, err = unix.PerfEventOpen(&unix.PerfEventAttr{Type: uint32(pmuType)}, 0, -1, -1, unix.PERF_FLAG_FD_CLOEXEC)
	}
	return !errors.Is(err, os.ErrPermission)
}

func checkPrivileges() error {
	if missingCapabilities, _ := ListMissingCapabilities(); missingCapabilities != nil {
		return fmt.Errorf("%w: tracing needs root, or the capabilities %s; run it with sudo",
			os.ErrPermission, strings.Join(missingCapabilities, ", "))
	}
	return nil
}
