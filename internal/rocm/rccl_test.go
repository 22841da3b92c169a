package rocm

import (
	"bytes"
	"io"
	"os"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/objfile/ehframe"
	"github.com/roctap/roctap/internal/objfile/elffile"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/testbed"
)

func parseLibrary(contents io.ReaderAt) (*Library, error) {
	file, err := elffile.New(contents)
	if err != nil {
		return nil, err
	}
	frames, _ := ehframe.New(file)
	return NewLibrary(file, frames), nil
}

func openLibrary(t *testing.T, path string) *Library {
	t.Helper()
	file, err := os.Open(path)
	testbed.RequireNoError(t, err)
	t.Cleanup(func() { file.Close() })
	library, err := parseLibrary(file)
	testbed.RequireNoError(t, err)
	return library
}

func buildRCCLStub(t testing.TB, compiler string, flags ...string) string {
	t.Helper()
	return testbed.Compile(t, "librccl.so", compiler, "testdata/rccl.c", append([]string{"-O2", "-shared", "-fPIC"}, flags...)...)
}

func TestCommunicatorLayoutHasOnlyDerivedOffsets(t *testing.T) {
	cases := []struct {
		flags    []string
		expected probe.CommunicatorLayout
	}{
		{[]string{"-DCHANNEL_BYTES=16"}, probe.CommunicatorLayout{HashOffset: 16, RankOffset: 24, RankCountOffset: 28}},
		{[]string{"-DCHANNEL_BYTES=80000"}, probe.CommunicatorLayout{HashOffset: 80000, RankOffset: 80008, RankCountOffset: 80012}},
		{[]string{"-DCHANNEL_BYTES=16", "-DWITHOUT_HASH"}, probe.CommunicatorLayout{RankOffset: 24, RankCountOffset: 28}},
		{[]string{"-DCHANNEL_BYTES=16", "-DSEPARATE_RANK_COUNT"}, probe.CommunicatorLayout{}},
	}
	for _, compiler := range []string{"gcc", "clang-19"} {
		for _, c := range cases {
			if actual := openLibrary(t, buildRCCLStub(t, compiler, c.flags...)).deriveCommunicatorLayout(); actual != c.expected {
				t.Errorf("%s %v: deriveCommunicatorLayout returned %+v, expected %+v", compiler, c.flags, actual, c.expected)
			}
		}
	}
}

func TestLibraryWithOnlyNCCLExportsIsNotTraced(t *testing.T) {
	if library := openLibrary(t, buildRCCLStub(t, "gcc", "-DCHANNEL_BYTES=16")); IsRuntimeLibrary(library.file) {
		t.Error("IsRuntimeLibrary returned true for a library with only NCCL's exports, expected false")
	}
}

func TestRCCLOperationsHaveFastProbeSites(t *testing.T) {
	library := openLibrary(t, testbed.RequireRCCL(t))
	library.Resolve(nil)
	exports := library.Exports()
	if len(exports) < 20 {
		t.Errorf("Exports returned %d functions of RCCL, expected at least 20", len(exports))
	}
	for _, export := range exports {
		isFast := export.Entry != nil && export.Entry.IsFast
		for _, exit := range export.Body.Exits {
			isFast = isFast && exit.IsFast
		}
		// ncclBcast has no instruction that the kernel emulates between its last call and its return.
		mustBeFast := export.Function.Role == event.RoleCollective && export.Function.Name != "ncclBcast"
		if !export.Body.IsComplete || mustBeFast && !isFast {
			t.Errorf("Resolve found the entry %+v and the body %+v of %s, expected complete and fast sites", export.Entry, export.Body, export.Function.Name)
		}
	}
}

func TestLibraryWithoutCallFrameInformationHasNoLayout(t *testing.T) {
	stub, err := os.ReadFile(buildRCCLStub(t, "gcc", "-DCHANNEL_BYTES=16", "-Wl,--no-eh-frame-hdr"))
	testbed.RequireNoError(t, err)
	library, err := parseLibrary(bytes.NewReader(bytes.ReplaceAll(stub, []byte(".eh_frame"), []byte(".no_frame"))))
	testbed.RequireNoError(t, err)
	library.Resolve(nil)
	if layout, uprobeCount := library.deriveCommunicatorLayout(), len(library.Uprobes()); layout != (probe.CommunicatorLayout{}) || uprobeCount != 2 {
		t.Errorf("NewLibrary found the layout %+v and %d uprobes, expected no layout and the entries of 2 functions", layout, uprobeCount)
	}
}

func FuzzDeriveCommunicatorLayout(f *testing.F) {
	stub, err := os.ReadFile(buildRCCLStub(f, "gcc", "-DCHANNEL_BYTES=16", "-s", "-Wl,-z,noseparate-code"))
	testbed.RequireNoError(f, err)
	f.Add(stub)
	f.Fuzz(func(t *testing.T, contents []byte) {
		library, err := parseLibrary(bytes.NewReader(contents))
		if err != nil {
			return
		}
		if layout := library.deriveCommunicatorLayout(); layout.HashOffset != 0 && layout.HashOffset+8 != layout.RankOffset {
			t.Errorf("deriveCommunicatorLayout returned %+v, expected no hash or one directly before the rank", layout)
		}
	})
}
