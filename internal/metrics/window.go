package metrics

import (
	"fmt"
	"slices"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/pprofout"
	"github.com/roctap/roctap/smi"
)

// maxStallDuration is the longest time without a watermark after which a window is still complete. A tracer emits
// ten watermarks per second.
const maxStallDuration = time.Second

// A windowSerial numbers windows from 1, in the order in which they are opened. Every open window receives every batch,
// so the serial of the newest window in which an id is defined implies that it is defined in all older open windows.
type windowSerial uint64

// A window builds a profile from the batches that arrive while it is open. It converts them to a self-contained stream,
// in which each process, thread and stack is defined at its first use.
type window struct {
	serial      windowSerial
	profile     *pprofout.Builder
	start       event.Time
	wallStart   time.Time
	earlierGaps []event.Notice // the gaps that were open at start

	isStarted   bool        // the profile has received the recording
	definitions event.Batch // the definitions that the current batch needs
}

// startStream passes recording to the profile, with the window's start times, unless it has already done so.
func (w *window) startStream(recording *event.Recording) {
	if !w.isStarted {
		windowRecording := *recording
		w.isStarted, windowRecording.Start, windowRecording.WallStart = true, w.start, w.wallStart
		_ = w.profile.Consume(&event.Batch{Recording: &windowRecording, Notices: w.earlierGaps}) // a builder never fails
	}
}

// convertBatch returns the events of batch with the window's own definitions. [Exporter.closeWindow] sets the end time.
func (w *window) convertBatch(batch *event.Batch) event.Batch {
	convertedBatch := *batch
	convertedBatch.Processes, convertedBatch.Threads, convertedBatch.Stacks = w.definitions.Processes, w.definitions.Threads, w.definitions.Stacks
	convertedBatch.Counters = w.definitions.Counters
	if len(w.definitions.Readings) > 0 {
		convertedBatch.Readings = slices.Concat(w.definitions.Readings, batch.Readings)
	}
	convertedBatch.Recording, convertedBatch.Watermark = nil, 0
	return convertedBatch
}

// updateWindows adds batch to the profile of each open window.
func (e *Exporter) updateWindows(batch *event.Batch) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	e.updateOpenGaps(batch)
	if batch.Watermark != 0 {
		e.lastWatermarkTime = e.now()
	}
	if len(e.windows) == 0 {
		return
	}
	for _, w := range e.windows {
		w.definitions.Reset()
	}
	for _, w := range e.windows {
		if !w.isStarted {
			e.defineInitialMemory(w)
		}
		w.startStream(&e.recording)
	}
	for _, counter := range batch.Counters {
		if counter.Name == event.GPUMemoryAtAttach {
			e.defineProcess(e.tables.Process(counter.Process))
			for _, w := range e.windows {
				w.definitions.Counters = append(w.definitions.Counters, counter)
			}
		}
	}
	for i := range batch.Calls {
		e.defineInWindows(batch.Calls[i].Thread, batch.Calls[i].Stack)
	}
	for _, waits := range batch.ShortWaits {
		e.defineInWindows(waits.Thread, 0)
	}
	for _, sample := range batch.Samples {
		e.defineInWindows(sample.Thread, sample.Stack)
	}
	for i := range batch.WallSamples {
		if sample := &batch.WallSamples[i]; !sample.IsBackground {
			e.defineInWindows(sample.Thread, sample.Stack)
		}
	}
	for _, activity := range batch.GPUActivities {
		e.defineProcess(e.tables.Process(activity.Process))
		for _, kernel := range activity.Kernels {
			e.defineInWindows(0, kernel.Stack)
		}
	}
	for _, w := range e.windows {
		convertedBatch := w.convertBatch(batch)
		_ = w.profile.Consume(&convertedBatch) // a builder never fails
	}
}

// updateOpenGaps applies the notices and exits of batch to the gaps with which a new window starts.
func (e *Exporter) updateOpenGaps(batch *event.Batch) {
	for _, notice := range batch.Notices {
		e.openGaps.Add(notice)
	}
	for _, exit := range batch.Exits {
		if p := e.tables.Process(exit.Process); p != nil {
			e.openGaps.CloseProcess(p.PID, exit.Time)
		}
	}
}

// defineInitialMemory adds the memory that each process holds to w, for which it was allocated before the attach.
func (e *Exporter) defineInitialMemory(w *window) {
	for p := range e.tables.Processes() {
		for _, counter := range p.memoryCounters {
			if counter.Name != smi.ProcessVRAM.String() || counter.gauge == nil {
				continue
			}
			e.defineProcess(p)
			definition := counter.Counter
			definition.Name = event.GPUMemoryAtAttach
			w.definitions.Counters = append(w.definitions.Counters, definition)
			w.definitions.Readings = append(w.definitions.Readings, event.Reading{Counter: counter.ID, Time: w.start, Value: counter.value})
		}
	}
}

// defineProcess adds the definition of p, unless it is nil, to each open window that lacks it.
func (e *Exporter) defineProcess(p *process) {
	if p == nil {
		return
	}
	for _, w := range e.windows {
		if p.definedIn < w.serial {
			w.definitions.Processes = append(w.definitions.Processes, p.Process)
		}
	}
	p.definedIn = e.lastSerial
}

// defineInWindows adds the definitions of threadID, its process and stackID to each open window that lacks them.
// It skips an undefined id, whose events the profile then sums under "[other]".
func (e *Exporter) defineInWindows(threadID event.ThreadID, stackID event.StackID) {
	if t := e.tables.Thread(threadID); t != nil && t.definedIn < e.lastSerial {
		e.defineProcess(t.process)
		for _, w := range e.windows {
			if t.definedIn < w.serial {
				w.definitions.Threads = append(w.definitions.Threads, t.Thread)
			}
		}
		t.definedIn = e.lastSerial
	}
	if s := e.tables.Stack(stackID); s != nil && s.definedIn < e.lastSerial {
		definition := event.Stack{ID: stackID, Frames: s.copyFrames()}
		for _, w := range e.windows {
			if s.definedIn < w.serial {
				w.definitions.Stacks = append(w.definitions.Stacks, definition)
			}
		}
		s.definedIn = e.lastSerial
	}
}

func (e *Exporter) openWindow() *window {
	w := &window{profile: pprofout.New(), start: e.now(), wallStart: time.Now().UTC()}
	e.mutex.Lock()
	defer e.mutex.Unlock()
	w.earlierGaps = slices.Clone(e.openGaps)
	e.lastSerial++
	w.serial, e.windows = e.lastSerial, append(e.windows, w)
	return w
}

// closeWindow stops updating w and returns its profile, which the caller then owns.
func (e *Exporter) closeWindow(w *window) *pprofout.Builder {
	e.mutex.Lock()
	e.windows = slices.DeleteFunc(e.windows, func(other *window) bool { return other == w })
	lastWatermarkTime := e.lastWatermarkTime
	e.mutex.Unlock()
	w.startStream(&event.Recording{})
	finalBatch := event.Batch{Watermark: e.now()}
	if stallDuration := finalBatch.Watermark.Sub(lastWatermarkTime); lastWatermarkTime != 0 && stallDuration > maxStallDuration {
		finalBatch.Notices = []event.Notice{{
			Time: lastWatermarkTime, Kind: event.NoticeTruncated,
			Text: fmt.Sprintf("roctap was stalled for the last %v, so the calls and losses of that time are missing", stallDuration.Round(time.Millisecond)),
		}}
	}
	_ = w.profile.Consume(&finalBatch) // a builder never fails
	return w.profile
}
