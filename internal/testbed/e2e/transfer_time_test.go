package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// findCopiesByLabel returns the copies with the given label, and fails the test if there are none.
func (r transferTrace) findCopiesByLabel(t testing.TB, label string) []tracetest.CallPair {
	t.Helper()
	pairs := slices.DeleteFunc(slices.Clone(r.copies), func(p tracetest.CallPair) bool { return p.Expected.Label != label })
	if len(pairs) == 0 {
		t.Fatalf("no copy is labeled %s", label)
	}
	return pairs
}

// computeDurationRatios returns the recorded duration of each of pairs divided by the simulator's, in ascending order.
func (r transferTrace) computeDurationRatios(t testing.TB, pairs []tracetest.CallPair) (ratios []float64) {
	t.Helper()
	for _, pair := range pairs {
		packets := r.findPackets(pair.Expected)
		if len(packets) != 1 || pair.Recorded.Transfer.Timing == event.TimingUnknown {
			t.Fatalf("%+v has the packets %+v and the transfer %+v, expected one packet and a timing", pair.Expected, packets, pair.Recorded.Transfer)
		}
		ratios = append(ratios, float64(pair.Recorded.Transfer.Duration())/float64(packets[0].Duration()))
	}
	slices.Sort(ratios)
	return ratios
}

// pinnedCopyScript is a script of copies from pinned memory, each with a unique size.
type pinnedCopyScript struct {
	testbed.Script
	host, device testbed.Buffer
	stream       testbed.Stream
	copyCount    int
}

func newPinnedCopyScript() *pinnedCopyScript {
	s := &pinnedCopyScript{}
	s.host, s.device, s.stream = s.Alloc(testbed.Pinned, 0, 1<<20), s.Alloc(testbed.Device, 0, 1<<20), s.NewStream(0)
	s.addCopy("hipMemcpyWithStream", "")
	s.MarkReady()
	return s
}

func (s *pinnedCopyScript) addCopy(function, label string) {
	s.copyCount++
	s.Copy(testbed.Copy{Function: function, Dst: s.device, Src: s.host, Bytes: 64<<10 + s.copyCount, Stream: s.stream, Label: label})
}

// The residual error depends on the scheduling latency of the signal poller, so the test checks only the most accurate
// copy of each label. BenchmarkTransferDurations reports the medians.
func TestTransferDurationsMatchSimulator(t *testing.T) {
	testbed.ForEachRuntime(t, func(t *testing.T, release testbed.Release) {
		r := traceScript(t, release, &newDurationScript(20*time.Millisecond, 6).Script, testbed.PointReady, testbed.WithDelay(20*time.Millisecond))
		r.assertCompletions(t)
		for _, label := range durationLabels {
			ratios := r.computeDurationRatios(t, r.findCopiesByLabel(t, label))
			if !slices.ContainsFunc(ratios, func(ratio float64) bool { return 0.9 < ratio && ratio < 1.1 }) {
				t.Errorf("%s copies have these ratios of recorded to actual duration: %.2f, expected one from 0.9 to 1.1", label, ratios)
			}
		}
		assertCopiesInFlight(t, r)
	})
}

var durationLabels = []string{"single", "queued", "unawaited"}

func newDurationScript(transferTime time.Duration, roundCount int) *pinnedCopyScript {
	s := newPinnedCopyScript()
	for range roundCount {
		s.addCopy("", "single")
		s.WaitStream(s.stream)
		s.addCopy("", "first")
		for range 3 {
			s.addCopy("", "queued")
		}
		s.WaitStream(s.stream)
		s.addCopy("", "unawaited")
		s.Sleep(4 * transferTime)
		s.WaitStream(s.stream)
	}
	return s
}

func assertCopiesInFlight(t *testing.T, r transferTrace) {
	t.Helper()
	var expected, got float64
	for _, pair := range r.copies {
		expected += float64(pair.Recorded.Transfer.Duration())
	}
	for _, counter := range r.Counters {
		if counter.Name != event.CopiesInFlight {
			continue
		}
		if r.findGPUIndex(counter.Agent) != 0 || counter.Source != string(event.HostToDevice) {
			t.Errorf("the in-flight counter is %+v, expected only uploads to GPU 0", counter)
		}
		readings := r.CounterReadings(counter.ID)
		for i, reading := range readings[1:] {
			got += readings[i].Value * float64(reading.Time-readings[i].Time)
		}
	}
	if got < expected*0.999 || got > expected*1.001 {
		t.Errorf("copies were in flight for %.0f ns, expected the transfers' total of %.0f ns", got, expected)
	}
}

func TestHardwareTimestampsAreIgnoredWhenStale(t *testing.T) {
	assertTimestamps := func(t *testing.T, release testbed.Release, env ...string) {
		s := newPinnedCopyScript()
		s.SetProfiling(true)
		for range 150 { // enough to wrap around HIP's ring of signals
			s.addCopy("hipMemcpyWithStream", "profiled")
			s.Sleep(5 * time.Millisecond)
		}
		s.SetProfiling(false)
		for range 80 {
			s.addCopy("hipMemcpyWithStream", "stale")
		}
		r := traceScript(t, release, &s.Script, testbed.PointReady, testbed.WithDelay(200*time.Microsecond), testbed.WithEnv(env...))
		r.assertCompletions(t)
		isMeasured := func(p tracetest.CallPair) bool { return p.Recorded.Transfer.Timing == event.Measured }
		if slices.ContainsFunc(r.findCopiesByLabel(t, "stale"), isMeasured) {
			t.Error("a duration is marked as measured with profiling off")
		}
		profiledCopies := r.findCopiesByLabel(t, "profiled")
		if isMeasured(profiledCopies[0]) {
			t.Error("a duration is marked as measured before the clock's rate can be known")
		}
		measuredCopies := slices.DeleteFunc(profiledCopies, func(p tracetest.CallPair) bool { return !isMeasured(p) })
		if len(measuredCopies) == 0 {
			t.Fatal("no duration is measured")
		}
		// The simulator writes its log between the end of a transfer and the end timestamp.
		if ratios := r.computeDurationRatios(t, measuredCopies); ratios[0] < 0.99 || ratios[0] > 1.2 {
			t.Errorf("ratios of measured to actual duration are %.2f, expected a minimum from 0.99 to 1.2", ratios)
		}
	}
	testbed.ForEachRelease(t, func(t *testing.T, release testbed.Release) { assertTimestamps(t, release) })
	// A kernel writes the same fields, so they are ignored if a wrapper may have substituted the signal.
	t.Run("ROCm 10.3 offsets", func(t *testing.T) {
		assertTimestamps(t, testbed.NewestRelease(t).WithProfiler(testbed.Profiler{}), sharedTimestampsEnv)
	})
}

func TestTransferDurationsExcludeQueueTime(t *testing.T) {
	testbed.ForEachRuntime(t, func(t *testing.T, release testbed.Release) {
		var s testbed.Script
		const copyBytes = 17 << 10 // from ROCm 6.4, a copy of up to 16 KiB is a kernel and has no signal
		host, device, stream := s.Alloc(testbed.Pinned, 0, 2*copyBytes), s.Alloc(testbed.Device, 0, 1<<20), s.NewStream(0)
		s.Copy(testbed.Copy{Function: "hipMemcpyWithStream", Dst: host, Src: device, Bytes: copyBytes - 1, Stream: stream})
		s.MarkReady()
		for i := range 4 {
			s.Fill(device, 1<<20, stream) // 100 ms
			s.Copy(testbed.Copy{Function: "hipMemcpyWithStream", Dst: host, Src: device, Bytes: copyBytes + i, Stream: stream, Label: "small"})
		}
		r := traceScript(t, release, &s, testbed.PointReady, testbed.WithBandwidth(10))
		r.assertCompletions(t)
		pairs := r.findCopiesByLabel(t, "small")
		if !slices.ContainsFunc(pairs, func(p tracetest.CallPair) bool {
			return p.Recorded.Queued() > p.Recorded.Blocked()*8/10 && p.Recorded.Transfer.Duration() < p.Recorded.Blocked()/5
		}) {
			t.Errorf("every copy's transfer time includes the preceding fill: %+v", pairs)
		}
	})
}

// No wait follows these copies until the end, so only polls can bound them.
func TestShortCopiesAreBoundedByPolls(t *testing.T) {
	const burstCount, idleTime = 10, 20 * time.Millisecond
	testbed.ForEachRelease(t, func(t *testing.T, release testbed.Release) {
		s := newPinnedCopyScript()
		for range burstCount {
			for range 3 {
				s.addCopy("", "unblocked")
			}
			s.Sleep(idleTime)
		}
		s.Fill(s.device, 1<<20, s.stream) // a kernel of 10 ms
		s.addCopy("", "blocked")
		s.Sleep(2 * idleTime)
		s.WaitStream(s.stream)
		r := traceScript(t, release, &s.Script, testbed.PointReady, testbed.WithBandwidth(100))
		r.assertCompletions(t)
		assertCopiesInFlight(t, r)
		pairs := r.findCopiesByLabel(t, "unblocked")
		if !slices.ContainsFunc(pairs, func(p tracetest.CallPair) bool { return p.Recorded.Transfer.Duration() < idleTime/2 }) {
			t.Errorf("the copies are %+v, expected a transfer of under %v", pairs, idleTime/2)
		}
	})
}

func TestWaitsBoundCopiesThatBypassHSA(t *testing.T) {
	testbed.ForEachRuntime(t, func(t *testing.T, release testbed.Release) {
		var s testbed.Script
		firstDeviceBuffer, secondDeviceBuffer, host := s.Alloc(testbed.Device, 0, 4096), s.Alloc(testbed.Device, 0, 4096), s.Alloc(testbed.Pinned, 0, 4096)
		firstStream, secondStream, copyBytes := s.NewStream(0), s.NewStream(0), 100
		addBlitCopy := func(stream testbed.Stream, label string) {
			copyBytes++
			s.Copy(testbed.Copy{Dst: firstDeviceBuffer, Src: secondDeviceBuffer, Bytes: copyBytes, Stream: stream, Label: label})
		}
		s.MarkReady()
		addBlitCopy(firstStream, "bounded")
		s.WaitStream(secondStream)
		recordedEvent := s.RecordEvent(firstStream)
		addBlitCopy(firstStream, "bounded")
		s.WaitEvent(recordedEvent)
		s.WaitStream(firstStream)

		// This thread's waits cover neither another thread's per-thread stream nor another GPU's default stream.
		s.StartThread(func() { addBlitCopy(testbed.PerThreadStream, "unknown") })
		s.JoinThreads()
		s.WaitStream(testbed.PerThreadStream)
		addBlitCopy(testbed.NullStream, "unknown")
		s.SetDevice(1)
		s.WaitStream(testbed.NullStream)
		s.WaitDevice()
		s.SetDevice(0)
		s.Copy(testbed.Copy{Function: "hipMemcpy", Dst: host, Src: firstDeviceBuffer, Bytes: 1000})

		addBlitCopy(secondStream, "late")
		s.Sleep(1200 * time.Millisecond)
		s.WaitStream(secondStream)
		r := traceScript(t, release, &s, testbed.PointReady, testbed.WithDelay(30*time.Millisecond))
		r.assertCompletions(t)
		for label, expected := range map[string]event.Timing{"bounded": event.UpperBound, "late": event.UpperBound, "unknown": event.TimingUnknown} {
			for _, pair := range r.findCopiesByLabel(t, label) {
				if got := pair.Recorded; got.Transfer.Timing != expected || got.Path != event.NoHSACopy {
					t.Errorf("the %s copy has the path %q and the transfer %+v, expected NoHSACopy, and an upper bound unless its label is unknown", label, got.Path, got.Transfer)
				}
			}
		}
		if !slices.ContainsFunc(r.Calls, func(c event.Call) bool { return c.Role == event.RoleWait && c.Stack != 0 && c.Blocked() > 0 }) {
			t.Error("no wait is recorded with its stack")
		}
	})
}

// BenchmarkTransferDurations reports the median ratio of the recorded to the actual duration of 5 ms transfers.
func BenchmarkTransferDurations(b *testing.B) {
	const transferTime = 5 * time.Millisecond
	for _, release := range testbed.RequireReleases(b) {
		b.Run(release.Name, func(b *testing.B) {
			for b.Loop() {
				r := traceScript(b, release, &newDurationScript(transferTime, 40).Script, testbed.PointReady, testbed.WithDelay(transferTime), testbed.WithPollInterval(20*time.Microsecond))
				for _, label := range durationLabels {
					ratios := r.computeDurationRatios(b, r.findCopiesByLabel(b, label))
					b.ReportMetric(ratios[len(ratios)/2], label+"/true")
				}
			}
		})
	}
}

// BenchmarkSignalPolling reports roctap's CPU usage in percent of a core, with a copy always pending and with none.
func BenchmarkSignalPolling(b *testing.B) {
	for name, delay := range map[string]time.Duration{"pending": 5 * time.Millisecond, "idle": 0} {
		b.Run(name, func(b *testing.B) {
			s := newPinnedCopyScript()
			if delay == 0 {
				s.Sleep(3 * time.Second)
			} else {
				s.Repeat(600, func() { s.addCopy("hipMemcpyWithStream", "") })
			}
			for b.Loop() {
				w := testbed.RequireReleases(b)[0].NewScriptWorkload(b, &s.Script, testbed.WithDelay(delay), testbed.PauseAt(testbed.PointReady, testbed.PointDone))
				process := w.Start(b)
				process.WaitForPause(b, testbed.PointReady)
				run := tracetest.AttachToWorkload(b, w, process.PID, "-F", "0")
				startTime, initialCPUSeconds := time.Now(), readCPUSeconds(b, run.PID)
				process.Resume(b)
				process.WaitForPause(b, testbed.PointDone)
				b.ReportMetric(100*(readCPUSeconds(b, run.PID)-initialCPUSeconds)/time.Since(startTime).Seconds(), "%core")
				run.StopRecording(b)
			}
		})
	}
}

func readCPUSeconds(b *testing.B, pid int) float64 {
	b.Helper()
	process, err := procfs.NewProc(pid)
	testbed.RequireNoError(b, err)
	stat, err := process.Stat()
	testbed.RequireNoError(b, err)
	return stat.CPUTime()
}
