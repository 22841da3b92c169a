package main

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"
)

// interruptDebounce is how long after the first stop signal a second SIGINT is ignored. timeout(1) and sudo can
// deliver one Ctrl-C twice.
const interruptDebounce = time.Second

// signalHandler stops a session on a signal, and forwards signals to the launched command.
type signalHandler struct {
	child       *childProcess // nil unless a command is launched
	stopSignals []os.Signal
	received    chan os.Signal
}

// newSignalHandler queues signals until [signalHandler.start] is called. An ignored signal, as under nohup or in a
// script's background job, stays ignored, so that child inherits that disposition.
func newSignalHandler(child *childProcess) *signalHandler {
	s := &signalHandler{child: child, received: make(chan os.Signal, 16)}
	s.stopSignals = slices.DeleteFunc([]os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP}, signal.Ignored)
	signal.Notify(s.received, s.stopSignals...)
	if child != nil { // job schedulers request a checkpoint with these
		signal.Notify(s.received, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGQUIT)
	}
	// Otherwise a closed output pipe would terminate roctap while it writes a file.
	signal.Notify(s.received, syscall.SIGPIPE)
	return s
}

// start handles queued and future signals in a goroutine, and calls stop on the first stop signal.
// A launched command must have been started.
func (s *signalHandler) start(stop func(), stderr io.Writer) {
	s.stopSignals = append(s.stopSignals, syscall.SIGINT)
	signal.Notify(s.received, syscall.SIGINT) // so that a script can stop its background job with kill -INT
	queuedCount := len(s.received)
	go func() {
		var stopTime time.Time
		for received := range s.received {
			switch queuedCount--; {
			case received == syscall.SIGPIPE:
			case s.child != nil && queuedCount >= 0: // the signal preceded the child, so the terminal did not deliver it
				_ = s.child.Process.Signal(received)
			case s.child != nil:
				s.child.forwardSignal(received)
			case received == syscall.SIGINT && !stopTime.IsZero() && time.Since(stopTime) > interruptDebounce:
				fmt.Fprintln(stderr, "roctap: interrupted again; unwritten data is lost")
				os.Exit(128 + int(syscall.SIGINT))
			}
			if stopTime.IsZero() && slices.Contains(s.stopSignals, received) {
				stopTime = time.Now()
				stop()
			}
		}
	}()
}

func (s *signalHandler) close() {
	signal.Stop(s.received)
	close(s.received)
}
