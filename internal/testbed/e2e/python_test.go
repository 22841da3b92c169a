package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/objfile/elffile"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// recordTrainSteps records testdata/train_step.py under python, and checks that the report has its 50 copies
// at expectedSite.
func recordTrainSteps(t *testing.T, python, expectedSite string) *tracetest.Recording {
	t.Helper()
	release := testbed.NewestRelease(t)
	workload := release.NewProgram(t, python, testbed.WithArgs("-I", "-S", "testdata/train_step.py", release.HIP))
	r := recordFromReady(t, workload, "-F", "499")
	sites := runJSONReport(t, r.Prefix+".db").Sites
	if len(sites) != 1 || sites[0].String() != expectedSite || sites[0].Copies != 50 {
		t.Errorf("got the sites %v, expected 50 copies at %s\n%v", sites, expectedSite, r.Result)
	}
	return r
}

func TestPythonCallSitesAndSamples(t *testing.T) {
	for _, version := range []string{"3.14t", "3.15"} {
		t.Run(version, func(t *testing.T) {
			python := filepath.Join(testbed.RepositoryRoot(), ".build", "python"+version, "bin", "python3")
			if _, err := os.Stat(python); err != nil {
				testbed.SkipMissingDependency(t, "run `make test` with micromamba installed: %v", err)
			}
			r := recordTrainSteps(t, python, "train_step (train_step.py:16)")
			if notices := r.FindNotices("native stacks"); len(notices) > 0 {
				t.Errorf("the notices are %+v, expected none about native stacks", notices)
			}
			sampleCount := 0
			for _, sample := range r.Samples {
				frames := r.Frames(sample.Stack)
				index := slices.IndexFunc(frames, func(f event.Frame) bool { return f.Function == "compute" })
				if index < 0 || !isStackComplete(frames) {
					continue
				}
				sampleCount++
				if caller := frames[index+1]; caller.Function != "train" || caller.Line != 28 {
					t.Fatalf("the caller of compute is %+v, expected train at line 28", caller)
				}
			}
			if sampleCount < 20 {
				t.Errorf("%d of %d samples are in compute, expected about 100", sampleCount, len(r.Samples))
			}
		})
	}
}

// The interpreter is a copy of Debian's, with Py_Version patched to 3.99.
func TestPythonUnsupportedVersionHasPlaceholderCallSite(t *testing.T) {
	image, err := os.ReadFile("/usr/bin/python3")
	testbed.RequireNoError(t, err)
	file, err := elffile.New(bytes.NewReader(image))
	testbed.RequireNoError(t, err)
	version, isExported := file.LookupExport("Py_Version")
	offset, isInFile := file.AddressToOffset(version.Address)
	if !isExported || !isInFile {
		t.Fatal("/usr/bin/python3 does not define Py_Version")
	}
	image[offset+2] = 99
	python := filepath.Join(testbed.TempDir(t), "python3.99")
	testbed.RequireNoError(t, os.WriteFile(python, image, 0o700))

	r := recordTrainSteps(t, python, "[unknown Python line]")
	if notices := r.FindNotices("CPython 3.99"); len(notices) != 1 {
		t.Errorf("expected one notice that names the version, got %+v", r.Notices)
	}
}
