package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
)

// stubBuild is a compiler and its flags for testdata/hip7.cc.
type stubBuild struct{ compiler, flags string }

func buildStubLibrary(t testing.TB, build stubBuild) string {
	t.Helper()
	return testbed.Compile(t, "libamdhip64.so.7", build.compiler, "testdata/hip7.cc",
		append(strings.Fields(build.flags), "-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-soname,libamdhip64.so.7")...)
}

// newStubWorkload returns a workload that calls the stub HIP library compiled as build. It does not load ROCm, so it
// starts quickly even in a guest.
func newStubWorkload(t testing.TB, build stubBuild, options ...testbed.Option) *testbed.Workload {
	t.Helper()
	library, release := buildStubLibrary(t, build), testbed.NewestRelease(t)
	program := release.Build(t, "testdata/hip7_calls.c", getSupportIncludeFlag(), buildStubLibrary(t, newGuestBuild()))
	return release.NewProgram(t, program, append(options, testbed.WithEnv("LD_LIBRARY_PATH="+filepath.Dir(library)))...)
}

func TestHIP7StubCallsAreRecorded(t *testing.T) {
	const hardeningFlags = " -fstack-protector-strong -fcf-protection=full"
	for _, build := range []stubBuild{
		newGuestBuild(), {"g++", "-O0"}, {"g++", "-O3 -fno-omit-frame-pointer" + hardeningFlags},
		{"clang++-19", "-O0" + hardeningFlags}, {"clang++-19", "-O2"}, {"clang++-19", "-O3" + hardeningFlags},
	} {
		t.Run(build.compiler+" "+build.flags, func(t *testing.T) {
			w := newStubWorkload(t, build, testbed.WithArgs("2"))
			r := recordFromReady(t, w, "-F", "0")
			pairs := r.RequireCalls(t, w.ReadCalls(t))
			assertCallPaths(t, r, pairs, "hip7_calls.c")
			const waitFunction = "hipExecutionCtxSynchronize"
			if !slices.ContainsFunc(r.ShortWaits, func(sum event.ShortWaits) bool { return sum.Function == waitFunction }) &&
				!slices.ContainsFunc(r.Calls, func(call event.Call) bool { return call.Function == waitFunction }) {
				t.Errorf("%s was not recorded", waitFunction)
			}
			for _, pair := range pairs {
				if pair.Recorded.IsBatchElement() && pair.Recorded.Transfer.Timing != event.TimingUnknown {
					t.Errorf("no wait covers %+v, but it has a timing", pair.Recorded)
				}
			}
		})
	}
}
