package probesite

import (
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/internal/testbed"
)

func buildReturnPatterns(t testing.TB, compiler string, flags ...string) string {
	t.Helper()
	baseFlags := []string{"-shared", "-fPIC", "-fvisibility=hidden", "-fno-stack-protector", "-fcf-protection=none", "-fomit-frame-pointer"}
	return compileTestdata(t, compiler, "return_patterns.cc", append(baseFlags, flags...)...)
}

func TestSitesInReturnPatterns(t *testing.T) {
	const (
		stackProtector = "-fstack-protector-strong"
		cet            = "-fcf-protection=full -Wl,-z,ibt,-z,shstk"
		framePointer   = "-fno-omit-frame-pointer"
	)
	driver := compileTestdata(t, "gcc", "driver.c")
	for _, compiler := range []string{"g++", "clang++-19"} {
		for _, optimizationLevel := range []string{"-O0", "-O2"} {
			for _, options := range []string{
				"", stackProtector, cet, framePointer, stackProtector + " -fno-plt", stackProtector + " " + cet + " " + framePointer,
			} {
				flags := strings.Fields(optimizationLevel + " " + options)
				t.Run(compiler+strings.Join(flags, ""), func(t *testing.T) {
					t.Parallel()
					library := buildReturnPatterns(t, compiler, flags...)
					p := traceReturnPatterns(t, driver, library, optimizationLevel == "-O2", slices.Contains(flags, stackProtector))
					assertInstructionBoundaries(t, library, p)
				})
			}
		}
	}
}

// traceReturnPatterns executes every path through every export of library, with breakpoints on the exits of all
// exports.
func traceReturnPatterns(t *testing.T, driver, library string, isOptimized, hasStackProtector bool) *tracee {
	exports := listExportedFunctions(t, library)
	var calls []string
	for _, export := range exports {
		for path := range 8 {
			calls = append(calls, fmt.Sprintf("%s,%d,2,3,4,5,6", export, path))
		}
	}
	p := startTracee(t, exec.Command(driver), library, calls...)
	for _, export := range exports {
		body := p.probeExits(export)
		if expected := export != "jumps_to_import" || !isOptimized; body.IsComplete != expected {
			t.Errorf("%s: IsComplete is %t, expected %t", export, body.IsComplete, expected)
		}
		entry, _ := p.library.FindEntry(export)
		if expected := export == "stub" && !entry.IsFast; (body.InnerEntry != nil) != expected && isOptimized && hasStackProtector {
			t.Errorf("%s: InnerEntry is %+v; expected an inner entry: %t", export, body.InnerEntry, expected)
		}
	}
	// The stack protector's branch is a fast exit, in the export or in the function that implements it.
	protectedExports := []string{"self_contained", "jumps_to_internal", "wrapper", "stub"}
	if isOptimized { // at -O0, clang's exception handlers fall through into the epilogue
		protectedExports = append(protectedExports, "forwards_result", "catching_wrapper")
	}
	for _, call := range calls {
		export, arguments, _ := strings.Cut(call, ",")
		throws := arguments[0] == '7'
		if got := p.traceCall(call); hasStackProtector && !throws && slices.Contains(protectedExports, export) && !got.isFast {
			t.Errorf("%s hit a slow exit, expected only fast exits", call)
		}
	}
	return p
}

func TestEntryReportsIsFastAndMayTailCall(t *testing.T) {
	library := openLibrary(t, buildReturnPatterns(t, "g++", "-O2", "-fstack-protector-strong", "-fcf-protection=branch"))
	for export, expected := range map[string]struct{ isFast, mayTailCall bool }{
		"forwards_result": {true, false}, "constant": {false, false},
		"jumps_to_internal": {true, true}, "jumps_to_export": {true, true}, "jumps_to_import": {true, true},
		"wrapper": {true, true}, "stub": {false, true},
	} {
		if got, ok := library.FindEntry(export); !ok || got.IsFast != expected.isFast || got.MayTailCall != expected.mayTailCall {
			t.Errorf("%s: FindEntry returned %+v, %t; expected %+v", export, got, ok, expected)
		}
	}
	for _, name := range []string{"absent", "progress"} {
		if got, ok := library.FindEntry(name); ok {
			t.Errorf("%s, which is not a function, has the entry %+v", name, got)
		}
	}
	if _, err := library.FindBody("absent", nil); err == nil || errors.Is(err, ErrNotReady) {
		t.Errorf("missing export: FindBody returned %v, expected an error other than ErrNotReady", err)
	}
}

// patchedImage is a process image in which every pointer with the value original reads as replacement.
type patchedImage struct {
	io.ReaderAt
	original, replacement uint64
}

func (p patchedImage) ReadAt(data []byte, address int64) (int, error) {
	n, err := p.ReaderAt.ReadAt(data, address)
	if n == 8 && byteOrder.Uint64(data) == p.original {
		byteOrder.PutUint64(data, p.replacement)
	}
	return n, err
}

type unrelocatedImage struct{ *Library }

func (f unrelocatedImage) ReadAt(data []byte, address int64) (int, error) {
	content, err := f.file.Read(uint64(address), uint64(len(data)))
	return copy(data, content), err
}

func TestBodyWithUntrustedImage(t *testing.T) {
	path := buildReturnPatterns(t, "g++", "-O2", "-fstack-protector-strong")
	p := startTracee(t, exec.Command(compileTestdata(t, "gcc", "driver.c")), path, "wrapper")
	p.traceCall("wrapper") // initializes its dispatch table
	// readSlot returns the value in the process of the dispatch table slot of export.
	readSlot := func(export string) uint64 {
		symbol, _ := p.library.file.LookupExport(export)
		for _, state := range p.library.analyzeStub(p.library.findFunctionAt(symbol.Address)) {
			if address, _, ok := state.target.evaluateStatic(p.library.openImage(p).readPointer); ok && state.target.loadCount > 1 {
				return p.bias + address
			}
		}
		t.Fatalf("export %s has no dispatch table slot", export)
		return 0
	}
	innerAddress := readSlot("stub")
	leaf, _ := p.library.file.LookupExport("constant")
	// openWithoutConstructors simulates a build whose constructors cannot be interpreted.
	openWithoutConstructors := func() *Library {
		library := openLibrary(t, path)
		library.tables.hasRunConstructors = true
		return library
	}

	for name, image := range map[string]io.ReaderAt{
		"none":          nil,
		"not relocated": unrelocatedImage{p.library},
		"null":          patchedImage{p, innerAddress, 0},
		"placeholder":   patchedImage{p, innerAddress, p.bias + leaf.Address},
	} {
		if body, err := openWithoutConstructors().FindBody("stub", image); !errors.Is(err, ErrNotReady) {
			t.Errorf("%s: FindBody returned %+v, %v; expected ErrNotReady", name, body, err)
		}
	}
	for name, pointer := range map[string]uint64{"inside a function": innerAddress + 1, "outside the library": innerAddress + 1<<32, "data": p.bias + 8} {
		body, err := openWithoutConstructors().FindBody("stub", patchedImage{p, innerAddress, pointer})
		if err != nil || body.InnerEntry != nil || body.Exits != nil || body.IsComplete {
			t.Errorf("%s: FindBody returned %+v, %v; expected no sites", name, body, err)
		}
	}

	// A profiler's wrapper still calls the target that was resolved from the file.
	for _, export := range []string{"stub", "wrapper", "catching_wrapper"} {
		expected, err := openLibrary(t, path).FindBody(export, nil)
		testbed.RequireNoError(t, err)
		library, wrappedImage := openLibrary(t, path), patchedImage{p, readSlot(export), innerAddress + 1<<32}
		if body, err := library.FindBody(export, wrappedImage); err != nil || !body.IsComplete || !cmp.Equal(body, expected) {
			t.Errorf("%s, wrapped: FindBody returned %+v, %v; expected %+v", export, body, err, expected)
		}
		if !library.IsWrapped(export, wrappedImage) || library.IsWrapped(export, p) {
			t.Errorf("%s: IsWrapped is %t with a wrapper and %t without", export, library.IsWrapped(export, wrappedImage), library.IsWrapped(export, p))
		}
	}
}
