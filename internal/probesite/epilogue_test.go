package probesite

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
)

// assertFastExits makes each of calls in library, and checks that it ends at a fast exit with the correct status.
func assertFastExits(t *testing.T, library string, calls []string) {
	t.Helper()
	p := startTracee(t, exec.Command(compileTestdata(t, "gcc", "driver.c")), library, calls...)
	for _, call := range calls {
		if got := p.traceCall(call); !got.isFast {
			t.Errorf("%s: traceCall returned %+v, expected a fast exit", call, got)
		}
	}
	assertInstructionBoundaries(t, library, p)
}

func TestExitsAreFastInHandWrittenEpilogues(t *testing.T) {
	library := compileTestdata(t, "gcc", "epilogues.s", "-shared")
	calls := []string{"shrink_wrapped,1"}
	for _, export := range listExportedFunctions(t, library) {
		for n := 0; strings.HasPrefix(export, "returns_") && n < 32; n++ {
			calls = append(calls, fmt.Sprint(export, ",", unpackFlags(n)))
		}
	}
	assertFastExits(t, library, calls)
}

func TestExitsAreFastInClangBuildsOfHIP(t *testing.T) {
	for _, options := range []string{"-O2", "-O3 -s", "-O3 -fno-omit-frame-pointer", "-O3 -fcf-protection=full"} {
		t.Run(options, func(t *testing.T) {
			t.Parallel()
			flags := "-shared -fPIC -fvisibility=hidden -fno-stack-protector testdata/clang_hip_tls.cc " + options
			library := compileTestdata(t, "clang++-19", "clang_hip.cc", strings.Fields(flags)...)
			if symbol, _ := openLibrary(t, library).file.LookupExport("hipMemcpy"); symbol.Size < 1<<10 {
				t.Fatalf("the export with an inline exception handler has %d bytes, expected at least 1 KiB", symbol.Size)
			}
			var calls []string
			for path := range 4 { // paths 4 to 7 run a callback, which may be followed by a slow exit
				calls = append(calls, fmt.Sprint("hipMemcpy,", path), fmt.Sprint("hipMemcpyAsync,", path))
			}
			assertFastExits(t, library, calls)
		})
	}
}
