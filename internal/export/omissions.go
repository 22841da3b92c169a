package export

import (
	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/report"
	reporttext "github.com/roctap/roctap/internal/report/text"
	"github.com/roctap/roctap/internal/stream/timebase"
)

// Omissions collects the losses, gaps and coverage of streams. It passes only those events to a report, since aggregating the others
// would cost more than most exports do.
type Omissions struct{ report *report.Report }

// NewOmissions returns an empty collector.
func NewOmissions() Omissions { return Omissions{report.New()} }

// StartStream returns the consumer for file.
func (o Omissions) StartStream(file *timebase.File) event.Consumer {
	downstream := o.report.StartStream(file)
	return event.ConsumerFunc(func(batch *event.Batch) error {
		selectedBatch := event.Batch{
			Recording: batch.Recording, Processes: batch.Processes, Threads: batch.Threads,
			Readings: batch.Readings, Losses: batch.Losses, Notices: batch.Notices, Exits: batch.Exits, Watermark: batch.Watermark,
		}
		for i := range batch.Calls {
			if call := &batch.Calls[i]; call.Role == event.RoleCopy && !call.Bytes.Known {
				selectedBatch.Calls = append(selectedBatch.Calls, *call)
				selectedBatch.Calls[len(selectedBatch.Calls)-1].Stack = 0
			}
		}
		for _, counter := range batch.Counters {
			if counter.Name == event.CallCoverage {
				selectedBatch.Counters = append(selectedBatch.Counters, counter)
			}
		}
		return downstream.Consume(&selectedBatch)
	})
}

// ListLines returns one unescaped line for each kind of loss, and for each of the first gaps.
func (o Omissions) ListLines() []string { return reporttext.ListOmissions(o.report.Result()) }
