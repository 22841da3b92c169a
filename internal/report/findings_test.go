package report

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/smi"
)

func addTinyCopy(s *streamBuilder, line int, duration time.Duration, gpuState event.GPUState) {
	s.setStack("hipMemcpy", newPythonFrame("step", "train.py", line))
	s.sampleCall(s.addCopy("hipMemcpy", newGPUEndpoint(gpu0), newPinnedEndpoint(0x1000), 8, duration, relativeTransfer{event.UpperBound, 0, duration}), gpuState)
}

// addStaticQueue adds duration in which a kernel stays at the head of a queue, and the host waits in a call that began earlier.
func addStaticQueue(s *streamBuilder, duration time.Duration) *streamBuilder {
	s.setStack("hipStreamSynchronize", newPythonFrame("step", "train.py", 21))
	for range 10 {
		start := s.now
		s.advanceTime(duration / 10)
		s.sampleHost(start, event.ThreadInWait, "hipStreamSynchronize", event.GPUKernel)
		s.sampleGPU(gpu0, start, event.GPUKernel).Kernels[0].Dispatches = 0
	}
	return s
}

func TestFindingsFollowTimelines(t *testing.T) {
	addKernelStep := func(s *streamBuilder) { s.addSampledWait(21, 20*ms, event.GPUKernel) }
	buildAllocations := func(addStep func(*streamBuilder)) *streamBuilder {
		return repeatStep(60, func(s *streamBuilder) {
			s.setStack("hipMalloc", newPythonFrame("step", "train.py", 9))
			addStep(s)
			addKernelStep(s)
		})
	}
	lossyStream := buildAllocations(func(s *streamBuilder) { s.addAllocation(3 << 20) })
	lossyStream.Losses = []event.Loss{{Time: lossyStream.now, Kind: event.LostAllocations, Count: 60}}
	evictedStream := repeatStep(50, addKernelStep)
	evictedStream.addCounter(event.Counter{Name: smi.ProcessEvictedTime.String(), Process: 1, Agent: gpu0}, 5, 5.9)
	unreturnedStream := repeatStep(50, addHealthyStep)
	unreturnedCall := unreturnedStream.addCall("hipStreamSynchronize", event.RoleWait, time.Minute)
	unreturnedCall.End, unreturnedCall.Outcome = 0, event.OutcomeUnknown
	resumedStream := addStaticQueue(newStreamBuilder(), 2*time.Second)
	addSleep(resumedStream, 100*ms, event.GPUIdle)
	for name, c := range map[string]struct {
		stream   *streamBuilder
		expected string // the kind and the start of the location of the only finding
	}{
		"tiny copies behind kernels": {repeatStep(1000, func(s *streamBuilder) { addTinyCopy(s, 3, 5*ms, event.GPUKernel) }), ""},
		"fewer but slower tiny copies": {repeatStep(400, func(s *streamBuilder) {
			addTinyCopy(s, 3, ms, event.GPUCopy)
			addTinyCopy(s, 3, ms, event.GPUCopy)
			addTinyCopy(s, 4, 6*ms, event.GPUCopy)
		}), "tiny-copies hipMemcpy in step (train.py:4)"},
		"copies as short as their probes": {repeatStep(5000, func(s *streamBuilder) {
			s.addCopy("hipMemcpy", newPageableEndpoint(0x1000), newPageableEndpoint(0x2000), 64, 3*us, relativeTransfer{})
		}), ""},
		"a wait in every step": {
			repeatStep(50, func(s *streamBuilder) { addKernelStep(s); addComputation(s, 10*ms, event.GPUIdle) }),
			"step-synchronization hipStreamSynchronize in step (train.py:21)",
		},
		"a wait for a saturated GPU": {repeatStep(50, addKernelStep), ""},
		"a static queue":             {addStaticQueue(newStreamBuilder(), 2*time.Second), "hang hipStreamSynchronize in step (train.py:21)"},
		"a long kernel that ends":    {resumedStream, ""},
		"a call with no end":         {unreturnedStream, "hang hipStreamSynchronize"},
		"an idle server":             {repeatStep(5, func(s *streamBuilder) { addSleep(s, time.Second, event.GPUIdle) }), ""},
		"a leak":                     {buildAllocations(func(s *streamBuilder) { s.addAllocation(3 << 20) }), "memory-leak hipMalloc in step (train.py:9)"},
		"freed memory":               {buildAllocations(func(s *streamBuilder) { s.addFree(*s.addAllocation(3 << 20)) }), ""},
		"lost frees":                 {lossyStream, ""},
		"allocations at the start": {buildAllocations(func(s *streamBuilder) {
			if len(s.Calls) < 40 {
				s.addAllocation(3 << 20)
			}
		}), ""},
		"failed allocations": {buildAllocations(func(s *streamBuilder) {
			call := s.addAllocation(1 << 40)
			call.Outcome, call.Status, call.Allocation.Address = event.Failed, 2, 0
		}), "failed-allocation hipMalloc in step (train.py:9)"},
		"evicted queues": {evictedStream, "queue-eviction process 4242 (python3)"},
	} {
		var actual []string
		for _, f := range computeResult(t, c.stream).Findings {
			actual = append(actual, f.Kind+" "+f.Location)
		}
		if len(actual) != min(len(c.expected), 1) || !strings.HasPrefix(strings.Join(actual, ""), c.expected) {
			t.Errorf("%s: the findings are %q, expected %q", name, actual, c.expected)
		}
	}
}

func TestTinyCopyFindingIncludesFollowingWait(t *testing.T) {
	s := repeatStep(1000, func(s *streamBuilder) { addCopyAndWait(s, event.GPUCopy) })
	slices.Reverse(s.Calls) // a copy is emitted after the wait that proves its end
	result := computeResult(t, s)
	if f := result.Findings[0]; f.Kind != "tiny-copies" || f.Share < 0.95 || result.Time.Share(result.Time.Copying) < 0.95 {
		t.Errorf("the first finding is %+v with the time %+v, expected tiny copies and copy time of over 95%%", f, result.Time)
	}
}

func TestVerdictNamesRankThatSkippedCollective(t *testing.T) {
	var streams []*streamBuilder
	for rank := range 3 {
		s := newStreamBuilder()
		s.Processes[0].PID, s.Processes[0].Rank = 100+rank, fmt.Sprint(rank)
		if s.addCollective("ncclAllReduce", rank, 3); rank != 1 {
			s.addCollective("ncclAllReduce", rank, 3)
			s.addSampledWait(21, time.Minute, event.GPUCollective)
		} else {
			addSleep(s, time.Minute, event.GPUIdle)
		}
		streams = append(streams, s)
	}
	result := computeResult(t, streams...)
	if result.Findings[0].Kind != "collective-mismatch" || !strings.HasPrefix(result.Verdict.Reason, "Rank 1") {
		t.Errorf("the verdict is %+v with the findings %+v, expected a mismatch that names rank 1", result.Verdict, result.Findings)
	}
}

func TestRangesSumNestedCallsOnce(t *testing.T) {
	s := newStreamBuilder()
	for i := range minPatternNames {
		s.addRange(fmt.Sprint("step ", i), func() {
			s.addRange("layer 1", func() { s.addRange("layer 1", func() { addUpload(s) }) })
			s.addWait(ms)
		})
	}
	expected := []Range{
		{Name: "step N", Count: 10, Duration: 10*ms + 80*us, Copies: 10, Bytes: 40 << 20, Blocked: 10*ms + 80*us},
		{Name: "layer 1", Count: 20, Duration: 160 * us, Copies: 10, Bytes: 40 << 20, Blocked: 80 * us},
	}
	if diff := cmp.Diff(expected, computeResult(t, s).Ranges); diff != "" {
		t.Errorf("Result.Ranges (-expected +actual):\n%s", diff)
	}
}

func TestMemoryAtAttachWithoutReadingIsUnknown(t *testing.T) {
	s := repeatStep(1, addHealthyStep)
	s.Counters = []event.Counter{{ID: 1, Name: event.GPUMemoryAtAttach, Process: 1, Agent: gpu0}}
	if actual, expected := *computeResult(t, s).Processes[0].Memory, (ProcessMemory{WasAttached: true}); actual != expected {
		t.Errorf("Process.Memory = %+v, expected %+v", actual, expected)
	}
}

func TestComparisonByStepShowsFasterRun(t *testing.T) {
	buildRun := func(stepCount int, sleepTime time.Duration) *Result {
		return computeResult(t, repeatStep(stepCount, func(s *streamBuilder) {
			s.addRange("iteration", func() { addSleep(s, sleepTime, event.GPUIdle); s.addSampledWait(21, 10*ms, event.GPUKernel) })
		}))
	}
	base, current := buildRun(20, 30*ms), buildRun(50, 10*ms)
	expected := []StepValue{
		{"duration", UnitNanoseconds, 40e6, 20e6, 0, 0},
		{"GPU kernel", UnitNanoseconds, 10e6, 10e6, 800, 1000},
		{"GPU idle", UnitNanoseconds, 30e6, 10e6, 800, 1000},
		{"off-CPU in load", UnitNanoseconds, 30e6, 10e6, 600, 500},
	}
	for _, step := range []string{"", "iteration", "step", "train.py:21", "attention"} {
		testbed.RequireNoError(t, current.Compare(base, "old.db", step))
		if diff := cmp.Diff(expected, current.Comparison.PerStep); diff != "" {
			t.Errorf("Compare with step %q (-expected +actual):\n%s", step, diff)
		}
	}
	if err := current.Compare(base, "old.db", "missing"); err == nil || !strings.Contains(err.Error(), `"missing"`) {
		t.Errorf("Compare with a missing step returned %v, expected an error that names it", err)
	}
}

func TestProcessTitleReplacesName(t *testing.T) {
	for _, c := range []struct{ name, command, mainThreadName, expected string }{
		{"VLLM::Worker_TP", "VLLM::Worker_TP0_EP0", "VLLM::Worker_TP", "VLLM::Worker_TP0_EP0"},
		{"python3", "/usr/bin/python3 -c", "VLLM::Worker_TP1_EP1", "VLLM::Worker_TP1_EP1"},
		{"python3", "ray::Actor.step", "python3", "ray::Actor.step"},
		{"python3", "/usr/bin/python3 train.py", "python3", "python3"},
		{"train.py", "python3 train.py", "", "train.py"},
	} {
		s := repeatStep(1, addHealthyStep)
		s.Processes[0].Name, s.Processes[0].Command, s.Threads[0].Name = c.name, c.command, c.mainThreadName
		if actual := computeResult(t, s).Processes[0].Title; actual != c.expected {
			t.Errorf("the title of %+v is %q, expected %q", c, actual, c.expected)
		}
	}
}
