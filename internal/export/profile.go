package export

import (
	"io"
	"time"

	"github.com/google/pprof/profile"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream/timebase"
	"github.com/roctap/roctap/internal/textfmt"
	"github.com/roctap/roctap/pprofout"
)

type profileExporter struct {
	handleProfile func(*profile.Profile) error
	files         timebase.Files
	builders      []*pprofout.Builder
	startTimes    []int64 // the start of each filtered stream on the axis
}

// NewProfile returns an exporter that writes a pprof profile of files to w. For one file, it equals the profile that was
// written during the recording.
func NewProfile(w io.Writer, files timebase.Files) Exporter {
	return NewProfileFunc(files, func(p *profile.Profile) error { return pprofout.Write(w, p) })
}

// NewProfileFunc returns an exporter whose Close passes the profile of files to handleProfile.
func NewProfileFunc(files timebase.Files, handleProfile func(*profile.Profile) error) Exporter {
	return &profileExporter{handleProfile: handleProfile, files: files}
}

func (e *profileExporter) StartStream(file *timebase.File) event.Consumer {
	builder := pprofout.New()
	return event.ConsumerFunc(func(batch *event.Batch) error {
		if batch.Recording != nil {
			e.builders, e.startTimes = append(e.builders, builder), append(e.startTimes, file.ToAxisTime(batch.Recording.Start))
		}
		return builder.Consume(batch)
	})
}

func (e *profileExporter) Close() error {
	if len(e.builders) == 1 {
		return e.handleProfile(e.builders[0].Profile())
	}
	var profiles []*profile.Profile
	var duration time.Duration
	for i, builder := range e.builders {
		p, host := builder.Profile(), textfmt.EscapeNonPrintable(e.files[i].Node.Hostname)
		p.SetLabel("host", []string{host})
		// Merge deduplicates comments, which would hide equal losses in different files.
		for j, comment := range p.Comments {
			p.Comments[j] = textfmt.EscapeNonPrintable(e.files[i].Path) + ": " + comment
		}
		if profiles = append(profiles, p); p.DurationNanos > 0 { // otherwise the file is outside the filter's range
			duration = max(duration, time.Duration(e.startTimes[i]-e.startTimes[0]+p.DurationNanos))
		}
	}
	merged, err := profile.Merge(profiles)
	if err != nil {
		return err
	}
	merged.DurationNanos = int64(duration) // Merge sums the durations, but the recordings are concurrent
	return e.handleProfile(merged)
}
