package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// holdObserver is testdata/hold_observer.c, which loads HIP in a child process.
type holdObserver struct {
	*testbed.Workload
	fifoPath string
}

func newHoldObserver(t *testing.T, args ...string) *holdObserver {
	t.Helper()
	release, fifoPath := testbed.NewestRelease(t), filepath.Join(testbed.TempDir(t), "fifo")
	testbed.RequireNoError(t, syscall.Mkfifo(fifoPath, 0o600))
	program := release.Build(t, "testdata/hold_observer.c")
	return &holdObserver{release.NewProgram(t, program, testbed.WithArgs(release.HIP, fifoPath), testbed.WithArgs(args...)), fifoPath}
}

// startLoad makes the observer load HIP, and send signal to pid during the hold. A pid of zero means the held process.
func (o *holdObserver) startLoad(t *testing.T, pid int, signal syscall.Signal) {
	t.Helper()
	testbed.RequireNoError(t, os.WriteFile(o.fifoPath, fmt.Appendf(nil, "%d %d\n", pid, signal), 0))
}

// findHelperPID returns the PID of the hold helper of run, or 0 if it has none.
func findHelperPID(run *tracetest.Run) int {
	for _, pid := range listChildPIDs(run.PID) {
		if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); string(name) == "roctap-hold\n" {
			return pid
		}
	}
	return 0
}

// roctap is suspended, so that only a timeout or the signal can end the hold.
func TestHoldEndsAndIsInvisibleToParent(t *testing.T) {
	getHeldPID := func(*tracetest.Run) int { return 0 }
	for name, test := range map[string]struct {
		getSignaledPID func(*tracetest.Run) int
		signal         syscall.Signal
		expected       string
	}{
		"timeout":              {getHeldPID, 0, "held status:0"},
		"roctap killed":        {func(run *tracetest.Run) int { return run.PID }, syscall.SIGKILL, "held status:0"},
		"helper killed":        {findHelperPID, syscall.SIGKILL, "held status:0"},
		"helper suspended":     {findHelperPID, syscall.SIGSTOP, "held status:0"},
		"held process signals": {getHeldPID, syscall.SIGUSR1, "held handled status:0"},
		"held process stopped": {getHeldPID, syscall.SIGSTOP, "held stopped:19 continued status:0"},
		"held process killed":  {getHeldPID, syscall.SIGKILL, "held status:9"},
	} {
		t.Run(name, func(t *testing.T) {
			observer := newHoldObserver(t)
			// In roctap's process group, the observer would get SIGHUP when the death of roctap orphans that group.
			run := tracetest.StartRecording(t, slices.Concat([]string{"--", "setsid"}, observer.Argv())...)
			run.Suspend(t)
			observer.startLoad(t, test.getSignaledPID(run), test.signal)
			if actual := strings.TrimPrefix(run.WaitForStdout(t, "observed"), "observed "); actual != test.expected {
				t.Errorf("the parent observed %q, expected %q", actual, test.expected)
			}
			t.Log(run.WaitForStdout(t, "duration"))
		})
	}
}

func TestHoldSkipsAttachedAndUntracedProcesses(t *testing.T) {
	launchedRun := tracetest.StartRecording(t, "--", "cat")
	launchedRun.Suspend(t)
	for name, isAttached := range map[string]bool{"attached": true, "untraced": false} {
		t.Run(name, func(t *testing.T) {
			observer := newHoldObserver(t)
			process := observer.Start(t)
			if isAttached {
				tracetest.AttachToWorkload(t, observer.Workload, process.PID).Suspend(t)
			}
			observer.startLoad(t, 0, 0)
			if output, expected := process.Wait(t), "observed status:0\n"; !strings.HasPrefix(output, expected) {
				t.Errorf("the observer printed %q, expected %q", output, expected)
			}
		})
	}
}

func TestHoldSkipsProcessWithDebugger(t *testing.T) {
	observer := newHoldObserver(t, "debug")
	run := tracetest.LaunchWorkload(t, observer.Workload)
	run.Suspend(t)
	observer.startLoad(t, 0, 0)
	if actual, expected := run.WaitForStdout(t, "observed"), "observed status:0"; actual != expected {
		t.Errorf("the debugger printed %q, expected %q", actual, expected)
	}
}

func TestHoldTimeoutGivesLateProbeNotice(t *testing.T) {
	release, fifoPath := testbed.NewestRelease(t), filepath.Join(testbed.TempDir(t), "fifo")
	testbed.RequireNoError(t, syscall.Mkfifo(fifoPath, 0o600))
	w := release.NewWorkload(t, "late", testbed.WithArgs("0", release.HIP), testbed.PauseAt(testbed.PointDone))
	run := tracetest.StartRecording(t, slices.Concat([]string{"--", "sh", "-c", `: <"$0"; exec "$@"`, fifoPath}, w.Argv())...)
	run.Suspend(t)
	testbed.RequireNoError(t, os.WriteFile(fifoPath, nil, 0))
	run.WaitForPause(t, testbed.PointDone)
	run.Resume(t)
	run.WaitForStderr(t, "before its probes were live")
}

func TestHoldHelperIsReplacedAfterKill(t *testing.T) {
	observer := newHoldObserver(t)
	run := tracetest.LaunchWorkload(t, observer.Workload)
	replaceHelper(t, run)
	run.Suspend(t)
	observer.startLoad(t, 0, 0)
	if actual, expected := run.WaitForStdout(t, "observed"), "observed held status:0"; actual != expected {
		t.Errorf("the parent printed %q, expected %q", actual, expected)
	}
}

// replaceHelper kills the hold helper of run, and waits for its replacement.
func replaceHelper(t *testing.T, run *tracetest.Run) {
	t.Helper()
	killedPID := findHelperPID(run)
	if killedPID == 0 {
		t.Fatalf("roctap has the children %v, expected a helper among them", listChildPIDs(run.PID))
	}
	testbed.RequireNoError(t, syscall.Kill(killedPID, syscall.SIGKILL))
	tracetest.WaitUntil(t, "a new helper runs", func() bool { return !slices.Contains([]int{0, killedPID}, findHelperPID(run)) })
}

// The replacement cannot know for how long the process has been held, so it must not hold the process again.
func TestHoldBudgetSurvivesHelperReplacement(t *testing.T) {
	loader := newLibraryLoader(t, testbed.NewestRelease(t).HSA, testbed.RequireROCTx(t))
	run := tracetest.LaunchWorkload(t, loader.Workload)
	loader.loadNextLibrary(t, run)
	replaceHelper(t, run)
	loader.loadNextLibrary(t, run)
	run.WaitForStderr(t, "could call libroctx64")
}

func TestHoldTimeoutGivesNoticeForROCTx(t *testing.T) {
	loader := newLibraryLoader(t, testbed.RequireROCTx(t))
	run := tracetest.LaunchWorkload(t, loader.Workload)
	run.Suspend(t)
	loader.loadNextLibrary(t, run)
	run.Resume(t)
	run.WaitForStderr(t, "could call libroctx64")
}

// libraryLoader is testdata/library_loader.c, which loads libraries one by one.
type libraryLoader struct {
	*testbed.Workload
	fifoPath string
}

func newLibraryLoader(t *testing.T, libraries ...string) *libraryLoader {
	t.Helper()
	release, fifoPath := testbed.NewestRelease(t), filepath.Join(testbed.TempDir(t), "fifo")
	testbed.RequireNoError(t, syscall.Mkfifo(fifoPath, 0o600))
	program := release.Build(t, "testdata/library_loader.c")
	return &libraryLoader{release.NewProgram(t, program, testbed.WithArgs(fifoPath), testbed.WithArgs(libraries...)), fifoPath}
}

// loadNextLibrary returns once the loader, which run has launched, has loaded its next library.
func (l *libraryLoader) loadNextLibrary(t *testing.T, run *tracetest.Run) {
	t.Helper()
	testbed.RequireNoError(t, os.WriteFile(l.fifoPath, []byte{0}, 0))
	run.WaitForStdout(t, "loaded")
}

// launchRanks launches rankCount concurrent instances of w.
func launchRanks(t testing.TB, w *testbed.Workload, rankCount int) *tracetest.Run {
	t.Helper()
	const script = `exec 3<&0; for rank in $(seq "$0"); do "$@" <&3 & done; wait`
	return tracetest.StartRecording(t, slices.Concat([]string{"--sysroot", w.Sysroot.Dir, "--", "sh", "-c", script, fmt.Sprint(rankCount)}, w.Argv())...)
}

func TestFirstCopiesOfConcurrentRanksAreRecorded(t *testing.T) {
	release := testbed.NewestRelease(t).WithPrivateLibraries(t)
	w := release.NewWorkload(t, "late", testbed.WithArgs("0", release.HIP))
	launchRanks(t, w, 8).FinishRecording(t).RequireCalls(t, w.ReadCalls(t))
}

// A new process loads the library every 200 ms, until the test ends.
func TestSharedLinksAreClosedDespiteLaterLoads(t *testing.T) {
	c := newCopier(t, "sleep:300", "load", "pause:ready", "sleep:1500")
	bystander := testbed.StartCommand(t, exec.Command(c.Path, c.libraryPath, "load", "pause:ready"))
	bystander.WaitForPause(t, testbed.PointReady)
	const script = `for rank in $(seq 16); do "$@" & done; while sleep 0.2; do "$@" & done`
	run := tracetest.StartRecording(t, slices.Concat([]string{"--", "sh", "-c", script, "sh"}, c.Argv())...)
	run.Suspend(t) // so that the ranks' loads are pending together
	for range 16 {
		run.WaitForPause(t, testbed.PointReady)
	}
	run.Resume(t)
	tracetest.WaitUntil(t, "the bystander has probes", func() bool { return c.hasProbes(bystander.PID) })
	tracetest.WaitUntil(t, "the bystander has no probes", func() bool { return !c.hasProbes(bystander.PID) })
}

// The ranks copy before, during and after the replacement of their shared links.
func TestRanksReplaceSharedLinksWithoutMiscounting(t *testing.T) {
	const rankCount = 4
	// The sleep represents a runtime's initialization, so that the result does not depend on the latency of the hold.
	steps := slices.Concat([]string{"load", "sleep:300"}, slices.Repeat([]string{"copy:3", "sleep:2"}, 1000), []string{"pause:done", "copy:3"})
	c := newCopier(t, steps...)
	bystander := testbed.StartCommand(t, exec.Command(c.Path, c.libraryPath, "load", "pause:ready"))
	bystander.WaitForPause(t, testbed.PointReady)
	run := launchRanks(t, c.Workload, rankCount)
	for range rankCount {
		run.WaitForPause(t, testbed.PointDone)
	}
	tracetest.WaitUntil(t, "the bystander has no probes", func() bool { return !c.hasProbes(bystander.PID) })
	run.FinishRecording(t).RequireCalls(t, c.ReadCalls(t))
}
