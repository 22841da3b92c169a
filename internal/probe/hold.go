package probe

import (
	"errors"
	"fmt"
	"os"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// SetHeldNamePrefixes makes BPF request a hold whenever a target loads a library whose file name starts with one of
// prefixes. Only the first 15 bytes of a prefix are compared.
func (p *Probes) SetHeldNamePrefixes(prefixes []string) error {
	const maxPrefixLength = 15
	var table [8]cNamePrefix // MAX_HELD_NAME_PREFIXES in bpf/hold.h
	if len(prefixes) > len(table) {
		return fmt.Errorf("set %d prefixes of held libraries: the maximum is %d", len(prefixes), len(table))
	}
	for i, prefix := range prefixes {
		for byteIndex := range copy(Bytes(&table[i].Value)[:maxPrefixLength], prefix) {
			Bytes(&table[i].Mask)[byteIndex] = 0xff
		}
	}
	return p.objects.HeldNamePrefixes.Set(table)
}

// DuplicateHoldFiles returns new descriptors of the ring buffer and the program that [OpenHoldSource] needs in another
// process. The caller must close them.
func (p *Probes) DuplicateHoldFiles() (ring, program *os.File, err error) {
	syscallReader, err := p.objects.programLoaders[cProgReadLastSyscall]()
	if err != nil {
		return nil, nil, err
	}
	if ring, err = duplicateDescriptor(p.objects.HoldRequests.FD(), cMapHoldRequests); err != nil {
		return nil, nil, err
	}
	if program, err = duplicateDescriptor(syscallReader.FD(), cProgReadLastSyscall); err != nil {
		return nil, nil, errors.Join(err, ring.Close())
	}
	return ring, program, nil
}

func duplicateDescriptor(descriptor int, name string) (*os.File, error) {
	duplicate, err := unix.FcntlInt(uintptr(descriptor), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("duplicate the descriptor of %s: %w", name, err)
	}
	return os.NewFile(uintptr(duplicate), name), nil
}

// HoldSource gives the helper process of package hold its requests, and the state of the threads that they name.
type HoldSource struct {
	ring          *ringReader
	ringMap       *ebpf.Map // keeps the descriptor open for the caller to poll
	syscallReader *ebpf.Program
}

// OpenHoldSource takes ownership of the descriptors from [Probes.DuplicateHoldFiles]. ringDescriptor is readable while
// there are requests.
func OpenHoldSource(ringDescriptor, programDescriptor int) (source *HoldSource, err error) {
	source = &HoldSource{}
	if source.ringMap, err = ebpf.NewMapFromFD(ringDescriptor); err != nil {
		return nil, err
	}
	if source.syscallReader, err = ebpf.NewProgramFromFD(programDescriptor); err != nil {
		return nil, err
	}
	if source.ring, err = newRingReader(source.ringMap); err != nil {
		return nil, err
	}
	_, err = source.ReadLastSyscall(&Lifecycle{}) // the first run also probes for kernel features, which is slow
	return source, err
}

// DrainRequests calls handleRequest with the record of each library load for which BPF has requested a hold.
func (s *HoldSource) DrainRequests(handleRequest func(Lifecycle)) error {
	return s.ring.drainRecords(func(record []byte) { handleRequest(Decode[Lifecycle](record)) })
}

// NoSyscall is the result of [HoldSource.ReadLastSyscall] after an interrupt or an exception.
const NoSyscall = -1

// ReadLastSyscall returns the number of the system call with which the thread of load last entered the kernel. The thread
// may have returned to user mode since.
func (s *HoldSource) ReadLastSyscall(load *Lifecycle) (int, error) {
	syscallNumber, err := s.syscallReader.Run(&ebpf.RunOptions{Context: load.Loader.Registers})
	return int(int32(syscallNumber)), err
}
