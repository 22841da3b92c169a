package tracer

import (
	"slices"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/calls"
	"github.com/roctap/roctap/internal/ktime"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/stacks"
	"github.com/roctap/roctap/internal/target"
	"github.com/roctap/roctap/internal/transfer"
)

// stackRetention is how long the stack of a call that has not returned is retained.
const stackRetention = 10 * time.Minute

// merger builds the event stream from the backlog, the samples and the readings. It runs on the consumer's goroutine,
// so a slow consumer delays it.
type merger struct {
	*Tracer
	consumer   event.Consumer
	symbolizer *stacks.Symbolizer
	calls      *calls.Dispatcher
	gpus       gpuTimeline
	batch      event.Batch
	watermark  event.Time

	idTable
	pendingExits   []*target.Process // kept until the end watermark passes their end
	pendingSamples []stacks.Sample   // kept until the end watermark passes their time
	currentCall    probe.Call        // a field, because a local variable would be allocated on the heap
	lastUsageTime  event.Time
	losses         lossCounters

	wallScanTime event.Time // when addWallSamples last ran
}

func newMerger(t *Tracer, consumer event.Consumer) *merger {
	m := &merger{Tracer: t, consumer: consumer, symbolizer: stacks.NewSymbolizer(t.stacks)}
	m.processes, m.processesByStreamID = map[uint32]*process{}, map[event.ProcessID]*process{}
	m.calls = calls.NewDispatcher(&m.batch, m.symbolizer.InternCallStack, transfer.NewCorrelator(&m.batch, t.machine, t.recording.Agents))
	m.gpus = m.newGPUTimeline()
	if t.hasLaunchProbes {
		m.calls.InternLaunchStack, m.gpus.AssignLaunch = m.symbolizer.InternLaunchStack, m.assignLaunch
	}
	m.batch.Recording = &t.recording
	if t.isBudgetUnsupported {
		m.batch.Notices = append(m.batch.Notices, event.Notice{
			Time: t.recording.Start, Text: "the overhead budget is not enforced, because this kernel has no uprobe_multi links; every call is traced, unless -p or --cgroup selects the processes",
		})
	}
	return m
}

func (m *merger) mergeBacklog(backlog <-chan *chunk, recycleChunk func(*chunk)) error {
	defer m.stopWallSamplers()
	burstWaiter, mergedUntil := m.stacks.NewBurstWaiter(), m.enableTime
	for chunk := range backlog {
		burstWaiter.Wait(mergedUntil)
		mergedUntil = max(mergedUntil, chunk.endWatermark)
		for _, window := range chunk.windows {
			m.addWindow(window)
		}
		for record := range chunk.iterateRecords() {
			m.addRecord(record)
		}
		if chunk.endWatermark != 0 {
			if err := m.advanceWatermark(chunk.endWatermark, chunk.startWatermark); err != nil {
				return err
			}
		}
		recycleChunk(chunk)
		if err := m.deliverBatch(); err != nil {
			return err
		}
	}
	return m.finishStream()
}

func (m *merger) addRecord(rawRecord []byte) {
	switch probe.Decode[probe.Header](rawRecord).Kind {
	case probe.RecordCall:
		m.currentCall = probe.Decode[probe.Call](rawRecord)
		m.gpus.addCall(&m.currentCall)
		m.addCall(&m.currentCall)
	case transfer.RecordObservation:
		observation := probe.Decode[transfer.Observation](rawRecord)
		m.addObservation(&observation)
		m.gpus.AddEngineUse(observation.Header.Process, observation.EngineUse)
	case transfer.RecordEngineUse:
		use := probe.Decode[transfer.PendingUse](rawRecord)
		m.gpus.AddEngineUse(use.Header.Process, use.EngineUse)
	case probe.RecordFrequency, probe.RecordFrequencyLimits:
		record := probe.Decode[probe.Frequency](rawRecord)
		m.addFrequency(&record)
	}
}

func (m *merger) addCall(record *probe.Call) {
	p := m.getProcess(record.Header.Process)
	if p == nil {
		m.losses.addCall(record)
		return
	}
	thread := m.getThread(p, &record.Thread)
	thread.hasCalledRuntime = true
	if isMissedEnd := m.calls.HandleRecord(thread.Thread, record); isMissedEnd {
		m.targets.ReportMissedExit(p.Process, event.Time(record.Start))
		m.losses.missedEnds.Add(event.Time(record.Start), record.Copy.Bytes)
	}
}

func (m *merger) addObservation(observation *transfer.Observation) {
	if p := m.processes[observation.Header.Process]; p != nil && p.threads[observation.TID] != nil {
		m.calls.HandleObservation(p.threads[observation.TID].Thread, observation)
	}
}

func (m *merger) addFrequency(record *probe.Frequency) {
	switch timestamp, cpu := event.Time(record.Time), int(record.Cpu); {
	case timestamp < m.recording.Start: // the first readings supersede it
	case record.Header.Kind == probe.RecordFrequency:
		m.machine.SetRequestedFrequency(timestamp, cpu, record.Khz)
	default:
		m.machine.SetFrequencyLimits(timestamp, cpu, record.Khz, record.MaxKhz)
	}
}

// advanceWatermark adds the events other than calls. No later call ends before endWatermark or starts before
// startWatermark. A call that never returns stalls startWatermark indefinitely, so samples, exits and losses do not
// depend on it.
func (m *merger) advanceWatermark(endWatermark, startWatermark event.Time) error {
	for _, runningProcess := range m.targets.ListRunningProcesses() {
		if runningProcess.UsesROCm() && !runningProcess.IsDeferred() {
			m.getProcess(runningProcess.ID)
		}
	}
	if endWatermark.Sub(m.lastUsageTime) > selfUsageInterval {
		m.recordSelfUsage()
	}
	if err := m.addSamples(endWatermark); err != nil {
		return err
	}
	m.addWallSamples(endWatermark)
	m.stacks.ExpireSnapshots(max(startWatermark, endWatermark.Add(-stackRetention)))
	m.addTargetUpdates(endWatermark)
	bufferedStart := m.calls.Advance(endWatermark, startWatermark)
	m.watermark = max(m.watermark, min(startWatermark-1, bufferedStart, m.machine.Flush(&m.batch)))
	m.batch.Watermark = m.watermark
	if err := m.addLosses(); err != nil {
		return err
	}
	m.gpus.Advance(endWatermark)
	return nil
}

// addSamples adds the samples that precede endWatermark. The ROCTx ranges of later ones are not known yet.
func (m *merger) addSamples(endWatermark event.Time) error {
	kernelLosses, err := m.probes.ReadLosses()
	if err != nil {
		return err
	}
	m.calls.SetRangeLossCount(kernelLosses.CallsByKind[probe.CallRange])
	samples, lostCount := m.stacks.DrainSamples()
	m.losses.untimedSampleCount += lostCount
	samples, m.pendingSamples = append(m.pendingSamples, samples...), nil
	for i := range samples {
		sample := &samples[i]
		if sample.Time >= endWatermark {
			m.pendingSamples = append(m.pendingSamples, *sample)
			continue
		}
		// A hypervisor can stall a CPU between a sample's timestamp and its submission.
		if p := m.getProcess(sample.Process); p != nil && sample.Time >= m.watermark {
			thread := m.getThread(p, &sample.Thread)
			m.batch.Samples = append(m.batch.Samples, event.Sample{
				Time: sample.Time, Thread: thread.ID, Stack: m.symbolizer.InternSampleStack(sample, &m.batch),
				Ranges: m.calls.LookupRanges(thread.Thread, sample.Time),
			})
		} else {
			m.losses.samples.Add(sample.Time, 0)
		}
	}
	return nil
}

// addTargetUpdates adds the pending notices, and the exits of the processes whose end precedes cutoffTime.
func (m *merger) addTargetUpdates(cutoffTime event.Time) {
	endedProcesses, notices := m.targets.DrainUpdates()
	for _, notice := range notices {
		notice.Time = max(notice.Time, m.recording.Start)
		m.batch.Notices = append(m.batch.Notices, notice)
	}
	m.pendingExits = slices.DeleteFunc(append(m.pendingExits, endedProcesses...), func(p *target.Process) bool {
		if p.EndTime >= cutoffTime {
			return false
		}
		m.removeProcess(p)
		return true
	})
}

func (m *merger) deliverBatch() error {
	defer m.batch.Reset()
	return m.consumer.Consume(&m.batch)
}

func (m *merger) finishStream() error {
	m.addTargetUpdates(ktime.Now())
	for _, p := range m.processes {
		m.finishWallSamples(p, ktime.Now())
	}
	m.gpus.Close()
	m.calls.Close(ktime.Now())
	m.recordSelfUsage()
	m.machine.Stop(&m.batch)
	m.machine = nil
	if err := m.addLosses(); err != nil {
		return err
	}
	m.batch.Watermark = ktime.Now()
	return m.deliverBatch()
}
