package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

func TestOptionalProbesAreDetachedAtHighRates(t *testing.T) {
	const lateCopyCount, lateCopyBytes = 10, 1 << 20
	testbed.ForEachRuntime(t, func(t *testing.T, release testbed.Release) {
		var s testbed.Script
		host, device, stream := s.Alloc(testbed.Pinned, 0, 2<<20), s.Alloc(testbed.Device, 0, 2<<20), s.NewStream(0)
		s.MarkReady()
		s.Repeat(1000, func() { s.Copy(testbed.Copy{Dst: device, Src: host, Bytes: 64 << 10, Stream: stream}) })
		s.WaitStream(stream)
		s.Repeat(1000, func() { s.RecordEvent(stream) })
		s.Pause("detached")
		s.Repeat(lateCopyCount, func() { s.Copy(testbed.Copy{Dst: device, Src: host, Bytes: lateCopyBytes, Stream: stream}) })
		s.WaitStream(stream)
		s.CaptureGraph(stream, func() { s.Copy(testbed.Copy{Dst: device, Src: host, Stream: stream}) })
		s.Pause("captured")
		w := release.NewScriptWorkload(t, &s, testbed.WithDelay(50*time.Microsecond), testbed.PauseAt(testbed.PointReady, "detached", "captured"))
		process := startUntilReady(t, w)
		run := tracetest.AttachToWorkload(t, w, process.PID)
		process.Resume(t)
		process.WaitForPause(t, "detached")
		tracetest.WaitForNoProbe(t, process.PID, release.HIP, "hipEventRecord") // requested after the exits' detachment
		process.Resume(t)
		process.WaitForPause(t, "captured")
		tracetest.WaitForProbe(t, process.PID, release.HIP, "hipEventRecord")
		process.Wait(t)
		r := run.FinishRecording(t)

		r.RequireCalls(t, w.ReadCalls(t))
		lateCopies := slices.DeleteFunc(r.Copies(), func(call event.Call) bool { return call.Bytes.Value != lateCopyBytes })
		if len(lateCopies) != lateCopyCount {
			t.Errorf("the recording has %d copies after the detachment, expected %d", len(lateCopies), lateCopyCount)
		}
		for _, call := range lateCopies {
			if call.Path != event.Engine || !call.Dst.GPU.Known || call.Transfer.Timing == event.TimingUnknown {
				t.Errorf("the copy is %+v, expected the path %q, a GPU and a transfer time", call, event.Engine)
			}
			childIndex := slices.IndexFunc(r.Calls, func(child event.Call) bool { return child.Parent == call.ID })
			if childIndex < 0 || r.Calls[childIndex].End != 0 {
				t.Errorf("copy %d has no nested call with an unknown end, expected one", call.ID)
			}
		}
	})
}

// The second process starts after the library has been probed for the first.
func TestEventProbesAreDetachedFromOneProcessSystemWide(t *testing.T) {
	if !ensureIsolated(t) {
		return
	}
	release := testbed.NewestRelease(t).WithPrivateLibraries(t)
	var s testbed.Script
	stream := s.NewStream(0)
	s.MarkReady()
	s.Repeat(1000, func() { s.RecordEvent(stream) })
	w := release.NewScriptWorkload(t, &s, testbed.PauseAt(testbed.PointReady, testbed.PointDone))
	idleProcess := startUntilReady(t, w)
	run := tracetest.StartRecording(t, "-a", "--sysroot", w.Sysroot.Dir)
	busyProcess := startUntilReady(t, w)
	tracetest.WaitForProbe(t, busyProcess.PID, release.HIP, "hipEventRecord")
	busyProcess.Resume(t)
	tracetest.WaitForNoProbe(t, busyProcess.PID, release.HIP, "hipEventRecord")
	tracetest.WaitForProbe(t, busyProcess.PID, release.HIP, "hipMemcpy")
	tracetest.WaitForProbe(t, idleProcess.PID, release.HIP, "hipEventRecord")
	run.StopRecording(t)
}

// HIP 7.2 keeps a stream on the SDMA engine of its first upload, on which gfx90a rejects downloads. HIP then zeroes the
// signal, and enqueues a blit kernel.
func TestRejectedCopyIsNotCompleteWithoutSubmissionExits(t *testing.T) {
	const uploadBytes, downloadBytes, transferTime = 64 << 10, 1 << 20, 20 * time.Millisecond
	release := testbed.NewestRelease(t)
	var s testbed.Script
	host, device, stream := s.Alloc(testbed.Pinned, 0, 2<<20), s.Alloc(testbed.Device, 0, 2<<20), s.NewStream(0)
	upload := testbed.Copy{Dst: device, Src: host, Bytes: uploadBytes, Stream: stream}
	s.MarkReady()
	s.Repeat(300, func() { s.Copy(upload) })
	s.Repeat(1000, func() { s.RecordEvent(stream) })
	s.WaitStream(stream)
	s.Pause("detached")
	s.Copy(upload)
	s.Copy(testbed.Copy{Dst: host, Src: device, Bytes: downloadBytes, Stream: stream})
	s.WaitStream(stream)
	w := release.NewScriptWorkload(t, &s, testbed.WithBandwidth(int(downloadBytes/transferTime.Microseconds())),
		testbed.PauseAt(testbed.PointReady, "detached"))
	process := startUntilReady(t, w)
	run := tracetest.AttachToWorkload(t, w, process.PID)
	process.Resume(t)
	process.WaitForPause(t, "detached")
	tracetest.WaitForNoProbe(t, process.PID, release.HIP, "hipEventRecord") // requested after the exits' detachment
	process.Wait(t)

	copies := run.FinishRecording(t).Copies()
	downloadIndex := slices.IndexFunc(copies, func(call event.Call) bool { return call.Bytes.Value == downloadBytes })
	if downloadIndex < 0 {
		t.Fatalf("the recording has no copy of %d bytes, expected one", downloadBytes)
	}
	if download := copies[downloadIndex]; download.Path != event.PathUnknown || download.Transfer.Duration() < transferTime {
		t.Errorf("the download has the path %q and the transfer %+v, expected an unknown path and at least %v",
			download.Path, download.Transfer, transferTime)
	}
}
