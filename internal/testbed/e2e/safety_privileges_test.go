package e2e

import (
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/probe"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/guest"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// TestMinimalCapabilities verifies the table in docs/safety.md. roctap runs as user nobody with RLIMIT_MEMLOCK 0, and
// traces another user's process.
func TestMinimalCapabilities(t *testing.T) {
	c := newCopier(t, "load", "pause:ready", "copy:5")
	process := c.start(t, "setpriv", "--reuid=1", "--regid=1", "--clear-groups")
	// This workload's signal is readable only through /proc/PID/mem, which also checks file permissions.
	argv := append([]string{"--reuid=1", "--regid=1", "--clear-groups"}, newSignalsWorkload(t, 300*time.Millisecond, "write-only").Argv()...)
	polledProcess := testbed.StartCommand(t, exec.Command("setpriv", argv...))
	polledProcess.WaitForPause(t, testbed.PointReady)
	startRecording := func(capabilities []string, flags ...string) *tracetest.Run {
		capabilityList := "+" + strings.Join(capabilities, ",+")
		wrapper := append([]string{"prlimit", "--memlock=0:0"}, buildNobodyWrapper("--inh-caps="+capabilityList, "--ambient-caps="+capabilityList)...)
		return recordWithWrapper(t, wrapper, newWorldWritablePrefix(t), append(flags, "-p", strconv.Itoa(process.PID))...)
	}
	minimalSet, flags := []string{"bpf", "perfmon", "checkpoint_restore", "sys_ptrace", "dac_read_search"}, []string{}

	if probe.HasUprobeMulti() && !guest.IsGuest() { // too slow in a guest
		for i, omittedCapability := range minimalSet {
			result := startRecording(slices.Delete(slices.Clone(minimalSet), i, i+1), "-F0", "-d", "10ms").Wait(t)
			if result.ExitStatus != 1 || !strings.Contains(result.Stderr, "CAP_"+strings.ToUpper(omittedCapability)) {
				t.Errorf("without %s, expected status 1 and the capability's name: %v", omittedCapability, result)
			}
		}
	}
	paranoidSetting, _ := os.ReadFile("/proc/sys/kernel/perf_event_paranoid")
	if level, _ := strconv.Atoi(strings.TrimSpace(string(paranoidSetting))); level > 2 {
		flags = []string{"-F0"}
	}
	if !probe.HasUprobeMulti() {
		if result := startRecording(minimalSet, flags...).Wait(t); result.ExitStatus != 1 || !strings.Contains(result.Stderr, "CAP_SYS_ADMIN") {
			t.Errorf("without uprobe_multi and CAP_SYS_ADMIN, roctap ended with %v, expected status 1 and the capability's name", result)
		}
		minimalSet, flags = []string{"sys_admin", "sys_ptrace", "dac_read_search"}, nil
	}
	run := startRecording(minimalSet, flags...)
	run.WaitForTracing(t)
	process.Wait(t)
	run.FinishRecording(t).RequireCalls(t, c.ReadCalls(t))

	process = polledProcess
	run = startRecording(minimalSet, flags...)
	run.WaitForTracing(t)
	runNextCopy(t, process)
	waitForTimedCopies(t, run, 1)
	process.Wait(t)
	assertTimings(t, run.FinishRecording(t), event.UpperBound)
}
