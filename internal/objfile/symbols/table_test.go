package symbols

import (
	"bytes"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/objfile/elffile"
	"github.com/roctap/roctap/internal/testbed"
)

const (
	libcPath = "/lib/x86_64-linux-gnu/libc.so.6"

	outerSymbol    = "_ZN6sample10call_outerEi"
	expectedFrames = "sample::Widget::call_inner inlines.cc:6 < sample::call_middle inlines.cc:10 < sample::call_outer inlines.cc:14"
)

func buildLibrary(t testing.TB, compiler string, flags ...string) string {
	library := filepath.Join(t.TempDir(), "libsample.so")
	testbed.RunCommand(t, compiler, append(flags, "-O2", "-shared", "-fPIC", "-nostdlib", "-ffunction-sections",
		"-Wl,--gc-sections,-z,noseparate-code,-z,norelro", "-o", library, "testdata/inlines.cc")...)
	return library
}

func loadTable(t testing.TB, path string, open Opener) *Table {
	handle := testbed.Must(os.Open(path))
	table := New(testbed.Must(elffile.New(handle)), path, open)
	t.Cleanup(func() { handle.Close(); table.Close() })
	return table
}

// findFirstCall returns the address of the function symbol in library, and that of the last byte of its first call
// instruction.
func findFirstCall(t testing.TB, library, symbol string) (start, callAddress uint64) {
	const callSize = 5
	for line := range strings.Lines(testbed.RunCommand(t, "objdump", "--disassemble="+symbol, library)) {
		if _, err := fmt.Sscanf(line, " %x:\t", &callAddress); err != nil {
			continue
		}
		if start == 0 {
			start = callAddress
		}
		if strings.Contains(line, "call") {
			return start, callAddress + callSize - 1
		}
	}
	t.Fatalf("function %s has no call instruction", symbol)
	return 0, 0
}

func formatFrames(frames []event.Frame) string {
	var formattedFrames []string
	for _, frame := range frames {
		if frame.File != "" {
			frame.Function += fmt.Sprintf(" %s:%d", filepath.Base(frame.File), frame.Line)
		}
		formattedFrames = append(formattedFrames, frame.Function)
	}
	return strings.Join(formattedFrames, " < ")
}

func assertFrames(t *testing.T, table *Table, address uint64, expected string) {
	t.Helper()
	if got := formatFrames(table.SymbolizeAddress(address)); got != expected {
		t.Errorf("at %#x: got %q, expected %q", address, got, expected)
	}
}

func TestFramesIncludeInlinedCalls(t *testing.T) {
	for _, command := range []string{
		"gcc -gdwarf-2", "gcc -gdwarf-4", "gcc -gdwarf-5 -gz", "gcc -g -gdwarf64", "gcc -g -flto",
		"clang-19 -gdwarf-4", "clang-19 -gdwarf-5",
	} {
		t.Run(command, func(t *testing.T) {
			args := strings.Fields(command)
			library := buildLibrary(t, args[0], append(args[1:], "-Wl,--build-id=0xabcd")...)
			table := loadTable(t, library, nil)
			_, callAddress := findFirstCall(t, library, outerSymbol)
			assertFrames(t, table, callAddress, expectedFrames)
			assertFrames(t, table, 0x100, "libsample.so+0x100")
			for i, frame := range table.SymbolizeAddress(callAddress) {
				if frame.Inlined != (i < 2) || frame.Offset != callAddress || frame.File != testbed.Must(filepath.Abs("testdata/inlines.cc")) ||
					frame.Module != (event.Module{Path: library, BuildID: "abcd"}) {
					t.Errorf("frame %d is %+v, expected the offset, source file and module of the call", i, frame)
				}
			}
		})
	}
}

func TestFramesOfStrippedFile(t *testing.T) {
	library := buildLibrary(t, "gcc")
	start, callAddress := findFirstCall(t, library, "hidden")
	_, aliasedCallAddress := findFirstCall(t, library, "__internal_name")
	assertFrames(t, loadTable(t, library, nil), callAddress, "hidden")

	testbed.RunCommand(t, "strip", library)
	table := loadTable(t, library, nil)
	assertFrames(t, table, callAddress, fmt.Sprintf("libsample.so+%#x", start))
	assertFrames(t, table, aliasedCallAddress, "public_name")
	outerFunction, _ := table.file.LookupExport(outerSymbol)
	assertFrames(t, table, outerFunction.Address+outerFunction.Size-1, "sample::call_outer")
	assertFrames(t, table, outerFunction.Address+outerFunction.Size, fmt.Sprintf("libsample.so+%#x", outerFunction.Address+outerFunction.Size))
}

func TestFramesFromSeparateDebugFile(t *testing.T) {
	for name, test := range map[string]struct{ id, debugPath string }{
		"by build ID":          {"0xabcdef", "/usr/lib/debug/.build-id/ab/cdef.debug"},
		"by link and build ID": {"0xabcdef", "DIR/.debug/libsample.debug"},
		"by link and checksum": {"none", "/usr/lib/debug/DIR/libsample.debug"},
	} {
		t.Run(name, func(t *testing.T) {
			library := buildLibrary(t, "gcc", "-g", "-Wl,--build-id="+test.id)
			_, callAddress := findFirstCall(t, library, outerSymbol)
			debugFilePath := filepath.Join(t.TempDir(), "libsample.debug")
			testbed.RunCommand(t, "objcopy", "--only-keep-debug", library, debugFilePath)
			testbed.RunCommand(t, "objcopy", "--strip-all", "--add-gnu-debuglink="+debugFilePath, library)
			newOpener := func(file string) Opener {
				return func(path string) (*os.File, error) {
					if path != filepath.Clean(strings.Replace(test.debugPath, "DIR", filepath.Dir(library), 1)) {
						return nil, os.ErrNotExist
					}
					return os.Open(file)
				}
			}
			assertFrames(t, loadTable(t, library, newOpener(debugFilePath)), callAddress, expectedFrames)
			assertFrames(t, loadTable(t, library, newOpener(buildLibrary(t, "gcc", "-g", "-Wl,--build-id=0xabcd00"))), callAddress, "sample::call_outer")
		})
	}
}

func TestFramesIgnoreOversizedDebugInfo(t *testing.T) {
	library := buildLibrary(t, "gcc", "-g3", "-gz")
	_, callAddress := findFirstCall(t, library, outerSymbol)
	image := testbed.Must(os.ReadFile(library))
	const sizeFieldOffset = 8 // the offset of ch_size in the compression header
	image[testbed.Must(elf.NewFile(bytes.NewReader(image))).Section(".debug_str").Offset+sizeFieldOffset+4] = 1
	assertFrames(t, New(testbed.Must(elffile.New(bytes.NewReader(image))), library, nil), callAddress, "sample::call_outer")
}

func TestFramesMatchLLVMSymbolizer(t *testing.T) {
	table := loadTable(t, libcPath, os.Open)
	textSection, _ := table.file.LookupSection(".text")
	if table.SymbolizeAddress(textSection.Address); table.debugInfo == nil {
		testbed.SkipMissingDependency(t, "no debug file for %s: install libc6-dbg", libcPath)
	}
	args := []string{"--obj", libcPath, "--basenames", "--functions=none"}
	var addresses []uint64
	for offset := uint64(0); offset < uint64(textSection.Size()); offset += 499 {
		addresses, args = append(addresses, textSection.Address+offset), append(args, fmt.Sprint(textSection.Address+offset))
	}
	outputs := strings.Split(testbed.RunCommand(t, "llvm-symbolizer-19", args...), "\n\n")
	for i, address := range addresses {
		frames, lines := table.SymbolizeAddress(address), strings.Fields(outputs[i])
		isEqual := len(frames) == len(lines)
		for j := 0; isEqual && j < len(lines); j++ {
			isEqual = frames[j].Line == 0 && strings.Contains(lines[j], ":0:") ||
				strings.HasPrefix(lines[j], fmt.Sprintf("%s:%d:", filepath.Base(frames[j].File), frames[j].Line))
		}
		if !isEqual {
			t.Errorf("at %#x: got %s, expected %s", address, formatFrames(frames), lines)
		}
	}
	for _, name := range []string{"malloc", "free", "read", "pthread_mutex_lock", "__libc_start_main", "_exit"} {
		function, _ := table.file.LookupExport(name)
		if frames := table.SymbolizeAddress(function.Address); frames[len(frames)-1].Function != name {
			t.Errorf("function %s was symbolized as %s, expected its own name", name, formatFrames(frames))
		}
	}
}

func FuzzFrames(f *testing.F) {
	for _, library := range []string{buildLibrary(f, "gcc", "-gdwarf-4"), buildLibrary(f, "gcc", "-gdwarf-5"), buildLibrary(f, "clang-19", "-g")} {
		_, callAddress := findFirstCall(f, library, outerSymbol)
		f.Add(testbed.Must(os.ReadFile(library)), callAddress)
	}
	f.Fuzz(func(t *testing.T, image []byte, address uint64) {
		file, err := elffile.New(bytes.NewReader(image))
		if err != nil {
			return
		}
		frames := New(file, "/lib.so", func(string) (*os.File, error) { return nil, os.ErrNotExist }).SymbolizeAddress(address)
		if outermostFrame := frames[len(frames)-1]; outermostFrame.Inlined || outermostFrame.Function == "" {
			t.Errorf("outermost frame is %+v, expected a named function that is not inlined", outermostFrame)
		}
	})
}

func BenchmarkFirstLookup(b *testing.B) {
	for path, symbol := range map[string]string{libcPath: "malloc", "/usr/lib/x86_64-linux-gnu/libLLVM-19.so": "LLVMContextCreate"} {
		b.Run(filepath.Base(path), func(b *testing.B) {
			if _, err := os.Stat(path); err != nil {
				testbed.SkipMissingDependency(b, "%v", err)
			}
			file := loadTable(b, path, nil).file
			function, _ := file.LookupExport(symbol)
			b.ReportAllocs()
			for b.Loop() {
				table := New(file, path, os.Open)
				table.SymbolizeAddress(function.Address)
				table.Close()
			}
		})
	}
}
