package timebase

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed/eventtest"
	"github.com/roctap/roctap/rocpd"
)

// newRecording returns a recording on host that starts at uptime, and wallOffset after the default wall-clock start.
func newRecording(host string, uptime, wallOffset time.Duration) *event.Recording {
	recording := eventtest.NewRecording()
	recording.Node.Hostname, recording.Start, recording.WallStart = host, event.Time(uptime), recording.WallStart.Add(wallOffset)
	return recording
}

func openRecordings(t *testing.T, recordings []*event.Recording) Files {
	t.Helper()
	var paths []string
	for _, recording := range recordings {
		path := filepath.Join(t.TempDir(), "run.db")
		writer, err := rocpd.Create(path)
		if err == nil {
			err = errors.Join(writer.Consume(&event.Batch{Recording: recording, Watermark: recording.Start}), writer.Close())
		}
		if err != nil {
			t.Fatal(err)
		}
		paths = append(paths, path)
	}
	files, err := Open(paths)
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func TestOpenAlignsClocks(t *testing.T) {
	newRecordingWithoutWallClock := func(host string, uptime time.Duration) *event.Recording {
		recording := newRecording(host, uptime, 0)
		recording.WallStart = time.Time{}
		return recording
	}
	for name, test := range map[string]struct {
		recordings []*event.Recording
		expected   []string // host, start on the axis, start on the wall clock
	}{
		"nodes are aligned by the wall clock": {
			[]*event.Recording{newRecording("b", 9*time.Hour, 2*time.Second), newRecording("a", time.Second, 0)},
			[]string{"a 1s 03:04:05", "b 3s 03:04:07"},
		},
		"one boot ignores a small step of the wall clock": {
			[]*event.Recording{newRecording("a", time.Second, 0), newRecording("b", time.Hour, time.Second), newRecording("b", time.Hour+time.Second, 2001*time.Millisecond)},
			[]string{"a 1s 03:04:05", "b 2s 03:04:06", "b 3s 03:04:07"},
		},
		"two boots are aligned by the wall clock": {
			[]*event.Recording{newRecording("a", time.Hour, 0), newRecording("a", time.Minute, time.Hour)},
			[]string{"a 1h0m0s 03:04:05", "a 2h0m0s 04:04:05"},
		},
		"a file without a wall clock uses the offset of its node": {
			[]*event.Recording{newRecording("a", time.Hour, 0), newRecording("b", 9*time.Second, time.Second), newRecordingWithoutWallClock("b", 2*time.Second)},
			[]string{"b 2s 03:03:59", "a 8s 03:04:05", "b 9s 03:04:06"},
		},
		"a node without a wall clock is unsynchronized, and keeps the offsets between its files": {
			[]*event.Recording{newRecordingWithoutWallClock("b", 7*time.Second), newRecording("a", time.Second, 0), newRecordingWithoutWallClock("b", 5*time.Second)},
			[]string{"a 1s 03:04:05", "b 1s unsynchronized", "b 3s unsynchronized"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var actual []string
			for _, file := range openRecordings(t, test.recordings) {
				wallStartText := file.ToWallClock(file.Start).Format(time.TimeOnly)
				if file.Unsynchronized && file.WallOrigin.IsZero() {
					wallStartText = "unsynchronized"
				}
				actual = append(actual, fmt.Sprint(file.Node.Hostname, " ", time.Duration(file.ToAxisTime(file.Start)), " ", wallStartText))
			}
			if diff := cmp.Diff(test.expected, actual); diff != "" {
				t.Errorf("the files that Open returned differ (-expected +actual):\n%s", diff)
			}
		})
	}
}
