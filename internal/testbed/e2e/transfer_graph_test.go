package e2e

import (
	"slices"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
)

func TestGraphCopiesAreCountedOnceOrReportedAsHidden(t *testing.T) {
	const launchCount, copyBytes = 3, 100_000
	testbed.ForEachRuntime(t, func(t *testing.T, release testbed.Release) {
		directDispatchCount := launchCount
		if release.Major >= 7 { // from 6.4 a graph copies pinned memory with a blit kernel, at any size
			directDispatchCount = 0
		}
		for env, expectedVisibleCount := range map[string]int{"AMD_DIRECT_DISPATCH=1": directDispatchCount, "AMD_DIRECT_DISPATCH=0": 0} {
			t.Run(env, func(t *testing.T) {
				var s testbed.Script
				host, firstDeviceBuffer, secondDeviceBuffer := s.Alloc(testbed.Pinned, 0, copyBytes), s.Alloc(testbed.Device, 0, copyBytes), s.Alloc(testbed.Device, 0, copyBytes)
				stream := s.NewStream(0)
				s.MarkReady()
				s.Copy(testbed.Copy{Dst: firstDeviceBuffer, Src: host, Bytes: copyBytes - 1, Stream: stream})
				s.WaitStream(stream)
				graph := s.CaptureGraph(stream, func() {
					s.Copy(testbed.Copy{Dst: firstDeviceBuffer, Src: host, Stream: stream})
					s.Copy(testbed.Copy{Dst: secondDeviceBuffer, Src: firstDeviceBuffer, Stream: stream})
				})
				s.Repeat(launchCount, func() { s.LaunchGraph(graph, stream) })
				s.Copy(testbed.Copy{Dst: host, Src: secondDeviceBuffer, Bytes: copyBytes - 2, Stream: stream})
				s.WaitStream(stream)
				r := traceScript(t, release, &s, testbed.PointReady, testbed.WithEnv(env))

				r.assertNoWrongEndpoints(t)
				if checkedCount := r.assertCompletions(t); checkedCount != 2 {
					t.Errorf("%d of the 2 plain copies have a completion, expected both", checkedCount)
				}
				for _, pair := range r.copies {
					if pair.Recorded.Path == event.NoHSACopy {
						t.Errorf("%+v has the path NoHSACopy, but was submitted to HSA", pair.Recorded)
					}
				}
				visibleCopies := slices.DeleteFunc(r.Copies(), func(c event.Call) bool { return c.Parent == 0 })
				if len(visibleCopies) != expectedVisibleCount || len(r.Copies()) != 2+expectedVisibleCount {
					t.Errorf("expected 2 plain copies and %d in launches, got %+v", expectedVisibleCount, r.Copies())
				}
				for _, call := range visibleCopies {
					if call.Bytes.Value != copyBytes || call.Direction() != event.HostToDevice || call.Transfer.Timing == event.TimingUnknown {
						t.Errorf("a graph launch has the copy %+v, expected an upload of the graph's size with a timing", call)
					}
				}
				if got := r.CountLosses(event.OpaqueLaunches); got != launchCount {
					t.Errorf("%d launches are counted as opaque, expected %d", got, launchCount)
				}
			})
		}
	})
}

func TestGraphCaptureStartedBeforeAttach(t *testing.T) {
	testbed.ForEachRuntime(t, func(t *testing.T, release testbed.Release) {
		var s testbed.Script
		host, device, stream := s.Alloc(testbed.Pinned, 0, 4096), s.Alloc(testbed.Device, 0, 4096), s.NewStream(0)
		s.CaptureGraph(stream, func() {
			s.MarkReady()
			s.Copy(testbed.Copy{Dst: device, Src: host, Stream: stream})
		})
		w := release.NewScriptWorkload(t, &s)
		r := recordFromReady(t, w, "-F", "0")
		if r.RequireCalls(t, w.ReadCalls(t)); len(r.FindNotices("graph capture was not traced")) != 1 {
			t.Errorf("got the notices %+v, expected one about the capture", r.Notices)
		}
	})
}
