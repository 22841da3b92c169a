package queues

import (
	"os"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/target"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// mapBlockingPage returns the address of a page of this process whose reads block until unblock is called.
func mapBlockingPage(t *testing.T) (address uint64, unblock func()) {
	t.Helper()
	const apiRequest, registerRequest, apiVersion, modeMissing = 0xc018aa3f, 0xc020aa00, 0xaa, 1
	page := testbed.Must(unix.Mmap(-1, 0, pageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
	address = uint64(uintptr(unsafe.Pointer(&page[0])))
	fd, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, unix.O_CLOEXEC, 0, 0)
	if errno != 0 {
		testbed.SkipMissingDependency(t, "userfaultfd: %v", errno)
	}
	file := os.NewFile(fd, "userfaultfd")
	t.Cleanup(func() { file.Close() })
	for _, request := range []struct {
		number    uintptr
		arguments [4]uint64
	}{{apiRequest, [4]uint64{apiVersion}}, {registerRequest, [4]uint64{address, pageSize, modeMissing}}} {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, request.number, uintptr(unsafe.Pointer(&request.arguments))); errno != 0 {
			t.Fatalf("ioctl %#x of userfaultfd: %v", request.number, errno)
		}
	}
	return address, func() { file.Close() }
}

func TestBlockedProcessDelaysNoOther(t *testing.T) {
	testbed.RequireRoot(t)
	blockingAddress, unblock := mapBlockingPage(t)
	healthyQueue := new(fakeMemory).addQueue(0, testSlotCount, firstNode, "")
	s := &Sampler{memory: newGuardedMemory(nil), pollers: map[uint32]*processPoller{}, lastListTime: ktime.Now().Add(time.Hour)}
	for id, q := range []*queue{{address: blockingAddress, isDescriptorPolled: true}, healthyQueue.queue} {
		p := newProcess(&target.Process{ID: uint32(id), PID: os.Getpid()})
		p.discoveries = []discovery{{reader: newRingReader(q, indexes{}, 0)}}
		s.pollers[p.ID] = newProcessPoller(p, s.memory, s.memory.bindProcess(p.Process), newInspector(p, processSource{}, nil, 0, false).scanLimiter)
	}
	s.pollers[1].read = healthyQueue.memory.read
	stop, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		s.memory.runLoop(func() { s.runSampling(stop) })
	}()
	tracetest.WaitUntil(t, "both processes have samples", func() bool {
		for _, poller := range s.pollers {
			poller.mutex.Lock()
			sampleCount := len(poller.output.samples)
			poller.mutex.Unlock()
			if sampleCount < 3 {
				return false
			}
		}
		return true
	})
	close(stop)
	<-done
	unblock()
	for _, blockedSample := range s.pollers[0].output.samples {
		if len(blockedSample.heads) != 1 || blockedSample.heads[0].kind != headUnknown {
			t.Errorf("a sample of the blocked process has the heads %+v, expected one that is unknown", blockedSample.heads)
		}
	}
}
