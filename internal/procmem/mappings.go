package procmem

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// ReadMappings returns the mappings of the task tid, in order of address.
//
// It replaces [procfs.Proc.ProcMaps], which fails if any file offset has its top bit set. The driver encodes a type in the
// top bits of the offsets of /dev/kfd, so every process that uses a GPU has such a mapping. Its Offset is negative.
func ReadMappings(tid int) ([]*procfs.ProcMap, error) {
	content, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", tid))
	if err != nil {
		return nil, err
	}
	var mappings []*procfs.ProcMap
	for line := range strings.Lines(string(content)) {
		mapping, err := parseMapping(strings.TrimSuffix(line, "\n"))
		if err != nil {
			return nil, fmt.Errorf("parse line %q of /proc/%d/maps: %w", line, tid, err)
		}
		mappings = append(mappings, mapping)
	}
	return mappings, nil
}

// parseMapping parses line, which has the form "START-END PERMISSIONS OFFSET MAJOR:MINOR INODE PATH".
func parseMapping(line string) (_ *procfs.ProcMap, err error) {
	cutField := func(separator string) (field string) {
		field, line, _ = strings.Cut(line, separator)
		return field
	}
	cutNumber := func(separator string, base int) uint64 {
		number, parseErr := strconv.ParseUint(cutField(separator), base, 64)
		err = cmp.Or(err, parseErr)
		return number
	}
	mapping := &procfs.ProcMap{StartAddr: uintptr(cutNumber("-", 16)), EndAddr: uintptr(cutNumber(" ", 16))}
	permissions := cutField(" ")
	hasPermission := func(letter byte) bool { return strings.IndexByte(permissions, letter) >= 0 }
	mapping.Perms = &procfs.ProcMapPermissions{
		Read: hasPermission('r'), Write: hasPermission('w'), Execute: hasPermission('x'),
		Shared: hasPermission('s'), Private: hasPermission('p'),
	}
	mapping.Offset = int64(cutNumber(" ", 16))
	mapping.Dev = unix.Mkdev(uint32(cutNumber(":", 16)), uint32(cutNumber(" ", 16)))
	mapping.Inode = cutNumber(" ", 10)
	mapping.Pathname = strings.Clone(strings.TrimLeft(line, " ")) // a retained path must not retain the whole file
	return mapping, err
}
