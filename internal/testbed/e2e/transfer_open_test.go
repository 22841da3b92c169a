package e2e

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
	"github.com/roctap/roctap/tracer"
)

func TestOpenCallDelaysOnlyWatermark(t *testing.T) {
	testbed.RequireRoot(t)
	const copyBytes = 128 << 20 // takes over two minutes at 1 MB/s
	var s testbed.Script
	host, device := s.Alloc(testbed.Pinned, 0, copyBytes), s.Alloc(testbed.Device, 0, copyBytes)
	s.MarkReady()
	s.Copy(testbed.Copy{Function: "hipMemcpy", Dst: device, Src: host})
	var emptyScript testbed.Script
	release := testbed.NewestRelease(t)
	w := release.NewScriptWorkload(t, &s, testbed.WithBandwidth(1), testbed.PauseAt(testbed.PointReady))
	blockedProcess, shortLivedProcess := w.Start(t), release.NewScriptWorkload(t, &emptyScript, testbed.PauseAt(testbed.PointStart)).Start(t)
	blockedProcess.WaitForPause(t, testbed.PointReady)
	shortLivedProcess.WaitForPause(t, testbed.PointStart)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	tracing, err := tracer.Start(ctx, tracer.Config{PIDs: []int{blockedProcess.PID, shortLivedProcess.PID}, Sysroot: w.Sysroot.Dir, SampleHz: -1})
	testbed.RequireNoError(t, err)
	defer tracing.Close()
	blockedProcess.Resume(t)

	var callStartTime, exitTime event.Time
	err = tracing.Run(ctx, event.Tee(&eventtest.Checker{}, event.ConsumerFunc(func(b *event.Batch) error {
		if i := slices.IndexFunc(b.Calls, func(c event.Call) bool { return c.Bytes.Value == copyBytes }); i >= 0 && callStartTime == 0 {
			callStartTime = b.Calls[i].Start // of the nested HSA call
			shortLivedProcess.Wait(t)
		}
		if len(b.Exits) > 0 && ctx.Err() == nil {
			exitTime = b.Exits[0].Time
		}
		if exitTime != 0 && slices.ContainsFunc(b.Readings, func(r event.Reading) bool { return r.Time > exitTime }) {
			cancel()
		}
		return nil
	})))
	if err != nil || exitTime <= callStartTime || !errors.Is(ctx.Err(), context.Canceled) {
		t.Errorf("the call opened at %d, the exit was at %d, and the run ended with %v after %v; expected a later exit, no error and cancellation", callStartTime, exitTime, err, ctx.Err())
	}
}
