package tracetest

import (
	"debug/elf"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/roctap/roctap/internal/testbed"
)

// WaitUntil polls isSatisfied until it returns true, and fails the test after [waitTimeout].
// description names the condition in the failure message.
func WaitUntil(t testing.TB, description string, isSatisfied func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); !isSatisfied(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out after %v waiting until %s", waitTimeout, description)
		}
	}
}

// WaitUntilReadingStdin returns once the main thread of pid, a child process, is blocked in read(0).
func WaitUntilReadingStdin(t testing.TB, pid int) {
	t.Helper()
	WaitUntil(t, "the process reads its standard input", func() bool {
		if _, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)); err != nil {
			t.Fatalf("process %d exited before reading its standard input: %v", pid, err)
		}
		syscallState, err := os.ReadFile(fmt.Sprintf("/proc/%d/syscall", pid))
		testbed.RequireNoError(t, err)
		return strings.HasPrefix(string(syscallState), fmt.Sprintf("%d 0x0 ", syscall.SYS_READ))
	})
}

// Suspend sends SIGSTOP to roctap, and waits until all its threads have stopped. Its BPF programs keep running.
func (r *Run) Suspend(t testing.TB) {
	t.Helper()
	r.Signal(t, syscall.SIGSTOP)
	WaitUntil(t, "roctap has stopped", func() bool {
		threads, err := procfs.AllThreads(r.PID)
		testbed.RequireNoError(t, err)
		return !slices.ContainsFunc(threads, func(thread procfs.Proc) bool {
			stat, err := thread.Stat()
			return err != nil || stat.State != "T"
		})
	})
}

// Resume sends SIGCONT to roctap, which reverses [Run.Suspend].
func (r *Run) Resume(t testing.TB) {
	t.Helper()
	r.Signal(t, syscall.SIGCONT)
}

// WaitForProbe waits until process pid has a breakpoint in function, which the file library exports.
func WaitForProbe(t testing.TB, pid int, library, function string) {
	t.Helper()
	waitForProbeState(t, pid, library, function, true)
}

// WaitForNoProbe is the opposite of [WaitForProbe].
func WaitForNoProbe(t testing.TB, pid int, library, function string) {
	t.Helper()
	waitForProbeState(t, pid, library, function, false)
}

func waitForProbeState(t testing.TB, pid int, library, function string, isProbed bool) {
	t.Helper()
	file, err := elf.Open(library)
	testbed.RequireNoError(t, err)
	defer file.Close()
	exports, err := file.DynamicSymbols()
	testbed.RequireNoError(t, err)
	exportIndex := slices.IndexFunc(exports, func(symbol elf.Symbol) bool { return symbol.Name == function })
	if exportIndex < 0 {
		t.Fatalf("%s does not export %s", library, function)
	}
	export := exports[exportIndex]
	section := file.Sections[export.Section]
	originalCode, currentCode := make([]byte, export.Size), make([]byte, export.Size)
	_, err = section.ReadAt(originalCode, int64(export.Value-section.Addr))
	testbed.RequireNoError(t, err)

	address := findLoadAddress(t, pid, library) + int64(export.Value)
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	testbed.RequireNoError(t, err)
	defer memory.Close()
	WaitUntil(t, fmt.Sprintf("%s is probed: %t", function, isProbed), func() bool {
		_, err := memory.ReadAt(currentCode, address)
		testbed.RequireNoError(t, err)
		return slices.Equal(currentCode, originalCode) != isProbed
	})
}

// findLoadAddress returns the address at which process pid maps the start of library.
func findLoadAddress(t testing.TB, pid int, library string) int64 {
	t.Helper()
	var stat syscall.Stat_t
	testbed.RequireNoError(t, syscall.Stat(library, &stat))
	process, err := procfs.NewProc(pid)
	testbed.RequireNoError(t, err)
	mappings, err := process.ProcMaps()
	testbed.RequireNoError(t, err)
	mappingIndex := slices.IndexFunc(mappings, func(m *procfs.ProcMap) bool { return m.Inode == stat.Ino && m.Offset == 0 })
	if mappingIndex < 0 {
		t.Fatalf("process %d does not map %s", pid, library)
	}
	return int64(mappings[mappingIndex].StartAddr)
}
