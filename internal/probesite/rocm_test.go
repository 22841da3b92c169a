package probesite

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/internal/testbed"
)

var tracedExportPattern = regexp.MustCompile(`^(hip(Drv)?Mem(cpy|set|Prefetch).*|hipGraphLaunch.*|hip(Stream|Event|Device)Synchronize.*|` +
	`hipEventRecord.*|hipStream(Begin|End)Capture.*|` +
	`hsa_memory_copy|hsa_amd_memory_(async_copy.*|fill)|hsa_amd_svm_prefetch_async|hsa_ext_image_(import|export|copy|clear))$`)

var structArgumentPattern = regexp.MustCompile(`Param2D|Memcpy3D|Drv`)

func listTracedExports(t testing.TB, path string) []string {
	t.Helper()
	exports := slices.DeleteFunc(listExportedFunctions(t, path), func(name string) bool { return !tracedExportPattern.MatchString(name) })
	if len(exports) < 9 {
		t.Fatalf("%s has the traced exports %q, expected at least 9", path, exports)
	}
	return exports
}

// assertInstructionBoundaries compares the decoded functions and the breakpoints of p with objdump's disassembly of
// path.
func assertInstructionBoundaries(t *testing.T, path string, p *tracee) {
	t.Helper()
	disassembly := runObjdump(t, path)
	for address := range p.originalBytes {
		if _, ok := disassembly[address-p.bias]; !ok {
			t.Errorf("the site at %#x is not an instruction boundary", address-p.bias)
		}
	}
	for address, exit := range p.exits {
		instructionText := disassembly[address-p.bias]
		if isEmulated := strings.HasPrefix(instructionText, "j") || strings.HasPrefix(instructionText, "push") || instructionText == "nop"; isEmulated != exit.IsFast {
			t.Errorf("exit %+v has the wrong IsFast value for the instruction %q", exit, instructionText)
		}
	}
	for _, f := range p.library.functions {
		if !f.isFullyDecoded() {
			t.Errorf("the function at %#x is decoded only up to %#x", f.start, f.start+uint64(len(f.code)))
		}
		assertFunctionBoundaries(t, f, disassembly)
	}
}

func assertFunctionBoundaries(t *testing.T, f *function, disassembly map[uint64]string) {
	t.Helper()
	for n, length := range f.lengths {
		if _, ok := disassembly[f.start+uint64(n)]; ok != (length != 0) {
			t.Errorf("at %#x, objdump has an instruction: %t; the decoded length is %d", f.start+uint64(n), ok, length)
			return
		}
	}
}

// runObjdump returns the disassembled instructions of the file at path, keyed by address.
func runObjdump(t *testing.T, path string) map[uint64]string {
	t.Helper()
	instructions := map[uint64]string{}
	for line := range strings.Lines(testbed.RunCommand(t, "objdump", "--disassemble", "--no-show-raw-insn", path)) {
		label, instructionText, _ := strings.Cut(line, ":\t")
		if address, err := strconv.ParseUint(strings.TrimSpace(label), 16, 64); err == nil {
			instructions[address] = strings.TrimSpace(instructionText)
		}
	}
	return instructions
}

// With null arguments the calls have no effect, but each executes the implementation that was resolved from the file
// alone.
func TestHIPExportsHaveFastSites(t *testing.T) {
	driver := compileTestdata(t, "gcc", "driver.c")
	testbed.ForEachRelease(t, func(t *testing.T, release testbed.Release) {
		t.Parallel()
		exports := listTracedExports(t, release.HIP)
		command := release.NewProgram(t, driver).Command()
		calls := slices.Clone(exports)
		for n, export := range exports {
			if structArgumentPattern.MatchString(export) {
				calls[n] += ",host"
			}
		}
		p := startTracee(t, command, release.HIP, calls...)
		fileOnlyLibrary := openLibrary(t, release.HIP)
		for _, export := range exports {
			expected, err := fileOnlyLibrary.FindBody(export, nil)
			entry, _ := fileOnlyLibrary.FindEntry(export)
			if err != nil || !expected.IsComplete || !entry.IsFast || len(expected.Exits) != 1 || !expected.Exits[0].IsFast {
				t.Errorf("%s: FindEntry and FindBody returned %+v, %+v, %v; expected a fast entry and one fast exit", export, entry, expected, err)
			}
			if got := p.traceCall(export); !got.isFast {
				t.Errorf("%s: traceCall returned %+v, expected a fast exit", export, got)
			}
			if diff := cmp.Diff(expected, p.probeExits(export)); diff != "" {
				t.Errorf("%s: the initialized dispatch table changes the result:\n%s", export, diff)
			}
		}
		assertInstructionBoundaries(t, release.HIP, p)
	})
}

func TestHSAExportsHaveCompleteExits(t *testing.T) {
	driver := compileTestdata(t, "gcc", "driver.c")
	testbed.ForEachRelease(t, func(t *testing.T, release testbed.Release) {
		t.Parallel()
		// The last is a copy within one GPU, which returns through two virtual tail calls.
		copyCalls := []string{
			"hsa_memory_copy,host,host,64", "hsa_memory_copy,device,host,64",
			"hsa_memory_copy,host,device,64", "hsa_memory_copy,device,device,64",
		}
		exports := listTracedExports(t, release.HSA)
		isImageExport := func(export string) bool { return strings.Contains(export, "_image_") }
		// Null arguments are safe before hsa_init, but the image extension is loaded only after it.
		calls := slices.Concat(slices.DeleteFunc(slices.Clone(exports), isImageExport),
			[]string{"hsa_init", "hsa_memory_copy,host,host,0", "hsa_amd_memory_async_copy"}, copyCalls,
			slices.DeleteFunc(slices.Clone(exports), func(export string) bool { return !isImageExport(export) }))
		p := startTracee(t, release.NewProgram(t, driver, testbed.WithEnv("DRIVER_HIP="+release.HIP)).Command(), release.HSA, calls...)
		for _, export := range exports {
			body, err := p.library.FindBody(export, p)
			if isImageExport(export) != errors.Is(err, ErrNotReady) || !isImageExport(export) && body.InnerEntry == nil {
				t.Errorf("analysis of %s before hsa_init returned %+v and %v, expected ErrNotReady for an image export and otherwise an inner entry", export, body, err)
			}
		}
		for _, call := range calls {
			got := p.traceCall(call)
			export, _, _ := strings.Cut(call, ",")
			isCopy := slices.Contains(copyCalls, call)
			if !p.probeExits(export).IsComplete || !got.isFast && (isCopy || strings.Contains(call, "_async_copy")) || isCopy && got.status != 0 {
				t.Errorf("%s: traceCall returned %+v with the sites %+v, expected complete sites, and a fast exit for a copy", call, got, p.probeExits(export))
			}
		}
		assertInstructionBoundaries(t, release.HSA, p)
	})
}

func TestInnerEntryRejectsRedirectedSlot(t *testing.T) {
	const export, otherExport = "hsa_amd_memory_async_copy", "hsa_amd_memory_fill"
	driver := compileTestdata(t, "gcc", "driver.c")
	testbed.ForEachRelease(t, func(t *testing.T, release testbed.Release) {
		p := startTracee(t, release.NewProgram(t, driver).Command(), release.HSA, export)
		readSlot := func(export string) uint64 {
			symbol, _ := p.library.file.LookupExport(export)
			callStates := p.library.analyzeStub(p.library.findFunctionAt(symbol.Address))
			jump := p.library.analyzePrologue(symbol.Address).dispatchJump
			target, _, _ := callStates[jump.address].target.evaluateStatic(p.library.openImage(p).readPointer)
			return p.bias + target
		}
		fileOnlyBody, err := openLibrary(t, release.HSA).FindBody(export, nil)
		if err != nil || fileOnlyBody.InnerEntry == nil {
			t.Fatalf("without a process image: FindBody returned %+v, %v; expected an inner entry", fileOnlyBody, err)
		}
		body, err := openLibrary(t, release.HSA).FindBody(export, patchedImage{p, readSlot(export), readSlot(otherExport)})
		if err != nil || body.InnerEntry != nil || !slices.Contains(body.Exits, fileOnlyBody.Exits[0]) {
			t.Errorf("FindBody returned %+v, %v; expected no inner entry, and the exit %+v", body, err, fileOnlyBody.Exits[0])
		}
	})
}

func TestLibraryConcurrentUse(t *testing.T) {
	path := testbed.NewestRelease(t).HIP
	exports, sharedLibrary := listTracedExports(t, path), openLibrary(t, path)
	analyzeExports := func(l *Library) map[string]Body {
		bodies := map[string]Body{}
		for _, export := range exports {
			l.FindEntry(export)
			bodies[export], _ = l.FindBody(export, nil)
		}
		return bodies
	}
	expected := analyzeExports(openLibrary(t, path))
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			if !maps.EqualFunc(analyzeExports(sharedLibrary), expected, func(a, b Body) bool { return cmp.Equal(a, b) }) {
				t.Error("the results differ from those of a single goroutine")
			}
		})
	}
	group.Wait()
}

// BenchmarkLibrary analyzes all the traced exports of a file with empty caches.
func BenchmarkLibrary(b *testing.B) {
	driver := compileTestdata(b, "gcc", "driver.c")
	for _, release := range testbed.RequireReleases(b) {
		for name, path := range map[string]string{"HIP": release.HIP, "HSA": release.HSA} {
			exports := listTracedExports(b, path)
			for _, withBodies := range []bool{false, true} {
				b.Run(fmt.Sprintf("%s/%s/bodies=%t", release.Name, name, withBodies), func(b *testing.B) {
					p := startTracee(b, release.NewProgram(b, driver).Command(), path)
					for b.Loop() {
						l := NewLibrary(p.library.file, p.library.frames)
						for _, export := range exports {
							if l.FindEntry(export); withBodies {
								_, _ = l.FindBody(export, p)
							}
						}
					}
				})
			}
		}
	}
}
