package stream

import (
	"cmp"

	"github.com/roctap/roctap/event"
)

// AppendBatch appends a copy of each event of src to dst. dst keeps its recording, if it has one, and the later of the two watermarks.
func AppendBatch(dst, src *event.Batch) {
	dst.Recording = cmp.Or(dst.Recording, src.Recording)
	dst.Processes = append(dst.Processes, src.Processes...)
	dst.Threads = append(dst.Threads, src.Threads...)
	dst.Stacks = append(dst.Stacks, src.Stacks...)
	dst.Counters = append(dst.Counters, src.Counters...)
	dst.Calls = append(dst.Calls, src.Calls...)
	dst.Completions = append(dst.Completions, src.Completions...)
	dst.ShortWaits = append(dst.ShortWaits, src.ShortWaits...)
	dst.Samples = append(dst.Samples, src.Samples...)
	dst.WallSamples = append(dst.WallSamples, src.WallSamples...)
	dst.GPUActivities = append(dst.GPUActivities, src.GPUActivities...)
	dst.Ranges = append(dst.Ranges, src.Ranges...)
	dst.Readings = append(dst.Readings, src.Readings...)
	dst.Losses = append(dst.Losses, src.Losses...)
	dst.Notices = append(dst.Notices, src.Notices...)
	dst.Exits = append(dst.Exits, src.Exits...)
	dst.Watermark = max(dst.Watermark, src.Watermark)
}
