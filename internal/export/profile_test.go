package export

import (
	"bytes"
	"regexp"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/pprof/profile"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/stream/filter"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/eventtest"
	"github.com/roctap/roctap/internal/textfmt"
	"github.com/roctap/roctap/pprofout"
	"github.com/roctap/roctap/rocpd"
)

func TestProfileEqualsLiveProfile(t *testing.T) {
	live := pprofout.New()
	path := writeRecording(t, func(w event.Consumer) error { return eventtest.GenerateStream(3, 30, event.Tee(live, w)) })
	var expected bytes.Buffer
	testbed.RequireNoError(t, live.Write(&expected))
	if actual := exportToBytes(t, NewProfile, path); !bytes.Equal(actual, expected.Bytes()) {
		t.Errorf("the exported profile has %d bytes, expected the same %d bytes as the live profile", len(actual), expected.Len())
	}
}

func TestProfileOfTwoNodes(t *testing.T) {
	p, err := profile.ParseData(exportToBytes(t, NewProfile, recordTwoNodes(t)...))
	testbed.RequireNoError(t, err)
	bytesByHost := map[string]int64{}
	for _, sample := range p.Sample {
		bytesByHost[sample.Label["host"][0]] += sample.Value[0]
	}
	const bytesPerHost = 30e6 + 80e6 + 8 + 16 // the last 16 bytes are from a loss
	if diff := cmp.Diff(map[string]int64{"early": bytesPerHost, "late": bytesPerHost}, bytesByHost); diff != "" {
		t.Errorf("the profile's bytes by host (-expected +actual):\n%s", diff)
	}
	if title := p.Mapping[0].File; title != textfmt.EscapeNonPrintable(injectionName) {
		t.Errorf("the profile has the title %q, expected the name of the first file's program", title)
	}
	if duration := time.Duration(p.DurationNanos); duration != 125*time.Millisecond || len(p.Comments) != 4 {
		t.Errorf("the profile has the duration %v and the comments %q, expected 125ms and 4 comments", duration, p.Comments)
	}
}

func TestDurationExcludesFileOutsideRange(t *testing.T) {
	files := openFiles(t, recordTwoNodes(t)...)
	exportRange := func(e Exporter) {
		var rangeFilter filter.Filter
		testbed.RequireNoError(t, rangeFilter.To.Set("15ms"))
		for _, file := range files {
			testbed.RequireNoError(t, rocpd.Replay(file.Path, rangeFilter.WrapConsumer(file, e.StartStream(file))))
		}
		testbed.RequireNoError(t, e.Close())
	}
	var output bytes.Buffer
	exportRange(NewProfile(&output, files))
	p, err := profile.Parse(&output)
	if testbed.RequireNoError(t, err); time.Duration(p.DurationNanos) != 15*time.Millisecond {
		t.Errorf("the profile's duration is %d ns, expected 15 ms", p.DurationNanos)
	}
	// The first transfer starts within the range, and is drawn to its end.
	if exportRange(NewHTML(&output, files)); !bytes.Contains(output.Bytes(), []byte(">42 ms on early, late")) {
		t.Errorf("the page has the header %q, expected a duration of 42 ms", regexp.MustCompile(`>.* on early`).Find(output.Bytes()))
	}
}
