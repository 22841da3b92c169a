package export

import "github.com/roctap/roctap/event"

// applyCompletions returns a consumer that applies each completion to its call, for formats that cannot amend a copy after writing
// it. The batches that it passes to downstream have no completions. The stream must be a replay, in which a completion is in the
// batch of its call.
func applyCompletions(downstream event.Consumer) event.Consumer {
	var completedCalls []event.Call
	transfers := map[event.CallID]event.Transfer{}
	return event.ConsumerFunc(func(batch *event.Batch) error {
		if len(batch.Completions) == 0 {
			return downstream.Consume(batch)
		}
		clear(transfers)
		for _, completion := range batch.Completions {
			transfers[completion.Call] = completion.Transfer
		}
		completedCalls = append(completedCalls[:0], batch.Calls...) // other consumers receive batch too
		for i := range completedCalls {
			if transfer, found := transfers[completedCalls[i].ID]; found {
				completedCalls[i].Transfer = transfer
			}
		}
		completedBatch := *batch
		completedBatch.Calls, completedBatch.Completions = completedCalls, nil
		return downstream.Consume(&completedBatch)
	})
}
