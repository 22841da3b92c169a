package unwind

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/internal/testbed"
)

// gdbPrelude defines the command "report", which prints the registers, mappings and backtrace, and saves the stack up
// to the process's initial SP. Debug files are disabled, so that gdb synthesizes no frames for inlined or tail calls.
const gdbPrelude = `
set debug-file-directory /nonexistent
set backtrace past-main on
set backtrace past-entry on
set disable-randomization off
handle SIGUSR1 SIGUSR2 nostop noprint
starti
set $top = $sp + 8
define report
	echo STOP\n
	printf "registers %lu %lu %lu %lu %lu %lu %lu %lu %lu ", $pc, $rax, $rdx, $rcx, $rbx, $rsi, $rdi, $rbp, $rsp
	printf "%lu %lu %lu %lu %lu %lu %lu %lu\n", $r8, $r9, $r10, $r11, $r12, $r13, $r14, $r15
	printf "size %lu\n", $top - $sp
	append binary memory stacks $sp $top
	info proc mappings
	frame apply all -q printf "frame %lu\n", $pc
end
`

// sampleSyscallsScript stops at system calls, at increasing intervals, and at two later instructions after each.
const sampleSyscallsScript = `
catch syscall
set $i = 0
while $i < 12
	ignore 1 2*$i
	continue
	report
	stepi 23
	report
	stepi 41
	report
	set $i = $i + 1
end
`

const reportTrapsScript = "continue\nreport\ncontinue\nreport\ncontinue\nreport\n"

type gdbStop struct {
	Snapshot
	locate    Locator
	backtrace []uint64
}

// runGDB runs command under gdb with scriptText, and returns the state at each "report".
func runGDB(t testing.TB, scriptText string, command ...string) (stops []gdbStop) {
	directory, tables := t.TempDir(), tableCache{}
	scriptPath := filepath.Join(directory, "script")
	testbed.RequireNoError(t, os.WriteFile(scriptPath, []byte(gdbPrelude+scriptText), 0o600))
	output := testbed.RunCommand(t, "gdb", append([]string{"-nx", "-batch", "-cd", directory, "-x", scriptPath, "--args"}, command...)...)
	stackBytes := testbed.Must(os.ReadFile(filepath.Join(directory, "stacks")))
	for _, report := range strings.Split(output, "STOP\n")[1:] {
		var stop gdbStop
		var mappings []*procfs.ProcMap
		registers := []any{&stop.IP}
		for r := range stop.Registers {
			registers = append(registers, &stop.Registers[r])
		}
		for line := range strings.Lines(report) {
			scanLine := func(format string, destinations ...any) bool {
				_, err := fmt.Sscanf(strings.TrimSpace(line), format, destinations...)
				return err == nil
			}
			var scannedValue uint64
			var permissions string
			m := procfs.ProcMap{Perms: &procfs.ProcMapPermissions{Execute: true}}
			switch {
			case scanLine("registers"+strings.Repeat(" %d", len(registers)), registers...):
			case scanLine("size %d", &scannedValue):
				stop.Stack, stackBytes = stackBytes[:scannedValue], stackBytes[scannedValue:]
			case scanLine("frame %d", &scannedValue):
				stop.backtrace = append(stop.backtrace, scannedValue)
			case scanLine("%v %v %v %v %s %s", &m.StartAddr, &m.EndAddr, &scannedValue, &m.Offset, &permissions, &m.Pathname) && permissions == "r-xp":
				mappings = append(mappings, &m)
			}
		}
		stop.locate = tables.newLocator(mappings)
		stops = append(stops, stop)
	}
	return stops
}

func TestUnwindMatchesGDB(t *testing.T) {
	for name, test := range map[string]struct {
		scriptText        string
		command           []string
		expectedStopCount int
	}{
		"python":                    {sampleSyscallsScript, []string{"/usr/bin/python3", "-c", "import json, decimal, argparse"}, 36},
		"bash":                      {sampleSyscallsScript, []string{"/bin/bash", "-c", "f() { : >/dev/null; (($1)) && f $(($1-1)); }; f 40"}, 36},
		"sort":                      {sampleSyscallsScript, []string{"/usr/bin/sort", "--parallel=1", "-S64K", "-T.", "-o/dev/null", "/bin/bash"}, 36},
		"signals, context, threads": {reportTrapsScript, []string{buildProgram(t, "frames.c"), "switch"}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			stops := runGDB(t, test.scriptText, test.command...)
			if len(stops) != test.expectedStopCount {
				t.Fatalf("%d stops, expected %d", len(stops), test.expectedStopCount)
			}
			var unwinder Unwinder
			var stack Stack
			for _, stop := range stops {
				unwinder.Unwind(&stop.Snapshot, stop.locate, &stack)
				// Past an unmarked root frame, gdb continues to addresses that contain no code.
				expected := stop.backtrace
				if i := slices.IndexFunc(expected, func(pc uint64) bool { table, _ := stop.locate(pc); return table == nil }); i >= 0 {
					expected = expected[:i]
				}
				if got := stack.collectPCs(); stack.StopReason != StopRoot || !slices.Equal(got, expected) {
					t.Errorf("got %x (%s), expected %x", got, stack.StopReason, stop.backtrace)
				}
			}
		})
	}
}

func BenchmarkUnwind(b *testing.B) {
	stops := runGDB(b, sampleSyscallsScript, "/usr/bin/python3", "-c", "import json, decimal, argparse")
	lastStop := stops[len(stops)-1]
	var unwinder Unwinder
	var stack Stack
	b.ReportAllocs()
	for b.Loop() {
		unwinder.Unwind(&lastStop.Snapshot, lastStop.locate, &stack)
	}
	b.ReportMetric(float64(len(stack.Frames)), "frames")
	b.ReportMetric(float64(len(stack.Inputs)), "inputs")
}
