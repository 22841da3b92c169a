package unwind

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/internal/objfile/ehframe"
	"github.com/roctap/roctap/internal/objfile/elffile"
	"github.com/roctap/roctap/internal/testbed"
)

func buildProgram(t testing.TB, source string, flags ...string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "program")
	testbed.RunCommand(t, "gcc", append(flags, "-O2", "-o", program, filepath.Join("testdata", source))...)
	return program
}

// tableCache holds the call-frame information of each file, keyed by path.
type tableCache map[string]*ehframe.Table

func (cache tableCache) loadTable(path string) *ehframe.Table {
	if cache[path] != nil {
		return cache[path]
	}
	var image []byte
	if path != "[vdso]" {
		image = testbed.Must(os.ReadFile(path))
	} else {
		memory := testbed.Must(os.Open("/proc/self/mem"))
		defer memory.Close()
		for _, m := range testbed.Must(testbed.Must(procfs.Self()).ProcMaps()) {
			if m.Pathname == path {
				image = testbed.Must(io.ReadAll(io.NewSectionReader(memory, int64(m.StartAddr), int64(m.EndAddr-m.StartAddr))))
			}
		}
	}
	cache[path] = testbed.Must(ehframe.New(testbed.Must(elffile.New(bytes.NewReader(image)))))
	return cache[path]
}

func (cache tableCache) newLocator(mappings []*procfs.ProcMap) Locator {
	return func(pc uint64) (*ehframe.Table, uint64) {
		for _, m := range mappings {
			isFile := strings.HasPrefix(m.Pathname, "/") || m.Pathname == "[vdso]"
			if isFile && m.Perms.Execute && pc >= uint64(m.StartAddr) && pc < uint64(m.EndAddr) {
				table := cache.loadTable(m.Pathname)
				address, _ := table.File().OffsetToAddress(pc - uint64(m.StartAddr) + uint64(m.Offset))
				return table, address
			}
		}
		return nil, 0
	}
}

func (s *Stack) collectPCs() (pcs []uint64) {
	for _, frame := range s.Frames {
		pcs = append(pcs, frame.PC)
	}
	return pcs
}
