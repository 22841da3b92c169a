package report

import (
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/smi"
)

func addUpload(s *streamBuilder) {
	s.addCopy("hipMemcpyAsync", newPinnedEndpoint(0x1000), newGPUEndpoint(gpu0), 4<<20, 8*us, relativeTransfer{event.UpperBound, 4 * us, 300 * us})
}

func addHealthyStep(s *streamBuilder) {
	addUpload(s)
	s.addWait(20 * ms)
}

func TestFindingsDetectAntipatterns(t *testing.T) {
	newRoundTripStep := func(uploadAddress uint64, gap time.Duration) func(*streamBuilder) {
		return func(s *streamBuilder) {
			s.addCopy("hipMemcpy", newGPUEndpoint(gpu0), newPinnedEndpoint(0x1000), 32<<20, 2*ms, relativeTransfer{event.Measured, 0, 2 * ms})
			s.advanceTime(gap)
			s.addCopy("hipMemcpy", newPinnedEndpoint(uploadAddress), newGPUEndpoint(gpu0), 32<<20, 2*ms, relativeTransfer{event.Measured, 0, 2 * ms})
			s.addWait(200 * ms)
		}
	}
	newPageableCopyStep := func(function string) func(*streamBuilder) {
		return func(s *streamBuilder) {
			s.addCopy(function, newPageableEndpoint(0x1000), newGPUEndpoint(gpu0), 32<<20, 4*ms, relativeTransfer{event.UpperBound, 0, 4 * ms})
			s.addWait(20 * ms)
		}
	}
	buildThrottledStream := func(busyPercent, mhz float64) *streamBuilder {
		s := repeatStep(50, addHealthyStep).setGPUState(gpu0, busyPercent, mhz)
		s.Recording.Agents[1].Properties["max_engine_clk_fcompute"] = 1700
		s.cumulativeCounters[gpu0] = map[smi.Metric]float64{smi.FirmwareTicks: 1000, smi.ProchotResidency: 800}
		return s
	}
	buildAtCPUFrequency := func(mhz uint16) *streamBuilder {
		s := repeatStep(500, func(s *streamBuilder) { s.cpuMHz = event.Known(mhz); addUpload(s); s.addWait(200 * us) })
		s.addCounter(event.Counter{Name: event.CPUFrequencyMax, CPU: event.Known(0)}, 3500, 3500)
		return s
	}
	buildWithCPUTime := func(cpuSeconds float64) *streamBuilder {
		s := repeatStep(50, func(s *streamBuilder) { s.cpuMHz = event.Known[uint16](1500); addUpload(s); s.advanceTime(20 * ms) })
		s.addCounter(event.Counter{Name: event.CPUFrequencyMax, CPU: event.Known(0)}, 3500, 3500)
		s.addCounter(event.Counter{Name: event.UserTime, Process: 1}, 60, 60+cpuSeconds)
		return s
	}
	for name, c := range map[string]struct {
		stream   *streamBuilder
		expected string
	}{
		"healthy": {repeatStep(50, addHealthyStep).setGPUState(gpu0, 95, 1700).setGPUState(gpu1, 95, 1650), ""},
		"many tiny copies": {repeatStep(5000, func(s *streamBuilder) {
			s.addCopy("hipMemcpy", newGPUEndpoint(gpu0), newPinnedEndpoint(0x1000), 8, 15*us, relativeTransfer{event.UpperBound, 0, 15 * us})
			s.advanceTime(50 * us)
		}), "tiny-copies"},
		"infrequent tiny copies": {repeatStep(3000, func(s *streamBuilder) {
			s.addCopy("hipMemcpy", newGPUEndpoint(gpu0), newPinnedEndpoint(0x1000), 8, 30*us, relativeTransfer{event.UpperBound, 0, 30 * us})
			s.addWait(50 * ms)
		}), ""},
		"asynchronous and pageable":          {repeatStep(50, newPageableCopyStep("hipMemcpyAsync")), "pageable-async"},
		"blocking and pageable":              {repeatStep(50, newPageableCopyStep("hipMemcpy")), "pageable-large"},
		"round trips":                        {repeatStep(50, newRoundTripStep(0x1000, ms)), "round-trips"},
		"download and upload, two buffers":   {repeatStep(50, newRoundTripStep(0x2000, ms)), ""},
		"download, then a much later upload": {repeatStep(50, newRoundTripStep(0x1000, 200*ms)), ""},
		"throttled":                          {buildThrottledStream(95, 1200), "gpu-throttled"},
		"throttled at full clock":            {buildThrottledStream(95, 1700), ""},
		"throttled while idle":               {buildThrottledStream(0, 500), ""},
		"slower than its peer":               {repeatStep(50, addHealthyStep).setGPUState(gpu0, 95, 1200).setGPUState(gpu1, 95, 1700), "gpu-slow"},
		"idle with a busy peer":              {repeatStep(50, addHealthyStep).setGPUState(gpu0, 5, 500).setGPUState(gpu1, 95, 1700), ""},
		"an unused GPU is slow":              {repeatStep(50, addHealthyStep).setGPUState(gpu0, 95, 1700).setGPUState(gpu1, 95, 1200), ""},
		"slow CPU":                           {buildAtCPUFrequency(1500), "slow-cpu"},
		"computing on a slow CPU":            {buildWithCPUTime(1), "slow-cpu"},
		"idle on a slow CPU":                 {buildWithCPUTime(0), ""},
		"CPU at base clock, no boost":        {buildAtCPUFrequency(2450), ""},
	} {
		findings := computeResult(t, c.stream).Findings
		if len(findings) != min(len(c.expected), 1) || slices.ContainsFunc(findings, func(f Finding) bool { return f.Kind != c.expected }) {
			t.Errorf("%s: the findings are %+v, expected %q", name, findings, c.expected)
		}
	}
}

func TestFindingTimeIsNotSummedOverRanks(t *testing.T) {
	buildRank := func(pid int) *streamBuilder {
		s := newStreamBuilder()
		s.advanceTime(ms)
		s.Processes[0].PID, s.Processes[0].Start = pid, s.now
		for range 2000 {
			s.addCopy("hipMemcpyAsync", newPinnedEndpoint(0x1000), newGPUEndpoint(gpu0), 8, event.ProbeTimePerCall+5*us, relativeTransfer{})
			s.advanceTime(us)
		}
		return s
	}
	if actual := computeResult(t, buildRank(1), buildRank(2)).Findings[0].Lost; actual != 10*ms {
		t.Errorf("time lost per rank is %v, expected 10ms", actual)
	}
}

func TestBandwidthUsesOnlyTransferTimes(t *testing.T) {
	for _, c := range []struct {
		transfers []relativeTransfer
		expected  *Bandwidth
	}{
		{[]relativeTransfer{{}}, nil},
		{[]relativeTransfer{{event.Measured, 10 * ms, 11 * ms}, {}}, &Bandwidth{10e9, event.Measured, 10e6}},
		{[]relativeTransfer{{event.Estimate, 10 * ms, 11 * ms}}, &Bandwidth{10e9, event.Estimate, 10e6}},
		{[]relativeTransfer{{event.UpperBound, 0, 2 * ms}, {event.UpperBound, 0, 2 * ms}, {event.Estimate, 0, us}}, &Bandwidth{5e9, event.UpperBound, 20e6}},
	} {
		s := newStreamBuilder()
		for _, transfer := range c.transfers {
			s.addCopy("hipMemcpy", newPinnedEndpoint(0x1000), newGPUEndpoint(gpu0), 10e6, 40*ms, transfer)
		}
		if actual := computeResult(t, s).Directions[0].Bandwidth; !cmp.Equal(actual, c.expected) {
			t.Errorf("the bandwidth of %v is %+v, expected %+v", c.transfers, actual, c.expected)
		}
	}
}

func TestBandwidthIgnoresBoundsOnSmallCopies(t *testing.T) {
	s := newStreamBuilder()
	s.addCopy("hipMemcpy", newPinnedEndpoint(0x1000), newGPUEndpoint(gpu0), 8, 50*ms, relativeTransfer{event.UpperBound, 0, 50 * ms})
	if actual := computeResult(t, s).Links[0].Bandwidth; actual != nil {
		t.Errorf("the bandwidth is %+v, expected nil", actual)
	}
}

func TestCompletionSetsTransferTime(t *testing.T) {
	s := newStreamBuilder()
	c := s.addCopy("hipMemcpyAsync", newPinnedEndpoint(0x1000), newGPUEndpoint(gpu0), 4e9, 8*us, relativeTransfer{})
	s.advanceTime(3 * time.Second)
	s.Completions = []event.Completion{{Call: c.ID, Transfer: event.Transfer{Start: c.End, End: c.End.Add(2 * time.Second), Timing: event.UpperBound}}}
	if r := computeResult(t, s); !cmp.Equal(r.Links[0].Bandwidth, &Bandwidth{2e9, event.UpperBound, 4e9}) || r.Coverage.UnknownTiming != 0 {
		t.Errorf("the bandwidth is %v with %d untimed copies, expected 2 GB/s and 0", r.Links[0].Bandwidth, r.Coverage.UnknownTiming)
	}
}

func TestCallSitePrefersUserFrame(t *testing.T) {
	const packageDirectory = "/venv/lib/python3.12/site-packages/"
	interpreter := newNativeFrame("_PyEval_EvalFrameDefault", "/usr/bin/python3.12")
	torch := []event.Frame{newNativeFrame("at::native::copy_", packageDirectory+"torch/lib/libtorch_hip.so"), interpreter, newPythonFrame("to", packageDirectory+"torch/nn/module.py", 9)}
	vllm := newPythonFrame("sample", packageDirectory+"vllm/sampler.py", 212)
	for expected, frames := range map[string][]event.Frame{
		"step (train.py:31) via to (module.py:9)":      append(torch[:3:3], newPythonFrame("step", "/home/a/train.py", 31), newPythonFrame("<module>", "/home/a/train.py", 50)),
		"ask (chat.py:7) via sample (sampler.py:212)":  append(torch[:3:3], vllm, newPythonFrame("ask", "chat.py", 7)),
		"sample (sampler.py:212) via to (module.py:9)": append(torch[:3:3], vllm, newPythonFrame("<module>", "/venv/bin/vllm", 8), newNativeFrame("main", "/usr/bin/python3.12")),
		"up (a.py:3)":                         {newNativeFrame("ffi_call", "/lib/libffi.so.8"), newNativeFrame("PyCFuncPtr_call", "/usr/lib/python3.12/lib-dynload/_ctypes.so"), newPythonFrame("up", "a.py", 3)},
		"halo (solver)":                       {newNativeFrame("rocblas_set_vector", "/opt/rocm/lib/librocblas.so.4"), newNativeFrame("halo", "/home/a/solver")},
		"at::native::copy_ (libtorch_hip.so)": {torch[0], newNativeFrame("start_thread", "/lib/libc.so.6")},
		"[too deep]":                          {{Kind: event.MarkerFrame, Function: "[too deep]"}},
		"[the runtime itself]":                {newNativeFrame("worker", "/lib/libamdhip64.so.6"), newNativeFrame("start_thread", "/lib/libc.so.6")},
	} {
		s := newStreamBuilder()
		s.setStack("hipMemcpyAsync", frames...)
		addUpload(s)
		if actual := computeResult(t, s).Sites[0].String(); actual != expected {
			t.Errorf("the call site is %s, expected %s", actual, expected)
		}
	}
}

func TestCopyCallsWithNoEndMakeTotalsLowerBounds(t *testing.T) {
	s := repeatStep(100, func(s *streamBuilder) {
		call := s.addCall("hipMemcpy", event.RoleCopy, ms)
		call.Outcome, call.End, call.Bytes = event.OutcomeUnknown, 0, event.Known[uint64](1<<20)
	})
	result := computeResult(t, s)
	expected := []CallTotals{{Kind: KindCopyWithNoEnd, Calls: 100, Bytes: 100 << 20}}
	if !slices.Equal(result.OtherCalls, expected) || !result.Coverage.LowerBounds || result.UncountedCopyCalls != 100 {
		t.Errorf("the other calls are %+v with the coverage %+v, expected %+v and lower bounds", result.OtherCalls, result.Coverage, expected)
	}
}

func TestPartitionUtilizationOverridesDevice(t *testing.T) {
	s := repeatStep(10, addHealthyStep).setGPUState(gpu0, 90, 1700)
	s.gauges[gpu0][smi.PartitionGFXBusy] = 12
	if busyPercent := computeResult(t, s).GPUs[0].BusyPercent; busyPercent == nil || busyPercent.Mean != 12 {
		t.Errorf("GPU 0 is busy for %+v, expected 12%%", busyPercent)
	}
}

// A filter can drop the call and keep its loss.
func TestMissedEndLossAloneMakesTotalsLowerBounds(t *testing.T) {
	s := repeatStep(10, addHealthyStep)
	s.Losses = []event.Loss{{Time: s.now, Kind: event.MissedEnds, Count: 1, Bytes: 8 << 20}}
	if coverage := computeResult(t, s).Coverage; !coverage.LowerBounds || !coverage.MissingCalls {
		t.Errorf("the coverage is %+v, expected lower bounds and missing calls", coverage)
	}
}
