package hold

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/event"
)

// killTimer is the id of a POSIX timer that sends SIGKILL to this process. It bounds a hold even if the helper is stopped.
type killTimer int32

func newKillTimer() (timer killTimer, err error) {
	// struct sigevent, whose sigev_notify of zero is SIGEV_SIGNAL.
	notification := struct {
		_      uint64
		signal int32
		_      [52]byte
	}{signal: int32(unix.SIGKILL)}
	_, _, errno := unix.RawSyscall(unix.SYS_TIMER_CREATE, unix.CLOCK_BOOTTIME, uintptr(unsafe.Pointer(&notification)), uintptr(unsafe.Pointer(&timer)))
	if errno != 0 {
		return 0, fmt.Errorf("create the kill timer: %w", errno)
	}
	return timer, nil
}

// setExpiry arms t to expire at expiry, or disarms it if expiry is zero.
func (t killTimer) setExpiry(expiry event.Time) error {
	timerSpec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(expiry))}
	if _, _, errno := unix.RawSyscall6(unix.SYS_TIMER_SETTIME, uintptr(t), unix.TIMER_ABSTIME, uintptr(unsafe.Pointer(&timerSpec)), 0, 0, 0); errno != 0 {
		return fmt.Errorf("set the kill timer's expiry to %d ns of CLOCK_BOOTTIME: %w", expiry, errno)
	}
	return nil
}
