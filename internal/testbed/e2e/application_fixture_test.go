package e2e

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// launchWithWrapper launches w under roctap and records it until it exits. wrapper is a command prefix that execs roctap.
func launchWithWrapper(t *testing.T, wrapper []string, w *testbed.Workload) *tracetest.Recording {
	t.Helper()
	return startWithWrapper(t, wrapper, w).FinishRecording(t)
}

// startWithWrapper is [launchWithWrapper] without the wait.
func startWithWrapper(t *testing.T, wrapper []string, w *testbed.Workload) *tracetest.Run {
	t.Helper()
	args := append([]string{"--sysroot", w.Sysroot.Dir, "--"}, w.Argv()...)
	return recordWithWrapper(t, wrapper, filepath.Join(t.TempDir(), "run"), args...)
}

type copyTotal struct{ Copies, Bytes uint64 }

// applicationReport is the part of `roctap report --json` that the tests of applications check.
type applicationReport struct {
	Total      copyTotal
	Directions []struct {
		Bandwidth struct {
			BytesPerSecond float64 `json:"bytes_per_second"`
		}
	}
	Sites []struct {
		copyTotal
		File, Called string
		Direction    event.Direction
	}
}

func readApplicationReport(t *testing.T, recording *tracetest.Recording) (report applicationReport) {
	t.Helper()
	result := tracetest.Start(t, "report", "--json", recording.Prefix+".db").Wait(t)
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		t.Fatalf("parse the report: %v: %v", err, result)
	}
	return report
}
