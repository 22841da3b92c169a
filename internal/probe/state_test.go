package probe

import (
	"os"
	"reflect"
	"runtime"
	"testing"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/internal/testbed"
)

// launchKernel is a stub of a kernel launch. Go's ABI passes the events start and stop in RAX and RBX.
//
//go:noinline
func launchKernel(start, stop uint64) uint64 { return start + stop }

// selfTraceFixture traces this process with a uprobe on launchKernel. It locks the test to one OS thread.
type selfTraceFixture struct {
	*Probes
	t           *testing.T
	processID   uint32
	eventReader *EventReader
}

func newSelfTraceFixture(t *testing.T) *selfTraceFixture {
	testbed.RequireRoot(t)
	runtime.LockOSThread()
	probes, err := Load(false)
	testbed.RequireNoError(t, err)
	t.Cleanup(probes.Close)
	s := &selfTraceFixture{Probes: probes, t: t}
	s.addTarget()
	s.eventReader, err = probes.OpenEventReader()
	testbed.RequireNoError(t, err)
	t.Cleanup(func() { s.eventReader.Close() })

	executable, err := os.Open("/proc/self/exe")
	testbed.RequireNoError(t, err)
	defer executable.Close()
	const rax, rbx = 0, 3
	site := Site{Flags: SiteNoStack | SiteEntryOnly | SiteRequiresEvent, PayloadKind: PayloadEvent}
	site.Events[0], site.Events[1] = Operand{Kind: Direct, Base: rax}, Operand{Kind: Direct, Base: rbx}
	links := probes.NewLinkSet(executable, os.Getpid())
	t.Cleanup(links.Close)
	_, err = links.UpdateUprobes([]Uprobe{{Offset: findFileOffset(t, reflect.ValueOf(launchKernel).Pointer()), Site: site}})
	testbed.RequireNoError(t, err)
	testbed.RequireNoError(t, probes.EnableTracing())
	return s
}

func findFileOffset(t *testing.T, address uintptr) uint64 {
	self, err := procfs.Self()
	testbed.RequireNoError(t, err)
	mappings, err := self.ProcMaps()
	testbed.RequireNoError(t, err)
	for _, m := range mappings {
		if m.StartAddr <= address && address < m.EndAddr {
			return uint64(address-m.StartAddr) + uint64(m.Offset)
		}
	}
	t.Fatalf("no mapping of this process contains the address %#x", address)
	return 0
}

func (s *selfTraceFixture) addTarget() {
	var err error
	s.processID, _, err = s.AddTarget(os.Getpid())
	testbed.RequireNoError(s.t, err)
}

// recordLaunch calls launchKernel, and returns the resulting call records.
func (s *selfTraceFixture) recordLaunch(start, stop uint64) (calls []Call) {
	_ = launchKernel(start, stop)
	testbed.RequireNoError(s.t, s.eventReader.DrainRecords(0, func(record []byte) {
		if Decode[Header](record).Kind == RecordCall {
			calls = append(calls, Decode[Call](record))
		}
	}))
	return calls
}

// readThreadState makes a traced call, and returns the thread's BPF state after it.
func (s *selfTraceFixture) readThreadState() cThread {
	var (
		key    uint32
		thread cThread
	)
	s.recordLaunch(1, 1)
	if !s.objects.Threads.Iterate().Next(&key, &thread) {
		s.t.Fatal("no thread has made a call")
	}
	return thread
}

func TestLaunchIsReportedOnlyWithEvents(t *testing.T) {
	s := newSelfTraceFixture(t)
	for _, events := range [][2]uint64{{1, 0}, {0, 2}, {3, 4}} {
		if calls := s.recordLaunch(0, 0); len(calls) != 0 {
			t.Errorf("for a launch without events, the call records are %+v, expected no calls", calls)
		}
		calls := s.recordLaunch(events[0], events[1])
		if len(calls) != 1 || calls[0].Event().Handles != events {
			t.Errorf("for a launch with the events %v, the call records are %+v, expected one call with those events", events, calls)
		}
	}
}

func TestThreadProcessCacheIsInvalidated(t *testing.T) {
	s := newSelfTraceFixture(t)
	initialCache := s.readThreadState().Process

	reservedMapping, err := unix.Mmap(-1, 0, 1<<20, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS) // as the dynamic loader does
	testbed.RequireNoError(t, err)
	testbed.RequireNoError(t, unix.Munmap(reservedMapping))
	if s.readThreadState().Process.Value.Generation == initialCache.Value.Generation {
		t.Error("the cached generation did not change after mmap")
	}

	testbed.RequireNoError(t, s.SetRuntimes(s.processID, &Runtimes{Python: PythonRuntime{Address: 1}}))
	if initialCache.HasPython || !s.readThreadState().Process.HasPython {
		t.Error("the cached HasPython did not become true after SetRuntimes")
	}

	s.RemoveTarget(os.Getpid(), s.processID)
	if calls := s.recordLaunch(1, 1); len(calls) != 0 {
		t.Errorf("the call records are %+v after the target was removed, expected no calls", calls)
	}

	s.addTarget()
	if calls := s.recordLaunch(1, 1); len(calls) != 1 || calls[0].Header.Process != s.processID {
		t.Errorf("the call records are %+v, expected one call of process %d", calls, s.processID)
	}
}
