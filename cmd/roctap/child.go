package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/roctap/roctap/tracer"
)

// childProcess is the command after "--". roctap forwards signals to it, and exits with its status.
type childProcess struct {
	*exec.Cmd
	exited chan struct{}
}

// newChildProcess prepares argv to run with roctap's standard streams and, under sudo, as the invoking user.
// It does not start the process.
func newChildProcess(argv []string) (*childProcess, error) {
	cmd := exec.Command(argv[0], argv[1:]...)
	if cmd.Err != nil {
		return nil, fmt.Errorf("%w; sudo changes PATH, so specify the full path", cmd.Err)
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	user, err := lookupSudoUser()
	if user != nil {
		user.configureCommand(cmd)
	}
	return &childProcess{cmd, make(chan struct{})}, err
}

// startReaper waits for the started process in a goroutine, and closes c.exited when it exits.
func (c *childProcess) startReaper() {
	go func() {
		_ = c.Wait() // the exit status is in ProcessState
		close(c.exited)
	}()
}

// forwardSignal sends received to the process, unless the terminal has already delivered it to the process group.
func (c *childProcess) forwardSignal(received os.Signal) {
	if isKeyboardSignal := received == syscall.SIGINT || received == syscall.SIGQUIT; !isKeyboardSignal || !isForegroundProcess() {
		_ = c.Process.Signal(received) // the process may have exited
	}
}

// isForegroundProcess reports whether roctap is in the foreground process group of its controlling terminal.
func isForegroundProcess() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	foregroundGroupID, err := unix.IoctlGetUint32(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && int(foregroundGroupID) == unix.Getpgrp()
}

// waitForExit prints traceErr, waits until the process exits, and returns its status as a shell would report it.
// traceErr affects the status only if the process succeeds.
func (c *childProcess) waitForExit(traceErr error, stderr io.Writer) error {
	if traceErr != nil {
		printError(stderr, traceErr)
	}
	select {
	case <-c.exited:
	default:
		fmt.Fprintf(stderr, "roctap: no longer tracing; waiting for process %d to exit\n", c.Process.Pid)
		<-c.exited
	}
	status, _ := c.ProcessState.Sys().(syscall.WaitStatus)
	switch {
	case status.Signaled():
		return exitStatus(128 + status.Signal())
	case status.ExitStatus() == 0 && traceErr != nil && !errors.Is(traceErr, tracer.ErrNoROCm):
		return exitStatus(1)
	}
	return exitStatus(status.ExitStatus())
}
