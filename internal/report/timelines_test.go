package report

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/smi"
)

func TestClockFindingsRequireKernelTime(t *testing.T) {
	const ratedMHz, lowMHz = 2100, 105
	for name, test := range map[string]struct {
		kernelTime, ratedClockTime, expectedLost time.Duration // of one second, in which the busy reading is 100%
	}{
		"idle":                        {0, 0, 0},
		"kernels at the rated clock":  {200 * ms, 200 * ms, 0},
		"kernels at a low clock":      {200 * ms, 0, 190 * ms},
		"most kernels at a low clock": {500 * ms, 100 * ms, 380 * ms},
	} {
		s := newStreamBuilder()
		s.Recording.Agents[1].Properties["max_engine_clk_fcompute"] = ratedMHz
		if test.kernelTime > 0 {
			s.addSampledWait(21, test.kernelTime, event.GPUKernel)
		}
		addSleep(s, time.Second-test.kernelTime, event.GPUIdle)
		s.gauges[gpu0] = map[smi.Metric]float64{smi.GFXBusy: 100}
		s.addCounter(event.Counter{Name: smi.GFXClock.String(), Agent: gpu0}, ratedMHz, lowMHz)
		s.Readings = append(s.Readings, event.Reading{Counter: 1, Time: s.Recording.Start.Add(test.ratedClockTime), Value: lowMHz})
		var actualLost time.Duration
		for _, finding := range computeResult(t, s).Findings {
			if strings.HasPrefix(finding.Kind, "gpu-") {
				actualLost += finding.Lost
			}
		}
		if actualLost != test.expectedLost {
			t.Errorf("%s: the GPU findings lost %v, expected %v", name, actualLost, test.expectedLost)
		}
	}
}

func TestHostBoundVerdictNamesTopIdleSite(t *testing.T) {
	result := computeResult(t, repeatStep(100, func(s *streamBuilder) {
		s.addSampledWait(21, 40*ms, event.GPUKernel)
		addSleep(s, 35*ms, event.GPUIdle)
		addComputation(s, 25*ms, event.GPUIdle)
	}))
	if actual := result.Verdict; actual.Kind != HostBound || !strings.Contains(actual.Reason, "train.py:5") || strings.Contains(actual.Reason, "train.py:21") {
		t.Errorf("the verdict is %+v, expected %q at train.py:5 only", actual, HostBound)
	}
}

func TestBusiestGPUDecidesIfUnionIsTiedWithIdle(t *testing.T) {
	result := computeResult(t, repeatStep(20, func(s *streamBuilder) {
		start := s.now
		s.addSampledWait(21, 10*ms, event.GPUKernel)
		s.sampleGPU(gpu1, start, event.GPUIdle)
		start = s.now
		s.advanceTime(9 * ms)
		s.sampleHost(start, event.ThreadInWait, "hipStreamSynchronize", event.GPUKernel)
		s.sampleGPU(gpu0, start, event.GPUIdle)
		s.sampleGPU(gpu1, start, event.GPUKernel)
		start = s.now
		addSleep(s, 19*ms, event.GPUIdle)
		s.sampleGPU(gpu1, start, event.GPUIdle)
	}))
	hasUnion := slices.ContainsFunc(result.GPUTimelines, func(timeline GPUTimeline) bool { return timeline.isUnion })
	if result.Verdict.Kind != HostBound || result.GPUTime.Name != "GPU 0" || !hasUnion {
		t.Errorf("the verdict is %+v from the timelines %+v, expected %q from GPU 0 beside the union", result.Verdict, result.GPUTimelines, HostBound)
	}
}
