package testbed

import (
	"bufio"
	"cmp"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

// getDeadline returns the time by which a process must pause or exit. An emulated guest needs minutes to
// initialize HIP. It precedes the test binary's deadline, whose panic would leave the process running.
func getDeadline(t testing.TB) time.Time {
	deadline := time.Now().Add(5 * time.Minute)
	if test, ok := t.(*testing.T); ok {
		if testDeadline, ok := test.Deadline(); ok && testDeadline.Before(deadline) {
			return testDeadline.Add(-2 * time.Second)
		}
	}
	return deadline
}

// Process is a running workload, or a command that forwards its standard input and output to a workload.
type Process struct {
	PID int

	cmd        *exec.Cmd
	stdin      io.WriteCloser
	outputPipe *os.File
	lineReader *bufio.Reader
	output     strings.Builder
}

// StartCommand starts cmd in a new process group, which is killed when the test ends.
// It sets cmd's standard input and output, and its standard error if that is nil.
func StartCommand(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	stdin, err := cmd.StdinPipe()
	RequireNoError(t, err)
	pipe, stdout, err := os.Pipe()
	RequireNoError(t, err)
	defer stdout.Close()
	t.Cleanup(func() { pipe.Close() })
	cmd.Stdout = stdout
	if cmd.Stderr == nil {
		cmd.Stderr = stdout
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	RequireNoError(t, cmd.Start())
	t.Cleanup(func() {
		if cmd.ProcessState == nil { // once the process is reaped, its PID may be reused
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
			_ = cmd.Wait()
		}
	})
	return &Process{PID: cmd.Process.Pid, cmd: cmd, stdin: stdin, outputPipe: pipe, lineReader: bufio.NewReader(pipe)}
}

// WaitForPause blocks until the workload pauses at point. It fails the test if the workload exits or pauses elsewhere.
func (p *Process) WaitForPause(t testing.TB, point PausePoint) {
	t.Helper()
	RequireNoError(t, p.outputPipe.SetReadDeadline(getDeadline(t)))
	for {
		line, err := p.lineReader.ReadString('\n')
		if line == "paused "+string(point)+"\n" {
			return
		}
		p.output.WriteString(line)
		if err == io.EOF {
			t.Fatalf("%s exited before pausing at %q (%v):\n%s", p.cmd.Path, point, cmp.Or(p.cmd.Wait(), err), &p.output)
		}
		if err != nil || strings.HasPrefix(line, "paused ") {
			t.Fatalf("%s did not reach the pause point %q next (%v):\n%s", p.cmd.Path, point, err, &p.output)
		}
	}
}

// Resume resumes the paused workload.
func (p *Process) Resume(t testing.TB) {
	t.Helper()
	_, err := io.WriteString(p.stdin, "\n")
	RequireNoError(t, err)
}

// Wait resumes the workload, disables later pauses, waits for exit status 0, and returns the output.
func (p *Process) Wait(t testing.TB) string {
	t.Helper()
	RequireNoError(t, p.stdin.Close())
	RequireNoError(t, p.outputPipe.SetReadDeadline(getDeadline(t)))
	_, err := p.lineReader.WriteTo(&p.output)
	if err == nil {
		err = p.cmd.Wait()
	}
	if err != nil {
		t.Fatalf("%s: %v\n%s", p.cmd.Path, err, &p.output)
	}
	return p.output.String()
}

// RemoveLeakWarnings returns output without the warning that HSA prints at exit, traced or not, if it was built
// without NDEBUG, as Debian's ROCm 7 is.
func RemoveLeakWarnings(output string) string {
	return regexp.MustCompile(`Warning: Resource leak detected by SharedSignalPool.*\n`).ReplaceAllString(output, "")
}
