package pprofout

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/pprof/profile"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
	"github.com/roctap/roctap/rocpd"
)

func encodeProfile(t *testing.T, b *Builder) []byte {
	t.Helper()
	var encoded bytes.Buffer
	testbed.RequireNoError(t, b.Write(&encoded))
	return encoded.Bytes()
}

// sumSamples returns the summed values of the samples of p whose root frame is named root, or of all samples if root is
// empty.
func sumSamples(t *testing.T, p *profile.Profile, root string) (total sampleValues) {
	t.Helper()
	testbed.RequireNoError(t, p.CheckValid())
	for _, s := range p.Sample {
		if root == "" || s.Location[len(s.Location)-1].Line[0].Function.Name == root {
			for i, value := range s.Value {
				total[i] += value
			}
		}
	}
	return total
}

func TestTotalsMatchLiveAndReplayedStream(t *testing.T) {
	for seed := range uint64(5) {
		path := filepath.Join(t.TempDir(), "run.db")
		writer, err := rocpd.Create(path)
		testbed.RequireNoError(t, err)
		var stream eventtest.Collector
		live, replayed := New(), New()
		testbed.RequireNoError(t, eventtest.GenerateStream(seed, 60, event.Tee(&stream, live, writer)))
		testbed.RequireNoError(t, errors.Join(writer.Close(), rocpd.Replay(path, replayed)))
		if !bytes.Equal(encodeProfile(t, live), encodeProfile(t, replayed)) {
			t.Errorf("seed %d: the profile (-live +replayed):\n%s", seed, cmp.Diff(live.Profile().String(), replayed.Profile().String()))
		}

		period := int64(stream.Recording.SamplePeriod)
		expected := sampleValues{3: int64(len(stream.Samples)) * period}
		for _, c := range stream.Calls {
			if !slices.Contains([]event.Role{event.RoleAllocate, event.RoleFree, event.RoleLaunch}, c.Role) {
				expected[2] += int64(c.Blocked())
			}
			if c.IsCopy {
				expected[0] += int64(c.Bytes.Value)
				expected[1]++
			}
		}
		for _, waits := range stream.ShortWaits {
			expected[2] += int64(waits.Blocked)
		}
		for _, loss := range stream.Losses {
			switch {
			case loss.IsUpperBound:
			case loss.Kind == event.LostCopies:
				expected[0], expected[1] = expected[0]+int64(loss.Bytes), expected[1]+int64(loss.Count)
			case loss.Kind == event.LostSamples:
				expected[3] += int64(loss.Count) * period
			}
		}
		if actual := sumSamples(t, live.Profile(), ""); !slices.Equal(actual[:wallIndex], expected[:wallIndex]) {
			t.Errorf("seed %d: the profile has the totals %v, expected %v", seed, actual[:wallIndex], expected[:wallIndex])
		}
	}
}

// newExampleBatch returns a copy from Python that waits 600 ns for earlier work, and one event of each other kind.
func newExampleBatch() *event.Batch {
	torch := event.Module{Path: "/nowhere/libtorch.so", BuildID: "0a1b"}
	return &event.Batch{
		Recording: eventtest.NewRecording(),
		Processes: []event.Process{{ID: 1, PID: 41, Name: "python3"}},
		Threads:   []event.Thread{{ID: 1, Process: 1, TID: 42, Name: "load\x1b\xff"}},
		Stacks: []event.Stack{{ID: 1, Frames: []event.Frame{
			{Function: "hipMemcpy", Module: torch, Offset: 0x1010},
			{Function: "memcpy_and_sync", File: "copy.h", Line: 7, Inlined: true, Module: torch, Offset: 0x5020},
			{Function: "at::copy<float>", File: "copy.cpp", Line: 90, Module: torch, Offset: 0x5020},
			{Kind: event.PythonFrame, Function: "<module>", File: "train.py", Line: 212},
		}}},
		Calls: []event.Call{
			{
				ID: 1, Thread: 1, Stack: 1, Function: "hipMemcpy", Start: 1000, End: 2000, IsCopy: true,
				Bytes: event.Known[uint64](4096), Path: event.Staged, Src: event.End{Memory: event.Pageable},
				Dst:      event.End{Memory: event.Device, GPU: event.Known[agents.ID](3)},
				Transfer: event.Transfer{Start: 1600, End: 1900, Timing: event.Measured},
				Machine:  event.MachineState{CPUMHz: event.Known[uint16](2999), GPUBusyPercent: event.Known[uint16](100)},
			},
			{ID: 2, Parent: 1, Thread: 1, Function: "hsa_amd_memory_async_copy", Start: 1100, End: 1200, Bytes: event.Known[uint64](4096)},
		},
		ShortWaits: []event.ShortWaits{{Thread: 1, Function: "hipStreamSynchronize", Calls: 3, Blocked: 50}},
		Samples:    []event.Sample{{Thread: 1, Stack: 1}},
		Losses:     []event.Loss{{Kind: event.LostCopies, Count: 2, Bytes: 16}, {Kind: event.CutStacks, Count: 1}},
		Notices:    []event.Notice{{Process: 1, Text: "probes came late"}},
	}
}

func newBuilderWith(t testing.TB, batch *event.Batch) *Builder {
	t.Helper()
	b := New()
	testbed.RequireNoError(t, b.Consume(batch))
	return b
}

func TestProfileOfExampleBatch(t *testing.T) {
	p := newBuilderWith(t, newExampleBatch()).Profile()
	actual := slices.Clone(p.Comments)
	for _, s := range p.Sample {
		var stack []string
		for _, location := range s.Location {
			var lines []string
			for _, line := range location.Line {
				lines = append(lines, fmt.Sprintf("%s:%d", line.Function.Name, line.Line))
			}
			stack = append(stack, strings.Join(lines, "+"))
		}
		actual = append(actual, fmt.Sprint(s.Value[:wallIndex], stack, s.Label, s.NumLabel))
	}
	const (
		stack  = "[hipMemcpy:0 memcpy_and_sync:7+at::copy<float>:90 <module>:212]"
		labels = " map[api:[hipMemcpy] cpu_mhz:[2500-2999] direction:[HtoD] gpu:[gpu1] gpu_busy:[75-100] gpu_mhz:[unknown]" +
			" host_memory:[pageable] path:[staged] "
		thread = "process:[python3] thread:[load\\x1b\ufffd]] map[pid:[41] tid:[42]]"
	)
	expected := []string{
		"lost: 2 copies of 16 bytes in all",
		"lost: 1 stacks cut short",
		"notice: process 41: probes came late",
		"[4096 1 400 0] " + stack + labels + thread,
		"[0 0 600 0] " + stack + labels + "phase:[queued] " + thread,
		"[0 0 50 0] [hipStreamSynchronize:0 [short waits]:0] map[api:[hipStreamSynchronize] " + thread,
		"[0 0 0 10000000] " + stack + " map[" + thread,
		"[16 2 0 0] [[lost]:0] map[] map[]",
	}
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Errorf("the profile's comments and samples (-expected +actual):\n%s", diff)
	}
}

func TestProfileHandlesEveryLossKind(t *testing.T) {
	recording := eventtest.NewRecording()
	lostValues := map[event.LossKind]sampleValues{
		event.LostCopies: {16, 2, 0, 0}, event.LostSamples: {3: 2 * int64(recording.SamplePeriod)},
		event.LostCalls: {}, event.LostReadings: {}, event.CutStacks: {}, event.MissedEnds: {}, event.OpaqueLaunches: {},
		event.LostDispatches:  {dispatchesIndex: 2},
		event.LostWallSamples: {}, event.LostAllocations: {}, event.LostCollectives: {}, event.LostRanges: {}, event.LostLaunches: {},
	}
	for _, kind := range event.LossKinds() {
		p := newBuilderWith(t, &event.Batch{Recording: recording, Losses: []event.Loss{{Kind: kind, Count: 2, Bytes: 16}}}).Profile()
		if expected := fmt.Sprintf("lost: 2 %s of 16 bytes in all", kind); !slices.Contains(p.Comments, expected) {
			t.Errorf("the profile has the comments %q, expected %q", p.Comments, expected)
		}
		if expected, isListed := lostValues[kind]; !isListed {
			t.Errorf("loss kind %q is new: decide whether [lost] includes it, and list it in this test", kind)
		} else if actual := sumSamples(t, p, "[lost]"); actual != expected {
			t.Errorf("loss kind %q: [lost] has the values %v, expected %v", kind, actual, expected)
		}
	}
}

func TestMappingsRequestSymbolsOnlyForUnnamedFrames(t *testing.T) {
	batch := newExampleBatch()
	batch.Stacks[0].Frames[0].Function = "libtorch.so+0x1010"
	var actual []string
	for _, l := range newBuilderWith(t, batch).Profile().Location {
		if m := l.Mapping; m != nil && m.Start <= l.Address && l.Address < m.Limit {
			actual = append(actual, fmt.Sprintf("%s %s %#x %t", m.File, m.BuildID, l.Address-m.Start+m.Offset, m.HasFunctions))
		}
	}
	if expected := []string{"libtorch.so 0a1b 0x1010 false", "/nowhere/libtorch.so 0a1b 0x5020 true"}; !slices.Equal(actual, expected) {
		t.Errorf("the locations have the mappings %q, expected %q", actual, expected)
	}
}

func TestLimitsAggregateExcessUnderOther(t *testing.T) {
	b, batch := newBuilderWith(t, newExampleBatch()), newExampleBatch()
	initialTotals := sumSamples(t, b.Profile(), "")
	call := batch.Calls[0]
	const extraCallCount = maxStacks + 100
	for i := range extraCallCount {
		call.Stack, call.Thread = event.StackID(2+i), event.ThreadID(2+i)
		batch.Reset()
		batch.Threads = append(batch.Threads, event.Thread{ID: call.Thread, Process: 1, TID: i})
		batch.Stacks = append(batch.Stacks, event.Stack{ID: call.Stack, Frames: []event.Frame{{Function: "f", Line: i % 99}}})
		batch.Calls = append(batch.Calls, call)
		testbed.RequireNoError(t, b.Consume(batch))
	}
	if sampleCount := len(b.samples[fromCalls].totals); b.frames.stackCount > maxStacks || sampleCount > maxSamples+1 {
		t.Errorf("the builder has %d stacks and %d samples, expected at most %d and %d", b.frames.stackCount, sampleCount, maxStacks, maxSamples+1)
	}
	p := b.Profile()
	if actual, expected := sumSamples(t, p, ""), (sampleValues{initialTotals[0] + extraCallCount*4096, initialTotals[1] + extraCallCount, initialTotals[2] + extraCallCount*1000, initialTotals[3]}); actual != expected {
		t.Errorf("the profile has the totals %v, expected %v", actual, expected)
	}
	if actual, expected := sumSamples(t, p, "[other]")[1], int64(1+extraCallCount-maxSamples); actual != expected {
		t.Errorf("the profile has %d calls under [other], expected %d", actual, expected)
	}
}

func TestConsumeDoesNotAllocateForKnownKeys(t *testing.T) {
	batch := newExampleBatch()
	b := newBuilderWith(t, batch)
	repeatedBatch := &event.Batch{Calls: batch.Calls, Samples: batch.Samples, ShortWaits: batch.ShortWaits}
	if allocationCount := testing.AllocsPerRun(10, func() { testbed.RequireNoError(t, b.Consume(repeatedBatch)) }); allocationCount != 0 {
		t.Errorf("Consume made %v allocations, expected 0", allocationCount)
	}
}

func TestWriteReportsFullDisk(t *testing.T) {
	fullDevice, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	testbed.RequireNoError(t, err)
	defer fullDevice.Close()
	if New().Write(fullDevice) == nil {
		t.Error("Write to /dev/full returned nil, expected an error")
	}
}

func TestGoToolPprofReadsProfile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "run.pb.gz")
	testbed.RequireNoError(t, os.WriteFile(path, encodeProfile(t, newBuilderWith(t, newExampleBatch())), 0o600))
	for flags, expectedTexts := range map[string][]string{
		"-top -unit=B -nodefraction=0": {"File: python3\n", "Type: bytes", "of 4112B total", "<module>", "memcpy_and_sync (inline)", "[lost]"},
		"-top -lines":                  {"train.py:212"},
		"-tags":                        {"HtoD", "gpu1", "pageable"},
		"-top -tagroot=gpu,cpu_mhz":    {"gpu1", "2500-2999"},
		"-top -sample_index=calls -tagfocus=pid=41":                                    {"accounting for 1,"},
		"-top -sample_index=blocked -tagfocus=gpu_busy=75-100 -tagignore=phase=queued": {"accounting for 400ns"},
	} {
		var stderr bytes.Buffer
		pprof := exec.CommandContext(t.Context(), "go", slices.Concat([]string{"tool", "pprof"}, strings.Fields(flags), []string{path})...)
		pprof.Stderr = &stderr
		output, err := pprof.Output()
		for _, expected := range expectedTexts {
			if err != nil || strings.Contains(stderr.String(), "libtorch") || !bytes.Contains(output, []byte(expected)) {
				t.Errorf("pprof %s: %v, expected %q in:\n%s%s", flags, err, expected, output, &stderr)
			}
		}
	}
}

func BenchmarkConsume(b *testing.B) {
	batch := newExampleBatch()
	builder := newBuilderWith(b, batch)
	calls := &event.Batch{Calls: slices.Repeat(batch.Calls[:1], 1000)}
	b.ReportAllocs()
	for b.Loop() {
		testbed.RequireNoError(b, builder.Consume(calls))
	}
	b.ReportMetric(float64(b.N*len(calls.Calls))/b.Elapsed().Seconds(), "copies/s")
}
