package probe

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"
)

// ringReader adapts a [ringbuf.Reader] so that it never blocks. The library waits in epoll_wait, and a thread that is
// blocked in a system call keeps the runtime's sysmon thread waking hundreds of times per second. A ringReader waits in
// the runtime's poller instead, and calls the library only for records that are known to be available.
type ringReader struct {
	reader *ringbuf.Reader
	record ringbuf.Record // reused, so that reading does not allocate
	file   *os.File       // a duplicate of the map's descriptor, registered with the runtime's poller
	conn   syscall.RawConn
}

// newExpiredDeadline returns a deadline in the past. The zero time would mean no deadline.
func newExpiredDeadline() time.Time { return time.Unix(1, 0) }

func newRingReader(ring *ebpf.Map) (*ringReader, error) {
	fd, err := unix.FcntlInt(uintptr(ring.FD()), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("duplicate the descriptor of %v: %w", ring, err)
	}
	nonblockErr := unix.SetNonblock(fd, true) // os.NewFile registers only a nonblocking descriptor
	r := &ringReader{file: os.NewFile(uintptr(fd), ring.String())}
	if r.conn, err = r.file.SyscallConn(); err == nil && nonblockErr == nil {
		r.reader, err = ringbuf.NewReader(ring)
	}
	if err := errors.Join(nonblockErr, err); err != nil {
		r.file.Close()
		return nil, fmt.Errorf("open %v: %w", ring, err)
	}
	r.reader.SetDeadline(newExpiredDeadline())
	return r, nil
}

func (r *ringReader) isEmpty() bool { return r.reader.AvailableBytes() == 0 }

// drainRecords calls handleRecord for each record that is in the ring buffer at the time of the call, so it returns however
// fast the producers are. It returns before the library's end-of-ring check, after which each read would begin with
// a system call.
func (r *ringReader) drainRecords(handleRecord func(record []byte)) error {
	const alignment = 8
	for pendingBytes := r.reader.AvailableBytes(); pendingBytes > 0; {
		if err := r.reader.ReadInto(&r.record); err != nil {
			if errors.Is(err, os.ErrDeadlineExceeded) { // the remaining records were discarded by their producers
				return nil
			}
			return fmt.Errorf("read %s: %w", r.file.Name(), err)
		}
		size := len(r.record.RawSample)
		handleRecord(r.record.RawSample[:size:size])
		paddedSize := unix.BPF_RINGBUF_HDR_SZ + (size+alignment-1)&^(alignment-1)
		pendingBytes = min(pendingBytes-paddedSize, r.record.Remaining)
	}
	return nil
}

// waitForRecords blocks until a BPF program requests a wakeup, timeout elapses or interruptWait is called.
// It returns immediately if the ring buffer is not empty or shouldWake returns true.
func (r *ringReader) waitForRecords(timeout time.Duration, shouldWake func() bool) error {
	if err := r.file.SetReadDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	if err := r.conn.Read(func(uintptr) bool { return !r.isEmpty() || shouldWake() }); !errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	return nil
}

// interruptWait unblocks waitForRecords. The caller must first make its shouldWake return true, or a wait that starts
// concurrently would miss the interrupt.
func (r *ringReader) interruptWait() {
	_ = r.file.SetReadDeadline(newExpiredDeadline()) // fails only after Close
}

// Close unmaps the ring buffer.
func (r *ringReader) Close() error { return errors.Join(r.file.Close(), r.reader.Close()) }

// DoubleMappedBytes returns the number of bytes that this process's resident set size counts twice while the ring
// buffers are open. Package ringbuf maps each buffer's data pages twice, so that a record that wraps is contiguous.
func (p *Probes) DoubleMappedBytes() (totalBytes int64) {
	for _, m := range p.objects.maps {
		if m.Type() == ebpf.RingBuf {
			totalBytes += int64(m.MaxEntries())
		}
	}
	return totalBytes
}
