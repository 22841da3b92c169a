package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/guest"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// Modes of the simulator.
const (
	sharedTimestampsEnv = "SIMGPU_SHARED_TIMESTAMPS=1"
	vramSignalsEnv      = "SIMGPU_VRAM_SIGNALS=1"
)

// newSignalsWorkload configures testdata/signals.c to run steps. Each signal is pending for duration.
func newSignalsWorkload(t testing.TB, duration time.Duration, steps ...string) *testbed.Workload {
	t.Helper()
	testbed.RequireRoot(t)
	release := testbed.RequireReleases(t)[0]
	library := testbed.Compile(t, "libinstant-hsa.so", "gcc", "testdata/instant_hsa.c", "-O2", "-shared", "-fPIC", "-fstack-protector-all")
	program := release.Build(t, "testdata/signals.c", getSupportIncludeFlag(), library)
	return release.NewProgram(t, program, testbed.WithArgs(fmt.Sprint(duration.Milliseconds())), testbed.WithArgs(steps...), testbed.WithEnv("LD_PRELOAD="))
}

// runNextCopy resumes process, which runs testdata/signals.c, and waits until its next copy is complete.
func runNextCopy(t testing.TB, process *testbed.Process) {
	t.Helper()
	process.Resume(t)
	process.WaitForPause(t, pointCompleted)
}

// assertTimings compares the timings of the copies in r, in the order of their sizes, with expected.
func assertTimings(t *testing.T, r *tracetest.Recording, expected ...event.Timing) {
	t.Helper()
	copies := r.Copies()
	slices.SortFunc(copies, func(a, b event.Call) int { return int(a.Bytes.Value) - int(b.Bytes.Value) })
	var timings []event.Timing
	for _, call := range copies {
		timings = append(timings, call.Transfer.Timing)
	}
	if !slices.Equal(timings, expected) {
		t.Errorf("got the timings %q, expected %q; got the notices %v", timings, expected, r.Notices)
	}
}

func hasOpenMemoryFile(t testing.TB, tracerPID, targetPID int) bool {
	t.Helper()
	files, err := testbed.Must(procfs.NewProc(tracerPID)).FileDescriptorTargets()
	testbed.RequireNoError(t, err)
	return slices.Contains(files, fmt.Sprintf("/proc/%d/mem", targetPID))
}

// TestSignalsArePolledOnlyInHostMemory makes a copy that no call waits for, so that only a read of its signal can time
// it. The simulator's VRAM is readable, so a read would succeed.
func TestSignalsArePolledOnlyInHostMemory(t *testing.T) {
	for _, inVRAM := range []bool{false, true} {
		t.Run(fmt.Sprint("VRAM=", inVRAM), func(t *testing.T) {
			s := newPinnedCopyScript()
			s.addCopy("", "")
			options, expected, noticeCount := []testbed.Option{testbed.PauseAt(testbed.PointReady, testbed.PointDone)}, event.UpperBound, 0
			if inVRAM {
				options, expected, noticeCount = append(options, testbed.WithEnv(vramSignalsEnv)), event.TimingUnknown, 1
			}
			w := testbed.NewestRelease(t).NewScriptWorkload(t, &s.Script, options...)
			process := startUntilReady(t, w)
			run := tracetest.AttachToWorkload(t, w, process.PID, "-F", "0")
			process.Resume(t)
			process.WaitForPause(t, testbed.PointDone)
			if inVRAM {
				run.WaitForStderr(t, "may be VRAM")
				waitForCopies(t, run, 1)
			} else {
				tracetest.WaitUntil(t, "roctap opens /proc/PID/mem", func() bool { return hasOpenMemoryFile(t, run.PID, process.PID) })
				waitForTimedCopies(t, run, 1)
			}
			r := run.StopRecording(t)
			process.Wait(t)
			assertTimings(t, r, expected)
			if len(r.FindNotices("may be VRAM")) != noticeCount {
				t.Errorf("got the notices %v, expected %d about VRAM", r.Notices, noticeCount)
			}
		})
	}
}

// testSignalsInTTMBuffers runs in a guest, whose display has real TTM buffers.
func testSignalsInTTMBuffers(t *testing.T) {
	w := newSignalsWorkload(t, 500*time.Millisecond, "write-only", "ttm-system", "ttm-vram")
	guest.LoadDRMModules(t)
	process := startUntilReady(t, w)
	run := tracetest.AttachToWorkload(t, w, process.PID, "-F", "0")
	for timedCopyCount := 1; timedCopyCount <= 2; timedCopyCount++ {
		runNextCopy(t, process)
		waitForTimedCopies(t, run, timedCopyCount)
	}
	runNextCopy(t, process)
	waitForCopies(t, run, 3)
	process.Wait(t)
	r := run.FinishRecording(t)
	assertTimings(t, r, event.UpperBound, event.UpperBound, event.TimingUnknown)
	if len(r.FindNotices("has signals")) != 1 || len(r.FindNotices("has signals in VRAM")) != 1 {
		t.Errorf("got the notices %v, expected one about VRAM", r.Notices)
	}
}

func TestBlockedSignalReadStopsPollingOfOneProcess(t *testing.T) {
	const duration = 150 * time.Millisecond
	w := newSignalsWorkload(t, duration, "fuse", "write-only")
	blockedProcess := startUntilReady(t, w)
	otherProcess := startUntilReady(t, newSignalsWorkload(t, duration, "write-only", "write-only", "write-only"))
	run := tracetest.AttachToWorkload(t, w, blockedProcess.PID, "-F", "0", "-p", strconv.Itoa(otherProcess.PID))
	blockedProcess.Resume(t)
	run.WaitForStderr(t, "no longer polled")
	blockedProcess.WaitForPause(t, testbed.PointDone)
	for timedCopyCount := 1; timedCopyCount <= 2; timedCopyCount++ { // while the read is blocked
		runNextCopy(t, otherProcess)
		waitForTimedCopies(t, run, timedCopyCount)
	}
	runNextCopy(t, blockedProcess) // which first ends the read
	runNextCopy(t, otherProcess)   // its transfer time shows that a poll has followed that copy
	waitForTimedCopies(t, run, 3)
	otherProcess.Wait(t)
	blockedProcess.Wait(t)
	r := run.FinishRecording(t)
	for _, call := range r.Copies() {
		if isBlocked := r.Process(call.Thread).PID == blockedProcess.PID; (call.Transfer.Timing == event.TimingUnknown) != isBlocked {
			t.Errorf("copy %d has the transfer %+v; its process was blocked: %t; expected an unknown timing only if blocked", call.Bytes.Value, call.Transfer, isBlocked)
		}
	}
	if len(r.Copies()) != 5 || len(r.FindNotices("no longer polled")) != 1 {
		t.Errorf("got %d copies and the notices %v, expected 5 and one notice", len(r.Copies()), r.Notices)
	}
}

func TestSubstitutedSignalsYieldValidTimes(t *testing.T) {
	release := testbed.NewestRelease(t)
	profiler := testbed.Compile(t, "libsubstitute.so", "gcc", "testdata/substitute_signals.c", "-O2", "-shared", "-fPIC",
		"-D_GNU_SOURCE", "-fno-optimize-sibling-calls", "-isystem", filepath.Join(release.LibDir, "..", "include"))
	for name, env := range map[string][]string{
		"plain": nil, "reused": {"REUSE_SIGNALS=1"}, "reused at ROCm 10.3 offsets": {"REUSE_SIGNALS=1", sharedTimestampsEnv},
	} {
		t.Run(name, func(t *testing.T) {
			s := newPinnedCopyScript()
			for range 40 {
				s.addCopy("hipMemcpyWithStream", "")
				s.addCopy("", "")
				s.addCopy("", "")
				s.Sleep(10 * time.Millisecond)
				s.WaitStream(s.stream)
			}
			w := release.NewScriptWorkload(t, &s.Script, testbed.WithDelay(time.Millisecond), testbed.WithEnv(env...), testbed.PauseAt(testbed.PointReady, testbed.PointDone))
			w.Env = append(w.Env, w.Env[slices.IndexFunc(w.Env, func(v string) bool { return strings.HasPrefix(v, "LD_PRELOAD=") })]+":"+profiler)
			r := traceTransfers(t, w, testbed.PointReady)
			if checkedCount := r.assertCompletions(t); checkedCount != len(r.copies) {
				t.Errorf("%d of %d copies have a transfer time, expected all", checkedCount, len(r.copies))
			}
			measuredCopies := slices.DeleteFunc(r.copies, func(p tracetest.CallPair) bool { return p.Recorded.Transfer.Timing != event.Measured })
			if ratios := r.computeDurationRatios(t, measuredCopies); len(ratios) > 0 && ratios[0] < 0.99 || len(ratios) == 0 && env == nil {
				t.Errorf("ratios of measured to actual duration are %.2f, expected at least 0.99", ratios)
			}
		})
	}
}

// BenchmarkMmapLatency reports the latency of mmap and munmap while roctap polls a signal through /proc/PID/mem at its
// highest rate, divided by the untraced latency. The two phases alternate in one process. The signal's mapping is not a
// driver's, so the reads take mmap_lock but no buffer's reservation lock.
func BenchmarkMmapLatency(b *testing.B) {
	const roundCount = 3
	var untracedLatencies, polledLatencies [3]float64
	for b.Loop() {
		w := newSignalsWorkload(b, 5*time.Millisecond, slices.Repeat([]string{"mmap"}, 2*roundCount)...)
		process := w.Start(b)
		process.WaitForPause(b, testbed.PointReady)
		for range roundCount {
			process.Resume(b)
			process.WaitForPause(b, testbed.PointReady)
			run := tracetest.AttachToWorkload(b, w, process.PID, "-F", "0")
			process.Resume(b)
			process.WaitForPause(b, testbed.PointReady)
			if !hasOpenMemoryFile(b, run.PID, process.PID) {
				b.Fatal("roctap has not polled through /proc/PID/mem")
			}
			run.StopRecording(b)
		}
		for i, line := range strings.Split(process.Wait(b), "latency ")[1:] {
			for column, field := range strings.Fields(line)[:len(polledLatencies)] {
				[]*[3]float64{&untracedLatencies, &polledLatencies}[i%2][column] += testbed.Must(strconv.ParseFloat(field, 64))
			}
		}
	}
	for i, statistic := range []string{"mean", "p50", "p99.9"} {
		b.ReportMetric(polledLatencies[i]/untracedLatencies[i], statistic+"-polled/untraced")
	}
}
