package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// recordBackgroundJobs records a launcher that leaves jobCount processes without ROCm running, and exits with status 7.
// The processes exit when the test ends.
func recordBackgroundJobs(t *testing.T, jobCount int, flags ...string) *tracetest.Run {
	t.Helper()
	script := "exec >/dev/null 2>&1; " + strings.Repeat("sleep 600 & ", jobCount) + "exit 7"
	run := tracetest.StartRecording(t, append(flags, "--", "sh", "-c", script)...)
	t.Cleanup(func() { _ = syscall.Kill(-run.PID, syscall.SIGKILL) }) // the jobs keep the process group's id allocated
	return run
}

func TestBackgroundJobIsTraced(t *testing.T) {
	c := newCopier(t, "load", "pause:ready", "copy:100")
	// The job does not load ROCm until the test writes a line to fifoPath.
	fifoPath := filepath.Join(t.TempDir(), "fifo")
	testbed.RequireNoError(t, syscall.Mkfifo(fifoPath, 0o600))
	const launcher = `exec 3<&0; (read -r line <"$0"; exec "$@" <&3) &`
	run := tracetest.StartRecording(t, append([]string{"--", "sh", "-c", launcher, fifoPath}, c.Argv()...)...)
	line := run.WaitForStderr(t, "waiting up to 1m0s for 1 descendant to load ROCm")
	var pid int
	_, err := fmt.Sscanf(line[strings.LastIndex(line, ": "):], ": %d (sh)", &pid)
	testbed.RequireNoError(t, err)
	testbed.RequireNoError(t, os.WriteFile(fifoPath, []byte("\n"), 0))
	c.waitForProbes(t, pid)
	r := run.FinishRecording(t)
	if len(r.Copies()) != 100 || len(r.FindNotices("still running")) > 0 {
		t.Errorf("expected 100 copies and no descendant left, got %d copies: %v", len(r.Copies()), r.Result)
	}
}

func TestEndOfWaitKeepsStatusAndNamesDescendants(t *testing.T) {
	for name, test := range map[string]struct {
		flags  []string
		signal syscall.Signal
	}{
		"timeout":  {flags: []string{"--descendant-timeout", "100ms"}},
		"duration": {flags: []string{"--descendant-timeout", "1h", "-d", "2s"}},
		"SIGINT":   {flags: []string{"--descendant-timeout", "1h"}, signal: syscall.SIGINT},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run := recordBackgroundJobs(t, 10, test.flags...)
			if test.signal != 0 {
				run.WaitForStderr(t, "waiting up to 1h0m0s for 10 descendants")
				run.Signal(t, test.signal)
			}
			result := run.Wait(t)
			notices := tracetest.LoadRecording(t, run.Prefix).FindNotices("10 descendants still running")
			if result.ExitStatus != 7 || len(notices) != 1 {
				t.Fatalf("expected status 7 and one notice, got %+v and %v", notices, result)
			}
			if strings.Contains(result.Stdout, "No events were lost") {
				t.Errorf("the summary claims that the recording is complete: %v", result)
			}
			if noticeText := notices[0].Text; notices[0].Kind != event.NoticeTruncated || strings.Count(noticeText, "(") != 8 ||
				!strings.HasSuffix(noticeText, "and 2 more") || !strings.Contains(result.Stderr, noticeText) {
				t.Errorf("expected a printed notice of truncation that names 8 processes, got %+v and %v", notices[0], result)
			}
		})
	}
}

func TestDescendantsOfRunningTargetAreNotAGap(t *testing.T) {
	c := newCopier(t, "load", "pause:ready")
	parent := c.start(t, "sh", "-c", `"$@"; exit`, "sh")
	r := tracetest.AttachToWorkload(t, c.Workload, parent.PID).StopRecording(t)
	notices := r.FindNotices("1 descendant still running: " + strconv.Itoa(listChildPIDs(parent.PID)[0]) + " (copier)")
	if len(notices) != 1 || notices[0].Kind != "" {
		t.Errorf("expected one notice without a kind, got %+v", r.Notices)
	}
}
