package report

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
)

func addSleep(s *streamBuilder, duration time.Duration, gpuState event.GPUState) {
	s.addHostWork(duration, event.ThreadOffCPU, gpuState, newNativeFrame("usleep", "/lib/libc.so.6"), newPythonFrame("load", "train.py", 5))
}

func addComputation(s *streamBuilder, duration time.Duration, gpuState event.GPUState) {
	s.addHostWork(duration, event.ThreadRunning, gpuState, newPythonFrame("augment", "train.py", 8))
}

// addCopyAndWait adds an asynchronous copy at line 20 and a wait at line 21, during which gpu0 is in gpuState.
func addCopyAndWait(s *streamBuilder, gpuState event.GPUState) {
	s.setStack("hipMemcpyAsync", newPythonFrame("step", "train.py", 20))
	s.addCopy("hipMemcpyAsync", newPinnedEndpoint(0x1000), newGPUEndpoint(gpu0), 64, 8*us, relativeTransfer{event.UpperBound, 4 * us, 2 * ms})
	s.addSampledWait(21, 2*ms, gpuState)
}

func TestVerdictAndFirstSiteFollowTimelines(t *testing.T) {
	newBlockingCopyStep := func(timing event.Timing) func(*streamBuilder) {
		return func(s *streamBuilder) {
			s.addCopy("hipMemcpy", newPinnedEndpoint(0x1000), newGPUEndpoint(gpu0), 64<<20, 20*ms, relativeTransfer{timing, 0, 20 * ms})
		}
	}
	const atWait = "in hipStreamSynchronize at step (train.py:21)"
	for name, c := range map[string]struct {
		addStep      func(*streamBuilder)
		expectedKind VerdictKind
		expectedSite string
	}{
		"kernels":     {func(s *streamBuilder) { s.addSampledWait(21, 20*ms, event.GPUKernel) }, WaitingForGPU, atWait},
		"collectives": {func(s *streamBuilder) { s.addSampledWait(21, 20*ms, event.GPUCollective) }, WaitingForCollective, atWait},
		"a copy and its wait": {
			func(s *streamBuilder) { addCopyAndWait(s, event.GPUCopy) }, CopyBound, "in hipMemcpyAsync + hipStreamSynchronize at step (train.py:20)",
		},
		"a copy and a wait for kernels": {func(s *streamBuilder) { addCopyAndWait(s, event.GPUKernel) }, WaitingForGPU, atWait},
		"sleeping with a busy reading of 100%": {
			func(s *streamBuilder) { addSleep(s.setGPUState(gpu0, 100, 1700), 20*ms, event.GPUIdle) }, HostBound, "off-CPU in usleep at load (train.py:5)",
		},
		"computing": {func(s *streamBuilder) { addComputation(s, 20*ms, event.GPUIdle) }, HostBound, "running at augment (train.py:8)"},
		"computing that overlaps kernels": {func(s *streamBuilder) {
			addComputation(s, 20*ms, event.GPUKernel)
			s.addSampledWait(21, 2*ms, event.GPUKernel)
		}, WaitingForGPU, atWait},
		"states within sampling error": {func(s *streamBuilder) {
			s.addSampledWait(21, 11*ms, event.GPUKernel)
			addSleep(s, 10*ms, event.GPUIdle)
		}, Inconclusive, atWait},
		"unreadable queues": {func(s *streamBuilder) { addComputation(s, 20*ms, event.GPUUnknown) }, Inconclusive, "running at augment (train.py:8)"},
		"gaps between intervals": {func(s *streamBuilder) {
			s.addSampledWait(21, 5*ms, event.GPUKernel)
			s.advanceTime(20 * ms)
		}, Inconclusive, atWait},
		"an unused second GPU": {func(s *streamBuilder) {
			start := s.now
			s.addSampledWait(21, 20*ms, event.GPUKernel)
			s.sampleGPU(gpu1, start, event.GPUIdle)
		}, WaitingForGPU, atWait},
		"two GPUs that work in turn": {func(s *streamBuilder) {
			start := s.now
			addSleep(s, 4*ms, event.GPUIdle)
			s.addSampledWait(21, 8*ms, event.GPUKernel)
			s.sampleGPU(gpu1, start, event.GPUIdle)
			start = s.now
			s.advanceTime(8 * ms)
			s.sampleHost(start, event.ThreadInWait, "hipStreamSynchronize", event.GPUKernel)
			s.sampleGPU(gpu0, start, event.GPUIdle)
			s.sampleGPU(gpu1, start, event.GPUKernel)
		}, WaitingForGPU, atWait},
		"no timeline, measured copies": {newBlockingCopyStep(event.Measured), CopyBound, "in hipMemcpy"},
		"no timeline, bounded copies":  {newBlockingCopyStep(event.UpperBound), Inconclusive, "in hipMemcpy"},
		"no timeline, a busy reading": {
			func(s *streamBuilder) { addHealthyStep(s.setGPUState(gpu0, 100, 1700)) }, Inconclusive, "in hipStreamSynchronize",
		},
	} {
		result := computeResult(t, repeatStep(50, c.addStep))
		if site := result.Host.Sites[0].Describe(); result.Verdict.Kind != c.expectedKind || site != c.expectedSite {
			t.Errorf("%s: the verdict is %+v with the first site %q, expected %q and %q", name, result.Verdict, site, c.expectedKind, c.expectedSite)
		}
	}
}

func TestVerdictExcludesStartup(t *testing.T) {
	s := newStreamBuilder()
	s.setStack("dlopen", newPythonFrame("<module>", "train.py", 1))
	s.advanceTime(5 * time.Second)
	s.sampleHost(s.Recording.Start, event.ThreadRunning, "", event.GPUIdle)
	s.addSampledWait(21, time.Second, event.GPUKernel)
	result := computeResult(t, s)
	if verdict := result.Verdict; verdict.Kind != WaitingForGPU || !strings.Contains(verdict.Reason, "The first 83%") || len(result.Host.Sites) != 1 {
		t.Errorf("the verdict is %+v with the sites %+v, expected a wait for the GPU that excludes the first 83%%", verdict, result.Host.Sites)
	}
}

func TestStragglerRequiresWaitingPeers(t *testing.T) {
	waitInMPI := func(s *streamBuilder, duration time.Duration) {
		s.addHostWork(duration, event.ThreadRunning, event.GPUIdle, newNativeFrame("PMPI_Barrier", "/lib/libmpi.so.40"), newNativeFrame("main", "/home/a/solver"))
	}
	waitInRCCL := func(s *streamBuilder, duration time.Duration) { s.addSampledWait(22, duration, event.GPUCollective) }
	sleep := func(s *streamBuilder, duration time.Duration) { addSleep(s, duration, event.GPUIdle) }
	runKernels := func(s *streamBuilder, duration time.Duration) { s.addSampledWait(21, duration, event.GPUKernel) }
	sleepWithUnknownGPUState := func(s *streamBuilder, duration time.Duration) { addSleep(s, duration, event.GPUUnknown) }
	type activity = func(*streamBuilder, time.Duration)
	for name, c := range map[string]struct {
		activities   []activity // of each rank
		expectedRank string
	}{
		"slow kernels, MPI":   {[]activity{waitInMPI, runKernels, waitInMPI}, "1"},
		"slow host, RCCL":     {[]activity{waitInRCCL, waitInRCCL, sleep}, "2"},
		"balanced":            {[]activity{waitInRCCL, waitInRCCL, waitInRCCL}, ""},
		"one fast rank":       {[]activity{waitInMPI, runKernels, runKernels}, ""},
		"independent ranks":   {[]activity{sleep, runKernels, sleep}, ""},
		"an unobserved queue": {[]activity{waitInRCCL, sleepWithUnknownGPUState, waitInRCCL}, ""},
	} {
		var streams []*streamBuilder
		for rank, addActivity := range c.activities {
			s := repeatStep(50, func(s *streamBuilder) { runKernels(s, 5*ms); addActivity(s, 15*ms) })
			s.Processes[0].PID, s.Processes[0].Rank = 100+rank, fmt.Sprint(rank)
			streams = append(streams, s)
		}
		actualRank := ""
		if straggler := computeResult(t, streams...).Straggler; straggler != nil {
			actualRank = straggler.Rank
		}
		if actualRank != c.expectedRank {
			t.Errorf("%s: the straggler is rank %q, expected %q", name, actualRank, c.expectedRank)
		}
	}
}

func TestBlockedTimeIsUnionOfThreads(t *testing.T) {
	s := newStreamBuilder()
	s.Threads = append(s.Threads, event.Thread{ID: 2, Process: 1, TID: 4243})
	for range 50 {
		s.addWait(10 * ms)
		s.advanceTime(-2 * ms)
		s.addCall("hipStreamSynchronize", event.RoleWait, 12*ms).Thread = 2
	}
	if blocked := computeResult(t, s).Time.Blocked(); (blocked - time.Second).Abs() > us {
		t.Errorf("Time.Blocked() = %v, expected 1s", blocked)
	}
}

func TestIntervalUnionEqualsCoveredLength(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		var union intervalUnion
		isCovered := map[event.Time]bool{}
		for i := range 2000 {
			start := event.Time(10*i + random.IntN(200))
			end := start + event.Time(random.IntN(12))
			union.addInterval(start, end)
			for timestamp := start; timestamp < end; timestamp++ {
				isCovered[timestamp] = true
			}
		}
		if expected := time.Duration(len(isCovered)); union.length != expected {
			t.Errorf("seed %d: the length of the union is %v, expected %v", seed, union.length, expected)
		}
	}
}

func TestBandwidthCountsOverlappingTransfersOnce(t *testing.T) {
	s := repeatStep(32, func(s *streamBuilder) {
		s.addCopy("hipMemcpyAsync", newPinnedEndpoint(0x1000), newGPUEndpoint(gpu0), 10e6, 0, relativeTransfer{event.UpperBound, 0, 160 * ms})
	})
	if actual, expected := *computeResult(t, s).Links[0].Bandwidth, (Bandwidth{2e9, event.UpperBound, 320e6}); actual != expected {
		t.Errorf("the bandwidth is %+v, expected %+v", actual, expected)
	}
}

func TestCompilingInsideCopyIsHostWork(t *testing.T) {
	s := newStreamBuilder()
	s.setStack("hipMemcpy", newPythonFrame("step", "train.py", 20))
	call := s.addCopy("hipMemcpy", newPageableEndpoint(0x1000), newGPUEndpoint(gpu0), 8<<20, time.Second, relativeTransfer{event.UpperBound, 0, time.Second})
	s.stack++
	compilerFrame := newNativeFrame("amd_comgr_do_action", "/lib/libamd_comgr.so.3")
	s.Stacks = append(s.Stacks, event.Stack{ID: s.stack, Frames: append([]event.Frame{compilerFrame}, s.Stacks[0].Frames...)})
	s.sampleCall(call, event.GPUIdle)
	result := computeResult(t, s)
	const expectedSite = "in the runtime's compiler at step (train.py:20)"
	if site := result.Host.Sites[0]; site.Describe() != expectedSite || site.State != event.ThreadRunning || len(result.Findings) > 0 {
		t.Errorf("the first site is %+v with the findings %+v, expected %q and no finding", site, result.Findings, expectedSite)
	}
}

func TestHostBoundVerdictNamesNoSiteWithoutSamples(t *testing.T) {
	s := repeatStep(50, func(s *streamBuilder) { s.addSampledWait(21, 4*ms, event.GPUKernel); addSleep(s, 16*ms, event.GPUIdle) })
	s.WallSamples = s.WallSamples[:1]
	if verdict := computeResult(t, s).Verdict; verdict.Kind != HostBound || !strings.Contains(verdict.Reason, "80% of its time outside traced calls") {
		t.Errorf("the verdict is %+v, expected a host that is outside traced calls for 80%% of the time", verdict)
	}
}

func TestVerdictNamesBothSitesWithinSamplingError(t *testing.T) {
	s := repeatStep(5, func(s *streamBuilder) { addComputation(s, 11*ms, event.GPUIdle); addSleep(s, 10*ms, event.GPUIdle) })
	if reason := computeResult(t, s).Verdict.Reason; !strings.Contains(reason, "at augment") || !strings.Contains(reason, "at load") {
		t.Errorf("the verdict's reason is %q, expected it to name augment and load", reason)
	}
}
