package e2e

import (
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

func TestLateProbeNoticeBeforeDriverIsOpened(t *testing.T) {
	testbed.ForEachRuntime(t, func(t *testing.T, release testbed.Release) {
		program := release.Build(t, "testdata/first_call.c", "-rdynamic")
		for args, noticeCount := range map[string]int{
			"hipMemcpy main sleep":        1,
			"hipMemcpy main spin":         1,
			"hipMemcpy thread spin":       1,
			"hipGetDeviceCount main spin": 0, // this function is not traced
		} {
			t.Run(args, func(t *testing.T) {
				w := release.NewProgram(t, program, testbed.WithArgs(release.HIP), testbed.WithArgs(strings.Fields(args)...))
				process := startUntilReady(t, w)
				run := tracetest.AttachToWorkload(t, w, process.PID)
				run.Suspend(t)
				process.Resume(t)
				process.WaitForPause(t, "inside")
				run.Resume(t)
				tracetest.WaitForProbe(t, process.PID, release.HIP, "hipMemcpy")
				if noticeCount > 0 {
					run.WaitForStderr(t, "before its probes were live")
				}
				if r := run.StopRecording(t); len(r.Notices) != noticeCount {
					t.Errorf("got the notices %+v, expected %d", r.Notices, noticeCount)
				}
				process.Wait(t)
			})
		}
	})
}

func TestLateProbeNoticeForEachProcessSystemWide(t *testing.T) {
	if !ensureIsolated(t) {
		return
	}
	c := newCopier(t, "pause:ready", "fork:3", "load", "driver:"+filepath.Join(testbed.TempDir(t), "kfd"), "copy:1", "pause:done")
	process := c.start(t)
	run := tracetest.StartRecording(t, "-a")
	run.Suspend(t)
	process.Resume(t)
	for range 3 {
		process.WaitForPause(t, testbed.PointDone)
	}
	run.Resume(t)
	for range 3 {
		run.WaitForStderr(t, "before its probes were live")
	}
}

func TestLaunchedGPUUserWithoutTracedLibraryGetsNotice(t *testing.T) {
	c := newCopier(t, "sleep:200", "map:"+filepath.Join(testbed.TempDir(t), "kfd"), "pause:done")
	tracetest.LaunchWorkload(t, c.Workload).WaitForStderr(t, "uses a GPU without")
}

func TestGPUUserWithoutTracedLibraryGetsNotice(t *testing.T) {
	driverPath := filepath.Join(testbed.TempDir(t), "kfd")
	staticUser := newCopier(t, "map:"+driverPath, "pause:ready").start(t)
	monitor := newCopier(t, "driver:"+driverPath, "pause:ready").start(t)
	_, run := newCopier(t, "load", "map:"+driverPath, "pause:ready").startAndAttach(t, "-p", strconv.Itoa(staticUser.PID), "-p", strconv.Itoa(monitor.PID))
	notices := run.StopRecording(t).Notices
	if len(notices) != 1 || !notices[0].IsGap() || !strings.Contains(notices[0].Text, strconv.Itoa(staticUser.PID)+" (copier) uses a GPU without") {
		t.Errorf("the notices are %+v, expected one gap, for process %d", notices, staticUser.PID)
	}
}
