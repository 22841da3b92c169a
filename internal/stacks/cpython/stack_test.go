package cpython

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/guest"
)

const largeRingSize = 8 << 20

func TestStacksMatchTracebacks(t *testing.T) {
	h := newHarness(t, largeRingSize)
	for _, b := range listBuilds() {
		for _, scenario := range []string{"stacks", "reuse"} {
			for _, trackFrees := range []bool{false, true} {
				t.Run(fmt.Sprintf("%s/%s/trackFrees=%t", b.name, scenario, trackFrees), func(t *testing.T) {
					assertStacksMatchTracebacks(t, h.launchScenario(t, b, scenario, trackFrees).runScenario(t))
				})
			}
		}
	}
}

func assertStacksMatchTracebacks(t *testing.T, r *recording) {
	t.Helper()
	if len(r.hits) != len(r.expectedStacks) || len(r.expectedStacks) < 60 {
		t.Fatalf("got %d calls, expected %d and at least 60", len(r.hits), len(r.expectedStacks))
	}
	for _, hit := range r.hits {
		stack, _ := r.LookupStack(hit.Hash)
		assertStackMatches(t, r.expectedStacks[hit.ID], stack)
	}
}

func assertStackMatches(t *testing.T, expected expectedStack, stack Stack) {
	t.Helper()
	const maxFrames = 512
	for i := range expected.Python {
		expected.Python[i].Kind = event.PythonFrame
	}
	if len(expected.Python) > maxFrames {
		expected.Python = append(expected.Python[:maxFrames], event.Frame{Kind: event.MarkerFrame, Function: markerTooDeep})
	}
	merged := InterleaveStacks(expected.parseNativeFrames(t), stack)
	got := slices.DeleteFunc(slices.Clone(merged), func(f event.Frame) bool { return f.Kind == event.NativeFrame })
	if diff := cmp.Diff(expected.Python, got); diff != "" {
		t.Fatalf("%s (-traceback +got):\n%s", expected.Scenario, diff)
	}

	// Each interpreter loop, and no other native frame, is replaced by its Python frames.
	functionNames := joinFunctionNames(merged)
	maxNativeCount := strings.Count(expected.Native, "\n") - strings.Count(expected.Native, loopFunction)
	if strings.Contains(functionNames, loopFunction) || stack.truncationMarker == "" && len(merged)-len(got) > maxNativeCount {
		t.Fatalf("%s: the merged stack %s contains an evaluation loop frame, expected none", expected.Scenario, functionNames)
	}
	if expected.Scenario == "callback" {
		inner, outer, _ := strings.Cut(functionNames, " call_back ")
		if !strings.Contains(inner, " run_callback ") || !strings.Contains(outer, " invoke_callback ") {
			t.Fatalf("call_back is not between its caller and its callee: %s", functionNames)
		}
	}
}

func joinFunctionNames(frames []event.Frame) string {
	var names []string
	for _, f := range frames {
		names = append(names, f.Function)
	}
	return strings.Join(names, " ")
}

func TestRepeatedStackIsSentOnce(t *testing.T) {
	r := newHarness(t, largeRingSize).launchScenario(t, newDebianBuild(), "repeat", false).runScenario(t)
	if len(r.hits) != 2000 || len(r.current.stacks) != 1 || r.recordCount > 200 {
		t.Errorf("got %d calls, %d records and %d stacks, expected 2000, at most 200 and 1", len(r.hits), r.recordCount, len(r.current.stacks))
	}
}

// A stack of 40 functions does not fit in one page.
func TestFullRingBufferLeavesUnsentCodeUnmarked(t *testing.T) {
	h := newHarness(t, 4096)
	r := h.launchScenario(t, newDebianBuild(), "repeat", false).runScenario(t)
	var sentCount, id uint64
	for entries := h.Maps["python_sent_epochs"].Iterate(); entries.Next(&id, new(uint32)); sentCount++ {
		if c := r.current.codes[id]; c == nil || c.lineTable == nil {
			t.Errorf("%#x is marked as sent, but was not sent", id)
		}
	}
	if sentCount == 0 || sentCount >= 40 {
		t.Errorf("%d code objects were sent, expected 1 to 39", sentCount)
	}
}

func TestNewEpochResendsRecords(t *testing.T) {
	h := newHarness(t, largeRingSize)
	target := h.launchScenario(t, newDebianBuild(), "stacks", false)
	testbed.RequireNoError(t, h.Variables["python_bytes_sent"].Set(uint64(16<<20-10_000)))
	r := target.runScenario(t)
	if len(r.previous.stacks) == 0 || r.current.number != 1 {
		t.Fatal("the epoch did not change")
	}
	assertStacksMatchTracebacks(t, r)
}

// The first call ends the epoch, and the later ones have the same addresses.
func TestNewEpochResendsStackCachedByAddress(t *testing.T) {
	h := newHarness(t, largeRingSize)
	target := h.launchScenario(t, newDebianBuild(), "repeat", true)
	testbed.RequireNoError(t, h.Variables["python_bytes_sent"].Set(uint64(16<<20-1)))
	r := target.runScenario(t)
	if r.current.number != 1 || len(r.current.stacks) != 1 {
		t.Errorf("the decoder has %d stacks in epoch %d, expected 1 in epoch 1", len(r.current.stacks), r.current.number)
	}
}

// A sample may interrupt the interpreter anywhere, even while it links or unlinks a frame.
func TestSamplesHaveValidStacks(t *testing.T) {
	h := newHarness(t, largeRingSize)
	for _, b := range listBuilds() {
		t.Run(b.name, func(t *testing.T) {
			target := h.launchScenario(t, b, "spin", false)
			target.startSampler(t)
			r := target.runScenario(t)
			validPaths := []string{"middle", "leaf middle", "produce middle", "leaf produce middle"}
			completeCount, truncatedCount := 0, 0
			for _, hit := range r.hits {
				if hit.Hash == 0 {
					continue
				}
				stack, _ := r.LookupStack(hit.Hash)
				frames := InterleaveStacks(nil, stack)
				switch path := joinFunctionNames(frames); {
				case stack.truncationMarker != "":
					truncatedCount++
				case len(frames) == 0 || frames[0].File != "spin.py" || frames[0].Function == "<module>":
				case slices.Contains(validPaths, strings.TrimSuffix(path, " run_spin <module>")) && strings.HasSuffix(path, ">"):
					completeCount++
				default:
					t.Errorf("got the stack %q, expected one that starts with one of %q", path, validPaths)
				}
			}
			t.Logf("%d complete, %d truncated", completeCount, truncatedCount)
			if completeCount < 50 || truncatedCount > completeCount/20 {
				t.Errorf("%d complete and %d truncated stacks, expected at least 50 and at most 5%%", completeCount, truncatedCount)
			}
		})
	}
}

func TestStackWalkOnOlderKernels(t *testing.T) {
	buildHarness(t)
	guest.Run(t, "^TestRepeatedStackIsSentOnce$")
}

// BenchmarkStack reports the median time to identify a Python stack in BPF, for a cached stack of 40 different functions.
func BenchmarkStack(b *testing.B) {
	h := newHarness(b, largeRingSize)
	for _, build := range listBuilds() {
		for _, trackFrees := range []bool{false, true} {
			b.Run(fmt.Sprintf("%s/trackFrees=%t", build.name, trackFrees), func(b *testing.B) {
				r := h.launchScenario(b, build, "repeat", trackFrees).runScenario(b)
				slices.SortFunc(r.hits, func(x, y probeHit) int { return int(x.Duration - y.Duration) })
				b.ReportMetric(float64(r.hits[len(r.hits)/2].Duration), "ns/op")
			})
		}
	}
}

func TestCopiesWorkloadReportsExpectedBytes(t *testing.T) {
	release := testbed.NewestRelease(t)
	workload := release.NewProgram(t, newDebianBuild().prepareExecutable(t), testbed.WithArgs("testdata/copies.py", release.HIP))
	command := workload.Command()
	command.Stderr = os.Stderr // keeps ROCm's warnings out of the JSON
	var byteCount int
	for line := range strings.Lines(testbed.StartCommand(t, command).Wait(t)) {
		var callPath struct{ Bytes int }
		testbed.RequireNoError(t, json.Unmarshal([]byte(line), &callPath))
		byteCount += callPath.Bytes
	}
	if expected := 1<<20 + 4096 + 7*(3*1000+512+10*64+2*8) + 65536; byteCount != expected {
		t.Errorf("copied %d bytes, expected %d", byteCount, expected)
	}
}
