package e2e

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// lateProbeNotice is a substring of every notice about probes that were attached late.
const lateProbeNotice = " missing"

func TestFirstCopyIsRecorded(t *testing.T) {
	testbed.ForEachRuntime(t, func(t *testing.T, release testbed.Release) {
		torchRelease, alignedRelease := release.WithPrivateLibraries(t), release.WithPrivateLibraries(t)
		alignSegments(t, alignedRelease.HIP)
		alignSegments(t, alignedRelease.HSA)
		for _, c := range []struct {
			name            string
			release         testbed.Release
			generationCount string
			library         string
		}{
			{"HIP", release, "0", release.HIP},
			{"HSA", release, "0", release.HSA},
			{"grandchild under PyTorch's names", torchRelease, "2", torchRelease.HIP},
			{"aligned to 2 MiB", alignedRelease, "1", alignedRelease.HIP},
		} {
			t.Run(c.name, func(t *testing.T) {
				w := c.release.NewWorkload(t, "late", testbed.WithArgs(c.generationCount, c.library))
				tracetest.LaunchWorkload(t, w).FinishRecording(t).RequireCalls(t, w.ReadCalls(t))
			})
		}
	})
}

// The descendants of an attached process are never held, so their first calls race with the probes.
func TestFirstCopyOfAttachedDescendantIsRecordedOrReported(t *testing.T) {
	testbed.ForEachRuntime(t, func(t *testing.T, release testbed.Release) {
		w := release.NewWorkload(t, "late", testbed.WithArgs("1", release.HIP))
		r := recordFromReady(t, w)
		if _, mismatches := r.CompareCalls(w.ReadCalls(t)); len(mismatches) > 0 && len(r.FindNotices(lateProbeNotice)) == 0 {
			t.Errorf("got the mismatches %q and no notice of late probes, expected either no mismatch or a notice: %v", mismatches, r.Result)
		}
	})
}

// alignSegments sets the alignment of the PT_LOAD segments of the file path to 2 MiB, as older linkers do. glibc then
// reserves an anonymous range before it maps the file.
func alignSegments(t *testing.T, path string) {
	t.Helper()
	content, err := os.ReadFile(path)
	testbed.RequireNoError(t, err)
	var header elf.Header64
	_, err = binary.Decode(content, binary.LittleEndian, &header)
	testbed.RequireNoError(t, err)
	segments := make([]elf.Prog64, header.Phnum)
	_, err = binary.Decode(content[header.Phoff:], binary.LittleEndian, segments)
	testbed.RequireNoError(t, err)
	for i := range segments {
		if elf.ProgType(segments[i].Type) == elf.PT_LOAD {
			segments[i].Align = 2 << 20
		}
	}
	_, err = binary.Encode(content[header.Phoff:], binary.LittleEndian, segments)
	testbed.RequireNoError(t, err)
	testbed.RequireNoError(t, os.WriteFile(path, content, 0))
}

func TestLateProbeNoticeInSummary(t *testing.T) {
	release := testbed.NewestRelease(t)
	for name, hasExited := range map[string]bool{"still running": false, "exited": true} {
		t.Run(name, func(t *testing.T) {
			w := release.NewWorkload(t, "late", testbed.WithArgs("0", release.HIP), testbed.PauseAt(testbed.PointReady, testbed.PointDone))
			process := startUntilReady(t, w)
			run := tracetest.AttachToWorkload(t, w, process.PID)
			run.Suspend(t)
			process.Resume(t)
			process.WaitForPause(t, testbed.PointDone)
			if hasExited {
				process.Wait(t)
			}
			run.Resume(t)
			if !hasExited {
				tracetest.WaitForProbe(t, process.PID, release.HIP, "hipMemcpy")
				process.Wait(t)
			}
			r := run.Wait(t)
			if !strings.Contains(r.Stdout, lateProbeNotice) || !strings.Contains(r.Stdout, strconv.Itoa(process.PID)) {
				t.Errorf("the summary does not report that the probes of process %d were late: %v", process.PID, r)
			}
			if copies := tracetest.LoadRecording(t, run.Prefix).Copies(); len(copies) > 0 {
				t.Errorf("copies were recorded while roctap was suspended: %+v", copies)
			}
		})
	}
}

func TestAttachToTwoReleases(t *testing.T) {
	releases := testbed.RequireReleases(t)
	if len(releases) < 2 {
		testbed.SkipMissingDependency(t, "a second release of ROCm is needed: run `make test` with micromamba installed")
	}
	sysroot := testbed.NewSysroot(t, testbed.Machine{GPUs: 2})
	var (
		workloads []*testbed.Workload
		processes []*testbed.Process
	)
	// The releases have the same file names, and HIP 6 interprets some arguments differently.
	for _, release := range releases {
		w := release.WithPrivateLibraries(t).NewWorkload(t, "everycall", testbed.WithSysroot(sysroot), testbed.PauseAt(testbed.PointReady))
		workloads, processes = append(workloads, w), append(processes, startUntilReady(t, w))
	}
	run := tracetest.StartRecording(t, "--sysroot", sysroot.Dir, "-p", fmt.Sprintf("%d,%d", processes[0].PID, processes[1].PID))
	for _, process := range processes {
		process.Resume(t)
	}
	for _, process := range processes {
		process.Wait(t)
	}
	run.FinishRecording(t).RequireCalls(t, slices.Concat(workloads[0].ReadCalls(t), workloads[1].ReadCalls(t)))
}

func TestAttachIncludesExistingDescendants(t *testing.T) {
	w := testbed.NewestRelease(t).NewWorkload(t, "paths", testbed.PauseAt(testbed.PointReady))
	const nestedShellScript = `sh -c '"$@"; exit' sh "$@"; exit`
	shell := testbed.StartCommand(t, newShellCommand(nestedShellScript, w.Argv()...))
	shell.WaitForPause(t, testbed.PointReady)
	run := tracetest.AttachToWorkload(t, w, shell.PID)
	shell.Wait(t)
	run.FinishRecording(t).RequireCalls(t, w.ReadCalls(t))
}
