package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/guest"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

const nobodyID = 65534

// pointCompleted is where a program of testdata pauses after it has set its completion signals to zero.
const pointCompleted testbed.PausePoint = "completed"

// startUntilReady starts w, which must be configured to pause at PointReady, and waits for that pause.
func startUntilReady(t testing.TB, w *testbed.Workload) *testbed.Process {
	t.Helper()
	process := w.Start(t)
	process.WaitForPause(t, testbed.PointReady)
	return process
}

// recordFromReady starts w, attaches roctap with flags at PointReady, and records until w exits.
func recordFromReady(t testing.TB, w *testbed.Workload, flags ...string) *tracetest.Recording {
	t.Helper()
	w.Env = append(w.Env, "WORKLOAD_PAUSE="+string(testbed.PointReady))
	process := startUntilReady(t, w)
	run := tracetest.AttachToWorkload(t, w, process.PID, flags...)
	process.Wait(t)
	return run.FinishRecording(t)
}

// waitForCopies waits until run has committed copyCount copies to its database.
func waitForCopies(t testing.TB, run *tracetest.Run, copyCount int) {
	t.Helper()
	run.WaitForRecording(t, fmt.Sprintf("%d copies are committed", copyCount), func(r *tracetest.Recording) bool {
		return len(r.Copies()) == copyCount
	})
}

// waitForTimedCopies waits until run has committed at least copyCount copies that have a transfer time.
func waitForTimedCopies(t testing.TB, run *tracetest.Run, copyCount int) {
	t.Helper()
	isUntimed := func(call event.Call) bool { return call.Transfer.Timing == event.TimingUnknown }
	run.WaitForRecording(t, fmt.Sprintf("%d copies have a transfer time", copyCount), func(r *tracetest.Recording) bool {
		return len(slices.DeleteFunc(r.Copies(), isUntimed)) >= copyCount
	})
}

// recordWithWrapper starts `roctap record -o prefix` with args. wrapper is a command prefix that execs roctap.
func recordWithWrapper(t testing.TB, wrapper []string, prefix string, args ...string) *tracetest.Run {
	t.Helper()
	testbed.RequireRoot(t)
	argv := slices.Concat(wrapper, []string{copyRoctapForAllUsers(t), "record", "-o", prefix}, args)
	run := tracetest.StartCommand(t, exec.Command(argv[0], argv[1:]...))
	run.Prefix = prefix
	return run
}

// copyRoctapForAllUsers returns the path of a copy of roctap that all users can execute. The repository may be
// inaccessible to them.
func copyRoctapForAllUsers(t testing.TB) string {
	t.Helper()
	path := filepath.Join(testbed.TempDir(t), "roctap")
	testbed.RunCommand(t, "cp", testbed.BuildRoctap(t), path)
	return path
}

// newWorldWritablePrefix returns an output prefix in a new world-writable directory.
func newWorldWritablePrefix(t testing.TB) string {
	t.Helper()
	dir := testbed.TempDir(t)
	testbed.RunCommand(t, "chmod", "1777", dir)
	return filepath.Join(dir, "run")
}

func buildNobodyWrapper(options ...string) []string {
	return append([]string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}, options...)
}

// ensureIsolated reports whether the test runs in a guest or a PID namespace. If it does not, ensureIsolated reruns
// the test in a new PID namespace, and the caller must return.
func ensureIsolated(t *testing.T) bool {
	t.Helper()
	if !guest.IsIsolated() {
		testbed.BuildRoctap(t)
		guest.RunInNamespace(t, "^"+t.Name()+"$")
	}
	return guest.IsIsolated()
}

// newUploadScript returns a script that makes copyCount host-to-device copies of copyBytes each, between PointReady
// and PointDone.
func newUploadScript(copyCount, copyBytes int) *testbed.Script {
	var s testbed.Script
	host, device := s.Alloc(testbed.Pinned, 0, copyBytes), s.Alloc(testbed.Device, 0, copyBytes)
	s.MarkReady()
	s.Repeat(copyCount, func() { s.Copy(testbed.Copy{Function: "hipMemcpy", Dst: device, Src: host}) })
	return &s
}

func newShellCommand(script string, args ...string) *exec.Cmd {
	return exec.Command("sh", append([]string{"-c", script, "sh"}, args...)...)
}

// newToolCommand returns a command that runs name, a program that `make test` installs, with args.
func newToolCommand(t testing.TB, name string, args ...string) *exec.Cmd {
	t.Helper()
	testbed.SkipInShortMode(t, name)
	if _, err := exec.LookPath(name); err != nil {
		testbed.SkipMissingDependency(t, "%v: run make test", err)
	}
	return exec.CommandContext(t.Context(), name, args...)
}

// runTool runs cmd and returns its combined output. It fails the test if cmd fails.
func runTool(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s failed: %v\n%s", cmd, err, output)
	}
	return string(output)
}

func writeTempFile(t *testing.T, name, contents string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	testbed.RequireNoError(t, os.WriteFile(path, []byte(contents), 0o600))
	return path
}

func listChildPIDs(pid int) (childPIDs []int) {
	childrenPaths, _ := filepath.Glob("/proc/" + strconv.Itoa(pid) + "/task/*/children")
	for _, path := range childrenPaths {
		contents, _ := os.ReadFile(path)
		for field := range strings.FieldsSeq(string(contents)) {
			childPID, _ := strconv.Atoi(field)
			childPIDs = append(childPIDs, childPID)
		}
	}
	return childPIDs
}
