// Package ktime reads the kernel clock that timestamps every event.
package ktime

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/event"
)

// Now returns the value of CLOCK_BOOTTIME, the clock that BPF programs read with bpf_ktime_get_boot_ns.
func Now() event.Time {
	var now unix.Timespec
	// [unix.ClockGettime] would wake the runtime's sysmon thread, in case the call blocks. It fails only for an invalid clock id.
	_, _, _ = unix.RawSyscall(unix.SYS_CLOCK_GETTIME, unix.CLOCK_BOOTTIME, uintptr(unsafe.Pointer(&now)), 0)
	return event.Time(now.Nano())
}
