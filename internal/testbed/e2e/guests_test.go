package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/guest"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

func newGuestBuild() stubBuild { return stubBuild{"g++", "-O2 -fstack-protector-strong"} }

func TestOnDebianKernels(t *testing.T) {
	if !guest.IsGuest() {
		testbed.PopulateCache(t)
		testbed.BuildRoctap(t)
		newStubWorkload(t, newGuestBuild())
		newSignalsWorkload(t, 0)
		guest.Run(t, "^TestOnDebianKernels$")
		return
	}
	t.Run("cgroup", testCgroup)
	t.Run("frequencies", testFrequencies)
	t.Run("cpus", testCPUFlag)
	t.Run("signals", testSignalsInTTMBuffers)
	t.Run("dump", testDumpOfCgroup)
	t.Run("copies", testCopiesInGuest)
}

// testCopiesInGuest runs one workload at a time with a long poll interval, or the simulator would saturate the guest's CPUs.
// The oldest and the newest release cover both ways to read a signal.
func testCopiesInGuest(t *testing.T) {
	releases := testbed.RequireReleases(t)
	for _, release := range []testbed.Release{releases[0], releases[len(releases)-1]} {
		t.Run(release.Name, func(t *testing.T) {
			w := release.NewWorkload(t, "everycall", testbed.WithPollInterval(5*time.Millisecond))
			r := recordFromReady(t, w)
			for _, pair := range r.RequireCalls(t, w.ReadCalls(t)) {
				if stack := r.FunctionNames(pair.Recorded.Stack); !slices.Contains(stack, "main") {
					t.Errorf("%s has the stack %q, expected one with main", pair.Expected.Function, stack)
				}
			}
			if len(r.Samples) == 0 {
				t.Error("got 0 CPU samples, expected at least 1")
			}
			if notices := r.FindNotices("no wall-clock samples"); len(notices) > 0 {
				t.Errorf("got the notices %+v, expected none about wall-clock samples", notices)
			}
		})
	}
}

func testCgroup(t *testing.T) {
	jobCgroup := "/sys/fs/cgroup/job"
	stepCgroup := filepath.Join(jobCgroup, "step")
	testbed.RequireNoError(t, os.MkdirAll(stepCgroup, 0o755))
	joinCgroup := func(cgroup string, pid int) {
		testbed.RequireNoError(t, os.WriteFile(filepath.Join(cgroup, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0))
	}
	newWorkload := func() *testbed.Workload {
		return newStubWorkload(t, newGuestBuild(), testbed.PauseAt(testbed.PointReady))
	}
	existingWorkload, movedWorkload, startedWorkload, outsideWorkload := newWorkload(), newWorkload(), newWorkload(), newWorkload()

	processes := []*testbed.Process{startUntilReady(t, existingWorkload), startUntilReady(t, movedWorkload)}
	outsideProcess := startUntilReady(t, outsideWorkload)
	joinCgroup(jobCgroup, processes[0].PID)
	run := tracetest.StartRecording(t, "--cgroup", "/job")
	joinCgroup(stepCgroup, processes[1].PID)
	shell := testbed.StartCommand(t, newShellCommand(`echo $$ > `+stepCgroup+`/cgroup.procs && exec "$@"`, startedWorkload.Argv()...))
	shell.WaitForPause(t, testbed.PointReady)
	processes = append(processes, shell)

	for _, process := range processes {
		tracetest.WaitForProbe(t, process.PID, buildStubLibrary(t, newGuestBuild()), "hipMemPrefetchBatchAsync")
	}
	outsideProcess.Wait(t)
	for _, process := range processes {
		process.Wait(t)
	}
	run.FinishRecording(t).RequireCalls(t, slices.Concat(existingWorkload.ReadCalls(t), movedWorkload.ReadCalls(t), startedWorkload.ReadCalls(t)))
}

func testFrequencies(t *testing.T) {
	type stage struct {
		changeFrequency func()
		cpu, mhz        int // of the copy that follows
	}
	stages := []stage{
		{func() {}, 1, guest.FastMHz},
		{func() { guest.SetFrequency(t, 1, guest.SlowMHz) }, 1, guest.SlowMHz},
		{func() {}, 0, guest.FastMHz},
		{func() { guest.SetFrequency(t, 0, guest.MediumMHz) }, 0, guest.MediumMHz},
		{func() { guest.SetMaxFrequency(t, 1, guest.MediumMHz) }, 1, guest.SlowMHz},
		{func() { guest.SetFrequency(t, 1, guest.MediumMHz) }, 1, guest.MediumMHz},
	}
	w := newStubWorkload(t, newGuestBuild(), testbed.WithArgs(strconv.Itoa(len(stages))), testbed.PauseAt(testbed.PointReady, testbed.PointDone))
	process := startUntilReady(t, w)
	run := tracetest.AttachToWorkload(t, w, process.PID, "--cpus", "all")
	for i, stage := range stages {
		stage.changeFrequency()
		setCPUAffinity(t, process.PID, stage.cpu)
		process.Resume(t)
		if i+1 < len(stages) {
			process.WaitForPause(t, testbed.PointReady)
		}
	}
	process.WaitForPause(t, testbed.PointDone)
	r := run.StopRecording(t)

	pairs := r.RequireCalls(t, w.ReadCalls(t))
	for i, pair := range pairs {
		stage, got := stages[i*len(stages)/len(pairs)], pair.Recorded.Machine
		if pair.Recorded.IsCopy && (got.CPU != event.Known(uint16(stage.cpu)) || got.CPUMHz != event.Known(uint16(stage.mhz))) {
			t.Errorf("a copy on CPU %d at %d MHz has the machine state %+v, expected that CPU and frequency", stage.cpu, stage.mhz, got)
		}
	}
	for _, expected := range []struct {
		name, source string
		cpu          int
		values       []float64
	}{
		{event.CPUFrequency, event.FrequencyRequested, 0, []float64{guest.FastMHz, guest.MediumMHz}},
		{event.CPUFrequency, event.FrequencyRequested, 1, []float64{guest.FastMHz, guest.SlowMHz, guest.MediumMHz}},
		{event.CPUFrequencyMax, "", 0, []float64{guest.FastMHz}},
		{event.CPUFrequencyMax, "", 1, []float64{guest.FastMHz, guest.MediumMHz}},
		{event.CPUFrequencyMin, "", 1, []float64{guest.SlowMHz}},
	} {
		got := listCounterValues(r, func(c event.Counter) bool {
			return c.Name == expected.name && c.Source == expected.source && c.CPU == event.Known(expected.cpu)
		})
		if !slices.Equal(got, expected.values) {
			t.Errorf("the counter has the values %v, expected %+v", got, expected)
		}
	}
}
