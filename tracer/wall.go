package tracer

import (
	"fmt"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/stacks"
	"github.com/roctap/roctap/internal/stacks/wall"
)

// wallSource is the wall-clock sampling of one process. It implements [wall.Stream].
type wallSource struct {
	merger   *merger
	process  *process
	sampler  *wall.Sampler
	timeline *wall.Timeline
	// pendingTicks are later than the end watermark, so the calls that precede them may not have been merged yet.
	pendingTicks []wall.Tick
}

// addWallSamples starts a sampler for each process that has loaded ROCm, and adds the ticks up to endWatermark.
func (m *merger) addWallSamples(endWatermark event.Time) {
	// A process that is not sampled yet became eligible after the previous call, or before tracing began.
	startTime := max(m.wallScanTime, m.enableTime)
	m.wallScanTime = ktime.Now()
	for _, p := range m.processes {
		if p.wall != nil {
			p.wall.addTicks(endWatermark)
		} else if m.wallPeriod > 0 && p.UsesROCm() && !p.IsDeferred() {
			p.wall = &wallSource{merger: m, process: p}
			p.wall.timeline = wall.NewTimeline(p.PID, p.wall, startTime, m.wallPeriod)
			p.wall.sampler = wall.StartSampler(func() (*stacks.ThreadReader, error) {
				return m.stacks.NewThreadReader(m.threadPrograms, p.Process)
			}, m.wallPeriod)
		}
	}
}

// finishWallSamples stops the sampler of p, if it has one, and adds the remaining samples up to end.
func (m *merger) finishWallSamples(p *process, end event.Time) {
	if p.wall != nil {
		p.wall.addTicks(end)
		p.wall.sampler.Stop()
		p.wall.timeline.Close(end)
		p.wall = nil
	}
}

// stopWallSamplers stops the samplers that remain if the stream ends with an error.
func (m *merger) stopWallSamplers() {
	for _, p := range m.processes {
		if p.wall != nil {
			p.wall.sampler.Stop()
		}
	}
}

func (s *wallSource) addTicks(cutoffTime event.Time) {
	ticks, err := s.sampler.DrainTicks()
	if err != nil {
		s.merger.batch.Notices = append(s.merger.batch.Notices,
			event.Notice{Time: ktime.Now(), PID: s.process.PID, Text: fmt.Sprintf("process %d has no wall-clock samples: %v", s.process.PID, err)})
	}
	for s.pendingTicks = append(s.pendingTicks, ticks...); len(s.pendingTicks) > 0 && s.pendingTicks[0].Time <= cutoffTime; {
		s.timeline.AddTick(s.pendingTicks[0])
		s.pendingTicks = s.pendingTicks[1:]
	}
}

// findThread returns the thread with identity if it is defined in the stream, and otherwise nil.
func (s *wallSource) findThread(identity *probe.Thread) *thread {
	if t := s.process.threads[identity.Tid]; t != nil && t.startTime == identity.StartTime {
		return t
	}
	return nil
}

func (s *wallSource) HasCalledRuntime(identity *probe.Thread) bool {
	t := s.findThread(identity)
	return t != nil && t.hasCalledRuntime
}

func (s *wallSource) FindGPUState(timestamp event.Time) event.GPUState {
	return s.merger.gpus.FindState(s.process.ID, timestamp)
}

func (s *wallSource) AddWait(start, end event.Time) {
	s.merger.gpus.AddSampledWait(s.process.ID, start, end)
}

func (s *wallSource) FindRanges(identity *probe.Thread, timestamp event.Time) *event.RangeStack {
	if t := s.findThread(identity); t != nil {
		return s.merger.calls.LookupRanges(t.Thread, timestamp)
	}
	return nil
}

func (s *wallSource) AddRun(run event.WallSample, sample *stacks.ThreadSample) {
	m := s.merger
	run.Thread, run.Stack = m.getThread(s.process, &sample.Identity).ID, m.symbolizer.InternThreadStack(sample.Stack, &m.batch)
	m.batch.WallSamples = append(m.batch.WallSamples, run)
}

func (s *wallSource) AddLoss(loss event.Loss) {
	s.merger.batch.Losses = append(s.merger.batch.Losses, loss)
}
