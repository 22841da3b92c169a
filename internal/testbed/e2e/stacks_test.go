package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// listFunctionsFromSource returns the functions in frames whose file is named source, outermost first, as in a call's label.
func listFunctionsFromSource(frames []event.Frame, source string) (callPath []string) {
	for _, frame := range slices.Backward(frames) {
		if filepath.Base(frame.File) == source {
			callPath = append(callPath, frame.Function)
		}
	}
	return callPath
}

// getDisplayedPath returns the call path of call without template arguments, which roctap omits to keep flame graphs readable.
func getDisplayedPath(call testbed.ExpectedCall) []string {
	call.Label = templateArgumentsPattern.ReplaceAllString(call.Label, "")
	return call.CallPath()
}

var templateArgumentsPattern = regexp.MustCompile(`<.*?>`)

func isStackComplete(frames []event.Frame) bool {
	return frames[len(frames)-1].Kind != event.MarkerFrame
}

// assertCallPaths checks that the stack of each of pairs is complete and starts at the traced function, and that its
// functions from the file source are those in the call's label.
func assertCallPaths(t *testing.T, r *tracetest.Recording, pairs []tracetest.CallPair, source string) {
	t.Helper()
	mismatchCount := 0
	for _, pair := range pairs {
		frames := r.Frames(pair.Recorded.Stack)
		if frames[0].Function != pair.Expected.Function || !isStackComplete(frames) || !slices.Equal(listFunctionsFromSource(frames, source), getDisplayedPath(pair.Expected)) {
			if mismatchCount++; mismatchCount <= 3 {
				t.Errorf("copy %s has the stack %q, expected the call path in its label", pair.Expected.Label, r.FunctionNames(pair.Recorded.Stack))
			}
		}
	}
	if mismatchCount > 0 {
		t.Errorf("%d of %d stacks differ from the workload's call paths", mismatchCount, len(pairs))
	}
}

func TestStacksAttributeBytesToCallPaths(t *testing.T) {
	testbed.ForEachRuntime(t, func(t *testing.T, release testbed.Release) {
		for _, source := range []string{"paths.c", "cxxpaths.cc"} {
			t.Run(source, func(t *testing.T) {
				w := release.NewWorkload(t, strings.TrimSuffix(source, filepath.Ext(source)))
				r := recordFromReady(t, w, "-F", "0")
				pairs := r.RequireCalls(t, w.ReadCalls(t))
				assertCallPaths(t, r, pairs, source)
				assertNoLosses(t, r)
				assertCallLines(t, r, pairs, source)
				assertProfileBytesByPath(t, r, w.ReadCopies(t), source)
			})
		}
	})
}

// assertCallLines checks that each frame from the file source has the number of a line that names its callee.
func assertCallLines(t *testing.T, r *tracetest.Recording, pairs []tracetest.CallPair, source string) {
	t.Helper()
	sourceText, err := os.ReadFile(filepath.Join(testbed.RepositoryRoot(), "internal/testbed/workloads", source))
	testbed.RequireNoError(t, err)
	lines := strings.Split(string(sourceText), "\n")
	for _, pair := range pairs {
		frames := r.Frames(pair.Recorded.Stack)
		for i, frame := range frames {
			if filepath.Base(frame.File) != source {
				continue
			}
			callee := frames[i-1].Function
			callee = callee[strings.LastIndex(callee, ":")+1:]
			if isDirectCall := i == 1 || frames[i-1].File == frame.File; isDirectCall && !strings.Contains(lines[frame.Line-1], callee+"(") &&
				!strings.Contains(lines[frame.Line-1], callee+",") {
				t.Errorf("the frame of %s has a line that does not call %s: line %d is %s", frame.Function, callee, frame.Line, lines[frame.Line-1])
			}
			if shouldBeInlined := frame.Function == "inlined" || strings.HasSuffix(frame.Function, "::stage"); frame.Inlined != shouldBeInlined {
				t.Errorf("frame %s has Inlined = %t, expected the opposite", frame.Function, frame.Inlined)
			}
			if frame.Module.BuildID == "" {
				t.Errorf("%s has no build ID", frame.Module.Path)
			}
		}
	}
}

func assertProfileBytesByPath(t *testing.T, r *tracetest.Recording, copies []testbed.ExpectedCall, source string) {
	t.Helper()
	expected, got := map[string]int64{}, map[string]int64{}
	for _, call := range copies {
		expected[strings.Join(getDisplayedPath(call), ";")] += int64(call.Bytes)
	}
	for _, sample := range r.ReadProfile(t).Sample {
		if sample.Value[1] == 0 { // not a copy
			continue
		}
		var frames []event.Frame
		for _, location := range sample.Location {
			for _, line := range location.Line {
				frames = append(frames, event.Frame{Function: line.Function.Name, File: line.Function.Filename})
			}
		}
		got[strings.Join(listFunctionsFromSource(frames, source), ";")] += sample.Value[0]
	}
	if diff := cmp.Diff(expected, got); diff != "" {
		t.Errorf("bytes by path (-workload +profile):\n%s", diff)
	}
}

func TestStacksWithManyDistinctPaths(t *testing.T) {
	w := testbed.NewestRelease(t).NewWorkload(t, "paths", testbed.WithArgs("tree", "13"))
	r := recordFromReady(t, w, "-F", "0")
	assertCallPaths(t, r, r.RequireCalls(t, w.ReadCalls(t)), "paths.c")
}

func TestStacksAreCompleteInTightLoop(t *testing.T) {
	const copyCount = 50_000
	testbed.ForEachRelease(t, func(t *testing.T, release testbed.Release) {
		var s testbed.Script
		src, dst := s.Alloc(testbed.Pageable, 0, 64), s.Alloc(testbed.Pageable, 0, 64)
		s.MarkReady()
		s.Repeat(copyCount, func() { s.Copy(testbed.Copy{Function: "hipMemcpy", Dst: dst, Src: src}) })
		r := recordFromReady(t, release.NewScriptWorkload(t, &s, testbed.WithoutLogs()), "-F", "0")
		assertNoLosses(t, r)
		copyCountsByStack := map[event.StackID]int{}
		for _, call := range r.Copies() {
			copyCountsByStack[call.Stack]++
		}
		for id, stackCopyCount := range copyCountsByStack {
			if stackCopyCount != copyCount || !isStackComplete(r.Frames(id)) {
				t.Errorf("%d of %d copies have the stack %q, expected all of them and a complete stack", stackCopyCount, copyCount, r.FunctionNames(id))
			}
		}
		if len(copyCountsByStack) != 1 {
			t.Errorf("got %d distinct stacks, expected 1", len(copyCountsByStack))
		}
	})
}

func TestPythonStacksAttributeBytesToLines(t *testing.T) {
	releases := testbed.RequireReleases(t)
	for i, version := range []string{"debian", "3.10", "3.11", "3.12", "3.13", "3.14"} {
		t.Run(version, func(t *testing.T) {
			python := filepath.Join(testbed.RepositoryRoot(), ".build", "python"+version, "bin", "python3")
			if version == "debian" {
				python = "/usr/bin/python3"
			}
			if _, err := os.Stat(python); err != nil {
				testbed.SkipMissingDependency(t, "run `make test` with micromamba installed: %v", err)
			}
			release := releases[i%len(releases)]
			script := filepath.Join(testbed.RepositoryRoot(), "internal/stacks/cpython/testdata/copies.py")
			r := tracetest.LaunchWorkload(t, release.NewProgram(t, python, testbed.WithArgs("-I", script, release.HIP))).FinishRecording(t)
			for _, mismatch := range comparePythonPaths(r) {
				t.Error(mismatch)
			}
		})
	}
}

// comparePythonPaths returns the mismatches between r and the totals that copies.py printed for each Python stack.
func comparePythonPaths(r *tracetest.Recording) (mismatches []string) {
	type totals struct{ Calls, Bytes uint64 }
	formatPythonPath := func(frames []event.Frame) (path string) {
		for _, frame := range frames {
			path += fmt.Sprintf("%s %s:%d\n", frame.Function, frame.File, frame.Line)
		}
		return path
	}
	expected, got := map[string]totals{}, map[string]totals{}
	for line := range strings.Lines(r.Stdout) {
		var report struct {
			Frames []event.Frame
			totals
		}
		if json.Unmarshal([]byte(line), &report) == nil {
			expected[formatPythonPath(report.Frames)] = report.totals
		}
	}
	for _, call := range r.Copies() {
		frames := r.Frames(call.Stack)
		path := formatPythonPath(slices.DeleteFunc(slices.Clone(frames), func(f event.Frame) bool { return f.Kind != event.PythonFrame }))
		got[path] = totals{got[path].Calls + 1, got[path].Bytes + call.Bytes.Value}

		functionNames := r.FunctionNames(call.Stack)
		innermostIndex := slices.IndexFunc(frames, func(f event.Frame) bool { return f.Kind == event.PythonFrame })
		if innermostIndex < 0 || !slices.Contains(functionNames[:innermostIndex], "ffi_call") || frames[len(frames)-1].Kind != event.NativeFrame {
			mismatches = append(mismatches, fmt.Sprintf("Python's frames are not between ffi_call and the root: %q", functionNames))
		}
	}
	if diff := cmp.Diff(expected, got); diff != "" || len(expected) == 0 {
		mismatches = append(mismatches, "totals by Python stack (-program +recording):\n"+diff)
	}
	return mismatches
}

func TestPythonUnsupportedVersionIsReportedOnce(t *testing.T) {
	release := testbed.NewestRelease(t)
	futurePython := release.Build(t, "testdata/future_python.c", "-shared", "-fPIC")
	w := release.NewWorkload(t, "paths")
	i := slices.IndexFunc(w.Env, func(variable string) bool { return strings.HasPrefix(variable, "LD_PRELOAD=") })
	w.Env[i] += ":" + futurePython
	r := recordFromReady(t, w)
	assertCallPaths(t, r, r.RequireCalls(t, w.ReadCalls(t)), "paths.c")
	if len(r.Notices) != 1 || !strings.Contains(r.Notices[0].Text, "3.99") {
		t.Errorf("expected one notice that names the version, got %+v", r.Notices)
	}
}

func TestStacksAreSymbolizedAfterExitAndUnlink(t *testing.T) {
	w := testbed.NewestRelease(t).NewWorkload(t, "paths", testbed.PauseAt(testbed.PointReady))
	program, err := os.ReadFile(w.Path)
	testbed.RequireNoError(t, err)
	w.Path = filepath.Join(t.TempDir(), "paths")
	testbed.RequireNoError(t, os.WriteFile(w.Path, program, 0o700))
	process := startUntilReady(t, w)
	testbed.RequireNoError(t, os.Remove(w.Path))
	testbed.RequireNoError(t, os.Symlink("/bin/sh", w.Path))

	run := tracetest.AttachToWorkload(t, w, process.PID)
	run.Suspend(t)
	process.Wait(t)
	run.Resume(t)
	r := run.FinishRecording(t)
	assertCallPaths(t, r, r.RequireCalls(t, w.ReadCalls(t)), "paths.c")
}

// The plugins differ only in a function name, so each has the same addresses and stack contents as the previous one.
func TestStacksDistinguishLibrariesAtSameAddress(t *testing.T) {
	release := testbed.NewestRelease(t)
	functionNames := []string{"apple", "mango"}
	var plugins []string
	for _, name := range functionNames {
		plugins = append(plugins, release.Build(t, "testdata/plugin.c", "-shared", "-fPIC", "-DNAME="+name))
	}
	hostProgram := release.Build(t, "testdata/plugin_host.c", getSupportIncludeFlag())

	t.Run("unloaded after symbolization", func(t *testing.T) {
		const roundCount = 4
		w := release.NewProgram(t, hostProgram, testbed.WithArgs(fmt.Sprint(roundCount), "interactive"), testbed.WithArgs(plugins...), testbed.PauseAt(testbed.PointReady))
		process := startUntilReady(t, w)
		run := tracetest.AttachToWorkload(t, w, process.PID)
		process.Resume(t)
		for round := range uint64(roundCount) {
			name := functionNames[round%2]
			run.WaitForRecording(t, fmt.Sprintf("a stack of round %d contains %s", round, name), func(r *tracetest.Recording) bool {
				return slices.ContainsFunc(r.Copies(), func(call event.Call) bool {
					return call.Bytes.Value == round+1 && slices.Contains(r.FunctionNames(call.Stack), name)
				})
			})
			process.Resume(t)
			process.WaitForPause(t, "unload")
		}
		process.Wait(t)
		assertPluginFrames(t, run.FinishRecording(t), w)
	})
	t.Run("unloaded immediately", func(t *testing.T) {
		w := release.NewProgram(t, hostProgram, testbed.WithArgs("2000", "fast"), testbed.WithArgs(plugins...))
		assertPluginFrames(t, recordFromReady(t, w), w)
	})
}

// assertPluginFrames checks that the stack of each copy in r contains the plugin that w logged, or is truncated before it.
func assertPluginFrames(t *testing.T, r *tracetest.Recording, w *testbed.Workload) {
	t.Helper()
	mismatchCount := 0
	for _, pair := range r.RequireCalls(t, w.ReadCalls(t)) {
		frames := r.Frames(pair.Recorded.Stack)
		functions := listFunctionsFromSource(frames, "plugin.c")
		if slices.Contains(functions, pair.Expected.Label) || len(functions) == 0 && !isStackComplete(frames) {
			continue
		}
		if mismatchCount++; mismatchCount <= 3 {
			t.Errorf("a copy by %s has the stack %q, expected that plugin or a truncated stack", pair.Expected.Label, r.FunctionNames(pair.Recorded.Stack))
		}
	}
	if mismatchCount > 0 {
		t.Errorf("%d copies have a caller other than the expected one", mismatchCount)
	}
}

func getSupportIncludeFlag() string {
	return "-I" + filepath.Join(testbed.RepositoryRoot(), "internal/testbed/workloads/support")
}
