package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/export/perfetto/perfettotest"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

func TestExportMatchesLiveRecording(t *testing.T) {
	testbed.RequireRoot(t)
	recording := tracetest.LaunchWorkload(t, testbed.NewestRelease(t).NewWorkload(t, "demo")).FinishRecording(t)
	dir := t.TempDir()
	exportRecording := func(inputPath, outputName string) []byte {
		path := filepath.Join(dir, outputName)
		result := tracetest.Start(t, "export", inputPath, "-o", path).Wait(t)
		content, err := os.ReadFile(path)
		if result.ExitStatus != 0 || err != nil {
			t.Fatalf("the exported file has the read error %v, expected none and status 0: %v", err, result)
		}
		return content
	}

	liveProfile, err := os.ReadFile(recording.Prefix + ".pb.gz")
	if err != nil || !bytes.Equal(exportRecording(recording.Prefix, "direct.pb.gz"), liveProfile) {
		t.Error("the exported profile differs from the live profile", err)
	}
	if exportRecording(recording.Prefix, "expanded.db"); !bytes.Equal(exportRecording(filepath.Join(dir, "expanded.db"), "indirect.pb.gz"), liveProfile) {
		t.Error("the profile of the exported database differs from the live profile")
	}

	var blockedNs, transferCount, transferNs int64
	for _, call := range recording.Calls {
		if blockedNs += int64(call.Blocked()); call.Transfer.Timing != event.TimingUnknown {
			transferCount, transferNs = transferCount+1, transferNs+int64(call.Transfer.Duration())
		}
	}
	actual := perfettotest.Query(t, exportRecording(recording.Prefix, "trace.pftrace"),
		"SELECT '' || sum(dur) FROM slice JOIN thread_track k ON k.id = track_id WHERE depth = 0",
		"SELECT count(*) || ' ' || sum(dur) FROM slice JOIN flow ON slice_in = slice.id")
	if diff := cmp.Diff([][]string{{fmt.Sprint(blockedNs)}, {fmt.Sprint(transferCount, transferNs)}}, actual); diff != "" || transferCount == 0 {
		t.Errorf("the trace's sums differ from those of the recording's %d transfers (-expected +actual):\n%s", transferCount, diff)
	}
}
