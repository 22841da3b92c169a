package target

import (
	"cmp"
	"debug/elf"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/objfile"
	"github.com/roctap/roctap/internal/probe"
)

// unmappedRetention is how long a mapping is kept after it was unmapped, for stacks that have yet to be unwound or
// symbolized.
const unmappedRetention = 30 * time.Second

// AddressSpace is an immutable snapshot of the executable mappings of a process. Each scan produces a new one.
type AddressSpace struct {
	mappings []mapping // sorted and disjoint

	scanTime   event.Time // when the scan began
	generation uint32     // the latest generation that the scan is known to cover, or zero while a load is pending
	// idleGeneration is generation without regard to idle loads, which an event does not wait for. See [pendingLoad.isActiveIn].
	idleGeneration uint32

	runtimes    *probe.Runtimes // those that the scan detected, for forked children
	isInherited bool            // the scan was of an ancestor, before the fork

	// syncLoadHistory returns once the process's load history has every load that began during the scan.
	syncLoadHistory func()
	loadHistory     loadHistory
}

// mapping is an executable mapping of a file or of the vDSO.
type mapping struct {
	start, end uint64
	fileOffset int64
	inode      uint64
	file       *objfile.Object // nil if the file is not a readable ELF file
	loadBias   uint64          // an address in the process minus the corresponding address in the file
	unmappedAt event.Time      // the time of the first scan that did not find the mapping, or zero
	lastScan   timeInterval    // the last scan that found the mapping
}

// acquireFunc returns the ELF file that procMap maps, or nil if it maps no readable ELF file. isMapped is false if the
// mapping has changed since procMap was read.
type acquireFunc func(procMap *procfs.ProcMap) (file *objfile.Object, isMapped bool)

func (m *mapping) addressRange() probe.AddressRange {
	return probe.AddressRange{Start: m.start, Size: m.end - m.start}
}

// CoversEvent reports whether s has every library that the process had loaded at an event with generation and timestamp.
func (s *AddressSpace) CoversEvent(generation uint32, timestamp event.Time) bool {
	return s.generation == generation || s.scanTime >= timestamp
}

// ResolveAddress returns the file that was mapped at address at timestamp, and the corresponding address in that file. The file
// is nil if it is unknown.
func (s *AddressSpace) ResolveAddress(address uint64, timestamp event.Time) (file *objfile.Object, fileAddress uint64) {
	if m := s.findMapping(address, address+1); m != nil && s.loadHistory.isMappingValidAt(m, timestamp) {
		return m.file, address - m.loadBias
	}
	return nil, 0
}

// findMapping returns the first mapping that overlaps the range [start, end), or nil.
func (s *AddressSpace) findMapping(start, end uint64) *mapping {
	i, _ := slices.BinarySearchFunc(s.mappings, start+1, func(m mapping, address uint64) int { return cmp.Compare(m.end, address) })
	if i == len(s.mappings) || s.mappings[i].start >= end {
		return nil
	}
	return &s.mappings[i]
}

// buildNext returns the successor of s for procMaps, which were read at scanTime, and the mappings of ELF files that
// are new in it. A mapping that procMaps lacks is kept for [unmappedRetention], unless another one overlaps it.
func (s *AddressSpace) buildNext(procMaps []*procfs.ProcMap, scanTime event.Time, history loadHistory, acquireFile acquireFunc,
) (successor *AddressSpace, addedMappings []mapping) {
	successor = &AddressSpace{scanTime: scanTime}
	for _, procMap := range procMaps {
		m := mapping{start: uint64(procMap.StartAddr), end: uint64(procMap.EndAddr), fileOffset: procMap.Offset, inode: procMap.Inode}
		if !procMap.Perms.Execute || (m.inode == 0 && procMap.Pathname != objfile.VDSOPath) || successor.findMapping(m.start, m.end) != nil {
			continue
		}
		previous := s.findMapping(m.start, m.end)
		matchesPrevious := previous != nil && previous.unmappedAt == 0 &&
			previous.start == m.start && previous.end == m.end && previous.fileOffset == m.fileOffset && previous.inode == m.inode
		if matchesPrevious && history.isMappingValidAt(previous, scanTime) {
			m.file, m.loadBias = previous.file, previous.loadBias
			successor.mappings = append(successor.mappings, m)
			continue
		}
		var isMapped bool
		if m.file, isMapped = acquireFile(procMap); !isMapped {
			continue
		}
		if m.file != nil {
			m.loadBias = computeLoadBias(&m)
		}
		if m.file != nil && (!matchesPrevious || previous.file != m.file) {
			addedMappings = append(addedMappings, m)
		}
		successor.mappings = append(successor.mappings, m)
	}
	scanInterval := timeInterval{scanTime, ktime.Now()}
	for i := range successor.mappings {
		successor.mappings[i].lastScan = scanInterval
	}

	var retainedMappings []mapping
	for _, previous := range s.mappings {
		previous.unmappedAt = cmp.Or(previous.unmappedAt, scanTime)
		if successor.findMapping(previous.start, previous.end) == nil && scanTime.Sub(previous.unmappedAt) < unmappedRetention {
			retainedMappings = append(retainedMappings, previous)
		}
	}
	successor.mappings = append(successor.mappings, retainedMappings...)
	slices.SortFunc(successor.mappings, func(a, b mapping) int { return cmp.Compare(a.start, b.start) })
	return successor, addedMappings
}

// computeLoadBias returns the load bias of m.file. It uses the executable segment that m overlaps, because the first
// page of m may also contain the end of the preceding segment.
func computeLoadBias(m *mapping) uint64 {
	offset := uint64(m.fileOffset)
	for _, segment := range m.file.ELF.Segments() {
		if segment.Flags&elf.PF_X != 0 && offset < segment.Offset+segment.FileSize && segment.Offset < offset+m.end-m.start {
			return m.start - offset - (segment.Address - segment.Offset)
		}
	}
	return m.start - offset
}
