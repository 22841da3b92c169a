package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/roctap/roctap/event"
	"github.com/roctap/roctap/internal/testbed"
	"github.com/roctap/roctap/internal/testbed/tracetest"
)

// copier is testdata/copier.c with a private copy of its HIP library, so that other tests' probes do not affect it.
type copier struct {
	*testbed.Workload
	libraryPath string
}

func newCopier(t testing.TB, steps ...string) *copier {
	t.Helper()
	testbed.RequireRoot(t)
	release, dir := testbed.RequireReleases(t)[0], testbed.TempDir(t)
	program, library := filepath.Join(dir, "copier"), filepath.Join(dir, "libamdhip64.so")
	testbed.RunCommand(t, "cp", release.Build(t, "testdata/copier.c"), program)
	testbed.RunCommand(t, "cp", release.Build(t, "testdata/instant_hip.c", "-shared", "-fPIC", "-fstack-protector-all"), library)
	return &copier{release.NewProgram(t, program, testbed.WithArgs(library), testbed.WithArgs(steps...), testbed.WithEnv("LD_PRELOAD=")), library}
}

// start starts the copier with the optional command prefix wrapper, and waits until it pauses at "ready".
func (c *copier) start(t testing.TB, wrapper ...string) *testbed.Process {
	t.Helper()
	argv := slices.Concat(wrapper, c.Argv())
	process := testbed.StartCommand(t, exec.Command(argv[0], argv[1:]...))
	process.WaitForPause(t, testbed.PointReady)
	return process
}

// startAndAttach starts the copier, waits until it pauses at "ready", and attaches roctap with flags.
func (c *copier) startAndAttach(t testing.TB, flags ...string) (*testbed.Process, *tracetest.Run) {
	t.Helper()
	process := c.start(t)
	return process, tracetest.AttachToWorkload(t, c.Workload, process.PID, flags...)
}

// waitForProbes waits until process pid has both an entry and an exit breakpoint in the copier's library.
func (c *copier) waitForProbes(t testing.TB, pid int) {
	t.Helper()
	tracetest.WaitUntil(t, "process "+strconv.Itoa(pid)+" has probes", func() bool { return c.hasProbes(pid) })
}

func (c *copier) hasProbes(pid int) bool {
	contents, err := os.ReadFile(c.libraryPath)
	mapsPaths, _ := filepath.Glob("/proc/" + strconv.Itoa(pid) + "/task/*/maps")
	return err == nil && slices.ContainsFunc(mapsPaths, func(path string) bool { return countBreakpoints(filepath.Dir(path), c.libraryPath, contents) >= 2 })
}

// countBreakpoints returns the number of bytes in which the text of library, as mapped by the task with the /proc
// directory taskDirectory, differs from contents, the library's file.
func countBreakpoints(taskDirectory, library string, contents []byte) (breakpointCount int) {
	maps, _ := os.ReadFile(taskDirectory + "/maps")
	memoryFile, err := os.Open(taskDirectory + "/mem")
	if err != nil {
		return 0
	}
	defer memoryFile.Close()
	for line := range strings.Lines(string(maps)) {
		if mappingFields := strings.Fields(strings.Replace(line, "-", " ", 1)); strings.Contains(line, library) && mappingFields[2] == "r-xp" {
			start, _ := strconv.ParseInt(mappingFields[0], 16, 64)
			offset, _ := strconv.ParseInt(mappingFields[3], 16, 64)
			end, _ := strconv.ParseInt(mappingFields[1], 16, 64)
			code := make([]byte, min(end-start, int64(len(contents))-offset))
			bytesRead, _ := memoryFile.ReadAt(code, start)
			for i := range bytesRead {
				if code[i] != contents[int(offset)+i] {
					breakpointCount++
				}
			}
		}
	}
	return breakpointCount
}

// sumRecordedAndLostCopies returns the number and total size of the copies that r contains or counts as lost.
func sumRecordedAndLostCopies(r *tracetest.Recording) (copyCount, totalBytes uint64) {
	for _, call := range r.Copies() {
		copyCount, totalBytes = copyCount+1, totalBytes+call.Bytes.Value
	}
	for _, loss := range r.Losses {
		if loss.Kind == event.LostCopies {
			copyCount, totalBytes = copyCount+loss.Count, totalBytes+loss.Bytes
		}
	}
	return copyCount, totalBytes
}
