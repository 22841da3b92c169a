package e2e

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/guest"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

var measuresStopTime = flag.Bool("time-stop", false, "also measure the time to detach from eight processes in the guests, which takes minutes on Linux 6.1")

func TestSafetyOnOlderKernels(t *testing.T) {
	newCopier(t)
	newSignalsWorkload(t, 0)
	testbed.BuildRoctap(t)
	testPattern := "TargetInContainer|OverlayCopyUpIsReported|TargetWithExitedMainThread|MinimalCapabilities"
	if *measuresStopTime {
		testPattern += "|StopDetachesFromEightProcesses"
	}
	guest.Run(t, "^Test("+testPattern+")$")
}

func TestTargetInContainer(t *testing.T) {
	c := newCopier(t)
	const containerScript = `cd "$0" && mkdir base base/usr root && ln -s usr/lib usr/lib64 base &&
		mount -t overlay -o "ro,lowerdir=$1:base" image root && mount -o bind,ro /usr root/usr &&
		exec unshare --user --map-root-user --pid --mount --fork --root root /copier /libamdhip64.so load pause:ready copy:7`
	process := testbed.StartCommand(t, exec.Command("unshare", "--mount", "sh", "-c", containerScript, testbed.TempDir(t), filepath.Dir(c.libraryPath)))
	process.WaitForPause(t, testbed.PointReady)
	pid := listChildPIDs(process.PID)[0]
	run := tracetest.AttachToWorkload(t, c.Workload, pid)
	process.Wait(t)
	r := run.FinishRecording(t)

	if len(r.Copies()) != 7 {
		t.Fatalf("got %d copies, expected 7: %v", len(r.Copies()), r.Result)
	}
	if got := r.Process(r.Copies()[0].Thread); got.PID != pid || got.InnerPID != 1 {
		t.Errorf("the process is %+v, expected the PID %d and the inner PID 1", got, pid)
	}
	if callerFrame := r.Frames(r.Copies()[0].Stack)[1]; callerFrame.Module.Path != "/copier" && !strings.HasSuffix(callerFrame.Module.Path, "/root/copier") || callerFrame.Line == 0 {
		t.Errorf("the caller is %+v, expected a frame of copier with a line number", callerFrame)
	}
}

func TestTracerInContainer(t *testing.T) {
	c := newCopier(t, "load", "pause:ready", "copy:7")
	process := c.start(t)
	root := testbed.TempDir(t)
	testbed.RunCommand(t, "cp", testbed.BuildRoctap(t), root)
	const containerScript = `cd "$0" && mkdir proc sys && mount -t proc proc proc && mount -o rbind /sys sys &&
		exec chroot . /roctap record -o /run -p "$1"`
	run := tracetest.StartCommand(t, exec.Command("unshare", "--mount", "--uts", "--ipc", "--net", "sh", "-c", containerScript, root, strconv.Itoa(process.PID)))
	run.Prefix = filepath.Join(root, "run")
	run.WaitForTracing(t)
	process.Wait(t)
	run.FinishRecording(t).RequireCalls(t, c.ReadCalls(t))
}

func TestAttachToUnlinkedLibrary(t *testing.T) {
	for name, script := range map[string]string{"deleted": `rm "$0"`, "replaced": `echo junk >"$0.new" && mv "$0.new" "$0"`} {
		t.Run(name, func(t *testing.T) {
			c := newCopier(t, "load", "pause:ready", "copy:7")
			process := c.start(t)
			testbed.RunCommand(t, "sh", "-c", script, c.libraryPath)
			run := tracetest.AttachToWorkload(t, c.Workload, process.PID)
			process.Wait(t)
			run.FinishRecording(t).RequireCalls(t, c.ReadCalls(t))
		})
	}
}

func TestOverlayCopyUpIsReported(t *testing.T) {
	c := newCopier(t)
	dir := testbed.TempDir(t)
	const containerScript = `mount -t tmpfs layers "$0" && cd "$0" && mkdir upper work root &&
		mount -t overlay -o "lowerdir=$1,upperdir=upper,workdir=work" image root &&
		exec root/copier root/libamdhip64.so load pause:ready copy:7`
	process := testbed.StartCommand(t, exec.Command("unshare", "--mount", "sh", "-c", containerScript, dir, filepath.Dir(c.libraryPath)))
	process.WaitForPause(t, testbed.PointReady)
	testbed.RunCommand(t, "chmod", "700", "/proc/"+strconv.Itoa(process.PID)+"/cwd/root/libamdhip64.so")
	run := tracetest.AttachToWorkload(t, c.Workload, process.PID)
	run.WaitForStderr(t, "overlayfs has copied up")
	process.Wait(t)
	result := run.Wait(t)
	if r := tracetest.LoadRecording(t, run.Prefix); result.ExitStatus != 1 || len(r.Calls) != 0 || len(r.FindNotices("is not traced")) != 1 {
		t.Errorf("got %d calls and the notices %v, expected no call, one notice and status 1: %v", len(r.Calls), r.Notices, result)
	}
}

func TestTargetWithExitedMainThread(t *testing.T) {
	if !ensureIsolated(t) {
		return
	}
	t.Run("before", func(t *testing.T) {
		c := newCopier(t, "load", "orphan", "pause:ready", "copy:7")
		process, run := c.startAndAttach(t)
		process.Wait(t)
		r := run.FinishRecording(t)
		if r.RequireCalls(t, c.ReadCalls(t)); len(r.FindNotices("after its main thread exited")) != 1 {
			t.Errorf("got the notices %v, expected one about the exited main thread", r.Notices)
		}
	})
	t.Run("during", func(t *testing.T) {
		c := newCopier(t, "load", "pause:ready", "copy:2", "orphan", "pause:orphaned", "copy:7")
		process, run := c.startAndAttach(t)
		process.Resume(t)
		process.WaitForPause(t, "orphaned")
		run.WaitForStderr(t, "after its main thread exited")
		process.Wait(t)
		run.FinishRecording(t).RequireCalls(t, c.ReadCalls(t))
	})
}

func TestTargetForksAndExecs(t *testing.T) {
	c := newCopier(t, "load", "pause:ready", "copy:1", "fork:1", "pause:forked", "copy:2", "exec", "load", "pause:done", "copy:3")
	process, run := c.startAndAttach(t)
	for _, point := range []testbed.PausePoint{"forked", testbed.PointDone} {
		// A child inherits breakpoints, so only a new BPF link shows that roctap has attached to it.
		newestLinkID := slices.Max(readFDInfoIDs(t, run.PID, "link_id"))
		process.Resume(t)
		process.WaitForPause(t, point)
		tracetest.WaitUntil(t, "the child has a BPF link", func() bool { return slices.Max(readFDInfoIDs(t, run.PID, "link_id")) > newestLinkID })
		c.waitForProbes(t, listChildPIDs(process.PID)[0])
	}
	process.Wait(t)
	r := run.FinishRecording(t)
	if r.RequireCalls(t, c.ReadCalls(t)); len(r.Processes) != 3 || r.Processes[1].PID != r.Processes[2].PID {
		t.Errorf("expected the parent, and two programs in its child; got %+v", r.Processes)
	}
}

func TestReusedPIDIsNotTraced(t *testing.T) {
	if !ensureIsolated(t) {
		return
	}
	keepAliveProcess := newCopier(t, "pause:ready").start(t)
	c := newCopier(t, "load", "pause:ready", "copy:5")
	firstProcess, run := c.startAndAttach(t, "-p", strconv.Itoa(keepAliveProcess.PID))
	firstProcess.Wait(t)
	expectedCalls := c.ReadCalls(t)

	// A shell sets the next PID and forks immediately. roctap is suspended, so that none of its new threads takes the PID.
	run.Suspend(t)
	untracedShell := c.start(t, "sh", "-c", `echo "$0" >/proc/sys/kernel/ns_last_pid && "$@"; exit`, strconv.Itoa(firstProcess.PID-1))
	run.Resume(t)
	if children := listChildPIDs(untracedShell.PID); !slices.Equal(children, []int{firstProcess.PID}) {
		t.Fatalf("PID %d was not reused: got %v", firstProcess.PID, children)
	}
	untracedShell.Wait(t)
	keepAliveProcess.Wait(t)
	run.FinishRecording(t).RequireCalls(t, expectedCalls)
}

func TestShortLivedProcessIsRecordedOrReported(t *testing.T) {
	// Like a runtime, the program opens the driver and takes time to initialize. If the probes are late, roctap must report it.
	c := newCopier(t, "load", "driver:"+filepath.Join(testbed.TempDir(t), "kfd"), "sleep:25", "copy:5", "sleep:25")
	r := tracetest.LaunchWorkload(t, c.Workload).FinishRecording(t)
	if _, mismatches := r.CompareCalls(c.ReadCalls(t)); mismatches != nil && len(r.FindNotices("missing")) == 0 {
		t.Errorf("got the mismatches %q without a notice of late probes", mismatches)
	}
	t.Logf("%d of 5 copies", len(r.Copies()))
}

// roctap is suspended throughout. The 20 ms sleeps exceed the shortest startup of a runtime, below which it gives no notice.
func TestLateProbeNoticeForForkedChildren(t *testing.T) {
	driverStep := "driver:" + filepath.Join(testbed.TempDir(t), "kfd")
	for name, test := range map[string]struct {
		steps          []string
		expectedNotice string
	}{
		"loads and exits": {[]string{"pause:ready", "fork:1", "load", "sleep:20", "copy:1", "pause:done"}, "ended before it could be inspected"},
		"inherits and exits": {
			[]string{"load", "pause:ready", "fork:1", driverStep, "threads:1", "sleep:20", "copy:1", "pause:done"},
			"missing", // which notice says so depends on whether the kernel shows that an exiting thread has hit a uprobe
		},
		"inherits and starts": {
			[]string{"load", "pause:ready", "fork:1", driverStep, "threads:1", "copy:1", "pause:done"}, "before its probes were live",
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCopier(t, test.steps...)
			process, run := c.startAndAttach(t)
			run.Suspend(t)
			process.Resume(t)
			process.WaitForPause(t, testbed.PointDone)
			if strings.HasSuffix(name, "exits") {
				process.Wait(t)
			}
			run.Resume(t)
			run.WaitForStderr(t, test.expectedNotice)
		})
	}
}

func TestTargetWithManyThreads(t *testing.T) {
	c := newCopier(t, "load", "pause:ready", "threads:1000", "copy:3")
	process, run := c.startAndAttach(t)
	process.Wait(t)
	if pairs := run.FinishRecording(t).RequireCalls(t, c.ReadCalls(t)); len(pairs) != 3000 {
		t.Errorf("got %d copies, expected 3000", len(pairs))
	}
}

func TestTargetWithManyProcesses(t *testing.T) {
	c := newCopier(t, "load", "fork:64", "driver:"+filepath.Join(testbed.TempDir(t), "kfd"), "pause:ready", "copy:10")
	process := c.start(t)
	for range 63 {
		process.WaitForPause(t, testbed.PointReady)
	}
	run := tracetest.AttachToWorkload(t, c.Workload, process.PID)
	process.Wait(t)
	if pairs := run.FinishRecording(t).RequireCalls(t, c.ReadCalls(t)); len(pairs) != 640 {
		t.Errorf("got %d copies, expected 640", len(pairs))
	}
}

func TestAttachToAncestorExcludesTracer(t *testing.T) {
	c := newCopier(t, "load", "pause:ready", "copy:5")
	prefix := newWorldWritablePrefix(t)
	const shellScript = `exec 3<&0; "$@" <&3 & copier=$!; "$ROCTAP" record -o "$0" -p $$ & wait $copier; kill -INT $!; wait $!`
	cmd := exec.Command("sh", append([]string{"-c", shellScript, prefix}, c.Argv()...)...)
	cmd.Env = append(os.Environ(), "ROCTAP="+testbed.BuildRoctap(t))
	run := tracetest.StartCommand(t, cmd)
	run.Prefix = prefix
	run.WaitForTracing(t)
	run.WaitForPause(t, testbed.PointReady)
	r := run.FinishRecording(t)
	r.RequireCalls(t, c.ReadCalls(t))
	for _, process := range r.Processes {
		if process.Name == "roctap" {
			t.Errorf("roctap traced itself: %+v", process)
		}
	}
}
