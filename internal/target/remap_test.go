package target

import (
	"testing"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/internal/objfile/elffile"
)

func TestInferLoadBiasWithSegmentsThatShareAFilePage(t *testing.T) {
	// lld's layout: the text ends in the file page in which both data segments begin.
	segments := []elffile.Segment{
		{Offset: 0, Address: 0}, {Offset: 0x1800, Address: 0x2800}, {Offset: 0x9100, Address: 0xb100}, {Offset: 0x9400, Address: 0xc400},
	}
	const bias = 0x7f0000000000
	procMaps := []*procfs.ProcMap{
		{StartAddr: bias, EndAddr: bias + 0x2000, Inode: 7},
		{StartAddr: bias + 0x2000, EndAddr: bias + 0xb000}, // the remapped text
		{StartAddr: bias + 0xb000, EndAddr: bias + 0xc000, Offset: 0x9000, Inode: 7},
		{StartAddr: bias + 0xc000, EndAddr: bias + 0xd000, Offset: 0x9000, Inode: 7},
	}
	for _, m := range procMaps[2:] {
		if got := inferLoadBias(segments, m, procMaps); got != bias {
			t.Errorf("inferLoadBias for the mapping at %#x = %#x, expected %#x", m.StartAddr, got, bias)
		}
	}
}

func TestDescribeBackingClassifiesPaths(t *testing.T) {
	for path, expected := range map[string]string{
		"/dev/zero (deleted)":           "anonymous memory",
		"/anon_hugepage (deleted)":      "hugetlbfs memory",
		"/dev/hugepages/text (deleted)": "the file /dev/hugepages/text",
	} {
		if got := describeBacking(&procfs.ProcMap{Inode: 7, Pathname: path}); got != expected {
			t.Errorf("describeBacking(%q) = %q, expected %q", path, got, expected)
		}
	}
}
