package elffile

import (
	"bytes"
	"debug/elf"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/roctap/roctap/internal/testbed"
)

const libcPath = "/lib/x86_64-linux-gnu/libc.so.6"

func buildLibrary(t testing.TB, flags ...string) []byte {
	t.Helper()
	library := filepath.Join(t.TempDir(), "library.so")
	flags = append(flags, "-shared", "-fPIC", "-nostdlib", "-g", "-o", library, "testdata/library.c",
		"-Wl,-soname,libtest.so.1,--build-id=0xc0ffee01,-Ttext-segment=0x200000,-z,noseparate-code")
	testbed.RunCommand(t, "gcc", flags...)
	return testbed.Must(os.ReadFile(library))
}

func TestFileWithoutSectionHeaders(t *testing.T) {
	for _, hashStyle := range []string{"gnu", "sysv"} {
		t.Run(hashStyle, func(t *testing.T) {
			image := buildLibrary(t, "-Wl,--hash-style="+hashStyle)
			reference := testbed.Must(elf.NewFile(bytes.NewReader(image)))
			f := testbed.Must(New(bytes.NewReader(image[:reference.Section(".comment").Offset])))

			if f.Soname() != "libtest.so.1" || f.BuildID() != "c0ffee01" {
				t.Errorf("soname %q, build ID %q; expected libtest.so.1 and c0ffee01", f.Soname(), f.BuildID())
			}
			for name, expected := range map[string]bool{"exported": true, "imported": false, "per_thread": false, "export": false, "": false} {
				if _, got := f.LookupExport(name); got != expected {
					t.Errorf("symbol %q: found is %t, expected %t", name, got, expected)
				}
			}
			variable, _ := f.LookupExport("exported_variable")
			if got := testbed.Must(f.Read(variable.Address, variable.Size)); len(got) != 12 || got[8] != 3 {
				t.Errorf("exported_variable contains %x, expected the integers 1, 2 and 3", got)
			}
			offset, _ := f.AddressToOffset(variable.Address)
			if address, _ := f.OffsetToAddress(offset); offset != reference.Section(".data").Offset || address != variable.Address {
				t.Errorf("address %#x has offset %#x, which has address %#x", variable.Address, offset, address)
			}
			if _, err := f.Read(variable.Address, variable.Size+1); err == nil {
				t.Error("Read past the end of a segment succeeded, expected an error")
			}
			for slot, expected := range map[uint64]string{
				reference.Section(".got.plt").Addr + 3*8: "imported",
				reference.Section(".got").Addr:           "imported_variable",
				variable.Address:                         "",
			} {
				if got, ok := f.LookupSlotSymbol(slot); got != expected || ok != (expected != "") {
					t.Errorf("LookupSlotSymbol(%#x) = %q, expected %q", slot, got, expected)
				}
			}
		})
	}
}

func TestExportsHaveDefaultVersions(t *testing.T) {
	image := bytes.NewReader(testbed.Must(os.ReadFile(libcPath)))
	f, checkedCount := testbed.Must(New(image)), 0
	for _, s := range testbed.Must(testbed.Must(elf.NewFile(image)).DynamicSymbols()) {
		if s.Section == elf.SHN_UNDEF || s.VersionIndex.IsHidden() {
			continue
		}
		checkedCount++
		hasAddress := elf.ST_TYPE(s.Info) != elf.STT_GNU_IFUNC && elf.ST_TYPE(s.Info) != elf.STT_TLS
		if got, ok := f.LookupExport(s.Name); ok != hasAddress || ok && got != (Symbol{s.Value, s.Size}) {
			t.Errorf("LookupExport(%q) = %v, %v; expected %+v", s.Name, got, ok, s)
		}
	}
	if checkedCount < 1000 {
		t.Errorf("checked %d symbols, expected at least 1000", checkedCount)
	}
}

func TestSectionDecompression(t *testing.T) {
	for _, compression := range []string{"none", "zlib", "zstd"} {
		image := bytes.NewReader(buildLibrary(t, "-g3", "-Wl,--compress-debug-sections="+compression))
		expected := testbed.Must(testbed.Must(elf.NewFile(image)).Section(".debug_str").Data())
		section, _ := testbed.Must(New(image)).LookupSection(".debug_str")
		if got := testbed.Must(section.ReadContents(len(expected))); !bytes.Equal(got, expected) || section.isCompressed != (compression != "none") {
			t.Errorf("%s: the contents or the compression flag of .debug_str are incorrect", compression)
		}
		if _, err := section.ReadContents(len(expected) - 1); err == nil {
			t.Errorf("%s: reading a section larger than the limit succeeded, expected an error", compression)
		}
	}
}

func TestNewRejectsOtherFormats(t *testing.T) {
	gpuCode := buildLibrary(t)
	byteOrder.PutUint16(gpuCode[18:], uint16(elf.EM_AMDGPU))
	for name, image := range map[string][]byte{"empty": nil, "text": bytes.Repeat([]byte("text\n"), 99), "GPU code": gpuCode} {
		if _, err := New(bytes.NewReader(image)); !errors.Is(err, ErrFormat) {
			t.Errorf("%s: got %v, expected ErrFormat", name, err)
		}
	}
}

func TestFileTruncatedWhileOpen(t *testing.T) {
	handle := testbed.Must(os.Create(filepath.Join(t.TempDir(), "library.so")))
	defer handle.Close()
	testbed.Must(handle.Write(buildLibrary(t)))
	f := testbed.Must(New(handle))
	testbed.RequireNoError(t, handle.Truncate(100))
	if _, ok := f.LookupExport("exported"); ok || f.Soname() != "" || f.BuildID() != "" {
		t.Error("a query returned data from the truncated part of the file")
	}
}

func FuzzFile(f *testing.F) {
	f.Add(buildLibrary(f, "-Wl,--hash-style=gnu,--compress-debug-sections=zlib"))
	f.Add(buildLibrary(f, "-Wl,--hash-style=sysv,--compress-debug-sections=zstd"))
	f.Fuzz(func(t *testing.T, image []byte) {
		file, err := New(bytes.NewReader(image))
		if err != nil {
			return
		}
		file.Soname()
		file.BuildID()
		symbol, _ := file.LookupExport("exported")
		file.LookupSlotSymbol(symbol.Address)
		if data, err := file.Read(symbol.Address, symbol.Size); err == nil && uint64(len(data)) != symbol.Size {
			t.Errorf("read %d bytes, expected %d", len(data), symbol.Size)
		}
		if section, ok := file.LookupSection(".debug_info"); ok {
			if data, _ := section.ReadContents(1 << 16); len(data) > 1<<16 {
				t.Errorf("read a section of %d bytes, expected at most 64 KiB", len(data))
			}
		}
	})
}

func BenchmarkNewAndLookupExport(b *testing.B) {
	handle := testbed.Must(os.Open(libcPath))
	defer handle.Close()
	b.ReportAllocs()
	for b.Loop() {
		testbed.Must(New(handle)).LookupExport("malloc")
	}
}
