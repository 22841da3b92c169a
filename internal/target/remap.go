package target

import (
	"debug/elf"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/internal/objfile"
	"github.com/roctap/roctap/internal/objfile/elffile"
	"github.com/roctap/roctap/internal/probe"
)

// RemappedText is a traced library whose executable segment a process has replaced, wholly or in part, with a copy
// in other memory, as huge-page loaders do. A uprobe belongs to a file offset, so none fires in the copy.
type RemappedText struct {
	Library         *objfile.Object
	Backing         string // of the copy: "anonymous memory", "a memfd", "hugetlbfs memory" or "the file PATH"
	IsFullyReplaced bool   // no part of the segment is still mapped from the library
	// HasBreakpoints is set if the copy was made while uprobes were in the library. The kernel neither removes nor
	// handles those breakpoints, so a thread that executes one gets SIGTRAP.
	HasBreakpoints bool

	text           mapping              // the whole segment
	replacedRanges []probe.AddressRange // the parts of text that were replaced
}

// String describes the remapping and its consequence, as a predicate whose subject is the process.
func (r RemappedText) String() string {
	extent := "part"
	if r.IsFullyReplaced {
		extent = "all"
	}
	description := fmt.Sprintf("has remapped %s of the text of %s to %s, as huge-page loaders do; "+
		"uprobes cannot fire there, so calls may be missing", extent, r.Library.Path, r.Backing)
	if r.HasBreakpoints {
		description += ". The copy contains breakpoints, so the process gets SIGTRAP if it calls a probed function there, " +
			"even after tracing ends; restart it, and attach only after it has remapped"
	}
	return description
}

// containsUprobe reports whether the instruction of uprobe is in a replaced range.
func (r RemappedText) containsUprobe(uprobe probe.Uprobe) bool {
	address, _ := r.Library.ELF.OffsetToAddress(uprobe.Offset)
	return slices.ContainsFunc(r.replacedRanges, func(replaced probe.AddressRange) bool {
		return r.text.loadBias+address-replaced.Start < replaced.Size
	})
}

// findCopiedBreakpoint reports whether a replaced range of image has a breakpoint at the site of uprobe, and returns the byte
// that belongs there. image is the process's image of the library.
func (r RemappedText) findCopiedBreakpoint(image io.ReaderAt, uprobe probe.Uprobe) (fileOpcode byte, isCopied bool) {
	const int3 = 0xcc
	if !r.containsUprobe(uprobe) {
		return 0, false
	}
	fileOpcode, memoryOpcode, err := readOpcodes(r.Library, image, uprobe)
	return fileOpcode, err == nil && memoryOpcode == int3
}

// findRemappedText returns the remapped libraries among procMaps, which are those of the task tid in address order.
//
// A library may have no executable mapping left. It is identified by a mapping of its file, at a nonzero offset,
// that directly follows executable memory with another backing. The dynamic loader never produces that.
func findRemappedText(tid int, procMaps []*procfs.ProcMap, acquireFile acquireFunc) (remappedTexts []RemappedText) {
	for i := 1; i < len(procMaps); i++ {
		previous, m := procMaps[i-1], procMaps[i]
		if !previous.Perms.Execute || previous.EndAddr != m.StartAddr || isSameFile(previous, m) ||
			m.Inode == 0 || m.Offset == 0 || !m.Perms.Private {
			continue
		}
		file, _ := acquireFile(m)
		if file == nil || file.ROCm() == nil {
			continue
		}
		text := getTextMapping(file, inferLoadBias(file.ELF.Segments(), m, procMaps))
		if slices.ContainsFunc(remappedTexts, func(r RemappedText) bool { return r.text == text }) {
			continue
		}
		if r := describeRemapping(tid, text, m, procMaps); len(r.replacedRanges) > 0 {
			remappedTexts = append(remappedTexts, r)
		}
	}
	return remappedTexts
}

// describeRemapping returns the parts of text that the task tid no longer maps from text's file. fileMapping is any
// mapping of that file among procMaps.
func describeRemapping(tid int, text mapping, fileMapping *procfs.ProcMap, procMaps []*procfs.ProcMap) RemappedText {
	r := RemappedText{Library: text.file, IsFullyReplaced: true, text: text}
	for _, m := range procMaps {
		switch {
		case uint64(m.EndAddr) <= text.start || uint64(m.StartAddr) >= text.end:
		case isSameFile(m, fileMapping):
			r.IsFullyReplaced = false
		default:
			r.Backing = describeBacking(m)
			r.replacedRanges = append(r.replacedRanges, probe.AddressRange{Start: uint64(m.StartAddr), Size: uint64(m.EndAddr - m.StartAddr)})
		}
	}
	r.HasBreakpoints = slices.ContainsFunc(r.Library.ROCm().Uprobes(), func(uprobe probe.Uprobe) bool {
		_, isCopied := r.findCopiedBreakpoint(memoryImage{tid, text.loadBias}, uprobe)
		return isCopied
	})
	return r
}

func isSameFile(a, b *procfs.ProcMap) bool { return a.Inode == b.Inode && a.Dev == b.Dev }

// describeBacking returns the value of [RemappedText.Backing] for a copy in m.
func describeBacking(m *procfs.ProcMap) string {
	switch path := trimDeletedSuffix(m.Pathname); {
	case m.Inode == 0, path == "/dev/zero":
		return "anonymous memory"
	case path == "/anon_hugepage":
		return "hugetlbfs memory"
	case strings.HasPrefix(path, "/memfd:"):
		return "a memfd"
	default:
		return "the file " + path
	}
}

// inferLoadBias returns the load bias of the file with segments, of which fileMapping is one of procMaps. Segments can
// share a page of the file, so each gives a candidate; the result is the one that puts most segments where they are mapped.
func inferLoadBias(segments []elffile.Segment, fileMapping *procfs.ProcMap, procMaps []*procfs.ProcMap) (bias uint64) {
	const maxSegmentCount = 64 // the file is untrusted, and the search is quadratic
	segments = segments[:min(len(segments), maxSegmentCount)]
	fileMappings := slices.DeleteFunc(slices.Clone(procMaps), func(m *procfs.ProcMap) bool { return !isSameFile(m, fileMapping) })
	bestMatchCount := 0
	for _, anchor := range segments {
		candidate, matchCount := uint64(fileMapping.StartAddr)-uint64(fileMapping.Offset)-(anchor.Address-anchor.Offset), 0
		for _, segment := range segments {
			if slices.ContainsFunc(fileMappings, func(m *procfs.ProcMap) bool {
				distance := candidate + segment.Address - uint64(m.StartAddr)
				return distance < uint64(m.EndAddr-m.StartAddr) && uint64(m.Offset)+distance == segment.Offset
			}) {
				matchCount++
			}
		}
		if matchCount > bestMatchCount {
			bias, bestMatchCount = candidate, matchCount
		}
	}
	return bias
}

// getTextMapping returns the pages that the executable segments of file span when it is loaded with bias.
func getTextMapping(file *objfile.Object, bias uint64) mapping {
	pageMask := uint64(os.Getpagesize() - 1)
	text := mapping{file: file, loadBias: bias}
	for _, segment := range file.ELF.Segments() {
		if segment.Flags&elf.PF_X == 0 {
			continue
		}
		if text.end == 0 {
			text.start = (bias + segment.Address) &^ pageMask
		}
		text.end = (bias + segment.Address + segment.FileSize + pageMask) &^ pageMask
	}
	return text
}

// readOpcodes returns the byte at the site of uprobe in file, and the one in image, which is a process's image of file.
func readOpcodes(file *objfile.Object, image io.ReaderAt, uprobe probe.Uprobe) (fileOpcode, memoryOpcode byte, err error) {
	address, _ := file.ELF.OffsetToAddress(uprobe.Offset)
	fileBytes, err := file.ELF.Read(address, 1)
	if err != nil {
		return 0, 0, err
	}
	var memoryBytes [1]byte
	_, err = image.ReadAt(memoryBytes[:], int64(address))
	return fileBytes[0], memoryBytes[0], err
}
