package procmem

import (
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

func TestReadMappingsAcceptsDoorbellOffset(t *testing.T) {
	doorbellOffset := uint64(3<<62 | 0x1234<<46) // KFD_MMAP_TYPE_DOORBELL and a gpu_id
	device, err := os.Open("/dev/zero")
	if err != nil {
		t.Fatal(err)
	}
	defer device.Close()
	page, err := unix.Mmap(int(device.Fd()), int64(doorbellOffset), 4096, unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		t.Fatalf("mmap /dev/zero at offset %#x: %v", doorbellOffset, err)
	}
	defer unix.Munmap(page) //nolint:errcheck // the mapping exists
	mappings, err := ReadMappings(os.Getpid())
	if !slices.ContainsFunc(mappings, func(mapping *procfs.ProcMap) bool { return uint64(mapping.Offset) == doorbellOffset }) {
		t.Errorf("ReadMappings returned %d mappings and error %v, expected one with offset %#x", len(mappings), err, doorbellOffset)
	}
}

const exampleMapping = "7f00-8f00 r-xp 00002000 fd:01 42      /opt/two  spaces.so (deleted)"

func TestParseMappingReadsEveryField(t *testing.T) {
	expected := &procfs.ProcMap{
		StartAddr: 0x7f00, EndAddr: 0x8f00, Perms: &procfs.ProcMapPermissions{Read: true, Execute: true, Private: true},
		Offset: 0x2000, Dev: unix.Mkdev(0xfd, 1), Inode: 42, Pathname: "/opt/two  spaces.so (deleted)",
	}
	if actual, err := parseMapping(exampleMapping); err != nil || !cmp.Equal(actual, expected) {
		t.Errorf("parseMapping returned %+v and error %v, expected %+v", actual, err, expected)
	}
}

func FuzzParseMapping(f *testing.F) {
	f.Add(exampleMapping)
	f.Add("1000-2000 rw-p 00000000 00:00 0 ")
	f.Fuzz(func(t *testing.T, line string) {
		if mapping, err := parseMapping(line); err == nil && mapping.Perms == nil {
			t.Errorf("parseMapping(%q) returned no permissions, expected them or an error", line)
		}
	})
}
