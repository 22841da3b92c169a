package target

import (
	"fmt"
	"os"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/internal/procmem"
)

// memoryImage is an [io.ReaderAt] over the memory of the task tid, whose offsets are the addresses in an ELF file that
// is loaded with loadBias.
type memoryImage struct {
	tid      int
	loadBias uint64
}

func (image memoryImage) ReadAt(buffer []byte, fileAddress int64) (int, error) {
	address := image.loadBias + uint64(fileAddress)
	byteCount, err := readTaskMemory(image.tid, address, buffer)
	if err != nil {
		err = fmt.Errorf("read process %d at %#x: %w", image.tid, address, os.NewSyscallError("process_vm_readv", err))
	}
	return byteCount, err
}

// readTaskMemory fills buffer from address in the task tid, and returns the number of bytes read. A partial read is an
// error. The error is a bare errno, since every poll of a render node's mapping fails. It neither stops the task nor writes to it.
func readTaskMemory(tid int, address uint64, buffer []byte) (int, error) {
	if len(buffer) == 0 {
		return 0, nil
	}
	byteCount, err := unix.ProcessVMReadv(tid, []unix.Iovec{{Base: &buffer[0], Len: uint64(len(buffer))}},
		[]unix.RemoteIovec{{Base: uintptr(address), Len: len(buffer)}}, 0)
	if err == nil && byteCount < len(buffer) {
		err = unix.EFAULT
	}
	return max(byteCount, 0), err
}

// ReadMemory fills buffer from address with process_vm_readv, which fails on a render node's mapping.
func (p *Process) ReadMemory(address uint64, buffer []byte) error {
	_, err := readTaskMemory(p.PID, address, buffer)
	return err
}

// OpenMemory opens /proc/PID/mem for reading. The file does not keep the address space alive, and reads as empty
// once the process has exited or called exec.
func (p *Process) OpenMemory() (*os.File, error) {
	task, err := p.findLiveTask()
	if err != nil {
		return nil, err
	}
	return os.Open(fmt.Sprintf("/proc/%d/mem", task.PID))
}

// ReadMappings returns the current mappings of p, in order of address. It can block.
func (p *Process) ReadMappings() ([]*procfs.ProcMap, error) {
	task, err := p.findLiveTask()
	if err != nil {
		return nil, err
	}
	return procmem.ReadMappings(task.PID)
}
