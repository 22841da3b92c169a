package e2e

import (
	"encoding/binary"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/roctap/roctap/internal/report"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/guest"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

func runJSONReport(t testing.TB, args ...string) *report.Result {
	t.Helper()
	run := tracetest.Start(t, append([]string{"report", "--json"}, args...)...).Wait(t)
	var result report.Result
	if err := json.Unmarshal([]byte(run.Stdout), &result); err != nil || run.ExitStatus != 0 {
		t.Fatalf("report --json ended with %v and the parse error %v, expected status 0 and none", run, err)
	}
	return &result
}

// recordSteps records w from PointReady to PointDone, so that ROCm's initialization is excluded from the shares of time.
// It returns the path of the database.
func recordSteps(t *testing.T, w *testbed.Workload) (database string) {
	t.Helper()
	process := startUntilReady(t, w)
	run := tracetest.AttachToWorkload(t, w, process.PID, "--interval", "10ms", "-F", "0")
	process.Resume(t)
	process.WaitForPause(t, testbed.PointDone)
	recording := run.StopRecording(t)
	process.Wait(t)
	return recording.Prefix + ".db"
}

func assertFindings(t *testing.T, database string, expected ...string) *report.Result {
	t.Helper()
	result := runJSONReport(t, database)
	var actual []string
	for _, f := range result.Findings {
		t.Logf("%s: %.1f%%", f.Kind, 100*f.Share)
		// The test does not control the host's CPU frequencies.
		if f.Kind != "slow-cpu" || guest.IsGuest() {
			actual = append(actual, f.Kind)
		}
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("the findings are %q, expected %q\n%s", actual, expected, tracetest.Start(t, "report", database).Wait(t).Stdout)
	}
	return result
}

// scriptFixture is a script with a stream and preallocated buffers.
type scriptFixture struct {
	*testbed.Script
	stream                                 testbed.Stream
	device, pinned, pinnedResult, pageable testbed.Buffer
}

func (fixture scriptFixture) copyAndWait(dst, src testbed.Buffer, bytes int) {
	fixture.Copy(testbed.Copy{Dst: dst, Src: src, Bytes: bytes, Stream: fixture.stream})
	fixture.WaitStream(fixture.stream)
}

const fixtureBufferBytes = 32 << 20

func newFixtureWorkload(t *testing.T, sysroot *testbed.Sysroot, stepCount int, addStep func(scriptFixture)) *testbed.Workload {
	t.Helper()
	s := &testbed.Script{}
	fixture := scriptFixture{
		s, s.NewStream(0), s.Alloc(testbed.Device, 0, fixtureBufferBytes), s.Alloc(testbed.Pinned, 0, fixtureBufferBytes),
		s.Alloc(testbed.Pinned, 0, fixtureBufferBytes), s.Alloc(testbed.Pageable, 0, fixtureBufferBytes),
	}
	fixture.Fill(fixture.device, 8, fixture.stream) // the runtime loads its kernels at their first use
	fixture.WaitDevice()
	s.MarkReady()
	s.Repeat(stepCount, func() { addStep(fixture) })
	s.WaitDevice()
	return testbed.NewestRelease(t).NewScriptWorkload(t, s, testbed.WithSysroot(sysroot), testbed.WithBandwidth(4000), testbed.WithoutLogs(), testbed.PauseAt(testbed.PointReady, testbed.PointDone))
}

func addHealthyStep(fixture scriptFixture) {
	fixture.Copy(testbed.Copy{Dst: fixture.device, Src: fixture.pinned, Bytes: 1 << 20, Stream: fixture.stream})
	fixture.Fill(fixture.device, fixtureBufferBytes, fixture.stream)
	fixture.copyAndWait(fixture.pinnedResult, fixture.device, 1<<20)
}

func TestFindingsForCopyPatterns(t *testing.T) {
	testbed.RequireRoot(t)
	for name, c := range map[string]struct {
		stepCount int
		addStep   func(scriptFixture)
		expected  []string
	}{
		"healthy": {10, addHealthyStep, nil},
		"tiny copies": {10_000, func(fixture scriptFixture) {
			fixture.Copy(testbed.Copy{Dst: fixture.device, Src: fixture.pinned, Bytes: 8, Stream: fixture.stream})
		}, []string{"tiny-copies"}},
		"tiny copies behind long work": {10, func(fixture scriptFixture) {
			fixture.LaunchKernel(testbed.Launch{Kernel: testbed.KernelAttention, Duration: 30 * time.Millisecond})
			fixture.Copy(testbed.Copy{Function: "hipMemcpy", Dst: fixture.pageable, Src: fixture.device, Bytes: 8})
		}, nil},
		"pageable": {20, func(fixture scriptFixture) { fixture.copyAndWait(fixture.pageable, fixture.device, fixtureBufferBytes) }, []string{"pageable-async"}},
		"pinned":   {20, func(fixture scriptFixture) { fixture.copyAndWait(fixture.pinned, fixture.device, fixtureBufferBytes) }, nil},
		"round trips": {10, func(fixture scriptFixture) {
			fixture.copyAndWait(fixture.pinned, fixture.device, fixtureBufferBytes)
			fixture.copyAndWait(fixture.device, fixture.pinned, fixtureBufferBytes)
		}, []string{"round-trips"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newFixtureWorkload(t, testbed.NewSysroot(t, testbed.Machine{GPUs: 2}), c.stepCount, c.addStep)
			result := assertFindings(t, recordSteps(t, w), c.expected...)
			if name == "pinned" && result.Verdict.Kind == report.WaitingForGPU {
				t.Errorf("the verdict is %v, expected one other than waiting for the GPU, since the workload only copies", result.Verdict)
			}
			for _, f := range result.Findings {
				if f.Kind != "slow-cpu" && !strings.Contains(f.Location, "script.c:") {
					t.Errorf("finding %s is at %q, expected a line of script.c", f.Kind, f.Location)
				}
			}
			if name == "tiny copies behind long work" && (result.Total.Cost > result.Total.Blocked/5 || result.Verdict.Kind == report.CopyBound) {
				t.Errorf("the copy cost is %v of %v blocked, with the verdict %v, expected at most a fifth and not copy-bound", result.Total.Cost, result.Total.Blocked, result.Verdict)
			}
		})
	}
}

func TestFindingsForSlowGPUs(t *testing.T) {
	testbed.RequireRoot(t)
	for expected, powerThrottle := range map[string]uint64{"gpu-slow": 0, "gpu-throttled": 1} {
		t.Run(expected, func(t *testing.T) {
			sysroot := testbed.NewSysroot(t, testbed.Machine{GPUs: 2})
			metrics := testbed.InitialMetrics(0)
			metrics.MHz, metrics.Watts = 1100, 295
			sysroot.SetMetrics(t, 0, metrics)
			path := filepath.Join(sysroot.DeviceDir(0), "gpu_metrics")
			metricsTable, err := os.ReadFile(path)
			testbed.RequireNoError(t, err)
			const independentThrottleStatusOffset = 112 // in revision 1.3
			binary.LittleEndian.PutUint64(metricsTable[independentThrottleStatusOffset:], powerThrottle)
			testbed.RequireNoError(t, os.WriteFile(path, metricsTable, 0o644))
			workload := newFixtureWorkload(t, sysroot, 10, func(fixture scriptFixture) {
				fixture.LaunchKernel(testbed.Launch{Kernel: testbed.KernelAttention, Duration: 30 * time.Millisecond})
			})
			assertFindings(t, recordSteps(t, workload), expected)
		})
	}
}

func TestFindingsForCappedCPU(t *testing.T) {
	if !guest.IsGuest() {
		testbed.PopulateCache(t)
		testbed.BuildRoctap(t)
		kernels := guest.RequireKernels(t)
		kernels[len(kernels)-1].Run(t, "^"+t.Name()+"$")
		return
	}
	// Both recordings use one workload, since ROCm initializes slowly in a guest.
	s := &testbed.Script{}
	device, host, stream := s.Alloc(testbed.Device, 0, 8<<10), s.Alloc(testbed.Pinned, 0, 8<<10), s.NewStream(0)
	for _, stage := range []struct {
		point     testbed.PausePoint
		copyCount int
	}{{"fast", 300}, {"capped", 3000}} {
		s.Pause(stage.point)
		s.Repeat(stage.copyCount, func() { s.Copy(testbed.Copy{Dst: device, Src: host, Stream: stream}) })
		s.WaitDevice()
	}
	s.Pause("end")
	w := testbed.NewestRelease(t).NewScriptWorkload(t, s, testbed.WithoutLogs())
	process := w.Start(t)
	process.WaitForPause(t, "fast")
	recordUntil := func(endPoint testbed.PausePoint) string {
		run := tracetest.AttachToWorkload(t, w, process.PID, "-F", "0")
		process.Resume(t)
		process.WaitForPause(t, endPoint)
		return run.StopRecording(t).Prefix + ".db"
	}
	assertFindings(t, recordUntil("capped"))
	guest.SetMaxFrequency(t, 0, guest.SlowMHz)
	guest.SetMaxFrequency(t, 1, guest.SlowMHz)
	result := assertFindings(t, recordUntil("end"), "slow-cpu")
	if len(result.Findings) == 1 && !strings.Contains(result.Findings[0].Evidence, "capped at 1000 MHz") {
		t.Errorf("the evidence is %q, expected a cap of 1000 MHz", result.Findings[0].Evidence)
	}
}

func TestTopShowsLiveCopies(t *testing.T) {
	testbed.RequireRoot(t)
	w := newFixtureWorkload(t, testbed.NewSysroot(t, testbed.Machine{GPUs: 2}), 7, addHealthyStep)
	process := startUntilReady(t, w)
	run := tracetest.Start(t, "top", "-r", "100ms", "--sysroot", w.Sysroot.Dir, "-p", strconv.Itoa(process.PID))
	run.WaitForTracing(t)
	process.Resume(t)
	run.WaitForStdout(t, "14 copies, 14 MiB")
	run.WaitForStdout(t, strconv.Itoa(process.PID)+"  script")
	run.WaitForStdout(t, "TOP KERNEL")
	run.WaitForStdout(t, "off-CPU  pause_at")
	run.Signal(t, syscall.SIGINT)
	if result := run.Wait(t); result.ExitStatus != 0 || strings.Contains(result.Stdout, "\x1b") || !strings.Contains(result.Stdout, "CALL SITE") {
		t.Errorf("top ended with %v, expected status 0 and a summary without escape sequences", result)
	}
}
