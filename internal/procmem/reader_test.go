package procmem

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// fakeSpace is an address space that only its file can read. Each method first runs its hook, if it has one.
type fakeSpace struct {
	path                   string
	beforeRead, beforeOpen func()
	files                  []*os.File
}

func newFakeSpace(t *testing.T, content string) *fakeSpace {
	t.Helper()
	path := filepath.Join(t.TempDir(), "mem")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return &fakeSpace{path: path}
}

func (s *fakeSpace) ReadMemory(uint64, []byte) error {
	if s.beforeRead != nil {
		s.beforeRead()
	}
	return unix.EFAULT
}

func (s *fakeSpace) OpenMemory() (*os.File, error) {
	if s.beforeOpen != nil {
		s.beforeOpen()
	}
	file, err := os.Open(s.path)
	s.files = append(s.files, file)
	return file, err
}

// newBlockingCall returns a function that sleeps in a system call until unblock is called.
func newBlockingCall(t *testing.T) (block, unblock func()) {
	t.Helper()
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { unix.Close(pipe[0]) })
	return func() { _, _ = unix.Read(pipe[0], make([]byte, 1)) }, func() { unix.Close(pipe[1]) }
}

func TestReaderAbandonsBlockedRead(t *testing.T) {
	for name, blocksInFile := range map[string]bool{"process_vm_readv": false, "file": true} {
		t.Run(name, func(t *testing.T) {
			blockedSpace, readableSpace := newFakeSpace(t, "b"), newFakeSpace(t, "h")
			block, unblock := newBlockingCall(t)
			if blocksInFile {
				blockedSpace.beforeOpen = block
			} else {
				blockedSpace.beforeRead = block
			}
			abandoned, exited := make(chan struct{}), make(chan struct{})
			var cause error
			r := NewReader(func() { close(abandoned) }, func(_ AddressSpace, err error) { cause = err })
			buffer := []byte{0}
			go func() {
				defer close(exited)
				r.Read(blockedSpace, 0, buffer)
				t.Error("an abandoned read has returned")
			}()
			<-abandoned
			if r.Read(blockedSpace, 0, buffer) || !r.Read(readableSpace, 0, buffer) {
				t.Error("expected Read to fail for the blocked space only")
			}
			unblock()
			if <-exited; buffer[0] != 'h' {
				t.Errorf("the abandoned read has left %q in the buffer, expected \"h\"", buffer)
			}
			if isReadable := r.Read(blockedSpace, 0, buffer); isReadable == blocksInFile || errors.Is(cause, errSlowRead) != blocksInFile {
				t.Errorf("after the read is unblocked, Read returned %t and onDisable received %v, expected false and errSlowRead only if the file blocked", isReadable, cause)
			}
		})
	}
}

func TestReaderDoesNotAllocate(t *testing.T) {
	space, buffer := newFakeSpace(t, "x"), []byte{0}
	r := NewReader(func() {}, func(_ AddressSpace, err error) { t.Error(err) })
	if allocations := testing.AllocsPerRun(100, func() { r.Read(space, 0, buffer) }); allocations != 0 {
		t.Errorf("Read makes %v allocations per call, expected 0", allocations)
	}
}

func TestReaderOpensFileOnceAndReleasesIt(t *testing.T) {
	space, buffer := newFakeSpace(t, "xy"), []byte{0}
	r := NewReader(nil, func(_ AddressSpace, err error) { t.Error(err) })
	if r.Read(space, 2, buffer) || !r.Read(space, 1, buffer) || buffer[0] != 'y' || len(space.files) != 1 {
		t.Fatalf("Read returned %q from %d files, expected y from one", buffer, len(space.files))
	}
	r.ReleaseSpaces(func(AddressSpace) bool { return true })
	if err := space.files[0].Close(); !errors.Is(err, os.ErrClosed) {
		t.Errorf("closing the file after ReleaseSpaces returned %v, expected os.ErrClosed", err)
	}
}

func TestReaderReportsOpenFailureOnce(t *testing.T) {
	space := newFakeSpace(t, "")
	space.path += "/below-a-file"
	var causes []error
	r := NewReader(nil, func(_ AddressSpace, err error) { causes = append(causes, err) })
	for range 2 {
		if r.Read(space, 0, []byte{0}) || len(causes) != 1 || !errors.Is(causes[0], unix.ENOTDIR) {
			t.Errorf("onDisable received the causes %v, expected ENOTDIR once", causes)
		}
	}
}
