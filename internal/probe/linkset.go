package probe

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/features"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// Uprobe is a probe site and its offset in a file.
type Uprobe struct {
	Offset uint64
	Site   Site
	Group  Group
	// IsProvisional is set if a cheaper uprobe may replace this one. It gets its own link, so that it can be detached alone.
	IsProvisional bool
}

// LinkSet holds the uprobe links on one file, for one process or for all. It is not safe for concurrent use.
type LinkSet struct {
	probes          *Probes
	file            *os.File
	pid             int
	attachedOffsets map[uint64]bool
	batches         []linkBatch
	attachErr       error // the first error; a failed attachment is not retried
}

// linkBatch is uprobes that were attached together, and can only be detached together.
type linkBatch struct {
	offsets []uint64
	links   []io.Closer
}

// NewLinkSet returns an empty [LinkSet] for file in process pid. If pid is zero, its uprobes fire in every process
// that maps file.
func (p *Probes) NewLinkSet(file *os.File, pid int) *LinkSet {
	return &LinkSet{probes: p, file: file, pid: pid, attachedOffsets: map[uint64]bool{}}
}

// UpdateUprobes attaches each of desiredUprobes that is not yet attached, in order within each group. It then detaches the
// groups and the provisional uprobes that are not in desiredUprobes. It reports whether it attached any.
func (s *LinkSet) UpdateUprobes(desiredUprobes []Uprobe) (isAttached bool, _ error) {
	newBatches := make([][]Uprobe, GroupCount)
	isDesired := map[uint64]bool{}
	for _, uprobe := range desiredUprobes {
		switch {
		case s.attachedOffsets[uprobe.Offset]:
		case uprobe.IsProvisional:
			newBatches = append(newBatches, []Uprobe{uprobe})
		default:
			newBatches[uprobe.Group] = append(newBatches[uprobe.Group], uprobe)
		}
		s.attachedOffsets[uprobe.Offset], isDesired[uprobe.Offset] = true, true
	}
	if !s.probes.hasUprobeMulti { // each uprobe has its own link, and can be detached alone
		newBatches = slices.Collect(slices.Chunk(slices.Concat(newBatches...), 1))
	}
	for _, uprobes := range newBatches {
		if len(uprobes) > 0 && s.attachErr == nil {
			var batch linkBatch
			for _, uprobe := range uprobes {
				batch.offsets = append(batch.offsets, uprobe.Offset)
			}
			runAtHighPriority(func() { batch.links, s.attachErr = s.attachUprobes(uprobes) })
			s.batches, isAttached = append(s.batches, batch), true
		}
	}
	if s.attachErr != nil {
		return false, s.attachErr
	}

	s.batches = slices.DeleteFunc(s.batches, func(batch linkBatch) bool {
		if slices.ContainsFunc(batch.offsets, func(offset uint64) bool { return isDesired[offset] }) {
			return false
		}
		s.probes.closeLinks(batch.links)
		for _, offset := range batch.offsets {
			delete(s.attachedOffsets, offset)
		}
		return true
	})
	return isAttached, nil
}

func (s *LinkSet) attachUprobes(uprobes []Uprobe) ([]io.Closer, error) {
	// Open by descriptor: the path may be in a container's mount namespace, or may now refer to a newer file.
	executable, err := link.OpenExecutable(fmt.Sprintf("/proc/self/fd/%d", s.file.Fd()))
	if err != nil {
		return nil, err
	}
	options := link.UprobeMultiOptions{PID: uint32(s.pid)}
	linkSerial := uint64(s.probes.linkCount.Add(1)) << 32
	for _, uprobe := range uprobes {
		index, err := s.probes.internSite(uprobe.Site)
		if err != nil {
			return nil, err
		}
		options.Addresses = append(options.Addresses, uprobe.Offset)
		options.Cookies = append(options.Cookies, linkSerial|uint64(index))
	}

	program, err := s.probes.objects.programLoaders[cProgHandleUprobe]()
	if err != nil {
		return nil, err
	}
	if s.probes.hasUprobeMulti {
		multiLink, err := executable.UprobeMulti(nil, program, &options)
		if err != nil {
			return nil, err
		}
		return []io.Closer{multiLink}, nil
	}
	var links []io.Closer
	for i, offset := range options.Addresses {
		singleLink, err := executable.Uprobe("", program, &link.UprobeOptions{Address: offset, PID: s.pid, Cookie: options.Cookies[i]})
		if err != nil {
			return links, err
		}
		links = append(links, singleLink)
	}
	return links, nil
}

// Close detaches the uprobes asynchronously. [Probes.Close] waits for them.
func (s *LinkSet) Close() {
	for _, batch := range s.batches {
		s.probes.closeLinks(batch.links)
	}
}

// internSite returns the index of site in the BPF map "sites", and inserts site if it is new. Equal sites share an
// index, so the map grows only with the number of distinct library builds.
func (p *Probes) internSite(site Site) (uint32, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	index, found := p.siteIndex[site]
	if !found {
		index = uint32(len(p.siteIndex))
		if err := p.objects.Sites.Put(index, &site); err != nil {
			return 0, fmt.Errorf("store probe site %d of at most %d: %w", index+1, p.objects.Sites.MaxEntries(), err)
		}
		p.siteIndex[site] = index
	}
	return index, nil
}

// HasUprobeMulti returns the result that [HasUprobeMulti] had when p was loaded.
func (p *Probes) HasUprobeMulti() bool { return p.hasUprobeMulti }

// HasUprobeMulti reports whether the kernel has uprobe_multi links whose PID filter matches every thread of a process.
// Before kernel commit 46ba0e49b642 it matched only one thread. That commit also made a negative PID invalid, which is
// what this function tests.
func HasUprobeMulti() bool {
	if features.HaveBPFLinkUprobeMulti() != nil {
		return false
	}
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type:         ebpf.Kprobe,
		AttachType:   ebpf.AttachTraceUprobeMulti,
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()},
		License:      "MIT",
	})
	if err != nil {
		return false
	}
	defer program.Close()
	directory, err := link.OpenExecutable("/") // not a regular file, so the attachment always fails
	if err != nil {
		return false
	}
	_, err = directory.UprobeMulti(nil, program, &link.UprobeMultiOptions{Addresses: []uint64{1}, PID: math.MaxUint32})
	return errors.Is(err, unix.EINVAL)
}
