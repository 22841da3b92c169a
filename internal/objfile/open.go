package objfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// ErrNotRegular is the error for a device, a FIFO or another special file, for which open(2) can block or have side
// effects.
var ErrNotRegular = errors.New("not a regular file")

func openRoot(pid int) (*os.File, error) {
	return os.OpenFile(fmt.Sprintf("/proc/%d/root", pid), unix.O_PATH, 0)
}

// resolveInRoot returns an O_PATH handle for path, resolved as in a process whose root directory is root, so that no
// symbolic link escapes root. It does not open the file for I/O.
func resolveInRoot(root *os.File, path string) (*os.File, error) {
	fd, err := unix.Openat2(int(root.Fd()), path, &unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS,
	})
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// reopenRegularFile opens for reading the file of handle, an O_PATH handle. It does not wait for the holder of a lease.
func reopenRegularFile(handle *os.File) (*os.File, error) {
	if info, err := handle.Stat(); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, ErrNotRegular
	}
	return os.OpenFile(fmt.Sprintf("/proc/self/fd/%d", handle.Fd()), os.O_RDONLY|unix.O_NONBLOCK, 0)
}
