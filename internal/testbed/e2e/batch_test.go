package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// newBatchWorkload builds the file source in testdata, and configures it for two GPUs and the newest release.
func newBatchWorkload(t *testing.T, source string, options ...testbed.Option) *testbed.Workload {
	t.Helper()
	release := testbed.NewestRelease(t)
	sysrootOption := testbed.WithSysroot(testbed.NewSysroot(t, testbed.Machine{GPUs: 2}))
	return release.NewProgram(t, release.Build(t, "testdata/"+source, getSupportIncludeFlag()),
		append(options, sysrootOption, testbed.PauseAt(testbed.PointReady, pointCompleted, testbed.PointDone))...)
}

// newStubBatchWorkload configures testdata/hsa_batch_calls.c to run in mode, with stub HIP and HSA libraries.
func newStubBatchWorkload(t *testing.T, mode string) *testbed.Workload {
	t.Helper()
	hsa := testbed.Compile(t, "libhsa-batch.so", "gcc", "testdata/hsa_batch.c", "-O2", "-shared", "-fPIC")
	return newBatchWorkload(t, "hsa_batch_calls.c", testbed.WithArgs(buildStubLibrary(t, newGuestBuild()), hsa, mode))
}

// assertExactEndpoints checks that every copy has the expected direction and GPUs, and no wrong memory kind.
func (r transferTrace) assertExactEndpoints(t *testing.T) {
	t.Helper()
	isCorrect := func(got event.End, expected testbed.Endpoint) bool {
		return got.GPU.Known == expected.Memory.IsDevice() && (!got.GPU.Known || r.findGPUIndex(got.GPU.Value) == expected.GPU) &&
			(got.Memory != event.Pinned && got.Memory != event.Pageable || string(got.Memory) == string(expected.Memory))
	}
	for _, pair := range r.copies {
		expected, got := pair.Expected, pair.Recorded
		if got.Direction() != event.Direction(expected.Direction()) || !isCorrect(got.Src, expected.Src) || !isCorrect(got.Dst, expected.Dst) {
			t.Fatalf("recorded %+v, expected %+v", got, expected)
		}
	}
}

// assertBlockedOnce checks that the blocked times of each batch call and its elements sum to the call's duration.
func (r transferTrace) assertBlockedOnce(t *testing.T) {
	t.Helper()
	blockedTimes := map[event.CallID]time.Duration{}
	for _, call := range r.Calls {
		blockedTimes[call.ID] += call.Blocked()
		blockedTimes[call.Parent] += call.Blocked()
	}
	for _, call := range r.Calls {
		if remainder := call.End.Sub(call.Start) - blockedTimes[call.ID]; call.Parent == 0 &&
			(remainder < 0 || remainder > time.Duration(call.BatchSize)) {
			t.Errorf("%+v and its children are blocked for %v, expected the call's duration", call, blockedTimes[call.ID])
		}
	}
}

func TestBatchOfMixedElements(t *testing.T) {
	r := traceTransfers(t, newBatchWorkload(t, "batch_calls.c", testbed.WithArgs("mixed"), testbed.WithDelay(time.Millisecond)), testbed.PointReady)
	r.assertExactEndpoints(t)
	r.assertBlockedOnce(t)
	assertProfileMatchesStream(t, r.Recording)
	t.Run("rocpd", func(t *testing.T) { assertValidRocpd(t, r.Recording) })
	if checkedCount := r.assertCompletions(t); checkedCount < 20 {
		t.Errorf("%d of %d completions could be checked, expected at least 20", checkedCount, len(r.copies))
	}
	for _, pair := range r.copies {
		expected, got := pair.Expected, pair.Recorded
		if stack := r.FunctionNames(got.Stack); len(stack) < 2 || stack[0] != expected.Function {
			t.Errorf("copy %+v has the stack %q, expected the batch function and its caller", got, stack)
		}
		if expected.Function != "hipMemcpyBatchAsync" || expected.Direction() == testbed.DtoD {
			continue
		}
		expectedMemory, expectedPath, hostMemory := event.Pinned, event.Engine, got.Src.Memory
		if expected.Direction() == testbed.DtoH {
			hostMemory = got.Dst.Memory
		}
		switch isPageable := expected.Src.Memory == testbed.Pageable || expected.Dst.Memory == testbed.Pageable; {
		case expected.Bytes < 4096 || slices.ContainsFunc(r.Calls, func(call event.Call) bool {
			return call.Outcome == event.Failed && call.Bytes == got.Bytes
		}):
			continue // HIP uses a kernel for small copies and for those that HSA rejects
		case isPageable && expected.Bytes < 1<<20:
			expectedMemory, expectedPath = event.Pageable, event.Staged
		case isPageable:
			expectedMemory = event.Pageable
		}
		if hostMemory != expectedMemory || got.Path != expectedPath || got.Transfer.Timing == event.TimingUnknown {
			t.Errorf("the copy is %+v, expected %s memory, the path %q and a timing", got, expectedMemory, expectedPath)
		}
	}
}

func TestBatchFailureCountsEnqueuedElements(t *testing.T) {
	r := traceTransfers(t, newBatchWorkload(t, "batch_calls.c", testbed.WithArgs("failures")), testbed.PointReady)
	r.assertExactEndpoints(t)
	r.assertBlockedOnce(t)
	if checkedCount := r.assertCompletions(t); len(r.copies) != 8 || checkedCount == 0 {
		t.Errorf("%d copies were recorded and %d completions checked, expected 8 and some", len(r.copies), checkedCount)
	}
}

func TestBatchLengthsUpToLimit(t *testing.T) {
	r := traceTransfers(t, newBatchWorkload(t, "batch_calls.c", testbed.WithArgs("sizes")), testbed.PointReady)
	r.assertExactEndpoints(t)
	r.assertBlockedOnce(t)
	if expected := 1 + 4096 + probe.MaxBatchElements; len(r.copies) != expected {
		t.Errorf("%d copies were recorded, expected %d", len(r.copies), expected)
	}
	if len(r.FindNotices("more than 16384 copies")) != 1 {
		t.Errorf("the notices are %+v, expected one that names the batch limit", r.Notices)
	}
}

func TestOversizedBatchThatFailsIsAGap(t *testing.T) {
	r := traceTransfers(t, newBatchWorkload(t, "batch_calls.c", testbed.WithArgs("oversized")), testbed.PointReady)
	if notices := r.FindNotices("more than 16384 copies"); len(notices) != 1 || !notices[0].IsGap() {
		t.Errorf("expected one gap notice that names the limit, got %+v", r.Notices)
	}
}

func TestHSABatchOperations(t *testing.T) {
	for mode, timedCopyCount := range map[string]int{"direct": 10, "nested": 3} {
		t.Run(mode, func(t *testing.T) {
			r := traceTransfersWithDriver(t, newStubBatchWorkload(t, mode), testbed.PointReady, func(run *tracetest.Run, process *testbed.Process) {
				process.Resume(t)
				process.WaitForPause(t, pointCompleted)
				waitForTimedCopies(t, run, timedCopyCount)
				process.Resume(t)
			})
			r.assertExactEndpoints(t)
			r.assertBlockedOnce(t)
			const transferTime = 20 * time.Millisecond // TRANSFER_US
			for _, pair := range r.copies {
				got := pair.Recorded
				if mode == "nested" && got.Direction() == event.DeviceToDevice {
					if got.Path != event.NoHSACopy || got.Transfer.Timing != event.TimingUnknown {
						t.Errorf("the copy is %+v, expected the path NoHSACopy and no timing", got)
					}
				} else if got.Path != event.Engine || got.Transfer.Timing != event.UpperBound ||
					got.Transfer.End < event.Time(pair.Expected.End).Add(transferTime) {
					t.Errorf("the copy is %+v, expected the engine path and an upper bound of at least %v", got, transferTime)
				}
			}
			if hasNotice := len(r.FindNotices("unknown version or type")) == 1; hasNotice != (mode == "direct") {
				t.Errorf("the notices are %+v, expected one about an unknown version only for a direct call", r.Notices)
			}
		})
	}
}

func TestBatchFloodCountsLostElements(t *testing.T) {
	w := newStubBatchWorkload(t, "flood")
	process := startUntilReady(t, w)
	run := tracetest.AttachToWorkload(t, w, process.PID, "-F", "0")
	run.Signal(t, syscall.SIGSTOP)
	process.Resume(t)
	process.WaitForPause(t, testbed.PointDone)
	run.Signal(t, syscall.SIGCONT)
	r := run.StopRecording(t)
	process.Wait(t)

	var issuedBytes, accountedBytes uint64
	for _, batch := range w.ReadCalls(t) {
		issuedBytes += batch.Bytes
	}
	copies, lostCount := r.Copies(), r.CountLosses(event.LostCopies)
	for _, call := range copies {
		accountedBytes += call.Bytes.Value
	}
	for _, loss := range r.Losses {
		accountedBytes += loss.Bytes
	}
	const elementBytes = 3
	if lostCount == 0 || uint64(len(copies))+lostCount != issuedBytes/elementBytes || accountedBytes != issuedBytes {
		t.Errorf("%d copies were recorded and %d lost, of %d bytes; expected some lost, of %d bytes", len(copies), lostCount, accountedBytes, issuedBytes)
	}
}

func TestFileCopies(t *testing.T) {
	w := newBatchWorkload(t, "batch_calls.c", testbed.WithArgs("files"))
	process := startUntilReady(t, w)
	run := tracetest.AttachToWorkload(t, w, process.PID, "-F", "0")
	process.Wait(t)
	r := transferTrace{Recording: run.FinishRecording(t), workload: w}
	for _, pair := range r.RequireCalls(t, w.ReadCalls(t)) {
		if got := pair.Recorded; got.IsCopy {
			r.copies = append(r.copies, pair)
			if got.Path != event.Storage || got.Transfer != (event.Transfer{Start: got.Start, End: got.End, Timing: event.UpperBound}) {
				t.Errorf("the copy is %+v, expected the path %q, and the call as the bound", got, event.Storage)
			}
		}
	}
	r.assertExactEndpoints(t)
	assertProfileMatchesStream(t, r.Recording)
	t.Run("rocpd", func(t *testing.T) { assertValidRocpd(t, r.Recording) })

	report := runTool(t, tracetest.NewCommand(t, "report", run.Prefix+".db"))
	for _, expected := range []string{"FtoD", "DtoF", "size unknown"} {
		if !strings.Contains(report, expected) {
			t.Errorf("the report does not contain %q:\n%s", expected, report)
		}
	}
}
