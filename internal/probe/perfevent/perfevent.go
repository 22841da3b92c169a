// Package perfevent attaches BPF programs to CPU-clock perf events.
package perfevent

import (
	"os"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// AttachToCPUClock attaches program, of type perf_event, to an event that fires on cpu once per period. Closing the returned file
// detaches it. The error for a CPU that is offline is [unix.ENODEV].
func AttachToCPUClock(cpu int, period time.Duration, program *ebpf.Program) (*os.File, error) {
	attr := unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_CPU_CLOCK, Sample: uint64(period)}
	fd, err := unix.PerfEventOpen(&attr, -1, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	perfEvent := os.NewFile(uintptr(fd), "CPU clock")
	if err := unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_SET_BPF, program.FD()); err != nil {
		perfEvent.Close()
		return nil, err
	}
	return perfEvent, nil
}
