package report

import (
	"cmp"
	"slices"
	"time"

	"github.com/roctap/roctap/event"
)

// Recording is one stream of a report.
type Recording struct {
	Host     string        `json:"host"`
	Start    time.Time     `json:"start,omitzero"` // unknown in the files of other tools
	Offset   time.Duration `json:"offset_ns"`      // from the start of the report
	Duration time.Duration `json:"duration_ns"`
	// The overhead of roctap's own process: CPU time as a fraction of one core, and peak resident memory. Zero is
	// unknown.
	TracerCores float64 `json:"tracer_cores,omitzero"`
	TracerBytes uint64  `json:"tracer_peak_bytes,omitzero"`

	// Unsynchronized is set if the clock could not be aligned, so that Offset is unreliable.
	Unsynchronized bool `json:"-"`

	alignedStart   int64 // the start on the shared time axis, in nanoseconds
	baseTracerTime event.Reading
}

// addTracerTime updates TracerCores from reading, a cumulative CPU time. The baseline is the first reading, or the last
// one up to start, which excludes startup and the time before a filter's range.
func (r *Recording) addTracerTime(reading event.Reading, start event.Time) {
	if r.baseTracerTime.Time == 0 || reading.Time <= start {
		r.baseTracerTime = reading
	}
	r.TracerCores = computeRatio(reading.Value-r.baseTracerTime.Value, reading.Time.Sub(r.baseTracerTime.Time).Seconds())
}

// setRecordings sets r.Recordings, r.Start and r.Duration from recordings.
func (r *Result) setRecordings(recordings []Recording) {
	// A time filter may have excluded some recordings entirely.
	r.Recordings = slices.DeleteFunc(slices.Clone(recordings), func(recording Recording) bool { return recording.Duration == 0 })
	if len(r.Recordings) == 0 {
		r.Recordings = slices.Clone(recordings)
	}
	slices.SortStableFunc(r.Recordings, func(a, b Recording) int { return cmp.Compare(a.alignedStart, b.alignedStart) })
	var end time.Duration
	for i := range r.Recordings {
		recording := &r.Recordings[i]
		recording.Offset = time.Duration(recording.alignedStart - r.Recordings[0].alignedStart)
		if r.Start.IsZero() && !recording.Start.IsZero() {
			r.Start = recording.Start.Add(-recording.Offset)
		}
		r.Duration += max(recording.Offset+recording.Duration-max(end, recording.Offset), 0)
		end = max(end, recording.Offset+recording.Duration)
	}
}
