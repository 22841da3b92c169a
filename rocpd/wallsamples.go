package rocpd

import (
	"slices"

	"github.com/roctap/roctap/event"
)

// addWallSamples stores samples in the journal. As regions, they would overlap the calls on a thread's track, and AMD's
// summaries would count them as measured times.
func (w *Writer) addWallSamples(samples []event.WallSample) {
	for chunk := range slices.Chunk(samples, maxBatchEvents) {
		records := make([]wallSampleRecord, len(chunk))
		for i, sample := range chunk {
			w.db.requireDefined(w.tables.Thread(sample.Thread), sample.Thread)
			attributes := wallAttributes{
				Thread: sample.Thread, State: sample.State, IsOnCPU: sample.IsOnCPU, Function: sample.Function,
				GPUState: sample.GPUState, IsPrimary: sample.IsPrimary, IsBackground: sample.IsBackground,
			}
			attributesID, found := w.wallAttributes[attributes]
			if !found {
				attributesID = w.wallAttributes.put(attributes, w.findOrAddString(w.db.marshal(attributes)))
			}
			records[i] = wallSampleRecord{
				attributesID, encodeStackID(sample.Stack), int64(sample.Start), int64(sample.Duration()), int64(sample.Samples),
				w.internRanges(sample.Ranges),
			}
		}
		w.appendJournal(tagWallSamples, records)
	}
}

func (r *replay) decodeWallSample(record wallSampleRecord) event.WallSample {
	attributesID, stackID, start, duration, sampleCount, rangesID := record[0], record[1], record[2], record[3], record[4], record[5]
	attributes, found := r.wallAttributes[attributesID]
	if !found {
		attributes = r.wallAttributes.put(attributesID, r.db.decodeString[wallAttributes](attributesID))
	}
	r.requireDefined(r.tables.Thread(attributes.Thread))
	return event.WallSample{
		Thread: attributes.Thread, Stack: decodeStackID(uint64(stackID)), Start: event.Time(start), End: event.Time(start + duration),
		Samples: uint32(sampleCount), State: attributes.State, IsOnCPU: attributes.IsOnCPU, Function: attributes.Function,
		GPUState: attributes.GPUState, Ranges: r.readRanges(rangesID), IsPrimary: attributes.IsPrimary, IsBackground: attributes.IsBackground,
	}
}
