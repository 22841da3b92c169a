package e2e

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/queues"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// llamaTokenCount is the number of tokens that llama.cpp evaluates at least. It copies each one's logits to the host.
const llamaTokenCount = 30

func TestLlamaCppMatchesHIPLog(t *testing.T) {
	testbed.RequireRoot(t)
	backendDir := testbed.LlamaBackendDir()
	for _, gpuCount := range []int{1, 2} {
		prepareWorkload := func(t *testing.T, options ...testbed.Option) (*testbed.Workload, hipLog) {
			t.Helper()
			log := hipLog{t.TempDir()}
			return testbed.NewLlamaWorkload(t, llamaTokenCount+1, append(options, log.newOption(),
				testbed.WithSysroot(testbed.NewSysroot(t, testbed.Machine{GPUs: gpuCount})))...), log
		}

		t.Run(fmt.Sprintf("%d-GPU launched", gpuCount), func(t *testing.T) {
			w, log := prepareWorkload(t, testbed.WithArgs("--prompt", "hello", "--interactive"))
			run := startWithWrapper(t, []string{"env", "--chdir", backendDir}, w)
			tracetest.WaitUntil(t, "llama.cpp has launched a kernel", func() bool { return len(w.ReadDispatches(t)) > 0 })
			dispatches := waitForLlamaDispatches(t, run, w, w.ReadDispatches(t)[0].PID, 0)
			recording := run.FinishRecording(t)
			newKernelRun(recording, w, dispatches).assertExactCounts(t)
			assertLlamaRecording(t, recording, parseHIPLog(t, log.readText(t)), gpuCount)
		})

		t.Run(fmt.Sprintf("%d-GPU attached", gpuCount), func(t *testing.T) {
			w, log := prepareWorkload(t, testbed.WithArgs("--interactive-first"))
			cmd := w.Command()
			cmd.Dir = backendDir
			cmd.Stderr = createLogFile(t) // the simulator reports each kernel, which would fill a pipe
			process := testbed.StartCommand(t, cmd)
			waitUntilLlamaIsIdle(t, process.PID) // the model is loaded, and no call is made until a line arrives
			logOffset, earlierDispatchCount := len(log.readText(t)), len(w.ReadDispatches(t))
			run := tracetest.AttachToWorkload(t, w, process.PID)
			process.Resume(t)
			dispatches := waitForLlamaDispatches(t, run, w, process.PID, earlierDispatchCount)
			process.Wait(t)
			recording := run.FinishRecording(t)
			newKernelRun(recording, w, dispatches).assertExactCounts(t)
			assertLlamaRecording(t, recording, parseHIPLog(t, log.readText(t)[logOffset:]), gpuCount)
		})
	}
}

// waitForLlamaDispatches waits until w, the process pid, has finished its reply, and run has recorded its dispatches. It returns
// those in the simulator's log after the first earlierDispatchCount.
func waitForLlamaDispatches(t *testing.T, run *tracetest.Run, w *testbed.Workload, pid, earlierDispatchCount int) []testbed.Dispatch {
	t.Helper()
	waitUntilLlamaIsIdle(t, pid)
	dispatches := w.ReadDispatches(t)[earlierDispatchCount:]
	if len(dispatches) < llamaTokenCount {
		t.Fatalf("the simulator logged %d dispatches, expected at least %d", len(dispatches), llamaTokenCount)
	}
	waitForDispatches(t, run, len(dispatches))
	return dispatches
}

// waitUntilLlamaIsIdle waits until the process pid reads its standard input, and its queues are empty. llama.cpp does not wait for
// the evaluation of its last token, and the simulator logs a dispatch only when it completes.
func waitUntilLlamaIsIdle(t *testing.T, pid int) {
	t.Helper()
	tracetest.WaitUntilReadingStdin(t, pid)
	tracetest.WaitUntil(t, "every queue is empty", func() bool {
		snapshots, err := queues.TakeSnapshot(pid, nil)
		return err == nil && !slices.ContainsFunc(snapshots, func(snapshot queues.QueueSnapshot) bool { return snapshot.Depth > 0 })
	})
}

// createLogFile returns a file whose last bytes are logged if the test fails.
func createLogFile(t *testing.T) *os.File {
	t.Helper()
	file := testbed.Must(os.Create(filepath.Join(t.TempDir(), "log")))
	t.Cleanup(func() {
		file.Close()
		if logText, _ := os.ReadFile(file.Name()); t.Failed() {
			t.Logf("%s", logText[max(0, len(logText)-4096):])
		}
	})
	return file
}

func assertLlamaRecording(t *testing.T, recording *tracetest.Recording, expected hipActivity, gpuCount int) {
	t.Helper()
	if diff := gocmp.Diff(expected, collectHIPActivity(recording)); diff != "" {
		t.Fatalf("-HIP's log +recording:\n%s\nlosses %+v; notices %+v", diff, recording.Losses, recording.Notices)
	}

	var expectedTotal copyTotal
	copyCounts := map[event.Direction]int{}
	for _, operation := range expected.Operations {
		if operation.Direction != event.DirectionUnknown {
			copyCounts[operation.Direction]++
			expectedTotal.Copies++
			expectedTotal.Bytes += operation.Bytes
		}
	}
	t.Logf("copies %v, %d bytes; other calls %v", copyCounts, expectedTotal.Bytes, expected.CallCounts)
	minimumCounts := map[event.Direction]int{
		event.HostToDevice: llamaTokenCount, event.DeviceToHost: llamaTokenCount, event.DeviceToDevice: llamaTokenCount * (gpuCount - 1),
	}
	for direction, minimum := range minimumCounts {
		if copyCounts[direction] < minimum {
			t.Errorf("HIP logged %d %s copies, expected at least %d", copyCounts[direction], direction, minimum)
		}
	}
	if total := readApplicationReport(t, recording).Total; total != expectedTotal {
		t.Errorf("the report's total is %+v, expected %+v", total, expectedTotal)
	}

	for _, call := range recording.Copies() {
		functions := recording.FunctionNames(call.Stack)
		if !slices.Contains(functions, "__libc_start_main") || filepath.Base(recording.Frames(call.Stack)[1].Module.Path) != "libggml-hip.so" {
			t.Fatalf("stack of %s is %q, expected one from __libc_start_main to libggml-hip.so", call.Function, functions)
		}
		if call.Function == "hipMemcpyPeerAsync" && (!call.Src.GPU.Known || !call.Dst.GPU.Known || call.Src.GPU == call.Dst.GPU) {
			t.Fatalf("peer copy from %+v to %+v, expected two different GPUs", call.Src, call.Dst)
		}
	}
}

// collectHIPActivity returns the HIP calls in recording, in the form of [parseHIPLog].
func collectHIPActivity(recording *tracetest.Recording) hipActivity {
	activity := hipActivity{CallCounts: map[string]int{}}
	for _, call := range slices.SortedFunc(slices.Values(recording.Calls), func(a, b event.Call) int { return cmp.Compare(a.Start, b.Start) }) {
		if call.Parent != 0 || call.Allocation != nil || !strings.HasPrefix(call.Function, "hip") {
			continue
		}
		if call.Role == event.RoleWait || call.Role == event.RoleGraphLaunch {
			activity.CallCounts[call.Function]++
			continue
		}
		activity.Operations = append(activity.Operations,
			hipOperation{call.Function, call.Dst.Address, call.Src.Address, call.Bytes.Value, call.Stream.Value, call.Direction()})
	}
	for _, waits := range recording.ShortWaits {
		activity.CallCounts[waits.Function] += int(waits.Calls)
	}
	return activity
}
