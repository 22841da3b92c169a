package debugfiles

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/objfile/symbols"
	"github.com/roctap/roctap/internal/testbed"
)

// The library is linked at an address other than its file offset, so a confusion of the two fails.
const (
	librarySource = `static inline __attribute__((always_inline)) int load(volatile int *p) {
	return *p;
}
static __attribute__((noipa, used)) int upload(int *p) {
	return load(p);
}
`
	linkerFlags = "-Wl,-Ttext-segment=0x200000,--build-id=0x"
)

// buildLibrary builds the library with buildID in a new directory, and returns its path.
func buildLibrary(t *testing.T, buildID string) string {
	directory := t.TempDir()
	source, library := filepath.Join(directory, "sample.c"), filepath.Join(directory, "libsample.so")
	testbed.RequireNoError(t, os.WriteFile(source, []byte(librarySource), 0o644))
	testbed.RunCommand(t, "gcc", "-g", "-O2", "-shared", "-fPIC", "-nostdlib", linkerFlags+buildID, "-o", library, source)
	return library
}

// recordStrippedFrame returns the frame that the tracer records for the first instruction of the library at path.
func recordStrippedFrame(t *testing.T, path string) event.Frame {
	file, ok := openELF(path)
	if !ok {
		t.Fatalf("openELF(%q) failed, expected an ELF file with a build ID", path)
	}
	defer file.handle.Close()
	textSection, _ := file.LookupSection(".text")
	return symbols.New(file.File, path, nil).SymbolizeAddress(textSection.Address)[0]
}

func TestSymbolizerResolvesStrippedFrames(t *testing.T) {
	unstripped, otherBuild := buildLibrary(t, "abcd"), buildLibrary(t, "1234")
	stripped, debugFile := filepath.Join(t.TempDir(), "libsample.so"), filepath.Join(t.TempDir(), "sample.debug")
	testbed.RunCommand(t, "objcopy", "--strip-all", unstripped, stripped)
	testbed.RunCommand(t, "objcopy", "--only-keep-debug", unstripped, debugFile)
	recordedFrame := recordStrippedFrame(t, stripped)

	const withLines = "hipMemcpy:0 load:2 upload:5"
	for name, c := range map[string]struct {
		debugPath, modulePath, expected string
	}{
		"unstripped file":                 {unstripped, "/missing/libsample.so", withLines},
		"debug file and the library":      {filepath.Dir(debugFile), stripped, withLines},
		"debug file alone":                {debugFile, "/missing/libsample.so", "hipMemcpy:0 upload:0"},
		"debug file and another build":    {debugFile, otherBuild, "hipMemcpy:0 upload:0"},
		"debug file of a different build": {otherBuild, stripped, "hipMemcpy:0 " + recordedFrame.Function + ":0"},
	} {
		symbolizer := NewSymbolizer(testbed.Must(NewIndex([]string{c.debugPath})))
		recordedFrame.Module.Path = c.modulePath
		batch := event.Batch{Stacks: []event.Stack{{ID: 1, Frames: []event.Frame{{Function: "hipMemcpy"}, recordedFrame}}}}
		testbed.RequireNoError(t, symbolizer.Consume(&batch))
		symbolizer.Close()
		var formattedFrames []string
		for _, frame := range batch.Stacks[0].Frames {
			formattedFrames = append(formattedFrames, fmt.Sprintf("%s:%d", frame.Function, frame.Line))
		}
		if got := strings.Join(formattedFrames, " "); got != c.expected {
			t.Errorf("%s: the frames are %q, expected %q", name, got, c.expected)
		}
	}
}

func TestNewIndexRejectsPathWithoutELFFile(t *testing.T) {
	for path, expected := range map[string]string{t.TempDir(): "contains no x86-64 ELF file", "/missing": "no such file"} {
		if _, err := NewIndex([]string{path}); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("NewIndex(%q) returned the error %v, expected one with %q", path, err, expected)
		}
	}
}
