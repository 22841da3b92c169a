package probe

import (
	"bytes"
	"fmt"
	"slices"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// ThreadIterator lists the threads of one process, without taking any of its locks. It is not safe for concurrent use.
type ThreadIterator struct {
	link   *link.Iter
	output bytes.Buffer
}

// NewThreadIterator returns an iterator over the threads of process pid. The caller must close it.
func (t *ThreadPrograms) NewThreadIterator(pid int) (*ThreadIterator, error) {
	iterator := &ThreadIterator{}
	err := t.useProgram(t.getListProgram, func(program *ebpf.Program) (err error) {
		iterator.link, err = attachTaskIterator(program, pid)
		return err
	})
	if err != nil {
		return nil, err
	}
	return iterator, nil
}

// attachTaskIterator is [link.AttachIter] with the parameter pid, which that function cannot pass.
func attachTaskIterator(program *ebpf.Program, pid int) (*link.Iter, error) {
	parameters := struct{ tid, pid, pidFD, _ uint32 }{pid: uint32(pid)} // union bpf_iter_link_info
	attributes := struct {
		programFD, _, attachType, _ uint32
		parameters                  unsafe.Pointer
		parametersSize, _           uint32
	}{
		programFD: uint32(program.FD()), attachType: unix.BPF_TRACE_ITER,
		parameters: unsafe.Pointer(&parameters), parametersSize: uint32(unsafe.Sizeof(parameters)),
	}
	fd, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_LINK_CREATE, uintptr(unsafe.Pointer(&attributes)), unsafe.Sizeof(attributes))
	if errno != 0 {
		return nil, fmt.Errorf("create a task iterator for process %d, which needs Linux 6.1: %w", pid, errno)
	}
	attachment, err := link.NewFromFD(int(fd))
	if err != nil {
		return nil, err
	}
	return attachment.(*link.Iter), nil
}

// AppendThreads appends the current status of each thread to statuses.
func (it *ThreadIterator) AppendThreads(statuses []ThreadStatus) ([]ThreadStatus, error) {
	file, err := it.link.Open()
	if err != nil {
		return statuses, err
	}
	defer file.Close()
	it.output.Reset()
	if _, err := it.output.ReadFrom(file); err != nil {
		return statuses, fmt.Errorf("list threads: %w", err)
	}
	for record := range slices.Chunk(it.output.Bytes(), int(unsafe.Sizeof(ThreadStatus{}))) {
		statuses = append(statuses, Decode[ThreadStatus](record))
	}
	return statuses, nil
}

// Close releases the iterator.
func (it *ThreadIterator) Close() { it.link.Close() }
