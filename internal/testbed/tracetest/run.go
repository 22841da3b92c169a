// Package tracetest runs the roctap command in tests, and reads its recordings.
package tracetest

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/roctap/roctap/internal/testbed"
)

// waitTimeout is the longest wait for a condition, a line of output or an exit. It allows for emulated guests.
const waitTimeout = 3 * time.Minute

// Run is a roctap process that a test has started.
type Run struct {
	PID    int
	Prefix string // the output prefix, set by [StartRecording]

	cmd            *exec.Cmd
	stdin          io.WriteCloser
	stdout, stderr outputBuffer
	written        chan struct{}
	exited         chan struct{}
}

// Result is the exit status and the output of a [Run].
type Result struct {
	ExitStatus     int // 128 plus the signal number if a signal terminated it
	Stdout, Stderr string
}

func (r Result) String() string {
	return "status " + strconv.Itoa(r.ExitStatus) + "\nstdout:\n" + r.Stdout + "\nstderr:\n" + r.Stderr
}

// NewCommand returns a command that runs roctap with args, for a test that modifies it before [StartCommand].
func NewCommand(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	return exec.Command(testbed.BuildRoctap(t), args...)
}

// Start starts roctap with args in a temporary directory.
func Start(t testing.TB, args ...string) *Run {
	t.Helper()
	return StartCommand(t, NewCommand(t, args...))
}

// StartCommand starts cmd, which is roctap or a wrapper of it, in a process group that is killed when the test ends.
func StartCommand(t testing.TB, cmd *exec.Cmd) *Run {
	t.Helper()
	r := &Run{cmd: cmd, written: make(chan struct{}, 1), exited: make(chan struct{})}
	r.stdout.written, r.stderr.written = r.written, r.written
	cmd.Stdout, cmd.Stderr = &r.stdout, &r.stderr
	cmd.WaitDelay = 5 * time.Second // a launched command may outlive roctap, and hold its output open
	if cmd.Dir == "" {
		cmd.Dir = testbed.TempDir(t)
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = !cmd.SysProcAttr.Setsid
	var err error
	r.stdin, err = cmd.StdinPipe()
	testbed.RequireNoError(t, err)
	testbed.RequireNoError(t, cmd.Start())
	r.PID = cmd.Process.Pid
	go func() {
		_ = cmd.Wait() // its status is in ProcessState
		close(r.exited)
	}()
	t.Cleanup(func() {
		select {
		case <-r.exited: // the PID may have been reused
		default:
			_ = syscall.Kill(-r.PID, syscall.SIGKILL)
			<-r.exited
		}
	})
	return r
}

// StartRecording starts `roctap record` with args and a temporary output prefix, and waits until it is tracing.
func StartRecording(t testing.TB, args ...string) *Run {
	t.Helper()
	testbed.RequireRoot(t)
	prefix := filepath.Join(testbed.TempDir(t), "run")
	r := Start(t, append([]string{"record", "-o", prefix}, args...)...)
	r.Prefix = prefix
	r.WaitForTracing(t)
	return r
}

// LaunchWorkload calls [StartRecording] with flags, the sysroot of w, and w as the command to launch.
func LaunchWorkload(t testing.TB, w *testbed.Workload, flags ...string) *Run {
	t.Helper()
	return StartRecording(t, slices.Concat([]string{"--sysroot", w.Sysroot.Dir}, flags, []string{"--"}, w.Argv())...)
}

// AttachToWorkload calls [StartRecording] with flags and the sysroot of w, to trace the running process pid.
func AttachToWorkload(t testing.TB, w *testbed.Workload, pid int, flags ...string) *Run {
	t.Helper()
	return StartRecording(t, append([]string{"--sysroot", w.Sysroot.Dir, "-p", strconv.Itoa(pid)}, flags...)...)
}

// WaitForTracing waits until roctap reports that its probes are attached.
func (r *Run) WaitForTracing(t testing.TB) {
	t.Helper()
	r.WaitForStderr(t, "roctap: tracing")
}

// WaitForStderr waits for a line of standard error that contains text, and returns it. It searches only the lines after
// the one that it last returned.
func (r *Run) WaitForStderr(t testing.TB, text string) string {
	t.Helper()
	return r.waitForLine(t, &r.stderr, text)
}

// WaitForStdout is [Run.WaitForStderr] for standard output.
func (r *Run) WaitForStdout(t testing.TB, text string) string {
	t.Helper()
	return r.waitForLine(t, &r.stdout, text)
}

// WaitForPause waits until a launched workload has paused at point.
func (r *Run) WaitForPause(t testing.TB, point testbed.PausePoint) {
	t.Helper()
	r.WaitForStdout(t, "paused "+string(point)+"\n")
}

func (r *Run) waitForLine(t testing.TB, buffer *outputBuffer, substring string) string {
	t.Helper()
	timeout := time.After(waitTimeout)
	for hasExited := false; ; {
		if line, found := buffer.findNextLine(substring); found {
			return line
		}
		if hasExited {
			t.Fatalf("roctap exited without printing %q: %v", substring, r.buildResult())
		}
		select {
		case <-r.written:
		case <-r.exited:
			hasExited = true
		case <-timeout:
			t.Fatalf("timed out after %v waiting for roctap to print %q:\n%s%s", waitTimeout, substring, &r.stdout, &r.stderr)
		}
	}
}

// Signal sends signal to roctap, but not to the rest of its process group.
func (r *Run) Signal(t testing.TB, signal syscall.Signal) {
	t.Helper()
	testbed.RequireNoError(t, r.cmd.Process.Signal(signal))
}

// SignalUntilExit sends signal to roctap repeatedly until it exits.
func (r *Run) SignalUntilExit(t testing.TB, signal syscall.Signal) {
	t.Helper()
	WaitUntil(t, "roctap exits on "+signal.String(), func() bool { return errors.Is(r.cmd.Process.Signal(signal), os.ErrProcessDone) })
}

// Wait closes standard input, which disables the pauses of a launched workload, and waits for roctap to exit.
func (r *Run) Wait(t testing.TB) Result {
	t.Helper()
	r.stdin.Close()
	select {
	case <-r.exited:
	case <-time.After(waitTimeout):
		t.Fatalf("timed out after %v waiting for roctap to exit:\n%s%s", waitTimeout, &r.stdout, &r.stderr)
	}
	return r.buildResult()
}

func (r *Run) buildResult() Result {
	result := Result{r.cmd.ProcessState.ExitCode(), r.stdout.String(), r.stderr.String()}
	if status, _ := r.cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		result.ExitStatus = 128 + int(status.Signal())
	}
	return result
}

// FinishRecording waits for a run of [StartRecording] to exit with status 0, and loads its recording.
func (r *Run) FinishRecording(t testing.TB) *Recording {
	t.Helper()
	result := r.Wait(t)
	if result.ExitStatus != 0 {
		t.Fatalf("roctap failed: %v", result)
	}
	recording := LoadRecording(t, r.Prefix)
	recording.Result = result
	return recording
}

// StopRecording sends SIGINT to roctap, and calls [Run.FinishRecording].
func (r *Run) StopRecording(t testing.TB) *Recording {
	t.Helper()
	r.Signal(t, syscall.SIGINT)
	return r.FinishRecording(t)
}

// outputBuffer accumulates one output stream of a [Run], and signals each write on written.
type outputBuffer struct {
	written chan<- struct{}

	mu         sync.Mutex
	content    strings.Builder
	scanOffset int
}

func (buffer *outputBuffer) Write(p []byte) (int, error) {
	buffer.mu.Lock()
	defer buffer.mu.Unlock()
	select {
	case buffer.written <- struct{}{}:
	default:
	}
	return buffer.content.Write(p)
}

func (buffer *outputBuffer) String() string {
	buffer.mu.Lock()
	defer buffer.mu.Unlock()
	return buffer.content.String()
}

// findNextLine returns the first complete line after scanOffset that contains substring, and advances scanOffset past it.
func (buffer *outputBuffer) findNextLine(substring string) (string, bool) {
	offset := buffer.scanOffset
	for line := range strings.Lines(buffer.String()[offset:]) {
		offset += len(line)
		if strings.HasSuffix(line, "\n") && strings.Contains(line, substring) {
			buffer.scanOffset = offset
			return strings.TrimSuffix(line, "\n"), true
		}
	}
	return "", false
}
