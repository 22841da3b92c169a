package testbed

import (
	"debug/elf"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func countLabels(calls []ExpectedCall) map[string]int {
	labelCounts := map[string]int{}
	for _, call := range calls {
		labelCounts[call.Label]++
	}
	return labelCounts
}

func TestThrowLogsAbandonedCalls(t *testing.T) {
	t.Parallel()
	ForEachRelease(t, func(t *testing.T, release Release) {
		t.Parallel()
		for mode, expected := range map[string]map[string]int{
			"throw":   {"before": 1, "interrupted": 3, "after": 6},
			"longjmp": {"before": 1, "interrupted": 3, "after": 6},
			"cancel":  {"before": 4, "interrupted": 3, "after": 6},
			"switch":  {"before": 1, "suspended": 6, "interleaved": 6, "after": 6},
		} {
			t.Run(mode, func(t *testing.T) {
				w := release.NewWorkload(t, "throw", WithArgs(mode), WithSysroot(NewSysroot(t, Machine{GPUs: 1})))
				runWithoutOutput(t, w)
				calls, transfers := w.ReadCalls(t), w.ReadTransfers(t)
				if diff := cmp.Diff(expected, countLabels(calls)); diff != "" {
					t.Errorf("call counts by label (-expected +actual):\n%s", diff)
				}
				for _, call := range calls {
					transferred := slices.ContainsFunc(transfers, func(tr Transfer) bool { return matchesCall(tr, call) })
					if interrupted := call.Label == "interrupted"; call.Abandoned != interrupted || transferred == interrupted {
						t.Errorf("call %+v: transferred is %t, expected the opposite of Abandoned", call, transferred)
					}
				}
			})
		}
	})
}

func TestLateLoadsLibrariesInGrandchild(t *testing.T) {
	t.Parallel()
	ForEachRelease(t, func(t *testing.T, release Release) {
		t.Parallel()
		privateRelease := release.WithPrivateLibraries(t)
		for library, expected := range map[string]int{privateRelease.HIP: 3, privateRelease.HSA: 1} {
			w := privateRelease.NewWorkload(t, "late", WithArgs("2", library), PauseAt(PointStart, PointReady))
			dependencies, err := readDynamicStrings(w.Path, elf.DT_NEEDED)
			RequireNoError(t, err)
			if !slices.Equal(dependencies, []string{"libc.so.6"}) {
				t.Errorf("late links %v, expected only libc.so.6", dependencies)
			}
			argv := w.Argv()
			process := StartCommand(t, exec.Command(argv[0], argv[1:]...))
			process.WaitForPause(t, PointStart)
			process.Resume(t)
			process.WaitForPause(t, PointReady)
			process.Wait(t)
			if copies := w.ReadCopies(t); len(copies) != expected || copies[0].PID == process.PID {
				t.Errorf("expected %d copies by a descendant of %d, got %+v", expected, process.PID, copies)
			}
		}
	})
}

func TestPrivateReleaseMapsOnlyItsOwnLibraries(t *testing.T) {
	t.Parallel()
	ForEachRelease(t, func(t *testing.T, release Release) {
		t.Parallel()
		privateRelease := release.WithPrivateLibraries(t)
		process := privateRelease.NewWorkload(t, "paths", PauseAt(PointReady)).Start(t)
		process.WaitForPause(t, PointReady)
		got := map[string]bool{}
		for _, m := range readMappings(t, process.PID) {
			if strings.Contains(m.Pathname, "libamdhip64") || strings.Contains(m.Pathname, "libhsa-runtime64") {
				got[m.Pathname] = true
			}
		}
		if diff := cmp.Diff(map[string]bool{privateRelease.HIP: true, privateRelease.HSA: true}, got); diff != "" {
			t.Errorf("mapped ROCm libraries (-expected +actual):\n%s", diff)
		}
	})
}

func TestWorkloadsLogCalls(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		command                         string
		copyCount, labelCount, maxDepth int
	}{
		{"paths", 24, 8, 302},
		{"paths tree 5", 32, 32, 7},
		{"cxxpaths", 9, 3, 5},
		{"demo", 4 + 8*(1+2*8), 4, 1},
	} {
		t.Run(c.command, func(t *testing.T) {
			t.Parallel()
			words := strings.Fields(c.command)
			w := NewestRelease(t).NewWorkload(t, words[0], WithArgs(words[1:]...), WithSysroot(NewSysroot(t, Machine{GPUs: 1})))
			runWithoutOutput(t, w)
			copies, maxDepth := w.ReadCopies(t), 0
			for _, call := range copies {
				maxDepth = max(maxDepth, len(call.CallPath()))
			}
			if labelCount := len(countLabels(copies)); len(copies) != c.copyCount || labelCount != c.labelCount || maxDepth != c.maxDepth {
				t.Errorf("got %d copies on %d paths of up to %d frames, expected %+v", len(copies), labelCount, maxDepth, c)
			}
		})
	}
}
