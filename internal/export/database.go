package export

import (
	"fmt"
	"slices"

	"github.com/roctap/roctap/agents"
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream"
	"github.com/roctap/roctap/internal/stream/timebase"
	"github.com/roctap/roctap/rocpd"
)

type databaseExporter struct {
	writer       *rocpd.Writer
	files        timebase.Files
	maxWatermark event.Time
	maxIDs       idSet
}

// An idSet holds one id of each kind.
type idSet struct {
	process event.ProcessID
	thread  event.ThreadID
	stack   event.StackID
	counter event.CounterID
	call    event.CallID
}

// NewDatabase returns an exporter that merges files into one rocpd file at path. AMD's viewer aligns processes only within
// one file.
func NewDatabase(path string, files timebase.Files) (Exporter, error) {
	firstFile := files[0]
	for _, f := range files[1:] {
		if f.Node.Hostname != firstFile.Node.Hostname || f.ClockOffset != firstFile.ClockOffset || f.SamplePeriod != firstFile.SamplePeriod {
			return nil, fmt.Errorf("a rocpd file has one node, one boot and one sampling rate, which %s and %s do not share; "+
				"export them one by one, or in any other format", firstFile.Path, f.Path)
		}
	}
	writer, err := rocpd.Create(path)
	if err != nil {
		return nil, err
	}
	writer.ExpandSamples = true
	return &databaseExporter{writer: writer, files: files}, nil
}

func (e *databaseExporter) StartStream(file *timebase.File) event.Consumer {
	baseIDs := e.maxIDs
	var renumberedBatch event.Batch
	return event.ConsumerFunc(func(batch *event.Batch) error {
		renumberedBatch.Reset()
		stream.AppendBatch(&renumberedBatch, batch)
		renumberedBatch.Recording, renumberedBatch.Watermark = nil, 0
		if batch.Recording != nil && file == e.files[0] {
			renumberedBatch.Recording = new(*batch.Recording)
			renumberedBatch.Recording.Agents = mergeAgents(e.files)
		}
		// A watermark also applies to the events of later files, so only those of the last file are forwarded.
		if e.maxWatermark = max(e.maxWatermark, batch.Watermark); file == e.files[len(e.files)-1] {
			renumberedBatch.Watermark = batch.Watermark
		}
		for item := range renumberedBatch.All() {
			e.renumberIDs(item, baseIDs)
		}
		return e.writer.Consume(&renumberedBatch)
	})
}

// mergeAgents returns the union of the agents of files, which are from one node. Each file may have only a subset.
func mergeAgents(files timebase.Files) []agents.Agent {
	var mergedAgents []agents.Agent
	for _, f := range files {
		for _, agent := range f.Agents {
			if !slices.ContainsFunc(mergedAgents, func(a agents.Agent) bool { return a.ID == agent.ID }) {
				mergedAgents = append(mergedAgents, agent)
			}
		}
	}
	return mergedAgents
}

// renumberIDs adds baseIDs to each nonzero id of item, so that they follow the ids of the earlier files.
func (e *databaseExporter) renumberIDs(item any, baseIDs idSet) {
	offsetProcess := func(id *event.ProcessID) { offsetID(id, baseIDs.process, &e.maxIDs.process) }
	offsetThread := func(id *event.ThreadID) { offsetID(id, baseIDs.thread, &e.maxIDs.thread) }
	offsetStack := func(id *event.StackID) { offsetID(id, baseIDs.stack, &e.maxIDs.stack) }
	offsetCounter := func(id *event.CounterID) { offsetID(id, baseIDs.counter, &e.maxIDs.counter) }
	offsetCall := func(id *event.CallID) { offsetID(id, baseIDs.call, &e.maxIDs.call) }
	switch item := item.(type) {
	case *event.Process:
		offsetProcess(&item.ID)
	case *event.Thread:
		offsetThread(&item.ID)
		offsetProcess(&item.Process)
	case *event.Stack:
		offsetStack(&item.ID)
	case *event.Counter:
		offsetCounter(&item.ID)
		offsetProcess(&item.Process)
	case *event.Call:
		offsetCall(&item.ID)
		offsetCall(&item.Parent)
		offsetThread(&item.Thread)
		offsetStack(&item.Stack)
		if item.Allocation != nil {
			item.Allocation = new(*item.Allocation) // the original is immutable
			offsetCall(&item.Allocation.Allocator)
		}
	case *event.Completion:
		offsetCall(&item.Call)
	case *event.ShortWaits:
		offsetThread(&item.Thread)
	case *event.Sample:
		offsetThread(&item.Thread)
		offsetStack(&item.Stack)
	case *event.WallSample:
		offsetThread(&item.Thread)
		offsetStack(&item.Stack)
	case *event.GPUActivity:
		offsetProcess(&item.Process)
		item.Kernels = slices.Clone(item.Kernels) // the original is immutable
		for i := range item.Kernels {
			offsetStack(&item.Kernels[i].Stack)
		}
	case *event.Range:
		offsetThread(&item.Thread)
	case *event.Reading:
		offsetCounter(&item.Counter)
	case *event.Notice:
		offsetProcess(&item.Process)
	case *event.Exit:
		offsetProcess(&item.Process)
	}
}

func offsetID[ID ~uint32 | ~uint64](id *ID, base ID, maxID *ID) {
	if *id != 0 {
		*id += base
		*maxID = max(*maxID, *id)
	}
}

func (e *databaseExporter) Close() error {
	_ = e.writer.Consume(&event.Batch{Watermark: e.maxWatermark}) // Close returns the error
	return e.writer.Close()
}
