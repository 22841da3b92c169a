package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/roctap/roctap/internal/objfile"
	"github.com/roctap/roctap/internal/target"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

const (
	remapSource = "testdata/remap_text.c"
	remapNotice = "has remapped"
	trapWarning = "gets SIGTRAP"
)

func formatRemapNotice(extent, library, backing string) string {
	return fmt.Sprintf("%s %s of the text of %s to %s", remapNotice, extent, library, backing)
}

// assertRemapNotice checks that recording has one remapping notice, which contains expected and warns of SIGTRAP only
// if hasBreakpoints is set, and that no notice attributes the missing probes to overlayfs.
func assertRemapNotice(t *testing.T, recording *tracetest.Recording, expected string, hasBreakpoints bool) {
	t.Helper()
	notices := recording.FindNotices(remapNotice)
	if len(notices) != 1 || !strings.Contains(notices[0].Text, expected) || strings.Contains(notices[0].Text, trapWarning) != hasBreakpoints ||
		len(recording.FindNotices("overlayfs")) > 0 {
		t.Errorf("expected one notice with %q (breakpoints: %t), got %v", expected, hasBreakpoints, recording.Notices)
	}
}

// assertInspection checks that target.InspectProcess finds one remapping in process pid, described as expected,
// and lists its library once.
func assertInspection(t *testing.T, pid int, expected string) {
	t.Helper()
	cache := objfile.NewCache()
	defer cache.Close()
	inspection, err := target.InspectProcess(pid, cache)
	testbed.RequireNoError(t, err)
	if len(inspection.RemappedTexts) != 1 || !strings.HasPrefix(inspection.RemappedTexts[0].String(), expected) {
		t.Fatalf("the inspection has %v, expected %q", inspection.RemappedTexts, expected)
	}
	files := slices.DeleteFunc(inspection.Files, func(f target.MappedFile) bool { return f.Object != inspection.RemappedTexts[0].Library })
	if len(files) != 1 {
		t.Errorf("the library is among the inspection's files %d times, expected once", len(files))
	}
}

func TestRemappingIsReportedWhenAttached(t *testing.T) {
	release := testbed.NewestRelease(t).WithPrivateLibraries(t)
	program := testbed.NewestRelease(t).Build(t, remapSource)
	for _, c := range []struct {
		step, expected string
		isHIPIntact    bool
	}{
		{"remap:libamdhip64:all:anonymous", formatRemapNotice("all", release.HIP, "anonymous memory"), false},
		{"remap:libamdhip64:middle:memfd", formatRemapNotice("part", release.HIP, "a memfd"), false},
		{"remap:libhsa-runtime64:all:memfd", formatRemapNotice("all", release.HSA, "a memfd"), true},
	} {
		// After the attach, only a copy from the file is free of breakpoints.
		for order, steps := range map[string][]string{
			"before the attach": {c.step + ":memory", "init", "pause:ready", "pause:done", "copy"},
			"after the attach":  {"init", "pause:ready", c.step + ":file", "pause:done", "copy"},
		} {
			t.Run(c.step+" "+order, func(t *testing.T) {
				w := release.NewProgram(t, program, testbed.WithArgs(steps...))
				process := startUntilReady(t, w)
				run := tracetest.AttachToWorkload(t, w, process.PID)
				process.Resume(t)
				process.WaitForPause(t, testbed.PointDone)
				run.WaitForStderr(t, remapNotice)
				assertInspection(t, process.PID, c.expected)
				if output := process.Wait(t); strings.Contains(output, "SIGTRAP") {
					t.Errorf("the workload printed %q, expected no SIGTRAP", output)
				}
				recording := run.FinishRecording(t)
				assertRemapNotice(t, recording, c.expected, false)
				if c.isHIPIntact {
					recording.RequireCalls(t, w.ReadCalls(t))
				}
			})
		}
	}
}

func TestRemappingIsReportedWhenLaunched(t *testing.T) {
	release := testbed.NewestRelease(t).WithPrivateLibraries(t)
	run := tracetest.LaunchWorkload(t, release.NewProgram(t, testbed.NewestRelease(t).Build(t, remapSource),
		testbed.WithArgs("remap:libamdhip64:middle:anonymous:file", "init", "pause:ready", "copy")))
	run.WaitForStderr(t, remapNotice)
	assertRemapNotice(t, run.FinishRecording(t), formatRemapNotice("part", release.HIP, "anonymous memory"), false)
}

// The loader runs after roctap has found the libraries, so they would contain breakpoints if attachment were not deferred.
func TestRemappingByKnownLoaderCopiesNoBreakpoint(t *testing.T) {
	release, directory := testbed.NewestRelease(t).WithPrivateLibraries(t), testbed.TempDir(t)
	program := testbed.NewestRelease(t).Build(t, remapSource, "-DLOADER", "-rdynamic")
	remapTriggerPath := filepath.Join(directory, "may-remap")
	w := release.NewProgram(t, program, testbed.WithArgs("await:"+remapTriggerPath, "remap:libamdhip64:all:anonymous:memory", "init", "pause:ready", "copy"))
	run := tracetest.LaunchWorkload(t, w)
	run.WaitForStderr(t, "has loaded the huge-page loader")
	testbed.RequireNoError(t, os.WriteFile(remapTriggerPath, nil, 0o644))
	run.WaitForStderr(t, "before its probes were live")
	recording := run.FinishRecording(t)
	assertRemapNotice(t, recording, formatRemapNotice("all", release.HIP, "anonymous memory"), false)
	if len(w.ReadCopies(t)) != 1 {
		t.Errorf("the workload did not complete its copy: %v", recording.Result)
	}
}

// System-wide probes would be inserted in the second process before its loader runs.
func TestRemappingByKnownLoaderIsSafeSystemWide(t *testing.T) {
	program := testbed.NewestRelease(t).Build(t, remapSource, "-DLOADER", "-rdynamic")
	if !ensureIsolated(t) {
		return
	}
	w := testbed.NewestRelease(t).WithPrivateLibraries(t).NewProgram(t, program, testbed.WithArgs("remap:libamdhip64:all:anonymous:memory", "init", "pause:ready", "copy"))
	firstProcess := startUntilReady(t, w)
	run := tracetest.StartRecording(t, "-a", "--sysroot", w.Sysroot.Dir)
	if output := w.Run(t) + firstProcess.Wait(t); strings.Contains(output, "SIGTRAP") {
		t.Errorf("the workloads printed %q, expected no SIGTRAP", output)
	}
	if recording := run.StopRecording(t); len(recording.FindNotices(remapNotice)) == 0 {
		t.Errorf("got the notices %v, expected one about the remapping", recording.Notices)
	}
}

// A shared mapping cannot be repaired, so roctap can only warn of its breakpoints, which remain after it exits.
func TestRemappingOfProbedTextIsRepairedOrReportedAsFatal(t *testing.T) {
	release := testbed.NewestRelease(t).WithPrivateLibraries(t)
	for backing, test := range map[string]struct {
		description string
		isFatal     bool
	}{"anonymous": {"anonymous memory", false}, "memfd": {"a memfd", true}} {
		t.Run(backing, func(t *testing.T) {
			w := release.NewProgram(t, testbed.NewestRelease(t).Build(t, remapSource),
				testbed.WithArgs("init", "pause:ready", "remap:libamdhip64:all:"+backing+":memory", "pause:done", "copy"))
			process := startUntilReady(t, w)
			run := tracetest.AttachToWorkload(t, w, process.PID)
			process.Resume(t)
			run.WaitForStderr(t, remapNotice)
			assertRemapNotice(t, run.StopRecording(t), formatRemapNotice("all", release.HIP, test.description), test.isFatal)
			if output := process.Wait(t); strings.Contains(output, "SIGTRAP") != test.isFatal {
				t.Errorf("the workload printed %q, expected SIGTRAP: %t", output, test.isFatal)
			}
		})
	}
}
